"""Finds the traces that an eval set's new cases are made from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import sqlalchemy as sa

from signaldb_core import semconv
from signaldb_core.access import DatasetKey
from signaldb_core.models.query import Predicate
from signaldb_core.records import columns
from signaldb_core.traces.owners import TraceOwner
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among, bounded, join_by_hash
from signaldb_store.query_ir.relation import Select
from signaldb_store.query_ir.spans import matching_spans
from signaldb_store.read.production import counted
from signaldb_store.read.removed import not_removed
from signaldb_store.read.trace_owners import CLOCK_SKEW, trace_owners
from signaldb_store.tables import spans
from signaldb_store.write.rows import hashes_of


@dataclass(frozen=True, slots=True, kw_only=True)
class WantedSpans:
    """Which agent spans a search is for."""

    dataset_key: DatasetKey
    window: tuple[int, int]
    now_ns: int
    agent: str
    operation: str
    filters: Sequence[Predicate]


class TraceSearch:
    """A filter that does not fit its field raises `BadData`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def newest(self, wanted: WantedSpans, of_traces: Collection[str] | None, limit: int) -> list[str]:
        """Trace ids, by the start of each trace's first wanted span, and ties by id."""
        query = _matching(wanted, of_traces).with_only_columns(spans.c.trace_id).group_by(spans.c.trace_id)
        query = query.order_by(sa.func.min(spans.c.start_ns).desc(), spans.c.trace_id).limit(limit)
        trace_ids: list[str] = self._fetch(query)["trace_id"].to_pylist()
        return trace_ids

    def span_ids(self, wanted: WantedSpans, trace_ids: Collection[str]) -> set[tuple[str, str]]:
        """The wanted spans of these traces, as trace id and span id."""
        found = self._fetch(_matching(wanted, trace_ids).with_only_columns(spans.c.trace_id, spans.c.span_id))
        return set(zip(found["trace_id"].to_pylist(), found["span_id"].to_pylist(), strict=True))

    def judgements(self, wanted: WantedSpans, evaluator: str, limit: int) -> pa.Table:
        """As `columns.SCORING`: those in the window, newest first, then later ones."""
        start, end = wanted.window
        found = counted(
            wanted.dataset_key,
            [*columns.SCORING.names, "position"],
            lambda table: (
                (table.c.name == evaluator)
                & table.c.trace_id.is_not(None)
                & (table.c.time_ns >= start - CLOCK_SKEW)
            ),
        ).c
        query = sa.select(*(found[name] for name in columns.SCORING.names))
        query = query.where(not_removed(wanted.dataset_key, found.run))
        order = (found.time_ns > end, sa.func.abs(found.time_ns - end), found.batch, found.position)
        return self._fetch(query.order_by(*order).limit(limit))

    def attributes(
        self, dataset_key: DatasetKey, span_ids: Collection[tuple[str, str]]
    ) -> dict[tuple[str, str], str | None]:
        """By trace id and span id. Of a span that was sent twice, the first copy's."""
        found = self._database.spans_by_hash(dataset_key, hashes_of({trace_id for trace_id, _ in span_ids}))
        query = sa.select(found.c.trace_id, found.c.span_id, found.c.attributes)
        query = query.where(among(found.c.span_id, list({span_id for _, span_id in span_ids})))
        if not self._database.is_server:  # Or DuckDB would read the attributes of all recent spans.
            extent = query.with_only_columns(sa.func.min(found.c.batch), sa.func.max(found.c.batch))
            [(first, last)] = self._database.rows(extent)
            query = query.where(found.c.batch.between(first or 0, last or 0))
        rows = self._database.table(query.add_columns(found.c.batch, found.c.position))
        rows = rows.sort_by([("batch", "descending"), ("position", "descending")])
        return {(row["trace_id"], row["span_id"]): row["attributes"] for row in rows.to_pylist()}

    def owners(self, dataset_key: DatasetKey, trace_ids: Collection[str]) -> Mapping[str, TraceOwner]:
        return trace_owners(self._database, dataset_key, trace_ids)

    def _fetch(self, query: Select) -> pa.Table:
        with self._database.read() as connection, bounded(connection):
            join_by_hash(connection)
            return self._database.fetch(connection, query)


def _matching(wanted: WantedSpans, of_traces: Collection[str] | None) -> Select:
    named = {"field": semconv.AGENT_NAME, "op": "eq", "value": wanted.agent}
    unnamed = {"not": {"field": semconv.AGENT_NAME, "op": "exists"}}
    service = {"field": "service.name", "op": "eq", "value": wanted.agent}
    of_agent = Predicate.model_validate({"or": [named, {"and": [unnamed, service]}]})
    query = matching_spans(
        wanted.dataset_key, wanted.window, [*wanted.filters, of_agent], wanted.now_ns, of_traces
    )
    return query.where(spans.c.operation == wanted.operation)
