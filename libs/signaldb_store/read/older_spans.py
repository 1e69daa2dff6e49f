"""Spans that format 1 stored have their cached tokens only among their attributes.

They are completed as they are read. That covers a migrated store, a restored backup, a replayed log, and a
writer of the older release that is still running, with no rewrite of a large table.
"""

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.records.attributes import span_columns
from signaldb_core.records.columns import TOKEN_DETAILS
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among
from signaldb_store.tables import spans, within
from signaldb_store.write.rows import hashes_of

# Every key of a token detail has one of these in it, so other spans' attributes stay in the database.
_KEY_PARTS = ("cache", "total")


def with_token_details(database: Database, dataset_key: DatasetKey, outlines: pa.Table) -> pa.Table:
    """`outlines` are stored spans of one dataset, as `columns.SPAN_OUTLINES`."""
    older = outlines.filter(pc.field("tokens_in").is_valid() & pc.field("cache_read_tokens").is_null())
    if not older.num_rows:
        return outlines
    query = sa.select(spans.c.trace_id, spans.c.span_id, spans.c.batch, spans.c.position, spans.c.attributes)
    query = query.where(
        within(spans, dataset_key),
        among(spans.c.trace_hash, hashes_of(older["trace_id"].unique().to_pylist())),
        spans.c.tokens_in.is_not(None),
        sa.or_(*(sa.func.strpos(spans.c.attributes, part) > 0 for part in _KEY_PARTS)),
    )
    found = []
    with database.read() as connection:
        for part in database.stream(connection, query):
            for row in part.to_pylist():
                found.append(span_columns(orjson.loads(row.pop("attributes"))) | row)
    if not found:
        return outlines
    found.sort(key=lambda row: (row["batch"], row["position"]))  # Of a span's copies, the first counts.
    details = pa.Table.from_pylist(found, outlines.schema)
    at = pc.index_in(_ids(outlines), value_set=_ids(details))
    for name in TOKEN_DETAILS.names:
        filled = pc.coalesce(outlines[name], details[name].take(at))
        outlines = outlines.set_column(outlines.schema.get_field_index(name), name, filled)
    return outlines


def _ids(table: pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(table["trace_id"], table["span_id"], "/").combine_chunks()
