"""Rows at the foot of a table that only sum up the others, and so are no cases."""

import re
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from signaldb_core.errors import Problem
from signaldb_core.files.problems import invalid, quoted
from signaldb_core.files.tables.cells import NUMBER, is_blank
from signaldb_core.files.tables.table import ParsedTable, listed

_SUMMARY = re.compile(r"\s*((grand )?totals?|sum|average|avg|mean|overall):?\s*", re.IGNORECASE)
_MAX_SUMMARIES = 200


def cases_in_wide(cells: ParsedTable, case_ids: Sequence[Any], scores: Sequence[list[Any]]) -> int:
    """How many of the rows are cases."""
    end = _first_summary(case_ids)
    figures = [(cell, column[:end]) for column in scores for cell in column[end:] if not is_blank(cell)]
    return end if end < len(case_ids) and _are_totals(cells, case_ids, end, figures) else len(case_ids)


def leave_out_of_long(cells: ParsedTable) -> None:
    """Programs write long tables too, so only a name with a capital letter is taken for a total."""
    if not {"case_id", "name", "score"} <= cells.columns.keys():
        return
    last = listed(cells.columns["case_id"][-1:])
    if not last or not _SUMMARY.fullmatch(last[0]) or last[0].islower():
        return
    case_ids, names, scores = (listed(cells.columns[name]) for name in ("case_id", "name", "score"))
    if (end := _first_summary(case_ids)) == cells.rows:
        return
    above: dict[str, list[Any]] = {"": scores[:end]}
    for name, score in zip(names[:end], scores, strict=False):
        if name.strip():
            above.setdefault(name.strip(), []).append(score)
    figures = [
        (score, above.get(name.strip(), above[""]))
        for name, score in zip(names[end:], scores[end:], strict=True)
        if not is_blank(score)
    ]
    if figures and _are_totals(cells, case_ids, end, figures):
        cells.rows, cells.columns = end, {name: column[:end] for name, column in cells.columns.items()}


def _first_summary(case_ids: Sequence[Any]) -> int:
    end = len(case_ids)
    while end > 1 and _SUMMARY.fullmatch(str(case_ids[end - 1])) and len(case_ids) - end < _MAX_SUMMARIES:
        end -= 1
    return end


def _are_totals(
    cells: ParsedTable, case_ids: Sequence[Any], end: int, figures: Iterable[tuple[Any, list[Any]]]
) -> bool:
    """`figures` pairs each score of the last rows with the scores that it may sum up."""
    names = list(dict.fromkeys(map(str, case_ids[end:])))
    named = ", ".join(map(quoted, names[:4]))
    checks = [_sums_up(cell, above) for cell, above in figures]
    is_plain_id = all(name.islower() for name in names)  # Such as the test of a function called `sum`.
    if all(checks) and (checks or not is_plain_id):
        cells.warnings.append(f"rows left out because they sum up the others: {named}")
        return True
    if is_plain_id:
        return False
    reason = (
        f"{named} looks like a total, but is not the sum or mean of the rows above:"
        " delete the row, or move it up if it is a case"
    )
    raise invalid([Problem(row=cells.lines()[end] if cells.lines else None, reason=reason)])


def _sums_up(cell: Any, above: list[Any]) -> bool:
    try:
        numbers = [float(each) for each in above if is_number(each)]
        digits = len(str(cell).strip().partition(".")[2])
        rounding = 0.51 * 10.0 ** -max(digits, 1)
        return any(abs(float(cell) - exact) <= rounding + 1e-9 for exact in (sum(numbers), fmean(numbers)))
    except (OverflowError, TypeError, ValueError):
        return False


def is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(NUMBER.fullmatch(cell.strip()))
    return type(cell) in (int, float) and cell == cell  # NaN is not.
