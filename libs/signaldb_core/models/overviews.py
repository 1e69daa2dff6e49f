"""Agents and evaluators over a time range."""

from typing import Annotated, Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Direction, Moment, Omittable, Window
from signaldb_core.models.evaluators import EvaluatorSettings

Source = Literal["offline", "production", "both"]

# The newest runs on each evaluator's line.
DEFAULT_POINTS = 100

OwnPassRate = Annotated[
    float | None, Field(description="Of its verdicts. Read it together with `task_errors`.")
]
TaskErrors = Annotated[int, Field(description="Crashed trials that the evaluator would have judged.")]
TrialPassRate = Annotated[
    float | None, Field(description="A trial needs all its verdicts to pass, and a crash fails.")
]
InDoubt = Annotated[
    bool, Field(description="Nothing gives its direction, and lower scores may be the better ones.")
]


class ScorePoint(Answer):
    """One offline run, or one version's stretch of production traffic."""

    time: Moment
    until: Omittable[Moment | None] = Field(default=None, description="A stretch ends just before this.")
    run_id: Omittable[str | None] = None
    version: Omittable[str | None] = None
    set: Omittable[str | None] = None
    results: int
    mean: float | None
    pass_rate: OwnPassRate
    task_errors: TaskErrors = 0
    trial_pass_rate: TrialPassRate = None


class TopLabel(Answer):
    """An evaluator's most common label."""

    label: str
    share: float


class AgentEvaluator(Answer):
    """One evaluator's figures for one agent, beside those of the period before."""

    name: str
    direction: Direction
    results: int
    errors: int
    corrected: Omittable[int | None] = Field(default=None, description="Verdicts that reviews changed.")
    mean: float | None
    pass_rate: OwnPassRate
    task_errors: TaskErrors = 0
    trial_pass_rate: TrialPassRate = None
    previous_mean: float | None
    previous_pass_rate: float | None
    previous_task_errors: int = 0
    previous_trial_pass_rate: float | None = None
    direction_in_doubt: InDoubt = False
    pass_rate_in_doubt: bool = Field(default=False, description="Its verdicts rest on that direction.")
    drop: float | None = Field(
        description="How much worse than the window before; negative is better. Null if that is not known."
    )
    drop_unit: Literal["score", "pass_rate"] | None = Field(
        default=None, description="Whether `drop` is of `mean` or of `trial_pass_rate`."
    )
    drop_share: float | None = Field(default=None, description="`drop` as a share of its scale.")
    drop_set: Omittable[str | None] = Field(
        default=None, description="Where it judged several eval sets: the one with the largest `drop`."
    )
    top_label: Omittable[TopLabel | None] = None
    total_points: int = Field(default=0, description="Those of older runs that `points` leaves out included.")
    points: list[ScorePoint]


class VersionMarker(Answer):
    """When a version of an agent first appeared."""

    version: str
    first_seen: Moment


class VersionScores(Answer):
    """One evaluator's figures on one version of an agent."""

    mean: float | None
    trial_pass_rate: TrialPassRate


class VersionFigures(VersionMarker):
    """One version of an agent over the time range."""

    last_seen: Moment
    runs: int
    results: int
    task_errors: int
    pass_rate: float | None
    evaluators: dict[str, VersionScores]


class Agent(Answer):
    """One agent's figures over the time range."""

    name: str | None
    runs: int
    results: int
    errors: int
    task_errors: int = Field(default=0, description="Trials in which the agent itself crashed.")
    pass_rate: float | None = Field(description="Of all verdicts. A crash fails those that it prevented.")
    previous_task_errors: int = 0
    previous_pass_rate: float | None
    biggest_drop: str | None = Field(description="The evaluator that dropped most, for its scale.")
    versions: list[VersionMarker] = Field(description="The newest 100, or as many as `points` asks for.")
    by_version: list[VersionFigures] = Field(default=[], description="The 20 last seen, the latest first.")
    evaluators: list[AgentEvaluator] = Field(description="Biggest drop first.")


class AgentList(Answer):
    """The agents that have results in the time range."""

    window: Window
    source: Source
    agents: list[Agent]


class Evaluator(Answer):
    """One evaluator's figures over the time range."""

    name: str
    results: int
    errors: int
    corrected: Omittable[int | None] = Field(default=None, description="Verdicts that reviews changed.")
    mean: float | None
    pass_rate: OwnPassRate
    task_errors: TaskErrors = 0
    trial_pass_rate: TrialPassRate = None
    versions: list[str] = Field(description="The implementations seen.")
    agents: list[str]
    span_types: list[str] = Field(description="The operations of the spans that it scores.")
    output: Literal["score", "label", "score and label", "none"]
    source: Source | None = Field(description="Null when it has settings, but no results in the range.")
    last_result_at: Moment | None
    direction: Direction
    direction_in_doubt: InDoubt = False
    settings: EvaluatorSettings


class EvaluatorList(Answer):
    """The evaluators, with their figures over the time range."""

    window: Window
    evaluators: list[Evaluator]
