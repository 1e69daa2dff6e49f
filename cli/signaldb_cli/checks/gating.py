"""What every command that gates has in common: its policy, its reports, and trouble as an `error`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    Path | None, typer.Option("--policy", metavar="FILE", help="The gate's policy, in TOML or JSON.")
]
Strict = Annotated[
    bool,
    typer.Option("--strict", help="Let no case regress. For suites that give the same result each time."),
]


def read_policy_file(file: Path | None) -> "Policy":
    from signaldb_core.gate.policy import MAX_POLICY_BYTES, read_policy
    from signaldb_core.models.gate import Policy

    if file is None:
        return Policy()
    with file.open("rb") as opened:
        content = opened.read(MAX_POLICY_BYTES + 1)
    try:
        return read_policy(content)
    except BadData as error:
        raise BadData(f"{file}: {error}") from None


def begin(
    reports: Reports, file: Path | None, *, strict: bool, inputs: Sequence[Path], as_json: bool = False
) -> "Policy":
    reports.begin([file, *inputs])
    with refusals(reports, "policy", as_json=as_json):
        policy = read_policy_file(file)
    return policy.strict() if strict else policy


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
