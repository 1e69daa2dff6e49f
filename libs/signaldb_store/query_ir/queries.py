"""Runs Query IR documents within the limits."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.errors import BadData, ResourceLimit, TooLarge
from signaldb_core.models.query import Query, fault
from signaldb_core.models.query_answers import QueryAnswer, QueryWarning
from signaldb_core.times import parse_window
from signaldb_store import tables
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import MAX_SECONDS, among, bounded, join_by_hash
from signaldb_store.eval_sets.hiding import of_hidden_run
from signaldb_store.query_ir.answers import answer
from signaldb_store.query_ir.pipeline import Plan, leading_conditions, plan
from signaldb_store.query_ir.sources import QuerySource, ResultLayout, required_values
from signaldb_store.read.production import UNCLAIMED
from signaldb_store.read.removed import last_cutoff, not_removed
from signaldb_store.tables import results, runs, waiting_results, within

_WITHHELD = QueryWarning(
    code="references_hidden",
    message="an eval set hides its references from this key, so its runs' results, and the spans and logs"
    " of their traces, are read without explanations, bodies, events and attributes of their own",
)


@dataclass(frozen=True, slots=True, kw_only=True)
class QueryLimits:
    """The most that one query may take."""

    seconds: float = MAX_SECONDS
    rows: int = 100_000
    bytes: int = 64 << 20


class Queries:
    """Compiles a document, runs it on one dataset, and shapes the answer."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.limits = QueryLimits()

    def run(
        self,
        dataset_key: DatasetKey,
        query: Query,
        layout: ResultLayout,
        now_ns: int,
        page: range | None = None,
        *,
        withhold: bool = False,
    ) -> QueryAnswer:
        """`query` has been through `read_query`. With `page`, only those of its rows are given.

        With `withhold`, the records of sets that hide their references are read without their texts.
        """
        try:
            window = parse_window(query.range.start, query.range.end, now_ns)
        except BadData as error:
            raise fault("range", str(error)) from None
        with self._database.snapshot() as connection, bounded(connection, self.limits.seconds):
            join_by_hash(connection)
            if query.source == "traces":
                sources = [QuerySource(tables.spans, dataset_key, window)]
            else:
                sources = [QuerySource(results, dataset_key, window, layout)]
                if last_cutoff(connection, dataset_key):
                    sources[0].narrow(not_removed(dataset_key, results.c.run))
                if _may_read_other_logs(connection, dataset_key, window, query):
                    sources.append(QuerySource(tables.logs, dataset_key, window, layout))
                _narrow_to_runs(connection, dataset_key, query, layout, sources[0])
                if not sources[0].settled and _has_unclaimed(connection, dataset_key):
                    sources.append(QuerySource(waiting_results, dataset_key, window, layout))
                    sources[-1].narrow(UNCLAIMED)
            for source in sources if withhold else ():
                source.withhold(of_hidden_run(dataset_key, source.table))
            planned = plan(query, sources, now_ns, page or range(self.limits.rows + 1))
            parts = self._fetch(connection, planned)
        made = answer(query, planned, window, iter(parts), list(layout.columns), sources[0].known_names())
        made.warnings += [_WITHHELD] * any(source.has_withheld for source in sources)
        return made

    def _fetch(self, connection: sa.Connection, planned: Plan) -> list[list[Any]]:
        kept, rows, size = [], 0, 0
        advice = "add a limit stage, or narrow the query"
        with closing(self._database.stream(connection, planned.select)) as stream:  # type: ignore[type-var]
            for part in stream:
                rows, size = rows + part.num_rows, size + part.nbytes
                if rows > self.limits.rows:
                    raise ResourceLimit(f"the answer has more than {self.limits.rows:,} rows: {advice}")
                if size > self.limits.bytes:
                    raise TooLarge(f"the answer is larger than {self.limits.bytes >> 20} MiB: {advice}")
                kept.append(part)
        width = len(planned.select.selected_columns)
        return [[cell for part in kept for cell in part.column(at).to_pylist()] for at in range(width)]


def _may_read_other_logs(
    connection: sa.Connection, dataset_key: DatasetKey, window: tuple[int, int], query: Query
) -> bool:
    """Reading them out of JSON takes longer to plan than a run's results take to read."""
    logs = tables.logs
    names = required_values(leading_conditions(query), {"event_name"})
    some = sa.select(logs.c.batch).where(within(logs, dataset_key), logs.c.time_ns.between(*window))
    some = some.where(*(among(logs.c.event_name, wanted) for wanted, _ in names))
    # `all`, since DuckDB streams nothing more while a result has not been read to its end.
    return bool(connection.execute(some.limit(1)).all())


def _has_unclaimed(connection: sa.Connection, dataset_key: DatasetKey) -> bool:
    some = sa.select(waiting_results.c.id).where(within(waiting_results, dataset_key), UNCLAIMED)
    return bool(connection.execute(some.limit(1)).all())


def _narrow_to_runs(
    connection: sa.Connection,
    dataset_key: DatasetKey,
    query: Query,
    layout: ResultLayout,
    source: QuerySource,
) -> None:
    """Results are only quick to find by their run's internal id and range of batches."""
    names = {
        name for key, column in layout.columns.items() if column == "run_id" for name in (key, f"log.{key}")
    }
    if (required := next(required_values(leading_conditions(query), names), None)) is None:
        return
    wanted, source.settled = required
    extents = sa.select(runs.c.run, runs.c.first_batch, runs.c.last_batch)
    found = connection.execute(extents.where(within(runs, dataset_key), among(runs.c.run_id, wanted))).all()
    source.narrow_by_key(among(results.c.run, [row.run for row in found]))
    if found:
        first, last = min(row.first_batch for row in found), max(row.last_batch for row in found)
        source.narrow(results.c.batch.between(first, last))
