"""Reads results and spans as Arrow columns."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns
from signaldb_core.times import HOUR, MAX_NS
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among, number
from signaldb_store.read.production import counted
from signaldb_store.read.removed import not_removed
from signaldb_store.read.runs import StoredRun, of_run
from signaldb_store.read.trace_spans import TraceSpans, once_each
from signaldb_store.tables import origins, results, runs, same_dataset
from signaldb_store.write.rows import hashes_of

_IN_ORDER = (results.c.time_ns, results.c.batch, results.c.position)
_ORIGIN = [column for column in origins.c if not column.primary_key]
_RESULT_NAMES = [
    name for name in (*columns.RESULTS.names, "record_id", "sent_ns") if name not in ("origin", "run_id")
]
_SPAN_NAMES = [name for name in columns.SPANS.names if name != "origin"]


class Records:
    """Reads the stored records themselves: those of a run, of a time range or of some traces."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def scoring(self, run: StoredRun) -> pa.Table:
        """A run's results as `columns.SCORING`, in no order."""
        return self._database.table(_results(columns.SCORING.names).where(of_run(run)))

    def scoring_for_export(self, run: StoredRun) -> pa.Table:
        """As `scoring`, with each result's `position`, and a 1 or null for `has_input` and `has_output`."""
        texts = (
            sa.case((results.c[name].is_not(None), number(1))).label(f"has_{name}")
            for name in ("input", "output")
        )
        return self._database.table(
            _results([*columns.SCORING.names, "position"]).add_columns(*texts).where(of_run(run))
        )

    def production(self, dataset_key: DatasetKey, first_hour: int, last_hour: int) -> pa.Table:
        """These hours' production results, as `columns.SCORING` with `agent` and `version`."""
        return self._database.table(production_in(dataset_key, first_hour, last_hour))

    def of_cases(
        self,
        run: StoredRun,
        case_ids: Collection[str],
        names: Sequence[str] = _RESULT_NAMES,
        limit: int | None = None,
    ) -> pa.Table:
        """Some cases' results, earliest first."""
        query = _results(names).where(of_run(run), among(results.c.case_id, list(case_ids)))
        return self._database.table(query.order_by(*_IN_ORDER).limit(limit))

    def of_trace(self, dataset_key: DatasetKey, trace_id: str, limit: int) -> pa.Table:
        """The results that refer to a trace, earliest first, with their `run_id`."""
        [trace_hash] = hashes_of([trace_id])
        found = counted(
            dataset_key,
            [*_RESULT_NAMES, "tenant", "dataset", "batch", "position"],
            lambda table: (table.c.trace_hash == trace_hash) & (table.c.trace_id == trace_id),
        )
        query = sa.select(*(found.c[name] for name in _RESULT_NAMES), runs.c.run_id)
        query = query.outerjoin_from(found, runs, same_dataset(runs, found) & (runs.c.run == found.c.run))
        query = query.where(not_removed(dataset_key, found.c.run))
        return self._database.table(query.order_by(*(found.c[each.name] for each in _IN_ORDER)).limit(limit))

    def texts(self, run: StoredRun, names: Sequence[str]) -> Iterator[pa.Table]:
        """These columns and the `case_id` of a run's results that have any of them, in parts."""
        has_one = sa.or_(*(results.c[name].is_not(None) for name in names))
        query = _results(["case_id", *names]).where(of_run(run), results.c.case_id.is_not(None), has_one)
        with self._database.read() as connection:
            yield from self._database.stream(connection, query)

    def on_traces(self, run: StoredRun, trace_ids: Collection[str]) -> pa.Table:
        """A run's results that refer to these traces, as `columns.SCORING`."""
        query = _results(columns.SCORING.names).where(
            of_run(run), among(results.c.trace_hash, hashes_of(trace_ids))
        )
        return self._database.table(query)

    def traces_of(self, run: StoredRun) -> TraceSpans:
        """The spans of every trace that the run's results refer to."""
        query = sa.select(results.c.trace_hash).where(of_run(run)).distinct()
        hashes = self._database.table(query).drop_null()[0].to_pylist()
        return TraceSpans(self._database, run.dataset_key, sorted(hashes))

    def outlines(self, dataset_key: DatasetKey, trace_ids: Collection[str]) -> pa.Table:
        """The spans of these traces, as `columns.SPAN_OUTLINES`."""
        found = TraceSpans(self._database, dataset_key, hashes_of(trace_ids)).outlines()
        return found.filter(pc.is_in(found["trace_id"], pa.array(list(trace_ids), pa.string())))

    def spans(
        self, dataset_key: DatasetKey, trace_id: str, span_ids: Collection[str] | None = None
    ) -> pa.Table:
        """A trace's spans, or some of them, in full and with their resource and scope."""
        found = self._database.spans_by_hash(dataset_key, hashes_of([trace_id]))
        found = found.select().where(found.c.trace_id == trace_id).subquery()
        if span_ids is not None:
            found = found.select().where(found.c.span_id.in_(span_ids)).subquery()
        once = once_each(found, [*_SPAN_NAMES, "tenant", "dataset", "origin"]).subquery()
        query = sa.select(*(once.c[name] for name in _SPAN_NAMES), *_ORIGIN)
        its_origin = same_dataset(origins, once) & (origins.c.origin == once.c.origin)
        return self._database.table(query.outerjoin_from(once, origins, its_origin))


def production_in(dataset_key: DatasetKey, first_hour: int, last_hour: int) -> sa.Select[*tuple[Any, ...]]:
    window = first_hour * HOUR, min((last_hour + 1) * HOUR - 1, MAX_NS)
    names = [*columns.SCORING.names, "agent", "version"]
    found = counted(dataset_key, names, lambda table: table.c.time_ns.between(*window))
    return sa.select(*(found.c[name] for name in names)).where(found.c.run.is_(None))


def _results(names: Sequence[str]) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(*(results.c[name] for name in names))
