"""People's reviews."""

from typing import Annotated

from fastapi import Depends, Query

from signaldb_core.models.reviews import NewReviews, ReviewList
from signaldb_query.http.guard import Reader, api_router, needs
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.reviews import reviews
from signaldb_query.operations.runs.references import Lookup

router = api_router("reviews")

Reviewer = Annotated[Context, Depends(needs(Permission.REVIEW))]


@router.post("/evals/reviews")
def add_reviews(context: Reviewer, given: NewReviews) -> ReviewList:
    """Figures, comparisons and gates then use these verdicts. The judge's results stay as they are."""
    stored = reviews.add_reviews(context, given.reviews, settle=given.settle)
    return ReviewList(reviews=stored, total=len(stored))


@router.get("/evals/reviews")
def list_reviews(
    context: Reader,
    run: Annotated[str | None, Query(description="Its own, and those that carry over to it.")] = None,
    agent: str | None = None,
    set: str | None = None,
    case: str | None = None,
    evaluator: str | None = None,
    trace: str | None = None,
    author: Annotated[str | None, Query(description="An actor's id or name.")] = None,
    disputed: Annotated[bool, Query(description="Only those in an open disagreement.")] = False,
    withdrawn: Annotated[bool, Query(description="Withdrawn ones too.")] = False,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 50,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
) -> ReviewList:
    """Newest first. `agent` and `set` narrow a `run` that is not an id."""
    return reviews.list_reviews(
        context,
        run=run,
        lookup=Lookup(agent=agent, set=set),
        case=case,
        evaluator=evaluator,
        trace=trace,
        author=author,
        disputed=disputed,
        withdrawn=withdrawn,
        limit=limit,
        offset=offset,
    )


@router.delete("/evals/reviews", status_code=204)
def withdraw_review(context: Reviewer, id: str) -> None:
    """It stops counting, and stays on record. Another's review, or a settlement, needs `evals:write`."""
    reviews.withdraw_review(context, id)
