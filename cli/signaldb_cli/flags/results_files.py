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
Systems = Annotated[
    list[str] | None,
    typer.Option(
        "--system",
        metavar="NAME",
        help="By name or number, if a file holds several systems or sheets."
        " Given twice: the baseline's, then the candidate's.",
    ),
]
InstanceIds = Annotated[
    Path | None,
    typer.Option(
        "--instance-ids", metavar="FILE", help="For SWE-bench: all the run's ids, one on each line."
    ),
]


def read_options(
    format: str | None,
    encoding: str | None,
    case_column: str | None,
    score_columns: list[str] | None,
    systems: list[str] | None,
    instance_ids: Path | None,
) -> ReadOptions:
    """How the candidate is read. The baseline differs only in its system, which is the first."""
    if systems and len(systems) > 2:
        raise BadData("--system is given once for both sides, or twice: for the baseline, then the candidate")
    return ReadOptions(
        format=format,
        encoding=encoding,
        case_column=case_column,
        score_columns=tuple(score_columns or ()),
        system=systems[-1] if systems else None,
        instance_ids=_ids_in(instance_ids) if instance_ids else (),
    )


def _ids_in(file: Path) -> tuple[str, ...]:
    from signaldb_core.files.content import Content
    from signaldb_core.files.instance_ids import read_instance_ids
    from signaldb_core.files.options import LOCAL_LIMITS

    try:
        return read_instance_ids(Content(read_bytes(file), ReadOptions(), LOCAL_LIMITS).text.decode())
    except BadData as error:
        raise BadData(f"{file}: {error}") from None


def read_bytes(file: Path) -> bytes:
    """`-` is standard input."""
    if file == _STDIN:
        return sys.stdin.buffer.read()
    if file.stat().st_size > _MAX_BYTES:
        raise TooLarge(f"{file} is over the limit of {_MAX_BYTES >> 30} GiB")
    return file.read_bytes()


def read_file(file: Path, options: ReadOptions, data: bytes | None = None) -> "ResultsFile":
    """An error names the file, since a command may be reading two. `data` is its bytes, if they were read."""
    from signaldb_core.files import read_results

    try:
        return read_results(
            read_bytes(file) if data is None else data, options, hint=format_of_name(file.name)
        )
    except BadData as error:
        raise BadData(f"{file}: {error}", details=error.details) from None
