"""Rows become Arrow tables."""

from functools import lru_cache
from typing import Any

import pyarrow as pa

from signaldb_core.records import columns

Row = dict[str, Any]


class TableLayout:
    """The columns of one table, and how rows fill them."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema, self._names = schema, frozenset(schema.names)
        self._kind = lru_cache(256)(self._kind_of)

    def table(self, rows: list[Row]) -> pa.Table:
        """Columns that are null throughout are left out, as are values that have no column."""
        if not rows:
            return columns.NO_ROWS
        used = frozenset({name for row in rows for name, value in row.items() if value is not None})
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(pa.array(rows, self._kind(used)))])

    def plain(self, rows: list[Row]) -> list[Row]:
        """Only what `table` would keep of them."""
        names = self._names
        return [{k: v for k, v in row.items() if v is not None and k in names} for row in rows]

    def _kind_of(self, used: frozenset[str]) -> pa.StructType:
        return pa.struct([column for column in self.schema if column.name in used])


LAYOUTS = {
    "origins": TableLayout(columns.ORIGINS),
    "results": TableLayout(columns.SENT_RESULTS),
    "logs": TableLayout(columns.LOGS),
    "spans": TableLayout(columns.SPANS),
}


def text_size(row: Row) -> int:
    return sum([len(value) for value in row.values() if isinstance(value, str)])
