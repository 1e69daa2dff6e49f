"""`query`."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from signaldb_cli import output
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData
from signaldb_core.files import json_text

commands = typer.Typer()

_MAX_BYTES = 32 << 20
# Strings come first, so that a comma inside one is left alone.
_TRAILING_COMMA = re.compile(r'("(?:\\.|[^"\\])*+"?)|,(?=\s*+[\]}])', re.DOTALL)


@commands.command()
def query(
    ctx: typer.Context,
    document: Annotated[
        str | None, typer.Argument(metavar="JSON", help="The document. Else --file, else standard input.")
    ] = None,
    ir: bool = switch("--ir", "The document is Query IR, as it is by default."),
    file: Path | None = flag("FILE", "Read the document from here.", "--file", "-f"),
) -> None:
    """Run a Query IR document over logs, results or spans, and print the answer as JSON."""
    answer = connect(ctx).query(_parse(_read(document, file)))
    for warning in answer.warnings:
        output.warn(warning.message + "".join(f"; try {name}" for name in warning.suggestions[:1]))
    output.print_json(answer)


def _read(document: str | None, file: Path | None) -> bytes:
    if document is not None and file:
        raise BadData("give the document or --file, not both")
    if document not in (None, "-"):
        if "{" not in str(document):
            raise BadData("the argument must be the JSON document itself: for a file, use --file")
        return str(document).encode(errors="surrogateescape")
    if file and file != Path("-"):
        with file.open("rb") as opened:
            return opened.read(_MAX_BYTES + 1)
    if sys.stdin.isatty():
        raise BadData("give the document as an argument, with --file, or on standard input")
    return sys.stdin.buffer.read(_MAX_BYTES + 1)


def _parse(data: bytes) -> dict[str, object]:
    if len(data) > _MAX_BYTES:
        raise BadData(f"the document is over the limit of {_MAX_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadData("the document is not valid UTF-8: save it as UTF-8") from None
    if not text.lstrip().startswith("{"):
        raise BadData('the document must be a JSON object and nothing else, like {"irVersion": 4, ...}')
    try:
        # A space keeps the columns in error messages true.
        parsed: dict[str, object] = json_text.parse(
            _TRAILING_COMMA.sub(lambda found: found[1] or " ", text).encode()
        )
    except json_text.BadJson as error:
        raise BadData(f"line {error.line}: {error}" if error.line else str(error)) from None
    return parsed
