"""The flags that say how to read a results file, for every command that takes one."""

import io
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli.flags.options import flag
from signaldb_core.errors import BadData, TooLarge
from signaldb_core.files.options import EXPORT_MARK, FORMATS, ReadOptions, format_of_name

if TYPE_CHECKING:
    from signaldb_core.files.tables.table import ResultsFile

_STDIN = Path("-")
_MAX_BYTES = 4 << 30

Encoding = Annotated[
    str | None, typer.Option("--encoding", metavar="NAME", help="Such as cp1252 or utf-16. By default UTF-8.")
]


@dataclass(frozen=True)
class ReadingFlags:
    """How the files that a command is given are to be read."""

    format: str | None = flag("NAME", f"By default from the file itself. {', '.join(FORMATS)}.")
    encoding: Encoding = None
    case_column: str | None = flag("NAME", "The column of case ids, if not case_id.")
    score_columns: list[str] | None = flag(
        "NAME", "A column of one evaluator's scores. Repeatable.", "--score-column"
    )
    systems: list[str] | None = flag(
        "NAME",
        "By name or number, if a file holds several systems or sheets."
        " Given twice: the baseline's, then the candidate's.",
        "--system",
    )
    instance_ids: Path | None = flag("FILE", "For SWE-bench: all the run's ids, one on each line.")

    @property
    def baseline_system(self) -> str | None:
        return self.systems[0] if self.systems else None

    def options(self) -> ReadOptions:
        """How the candidate is read. The baseline differs only in its system."""
        if self.systems and len(self.systems) > 2:
            raise BadData(
                "--system is given once for both sides, or twice: for the baseline, then the candidate"
            )
        return ReadOptions(
            format=self.format,
            encoding=self.encoding,
            case_column=self.case_column,
            score_columns=tuple(self.score_columns or ()),
            system=self.systems[-1] if self.systems else None,
            instance_ids=_ids_in(self.instance_ids) if self.instance_ids else (),
        )

    def for_each_system(self) -> list[ReadOptions]:
        """Among many runs, a file is read once for each `--system`."""
        usual = replace(self, systems=None).options()
        return [replace(usual, system=system) for system in self.systems or ()] or [usual]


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
    from signaldb_core.files.reading import read_results

    try:
        return read_results(
            read_bytes(file) if data is None else data, options, hint=format_of_name(file.name)
        )
    except BadData as error:
        raise BadData(f"{file}: {error}", details=error.details) from None


def read_beside_others(file: Path, options: ReadOptions, data: bytes | None = None) -> "ResultsFile":
    """As `read_file`, but an export is read as it is: the flags are for the other files."""
    data = read_bytes(file) if data is None else data
    if EXPORT_MARK.encode() in io.BytesIO(data).readline():
        options = ReadOptions(encoding=options.encoding)
    return read_file(file, options, data)
