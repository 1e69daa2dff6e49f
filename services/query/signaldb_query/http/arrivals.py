"""What a program needs to score production traces as they arrive."""

from typing import Annotated

from fastapi import Depends, Query

from signaldb_core.models.arrivals import (
    MAX_ANSWERS,
    MAX_SETTLE_SECONDS,
    SETTLE_SECONDS,
    Arrivals,
    TraceAnswers,
)
from signaldb_core.models.scores import TraceId
from signaldb_query.http.guard import Start, api_router, needs
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.production import arrivals

router = api_router("production")

Follower = Annotated[Context, Depends(needs(Permission.READ_TRACES))]


@router.get("/evals/arrivals")
def list_arrivals(
    context: Follower,
    cursor: Annotated[str | None, Query(description="From the last answer. It holds the range too.")] = None,
    start: Start = "now-1h",
    end: Annotated[str | None, Query(alias="to", description="Without it, later arrivals follow.")] = None,
) -> Arrivals:
    """The ids of agents' traces, in the order in which they were stored."""
    return arrivals.arrivals(context, cursor=cursor, start=start, end=end)


@router.get("/evals/answers")
def get_answers(
    context: Follower,
    trace: Annotated[list[TraceId], Query(min_length=1, max_length=MAX_ANSWERS)],
    agent: str | None = None,
    settle: Annotated[
        float, Query(ge=0, le=MAX_SETTLE_SECONDS, description="Seconds without a new span.")
    ] = SETTLE_SECONDS,
) -> TraceAnswers:
    """The input, output and tool calls of each production trace that is complete."""
    return arrivals.answers(context, list(dict.fromkeys(trace)), agent=agent, settle_seconds=settle)
