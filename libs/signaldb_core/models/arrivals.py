"""Production traces as they arrive, and the answers in them, for whoever scores them elsewhere."""

from typing import Any, Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Moment, Omittable

MAX_ANSWERS = 25  # In one request.
# Twice as long as an SDK holds a span before it sends it.
SETTLE_SECONDS = 10.0
MAX_SETTLE_SECONDS = 3600.0

SkipReason = Literal["offline_run", "judge", "other_agent", "no_answer", "incomplete", "gone"]


class Arrivals(Answer):
    """The traces that gained an agent's span or a model call. One may come again in a later answer."""

    trace_ids: list[str]
    cursor: str = Field(description="Ask with it next. Nothing that is stored later lies before it.")
    more: bool = Field(description="Whether more is stored already.")


class CalledTool(Answer):
    """One call of a tool in a trace."""

    name: str
    arguments: dict[str, Any] = {}


class TraceAnswer(Answer):
    """What an agent was asked in a complete trace, and what it answered."""

    trace_id: str
    span_id: str
    time: Moment = Field(description="When the answer ended.")
    agent: str | None
    version: str | None
    category: str | None
    input: str | None
    output: str
    tool_calls: list[CalledTool]
    cut: bool = Field(description="The output, or the calls' arguments, are too long or deep to be here.")
    scored_by: list[str] = Field(description="The evaluators that have judged the trace.")
    errored: list[str] = Field(description="Those that have only errors on it.")


class TraceAnswers(Answer):
    """Each trace that was asked for is in one of the three."""

    answers: list[TraceAnswer]
    waiting: dict[str, float] = Field(description="Not yet complete: the seconds after which to ask again.")
    skipped: dict[str, SkipReason]


class ScoredEvaluator(Answer):
    """What one evaluator of `evals score` gave."""

    name: str
    results: int = 0
    errors: int = 0
    first_error: Omittable[str | None] = None


class ScoringSummary(Answer):
    """What one start of `evals score` did."""

    scored: int = Field(default=0, description="Traces that got a new score.")
    skipped: dict[str, int] = Field(default={}, description="Sampled traces that got none, by reason.")
    waiting: int = Field(default=0, description="Sampled traces that are not complete yet.")
    evaluators: list[ScoredEvaluator] = []
