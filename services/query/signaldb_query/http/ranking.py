"""The ranking of many runs."""

from typing import Annotated

from fastapi import Query

from signaldb_core.models.ranking import MAX_GRID_CASES, MAX_RUNS, MIN_RUNS, CasesIn, RankedBy, Ranking
from signaldb_core.ranking.outcomes import RankTerms
from signaldb_query.http.comparisons import Where
from signaldb_query.http.guard import Offset, Reader, api_router
from signaldb_query.operations import ranking

router = api_router("ranking")

_RUNS = f"A run id, `latest:VERSION` or `@pinned`. Give it {MIN_RUNS} to {MAX_RUNS} times."


@router.get("/evals/rank")
def rank_runs(
    context: Reader,
    run: Annotated[list[str], Query(description=_RUNS)],
    lookup: Where,
    evaluator: str | None = None,
    by: RankedBy = "pass_rate",
    cases_in: CasesIn = "most",
    limit: Annotated[int, Query(ge=0, le=MAX_GRID_CASES, description="Cases in `grid`.")] = 0,
    offset: Offset = 0,
) -> Ranking:
    """Which run is best, how sure that is, and what it costs."""
    terms = RankTerms(evaluator=evaluator, by=by, cases_in=cases_in)
    return ranking.rank(context, run, terms, lookup, limit=limit, offset=offset)
