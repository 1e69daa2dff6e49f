"""Scored production traces."""

from pydantic import Field

from signaldb_core.models.base import Answer, Moment, Omittable, Request, Text, Verdict, Window

MAX_LISTED = 200
MAX_SCORES_SHOWN = 50  # Of one trace.
PREVIEW_CHARACTERS = 300


class TraceFilter(Request):
    """Which production traces to list. A trace must meet all that is given."""

    agent: Text | None = None
    version: Text | None = None
    category: Text | None = None
    evaluator: Text | None = Field(default=None, description="Also narrows `failing` and `errors`.")
    failing: bool = Field(default=False, description="A verdict is a fail, or the agent crashed.")
    errors: bool = Field(default=False, description="An evaluator itself failed.")
    crashed: bool = Field(default=False, description="The agent crashed.")
    start: Text = Field(default="now-30d", alias="from")
    end: Text = Field(default="now", alias="to")


class TraceScore(Answer):
    """What one evaluator said of a trace."""

    name: str
    verdict: Verdict | None = Field(description="By the pass rule, and after reviews. An error has none.")
    corrected: Omittable[bool | None] = Field(default=None, description="A review changed the verdict.")
    score: Omittable[float | None] = None
    label: Omittable[str | None] = None
    error: Omittable[str | None] = None
    explanation: Omittable[str | None] = None
    span_id: Omittable[str | None] = None


class ScoredTrace(Answer):
    """One production trace in a list. Its texts are cut after 300 characters."""

    trace_id: str
    time: Moment = Field(description="Of its first result that the filter asks for.")
    agent: str | None
    version: str | None
    category: str | None
    verdict: Verdict | None = Field(description="`fail` if any of its verdicts is, or the agent crashed.")
    task_error: Omittable[str | None] = None
    results: list[TraceScore] = Field(description="Failures first, then errors. At most 50.")
    total_results: int
    input: Omittable[str | None] = Field(default=None, description="Needs `traces:read`, as `output` does.")
    output: Omittable[str | None] = None
    cursor: str = Field(description="Lists the traces after this one.")


class TraceCounts(Answer):
    """One evaluator's figures, as on its chart. They include results that name no trace."""

    results: int
    passed: int
    failed: int = Field(description="With the crashes.")
    errors: int
    task_errors: int


class ScoredTraceList(Answer):
    """A page of traces, newest first."""

    window: Window
    traces: list[ScoredTrace]
    next_cursor: Omittable[str | None] = Field(default=None, description="Absent on the last page.")
    counts: Omittable[TraceCounts | None] = Field(
        default=None, description="Given an `evaluator`, no `category`, and a range that cuts no busy hour."
    )
