"""Tables with one column for each evaluator."""

import re
from collections.abc import Callable, Collection, Mapping
from statistics import fmean
from typing import Any

from signaldb_core.errors import Problem
from signaldb_core.files.cells import NUMBER, OF_THE_TRIAL, BadCell, Failure, Number, is_blank
from signaldb_core.files.options import Limits, ReadOptions
from signaldb_core.files.problems import MAX_LISTED, invalid, quoted, refusal, too_many_rows
from signaldb_core.files.table import Cells, listed

# Keeps an evaluator that is called `score` or `input` apart from the column of that name.
SCORE_PREFIX = "score:"
_SHARED = ("case_id", "trial", "trace_id", "span_id", "set_version", *OF_THE_TRIAL)
_SUMMARY = re.compile(r"\s*((grand )?totals?|sum|average|avg|mean|overall):?\s*", re.IGNORECASE)
_MAX_SUMMARIES = 4


def wanted_columns(
    usual: Mapping[str, str], options: ReadOptions, key: Callable[[str], str]
) -> dict[str, str]:
    """Map a file's names for its columns, as `key` spells them, to ours."""
    wanted = {
        theirs: ours
        for theirs, ours in usual.items()
        if (ours in _SHARED or not options.score_columns) and not (ours == "case_id" and options.case_column)
    }
    wanted |= {key(name): SCORE_PREFIX + name for name in options.score_columns}
    return wanted | ({key(options.case_column): "case_id"} if options.case_column else {})


def lengthen(wide: Cells, options: ReadOptions, limits: Limits) -> Cells:
    """Make a row of each filled score cell. A column with no number in it holds labels."""
    names = [name for name in dict.fromkeys(options.score_columns) if SCORE_PREFIX + name in wide.columns]
    if absent := [name for name in options.score_columns if name not in names]:
        raise invalid([Problem(column=name, reason="no such column") for name in absent[:MAX_LISTED]])
    if wide.rows > limits.rows:
        raise too_many_rows(limits.rows)
    shared = {name: listed(wide.columns[name]) for name in _SHARED if name in wide.columns}
    found: list[tuple[int, str | None, float | None, object]] = []
    faults: list[tuple[int, str, str]] = []
    scored: set[int] = set()
    scores = {name: listed(wide.columns[SCORE_PREFIX + name]) for name in names}
    case_rows, warnings = _without_totals(shared.get("case_id", [None] * wide.rows), scores.values())
    for name in names:
        filled = [pair for pair in enumerate(scores[name][:case_rows]) if not is_blank(pair[1])]
        if len(found) + len(faults) + len(filled) > limits.rows:
            raise too_many_rows(limits.rows)
        numeric = any(_is_number(cell) for _, cell in filled)
        for row, cell in filled:
            scored.add(row)
            try:
                if isinstance(cell, BadCell):
                    raise BadCell(str(cell))
                found.append((row, name, Number().one(cell), None) if numeric else (row, name, None, cell))
            except BadCell as fault:
                faults.append((row, name, str(fault)))

    crashes = shared.get("task_error", [None] * wide.rows)
    unscored = [row for row in range(case_rows) if row not in scored]
    crashed = [
        row for row in unscored if crashes[row] is not None and Failure(structured=True).one(crashes[row])
    ]
    found += [(row, None, None, None) for row in crashed]
    found.sort(key=lambda result: result[0])
    rows = [result[0] for result in found]
    columns: dict[str, Any] = {name: [values[row] for row in rows] for name, values in shared.items()}
    if sum(len(str(value)) for values in columns.values() for value in values if value) > limits.text_bytes:
        raise refusal(f"its results would hold more than {limits.text_bytes >> 20:,} MiB of text")
    for index, column in enumerate(("name", "score", "label"), 1):
        columns[column] = [result[index] for result in found]

    lines = wide.lines() if wide.lines else range(1, wide.rows + 1)
    if empty := len(unscored) - len(crashed):
        warnings.append(f"rows left out because all their score columns are empty: {empty:,}")
    return Cells(
        rows=len(found),
        columns=columns,
        lines=lambda: [lines[row] for row in rows],
        unparsed=wide.unparsed
        + [Problem(row=lines[row], column=name, reason=why) for row, name, why in faults],
        warnings=warnings,
    )


def _without_totals(case_ids: list[Any], scores: Collection[list[Any]]) -> tuple[int, list[str]]:
    """How many rows are cases. A last row called `Total` is not, if its numbers bear that out."""
    end = len(case_ids)
    while end > 1 and _SUMMARY.fullmatch(str(case_ids[end - 1])) and len(case_ids) - end < _MAX_SUMMARIES:
        end -= 1
    if end == len(case_ids):
        return end, []
    named = ", ".join(map(quoted, case_ids[end:]))
    checks = [_sums_up(cell, column[:end]) for column in scores for cell in column[end:] if _is_number(cell)]
    if checks and all(checks):
        return end, [f"rows left out because they sum up the others: {named}"]
    return len(case_ids), [f"{named} counts as a case: delete the row if it only sums up the others"]


def _sums_up(cell: Any, above: list[Any]) -> bool:
    try:
        numbers = [float(each) for each in above if _is_number(each)]
        digits = len(str(cell).strip().partition(".")[2])
        rounding = 0.51 * 10.0 ** -max(digits, 1)
        return any(abs(float(cell) - exact) <= rounding + 1e-9 for exact in (sum(numbers), fmean(numbers)))
    except (OverflowError, ValueError):
        return False


def _is_number(cell: object) -> bool:
    return type(cell) in (int, float) or (isinstance(cell, str) and bool(NUMBER.fullmatch(cell.strip())))
