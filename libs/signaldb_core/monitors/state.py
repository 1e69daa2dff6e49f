"""All that one monitor remembers."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from signaldb_core.models.alerts import WatchedFigure
from signaldb_core.models.base import Direction
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.monitors.charts import ControlChart
from signaldb_core.monitors.silence import Pulse
from signaldb_core.scoring.doubts import sounds_lower, threshold_in_doubt
from signaldb_core.scoring.pass_rule import Rule, rule_for
from signaldb_core.scoring.scales import Scale

MAX_MONITORS = 200  # For each dataset.

# A mean that may not move either way has a chart for each.
ChartName = Literal["pass_rate", "mean_down", "mean_up", "judge_errors", "crashes"]
FIGURES: dict[ChartName, WatchedFigure] = {
    "pass_rate": "pass_rate",
    "mean_down": "mean",
    "mean_up": "mean",
    "judge_errors": "judge_errors",
    "crashes": "crashes",
}
OF_SCORES: tuple[ChartName, ...] = ("pass_rate", "mean_down", "mean_up")


class MonitorKey(NamedTuple):
    """An empty `evaluator` is the agent itself, and an empty `agent` stands for results that name none."""

    agent: str
    evaluator: str

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.agent}\0{self.evaluator}".encode()).hexdigest()[:16]


@dataclass(slots=True)
class MonitorState:
    """It only moves forward in the results' own time: those up to `through_ns` are passed over."""

    min_change: float
    settings: EvaluatorSettings = field(default_factory=EvaluatorSettings)
    start_ns: int = 0  # When a level was last accepted. Nothing earlier is ever learnt from again.
    through_ns: int = 0
    charts: dict[ChartName, ControlChart] = field(default_factory=dict)
    pulse: Pulse = field(default_factory=Pulse)
    # What the results say of the evaluator. `seen` is the range of the first `scores`.
    direction: Direction | None = None
    scale: Scale | None = None
    seen: Scale | None = None
    scores: int = 0
    has_fractions: bool = False
    # An id that all results share is a service's, and not a user's.
    only_user: str | None = None
    has_many_users: bool = False

    @property
    def rule(self) -> Rule:
        return rule_for(self.settings, direction=self.direction, scale=self.scale, seen=self.seen)

    @property
    def basis(self) -> str:
        """Differs once results are read or tested in another way."""
        return f"{self.settings.revision} {self.min_change} {self.direction} {self.scale}"

    def is_direction_in_doubt(self, evaluator: str) -> bool:
        return not (self.settings.direction or self.direction) and sounds_lower(evaluator)

    def judges_by_score(self, evaluator: str) -> bool:
        rule = self.rule
        return bool(rule.sign) and not (self.is_direction_in_doubt(evaluator) or threshold_in_doubt(rule))

    def repeats_pass_rate(self, evaluator: str, chart: ChartName) -> bool:
        """A mean of scores that are all 0 or 1. It only learns, for the day when the first 0.6 comes."""
        return FIGURES[chart] == "mean" and not self.has_fractions and self.judges_by_score(evaluator)

    def encode(self) -> str:
        return _codec().dump_json(self, exclude_defaults=True).decode()

    @staticmethod
    def decode(text: str) -> "MonitorState":
        return _codec().validate_json(text)


@cache
def _codec() -> TypeAdapter[MonitorState]:
    return TypeAdapter(MonitorState)
