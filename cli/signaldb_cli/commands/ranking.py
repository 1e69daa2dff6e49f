"""`evals rank`."""

from functools import cache, partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from signaldb_cli import output, views
from signaldb_cli.checks.gating import read_policy_file
from signaldb_cli.checks.publishing import published
from signaldb_cli.checks.sides import POLICY_IS_FOR_FILES, as_side, connected_for
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.groups import with_flag_groups
from signaldb_cli.flags.options import flag
from signaldb_core.errors import BadData

commands = typer.Typer()

_RUNS = "2 to 100 of them: a results file, a run id, latest:VERSION or @pinned."


@commands.command()
@with_flag_groups
def rank(
    ctx: typer.Context,
    runs: Annotated[list[str], typer.Argument(metavar="RUN_OR_FILE...", help=_RUNS)],
    *,
    evaluator: str | None = flag("NAME", "Rank by this one. By default by all that the runs share."),
    by: Literal["pass_rate", "mean"] = flag(None, "The mean is one evaluator's.", default="pass_rate"),
    cases_in: Literal["most", "every", "any"] = flag(
        None, "Which runs must have a case for it to count. The others fail it.", default="most"
    ),
    agent: options.Agent = None,
    set: options.Set = None,
    limit: int = flag("N", "Also list so many cases, by run.", default=0, min=0, max=1000),
    offset: options.Offset = 0,
    as_json: options.Json = False,
    policy: Path | None = flag("FILE", "For files: a gate policy with evaluators' settings."),
    reading: results_files.ReadingFlags,
) -> None:
    """Say which of many runs is best, how sure that is, and what it costs.

    It exits 0 whatever it finds. A file that holds several systems is read once for each --system.
    """
    from signaldb_core.models.ranking import check_run_count, ranking_path

    sides, client = list(map(as_side, runs)), cache(lambda: connect(ctx))
    files = sum(isinstance(side, Path) for side in sides)
    each = reading.for_each_system()
    check_run_count(len(sides) + files * (len(each) - 1))
    link = None
    if files:
        from signaldb_cli.checks.many_runs import local_runs
        from signaldb_core.ranking.outcomes import RankTerms
        from signaldb_core.ranking.standings import Standings

        rules = read_policy_file(policy) if policy else None
        with local_runs(sides, client, agent=agent, set=set, reading=each, policy=rules) as source:
            terms = RankTerms(evaluator=evaluator, by=by, cases_in=cases_in)
            ranking = Standings(source, terms).ranking(limit, offset)
    elif policy:
        raise BadData(POLICY_IS_FOR_FILES)
    else:
        ranking = connected_for(runs[0], client).rank(
            runs,
            evaluator=evaluator,
            by=by,
            cases_in=cases_in,
            agent=agent,
            set=set,
            limit=limit,
            offset=offset,
        )
        run_ids = [system.run_id for system in ranking.systems]
        link = client().page_url(ranking_path(run_ids, evaluator=evaluator, by=by, cases_in=cases_in))
    output.show(published(ranking), partial(views.ranking.show_ranking, link=link), as_json)
