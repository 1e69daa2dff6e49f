"""`evals compare`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.checks.evidence import HistoryFiles
from signaldb_cli.checks.gating import read_policy_file
from signaldb_cli.checks.sides import Sides
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag

commands = typer.Typer()


@commands.command()
@with_flag_groups
def compare(
    ctx: typer.Context,
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=options.SIDES)],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Likewise.")],
    *,
    lookup: options.LookupFlags,
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    tools: options.Tools = False,
    as_json: options.Json = False,
    policy: Path | None = flag("FILE", "For files: a gate policy with evaluators' settings."),
    history: HistoryFiles = None,
    reading: results_files.ReadingFlags,
) -> None:
    """Show what got worse between two runs or results files, where and why.

    It exits 0 whatever it finds. --agent, --set, --from and --to say where latest:VERSION is looked for.
    """
    sides = Sides.named(ctx, baseline, candidate, lookup, reading, history or ())
    rules = read_policy_file(policy) if policy else None
    comparison = sides.compare(rules, limit=limit, offset=offset, tools=tools)
    output.show(comparison, partial(views.comparison.show_comparison, offset=offset), as_json)
