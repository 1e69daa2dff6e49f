"""All printing goes through here, so that users' text stays text in a terminal and in a CI log."""

import json
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, TextIO, TypeVar, Union

from signaldb_cli.checks.publishing import redacted

if TYPE_CHECKING:  # Every command imports this module, and `--help` should not wait for Rich.
    from pydantic import BaseModel
    from rich.console import Console
    from rich.text import Text

# Plain text, text with a Rich style, or several of those joined by `text`. Never markup.
Part = Union[str, tuple[str, str], "Text"]
_Answer = TypeVar("_Answer", bound="BaseModel")

BAD, GOOD, CAUTION, FAINT, STRONG = "red", "green", "yellow", "dim", "bold"

# Each character is replaced by one other, so that styles stay in place.
_VISIBLE = {
    **{code: 0x2400 + code for code in range(0x20)},
    **dict.fromkeys((*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)), 0xFFFD),
    **dict.fromkeys(map(ord, "\t\n\r\u2028\u2029"), 0x20),
}
# GitHub Actions, Azure Pipelines and TeamCity obey `##name[` anywhere in a line, and the first `::name`
# at its start.
_HASH_COMMAND = re.compile(r"(?<=#)#(?=[a-z]*\[)", re.IGNORECASE)
_COLON_COMMAND = re.compile(r"^(\s*):(?=:)")
_QUICK_TRANSFER_BYTES = 1 << 20


def harmless(line: str) -> str:
    """Swap control characters and the marks of CI commands for look-alikes."""
    return _COLON_COMMAND.sub("\\1\u2236", _HASH_COMMAND.sub("\u266f", line.translate(_VISIBLE)))


def text(*parts: Part) -> "Text":
    from rich.text import Text

    joined = Text()
    for part in parts:
        if isinstance(part, Text):
            joined.append_text(part)
        else:
            words, style = (part, "") if isinstance(part, str) else part
            joined.append(words.translate(_VISIBLE), style)
    return joined


def joined(parts: list[Part], separator: str = " · ") -> "Text":
    return text((separator, FAINT)).join(map(text, parts))


@lru_cache(maxsize=2)
def _console(stream: TextIO) -> "Console":
    from rich.console import Console

    return Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True)


def width() -> int:
    """The room on a line. A pipe or a log has no edge, and gets one line per fact."""
    return _console(sys.stdout).width if sys.stdout.isatty() else sys.maxsize


def line(*parts: Part, stream: TextIO | None = None) -> None:
    """Print one line, never broken: for ids, links and commands that people copy."""
    content = text(*parts)
    content.rstrip()
    content.plain = harmless(content.plain)
    console = _console(stream or sys.stdout)
    if console.is_terminal:
        console.print(content)
    else:
        print(content.plain, file=console.file)


def prose(*parts: Part, lead: Part = "") -> None:
    """Print words after `lead`, wrapped at spaces to stay under the first of them."""
    content, margin = text(*parts), text(lead)
    room = max(width() - margin.cell_len, 20)
    if content.cell_len <= room:
        line(margin, content)
        return
    for piece in content.wrap(_console(sys.stdout), room, overflow="fold", no_wrap=False):
        line(margin, piece)
        margin = text(" " * margin.cell_len)


def note(*parts: Part) -> None:
    """Print beside the answer, on standard error."""
    line(*parts, stream=sys.stderr)


def warn(*messages: str) -> None:
    """Like a complaint, each may quote a file, so it is redacted."""
    for message in messages:
        note(("warning: ", CAUTION), redacted(message))


def complain(message: str, label: str = "error") -> None:
    note((f"{label}: ", BAD), redacted(message))


def suggest(purpose: str, *words: str) -> None:
    """Print a command to run next, quoted for a shell."""
    lead, command = (f"{purpose}: ", FAINT), shlex.join(("signaldb-cli", *words))
    if text(lead, command).cell_len <= width():
        line(lead, command)
    else:
        line(lead)
        line("  ", command)


def print_json(answer: "BaseModel") -> None:
    document = json.dumps(answer.model_dump(mode="json"), indent=2)
    print(_HASH_COMMAND.sub(r"\\u0023", document))


def show(answer: _Answer, view: Callable[[_Answer], None], as_json: bool) -> None:
    """Print a command's answer: with `view` for people, or as JSON."""
    (print_json if as_json else view)(answer)


@contextmanager
def transfer_bar(label: str) -> Iterator[Callable[[int, int | None], None] | None]:
    """Give the client's `progress` callback. The bar shows on a terminal, once a transfer proves long."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, DownloadColumn, Progress, SpinnerColumn, TransferSpeedColumn

    columns = (SpinnerColumn(), label, BarColumn(), DownloadColumn(), TransferSpeedColumn())
    bar = Progress(*columns, console=_console(sys.stderr), transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=None)

    def advance(done: int, total: int | None) -> None:
        bar.update(task, completed=done, total=total)
        if (total or done) > _QUICK_TRANSFER_BYTES:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
