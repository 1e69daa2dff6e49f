"""The figures of a comparison, by evaluator and by slice, and which of their changes are more than noise."""

from collections.abc import Callable
from dataclasses import dataclass

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, Part
from signaldb_cli.tables import Field, number, table
from signaldb_core.models.comparison import Comparison, EvaluatorComparison, PairedStats, Slice
from signaldb_core.present import formatting, moves
from signaldb_core.present.formatting import UNKNOWN
from signaldb_core.present.moves import BETTER, CRASHES_COUNT, NO_DIRECTION, UNDIRECTED, WORSE, Figure

_LISTED_SLICES = 10
_MARKS = {WORSE: ("▼", BAD), BETTER: ("▲", GOOD), UNDIRECTED: ("?", CAUTION), 0: (" ", "")}


@dataclass(frozen=True, slots=True)
class Metric:
    """One of an evaluator's two figures, and how it is written."""

    field: Figure
    title: str
    value: Callable[[float | None], str]
    change: Callable[[float], str]
    unit: str

    def move(self, found: EvaluatorComparison) -> int:
        return moves.move(found, self.field)

    def values(self, found: EvaluatorComparison) -> list[str]:
        return [self.value(each) for each in moves.values(found, self.field)]

    def remark(self, found: EvaluatorComparison) -> str:
        if moves.in_doubt(found, self.field):
            return f" ({NO_DIRECTION})"
        remarks = {"lower": " (lower is better)", "neutral": " (neutral)"}
        return remarks.get(found.direction, "") if self.field == "mean" else ""

    def is_shown(self, found: EvaluatorComparison) -> bool:
        if moves.values(found, self.field) == (None, None) or moves.misleads(found, self.field):
            return False
        if self.field == "pass_rate" or moves.misleads(found, "pass_rate"):
            return True
        # The mean of 0/1 scores would only repeat their pass rate.
        rate, mean = found.stats.pass_rate, found.stats.mean
        return moves.values(found, "mean") != moves.values(found, "pass_rate") or not (
            rate == mean or (rate and mean and (rate.delta, rate.cases) == (mean.delta, mean.cases))
        )


METRICS = (
    Metric("pass_rate", "Pass rate", formatting.percent, formatting.points, " pt"),
    Metric("mean", "Mean score", formatting.score, formatting.score_change, ""),
)


def moved(comparison: Comparison, move: int) -> list[str]:
    """The evaluators that made this move, by more than noise."""
    return [found.name for found in comparison.evaluators if moves.clearest(found)[0] == move]


def moved_in_slices(comparison: Comparison, move: int) -> dict[str, list[str]]:
    """For each evaluator, the slices in which it made this move."""
    evaluators = {found.name: found for found in comparison.evaluators}
    slices: dict[str, list[str]] = {}
    for part in comparison.slices:
        for found in part.evaluators:
            if moves.clearest(evaluators[found.name], found.stats)[0] == move:
                slices.setdefault(found.name, []).append(part.name)
    return slices


def has_crashes(comparison: Comparison) -> bool:
    return bool(comparison.baseline.task_errors or comparison.candidate.task_errors)


def show_evaluator_tables(comparison: Comparison) -> None:
    counted: set[str] = set()
    for metric in METRICS:
        ranked = sorted(comparison.evaluators, key=lambda each: (not metric.move(each), metric.move(each)))
        if shown := [found for found in ranked if metric.is_shown(found)]:
            output.line()
        table(_row(found, metric, with_cases=found.name not in counted) for found in shown)
        counted.update(found.name for found in shown)
    if counted and has_crashes(comparison):
        output.prose((CRASHES_COUNT, FAINT), lead="  ")
    if unscored := [found.name for found in comparison.evaluators if found.name not in counted]:
        output.line()
        output.prose(", ".join(unscored), lead=("No score or verdict in either run: ", FAINT))


def _row(found: EvaluatorComparison, metric: Metric, *, with_cases: bool) -> list[Field]:
    test: PairedStats | None = getattr(found.stats, metric.field)
    mark, style = _MARKS[metric.move(found)]
    crashes = f"{found.baseline.task_errors:,} → {found.candidate.task_errors:,}"
    return [
        Field(
            f"  {metric.title}", output.text((mark, style), " ", found.name, (metric.remark(found), FAINT))
        ),
        number("Before → after", " → ".join(metric.values(found))),
        number("Crashes", (crashes, CAUTION) if moves.has_crashes(found) else ""),
        number("Change", (metric.change(test.delta) + metric.unit, style) if test else UNKNOWN),
        number(
            "95% interval", (" to ".join(map(metric.change, test.interval)), FAINT) if test else "", spare=1
        ),
        number("p", (formatting.p_value(test.p_adjusted), FAINT) if test else "", spare=2),
        number("Cases ▼/▲", _cases_moved(found) if with_cases else "", spare=3),
    ]


def _cases_moved(found: EvaluatorComparison) -> str:
    if found.direction_in_doubt:
        return f"{found.worse + found.better:,} moved"
    return f"{found.worse:,}/{found.better:,}"


def show_slices(comparison: Comparison) -> None:
    """List the slices in which something moved, the worst first."""
    evaluators = {found.name: found for found in comparison.evaluators}
    listed = [(part, _slice_moves(part, evaluators)) for part in comparison.slices]
    listed = [(part, made) for part, made in listed if made or part.regressions or part.improvements]
    listed.sort(
        key=lambda item: (min((move for move, _ in item[1]), default=0) != WORSE, -item[0].regressions)
    )
    if not listed:
        return
    output.line()
    table(  # A slice has a line for each evaluator that moved in it.
        [
            Field("  Slice", "" if line else f"  {part.name}{'' if part.kind == 'category' else ' (tag)'}"),
            number("Cases", "" if line else part.cases),
            number("Regressed", "" if line else part.regressions),
            number("Improved", "" if line else part.improvements),
            Field("More than noise", words),
        ]
        for part, made in listed[:_LISTED_SLICES]
        for line, words in enumerate([words for _, words in made] or [""])
    )
    if len(listed) > _LISTED_SLICES:
        output.line((f"  and {len(listed) - _LISTED_SLICES:,} more that moved; --json has all", FAINT))


def _slice_moves(part: Slice, evaluators: dict[str, EvaluatorComparison]) -> list[tuple[int, Part]]:
    made: list[tuple[int, Part]] = []
    for found in part.evaluators:
        move, figure = moves.clearest(evaluators[found.name], found.stats)
        if move:
            metric = next(metric for metric in METRICS if metric.field == figure)
            change = metric.change(getattr(found.stats, figure).delta) + metric.unit
            remark = f" ({NO_DIRECTION})" * (move == UNDIRECTED)
            made.append((move, output.text(_MARKS[move], f" {found.name} {change}", (remark, FAINT))))
    return sorted(made, key=lambda item: item[0])
