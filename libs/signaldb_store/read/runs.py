"""Finding, closing, pinning and deleting runs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.sql import ColumnElement

from signaldb_core.access import SERVER, Actor, DatasetKey
from signaldb_core.variants import split_version
from signaldb_store import audit, tables
from signaldb_store.derived.stamps import RunStamp
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among
from signaldb_store.tables import results, runs, within


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredRun:
    """A run's row, without its results."""

    dataset_key: DatasetKey
    run: int
    run_id: str
    agent: str | None
    version: str | None
    set: str | None
    set_version: str | None
    case_subset: str | None
    started_ns: int
    last_result_ns: int
    last_arrival_ns: int
    first_batch: int
    last_batch: int
    results: int
    closed_ns: int | None
    pinned_ns: int | None

    @property
    def stamp(self) -> RunStamp:
        return RunStamp(self.run, self.results, self.first_batch, self.last_batch)


@dataclass(frozen=True, slots=True, kw_only=True)
class RunFilter:
    """A null field matches every run. A run is in a window if any part of it is."""

    agent: str | None = None
    version: str | None = None
    versions: tuple[str, ...] | None = None  # Any of them.
    set: str | None = None
    window: tuple[int, int] | None = None
    pinned: bool = False
    plain: bool = False  # No variant.
    subsets: bool = False  # Runs that left cases out must not stand for their set, so ask for them.
    other_than: StoredRun | None = None


_NAMES = [field.name for field in fields(StoredRun) if field.name != "dataset_key"]
_COLUMNS = [runs.c[name] for name in _NAMES]
_NEWEST_FIRST = (runs.c.started_ns.desc(), runs.c.run_id)
_WHOLE = runs.c.case_subset.is_(None)
_PLAIN = ~sa.func.coalesce(runs.c.version, "").like("%[%=%]")


def same_variant(run: StoredRun) -> ColumnElement[bool]:
    """Selects the runs with its parameters, or with none if it has none."""
    label = split_version(run.version)[1]
    return runs.c.version.endswith(label, autoescape=True) if label else _PLAIN


def of_run(run: StoredRun) -> ColumnElement[bool]:
    """Selects a run's results. Its range of batches lets DuckDB skip the rest of the table."""
    batches = results.c.batch.between(run.first_batch, run.last_batch)
    return within(results, run.dataset_key) & (results.c.run == run.run) & batches


class Runs:
    """Reads and changes the rows that describe a dataset's runs."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, dataset_key: DatasetKey, run_id: str) -> StoredRun | None:
        return next(iter(self._read(dataset_key, _select(dataset_key, runs.c.run_id == run_id))), None)

    def matching(
        self, dataset_key: DatasetKey, wanted: RunFilter, limit: int, offset: int = 0
    ) -> list[StoredRun]:
        """Newest start first."""
        query = (
            _select(dataset_key, *_conditions(wanted)).order_by(*_NEWEST_FIRST).limit(limit).offset(offset)
        )
        return self._read(dataset_key, query)

    def listing(self, dataset_key: DatasetKey, wanted: RunFilter, limit: int) -> pa.Table:
        """As `matching`, but as columns, and by id. Past the limit, any may be left out."""
        found = self._database.table(_select(dataset_key, *_conditions(wanted)).limit(limit))
        return found.sort_by("run_id")

    def with_waiting(self, dataset_key: DatasetKey, wanted: Sequence[StoredRun]) -> dict[StoredRun, int]:
        """The runs as they are now, each with how many results that name it await a span at that moment."""
        waiting, run_ids = tables.waiting_results, [run.run_id for run in wanted]
        counts = (
            sa.select(waiting.c.run_id, sa.func.count().label("waiting"))
            .where(within(waiting, dataset_key), among(waiting.c.run_id, run_ids))
            .group_by(waiting.c.run_id)
            .subquery()
        )
        query = _select(dataset_key, among(runs.c.run_id, run_ids)).add_columns(counts.c.waiting)
        rows = self._database.rows(query.outerjoin_from(runs, counts, counts.c.run_id == runs.c.run_id))
        found = {row.run: row for row in rows}
        in_order = (found[run.run] for run in wanted if run.run in found)
        return {_stored(dataset_key, row[:-1]): row.waiting or 0 for row in in_order}

    def count(self, dataset_key: DatasetKey, wanted: RunFilter) -> int:
        query = sa.select(sa.func.count()).where(within(runs, dataset_key), *_conditions(wanted))
        return int(self._database.rows(query)[0][0])

    def newest_of_each(
        self, dataset_key: DatasetKey, wanted: RunFilter, like: StoredRun | None
    ) -> list[StoredRun]:
        """For each agent and set, the match with the newest result.

        `like` supplies the agent and set that `wanted` leaves open.
        """
        rank = sa.func.row_number().over(
            partition_by=(runs.c.agent, runs.c.set), order_by=(runs.c.last_result_ns.desc(), runs.c.run_id)
        )
        ranked = (
            _select(dataset_key, *_conditions(wanted), *_alike(wanted, like))
            .add_columns(rank.label("rank"))
            .subquery()
        )
        query = sa.select(*(ranked.c[column.name] for column in _COLUMNS)).where(ranked.c.rank == 1)
        return self._read(dataset_key, query.order_by(ranked.c.run_id))

    def previous_ids(self, dataset_key: DatasetKey, later: Sequence[StoredRun]) -> dict[str, str]:
        """For each run that has one, the newest whole run before it, of its agent, set and parameters."""
        usual = [run for run in later if run.case_subset is None and not split_version(run.version)[1]]
        if len(usual) < 2:
            return self._previous_one_by_one(dataset_key, later)
        rest = list(set(later) - set(usual))
        return self._previous_in_one_pass(dataset_key, usual) | self._previous_one_by_one(dataset_key, rest)

    def _previous_one_by_one(self, dataset_key: DatasetKey, later: Sequence[StoredRun]) -> dict[str, str]:
        """A search needs only the first row of an index, and serves every run since the one it finds."""
        searched: dict[tuple[str | None, str | None, str], StoredRun | None] = {}
        previous = {}
        for run in sorted(later, key=lambda run: -run.started_ns):
            key = run.agent, run.set, split_version(run.version)[1]
            found = searched.get(key)
            if key not in searched or (found and found.started_ns >= run.started_ns):
                alike = (*_alike(RunFilter(), run), same_variant(run), _WHOLE)
                conditions = (*alike, runs.c.started_ns < run.started_ns)
                newest = _select(dataset_key, *conditions).order_by(*_NEWEST_FIRST).limit(1)
                found = searched[key] = next(iter(self._read(dataset_key, newest)), None)
            if found:
                previous[run.run_id] = found.run_id
        return previous

    def _previous_in_one_pass(self, dataset_key: DatasetKey, later: Sequence[StoredRun]) -> dict[str, str]:
        # Their agents and sets, as far as they agree.
        alike = [
            runs.c[name] == getattr(later[0], name)
            for name in ("agent", "set")
            if all(getattr(run, name) == getattr(later[0], name) for run in later)
        ]
        # One run stands for those that started together, and one pass in order links each to the one before.
        keys = (runs.c.agent, runs.c.set, runs.c.started_ns)
        first = sa.func.min(runs.c.run_id)
        before = sa.func.lag(first).over(partition_by=keys[:2], order_by=runs.c.started_ns)
        starts = [run.started_ns for run in later]
        linked = (
            sa.select(*keys, before.label("before"))
            .where(within(runs, dataset_key), *alike, _WHOLE, _PLAIN, runs.c.started_ns <= max(starts))
            .group_by(*keys)
            .subquery()
        )
        query = linked.select().where(among(linked.c.started_ns, starts), linked.c.before.is_not(None))
        previous = {tuple(row[:3]): row.before for row in self._database.rows(query)}
        keyed = {run.run_id: (run.agent, run.set, run.started_ns) for run in later}
        return {run_id: previous[key] for run_id, key in keyed.items() if key in previous}

    def close(self, run: StoredRun, *, by: Actor = SERVER) -> None:
        """End `running` now. A result that arrives later opens the run again."""
        with self._database.write([run.dataset_key.tenant]) as connection:
            closed_ns = sa.func.greatest(runs.c.last_arrival_ns, time.time_ns())
            connection.execute(runs.update().where(_is(run)).values(closed_ns=closed_ns))
            audit.record(connection, run.dataset_key, by, "run.close", run.run_id)

    def pin(self, run: StoredRun, *, if_newer: bool = False, by: Actor = SERVER) -> None:
        """Make this the one approved baseline of its agent and set.

        With `if_newer`, a pinned run that started after it keeps the pin.
        """
        rivals = (within(runs, run.dataset_key), runs.c.pinned_ns.is_not(None), *_alike(RunFilter(), run))
        newer = sa.select(runs.c.run).where(*rivals, runs.c.started_ns > run.started_ns)
        with self._database.write([run.dataset_key.tenant], alone=True) as connection:
            is_gone = not connection.execute(sa.select(runs.c.run).where(_is(run))).all()
            if is_gone or (if_newer and connection.execute(newer).all()):
                return
            before = connection.scalar(sa.select(runs.c.run_id).where(*rivals, runs.c.run != run.run))
            connection.execute(runs.update().where(*rivals).values(pinned_ns=None))
            connection.execute(runs.update().where(_is(run)).values(pinned_ns=time.time_ns()))
            audit.record(
                connection, run.dataset_key, by, "run.pin", run.run_id, before and f"in place of {before}"
            )

    def unpin(self, run: StoredRun, *, by: Actor = SERVER) -> None:
        with self._database.write([run.dataset_key.tenant]) as connection:
            connection.execute(runs.update().where(_is(run)).values(pinned_ns=None))
            audit.record(connection, run.dataset_key, by, "run.unpin", run.run_id)

    def _read(self, dataset_key: DatasetKey, query: sa.Select[*tuple[Any, ...]]) -> list[StoredRun]:
        return [_stored(dataset_key, row) for row in self._database.rows(query)]


def runs_where(
    database: Database, dataset_key: DatasetKey, conditions: Sequence[ColumnElement[bool]], limit: int
) -> list[StoredRun]:
    """Newest start first."""
    query = _select(dataset_key, *conditions).order_by(*_NEWEST_FIRST).limit(limit)
    return [_stored(dataset_key, row) for row in database.rows(query)]


def _stored(dataset_key: DatasetKey, row: Sequence[Any]) -> StoredRun:
    return StoredRun(dataset_key=dataset_key, **dict(zip(_NAMES, row, strict=True)))


def _select(dataset_key: DatasetKey, *conditions: ColumnElement[bool]) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*_COLUMNS).where(within(runs, dataset_key), *conditions)


def _is(run: StoredRun) -> ColumnElement[bool]:
    return within(runs, run.dataset_key) & (runs.c.run_id == run.run_id) & (runs.c.run == run.run)


def _conditions(wanted: RunFilter) -> list[ColumnElement[bool]]:
    named = {"agent": wanted.agent, "version": wanted.version, "set": wanted.set}
    conditions = [runs.c[name] == value for name, value in named.items() if value is not None]
    if wanted.versions is not None:
        conditions.append(among(runs.c.version, wanted.versions))
    if wanted.window:
        # A sender's clock may be ahead, but no run starts after it has arrived.
        started_ns = sa.func.least(runs.c.started_ns, runs.c.last_arrival_ns)
        conditions += [runs.c.last_result_ns >= wanted.window[0], started_ns <= wanted.window[1]]
    if not wanted.subsets:
        conditions.append(_WHOLE)
    if wanted.plain:
        conditions.append(_PLAIN)
    if wanted.pinned:
        conditions.append(runs.c.pinned_ns.is_not(None))
    if wanted.other_than:
        conditions.append(runs.c.run != wanted.other_than.run)
    return conditions


def _alike(wanted: RunFilter, like: StoredRun | None) -> list[ColumnElement[bool]]:
    if like is None:
        return []
    return [runs.c[name] == getattr(like, name) for name in ("agent", "set") if getattr(wanted, name) is None]
