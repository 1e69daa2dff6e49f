"""`evals upload`: store a results file, and gate on its figures."""

import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from signaldb_cli import output, views
from signaldb_cli.checks import after_run, fail_if
from signaldb_cli.checks.sides import as_side
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_core.errors import BadData

if TYPE_CHECKING:
    from signaldb_client.calls.uploads import Reading

commands = typer.Typer()

_OR_FILE = "By default as the file says."


@commands.command()
def upload(
    ctx: typer.Context,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table or a harness's own file; - for standard input.")
    ],
    agent: Annotated[str | None, typer.Option(metavar="NAME", help=f"The agent tested. {_OR_FILE}")] = None,
    version: Annotated[str | None, typer.Option(metavar="TEXT", help=f"Such as a commit. {_OR_FILE}")] = None,
    set: Annotated[str | None, typer.Option(metavar="NAME", help=f"The eval set. {_OR_FILE}")] = None,
    run_id: Annotated[
        str, typer.Option(metavar="ID", show_default=False, help="Makes a rerun safe. By default a new UUID.")
    ] = "",
    format: results_files.Format = None,
    encoding: results_files.Encoding = None,
    case_column: results_files.CaseColumn = None,
    score_columns: results_files.ScoreColumns = None,
    systems: results_files.Systems = None,
    instance_ids: results_files.InstanceIds = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be stored.")] = False,
    compare_to: after_run.CompareTo = None,
    conditions: after_run.FailIf = None,
    gate: after_run.Gate = False,
    policy: after_run.PolicyFile = None,
    strict: after_run.Strict = False,
    expect_cases: after_run.ExpectCases = None,
    markdown: after_run.Markdown = None,
    junit: after_run.JUnit = None,
    json_report: after_run.JsonReport = None,
    as_json: options.Json = False,
) -> None:
    """Store a results file as a run, and check its figures."""
    after = after_run.Checks.parse(
        compare_to=compare_to,
        conditions=conditions,
        gate=gate,
        policy=policy,
        strict=strict,
        markdown=markdown,
        junit=junit,
        json_report=json_report,
        inputs=[file],
    )
    if expect_cases and not gate:
        raise BadData("--expect-cases needs --gate")
    if dry_run and compare_to is not None:
        raise BadData("a dry run stores nothing to compare: leave out --compare-to, or use `evals compare`")
    how = results_files.read_options(format, encoding, case_column, score_columns, systems, instance_ids)
    if systems and systems[0] != how.system and not isinstance(as_side(compare_to or ""), Path):
        raise BadData("an upload is one system's results: a second --system needs --compare-to with a file")
    reading = cast("Reading", asdict(how))
    client = connect(ctx)
    content = results_files.read_bytes(file)
    if dry_run:
        with output.transfer_bar("Checking") as progress:
            preview = client.preview_upload(
                content,
                agent=agent,
                version=version,
                set=set,
                file_name=file.name,
                progress=progress,
                **reading,
            )
        output.show(preview, views.runs.show_preview, as_json)
        raise typer.Exit(fail_if.exit_code(fail_if.check(after.conditions, preview)))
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
            file_name=file.name,
            progress=progress,
            **reading,
        )
    if as_json:
        output.print_json(stored)
    else:
        views.runs.show_upload(stored)
    if not stored.queryable:
        output.warn("the results are safe, but the server is behind: they may take a while to show")
    of_baseline = replace(how, system=systems[0] if systems else None)
    code = after.run(client, stored, as_json=as_json, expect_cases=expect_cases, reading=of_baseline)
    raise typer.Exit(code)
