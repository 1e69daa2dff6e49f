"""What every command that gates has in common: its policy, its reports, and trouble as an `error`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli import exits, output
from signaldb_cli.checks.publishing import redacted
from signaldb_cli.reports import Reports
from signaldb_core.errors import BadData, SignalDBError

if TYPE_CHECKING:
    from signaldb_core.models.gate import Policy

PolicyFile = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE", help="TOML or JSON, in place of the stored policy.")
]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Let no case regress. For suites that give the same result each time."),
]
NoRecord = Annotated[
    bool, typer.Option("--no-record", help="Keep no record of the decision, as when trying a policy out.")
]
PinIfPass = Annotated[
    bool, typer.Option("--pin-if-pass", help="On pass, pin the candidate, unless a newer run is pinned.")
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What the flags ask of a gate. Without a `policy`, the agent's stored one decides, or the default."""

    policy: "Policy | None" = None
    strict: bool = False
    record: bool = True
    pin_if_pass: bool = False


def read_policy_file(file: Path) -> "Policy":
    from signaldb_core.gate.policy import MAX_POLICY_BYTES, read_policy

    with file.open("rb") as opened:
        content = opened.read(MAX_POLICY_BYTES + 1)
    try:
        return read_policy(content)
    except BadData as error:
        raise BadData(f"{file}: {error}") from None


def begin(
    reports: Reports, file: Path | None, *, inputs: Sequence[Path], as_json: bool = False
) -> "Policy | None":
    reports.begin([file, *inputs])
    with refusals(reports, "policy", as_json=as_json):
        return read_policy_file(file) if file else None


@contextmanager
def refusals(reports: Reports, gate: str | None = None, *, as_json: bool = False) -> Iterator[None]:
    """Put trouble into the reports, which a reviewer may see without the log, and raise it again."""
    try:
        yield
    except Exception as error:
        from signaldb_core.models.gate import Gate

        kind = error.error_type if isinstance(error, SignalDBError) else "file"
        if not isinstance(error, SignalDBError | OSError):
            kind = SignalDBError.error_type
        answer = Gate.refusal(gate or kind, redacted(exits.cause(error)))
        reports.finish(answer)
        if as_json:
            output.print_json(answer)
        raise
