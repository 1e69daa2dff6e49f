"""A comparison's figures, arranged for reading: the worst first, and each interval around a zero line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from signaldb_core.models.comparison import Comparison, EvaluatorComparison, PairedStats, Slice, Stats
from signaldb_core.present import formatting, moves
from signaldb_core.present.moves import WORSE, Figure
from signaldb_core.records import arrays
from signaldb_core.scoring.pass_rule import Rule

_FIGURES: tuple[Figure, ...] = get_args(Figure)
# The share of a plot's width on each side of zero, and the smallest change that may fill it.
_HALF_WIDTH, _LEAST_REACH = 46, 0.05
_VISIBLE_GAP = 0.005


@dataclass(frozen=True, slots=True, kw_only=True)
class ShownChange:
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
        return formatting.points(change) if self.figure == "pass_rate" else formatting.score_change(change)


@dataclass(frozen=True, slots=True, kw_only=True)
class EvaluatorRow:
    """How one evaluator moved, as a row of the compare page."""

    found: EvaluatorComparison
    changes: dict[Figure, ShownChange]
    move: int

    def values(self, figure: Figure) -> tuple[float | None, float | None]:
        return moves.values(self.found, figure)

    def left_out(self, figure: Figure) -> str | None:
        """What stands in place of a figure that is not shown."""
        if self.values(figure) == (None, None):
            return "no scores" if figure == "mean" else "no verdicts"
        if moves.misleads(self.found, figure):
            return "see pass rate" if figure == "mean" else "needs a direction"
        return None

    @property
    def adds_up(self) -> bool:
        """Whether each change is about the difference of the two figures beside it, which count all cases."""
        for figure, change in self.changes.items():
            before, after = self.values(figure)
            if before is None or after is None or self.left_out(figure):
                continue
            if abs(after - before - change.test.delta) > _VISIBLE_GAP:
                return False
        return True


@dataclass(frozen=True, slots=True, kw_only=True)
class SliceRow:
    """How the cases of one category or tag moved, as a row of the compare page."""

    found: Slice
    clear: list[tuple[str, ShownChange]]  # For each evaluator that moved by more than noise; the worse first.


def evaluator_rows(comparison: Comparison, rule: Callable[[str], Rule]) -> list[EvaluatorRow]:
    rows = []
    for found in comparison.evaluators:
        low, high = rule(found.name).scale
        changes = _changes(found, found.stats, arrays.finite(high - low))
        rows.append(EvaluatorRow(found=found, changes=changes, move=moves.clearest(found)[0]))
    return sorted(rows, key=lambda row: (row.move != WORSE, -row.found.worse, not row.move))


def reach(rows: list[EvaluatorRow]) -> float:
    """All plots share one scale, so that a longer bar is a larger change."""
    drawn = [change for row in rows for figure, change in row.changes.items() if not row.left_out(figure)]
    return max([_LEAST_REACH, *(abs(share) for change in drawn for share in change.shares)])


def slice_rows(comparison: Comparison) -> list[SliceRow]:
    evaluators = {found.name: found for found in comparison.evaluators}
    rows = []
    for part in comparison.slices:
        clear = []
        for found in part.evaluators:
            move, figure = moves.clearest(evaluators[found.name], found.stats)
            if move:
                clear.append((found.name, _changes(evaluators[found.name], found.stats)[figure]))
        rows.append(SliceRow(found=part, clear=sorted(clear, key=lambda each: each[1].move)))
    return sorted(
        rows,
        key=lambda row: (
            not (row.clear and row.clear[0][1].move == WORSE),
            -row.found.regressions,
            -row.found.improvements,
        ),
    )


def _changes(found: EvaluatorComparison, stats: Stats, scale: float = 1) -> dict[Figure, ShownChange]:
    changes = {}
    for figure in _FIGURES:
        if test := getattr(stats, figure):
            width = scale if figure == "mean" else 1
            shares = tuple(
                min(max(at / width, -1), 1) for at in (test.interval[0], test.delta, test.interval[1])
            )
            changes[figure] = ShownChange(
                figure=figure, test=test, move=moves.move(found, figure, stats), shares=shares
            )
    return changes
