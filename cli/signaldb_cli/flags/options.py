"""Flags and arguments that several commands share."""

import sys
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from signaldb_cli.output import harmless
from signaldb_core.errors import BadData

REFERENCES = "A run id, latest:VERSION, @previous or @pinned."
SIDES = "A results file, a run id, latest:VERSION, @previous, @pinned or, as baseline, @merge-base."
_TIMES = "now-7d, RFC 3339 or epoch nanoseconds"

Json = Annotated[bool, typer.Option("--json", help="Print the API's answer as JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Agent = Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only this agent.")]
Set = Annotated[str | None, typer.Option("--set", metavar="NAME", help="Only this eval set.")]
Start = Annotated[str, typer.Option("--from", metavar="TIME", help=f"Start of the range: {_TIMES}.")]
End = Annotated[str, typer.Option("--to", metavar="TIME", help="End of the range.")]
Limit = Annotated[int, typer.Option("--limit", min=0, metavar="N", help="List at most this many.")]
Offset = Annotated[int, typer.Option("--offset", min=0, metavar="N", help="Skip this many first.")]
Tools = Annotated[bool, typer.Option("--tools", help="Show tool calls, marked against the baseline's.")]
Baseline = Annotated[
    str | None, typer.Option("--baseline", metavar="RUN", help=f"The run to compare with. {REFERENCES}")
]
TraceIds = Annotated[
    list[str] | None,
    typer.Option("--trace", metavar="IDS", help="Just these traces, joined by commas. Repeatable."),
]
RunReference = Annotated[str, typer.Argument(metavar="RUN", help="A run id, latest:VERSION or @pinned.")]


@dataclass(frozen=True)
class LookupFlags:
    """Where a run that is named by `latest:` or `@pinned` is looked for."""

    agent: Agent = None
    set: Set = None
    start: Start = "now-30d"
    end: End = "now"


def flag(metavar: str | None, text: str, *names: str, default: object = None, **settings: Any) -> Any:
    """A flag of one command, as its parameter's default. Without `names`, it is named after the parameter."""
    return typer.Option(default, *names, metavar=metavar, help=text, **settings)


def switch(name: str, text: str) -> Any:
    """Likewise for a flag that takes no value, and is off unless given."""
    return typer.Option(False, name, help=text)


def trace_ids(given: list[str] | None) -> list[str]:
    """An empty `--trace`, as a list without matches leaves it, must not turn into a search."""
    found = [each for value in given or () for each in value.replace(",", " ").split()]
    if given and not found:
        raise BadData("--trace names no trace")
    return found


def confirm(action: str, yes: bool) -> None:
    """Make sure of something that cannot be undone. A script has to say `--yes`."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise BadData(f"to {action}, add --yes: it cannot be undone")
    typer.confirm(harmless(f"Really {action}?"), abort=True, err=True)
