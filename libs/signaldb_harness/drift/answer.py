"""What a check for drift answers."""

from typing import Literal

from pydantic import Field

from signaldb_core.models.alerts import Alert
from signaldb_core.models.base import Answer, Omittable
from signaldb_core.models.runs import Interval

Status = Literal["stable", "drift", "inconclusive"]

EXIT_CODES: dict[Status, int] = {"stable": 0, "drift": 1, "inconclusive": 3}


class DriftedCase(Answer):
    """A case whose production answers are no longer like the golden ones."""

    case_id: str
    similarity: float


class OutputDrift(Answer):
    """How far the answers have moved from the golden ones."""

    threshold: float
    max_share: float
    golden_cases: int
    cases: int = Field(description="Those that both sides have an output for.")
    unmatched: int = Field(description="Production rows that match no golden case.")
    mean_similarity: float | None
    share: float | None = Field(description="Of `cases`, those below the threshold.")
    interval: Interval | None
    drifted: list[DriftedCase] = Field(description="Least alike first.")


class ScoreDrift(Answer):
    """One evaluator's figure: its monitor's reference is `before`, and the time range gives `after`."""

    agent: str | None
    evaluator: str
    metric: Literal["pass_rate", "mean", "error_rate"]
    status: Status
    before: float | None
    after: float | None
    results_before: int
    results_after: int
    evidence: float = Field(
        default=0, description="How far the monitor is on its way to firing, from 0 to 1."
    )
    p_adjusted: None = Field(default=None, description="The monitors' rule has no p-value.")


class Drift(Answer):
    """The decision, and what it rests on."""

    schema_version: int = 1
    status: Status
    exit_code: int
    reasons: list[str]
    notes: list[str] = Field(default_factory=list)
    outputs: Omittable[OutputDrift | None] = None
    scores: Omittable[list[ScoreDrift]] = Field(default_factory=list)
    alerts: Omittable[list[Alert]] = Field(default_factory=list)
