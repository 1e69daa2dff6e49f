"""Where a chart's marks go, in percent of its width and height, so that the SVG fits any screen."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Self

import numpy as np

from signaldb_core.models.overviews import Agent, AgentEvaluator, ScorePoint
from signaldb_core.present.moves import Figure, mean_misleads
from signaldb_core.records.arrays import Floats
from signaldb_core.scoring.scales import Scale, WidenedScale

BINS = 10
# Of offline runs, and of all versions' stretches of production.
MAX_POINTS, _MAX_STRETCHES = 100, 300
# The versions that were seen last each have a colour, and the rest share grey.
COLOURS = 6
# An axis spans at least this share of the scale, so that a wobble does not look like a cliff.
_LEAST_SPAN = 0.1
_LEAST_FALL = 15  # Percent of a chart's height.
_FIELDS = {"mean": "mean", "pass_rate": "trial_pass_rate"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Dot:
    """One point of a chart. `x` and `y` are in percent of the plot."""

    x: float
    y: float
    value: float
    point: ScorePoint

    @property
    def traces(self) -> dict[str, str | None]:
        """What the list of traces is asked for a stretch of production: its failures, if it has any."""
        point, rate = self.point, self.point.trial_pass_rate
        last_second = (point.until or point.time) - timedelta(seconds=1)
        return {
            "version": point.version,
            "failing": "true" if rate is not None and rate < 1 else None,
            "from": f"{point.time:%Y-%m-%dT%H:%M:%S}Z",
            "to": f"{last_second:%Y-%m-%dT%H:%M:%S}.999999999Z",
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartSeries:
    """One version's production traffic, or the runs on one eval set."""

    is_production: bool
    dots: list[Dot]


@dataclass(frozen=True, slots=True, kw_only=True)
class ScoreChart:
    """One evaluator's mean or pass rate over time."""

    evaluator: AgentEvaluator
    figure: Figure
    overall: float | None
    series: list[ChartSeries]
    fall: Dot | None  # The run that fell furthest from the one before it. Its version is written beside it.
    low: float
    high: float
    is_cut: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Bar:
    """One bar of a histogram of scores. `height` is in percent of the tallest."""

    low: float
    high: float
    count: int
    height: float


@dataclass(frozen=True, slots=True)
class TimeAxis:
    """The stretch of time that an agent's charts share."""

    start: datetime
    end: datetime

    @classmethod
    def covering(cls, agent: Agent, start: datetime, end: datetime) -> Self:
        """The time range, without the empty stretch before the agent's first result."""
        times = (point.time for evaluator in agent.evaluators for point in evaluator.points)
        first = min(times, default=start)
        return cls(max(start, first - (end - first) / 10), end)

    def x(self, time: datetime) -> float:
        """A run that began before the range stands at its edge."""
        length = (self.end - self.start).total_seconds() or 1
        return round(100 * min(max((time - self.start).total_seconds() / length, 0), 1), 2)


def score_chart(evaluator: AgentEvaluator, figure: Figure, axis: TimeAxis) -> ScoreChart | None:
    """An evaluator is drawn by its other figure where this one is lacking, or would mislead."""
    misleads = mean_misleads(evaluator) if figure == "mean" else evaluator.pass_rate_in_doubt
    if misleads or getattr(evaluator, _FIELDS[figure]) is None:
        figure = "pass_rate" if figure == "mean" else "mean"
    field = _FIELDS[figure]
    known = [point for point in evaluator.points if getattr(point, field) is not None]
    production = [point for point in known if point.run_id is None][-_MAX_STRETCHES:]
    drawn = [*production, *[point for point in known if point.run_id is not None][-MAX_POINTS:]]
    if not (values := [getattr(point, field) for point in drawn]):
        return None
    heights = WidenedScale(*_axis(min(values), max(values)))

    def dot(point: ScorePoint) -> Dot:
        value = getattr(point, field)
        share = float(heights.shares(np.array(value)))
        return Dot(x=axis.x(point.time), y=round(100 * (1 - share), 2), value=value, point=point)

    lines: dict[tuple[bool, str | None], list[Dot]] = {}
    for point in drawn:
        lines.setdefault((True, point.version) if point.run_id is None else (False, point.set), []).append(
            dot(point)
        )
    series = [
        ChartSeries(is_production=is_production, dots=dots) for (is_production, _), dots in lines.items()
    ]
    sign = -1 if figure == "mean" and evaluator.direction == "lower" else 1
    falls = [
        (sign * (after.y - before.y), after)
        for each in series
        if not each.is_production
        for before, after in pairwise(each.dots)
    ]
    depth, fall = max(falls, key=lambda each: each[0], default=(0, None))
    return ScoreChart(
        evaluator=evaluator,
        figure=figure,
        overall=getattr(evaluator, field),
        series=series,
        fall=fall if depth >= _LEAST_FALL else None,
        low=heights.low,
        high=heights.high,
        is_cut=len(values) < len(known) or len(evaluator.points) < evaluator.total_points,
    )


def _axis(low: float, high: float) -> Scale:
    if not 0 <= low <= high <= 1:
        return (low, high) if low < high else (min(low, 0), max(high, 0))
    steps = round(1 / _LEAST_SPAN)
    bottom = min(int(np.floor(low * steps + 1e-9)), steps - 1)
    return bottom / steps, max(int(np.ceil(high * steps - 1e-9)), bottom + 1) / steps


def histogram(scores: Floats, scale: Scale) -> list[Bar]:
    """A score on the edge between two bars counts in the upper one, as a pass threshold does."""
    if not len(scores):
        return []
    widened = WidenedScale.covering(scale, scores)
    bins = np.minimum(np.floor(widened.shares(scores) * BINS + 1e-9), BINS - 1).astype(np.int64)
    counts = np.bincount(bins, minlength=BINS).tolist()
    return [
        Bar(
            low=widened.score(at / BINS),
            high=widened.score((at + 1) / BINS),
            count=count,
            # One outlier among thousands must still show.
            height=round(max(100 * count / max(counts), 8), 1) if count else 0,
        )
        for at, count in enumerate(counts)
    ]
