"""The flags that say how to read a results file, for every command that takes one."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_core.errors import BadData, TooLarge
from signaldb_core.files import FORMATS, ReadOptions, format_of_name

if TYPE_CHECKING:
    from signaldb_core.files import ResultsFile

_STDIN = Path("-")
_MAX_BYTES = 4 << 30

Format = Annotated[
    str | None,
    typer.Option("--format", metavar="NAME", help=f"By default from the file itself. {', '.join(FORMATS)}."),
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="Such as cp1252 or utf-16. By default UTF-8.")
]
CaseColumn = Annotated[
    str | None, typer.Option("--case-column", metavar="NAME", help="The column of case ids, if not case_id.")
]
ScoreColumns = Annotated[
    list[str] | None,
    typer.Option("--score-column", metavar="NAME", help="A column of one evaluator's scores. Repeatable."),
]
System = Annotated[
    str | None,
    typer.Option("--system", metavar="NAME", help="By name or number, if the file holds several systems."),
]


def read_options(
    format: str | None,
    encoding: str | None,
    case_column: str | None,
    score_columns: list[str] | None,
    system: str | None,
) -> ReadOptions:
    return ReadOptions(
        format=format,
        encoding=encoding,
        case_column=case_column,
        score_columns=tuple(score_columns or ()),
        system=system,
    )


def read_bytes(file: Path) -> bytes:
    """`-` is standard input."""
    if file == _STDIN:
        return sys.stdin.buffer.read()
    if file.stat().st_size > _MAX_BYTES:
        raise TooLarge(f"{file} is over the limit of {_MAX_BYTES >> 30} GiB")
    return file.read_bytes()


def read_file(file: Path, options: ReadOptions) -> "ResultsFile":
    """An error names the file, since a command may be reading two."""
    from signaldb_core.files import read_results

    try:
        return read_results(read_bytes(file), options, hint=format_of_name(file.name))
    except BadData as error:
        raise BadData(f"{file}: {error}", details=error.details) from None
