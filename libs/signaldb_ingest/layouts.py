"""Rows become Arrow tables. For an export of one record, setting a table up costs more than filling it."""

from functools import lru_cache
from typing import Any

import pyarrow as pa

from signaldb_core import columns

Row = dict[str, Any]

_MAX_CACHED_ORIGIN = 4096  # Characters.


class Layout:
    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._kind = lru_cache(256)(self._kind_of)

    def table(self, rows: list[Row]) -> pa.Table:
        """Columns that are null throughout are left out, as are values that have no column."""
        if not rows:
            return columns.NO_ROWS
        used = frozenset({name for row in rows for name, value in row.items() if value is not None})
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(pa.array(rows, self._kind(used)))])

    def _kind_of(self, used: frozenset[str]) -> pa.StructType:
        return pa.struct([column for column in self.schema if column.name in used])


_ORIGINS = Layout(columns.ORIGINS)


def origins_table(rows: list[Row]) -> pa.Table:
    if len(rows) == 1 and text_size(rows[0]) <= _MAX_CACHED_ORIGIN:
        return _lone_origin(tuple(rows[0].items()))
    return _ORIGINS.table(rows)


def text_size(row: Row) -> int:
    return sum([len(value) for value in row.values() if isinstance(value, str)])


@lru_cache(256)
def _lone_origin(items: tuple[tuple[str, Any], ...]) -> pa.Table:
    """A sender repeats its resource and scope in every export."""
    return _ORIGINS.table([dict(items)])
