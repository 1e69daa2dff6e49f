"""What is wrong with a file, gathered so that one answer can list it all."""

from collections.abc import Callable, Sequence

from signaldb_core.errors import BadData, Problem
from signaldb_core.text import clean

MAX_LISTED = 100


def quoted(value: object) -> str:
    """A user's value, short enough and safe for a one-line message."""
    text = clean(value) if isinstance(value, str) else str(value)
    return repr(text if len(text) <= 60 else text[:60] + "…")


def in_brief(problems: Sequence[Problem], total: int, unit: str) -> str:
    """The first problem and where it is. `unit` is what its `row` is called."""
    first = problems[0]
    parts = (first.row and f"{unit} {first.row}", first.column and f"`{first.column}`")
    where = ", ".join(part for part in parts if part)
    return f"{where}{': ' if where else ''}{first.reason}" + f" ({total:,} problems in all)" * (total > 1)


def invalid(problems: Sequence[Problem], total: int | None = None) -> BadData:
    return BadData(
        f"invalid results file: {in_brief(problems, total or len(problems), 'row')}", details=problems
    )


def refusal(reason: str) -> BadData:
    """A fault of the file as a whole."""
    return invalid([Problem(reason=reason)])


def too_many_rows(limit: int) -> BadData:
    return refusal(f"more than {limit:,} rows: send it in parts, as `signaldb-cli evals upload` does")


class Findings:
    """Problems, which refuse a file, and warnings, which do not. Rows are counted from 0."""

    def __init__(self) -> None:
        self._total = 0
        # The first few of each column and check are enough to list the first few of the file.
        self._problems: list[tuple[int, str | None, str]] = []
        self._warnings: dict[tuple[str, str], tuple[int, str, int]] = {}

    def refuse(self, column: str | None, faults: Sequence[tuple[int, str]], total: int | None = None) -> None:
        self._total += total or len(faults)
        self._problems += [(row, column, reason) for row, reason in faults[:MAX_LISTED]]

    def warn(self, column: str, outcome: str, row: int, reason: str) -> None:
        row, reason, count = self._warnings.get((column, outcome), (row, reason, 0))
        self._warnings[column, outcome] = (row, reason, count + 1)

    def conclude(
        self, lines: Callable[[], Sequence[int]] | None, unparsed: Sequence[Problem] = ()
    ) -> list[str]:
        """Raise the problems, or else return the warnings. `lines` gives the line that each row starts on."""
        if not (self._problems or self._warnings or unparsed):
            return []
        line_of = lines() if lines else None
        found = [
            Problem(row=line_of[row] if line_of else None, column=column, reason=reason)
            for row, column, reason in self._problems
        ]
        if problems := sorted([*unparsed, *found], key=lambda problem: problem.row or 0):
            raise invalid(problems[:MAX_LISTED], self._total + len(unparsed))
        return [
            f"`{column}`: {count:,} {'value' if count == 1 else 'values'} {outcome}"
            f" ({f'row {line_of[row]}: ' if line_of else ''}{reason})"
            for (column, outcome), (row, reason, count) in self._warnings.items()
        ]
