"""What follows the runs of `evals run --matrix`: their ranking."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from signaldb_cli.checks.many_runs import local_runs
from signaldb_cli.checks.publishing import published
from signaldb_core.errors import Forbidden, Unavailable
from signaldb_core.models.ranking import Ranking, ranking_path
from signaldb_core.ranking.outcomes import RankTerms
from signaldb_core.ranking.sources import distinct_names, names_for_runs
from signaldb_core.ranking.standings import Standings
from signaldb_harness import Report

if TYPE_CHECKING:
    from signaldb_client import Client


def rank_variants(reports: Sequence[Report], connect: Callable[[], "Client"]) -> tuple[Ranking, str | None]:
    """Also gives its page. The server ranks them if it can, since it has the evaluators' settings."""
    if all(report.upload for report in reports):
        client, run_ids = connect(), [report.run_id for report in reports]
        with suppress(Forbidden, Unavailable):
            ranking = client.rank([f"id:{each}" for each in run_ids])
            return published(ranking), client.page_url(ranking_path(run_ids))
    names = distinct_names(names_for_runs([(each.run_id, each.agent, each.version) for each in reports]))
    with local_runs([report.file for report in reports], connect, names=names) as source:
        return published(Standings(source, RankTerms()).ranking()), None
