"""The cells of a file with one JSON object on each line."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from signaldb_core.columns import RESULTS
from signaldb_core.errors import Problem
from signaldb_core.files import json_text
from signaldb_core.files.cells import ATTRIBUTES, EXPORT_MARK, KINDS, RUN_COLUMNS
from signaldb_core.files.options import MIB, Limits, ReadOptions
from signaldb_core.files.table import Cells
from signaldb_core.files.wide import wanted_columns

_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}


def read_cells(data: bytes, first: Mapping[str, Any], options: ReadOptions, limits: Limits) -> Cells:
    """`first` is the first line's object, or empty if it has none."""
    keys = {name: name for name in KINDS}
    if EXPORT_MARK in first:
        keys |= {name: name for name in (EXPORT_MARK, *RUN_COLUMNS)}
    if not first.keys().isdisjoint(ATTRIBUTES):
        keys |= ATTRIBUTES
    keys = wanted_columns(keys, options, str)
    return by_column(data, keys, first, limits) or by_row(data, keys, limits)


def by_column(data: bytes, keys: Mapping[str, str], first: Mapping[str, Any], limits: Limits) -> Cells | None:
    """Read a file whose keys each keep to one type. None for any other."""
    if len(set(keys.values())) < len(keys) or not data:
        return None
    breaks, braces = [], 0
    everything = np.frombuffer(data, np.uint8)
    for start in range(0, len(data), MIB // 4):  # In pieces that stay in the processor's cache.
        piece = everything[start : start + MIB // 4]
        breaks.append(np.flatnonzero(piece == ord("\n")) + start)
        braces += int(np.count_nonzero(piece == ord("{")))
        if len(breaks[-1]) > MIB // 32 or braces > 10 * limits.rows:
            return None
    starts, ends = np.concatenate([[-1], *breaks]) + 1, np.concatenate([*breaks, [len(data)]])
    ends -= everything[ends - 1] == ord("\r")
    filled = np.flatnonzero(ends > starts)
    starts, ends = starts[filled], ends[filled]
    # Arrow would take an object that spans lines, or two on one line. With a brace at both ends of each
    # line none can span, and then the count of rows rules out the other.
    if not 0 < len(filled) <= limits.rows:
        return None
    if (everything[starts] != ord("{")).any() or (everything[ends - 1] != ord("}")).any():
        return None
    schema = pa.schema([(key, _type_of(column, first.get(key))) for key, column in keys.items()])
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=4 * MIB + int((ends - starts).max())),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        return None
    if table.num_rows != len(filled):
        return None
    columns = {keys[key]: table[key].combine_chunks() for key in keys if table[key].null_count < len(table)}
    return Cells(rows=table.num_rows, columns=columns, lines=lambda: (filled + 1).tolist())


def _type_of(column: str, example: object) -> pa.DataType:
    stored = RESULTS.field(column).type if column in RESULTS.names else pa.float64()
    if pa.types.is_floating(stored) and type(example) is int:
        return stored
    return _TYPES.get(type(example), stored)


def by_row(data: bytes, keys: Mapping[str, str], limits: Limits) -> Cells:
    lines: list[int] = []
    cells = Cells(rows=0, columns={}, lines=lambda: lines)
    for line, row in json_text.objects(data, limits):
        if isinstance(row, Problem):
            cells.unparsed.append(row)
            continue
        for key, value in row.items():
            if value is not None and key in keys:
                values = cells.columns.setdefault(keys[key], [])
                values += [None] * (len(lines) + 1 - len(values))
                values[-1] = json_text.shallow(value) if isinstance(value, list | dict) else value
        lines.append(line)
    cells.rows = len(lines)
    for values in cells.columns.values():
        values += [None] * (cells.rows - len(values))
    return cells
