"""The gate's recorded decisions. Each belongs to its candidate run, and goes when that run does."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import DatasetKey
from signaldb_core.models.gate import Decision
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.read.runs import StoredRun
from signaldb_store.tables import decisions, key_values, runs, within

MAX_DECISIONS = 100  # For each run.
_NEWEST_FIRST = (decisions.c.decided_ns.desc(), decisions.c.digest)


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredDecision:
    """A decision's row. `body` is JSON."""

    baseline_deleted: bool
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
        self, candidate: StoredRun, baseline: StoredRun, decision: Decision, *, digest: str, body: str
    ) -> bool:
        """One with a known `digest` replaces its like, so a retry counts once. False if the run is gone.

        Past `MAX_DECISIONS` the oldest go, except the newest `fail`.
        """
        key = candidate.dataset_key
        own = within(decisions, key) & (decisions.c.run == candidate.run)
        alive = sa.select(runs.c.run).where(
            within(runs, key), runs.c.run_id == candidate.run_id, runs.c.run == candidate.run
        )
        listed = sa.select(decisions.c.digest, decisions.c.decision).where(own).order_by(*_NEWEST_FIRST)
        # A write may have to wait for a commit, which a repeated gate is spared.
        if [row.digest for row in self._database.rows(listed.limit(1))] == [digest]:
            return True
        with self._database.write([key.tenant]) as connection:
            if not connection.execute(alive).all():
                return False
            latest = {"decided_ns": time.time_ns(), "body": body}
            new = insert(decisions).values(
                run=candidate.run,
                digest=digest,
                baseline=baseline.run,
                decision=decision,
                **key_values(key),
                **latest,
            )
            connection.execute(new.on_conflict_do_update(index_elements=decisions.primary_key, set_=latest))
            found = connection.execute(listed).all()
            failure = next((row for row in found if row.decision == "fail"), None)
            found = sorted(found, key=lambda row: row is not failure)
            if surplus := [row.digest for row in found[MAX_DECISIONS:]]:
                connection.execute(decisions.delete().where(own, among(decisions.c.digest, surplus)))
        return True

    def of(self, run: StoredRun) -> list[StoredDecision]:
        """Newest first."""
        own = within(decisions, run.dataset_key) & (decisions.c.run == run.run)
        found = sorted(self._database.rows(decisions.select().where(own)), key=lambda row: -row.decided_ns)
        if not found:
            return []
        baselines = among(runs.c.run, list({row.baseline for row in found}))
        left = self._database.rows(sa.select(runs.c.run).where(within(runs, run.dataset_key), baselines))
        alive = {row.run for row in left}
        return [StoredDecision(baseline_deleted=row.baseline not in alive, body=row.body) for row in found]

    def held_against(self, candidate: StoredRun, baseline: StoredRun) -> list[str]:
        """The bodies of the pair's decisions other than `pass`, newest first."""
        query = sa.select(decisions.c.body).where(
            within(decisions, candidate.dataset_key),
            decisions.c.run == candidate.run,
            decisions.c.baseline == baseline.run,
            decisions.c.decision != "pass",
        )
        return [row.body for row in self._database.rows(query.order_by(*_NEWEST_FIRST))]

    def newest(self, dataset_key: DatasetKey, numbers: Sequence[int]) -> dict[int, Decision]:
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
