"""From the cells of any file to checked results. The rules about rows live here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import Problem
from signaldb_core.files.options import EXPORT_MARK, EXPORT_VERSION, HARNESS_FORMATS, FileLimits
from signaldb_core.files.problems import MAX_LISTED, Findings, quoted, refusal, too_many_rows
from signaldb_core.files.tables.cells import (
    KINDS,
    RUN_COLUMNS,
    STRICT,
    BadCell,
    Kind,
    Text,
    as_text,
    is_blank,
)
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.records.arrays import Flags
from signaldb_core.records.columns import NO_SCORE, RESULTS, REVIEW, SCORE, TASK_ERROR
from signaldb_core.text import clean, cut

# A row needs one of these, unless the agent crashed.
OUTCOMES = ("score", "label", "error", "verdict")


@dataclass(frozen=True, slots=True, kw_only=True)
class ResultsFile:
    """A file's results, and what it says about their run."""

    format: str
    results: pa.Table  # Of `columns.RESULTS`, without the run's columns or those that are null throughout.
    columns: tuple[str, ...]  # The upload columns that it has.
    warnings: tuple[str, ...] = ()
    agent: str | None = None
    version: str | None = None
    set: str | None = None
    run_state: str | None = None  # An export's `RunState`, as JSON.
    reviews: pa.Array | None = None  # An export's column `review`. It stays apart, so no upload stores it.


@dataclass(slots=True, kw_only=True)
class ParsedTable:
    """A parsed file, not yet checked. A column is an Arrow array, or a list of JSON values or `BadCell`s.

    An empty cell is "", and None says that the row has no such cell.
    """

    rows: int
    columns: dict[str, Any]
    # The line that each row starts on. Asked for only when there is something to report.
    lines: Callable[[], Sequence[int]] | None = None
    unparsed: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_ragas: bool = False


def listed(cells: Any) -> list[Any]:
    return cells if isinstance(cells, list) else list(cells.to_pylist())


def check(cells: ParsedTable, format: str, limits: FileLimits) -> ResultsFile:
    if cells.rows + len(cells.unparsed) > limits.rows:
        raise too_many_rows(limits.rows)
    if not cells.rows and not cells.unparsed:
        raise refusal("it holds no results" + "".join(f": {warning}" for warning in cells.warnings[:1]))
    findings = Findings()
    exported = _exported_rows(cells)
    nowhere = np.zeros(cells.rows, np.bool_)
    values: dict[str, pa.Array] = {}
    given = dict.fromkeys(KINDS, nowhere)
    for name, kind in KINDS.items():
        if name in cells.columns:
            kind = _as_stored(kind) if exported.any() else kind
            # A user can mend a table, but not a measure that a harness wrote, which is then unknown.
            refuses = name in STRICT or format not in HARNESS_FORMATS
            values[name], given[name] = _read_column(name, kind, cells.columns[name], findings, refuses)

    judged = np.logical_or.reduce([given[name] for name in OUTCOMES])
    crashed = given["task_error"] & ~judged
    if (unjudged := ~judged & ~crashed & ~exported).any():
        empty = unjudged & _has_cell_for_a_score(cells)
        errors = values.get("error", pa.nulls(cells.rows, pa.string()))
        values["error"], judged = pc.if_else(pa.array(empty), NO_SCORE, errors), judged | empty
    # An export may hold what only OTLP accepts, and must still give the same figures.
    for column, wrong, reason in (
        ("case_id", ~given["case_id"], "required"),
        ("name", ~given["name"] & ~crashed, "required"),
        ("span_id", given["span_id"] & ~given["trace_id"], "needs a trace_id"),
        (None, ~judged & ~crashed, "needs a score, a label or an error"),
    ):
        rows = np.flatnonzero(wrong & ~exported)
        findings.refuse(column, [(int(row), reason) for row in rows[:MAX_LISTED]], len(rows))
    warnings = findings.conclude(cells.lines, cells.unparsed)

    if "name" in values and (crashed & given["name"]).any():
        values["name"] = values["name"].take(pa.array(np.arange(cells.rows), mask=crashed))
    filled = {name: array for name, array in values.items() if array.null_count < cells.rows}
    kinds = pa.array(np.where(crashed, TASK_ERROR, SCORE).astype(np.int32))
    run = {name: _first(cells.columns.get(name)) if exported.any() else None for name in RUN_COLUMNS}
    return ResultsFile(
        format=format,
        results=pa.table({"kind": kinds, **filled}),
        columns=tuple(filled),
        warnings=(*cells.warnings, *warnings),
        reviews=_marks(cells) if exported.any() else None,
        **run,
    )


def _marks(cells: ParsedTable) -> pa.Array | None:
    column = cells.columns.get(REVIEW, [])
    marks = [None if is_blank(each) else clean(as_text(each)) for each in listed(column)]
    return pa.array(marks, pa.string()) if any(marks) else None


def _has_cell_for_a_score(cells: ParsedTable) -> Flags:
    found = np.zeros(cells.rows, np.bool_)
    for name in ("score", "label", "verdict"):
        if name in cells.columns:
            found |= np.array([cell is not None for cell in listed(cells.columns[name])], np.bool_)
    return found


def _exported_rows(cells: ParsedTable) -> Flags:
    marks = cells.columns.get(EXPORT_MARK)
    if marks is None:
        return np.zeros(cells.rows, np.bool_)
    marks = listed(marks)
    for mark in marks:
        if mark not in (EXPORT_VERSION, str(EXPORT_VERSION)) and not is_blank(mark):
            raise refusal(
                f"it is an export of version {quoted(mark)}, and this program reads {EXPORT_VERSION}"
            )
    return np.array([not is_blank(mark) for mark in marks], np.bool_)


def _as_stored(kind: Kind) -> Kind:
    """Stored text keeps its spaces and is never a placeholder. A case id may be as long as OTLP allows."""
    if not isinstance(kind, Text):
        return kind
    limit = kind.limit and max(kind.limit, MAX_IDENTITY_BYTES)
    return Text(limit=limit, structured=kind.structured, trim=False)


def _first(cells: Any) -> str | None:
    filled = () if cells is None else listed(cells if isinstance(cells, list) else cells.unique())
    return next((as_text(value) for value in filled if not is_blank(value)), None)


def _read_column(
    name: str, kind: Kind, cells: Any, findings: Findings, refuses: bool
) -> tuple[pa.Array, Flags]:
    """Return the column's values, and the rows that gave one, even one that refuses the file."""
    array = None if isinstance(cells, list) else kind.whole(cells)
    faults: list[tuple[int, str]] = []
    if array is None:
        values: list[object] = [None] * len(cells)
        for row, cell in enumerate(listed(cells)):
            if cell is None:
                continue
            try:
                if isinstance(cell, BadCell):
                    raise BadCell(str(cell))
                value = kind.one(cell)
            except BadCell as fault:
                if refuses:
                    faults.append((row, str(fault)))
                else:
                    findings.warn(name, "left out", row, str(fault))
                continue
            values[row] = cut(value) if isinstance(value, str) else value
            if values[row] is not value:
                findings.warn(name, "cut", row, "longer than 1 MiB")
        array = pa.array(values, RESULTS.field(name).type)
    given: Flags = array.is_valid().to_numpy(zero_copy_only=False)
    given[[row for row, _ in faults]] = True
    findings.refuse(name, faults)
    return array, given
