"""Runs and their figures."""

from typing import Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Moment, Omittable, Window

Interval = tuple[float, float]

SET_ASIDE = "some results could not be stored and were set aside"


def as_reference(run_id: str) -> str:
    """The id itself, unless that would be read as another kind of reference."""
    return f"id:{run_id}" if run_id.startswith(("id:", "latest:", "@")) else run_id


class ReviewCounts(Answer):
    """What people made of the judges' verdicts. Each is one evaluator's, on one trial."""

    reviewed: int
    corrected: int
    carried: int = Field(
        description="Of the reviewed, those that have the review of the same answer elsewhere."
    )
    disputed: int = Field(
        description="Reviewers disagree, so they count as fails, or in a baseline as passes."
    )
    reviewers: list[str] = Field(description="Those who corrected any.")


class Figures(Answer):
    """One evaluator's results in one run. Unknown is null, never 0."""

    results: int = Field(description="Errors included.")
    errors: int
    mean: float | None
    pass_rate: float | None = Field(description="Of its verdicts. Read it together with `task_errors`.")
    task_errors: int = Field(default=0, description="Crashed trials that it would have judged.")
    trials: int = Field(default=0, description="Those that have its verdict, and the crashed ones.")
    trial_pass_rate: float | None = Field(
        default=None, description="Of `trials`. A trial needs all its verdicts to pass, and a crash fails."
    )
    scored: int = Field(default=0, description="The results that `mean` is taken over.")
    judged: int = Field(default=0, description="The results that have a verdict.")
    scale: Omittable[Interval | None] = Field(default=None, description="Of its scores: as set, or assumed.")
    doubt: Omittable[Literal["direction", "threshold"] | None] = Field(
        default=None, description="The default that its verdicts rest on, if that may not suit it."
    )
    pass_rate_interval: Interval | None = None
    mean_interval: Interval | None = None
    flake: Omittable[float | None] = None
    pass_hat_k: Omittable[dict[str, float] | None] = None
    reviews: Omittable[ReviewCounts | None] = None


class EvaluatorFigures(Figures):
    """One evaluator's figures, with its name."""

    name: str


class Latency(Answer):
    """The median and the 95th percentile, in milliseconds."""

    p50: float
    p95: float


class RunFigures(Answer):
    """All that a run's results and spans say about it."""

    results: int
    cases: int
    errors: int = Field(description="Results whose evaluator failed.")
    task_errors: int = Field(default=0, description="Trials in which the agent itself crashed.")
    rejected: int = Field(default=0, description="Of those two, results that ingest refused.")
    unlinked: int = Field(description="Results without a trace id.")
    pass_rate: float | None = Field(description="Of all verdicts. A crash fails those that it prevented.")
    evaluators: list[EvaluatorFigures]
    latency_ms: Latency | None = None
    tokens: float | None = Field(default=None, description="Mean per trial.")
    cost_usd: float | None = Field(default=None, description="Mean per trial.")
    cost_source: Omittable[str | None] = None
    judge_tokens: Omittable[int | None] = Field(default=None, description="What all its evaluators used.")
    judge_cost_usd: Omittable[float | None] = Field(default=None, description="What they cost in all.")
    reviews: Omittable[ReviewCounts | None] = Field(default=None, description="The figures include them.")


class SetCoverage(Answer):
    """How much of its stored eval set a run replayed."""

    version: str
    assumed: bool = Field(description="The run named no stored version, so this is the one at its start.")
    cases: int = Field(description="In that version.")
    covered: int = Field(description="Of those, the cases that the run has a result for.")
    extra: int = Field(description="The run's cases that the version does not hold.")


class Run(RunFigures):
    """One replay of an eval set on one version of an agent, with its figures."""

    run_id: str
    set: str | None
    set_version: Omittable[str | None] = None
    set_coverage: Omittable[SetCoverage | None] = None
    case_subset: Omittable[str | None] = Field(
        default=None, description="If it ran only some of its set's cases, how they were chosen."
    )
    agent: str | None
    version: str | None
    params: Omittable[dict[str, str] | None] = Field(default=None, description="Those that end `version`.")
    started_at: Moment | None = Field(description="Null only for a local file.")
    last_result_at: Moment | None
    status: Literal["running", "complete", "partial"]
    finished: Omittable[bool | None] = Field(
        default=None, description="Not `running`, or all uploaded: a file arrives whole."
    )
    status_reasons: Omittable[list[str]] = []
    waiting_results: Omittable[int | None] = Field(
        default=None, description="Uncounted until their spans arrive."
    )
    pinned: bool = False
    decision: Omittable[Literal["error", "fail", "inconclusive", "pass"] | None] = Field(
        default=None, description="The newest that a gate recorded on it. Left out in a comparison."
    )
    previous_run_id: Omittable[str | None] = None


class RunList(Answer):
    """A page of runs."""

    window: Window
    total_runs: int
    returned: int
    truncated: bool
    note: Omittable[str | None] = None
    runs: list[Run]
