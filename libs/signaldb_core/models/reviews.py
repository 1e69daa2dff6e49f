"""People's verdicts on what an evaluator judged."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from signaldb_core.models.base import Answer, Moment, Omittable, Request, Text, Verdict

MAX_REVIEWS = 10_000  # In one request.
MAX_NOTE_CHARACTERS = 2000

ReviewState = Literal["counts", "disputed", "overruled", "withdrawn"]
ReviewOutcome = Literal["confirmed", "corrected", "disputed"]

_Name = Annotated[Text, Field(min_length=1, max_length=1000)]


class NewReview(Request):
    """A verdict on one evaluator's judgement: of a trial of a run's case, or of a production trace."""

    run: _Name | None = Field(default=None, description="Its id.")
    case: _Name | None = None
    trace: str | None = Field(
        default=None, pattern="^[0-9a-fA-F]{32}$", description="In place of `run` and `case`."
    )
    evaluator: _Name
    trial: int | None = Field(default=None, ge=0, lt=2**63, description="Needed if the case has several.")
    verdict: Verdict
    note: Annotated[Text, Field(max_length=MAX_NOTE_CHARACTERS)] | None = None

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if self.trace is None and not (self.run and self.case):
            raise ValueError("needs a `run` and a `case`, or a production `trace`")
        if self.trace and (self.run or self.case or self.trial is not None):
            raise ValueError("a review of a production `trace` has no `run`, `case` or `trial`")
        return self


class NewReviews(Request):
    """All of them are stored, or none."""

    reviews: list[NewReview] = Field(min_length=1, max_length=MAX_REVIEWS)
    settle: StrictBool = Field(
        default=False,
        description="These overrule all other reviews of the same answers. Needs `evals:write`.",
    )


class Review(Answer):
    """One person's verdict, as it is stored."""

    id: str
    run: str | None = Field(description="Null in production.")
    case: str | None
    trial: Omittable[int | None] = None
    trace: Omittable[str | None] = None
    evaluator: str
    verdict: Verdict
    judge_verdict: Verdict | None = Field(
        description="At the time. Null for none, or a key that cannot read."
    )
    note: Omittable[str | None] = None
    state: ReviewState = Field(description="`overruled` by a settlement, or by its author's later review.")
    settles: bool = False
    carries_over: bool = Field(description="It also counts wherever the case got the same answer.")
    author: str = Field(description="`member:ID` or `key:ID`.")
    author_name: str
    created_at: Moment
    withdrawn_at: Omittable[Moment | None] = None
    withdrawn_by: Omittable[str | None] = None


class ReviewList(Answer):
    """A page of reviews."""

    reviews: list[Review]
    total: int
    next_offset: Omittable[int | None] = Field(default=None, description="Absent on the last page.")


class ReviewedJudgement(Answer):
    """One evaluator on one trial, and what people made of it."""

    evaluator: str
    trial: int
    judge_verdict: Verdict | None
    verdict: Verdict = Field(description="The one that counts.")
    outcome: ReviewOutcome
    reviews: list[Review] = Field(description="Newest first. Those of other runs were carried over.")
