"""Cases, their results and their traces."""

from typing import Literal

from pydantic import Field, JsonValue

from signaldb_core.models.base import Answer, Moment, Omittable, Verdict
from signaldb_core.models.comparison import CaseChange, Cell, ToolCall
from signaldb_core.models.eval_sets import EvalCase
from signaldb_core.models.reviews import ReviewedJudgement

# The first five need a baseline.
CaseFilter = Literal[
    "regressions", "improvements", "unchanged", "unjudged", "missing", "all", "failing", "errors", "flaky"
]


class CaseRow(Answer):
    """One case in a list, with a cell for each evaluator."""

    case_id: str
    category: Omittable[str | None] = None
    tags: Omittable[list[str]] = Field(default=[], description="From its results, and the stored eval set.")
    verdict: Verdict | None = Field(description="`fail` when any evaluator fails the case.")
    cells: dict[str, Cell] = Field(description="By evaluator.")
    trace_id: str | None
    task_error: Omittable[str | None] = None
    baseline_cells: Omittable[dict[str, Cell] | None] = None
    change: Omittable[CaseChange | None] = None


class CaseList(Answer):
    """A page of the cases of a run or a comparison."""

    run_id: str
    baseline_run_id: Omittable[str | None] = None
    total_cases: int
    offset: int
    returned: int
    has_more: bool
    cases: list[CaseRow]


class Result(Answer):
    """What one evaluator said of one trial."""

    id: str | None = Field(default=None, description="Made from its content, so a resent copy has the same.")
    name: str | None = Field(description="The evaluator; null for a task error.")
    time: Moment
    verdict: Verdict | None = Field(description="The judge's, under the pass rule.")
    corrected_to: Omittable[Verdict | None] = Field(
        default=None, description="By a review. It is what counts."
    )
    score: Omittable[float | None] = None
    label: Omittable[str | None] = None
    error: Omittable[str | None] = None
    task_error: Omittable[str | None] = None
    explanation: Omittable[str | None] = None
    evaluator: Omittable[str | None] = None
    trial: Omittable[int | None] = None
    run_id: Omittable[str | None] = None
    case_id: Omittable[str | None] = None
    trace_id: Omittable[str | None] = None
    span_id: Omittable[str | None] = None


class SpanEvent(Answer):
    """Something that happened during a span, such as an exception."""

    name: str
    time_ns: int
    attributes: dict[str, JsonValue] = {}


class Span(Answer):
    """One span, with its depth in the trace's tree."""

    span_id: str
    parent_span_id: str | None
    depth: int
    name: str
    service_name: Omittable[str | None] = None
    start_ns: int
    duration_ms: float
    status: Literal["unset", "ok", "error"]
    status_message: Omittable[str | None] = None
    operation: Omittable[str | None] = None
    tool_name: Omittable[str | None] = None
    tokens_in: Omittable[int | None] = None
    tokens_out: Omittable[int | None] = None
    attributes: dict[str, JsonValue] = {}
    events: Omittable[list[SpanEvent]] = []
    results: Omittable[list[Result]] = []


class Trace(Answer):
    """A page of a trace's spans, and the results that score them."""

    trace_id: str
    total_spans: int
    offset: int = 0
    has_more: bool = False
    spans: list[Span] = Field(description="The tree, depth first, with children by start time.")
    results: Omittable[list[Result]] = Field(default=[], description="Those that name no stored span.")


class Turn(Answer):
    """One message of a conversation."""

    role: Literal["user", "assistant"]
    text: str


class TrialOutcome(Answer):
    """One try at a case."""

    trial: int = Field(description="As sent; where that is lacking, counted from 1 in order of time.")
    outcome: Literal["crashed", "fail", "error", "pass"] | None
    trace_id: str | None


class CaseInRun(Answer):
    """What one run did on a case. `cells` and `results` are of all trials, and the rest is of one."""

    run_id: str
    version: str | None
    trial: Omittable[int | None] = Field(default=None, description="The one shown, if there are several.")
    trials: Omittable[list[TrialOutcome]] = []
    input: str | None
    output: str | None
    turns: Omittable[list[Turn]] = Field(default=[], description="If the user spoke more than once.")
    category: Omittable[str | None] = None
    task_error: Omittable[str | None] = None
    latency_ms: float | None
    tokens: float | None
    cells: dict[str, Cell]
    total_results: int
    results: list[Result]
    reviewed: Omittable[list[ReviewedJudgement]] = Field(default=[], description="Of all trials.")
    trace_id: str | None
    trace: Omittable[Trace | None] = None
    expected_tools: Omittable[list[ToolCall] | None] = Field(
        default=None, description="The calls made, marked against those that the stored case expects."
    )


class Case(Answer):
    """One case in full, in the candidate and in the baseline if there is one."""

    case_id: str
    stored_case: Omittable[EvalCase | None] = Field(default=None, description="As the run replayed it.")
    candidate: CaseInRun | None = Field(description="Null when only the baseline ran the case.")
    baseline: Omittable[CaseInRun | None] = None
    change: Omittable[CaseChange | None] = None
    tools: Omittable[list[ToolCall] | None] = None
    first_different_turn: Omittable[int | None] = Field(
        default=None, description="Where the two sides' `turns` part, from 0."
    )
    warnings: Omittable[list[str]] = []
