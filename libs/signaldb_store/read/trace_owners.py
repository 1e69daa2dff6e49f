"""Reads what says whose a trace is."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache

import orjson
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.records.identity import WHOLE_TRACE, Claims
from signaldb_core.times import HOUR
from signaldb_core.traces.owners import TraceOwner
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import JsonMember, Unquoted, among, bound
from signaldb_store.read.removed import not_removed
from signaldb_store.tables import origins, results, waiting_results, within
from signaldb_store.write.rows import hashes_of

CLOCK_SKEW = HOUR  # Between the agent's host and the judge's.
_CATEGORY = "signaldb.eval.category"
_OF_RESULTS = ("trace_id", "span_id", "agent", "version", "category", "time_ns", "batch", "position")


def trace_owners(
    database: Database, dataset_key: DatasetKey, trace_ids: Collection[str]
) -> Mapping[str, TraceOwner]:
    """Of those traces of which anything is stored."""
    owners, hashes = defaultdict[str, TraceOwner](TraceOwner), hashes_of(trace_ids)
    spans = database.spans_by_hash(dataset_key, hashes).c
    has_category = sa.func.strpos(spans.attributes, f'"{_CATEGORY}":') > 0
    category = sa.case((has_category, Unquoted(JsonMember(spans.attributes, bound(_CATEGORY)))))
    names = ("trace_id", "span_id", "parent_span_id", "claims", "origin", "start_ns")
    query = sa.select(*(spans[name] for name in names), category.label("category"))
    found = database.table(query.order_by(spans.start_ns, spans.span_id, spans.batch)).to_pylist()

    used = among(origins.c.origin, list({span["origin"] for span in found} - {None}))
    query = sa.select(origins.c.origin, origins.c.resource_attributes).where(
        within(origins, dataset_key), used
    )
    resources = {origin: orjson.loads(text or "{}") for origin, text in database.rows(query)} if found else {}
    decode = cache(Claims.decode)
    for span in found:
        span |= {"claims": decode(span["claims"]), "resource": resources.get(span["origin"], {})}
        owners[span["trace_id"]].spans.setdefault(span["span_id"], span)

    settled, waiting = (
        sa.select(*(table.c[name] for name in _OF_RESULTS), run.is_not(None).label("in_run"))
        .add_columns((sa.false() if table is results else sa.true()).label("waits"))
        .where(within(table, dataset_key), among(table.c.trace_hash, hashes))
        for table, run in ((results, results.c.run), (waiting_results, waiting_results.c.run_id))
    )
    settled = settled.where(not_removed(dataset_key, results.c.run))
    # DuckDB has no index of results by trace, but skips what is older than the spans.
    if found and not database.is_server and owners.keys() >= set(trace_ids):
        settled = settled.where(results.c.time_ns >= found[0]["start_ns"] - CLOCK_SKEW)
    waiting = waiting.where(waiting_results.c.awaited_span_id != WHOLE_TRACE)
    both = sa.union_all(settled, waiting).subquery()
    query = sa.select(both).order_by(both.c.time_ns, both.c.batch, both.c.position)
    for result in database.table(query).to_pylist():
        owners[result["trace_id"]].results.append(result)
    return owners
