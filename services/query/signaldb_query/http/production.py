"""Production traces, and scores for them."""

from typing import Annotated

from fastapi import Depends

from signaldb_core.models.scores import AcceptedScores, NewScores
from signaldb_query.http.guard import api_router, needs
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.production import scores

router = api_router("production")

Scorer = Annotated[Context, Depends(needs(Permission.SCORE))]


@router.post("/evals/scores", status_code=201)
def add_scores(context: Scorer, given: NewScores) -> AcceptedScores:
    """Attach scores to production traces, which may arrive later. A retry counts once."""
    return scores.add_scores(context, given.scores)
