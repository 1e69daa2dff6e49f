"""`eval-sets`: reading stored sets."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from signaldb_cli import output, views
from signaldb_cli.flags import options
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag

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
    target: Path | None = flag("FILE", "By default standard output.", "--output", "-o"),
) -> None:
    """Write a set's cases as JSONL, one on each line."""
    from signaldb_core.files.eval_sets import write_cases

    found = connect(ctx).eval_set(name, version=version)
    if target is None or target == Path("-"):
        sys.stdout.buffer.writelines(write_cases(found.cases))
    else:
        target.write_bytes(b"".join(write_cases(found.cases)))
        output.note(f"Saved version {found.version} of {found.name} to {target}.")
    if any(case.reference_hidden for case in found.cases):
        output.warn(f"{name} hides its references from this key, so these cases cannot be run or stored")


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
    runs: int = flag("N", "How many of the last runs.", default=20, min=1),
    run_offset: int = flag("N", "How many newer runs to skip.", default=0, min=0),
    only: Literal["all", "failing", "changed", "not_run"] = flag(
        None, "Failing at their last verdict; both passed and failed; not in the last run.", default="all"
    ),
    category: str | None = flag("NAME", "Only this category or tag."),
    search: str | None = flag("TEXT", "Part of a case's id."),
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
        run_offset=run_offset,
        only=only,
        category=category,
        search=search,
        limit=limit,
        offset=offset,
    )
    output.show(found, views.eval_sets.show_history, as_json)
