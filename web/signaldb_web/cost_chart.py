"""Quality against cost. As in `charts`, places are in percent of the plot, so that it fits any screen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from signaldb_core.models.ranking import RankedSystem, Ranking
from signaldb_core.present import formatting
from signaldb_core.present import ranking as words

# The smallest plots, in pixels, on which ranking.css shows names, and numbers.
_WIDE, _NARROW = (880, 420), (290, 360)
_CHARACTER, _LINE, _DOT = 6.8, 13, 5
_LONGEST_NAME = 32
_MARGIN = 0.05
# Where a label may start, from its dot: beside it, at a corner, above or below.
_SIDES = ((1, 0), (-1, 0), (1, -1), (1, 1), (-1, -1), (-1, 1), (0, -1), (0, 1))

_Box = tuple[float, float, float, float]


class AxisTick(NamedTuple):
    """A line across the plot."""

    at: float
    words: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SystemPoint:
    """One system, and the ends of its interval."""

    system: RankedSystem
    place: int  # In the ranking, from 1.
    x: float
    y: float
    top: float
    bottom: float


class PointLabel(NamedTuple):
    """Words beside a point, so many pixels from it."""

    point: SystemPoint
    words: str
    dx: float
    dy: float
    anchor: str


@dataclass(frozen=True, slots=True, kw_only=True)
class CostChart:
    """The systems whose cost is known."""

    points: list[SystemPoint]
    steps: list[_Box]  # The frontier: the best quality that each cost buys.
    x_ticks: list[AxisTick]
    y_ticks: list[AxisTick]
    is_logarithmic: bool
    names: list[PointLabel]
    numbers: list[PointLabel]


def quality_axis(
    ranking: Ranking, systems: Sequence[RankedSystem]
) -> tuple[Callable[[float], float], list[float]]:
    """A figure's place, from 0 for the lowest of these systems' intervals to 100, and round figures."""
    ends = [end for each in systems for end in words.quality(ranking, each)[1]]
    return _linear(min(ends), max(ends))


def cost_chart(ranking: Ranking) -> CostChart | None:
    priced = [
        (at, each, each.cost_usd) for at, each in enumerate(ranking.systems, 1) if each.cost_usd is not None
    ]
    if not priced:
        return None
    cheapest, dearest = min(cost for *_, cost in priced), max(cost for *_, cost in priced)
    is_logarithmic = 0 < 10 * cheapest <= dearest
    across, costs = _logarithmic(cheapest, dearest) if is_logarithmic else _linear(0, dearest)
    up, figures = quality_axis(ranking, [each for _, each, _ in priced])
    points = []
    for place, system, cost in priced:
        value, ends = words.quality(ranking, system)
        y, bottom, top = (round(100 - up(each), 2) for each in (value, *ends))
        points.append(SystemPoint(system=system, place=place, x=across(cost), y=y, top=top, bottom=bottom))
    best = sorted((each.x, each.y) for each in points if each.system.frontier)
    corners = [each for (x, y), (right, _) in pairwise([*best, (100, 0)]) for each in ((x, y), (right, y))]
    figure = "{:g}".format if ranking.by == "mean" else lambda share: f"{share * 100:g}%"
    return CostChart(
        points=points,
        steps=[(*start, *end) for start, end in pairwise(corners)],
        x_ticks=[AxisTick(across(each), f"${each:g}") for each in costs[:: 1 + len(costs) // 7]],
        y_ticks=[AxisTick(100 - up(each), figure(each)) for each in figures],
        is_logarithmic=is_logarithmic,
        names=_labels(points, _WIDE, with_names=True),
        numbers=_labels(points, _NARROW, with_names=False),
    )


def _placing(low: float, high: float) -> Callable[[float], float]:
    # In halves, since a scale may be wider than a float.
    half = high / 2 - low / 2
    return lambda value: round(
        100 * (_MARGIN + (1 - 2 * _MARGIN) * ((value / 2 - low / 2) / half if half else 0.5)), 2
    )


def _linear(low: float, high: float) -> tuple[Callable[[float], float], list[float]]:
    rough = high / 8 - low / 8
    if rough < 1e-300:
        return _placing(low, high), [low]
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(each * unit for each in (1, 2, 5, 10) if each * unit >= rough)
    return _placing(low, high), [
        at * step for at in range(math.ceil(low / step), math.floor(high / step) + 1)
    ]


def _logarithmic(low: float, high: float) -> tuple[Callable[[float], float], list[float]]:
    first, last = math.log10(low), math.log10(high)
    placed, powers = _placing(first, last), range(math.floor(first), math.floor(last) + 1)
    digits = (1, 2, 5) if last - first < 2 else (1, 3) if last - first < 3 else (1,)
    ticks = [tick for power in powers for digit in digits if low <= (tick := digit * 10.0**power) <= high]
    return lambda cost: placed(math.log10(cost)), ticks[:: math.ceil(len(ticks) / 6) or 1]


def _labels(points: Sequence[SystemPoint], size: tuple[int, int], *, with_names: bool) -> list[PointLabel]:
    """None covers a dot or another label. The frontier chooses first, and a name gives way to its number."""
    centres = {each.place: (each.x * size[0] / 100, each.y * size[1] / 100) for each in points}
    taken: list[_Box] = [(x - _DOT, y - _DOT, x + _DOT, y + _DOT) for x, y in centres.values()]

    def placed(point: SystemPoint, text: str) -> PointLabel | None:
        (x, y), width = centres[point.place], len(text) * _CHARACTER
        # Nothing lies above the frontier and to its left.
        for right, down in ((-1, -1), (0, -1), *_SIDES) if point.system.frontier else _SIDES:
            dx, dy = right * (_DOT + 2), down * (_DOT + _LINE / 2 + 1)
            left, top = x + dx + (right - 1) * width / 2, y + dy - _LINE / 2
            box = left, top, left + width, top + _LINE
            if 0 <= left <= size[0] - width and not any(_overlap(box, other) for other in taken):
                taken.append(box)
                return PointLabel(point, text, dx, dy + 4, ("end", "middle", "start")[right + 1])
        return None

    found = []
    for point in sorted(points, key=lambda each: not each.system.frontier):
        name = with_names and placed(point, formatting.shortened(point.system.name, _LONGEST_NAME))
        found.append(name or placed(point, f"{'#' * with_names}{point.place}"))
    return list(filter(None, found))


def _overlap(one: _Box, other: _Box) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]
