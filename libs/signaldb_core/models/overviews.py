"""Agents and evaluators over a time range."""

from typing import Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Direction, Moment, Omittable, Window
from signaldb_core.models.evaluators import EvaluatorSettings

Source = Literal["offline", "production", "both"]


class ScorePoint(Answer):
    """One offline run, or one stretch of production traffic."""

    time: Moment
    run_id: Omittable[str | None] = None
    version: Omittable[str | None] = None
    results: int
    mean: float | None
    pass_rate: float | None


class TopLabel(Answer):
    label: str
    share: float


class AgentEvaluator(Answer):
    name: str
    direction: Direction
    results: int
    errors: int
    mean: float | None
    pass_rate: float | None
    previous_mean: float | None
    previous_pass_rate: float | None
    drop: float | None = Field(description="How much worse than the window before; negative is better.")
    top_label: Omittable[TopLabel | None] = None
    points: list[ScorePoint]


class VersionMarker(Answer):
    version: str
    first_seen: Moment


class Agent(Answer):
    name: str | None
    runs: int
    results: int
    errors: int
    pass_rate: float | None
    previous_pass_rate: float | None
    biggest_drop: str | None = Field(description="The evaluator that dropped most.")
    versions: list[VersionMarker]
    evaluators: list[AgentEvaluator] = Field(description="Biggest drop first.")


class AgentList(Answer):
    window: Window
    source: Source
    agents: list[Agent]


class Evaluator(Answer):
    name: str
    results: int
    errors: int
    mean: float | None
    pass_rate: float | None
    versions: list[str] = Field(description="The implementations seen.")
    agents: list[str]
    span_types: list[str] = Field(description="The operations of the spans that it scores.")
    output: Literal["score", "label", "score and label", "none"]
    source: Source | None = Field(description="Null when it has settings, but no results in the range.")
    last_result_at: Moment | None
    direction: Direction
    settings: EvaluatorSettings


class EvaluatorList(Answer):
    window: Window
    evaluators: list[Evaluator]
