"""`eval-sets`: reading stored sets."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect

commands = typer.Typer(help="Read stored eval sets. To change them, see `admin eval-sets`.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The set's name.")]
Version = Annotated[
    str | None,
    typer.Option("--version", metavar="HASH", help="The set's version; by default the current one."),
]


@commands.command("list")
def list_sets(ctx: typer.Context, as_json: options.Json = False) -> None:
    """List the dataset's eval sets."""
    output.show(connect(ctx).eval_sets(), views.eval_sets.show_sets, as_json)


@commands.command()
def get(ctx: typer.Context, name: Name, version: Version = None, as_json: options.Json = False) -> None:
    """Show a set and its cases."""
    output.show(connect(ctx).eval_set(name, version=version), views.eval_sets.show_set, as_json)


@commands.command()
def export(
    ctx: typer.Context,
    name: Name,
    version: Version = None,
    target: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default standard output.")
    ] = None,
) -> None:
    """Write a set's cases as JSONL, one on each line."""
    from signaldb_core.files.eval_sets import write_cases

    found = connect(ctx).eval_set(name, version=version)
    if target is None or target == Path("-"):
        sys.stdout.buffer.writelines(write_cases(found.cases))
    else:
        target.write_bytes(b"".join(write_cases(found.cases)))
        output.note(f"Saved version {found.version} of {found.name} to {target}.")


@commands.command()
def versions(
    ctx: typer.Context,
    name: Name,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """List a set's versions, newest first."""
    found = connect(ctx).eval_set_versions(name, limit=limit, offset=offset)
    output.show(found, views.eval_sets.show_versions, as_json)


@commands.command()
def history(
    ctx: typer.Context,
    name: Name,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the last runs.")] = 20,
    only: Annotated[
        Literal["all", "failing", "changed", "not_run"],
        typer.Option(help="Failing at their last verdict; both passed and failed; not in the last run."),
    ] = "all",
    category: Annotated[str | None, typer.Option(metavar="NAME", help="Only this category or tag.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Part of a case's id.")] = None,
    agent: options.Agent = None,
    version: Version = None,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    as_json: options.Json = False,
) -> None:
    """Show each case's verdict over the set's last runs, and the run that broke it."""
    found = connect(ctx).eval_set_history(
        name,
        version=version,
        agent=agent,
        runs=runs,
        only=only,
        category=category,
        search=search,
        limit=limit,
        offset=offset,
    )
    output.show(found, views.eval_sets.show_history, as_json)
