"""A comparison's figures, arranged for reading: the worst first, and each interval around a zero line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from signaldb_core import arrays, figures
from signaldb_core.models.base import Direction
from signaldb_core.models.comparison import Comparison, EvaluatorComparison, PairedStats, Slice, Stats
from signaldb_core.moves import WORSE, Figure, move
from signaldb_core.pass_rule import Rule

_FIGURES: tuple[Figure, ...] = get_args(Figure)
# The share of a plot's width on each side of zero, and the smallest change that may fill it.
_HALF_WIDTH, _LEAST_REACH = 46, 0.05
_VISIBLE_GAP = 0.005


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One figure of one evaluator, on the cases that both runs judged."""

    figure: Figure
    test: PairedStats
    move: int
    shares: tuple[float, ...]  # The interval's low end, the change and the high end, as shares of the scale.

    @property
    def delta(self) -> str:
        return self._written(self.test.delta) + " pt" * (self.figure == "pass_rate")

    @property
    def interval(self) -> str:
        return " to ".join(map(self._written, self.test.interval))

    def positions(self, reach: float) -> list[float]:
        """In percent of the plot's width."""
        return [round(50 + _HALF_WIDTH * share / reach, 1) for share in self.shares]

    def _written(self, change: float) -> str:
        return figures.points(change) if self.figure == "pass_rate" else figures.score_change(change)


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluatorRow:
    found: EvaluatorComparison
    changes: dict[Figure, Change]
    move: int

    @property
    def adds_up(self) -> bool:
        """Whether each change is about the difference of the two figures beside it, which count all cases."""
        for figure, change in self.changes.items():
            before, after = getattr(self.found.baseline, figure), getattr(self.found.candidate, figure)
            if None not in (before, after) and abs(after - before - change.test.delta) > _VISIBLE_GAP:
                return False
        return True


@dataclass(frozen=True, slots=True, kw_only=True)
class SliceRow:
    found: Slice
    clear: list[tuple[str, Change]]  # For each evaluator that moved by more than noise; the worse first.


def evaluator_rows(comparison: Comparison, rule: Callable[[str], Rule]) -> list[EvaluatorRow]:
    rows = []
    for found in comparison.evaluators:
        low, high = rule(found.name).scale
        changes = _changes(found.stats, found.direction, arrays.finite(high - low))
        clearest = _clearest(changes)
        rows.append(EvaluatorRow(found=found, changes=changes, move=clearest.move if clearest else 0))
    return sorted(rows, key=lambda row: (row.move != WORSE, -row.found.worse, not row.move))


def reach(rows: list[EvaluatorRow]) -> float:
    """All plots share one scale, so that a longer bar is a larger change."""
    shares = [abs(share) for row in rows for change in row.changes.values() for share in change.shares]
    return max([_LEAST_REACH, *shares])


def slice_rows(comparison: Comparison) -> list[SliceRow]:
    directions = {found.name: found.direction for found in comparison.evaluators}
    rows = []
    for part in comparison.slices:
        clear = [
            (found.name, change)
            for found in part.evaluators
            if (change := _clearest(_changes(found.stats, directions[found.name])))
        ]
        rows.append(SliceRow(found=part, clear=sorted(clear, key=lambda each: each[1].move)))
    return sorted(
        rows,
        key=lambda row: (
            not (row.clear and row.clear[0][1].move == WORSE),
            -row.found.regressions,
            -row.found.improvements,
        ),
    )


def _changes(stats: Stats, direction: Direction, scale: float = 1) -> dict[Figure, Change]:
    changes = {}
    for figure in _FIGURES:
        if test := getattr(stats, figure):
            width = scale if figure == "mean" else 1
            shares = tuple(
                min(max(at / width, -1), 1) for at in (test.interval[0], test.delta, test.interval[1])
            )
            changes[figure] = Change(
                figure=figure, test=test, move=move(stats, figure, direction), shares=shares
            )
    return changes


def _clearest(changes: dict[Figure, Change]) -> Change | None:
    return min(
        (change for change in changes.values() if change.move), key=lambda each: each.move, default=None
    )
