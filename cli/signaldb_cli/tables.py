"""Tables that fit a terminal without ever cutting a cell, and keep one row to a line when piped."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from signaldb_cli import output
from signaldb_cli.output import FAINT, STRONG, Part

_GAP = "  "


@dataclass(frozen=True, slots=True)
class TableColumn:
    """A heading, and how its cells are laid out."""

    title: str
    right: bool = False
    # In a narrow terminal, columns with a `spare` above 0 are left out, the highest first.
    spare: int = 0


def table(columns: Sequence[TableColumn], rows: Sequence[Sequence[Part]]) -> None:
    """Columns that are blank throughout are left out."""
    grid = [[output.text(cell) for cell in row] for row in rows]
    titles = [output.text((column.title, FAINT)) for column in columns]
    sizes = [max(row[at].cell_len for row in (titles, *grid)) for at in range(len(columns))]
    filled = [at for at in range(len(columns)) if any(row[at].plain for row in grid)]

    def fitting(places: list[int], margin: int) -> list[int] | None:
        kept = list(places)
        while margin + sum(sizes[at] + len(_GAP) for at in kept) - len(_GAP) > output.width():
            sparest = max(kept, key=lambda at: columns[at].spare, default=None)
            if sparest is None or not columns[sparest].spare:
                return None
            kept.remove(sparest)
        return kept

    def aligned(row: list[Text], places: list[int]) -> Text:
        cells = []
        for at in places:
            padding = " " * (sizes[at] - row[at].cell_len)
            cells.append(
                output.text(padding, row[at]) if columns[at].right else output.text(row[at], padding)
            )
        return Text(_GAP).join(cells)

    if kept := fitting(filled, 0):
        for row in (titles, *grid):
            output.line(aligned(row, kept))
    elif kept := fitting(filled[1:], len(_GAP)):
        # The first column, often a long id, gets a line to itself.
        for row in (titles, *grid):
            output.line(row[filled[0]])
            output.line(_GAP, aligned(row, kept))
    else:
        for row in grid:
            output.line((row[0].plain, STRONG))
            facts([(columns[at].title, row[at]) for at in filled[1:]], margin=_GAP)


def facts(pairs: Sequence[tuple[str, Part | None]], margin: str = "") -> None:
    """Print each label with its value, skipping those that have none."""
    known = [(label, output.text(value)) for label, value in pairs if value]
    size = max((len(label) for label, _ in known), default=0)
    for label, value in known:
        lead = (margin + label.ljust(size) + _GAP, FAINT)
        if " " in value.plain:
            output.prose(value, lead=lead)
        else:
            output.line(lead, value)
