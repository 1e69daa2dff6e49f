"""Two runs, compared."""

from typing import Literal
from urllib.parse import urlencode

from pydantic import Field

from signaldb_core.models.base import Answer, Direction, Omittable, Verdict
from signaldb_core.models.changes import Changes
from signaldb_core.models.reviews import ReviewOutcome
from signaldb_core.models.runs import Figures, Interval, Run, as_reference
from signaldb_core.models.stability import Stability, StabilityCounts

Outcome = Literal["regression", "improvement", "unchanged", "baseline_only"]


def page_path(baseline_id: str, candidate_id: str) -> str:
    """Where a server shows the comparison of two runs."""
    sides = {"baseline": as_reference(baseline_id), "candidate": as_reference(candidate_id)}
    return f"/evals/compare?{urlencode(sides)}"


class Cell(Answer):
    """All results of one evaluator on one case of one run."""

    mean: float | None
    pass_rate: float | None = Field(description="Of its trials. A crash is a failed trial.")
    verdict: Verdict | None
    errors: int
    task_errors: int = Field(default=0, description="Trials of the case in which the agent crashed.")
    review: Omittable[ReviewOutcome | None] = Field(default=None, description="Its figures include this.")


class Delta(Answer):
    """Candidate minus baseline."""

    d: float
    unit: Literal["score", "pass_rate"]


class PairedStats(Answer):
    """A change on the cases that both runs judged: candidate minus baseline, in the figure's own unit."""

    cases: int
    delta: float
    interval: Interval
    p_value: float = Field(description="Two-sided.")
    p_adjusted: float = Field(description="By Holm's method, across the comparison's tests or its slices'.")
    significant: bool
    detectable: float | None = Field(description="The smallest drop found with 80% power; null if none is.")


class Stats(Answer):
    """Whether the changes in pass rate and in mean are more than noise."""

    pass_rate: PairedStats | None = Field(default=None, description="A task error counts as a failed trial.")
    mean: PairedStats | None = None


class CorrectedChange(Answer):
    """The change of the pass rate by people's verdicts, from the reviews of random queues. Crashes aside."""

    delta: float
    interval: Interval
    reviewed: int


class EvaluatorComparison(Answer):
    """One evaluator's figures in both runs, and their change."""

    name: str
    direction: Direction = "higher"
    direction_in_doubt: bool = Field(
        default=False, description="Nothing gives its direction, and lower scores may be the better ones."
    )
    baseline: Figures
    candidate: Figures
    delta: Delta | None = Field(
        description="Of the means; without them or with crashes, of `trial_pass_rate`."
    )
    worse: int
    better: int
    stats: Stats = Field(default_factory=Stats)
    corrected: Omittable[CorrectedChange | None] = None


class SliceEvaluator(Answer):
    """One evaluator's change within a slice."""

    name: str
    stats: Stats


class Slice(Answer):
    """The cases of one category or eval-set tag."""

    kind: Literal["category", "tag"]
    name: str
    cases: int
    regressions: int
    improvements: int
    evaluators: list[SliceEvaluator]


class UsageChange(Answer):
    """On the cases that have the figure in both runs."""

    cases: int
    baseline: float
    candidate: float
    change_pct: float | None = Field(description="Null for a rise from zero.")
    p_value: float = Field(description="One-sided, for a rise: a paired t on logarithms.")


class Counts(Answer):
    """How many cases had each outcome."""

    regressions: int
    improvements: int
    unchanged: int
    no_baseline: int = Field(description="Regressions that only the candidate ran.")
    baseline_only: int
    unjudged: int = Field(description="Cases that the baseline judged and the candidate could not.")


class EvaluatorChange(Answer):
    """How one evaluator's judgement of a case moved."""

    name: str
    change: Literal["worse", "better", "failing", "unjudged"]
    direction_in_doubt: bool = Field(
        default=False, description="`change` takes higher scores to be better, and lower ones may be."
    )
    baseline: Cell | None
    candidate: Cell | None
    explanation: Omittable[str | None] = Field(default=None, description="The candidate's judge, shortened.")


class ToolCall(Answer):
    """One step of a trajectory, as the comparison classes it."""

    name: str
    kind: Literal["same", "skipped", "reordered", "repeated", "new"]


class CaseChange(Answer):
    """One case's outcome, and the evaluators behind it."""

    case_id: str
    outcome: Outcome
    no_baseline: bool
    delta: float
    stability: Omittable[Stability | None] = Field(
        default=None, description="Of a case that regressed or improved, where there is history or a rerun."
    )
    record: Omittable[str | None] = Field(default=None, description="Such as `passed 10 of 10 before`.")
    category: Omittable[str | None] = None
    evaluators: list[EvaluatorChange] = Field(description="Those that moved, `better` last.")
    task_error: Omittable[str | None] = None
    baseline_case_id: Omittable[str | None] = Field(
        default=None, description="Its id in the baseline, where the cases were paired by their inputs."
    )
    baseline_trace_id: str | None
    candidate_trace_id: str | None
    tools: Omittable[list[ToolCall] | None] = None


class Comparison(Answer):
    """What changed from the baseline to the candidate."""

    baseline: Run
    candidate: Run
    evaluators: list[EvaluatorComparison]
    counts: Counts
    changes: Changes = Field(default_factory=Changes)
    stability: Omittable[StabilityCounts | None] = Field(
        default=None, description="Where there is history or a rerun."
    )
    regressions: list[CaseChange] = Field(description="Broken cases first, then from the largest drop.")
    regressions_truncated: bool
    unjudged: list[CaseChange] = []
    baseline_only: list[str] = []
    slices: list[Slice] = []
    p95_latency_ms: UsageChange | None = None
    tokens: UsageChange | None = Field(default=None, description="Mean per trial. Each case weighs the same.")
    cost_usd: UsageChange | None = Field(
        default=None, description="Mean per trial. Each case weighs the same."
    )
    warnings: Omittable[list[str]] = []
