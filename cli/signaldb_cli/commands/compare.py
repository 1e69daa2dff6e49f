"""`evals compare`."""

from typing import Annotated

import typer

from signaldb_cli import options
from signaldb_cli.connection import connect

commands = typer.Typer()


@commands.command()
def compare(
    ctx: typer.Context,
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=options.REFERENCES)],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Likewise.")],
    agent: options.Agent = None,
    set: options.Set = None,
    start: options.Start = "now-30d",
    end: options.End = "now",
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    tools: options.Tools = False,
    as_json: options.Json = False,
) -> None:
    """Show what got worse between two runs, where and why.

    It exits 0 whatever it finds. --agent, --set, --from and --to say where latest:VERSION is looked for.
    """
    from signaldb_cli import output
    from signaldb_cli.views.comparison import show_comparison

    comparison = connect(ctx).compare(
        baseline,
        candidate,
        agent=agent,
        set=set,
        start=start,
        end=end,
        limit=limit,
        offset=offset,
        tools=tools,
    )
    if as_json:
        output.print_json(comparison)
    else:
        show_comparison(comparison, offset)
