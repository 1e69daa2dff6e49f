"""The tool that ranks many runs."""

from pydantic import Field

from signaldb_core.models.base import Text
from signaldb_core.models.ranking import MAX_RUNS, MIN_RUNS, CasesIn, RankedBy, Ranking
from signaldb_core.ranking.outcomes import RankTerms
from signaldb_query.mcp.comparisons import RunLookup
from signaldb_query.mcp.tool import Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations import ranking
from signaldb_query.operations.context import Context, Permission


class _RankRuns(RunLookup):
    runs: list[Text] = Field(min_length=MIN_RUNS, max_length=MAX_RUNS)
    evaluator: Text | None = None
    by: RankedBy = "pass_rate"
    cases_in: CasesIn = "most"
    offset: Offset = 0


@tool("Rank eval runs", Ranking, Permission.READ_RESULTS)
def rank_eval_runs(context: Context, given: _RankRuns) -> Page:
    """Which of many runs is best, and the cheapest that may be. Quote `rank_interval`: `rank` alone is mostly
    noise. Report `differences` and `warnings`. `pairs` are those with the first system.
    """
    terms = RankTerms(evaluator=given.evaluator, by=given.by, cases_in=given.cases_in)
    found = ranking.rank(context, given.runs, terms, given.lookup)
    systems, best = found.systems[given.offset :], found.systems[0].name
    against_best = {pair.second: pair for pair in found.pairs if pair.first == best}

    def first(shown: int) -> Ranking:
        pairs = [against_best[each.name] for each in systems[:shown] if each.name != best]
        return found.model_copy(update={"systems": systems[:shown], "pairs": pairs})

    return Page(
        first=first,
        count=len(systems),
        paths=("systems", "pairs"),
        offset=given.offset,
        has_more=lambda shown: shown < len(systems),
    )
