"""Scores that are attached to a production trace afterwards."""

from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import AfterValidator, AwareDatetime, Field, model_validator

from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.base import Answer, Direction, Request, Text, Verdict
from signaldb_core.text import fits

MAX_SCORES = 1000  # In one request.
MAX_EXPLANATION_CHARACTERS = 20_000
EARLIEST_TIME, END_OF_TIME = datetime(2002, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


def _hex_id(digits: int) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) != digits or text.lower().strip("0123456789abcdef") or not text.strip("0"):
            raise ValueError(f"must be {digits} hex digits, and not all zero")
        return text.lower()

    return AfterValidator(check)


def _name(text: str) -> str:
    if not text.strip() or not fits(text):
        raise ValueError(f"must not be blank, or over {MAX_IDENTITY_BYTES} bytes")
    return text


TraceId = Annotated[str, _hex_id(32)]
_Name = Annotated[Text, AfterValidator(_name)]
_Time = Annotated[AwareDatetime, Field(ge=EARLIEST_TIME, lt=END_OF_TIME)]


class NewScore(Request):
    """What one evaluator, or one user, says of a trace."""

    trace_id: TraceId
    span_id: Annotated[str, _hex_id(16)] | None = None
    name: _Name = Field(description="The evaluator.")
    score: float | None = None
    label: _Name | None = None
    verdict: Verdict | None = Field(default=None, description="Overrides label and score.")
    explanation: Annotated[Text, Field(max_length=MAX_EXPLANATION_CHARACTERS)] | None = None
    error: _Name | None = Field(default=None, description="The evaluator's own failure, such as `timeout`.")
    time: _Time | None = Field(default=None, description="When it counts. By default, when it arrives.")
    agent: _Name | None = Field(default=None, description="By default the trace's, as are the next two.")
    version: _Name | None = None
    category: _Name | None = None
    evaluator: _Name | None = Field(default=None, description="The implementation, such as `tone@2`.")
    direction: Direction | None = None
    scale_min: float | None = None
    scale_max: float | None = None
    judge_tokens: int | None = Field(default=None, ge=0, lt=2**53)
    judge_cost_usd: float | None = Field(default=None, ge=0)
    once: bool = Field(
        default=False,
        description="Of such scores for one trace, span, name and time, keep the first, whatever it says.",
    )

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.score is None and not (self.label or self.verdict or self.error):
            raise ValueError("needs a `score`, a `label`, a `verdict` or an `error`")
        return self


class NewScores(Request):
    """All of them are stored, or none. One score, or a list of them, may also be sent bare."""

    scores: list[NewScore] = Field(min_length=1, max_length=MAX_SCORES)

    @model_validator(mode="before")
    @classmethod
    def _wrapped(cls, given: object) -> object:
        if isinstance(given, dict) and "scores" not in given:
            return {"scores": [given]}
        return {"scores": given} if isinstance(given, list) else given


class AcceptedScores(Answer):
    """The scores are durable. Any that were sent before still count once."""

    accepted: int
    ingest_id: str
    queryable: bool = Field(description="False if the store is behind. They count once it has caught up.")
    warnings: list[str] = []
