"""The figures of a comparison, by evaluator and by slice, and which of their changes are more than noise."""

from collections.abc import Callable
from dataclasses import dataclass

from signaldb_cli import output
from signaldb_cli.output import BAD, FAINT, GOOD, Part
from signaldb_cli.tables import Column, table
from signaldb_core import figures
from signaldb_core.figures import UNKNOWN
from signaldb_core.models.base import Direction
from signaldb_core.models.comparison import Comparison, EvaluatorComparison, PairedStats, Slice, Stats
from signaldb_core.moves import BETTER, WORSE, Figure
from signaldb_core.moves import move as move_of

CRASHES_COUNT = "In the change of a pass rate, a crash counts as a failed trial."

_LISTED_SLICES = 10
_MARKS: dict[int, Part] = {WORSE: ("▼", BAD), BETTER: ("▲", GOOD), 0: " "}


@dataclass(frozen=True, slots=True)
class Metric:
    field: Figure
    title: str
    value: Callable[[float | None], str]
    change: Callable[[float], str]
    unit: str

    def move(self, stats: Stats, direction: Direction) -> int:
        return move_of(stats, self.field, direction)

    def remark(self, found: EvaluatorComparison) -> str:
        remarks = {"lower": " (lower is better)", "neutral": " (neutral)"}
        return remarks.get(found.direction, "") if self.field == "mean" else ""

    def is_shown(self, found: EvaluatorComparison) -> bool:
        """The mean of 0/1 scores would only repeat their pass rate."""
        sides = (found.baseline, found.candidate)
        rate, mean = found.stats.pass_rate, found.stats.mean
        repeats = all(side.mean == side.pass_rate for side in sides) and (
            rate == mean or (rate and mean and (rate.delta, rate.cases) == (mean.delta, mean.cases))
        )
        has_value = any(getattr(side, self.field) is not None for side in sides)
        return has_value and not (self.field == "mean" and repeats)


METRICS = (
    Metric("pass_rate", "Pass rate", figures.percent, figures.points, " pt"),
    Metric("mean", "Mean score", figures.score, figures.score_change, ""),
)


def significant_moves(evaluators: list[EvaluatorComparison]) -> tuple[list[str], list[str]]:
    """The evaluators that got worse by more than noise on either figure, and the others that got better."""
    moves = {
        found.name: {metric.move(found.stats, found.direction) for metric in METRICS} for found in evaluators
    }
    worse = [name for name, made in moves.items() if WORSE in made]
    return worse, [name for name, made in moves.items() if BETTER in made and name not in worse]


def worse_in_slices(comparison: Comparison) -> dict[str, list[str]]:
    """For each evaluator, the slices in which it got worse by more than noise."""
    directions = {found.name: found.direction for found in comparison.evaluators}
    worse: dict[str, list[str]] = {}
    for part in comparison.slices:
        for found in part.evaluators:
            if any(metric.move(found.stats, directions[found.name]) == WORSE for metric in METRICS):
                worse.setdefault(found.name, []).append(part.name)
    return worse


def has_crashes(comparison: Comparison) -> bool:
    return bool(comparison.baseline.task_errors or comparison.candidate.task_errors)


def show_evaluator_tables(comparison: Comparison) -> None:
    counted: set[str] = set()
    for metric in METRICS:
        rows = []
        for found in sorted(
            comparison.evaluators, key=lambda found: metric.move(found.stats, found.direction) or 2
        ):
            before, after = (getattr(side, metric.field) for side in (found.baseline, found.candidate))
            if metric.is_shown(found):
                values = f"{metric.value(before)} → {metric.value(after)}"
                cases = "" if found.name in counted else f"{found.worse:,}/{found.better:,}"
                rows.append((_name(found, metric), values, *_test(found, metric), cases))
                counted.add(found.name)
        if rows:
            output.line()
            table(
                [
                    Column(f"  {metric.title}"),
                    Column("Before → after", right=True),
                    Column("Change", right=True),
                    Column("95% interval", right=True, spare=1),
                    Column("p", right=True, spare=2),
                    Column("Cases ▼/▲", right=True, spare=3),
                ],
                rows,
            )
            if metric.field == "pass_rate" and has_crashes(comparison):
                output.prose((CRASHES_COUNT, FAINT), lead="  ")
    if unscored := [found.name for found in comparison.evaluators if found.name not in counted]:
        output.line()
        output.prose(", ".join(unscored), lead=("No score or verdict in either run: ", FAINT))


def _name(found: EvaluatorComparison, metric: Metric) -> Part:
    remark = metric.remark(found)
    return output.text(_MARKS[metric.move(found.stats, found.direction)], " ", found.name, (remark, FAINT))


def _test(found: EvaluatorComparison, metric: Metric) -> tuple[Part, Part, Part]:
    test: PairedStats | None = getattr(found.stats, metric.field)
    if test is None:
        return UNKNOWN, "", ""
    style = {WORSE: BAD, BETTER: GOOD}.get(metric.move(found.stats, found.direction), "")
    return (
        (metric.change(test.delta) + metric.unit, style),
        (" to ".join(map(metric.change, test.interval)), FAINT),
        (figures.p_value(test.p_adjusted), FAINT),
    )


def show_slices(comparison: Comparison) -> None:
    """List the slices in which something moved, the worst first."""
    directions = {found.name: found.direction for found in comparison.evaluators}
    moved = [(part, _slice_moves(part, directions)) for part in comparison.slices]
    moved = [(part, moves) for part, moves in moved if moves or part.regressions or part.improvements]
    moved.sort(
        key=lambda item: (min((move for move, _ in item[1]), default=0) != WORSE, -item[0].regressions)
    )
    if not moved:
        return
    rows: list[tuple[Part, ...]] = []
    for part, moves in moved[:_LISTED_SLICES]:
        first, *others = [words for _, words in moves] or [""]
        name = part.name if part.kind == "category" else f"{part.name} (tag)"
        rows.append(
            (f"  {name}", f"{part.cases:,}", f"{part.regressions:,}", f"{part.improvements:,}", first)
        )
        rows += [("", "", "", "", words) for words in others]
    output.line()
    numbers = [Column(title, right=True) for title in ("Cases", "Regressed", "Improved")]
    table([Column("  Slice"), *numbers, Column("More than noise")], rows)
    if len(moved) > _LISTED_SLICES:
        output.line((f"  and {len(moved) - _LISTED_SLICES:,} more that moved; --json has all", FAINT))


def _slice_moves(part: Slice, directions: dict[str, Direction]) -> list[tuple[int, Part]]:
    moves: list[tuple[int, Part]] = []
    for found in part.evaluators:
        made = [(metric.move(found.stats, directions[found.name]), metric) for metric in METRICS]
        if clear := [(move, metric) for move, metric in made if move]:
            move, metric = min(clear, key=lambda item: item[0])
            change = metric.change(getattr(found.stats, metric.field).delta) + metric.unit
            moves.append((move, output.text(_MARKS[move], f" {found.name} {change}")))
    return sorted(moves, key=lambda item: item[0])
