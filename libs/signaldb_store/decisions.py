"""The gate's recorded decisions. Each belongs to its candidate run, and goes when that run does."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import DatasetKey
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.read.runs import StoredRun
from signaldb_store.tables import decisions, place_values, runs, within

MAX_DECISIONS = 100  # For each run.
_NEWEST_FIRST = (decisions.c.decided_ns.desc(), decisions.c.digest)


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredDecision:
    """A decision's row. `baseline` is that run's internal id, and `body` is JSON."""

    baseline: int
    decided_ns: int
    body: str


def was_failed(dataset_key: DatasetKey) -> Sql:
    """A condition on `runs`: some recorded decision on the run is `fail`, whatever later ones say."""
    return runs.c.run.in_(_failed(dataset_key))


def _failed(dataset_key: DatasetKey) -> sa.Select[int]:
    return sa.select(decisions.c.run).where(within(decisions, dataset_key), decisions.c.decision == "fail")


class Decisions:
    """Records what the gate decided about a run, and reads it back."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def record(
        self, candidate: StoredRun, baseline: StoredRun, decision: str, *, digest: str, body: str
    ) -> bool:
        """One with a known `digest` replaces its like, so a retry counts once. False if the run is gone.

        Past `MAX_DECISIONS` the oldest go, except the newest `fail`.
        """
        key = candidate.dataset_key
        own = within(decisions, key) & (decisions.c.run == candidate.run)
        alive = sa.select(runs.c.run).where(
            within(runs, key), runs.c.run_id == candidate.run_id, runs.c.run == candidate.run
        )
        with self._database.write([key.tenant]) as connection:
            if not connection.execute(alive).all():
                return False
            latest = {"decided_ns": time.time_ns(), "body": body}
            new = insert(decisions).values(
                run=candidate.run,
                digest=digest,
                baseline=baseline.run,
                decision=decision,
                **place_values(key),
                **latest,
            )
            connection.execute(new.on_conflict_do_update(index_elements=decisions.primary_key, set_=latest))
            listed = sa.select(decisions.c.digest, decisions.c.decision).where(own).order_by(*_NEWEST_FIRST)
            found = connection.execute(listed).all()
            failure = next((row for row in found if row.decision == "fail"), None)
            found = sorted(found, key=lambda row: row is not failure)
            if surplus := [row.digest for row in found[MAX_DECISIONS:]]:
                connection.execute(decisions.delete().where(own, among(decisions.c.digest, surplus)))
        return True

    def of(self, run: StoredRun) -> list[StoredDecision]:
        """Newest first."""
        query = sa.select(decisions.c.baseline, decisions.c.decided_ns, decisions.c.body).where(
            within(decisions, run.dataset_key), decisions.c.run == run.run
        )
        found = self._database.rows(query)
        return sorted((StoredDecision(**row._asdict()) for row in found), key=lambda each: -each.decided_ns)

    def newest(self, dataset_key: DatasetKey, numbers: Sequence[int]) -> dict[int, str]:
        """By internal id, the newest decision of those runs that have any."""
        query = sa.select(decisions.c.run, decisions.c.decision).where(
            within(decisions, dataset_key), among(decisions.c.run, numbers)
        )
        rows = self._database.rows(query.order_by(*_NEWEST_FIRST)) if numbers else []
        return {row.run: row.decision for row in reversed(rows)}

    def failed(self, dataset_key: DatasetKey, numbers: Sequence[int]) -> set[int]:
        """Those of the runs, by internal id, that `was_failed` holds for."""
        query = _failed(dataset_key).where(among(decisions.c.run, numbers))
        return {row.run for row in self._database.rows(query)} if numbers else set()
