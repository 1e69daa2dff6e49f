"""People's reviews."""

from collections.abc import Iterable

from signaldb_client.connection import Connection, Params
from signaldb_core.models.reviews import NewReview, Review, ReviewList


class ReviewCalls(Connection):
    """The methods of `Client` that correct or confirm a judge's verdicts."""

    def add_reviews(self, reviews: Iterable[NewReview], *, settle: bool = False) -> list[Review]:
        """All are stored, or none. With `settle`, an editor overrules other reviews of the same answers."""
        body = {"reviews": [each.model_dump(exclude_none=True) for each in reviews], "settle": settle}
        return self._call(ReviewList, "POST", "/evals/reviews", None, body, repeatable=True).reviews

    def reviews(
        self,
        run: str | None = None,
        *,
        agent: str | None = None,
        set: str | None = None,
        case: str | None = None,
        evaluator: str | None = None,
        trace: str | None = None,
        author: str | None = None,
        disputed: bool = False,
        withdrawn: bool = False,
        limit: int = 50,
        offset: int = 0,
    ) -> ReviewList:
        """Newest first. A run's include those that carry over to it."""
        about: Params = {"run": run, "agent": agent, "set": set, "case": case, "evaluator": evaluator}
        kinds: Params = {"trace": trace, "author": author, "disputed": disputed, "withdrawn": withdrawn}
        return self._call(
            ReviewList, "GET", "/evals/reviews", {**about, **kinds, "limit": limit, "offset": offset}
        )

    def withdraw_review(self, id: str) -> None:
        self._delete("/evals/reviews", {"id": id})
