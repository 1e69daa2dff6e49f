"""Writing results: as exports, and as the parts in which a large file is uploaded."""

import io
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from signaldb_core.files.options import EXPORT_MARK, EXPORT_VERSION, MAX_FILE_BYTES, UPLOAD_LIMITS
from signaldb_core.files.tables.cells import KINDS, RUN_COLUMNS, RUN_STATE
from signaldb_core.files.tables.spreadsheet import guard
from signaldb_core.records.columns import ORIGINS, RESULTS, REVIEW, complete

_READ_BACK = (*KINDS, "run_id", *(name for name in RUN_COLUMNS if name != RUN_STATE))
EXPORTED = pa.schema(
    [
        *(RESULTS.field(name) for name in _READ_BACK),
        *(field for field in RESULTS if field.name not in (*_READ_BACK, "origin")),
        ("arrived_ns", pa.int64()),
        *(field for field in ORIGINS if field.name != "origin"),
        (RUN_STATE, pa.string()),
        (EXPORT_MARK, pa.int64()),
        ("id", pa.string()),
        ("sent_ns", pa.int64()),
        (REVIEW, pa.string()),
    ]
)
_ROWS_AT_ONCE = 1024


def to_jsonl(tables: Iterable[pa.Table], schema: pa.Schema = EXPORTED) -> Iterator[bytes]:
    for table in tables:
        for rows in _times_as_text(table).to_batches(_ROWS_AT_ONCE):
            yield b"".join(_lines(rows, marked=schema is EXPORTED))


def to_csv(tables: Iterable[pa.Table], schema: pa.Schema = EXPORTED) -> Iterator[bytes]:
    yield ",".join(schema.names).encode() + b"\n"
    for table in tables:
        columns = [guard(c) if pa.types.is_string(c.type) else c for c in _whole(table, schema).columns]
        text = pa.BufferOutputStream()
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(_times_as_text(pa.table(columns, schema=schema)), text, options)
        yield text.getvalue().to_pybytes()


def to_parquet(tables: Iterable[pa.Table], schema: pa.Schema = EXPORTED) -> Iterator[bytes]:
    import pyarrow.parquet  # Slow to import, and seldom needed.

    written = io.BytesIO()
    with pyarrow.parquet.ParquetWriter(written, schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(_whole(table, schema))
            yield written.getvalue()
            # The writer counts its own offsets, and never looks back.
            written.seek(0)
            written.truncate()
    yield written.getvalue()


def upload_parts(
    results: pa.Table, *, max_rows: int = UPLOAD_LIMITS.rows, max_bytes: int = MAX_FILE_BYTES
) -> Iterator[tuple[bytes, int]]:
    """JSONL files that each fit one upload, and their row counts. The same results give the same parts.

    A case stays in one part where it can, since a gate takes one trial in two uploads for a re-run job.
    """
    part: list[bytes] = []
    size = 0
    for case in _lines_by_case(results):
        whole = len(part) + len(case) <= max_rows and size + sum(map(len, case)) <= max_bytes
        for index, line in enumerate(case):
            full = len(part) == max_rows or size + len(line) > max_bytes
            if part and (full or (index == 0 and not whole)):
                yield b"".join(part), len(part)
                part, size = [], 0
            part.append(line)
            size += len(line)
    yield b"".join(part), len(part)


def _lines_by_case(results: pa.Table) -> Iterator[list[bytes]]:
    ids = complete(results, pa.schema([RESULTS.field("case_id")]))["case_id"].combine_chunks()
    cases = pc.dictionary_encode(ids, null_encoding="encode").indices.to_numpy()
    order = np.argsort(cases, kind="stable")
    # Without its row numbers, a part that repeats another would be dropped as a resend.
    ordered = results.drop_columns("kind").take(order).append_column("row", pa.array(order))
    lines = (line for rows in ordered.to_batches(_ROWS_AT_ONCE) for line in _lines(rows))
    for _, members in groupby(zip(cases[order].tolist(), lines, strict=True), lambda pair: pair[0]):
        yield [line for _, line in members]


def _whole(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """With the mark of an export, if the schema has it."""
    return complete(table.append_column(EXPORT_MARK, pa.repeat(EXPORT_VERSION, table.num_rows)), schema)


def _times_as_text(table: pa.Table) -> pa.Table:
    """As RFC 3339. They are all in UTC, so this needs no database of time zones."""
    for at, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type):
            text = table[at].cast(pa.timestamp(field.type.unit)).cast(pa.string())
            text = pc.binary_join_element_wise(pc.replace_substring(text, " ", "T"), "Z", "")
            table = table.set_column(at, field.name, text)
    return table


def _lines(rows: pa.RecordBatch, *, marked: bool = True) -> Iterator[bytes]:
    names = [name for name in rows.schema.names if rows[name].null_count < rows.num_rows]
    columns: list[list[Any]] = [rows[name].to_pylist() for name in names]
    for index, name in enumerate(names):
        if name.endswith("attributes"):
            columns[index] = [text and orjson.Fragment(text) for text in columns[index]]
    for values in zip(*columns, strict=True):
        row = {name: value for name, value in zip(names, values, strict=True) if value is not None}
        if marked:
            row[EXPORT_MARK] = EXPORT_VERSION
        # Joining also copies the line out of orjson's buffer, which takes kilobytes however short it is.
        yield orjson.dumps(row) + b"\n"
