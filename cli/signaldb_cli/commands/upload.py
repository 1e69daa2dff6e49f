"""`evals upload`: store a results file, and gate on its figures."""

import sys
import uuid
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

import typer

from signaldb_cli import exits, fail_if, options
from signaldb_cli.connection import connect
from signaldb_core.errors import Forbidden, NotFound, SignalDBError, TooLarge

if TYPE_CHECKING:
    from signaldb_client import Client
    from signaldb_core.models.ingests import Upload

commands = typer.Typer()

_STDIN = Path("-")
_LISTED_REGRESSIONS = 10


@commands.command()
def upload(
    ctx: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSONL or CSV results; - for standard input.")],
    agent: Annotated[str, typer.Option(metavar="NAME", help="The agent that was tested.")],
    version: Annotated[str, typer.Option(metavar="TEXT", help="Its version, such as a commit.")],
    set: Annotated[str, typer.Option(metavar="NAME", help="The eval set that it replayed.")],
    run_id: Annotated[
        str, typer.Option(metavar="ID", show_default=False, help="Makes a rerun safe. By default a new UUID.")
    ] = "",
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as csv or jsonl. By default from the file itself."),
    ] = None,
    compare_to: Annotated[
        str | None, typer.Option(metavar="RUN", help=f"Print a comparison and its link. {options.REFERENCES}")
    ] = None,
    conditions: Annotated[
        list[str] | None,
        typer.Option(
            "--fail-if",
            metavar="CONDITION",
            help='Exit 1 if it holds: "Correctness.pass_rate < 0.9". Also .mean, .error_rate and .results. '
            "Repeatable.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Store a results file as a run, and check its figures."""
    from signaldb_cli import output
    from signaldb_cli.views.runs import show_upload

    checks = [fail_if.parse(condition) for condition in conditions or ()]
    client = connect(ctx)
    content = _read(file)
    if not run_id.strip():
        run_id = str(uuid.uuid4())
        output.note(f"run id: {run_id}", (" (to retry, pass it as --run-id)", output.FAINT))
    with output.transfer_bar("Uploading") as progress:
        stored = client.upload(
            content,
            agent=agent,
            version=version,
            set=set,
            run_id=run_id,
            format=format,
            file_name=file.name,
            progress=progress,
        )
    if as_json:
        output.print_json(stored)
    else:
        show_upload(stored)
    if not stored.queryable:
        output.warn("the results are safe, but the server is behind: they may take a while to show")

    code = exits.OK
    try:
        link = _compare(client, stored, compare_to, show=not as_json) if compare_to is not None else None
        link = link or f"Runs: {client.url}/evals/runs"
        if as_json:
            output.note(link)
        else:
            output.line()
            output.line(link)
    except SignalDBError as error:
        output.complain(f"the run is stored, but comparing it failed: {error}")
        code = exits.TROUBLE
    raise typer.Exit(exits.TRIPPED if _tripped(checks, stored) else code)


def _read(file: Path) -> bytes:
    from signaldb_core.files import MAX_FILE_BYTES

    with nullcontext(sys.stdin.buffer) if file == _STDIN else file.open("rb") as opened:
        content = opened.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise TooLarge(
            f"the file is over {MAX_FILE_BYTES >> 20} MiB: split it, and upload the parts with one --run-id"
        )
    return content


def _compare(client: "Client", stored: "Upload", baseline: str, *, show: bool) -> str | None:
    """Compare the upload with a baseline, and return the line that links to the page."""
    from signaldb_cli import output
    from signaldb_cli.views.comparison import show_comparison
    from signaldb_client.runs import by_id

    try:
        if not baseline.strip() or baseline.strip() == "latest:":
            raise NotFound(f"--compare-to {baseline!r} names no run")
        comparison = client.compare(baseline, by_id(stored.run_id), limit=_LISTED_REGRESSIONS)
    except NotFound as error:
        # The first run of a new agent has no baseline, and that must not block it.
        output.warn(f"nothing to compare with: {error}")
        return None
    except Forbidden as error:
        if baseline.startswith(("latest:", "@")):
            raise
        output.warn(f"only linking to the comparison: {error}")
        baseline = baseline.removeprefix("id:")
    else:
        baseline = comparison.baseline.run_id
        if show:
            output.line()
            show_comparison(comparison)
    return (
        f"Compare: {client.url}/evals/compare?{urlencode({'baseline': baseline, 'candidate': stored.run_id})}"
    )


def _tripped(checks: list[fail_if.Condition], stored: "Upload") -> bool:
    from signaldb_cli import output

    for caveat in dict.fromkeys(caveat for check in checks for caveat in check.caveats(stored)):
        output.warn(caveat)
    failures = [f"{check.written} ({why})" for check in checks if (why := check.failure(stored))]
    for failure in failures:
        output.complain(failure, label="fail-if")
    if checks and not failures:
        output.note(("fail-if: ", output.GOOD), "no condition held")
    return bool(failures)
