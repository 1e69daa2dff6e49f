"""Tables with one column for each evaluator."""

import re
from collections.abc import Iterator
from typing import Any

from signaldb_core.errors import Problem
from signaldb_core.files.harnesses.trials import CaseIds, fitted_id
from signaldb_core.files.options import FileLimits
from signaldb_core.files.problems import refusal, too_many_rows
from signaldb_core.files.tables import ragas, spreadsheet, totals
from signaldb_core.files.tables.cells import (
    KINDS,
    MAX_CASE_ID_BYTES,
    BadCell,
    Failure,
    as_text,
    is_blank,
    is_missing,
)
from signaldb_core.files.tables.headings import (
    INDEX,
    OTHER_PREFIX,
    QUESTION,
    REFERENCE,
    SCORE_PREFIX,
    SHARED,
    heading_key,
)
from signaldb_core.files.tables.table import ParsedTable, listed
from signaldb_core.records.columns import NO_SCORE
from signaldb_core.records.names import composed
from signaldb_core.scoring.pass_rule import DEFAULT_RULE, NO_VERDICT
from signaldb_core.text import clean, fits

_ID_HEADING = re.compile(r"(.*_)?(id|idx|index|no|number)|#|unnamed:_\d+")
# How pandas prints the first message of a conversation.
_FIRST_MESSAGE = re.compile(r"""\[\{'content': (?:'([^']*)'|"([^"]*)"), """)
_FAILURE = Failure(structured=True)


def choose_scores(wide: ParsedTable) -> None:
    """Of the columns that Ragas does not name, those that mostly hold numbers or verdicts are metrics."""
    wide.columns = {name: listed(column) for name, column in wide.columns.items()}
    for other in [name for name in wide.columns if name.startswith(OTHER_PREFIX)]:
        name = other.removeprefix(OTHER_PREFIX)
        filled = [cell for cell in wide.columns[other] if not is_missing(cell)]
        if not _ID_HEADING.fullmatch(heading_key(name)) and 2 * sum(map(_is_score, filled)) >= len(filled):
            wide.columns[SCORE_PREFIX + name] = wide.columns.pop(other)
    if not any(name.startswith(SCORE_PREFIX) for name in wide.columns):
        raise refusal("none of its columns holds scores: name those that hold labels with --score-column")


def _is_score(cell: object) -> bool:
    if isinstance(cell, str):
        return spreadsheet.spells_a_number(cell) or DEFAULT_RULE.label_verdict(cell[:40]) != NO_VERDICT
    return isinstance(cell, int | float)


def lengthen(wide: ParsedTable, limits: FileLimits) -> ParsedTable:
    """Make a row of each score cell. An empty one is an evaluator error, unless the agent crashed."""
    if wide.rows > limits.rows:
        raise too_many_rows(limits.rows)
    scores = {
        name.removeprefix(SCORE_PREFIX): column
        for name, column in wide.columns.items()
        if name.startswith(SCORE_PREFIX)
    }
    shared = {name: wide.columns[name] for name in SHARED if name in wide.columns}
    shared |= _identities(wide)
    case_rows = totals.cases_in_wide(wide, shared["case_id"], list(scores.values()))
    lines = wide.lines() if wide.lines else range(1, wide.rows + 1)
    directions = {name: ragas.direction_of(heading_key(name)) if wide.is_ragas else None for name in scores}

    rows: list[int] = []
    columns: dict[str, Any] = {name: [] for name in ("name", "score", "label", "error", "direction")}
    faults: list[Problem] = []
    for row, name, score, label, error in _results(scores, shared, case_rows):
        if len(rows) + len(faults) == limits.rows:
            raise too_many_rows(limits.rows)
        if isinstance(score, BadCell):
            faults.append(Problem(row=lines[row], column=name and clean(name), reason=str(score)))
            continue
        rows.append(row)
        values = (name, score, label, error, name and directions[name])
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value)
    columns |= {name: [values[row] for row in rows] for name, values in shared.items() if name != "error"}
    sizes = [sum(len(str(values[row] or "")) for values in shared.values()) for row in range(case_rows)]
    if sum(sizes[row] for row in rows) > limits.text_bytes:
        raise refusal(f"its results would hold more than {limits.text_bytes >> 20:,} MiB of text")
    return ParsedTable(
        rows=len(rows),
        columns=columns,
        lines=lambda: [lines[row] for row in rows],
        unparsed=wide.unparsed + faults,
        warnings=wide.warnings,
    )


def _results(
    scores: dict[str, list[Any]], shared: dict[str, list[Any]], case_rows: int
) -> Iterator[tuple[int, str | None, object, object, object]]:
    """Each result's row, evaluator, score, label and error. A column with no number in it holds labels."""
    labelled = {
        name
        for name, column in scores.items()
        if not all(map(is_missing, column[:case_rows]))
        and not any(totals.is_number(cell) or isinstance(cell, BadCell) for cell in column[:case_rows])
    }
    for row in range(case_rows):
        # Among labels, `none` is one.
        empty = {
            name
            for name, column in scores.items()
            if is_missing(column[row]) and not (name in labelled and as_text(column[row]).lower() == "none")
        }
        crash, error = (_failure(shared, name, row) for name in ("task_error", "error"))
        if len(empty) == len(scores) and crash:
            yield row, None, None, None, None
        elif len(empty) < len(scores) or not is_blank(shared["case_id"][row]):
            for name, column in scores.items():
                # A row's error explains its empty cells. If it has none, we cannot tell which it spoilt.
                if name in empty:
                    yield row, name, None, None, error or NO_SCORE
                elif name in labelled:
                    yield row, name, None, column[row], None if empty else error
                else:
                    yield row, name, _score(column[row]), None, None if empty else error


def _failure(shared: dict[str, list[Any]], name: str, row: int) -> str | None:
    return _FAILURE.one(shared[name][row]) if name in shared and shared[name][row] is not None else None


def _score(cell: object) -> object:
    try:
        return cell if isinstance(cell, BadCell) else KINDS["score"].one(cell)
    except BadCell as fault:
        return fault


def _identities(wide: ParsedTable) -> dict[str, list[Any]]:
    """Each row's case id, and its input, by which a gate can tell when numbered cases have moved."""
    columns = wide.columns
    questions = (
        [_opening(cell) for cell in columns[QUESTION]] if QUESTION in columns else columns.get("input")
    )
    inputs = columns.get("input") or questions
    if "case_id" in columns:
        ids = columns["case_id"]
    elif questions and any(questions):
        texts = ["" if is_blank(cell) else as_text(cell).strip() for cell in questions]
        references = [str(cell or "").strip() for cell in columns.get(REFERENCE, texts)]
        known = CaseIds()
        ids = [
            text and known.of(text, {"reference": each}) for text, each in zip(texts, references, strict=True)
        ]
    else:
        ids, inputs = _numbered(wide), columns.get(REFERENCE)
    fitted = fitted_case_ids(ids)
    # A shortened id no longer shows the whole question.
    whole = [None if id is short else id for id, short in zip(ids, fitted, strict=True)]
    return {"case_id": fitted, "input": inputs or whole}


def _opening(question: object) -> object:
    """A conversation holds the agent's replies too, so only its first message is the same in every run."""
    if isinstance(question, list) and question and isinstance(question[0], dict):
        return question[0].get("content") or question
    if isinstance(question, str) and (first := _FIRST_MESSAGE.match(question)):
        return first[1] or first[2]
    return question


def _numbered(wide: ParsedTable) -> list[Any]:
    """By a first column of the user's own if that tells the rows apart, else by pandas's index."""
    first = next((name for name in wide.columns if name != INDEX), "")
    if first.startswith(OTHER_PREFIX):
        filled = [as_text(cell) for cell in wide.columns[first] if not is_blank(cell)]
        if len(set(filled)) == len(filled):
            return list(wide.columns[first])
    if not all(map(is_blank, wide.columns.get(INDEX, ()))):
        return list(wide.columns[INDEX])
    return [str(row) for row in range(wide.rows)]


def fitted_case_ids(ids: list[Any]) -> list[Any]:
    """A column that was not written to hold ids may hold long text, which then ends in a hash."""
    return [
        fitted_id(composed(id), MAX_CASE_ID_BYTES)
        if isinstance(id, str) and not fits(clean(id).strip(), MAX_CASE_ID_BYTES)
        else id
        for id in ids
    ]
