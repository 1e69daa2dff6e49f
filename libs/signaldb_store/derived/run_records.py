"""The records of many runs, read many to a statement."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.sql import FromClause

from signaldb_core.access import DatasetKey
from signaldb_core.compare.lineup import side_by_side
from signaldb_core.records import arrays, columns
from signaldb_core.records.arrays import Ints
from signaldb_store.derived.saving import listed
from signaldb_store.derived.stamps import Marks, RunStamp, reviews_in
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among, number
from signaldb_store.read.trace_spans import TraceSpans
from signaldb_store.tables import results, within
from signaldb_store.write.rows import trace_hashes

# From this many results, a statement of its own costs less than parting a run's rows from the others'.
_LARGE = 5000
_MOST_RANGES = 24


def of_runs(dataset_key: DatasetKey, runs: Sequence[RunStamp]) -> Sql:
    first, last = min(each.first_batch for each in runs), max(each.last_batch for each in runs)
    own = listed(results.c.run, [each.run for each in runs])
    own &= within(results, dataset_key) & results.c.batch.between(first, last)
    if not 1 < len(runs) <= _MOST_RANGES:
        return own
    # Runs that came months apart have much between them, which DuckDB can then skip.
    ranges = (results.c.batch.between(number(each.first_batch), number(each.last_batch)) for each in runs)
    return own & sa.or_(*ranges)


def of_evaluators(table: FromClause, names: Collection[str]) -> Sql:
    """Their results, and whatever reports a crash."""
    crashed = (table.c.kind == columns.TASK_ERROR) | table.c.task_error.is_not(None)
    return among(table.c.name, sorted(names)) | crashed


def read_marked(database: Database, query: sa.Select[*tuple[Any, ...]], runs: Sequence[RunStamp]) -> pa.Table:
    """A query of these runs' `results`, with the column `review` if their stamps have any."""
    if not (marks := Marks.joined(each.reviews for each in runs)).digest:
        return database.table(query)
    found = database.table(query.add_columns(results.c.record_id.label("marked_id")))
    return marks.applied_to(found, found["marked_id"]).drop_columns("marked_id")


def by_run(stacked: pa.Table, runs: Sequence[RunStamp]) -> list[pa.Table]:
    """Each run's rows of a table with a `subject`."""
    if len(runs) == 1:
        return [stacked.drop_columns("subject").combine_chunks()]
    stacked = stacked.sort_by("subject").combine_chunks()
    subject, numbers = arrays.ints(stacked, "subject", 0), [each.run for each in runs]
    ends = (np.searchsorted(subject, numbers, side=side).tolist() for side in ("left", "right"))
    stacked = stacked.drop_columns("subject")
    return [stacked.slice(start, end - start) for start, end in zip(*ends, strict=True)]


def read_each(runs: Sequence[RunStamp], read: Callable[[Sequence[RunStamp]], pa.Table]) -> list[pa.Table]:
    """Each run's rows, where `read` gives those of several with a `subject`."""
    small = [each for each in runs if each.results < _LARGE]
    groups = [[each] for each in runs if each.results >= _LARGE] + [small] * bool(small)
    parts = side_by_side(lambda at: by_run(read(groups[at]), groups[at]), [own[0].results for own in groups])
    found = dict(zip(chain(*groups), chain(*parts), strict=True))
    return [found[each] for each in runs]


def _key(run: RunStamp) -> tuple[int, int]:
    return run.run, reviews_in(run)


class RunRecords:
    """Keeps what it has read, so that all that is made of some runs in one step reads them once."""

    def __init__(self, database: Database, dataset_key: DatasetKey, *, with_ids: bool = False) -> None:
        self._database, self.dataset_key = database, dataset_key
        self._names = [*columns.SCORING.names, *["record_id"] * with_ids]
        self._results: dict[tuple[int, int], pa.Table] = {}
        self._spans: dict[int, pa.Table] = {}
        self._traces: dict[int, Ints] = {}

    def stacked(self, runs: Sequence[RunStamp], evaluators: Collection[str] | None = None) -> pa.Table:
        """Their results as `columns.SCORING`, with the run in `subject`."""
        if evaluators is None and all(_key(each) in self._results for each in runs):
            own = [self._results[_key(each)] for each in runs]
            subject = np.repeat([each.run for each in runs], [table.num_rows for table in own])
            return pa.concat_tables(own, promote_options="default").append_column("subject", [subject])
        query = sa.select(*(results.c[name] for name in self._names), results.c.run.label("subject"))
        query = query.where(of_runs(self.dataset_key, runs))
        if evaluators is not None:
            query = query.where(of_evaluators(results, evaluators))
        return read_marked(self._database, query, runs)

    def results(self, runs: Sequence[RunStamp]) -> list[pa.Table]:
        """Each one's, as `columns.SCORING`, in no order."""
        unread = [each for each in runs if _key(each) not in self._results]
        self._results |= zip(map(_key, unread), read_each(unread, self.stacked), strict=True)
        return [self._results[_key(each)] for each in runs]

    def spans(self, runs: Sequence[RunStamp]) -> list[pa.Table]:
        """For each, the spans of every trace that its results refer to, as `columns.SPAN_OUTLINES`."""
        if unread := [each for each in runs if each.run not in self._spans]:
            found = self.traces(unread).outlines()
            hashes = np.asarray(trace_hashes(found["trace_id"]))
            order = np.argsort(hashes, kind="stable")
            ordered = hashes[order]
            for each, own in zip(unread, self._hashes(unread), strict=True):
                rows = order[arrays.matches(own, ordered)[1]]
                self._spans[each.run] = found.take(rows) if len(rows) else columns.NO_ROWS
        return [self._spans[each.run] for each in runs]

    def traces(self, runs: Sequence[RunStamp]) -> TraceSpans:
        hashes = np.unique(np.concatenate(self._hashes(runs)))
        return TraceSpans(self._database, self.dataset_key, hashes.tolist())

    def inputs(self, runs: Sequence[RunStamp]) -> Iterator[pa.Table]:
        """The `subject`, `case_id` and `input` of each case whose results give one, in parts."""
        keys = (results.c.run.label("subject"), results.c.case_id)
        query = sa.select(*keys, sa.func.min(results.c.input).label("input"))
        query = query.where(of_runs(self.dataset_key, runs), results.c.input.is_not(None))
        with self._database.read() as connection:
            yield from self._database.stream(connection, query.group_by(results.c.run, results.c.case_id))

    def case_ids(self, runs: Sequence[RunStamp]) -> list[list[str]]:
        query = sa.select(results.c.run.label("subject"), results.c.case_id).distinct()
        found = self._database.table(query.where(of_runs(self.dataset_key, runs)))
        return [own["case_id"].drop_null().to_pylist() for own in by_run(found, runs)]

    def _hashes(self, runs: Sequence[RunStamp]) -> list[Ints]:
        for each, table in zip(runs, self.results(runs), strict=True):
            if each.run not in self._traces:
                self._traces[each.run] = np.unique(
                    np.asarray(trace_hashes(table["trace_id"].unique().drop_null()))
                )
        return [self._traces[each.run] for each in runs]
