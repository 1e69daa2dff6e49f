"""Production traces, and scores for them."""

from typing import Annotated

from fastapi import Depends, Query

from signaldb_core.models.production import MAX_LISTED, ScoredTraceList, TraceFilter
from signaldb_core.models.scores import AcceptedScores, NewScores
from signaldb_query.http.guard import Reader, api_router, needs
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.production import scores, traces

router = api_router("production")

Scorer = Annotated[Context, Depends(needs(Permission.SCORE))]


@router.get("/evals/traces")
def list_scored_traces(
    context: Reader,
    agent: str | None = None,
    version: str | None = None,
    category: Annotated[str | None, Query(description="In any case of letters.")] = None,
    evaluator: Annotated[str | None, Query(description="Also narrows `failing` and `errors`.")] = None,
    failing: Annotated[bool, Query(description="A verdict is a fail, or the agent crashed.")] = False,
    errors: Annotated[bool, Query(description="An evaluator itself failed.")] = False,
    crashed: Annotated[bool, Query(description="The agent crashed.")] = False,
    start: Annotated[str, Query(alias="from")] = "now-30d",
    end: Annotated[str, Query(alias="to")] = "now",
    limit: Annotated[int, Query(ge=1, le=MAX_LISTED)] = 50,
    cursor: Annotated[str | None, Query(description="The `next_cursor` of the page before.")] = None,
) -> ScoredTraceList:
    """Scored production traces, newest first. Their `input` and `output` need `traces:read`."""
    wanted = TraceFilter(
        agent=agent,
        version=version,
        category=category,
        evaluator=evaluator,
        failing=failing,
        errors=errors,
        crashed=crashed,
        start=start,
        end=end,
    )
    return traces.list_traces(context, wanted, limit=limit, cursor=cursor)


@router.post("/evals/scores", status_code=201)
def add_scores(context: Scorer, given: NewScores) -> AcceptedScores:
    """Attach scores to production traces, which may arrive later. A retry counts once."""
    return scores.add_scores(context, given.scores)
