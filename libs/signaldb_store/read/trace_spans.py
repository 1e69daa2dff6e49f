"""Reads the spans of many traces."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.sql import FromClause

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import JsonMember, among, bound
from signaldb_store.read.older_spans import with_token_details
from signaldb_store.write.rows import hashes_of

_TRACES_AT_ONCE = 50_000


class TraceSpans:
    """A dataset's spans with these trace hashes."""

    def __init__(self, database: Database, dataset_key: DatasetKey, hashes: Sequence[int]) -> None:
        self._database, self._dataset_key, self._hashes = database, dataset_key, hashes

    def outlines(self) -> pa.Table:
        """As `columns.SPAN_OUTLINES`."""
        names, parts = columns.SPAN_OUTLINES.names, [columns.SPAN_OUTLINES.empty_table()]
        for spans in self._sources(self._hashes):
            found = self._database.table(sa.select(*(spans.c[name] for name in names)))
            # Numbering the copies doubles the query's time, and there are seldom any.
            if len(found["span_id"].unique()) < found.num_rows:
                found = self._database.table(once_each(spans, names))
            parts.append(with_token_details(self._database, self._dataset_key, found))
        return pa.concat_tables(parts)

    def holding(self, keys: Sequence[str]) -> pa.Table:
        """The ids of those that have any of these attributes, and for each key a column above 0."""
        schema = pa.schema(
            [("trace_id", pa.string()), ("span_id", pa.string()), *((key, pa.int64()) for key in keys)]
        )
        parts = [schema.empty_table()]
        for spans in self._sources(self._hashes):
            places = [sa.func.strpos(spans.c.attributes, f'"{key}":', type_=sa.BigInteger) for key in keys]
            query = sa.select(spans.c.trace_id, spans.c.span_id, *map(sa.label, keys, places))
            parts.append(self._database.table(query.where(sa.or_(*(at > 0 for at in places)))))
        return pa.concat_tables(parts)

    def around(self, marks: Sequence[str], characters: int) -> pa.Table:
        """The ids of those whose attributes hold one of the marks, and the `text` from the first on."""
        parts = [pa.schema(dict.fromkeys(("trace_id", "span_id", "text"), pa.string())).empty_table()]
        for spans in self._sources(self._hashes):
            places = (sa.func.strpos(spans.c.attributes, mark, type_=sa.Integer) for mark in marks)
            start = sa.func.coalesce(*(sa.func.nullif(at, 0) for at in places))
            text = sa.func.substr(spans.c.attributes, start, characters, type_=sa.Text).label("text")
            query = sa.select(spans.c.trace_id, spans.c.span_id, text).where(spans.c.tool_name.is_(None))
            parts.append(self._database.table(query).drop_null())
        return pa.concat_tables(parts)

    def pieces(self, marks: Mapping[str, str], characters: int, whole: Sequence[str]) -> Iterator[pa.Table]:
        """Of all but tools' spans, in parts: their ids, and under each name the attributes from its mark on.

        Those that hold one of the marks in `whole` also have all their `attributes`.
        """
        for spans in self._sources(self._hashes):
            held = spans.c.attributes
            starts = (
                sa.func.nullif(sa.func.strpos(held, mark, type_=sa.Integer), 0) for mark in marks.values()
            )
            found = (sa.func.substr(held, start, characters, type_=sa.Text) for start in starts)
            is_wanted = sa.or_(*(sa.func.strpos(held, mark) > 0 for mark in whole))
            query = sa.select(
                spans.c.trace_id,
                spans.c.span_id,
                *map(sa.label, marks, found),
                sa.case((is_wanted, held)).label("attributes"),
            )
            with self._database.read() as connection:
                yield from self._database.stream(connection, query.where(spans.c.tool_name.is_(None)))

    def attribute(self, wanted: pa.Table, key: str) -> Iterator[pa.Table]:
        """One attribute, as JSON in `value`, of at least the spans with the wanted ids, in parts."""
        span_ids = wanted["span_id"].unique().to_pylist()
        for spans in self._sources(hashes_of(wanted["trace_id"].unique().to_pylist())):
            value = JsonMember(spans.c.attributes, bound(key)).label("value")
            query = sa.select(spans.c.trace_id, spans.c.span_id, value).where(
                among(spans.c.span_id, span_ids)
            )
            with self._database.read() as connection:
                if not self._database.is_server:  # Or DuckDB would read the attributes of all recent spans.
                    extent = query.with_only_columns(sa.func.min(spans.c.batch), sa.func.max(spans.c.batch))
                    first, last = connection.execute(extent).all()[0]
                    query = query.where(spans.c.batch.between(first or 0, last or 0))
                yield from (part.drop_null() for part in self._database.stream(connection, query))

    def _sources(self, hashes: Sequence[int]) -> Iterator[FromClause]:
        for start in range(0, len(hashes), _TRACES_AT_ONCE):
            yield self._database.spans_by_hash(self._dataset_key, hashes[start : start + _TRACES_AT_ONCE])


def once_each(found: FromClause, names: Sequence[str]) -> sa.Select[*tuple[Any, ...]]:
    """Of a span that is stored twice, the first copy counts."""
    copy = sa.func.row_number().over(
        partition_by=(found.c.trace_id, found.c.span_id), order_by=(found.c.batch, found.c.position)
    )
    numbered = sa.select(*(found.c[name] for name in names), copy.label("copy")).subquery()
    return sa.select(*(numbered.c[name] for name in names)).where(numbered.c["copy"] == 1)
