"""`evals upload`: store a results file, and gate on its figures."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from signaldb_cli import output, views
from signaldb_cli.checks import after_run, fail_if
from signaldb_cli.checks.sides import as_side
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag, switch
from signaldb_cli.reports import Reports
from signaldb_core.errors import BadData

commands = typer.Typer()

_OR_FILE = "By default as the file says."


@commands.command()
@with_flag_groups
def upload(
    ctx: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table or a harness's own file; - for standard input.")
    ],
    *,
    agent: str | None = flag("NAME", f"The agent tested. {_OR_FILE}"),
    version: str | None = flag("TEXT", f"Such as a commit. {_OR_FILE}"),
    set: str | None = flag("NAME", f"The eval set. {_OR_FILE}"),
    run_id: str = flag("ID", "By default, one file has one run.", default="", show_default=False),
    reading: results_files.ReadingFlags,
    dry_run: bool = switch("--dry-run", "Only show what would be stored."),
    checks: after_run.CheckFlags,
    expect_cases: int | None = flag("N", "With --gate: fewer is an error.", min=1),
    reports: Reports,
    as_json: options.Json = False,
) -> None:
    """Store a results file as a run, and check its figures."""
    after = after_run.Checks.parse(checks, reports, [file])
    if expect_cases and not checks.gate:
        raise BadData("--expect-cases needs --gate")
    if dry_run and checks.compare_to is not None:
        raise BadData("a dry run stores nothing to compare: leave out --compare-to, or use `evals compare`")
    how = reading.options()
    if reading.baseline_system != how.system and not isinstance(as_side(checks.compare_to or ""), Path):
        raise BadData("an upload is one system's results: a second --system needs --compare-to with a file")
    about: dict[str, Any] = {"agent": agent, "version": version, "set": set, "file_name": file.name}
    client = connect(ctx)
    content = results_files.read_bytes(file)
    if dry_run:
        with output.transfer_bar("Checking") as progress:
            preview = client.preview_upload(content, progress=progress, **about, **asdict(how))
        output.show(preview, views.runs.show_preview, as_json)
        raise typer.Exit(fail_if.exit_code(fail_if.check(after.conditions, preview)))
    with output.transfer_bar("Uploading") as progress:
        stored = client.upload(content, run_id=run_id, progress=progress, **about, **asdict(how))
    if not run_id.strip():
        output.note(f"run id: {stored.run_id}")
    output.show(stored, views.runs.show_upload, as_json)
    if not stored.queryable:
        output.warn("the results are safe, but the server is behind: they may take a while to show")
    of_baseline = replace(how, system=reading.baseline_system)
    code = after.run(client, stored, as_json=as_json, expect_cases=expect_cases, reading=of_baseline)
    raise typer.Exit(code)
