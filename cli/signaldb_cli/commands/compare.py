"""`evals compare`."""

from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from signaldb_cli import output, views
from signaldb_cli.checks.gating import read_policy_file
from signaldb_cli.checks.sides import Sides, as_side
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag

commands = typer.Typer()


@commands.command()
def compare(
    ctx: typer.Context,
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help=options.SIDES)],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Likewise.")],
    agent: options.Agent = None,
    set: options.Set = None,
    start: options.Start = "now-30d",
    end: options.End = "now",
    limit: options.Limit = 50,
    offset: options.Offset = 0,
    tools: options.Tools = False,
    as_json: options.Json = False,
    policy: Path | None = flag("FILE", "For files: a gate policy with evaluators' settings."),
    format: results_files.Format = None,
    encoding: results_files.Encoding = None,
    case_column: results_files.CaseColumn = None,
    score_columns: results_files.ScoreColumns = None,
    systems: results_files.Systems = None,
    instance_ids: results_files.InstanceIds = None,
) -> None:
    """Show what got worse between two runs or results files, where and why.

    It exits 0 whatever it finds. --agent, --set, --from and --to say where latest:VERSION is looked for.
    """
    sides = Sides(
        as_side(baseline),
        as_side(candidate),
        connect=cache(lambda: connect(ctx)),
        reading=results_files.read_options(
            format, encoding, case_column, score_columns, systems, instance_ids
        ),
        baseline_system=systems[0] if systems else None,
        agent=agent,
        set=set,
        start=start,
        end=end,
    )
    rules = read_policy_file(policy) if policy else None
    comparison = sides.compare(rules, limit=limit, offset=offset, tools=tools)
    output.show(comparison, partial(views.comparison.show_comparison, offset=offset), as_json)
