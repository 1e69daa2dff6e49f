"""Tables that fit a terminal without ever cutting a cell, and keep one row to a line when piped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.text import Text

from signaldb_cli import output
from signaldb_cli.output import FAINT, STRONG, Part

_GAP = "  "


@dataclass(frozen=True, slots=True)
class Field:
    """One value in a row of a table, with the heading and layout of its column."""

    title: str
    value: Part
    right: bool = False
    # In a narrow terminal, columns with a `spare` above 0 are left out, the highest first.
    spare: int = 0


def number(title: str, value: Part | int, spare: int = 0) -> Field:
    """A field that is aligned on the right. A count gets its thousands separators."""
    return Field(title, f"{value:,}" if isinstance(value, int) else value, right=True, spare=spare)


def table(rows: Iterable[Sequence[Field]]) -> None:
    """Every row has the same columns. Those that are blank throughout are left out."""
    if not (listed := list(rows)):
        return
    columns, grid = listed[0], [[output.text(field.value) for field in row] for row in listed]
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
