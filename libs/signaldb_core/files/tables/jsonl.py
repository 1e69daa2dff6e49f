"""The cells of a file with one JSON object on each line."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from signaldb_core.errors import Problem
from signaldb_core.files import json_text
from signaldb_core.files.options import EXPORT_MARK, MAX_COLUMNS, MIB, FileLimits, ReadOptions
from signaldb_core.files.problems import refusal
from signaldb_core.files.tables.cells import ATTRIBUTES, EXPORT_COLUMNS, KINDS, is_blank
from signaldb_core.files.tables.headings import PASSED, SYSTEMS, layout_of, refuse_misspelt
from signaldb_core.files.tables.table import OUTCOMES, ParsedTable, listed
from signaldb_core.records.columns import RESULTS, REVIEW

_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
_MAX_CELLS_PER_ROW = 100


def read_cells(
    data: bytes, first: Mapping[str, Any], options: ReadOptions, limits: FileLimits
) -> ParsedTable:
    """`first` is the first line's object, or empty if it has none."""
    if options.score_columns or layout_of(list(first), options, key=str).is_guessed:
        return _wide(data, options, limits)
    is_export = EXPORT_MARK in first
    names = {name: name for name in (*KINDS, *((EXPORT_MARK, *EXPORT_COLUMNS) if is_export else ()))}
    keys = names | ATTRIBUTES | {PASSED: PASSED} | ({} if is_export else SYSTEMS)
    if options.case_column:
        keys = {theirs: ours for theirs, ours in keys.items() if ours != "case_id"}
        keys[options.case_column] = "case_id"
    usual = {key: ours for key, ours in keys.items() if key in names or key in first}
    seen = set(first)
    cells = by_column(data, usual, first, limits) or by_row(data, keys, limits, seen)
    if PASSED in cells.columns:
        passed = listed(cells.columns.pop(PASSED))
        verdicts = listed(cells.columns.get("verdict", passed))
        cells.columns["verdict"] = [b if is_blank(a) else a for a, b in zip(verdicts, passed, strict=True)]
    if not is_export:
        refuse_misspelt(sorted(seen - keys.keys()), {*cells.columns, *seen})
    return cells


def _wide(data: bytes, options: ReadOptions, limits: FileLimits) -> ParsedTable:
    """Any line may be the first to have a score, so all of their keys make up the header."""
    seen: dict[str, None] = {}
    for count, (_, row) in enumerate(json_text.objects(data, limits), 1):
        if not isinstance(row, Problem):
            seen |= dict.fromkeys(row)
        if count * len(seen) > _MAX_CELLS_PER_ROW * limits.rows or len(seen) > MAX_COLUMNS:
            raise refusal("its lines have too many different keys")
    names = list(seen)
    layout = layout_of(names, options, key=str)
    layout.check(names)
    cells = by_row(data, {names[at]: ours for at, ours in layout.columns}, limits)
    cells.columns = {ours: cells.columns.get(ours, [None] * cells.rows) for _, ours in layout.columns}
    cells.is_ragas = layout.is_ragas
    return cells


def by_column(
    data: bytes, keys: Mapping[str, str], first: Mapping[str, Any], limits: FileLimits
) -> ParsedTable | None:
    """Read a file whose keys each keep to one type, and are ours or on the first line. None for any other."""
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
    # A key that turns up later may be one of ours under another name, which is for `by_row` to see.
    unexpected = "ignore" if EXPORT_MARK in first else "error"
    others = {} if EXPORT_MARK in first else {key: first[key] for key in first if key not in keys}
    if others and max(json_text.count_marks(data[starts[0] : ends[0]])) > _MAX_CELLS_PER_ROW:
        return None  # Arrow would make a column of each.
    try:
        for key, example in others.items():
            kind = pa.scalar(example).type if isinstance(example, list | dict) else _type_of("score", example)
            schema = schema.append(pa.field(key, kind))
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=4 * MIB + int((ends - starts).max())),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=unexpected),
        )
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None
    if table.num_rows != len(filled):
        return None
    columns = {keys[key]: table[key].combine_chunks() for key in keys if table[key].null_count < len(table)}
    told = [
        columns[name].is_valid().to_numpy(zero_copy_only=False)
        for name in (*OUTCOMES, "task_error")
        if name in columns
    ]
    if not np.logical_or.reduce(told).all():
        return None  # Arrow cannot tell a score that is null from one that is left out.
    return ParsedTable(rows=table.num_rows, columns=columns, lines=lambda: (filled + 1).tolist())


def _type_of(column: str, example: object) -> pa.DataType:
    stored = RESULTS.field(column).type if column in RESULTS.names else pa.float64()
    if column == REVIEW:
        stored = pa.string()
    if pa.types.is_floating(stored) and type(example) is int:
        return stored
    return _TYPES.get(type(example), stored)


def by_row(
    data: bytes, keys: Mapping[str, str], limits: FileLimits, seen: set[str] | None = None
) -> ParsedTable:
    """Adds the keys that it meets to `seen`."""
    lines: list[int] = []
    cells = ParsedTable(rows=0, columns={}, lines=lambda: lines)
    for line, row in json_text.objects(data, limits):
        if isinstance(row, Problem):
            cells.unparsed.append(row)
            continue
        if seen is not None and len(seen) < MAX_COLUMNS:
            seen.update(row)
        for key, value in row.items():
            if key in keys and (value is not None or keys[key] in OUTCOMES):
                values = cells.columns.setdefault(keys[key], [])
                values += [None] * (len(lines) + 1 - len(values))
                if value is not None:
                    values[-1] = json_text.shallow(value) if isinstance(value, list | dict) else value
                elif values[-1] is None:
                    values[-1] = ""
        lines.append(line)
    cells.rows = len(lines)
    for values in cells.columns.values():
        values += [None] * (cells.rows - len(values))
    return cells
