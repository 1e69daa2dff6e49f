"""`evals runs`, and the commands that act on one run."""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag, switch
from signaldb_core.errors import BadData, Conflict, Forbidden
from signaldb_core.present import formatting

if TYPE_CHECKING:
    from signaldb_client import Client

commands = typer.Typer()


@commands.command()
def runs(
    ctx: typer.Context,
    agent: options.Agent = None,
    version: str | None = flag("TEXT", "Only this version."),
    set: options.Set = None,
    start: options.Start = "now-7d",
    end: options.End = "now",
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """List runs, newest first."""
    found = connect(ctx).runs(
        agent=agent, version=version, set=set, start=start, end=end, limit=limit, offset=offset
    )
    output.show(found, views.runs.show_runs, as_json)


@commands.command()
def export(
    ctx: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run id, latest:VERSION or @pinned.")
    ] = None,
    production: bool = switch("--production", "Production results, with their verdicts, instead of a run."),
    target: Path | None = flag("FILE", "By default standard output.", "--output", "-o"),
    format: Literal["jsonl", "csv", "parquet"] | None = flag(
        None, "By default from the output's extension, else jsonl, or parquet for production."
    ),
    agent: options.Agent = None,
    set: options.Set = None,
    evaluator: str | None = flag("NAME", "Of production, only this evaluator."),
    start: str | None = flag("TIME", "Of production, only from this time, such as now-7d.", "--from"),
    end: str | None = flag("TIME", "Of production, only up to this time.", "--to"),
) -> None:
    """Save a run's results, or production's, as JSONL, CSV or Parquet."""
    if production == (run is not None):
        raise BadData("name a run, or give --production" + ", but not both" * production)
    if production and set is not None:
        raise BadData("production results have no eval set: leave out --set")
    if not production and (evaluator, start, end) != (None, None, None):
        raise BadData("a run is exported whole: --evaluator, --from and --to go with --production")
    if target == Path("-"):
        target = None
    if target is None and sys.stdout.isatty():
        raise BadData("an export is raw data, not fit for a terminal: give --output FILE, or pipe it")
    extension = target.suffix.lower().removeprefix(".") if target else ""
    usual = "parquet" if production else "jsonl"
    chosen = format or (extension if extension in ("jsonl", "csv", "parquet") else usual)
    client = connect(ctx)
    if run is None:
        what = "production results"
        fetch = partial(client.export_production, agent=agent, evaluator=evaluator, start=start, end=end)
    else:
        what = client.run(run, agent=agent, set=set).run_id
        fetch = partial(client.export_run, what)
    # Half a download would pass for a smaller run, so nothing is written until all has come.
    with tempfile.TemporaryFile() as download:
        with output.transfer_bar("Exporting") as progress:
            fetch(download, format=chosen, progress=progress)
        download.seek(0)
        if target is None:
            shutil.copyfileobj(download, sys.stdout.buffer)
            return
        with target.open("wb") as file:
            shutil.copyfileobj(download, file)
        output.note(f"Saved {what} to {target} ({chosen}, {download.tell():,} bytes).")


@commands.command()
def close(
    ctx: typer.Context,
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID", help="The run's id.")],
    as_json: options.Json = False,
) -> None:
    """Mark a run as finished, without ten quiet minutes."""
    # Not looked up first: a run that was sent a moment ago may exist only once closing has waited for it.
    closed = connect(ctx).close_run(run_id.removeprefix("id:"))
    if closed.withheld and not as_json:
        output.line(f"Closed {closed.run_id}.")
    else:
        output.show(closed, views.runs.show_run, as_json)


@commands.command()
def pin(
    ctx: typer.Context,
    run: options.RunReference,
    remove: bool = switch("--remove", "Take the pin off instead."),
    agent: options.Agent = None,
    set: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Make a run the @pinned baseline of its agent and set."""
    client = connect(ctx)
    run_id, _ = _find(client, run, agent, set)
    changed = (client.unpin_run if remove else client.pin_run)(run_id)
    if as_json:
        output.print_json(changed)
    else:
        whose = "its agent and set" if changed.withheld else views.runs.subject(changed)
        output.line(f"{changed.run_id} is {'not' if remove else 'now'} @pinned for {whose}.")


@commands.command()
def delete(
    ctx: typer.Context,
    run: options.RunReference,
    agent: options.Agent = None,
    set: options.Set = None,
    force: bool = options.switch("--force", "Even if it is the pinned baseline."),
    yes: options.Yes = False,
) -> None:
    """Delete a run and its results for good."""
    client = connect(ctx)
    run_id, results = _find(client, run, agent, set)
    what = f"run {run_id} with its {'results' if results is None else formatting.count(results, 'result')}"
    if results is not None and client.run(f"id:{run_id}").pinned:
        if not force:
            raise Conflict(f"{run_id} is the pinned baseline: pin another run first, or give --force")
        output.warn("this is the pinned baseline: a gate against @pinned needs you to pin another run")
    options.confirm(f"delete {what}", yes)
    client.delete_run(run_id, force=force)
    output.line(f"Deleted {what}.")


def _find(client: "Client", run: str, agent: str | None, set: str | None) -> tuple[str, int | None]:
    """The run's id, and its number of results. A key that may not read runs can still name one by its id."""
    try:
        found = client.run(run, agent=agent, set=set)
    except Forbidden:
        if run.startswith(("latest:", "@")):
            raise
        return run.removeprefix("id:"), None
    return found.run_id, found.results
