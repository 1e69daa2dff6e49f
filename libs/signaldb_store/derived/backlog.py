"""Finds the derived data that is behind, and builds it in steps before a reader has to."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.errors import Unavailable
from signaldb_store.derived import rollups, tallies
from signaldb_store.derived.read_model import ReadModel
from signaldb_store.derived.saving import HOURLY
from signaldb_store.derived.sharing import steps
from signaldb_store.derived.stamps import HourStamp, RunStamp, program
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, join_by_hash, number
from signaldb_store.tables import evaluator_settings, hours, runs, same_dataset, span_marks, within
from signaldb_store.tables import tallies as stored
from signaldb_store.tables import trace_arrivals as arrivals

# In one look at a dataset, the newest first. After so many steps it is looked at again.
_MOST_SUBJECTS, _MOST_STEPS = 5000, 20
# What is still growing is left until it has been quiet for this long, or longer if it is large; but for no
# more than `_PATIENCE` times that.
_QUIET_SECONDS, _QUIET_SECONDS_PER_RESULT, _PATIENCE = 0.9, 1e-5, 60
# Commits announce their datasets. A search finds changed settings, and what other processes left.
_SEARCH_SECONDS = 30.0
# The share of the time for each piece of work whose cost grows with the store, and for building in a burst.
_SHARE = 0.05
_RETRY_SECONDS = 300.0

_Stamp = RunStamp | HourStamp


class _Behind(NamedTuple):
    dataset_key: DatasetKey
    stamp: _Stamp
    only_settings: bool


class _Watch(NamedTuple):
    """When a subject was first seen to be behind, and since when it has had this stamp."""

    stamp: _Stamp
    first_seen: float
    changed: float


class ReadModelBacklog:
    """For one thread. It remembers nothing that matters, so a process may die at any point."""

    def __init__(
        self,
        database: Database,
        model: ReadModel,
        clock: Callable[[], float] = time.monotonic,
        in_burst: Callable[[], bool] = lambda: False,
    ) -> None:
        self._database, self._model, self._clock, self._in_burst = database, model, clock, in_burst
        self._unfinished: set[DatasetKey] = set()
        self._watched: dict[DatasetKey, dict[object, _Watch]] = {}
        self._resting: dict[object, float] = {}  # Until when each piece of work is left alone.

    def datasets(self) -> set[DatasetKey]:
        """Those that may have work. It is cheap enough to ask every second."""
        if not self._rests("search"):
            self._resting = {work: until for work, until in self._resting.items() if self._rests(work)}
            with self._paced("search", _SEARCH_SECONDS), self._database.read() as connection:
                arrived = connection.execute(
                    sa.select(arrivals.c.tenant, arrivals.c.dataset).distinct()
                ).all()
                self._unfinished |= {DatasetKey(*row) for row in arrived}
                self._unfinished |= {each.dataset_key for each in _all_behind(connection, None)}
        return set(self._unfinished)

    def steps(self, dataset_key: DatasetKey) -> Iterator[None]:
        """Yields after each step. While anything is left, `datasets` names the dataset."""
        self._unfinished.add(dataset_key)
        spans_left = True
        for _ in range(0 if self._rests(("mark", dataset_key)) else _MOST_STEPS):
            with self._paced(("mark", dataset_key)):
                spans_left = self._model.follow_up(dataset_key)
            if not spans_left:
                break
            yield
        if self._rests(("look", dataset_key)):
            return
        with self._paced(("look", dataset_key)), self._database.read() as connection:
            behind = _all_behind(connection, dataset_key)
        behind = [each for each in behind if not self._rests((dataset_key, _key(each.stamp)))]
        if not (behind or spans_left):
            self._unfinished.discard(dataset_key)
        for step in islice(_steps(self._due(dataset_key, behind)), _MOST_STEPS):
            # Senders are waiting, and a reader makes up whatever it finds behind.
            if self._in_burst() and self._rests(("build", dataset_key)):
                return
            with self._paced(("build", dataset_key)):
                self._build(dataset_key, step)
            yield

    def _due(self, dataset_key: DatasetKey, behind: Sequence[_Behind]) -> list[_Behind]:
        before, now, due = self._watched.pop(dataset_key, {}), self._clock(), []
        for each in behind:
            watch = before.get(_key(each.stamp)) or _Watch(each.stamp, now, now)
            if watch.stamp != each.stamp:
                watch = _Watch(each.stamp, watch.first_seen, now)
            self._watched.setdefault(dataset_key, {})[_key(each.stamp)] = watch
            quiet = max(_QUIET_SECONDS, each.stamp.results * _QUIET_SECONDS_PER_RESULT)
            if (
                each.only_settings
                or now - watch.changed >= quiet
                or now - watch.first_seen >= _PATIENCE * quiet
            ):
                due.append(each)
        return due

    def _build(self, dataset_key: DatasetKey, step: Sequence[_Behind]) -> None:
        model = self._model
        stamps: list[Any] = [each.stamp for each in step]
        for stamp in stamps:
            del self._watched[dataset_key][_key(stamp)]
        try:
            if isinstance(stamps[0], HourStamp):
                model.tallies.of_hours(dataset_key, stamps, model.settings(dataset_key), ())
            elif step[0].only_settings:
                model.tallies.of_runs(dataset_key, stamps, model.settings(dataset_key), ())
            else:
                model.build_runs(dataset_key, stamps)
        except Unavailable:
            raise
        except Exception:
            # Or one run that cannot be built would keep the older ones waiting for good.
            self._resting |= {(dataset_key, _key(stamp)): self._clock() + _RETRY_SECONDS for stamp in stamps}
            raise

    @contextmanager
    def _paced(self, work: object, least: float = 0) -> Iterator[None]:
        started = self._clock()
        yield
        ended = self._clock()
        self._resting[work] = ended + max(least, (ended - started) / _SHARE)

    def _rests(self, work: object) -> bool:
        return work in self._resting and self._resting[work] > self._clock()


def _key(stamp: _Stamp) -> object:
    return type(stamp), stamp[0]


def _steps(due: Sequence[_Behind]) -> Iterator[list[_Behind]]:
    """Tallies alone are made many times faster than all that is kept of a run, so they go first."""
    for kind, only_settings in ((HourStamp, True), (HourStamp, False), (RunStamp, True), (RunStamp, False)):
        own = [each for each in due if isinstance(each.stamp, kind) and each.only_settings == only_settings]
        limits = rollups if kind is RunStamp and not only_settings else tallies
        yield from steps(
            own, (each.stamp.results for each in own), limits.SUBJECTS_AT_ONCE, limits.RESULTS_AT_ONCE
        )


def _all_behind(connection: sa.Connection, dataset_key: DatasetKey | None) -> list[_Behind]:
    """Without a dataset, only the first of each."""
    join_by_hash(connection)
    marked = runs.outerjoin(span_marks, same_dataset(span_marks, runs) & (span_marks.c.subject == runs.c.run))
    mark = sa.func.coalesce(span_marks.c.mark, number(0))
    of_runs = (runs.c.run, runs.c.results, runs.c.first_batch, runs.c.last_batch, mark)
    of_hours = (hours.c.hour, hours.c.result_changes, hours.c.span_changes)
    return [
        _Behind(DatasetKey(tenant, dataset), stamp(*values), only_settings)
        for stamp, query in (
            (RunStamp, _behind(dataset_key, tallies.RUN, runs, marked, of_runs)),
            (HourStamp, _behind(dataset_key, HOURLY, hours, hours, of_hours)),
        )
        for tenant, dataset, only_settings, *values in connection.execute(query).all()
    ]


def _behind(
    dataset_key: DatasetKey | None, kind: str, table: sa.Table, source: sa.FromClause, stamp: Sequence[Sql]
) -> sa.Select[*tuple[Any, ...]]:
    """`stamp` starts with the subject and its count of results, and ends with its spans."""

    def own(table: sa.Table) -> Sql:
        return within(table, dataset_key) if dataset_key else sa.true()

    subject, results, spans = stamp[0], stamp[1], stamp[-1]
    its_settings = same_dataset(evaluator_settings, stored) & (evaluator_settings.c.name == stored.c.name)
    changed = sa.case(
        (stored.c.settings.is_distinct_from(evaluator_settings.c.settings), number(1)), else_=number(0)
    )
    keys = (stored.c.tenant, stored.c.dataset, stored.c.subject)
    made = (
        sa.select(
            *keys, *(sa.func.min(stored.c[name]).label(name) for name in ("changes", "spans", "program"))
        )
        .add_columns(sa.func.max(changed).label("changed"))
        .outerjoin_from(stored, evaluator_settings, its_settings)
        .where(own(stored), stored.c.kind == kind)
        .group_by(*keys)
        .subquery()
    )
    current = sa.func.coalesce(
        (made.c.changes >= results) & (made.c.spans == spans) & (made.c.program == number(program())),
        sa.false(),
    )
    place = sa.func.row_number().over(partition_by=(table.c.tenant, table.c.dataset), order_by=subject.desc())
    found = (
        sa.select(place.label("place"), table.c.tenant, table.c.dataset, current.label("only_settings"))
        .add_columns(*(each.label(f"stamp_{at}") for at, each in enumerate(stamp)))
        .select_from(source.outerjoin(made, same_dataset(made, table) & (made.c.subject == subject)))
        .where(own(table), results > number(0), ~current | (made.c.changed > number(0)))
        .subquery()
    )
    most = number(_MOST_SUBJECTS if dataset_key else 1)
    return sa.select(*list(found.c)[1:]).where(found.c.place <= most).order_by(found.c.place)
