"""A table that holds several systems, such as two models, which must not be pooled as repeats of one."""

from collections import defaultdict

from signaldb_core.errors import BadData
from signaldb_core.files.harnesses.shapes import choose_system
from signaldb_core.files.tables.cells import as_text, is_blank
from signaldb_core.files.tables.headings import QUESTION, SYSTEM_PREFIX
from signaldb_core.files.tables.table import ParsedTable, listed


def keep_one_system(cells: ParsedTable, wanted: str | None) -> None:
    """Leave only the rows of the `wanted` system.

    No choice is needed unless two systems have a result for the same case, evaluator and trial: a column
    `model` may also name each evaluator's judge, or the model that a router chose for each case.
    """
    named = {name: cells.columns.pop(name) for name in list(cells.columns) if name.startswith(SYSTEM_PREFIX)}
    texts = {name: _texts(column) for name, column in named.items()}
    varying = {name: column for name, column in texts.items() if len(set(column) - {""}) > 1}
    if wanted is None and not varying:
        return
    if not texts:
        raise BadData("this table has no column such as `system` or `model`, so there is no system to choose")
    case = "case_id" if "case_id" in cells.columns else QUESTION
    parts = [_texts(cells.columns[name]) for name in (case, "name", "trial") if name in cells.columns]
    keys = list(zip(*parts, strict=True))
    clashing = {name: column for name, column in varying.items() if keys and _clash(keys, column)}
    if wanted is None and not clashing:
        return
    telling = clashing or varying or texts
    rows: defaultdict[str, list[int]] = defaultdict(list)
    for row, values in enumerate(zip(*telling.values(), strict=True)):
        rows[" / ".join(values)].append(row)
    headings = " and ".join(f"`{name.removeprefix(SYSTEM_PREFIX)}`" for name in telling)
    try:
        _, kept = choose_system(rows, wanted)
    except BadData as error:
        remedy = f". They differ in {headings}: if they are repeats of one system, rename that column"
        raise BadData(f"{error}{remedy}", details=error.details) from None
    if any("" in column for column in telling.values()):
        raise BadData(f"some rows have no {headings}, so they belong to no system: fill it in on every row")
    columns, lines = {name: listed(column) for name, column in cells.columns.items()}, cells.lines or list
    cells.columns = {name: [column[row] for row in kept] for name, column in columns.items()}
    cells.rows, cells.lines = len(kept), lambda: list(map(lines().__getitem__, kept))


def _texts(column: object) -> list[str]:
    return ["" if is_blank(cell) else as_text(cell).strip() for cell in listed(column)]


def _clash(keys: list[tuple[str, ...]], systems: list[str]) -> bool:
    first: dict[tuple[str, ...], str] = {}
    return any(each and first.setdefault(key, each) != each for key, each in zip(keys, systems, strict=True))
