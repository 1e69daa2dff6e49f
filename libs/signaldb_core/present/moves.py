"""How a comparison is read: which figures stand beside a change, and which changes are more than noise."""

import math
from typing import Literal

from signaldb_core.models.comparison import (
    CaseChange,
    Cell,
    EvaluatorChange,
    EvaluatorComparison,
    PairedStats,
    Stats,
    UsageChange,
)
from signaldb_core.models.overviews import AgentEvaluator
from signaldb_core.models.stability import StabilityCounts
from signaldb_core.present import formatting

Figure = Literal["pass_rate", "mean"]

# UNDIRECTED is more than noise, but nothing says whether it is for the better.
WORSE, BETTER, UNDIRECTED = -1, 1, 2
NO_DIRECTION = "direction not set"
CRASHES_COUNT = "A crash is a failed trial in a pass rate, and is left out of a mean."

# The p-value under which a rise in latency, tokens or cost is marked.
_CLEAR_RISE = 0.01


def values(found: EvaluatorComparison, figure: Figure) -> tuple[float | None, float | None]:
    """The baseline's and the candidate's. A pass rate is that of the trials, as its change is."""
    if figure == "mean":
        return found.baseline.mean, found.candidate.mean
    return found.baseline.trial_pass_rate, found.candidate.trial_pass_rate


def has_crashes(found: EvaluatorComparison) -> bool:
    return bool(found.baseline.task_errors or found.candidate.task_errors)


def in_doubt(found: EvaluatorComparison, figure: Figure) -> bool:
    """A pass rate needs no direction where labels or the harness gave its verdicts."""
    by_score = "direction" in (found.baseline.doubt, found.candidate.doubt)
    return found.direction_in_doubt and (figure == "mean" or by_score)


def _repeats_pass_rate(mean: float | None, pass_rate: float | None) -> bool:
    """As the mean of 0/1 scores does, whichever of the two passes."""
    if mean is None or pass_rate is None:
        return mean is None
    return any(math.isclose(mean, rate, abs_tol=1e-12) for rate in (pass_rate, 1 - pass_rate))


def misleads(found: EvaluatorComparison, figure: Figure) -> bool:
    """A pass rate that may be upside down, or a mean that is only the pass rate without its crashes."""
    if in_doubt(found, "pass_rate"):
        return figure == "pass_rate"
    repeats = all(_repeats_pass_rate(side.mean, side.pass_rate) for side in (found.baseline, found.candidate))
    return figure == "mean" and has_crashes(found) and repeats


def mean_misleads(found: AgentEvaluator) -> bool:
    """As `misleads`, for an overview's two periods."""
    periods = ((found.previous_mean, found.previous_pass_rate), (found.mean, found.pass_rate))
    crashed = bool(found.task_errors or found.previous_task_errors)
    return crashed and not found.pass_rate_in_doubt and all(_repeats_pass_rate(*each) for each in periods)


def move(found: EvaluatorComparison, figure: Figure, stats: Stats | None = None) -> int:
    """WORSE, BETTER, UNDIRECTED, or 0 for what may be noise. `stats` are a slice's, if not of all cases."""
    test: PairedStats | None = getattr(stats or found.stats, figure)
    if test is None or not test.significant or not test.delta or found.direction == "neutral":
        return 0
    if in_doubt(found, figure):
        return UNDIRECTED
    if misleads(found, figure):
        return 0
    return BETTER if (test.delta > 0) != (figure == "mean" and found.direction == "lower") else WORSE


def clearest(found: EvaluatorComparison, stats: Stats | None = None) -> tuple[int, Figure]:
    """The move that stands for an evaluator, and its figure: a worse one before any other."""
    order: list[Figure] = ["mean", "pass_rate"] if misleads(found, "pass_rate") else ["pass_rate", "mean"]
    made = [(move(found, figure, stats), figure) for figure in order]
    return min(made, key=lambda each: (not each[0], each[0]))


def clearly_rose(change: UsageChange) -> bool:
    return change.candidate > change.baseline and change.p_value < _CLEAR_RISE


def outcome_in_doubt(case: CaseChange) -> bool:
    """Whether a case regressed or improved only by evaluators whose direction is in doubt."""
    kinds = ("better",) if case.outcome == "improvement" else ("worse", "failing")
    return {each.direction_in_doubt for each in case.evaluators if each.change in kinds} == {True}


def only_unjudged(case: CaseChange) -> bool:
    """Whether a case counts as unchanged although an evaluator no longer judges it."""
    return case.outcome == "unchanged" and any(each.change == "unjudged" for each in case.evaluators)


def stability_words(case: CaseChange) -> str | None:
    return case.stability and f"{case.stability}: {case.record}"


def stability_tally(counts: StabilityCounts | None) -> str:
    """Of the regressions, such as `3 broken, 4 flaky`. Blank if none is known to be either."""
    if counts is None or not (counts.broken or counts.flaky):
        return ""
    kinds = {"broken": counts.broken, "flaky": counts.flaky, "unsure": counts.unsure}
    return ", ".join(f"{cases:,} {kind}" for kind, cases in kinds.items() if cases)


def scores_moved(change: EvaluatorChange) -> str:
    """A change whose direction is in doubt, without the verdicts that rest on it."""
    scores = (formatting.score(cell.mean) for cell in (change.baseline, change.candidate) if cell)
    return f"{' → '.join(scores)} ({NO_DIRECTION})"


def only_crashed(cell: Cell) -> bool:
    """Whether the agent crashed, and left no score and no passing trial."""
    return bool(cell.task_errors) and cell.mean is None and not cell.pass_rate


def cell_score(cell: Cell) -> str:
    """Blank without scores, and for a 0 or 1 that speaks only for the trials that did not crash."""
    return (
        "" if cell.mean is None or (cell.task_errors and cell.mean in (0, 1)) else formatting.score(cell.mean)
    )


def cell_remark(cell: Cell) -> str:
    """What a cell's verdict and score leave unsaid about its trials."""
    if only_crashed(cell):
        return formatting.count(cell.task_errors, "trial") if cell.task_errors > 1 else ""
    remarks = []
    if cell.pass_rate and cell.pass_rate < 1:
        remarks.append(f"{formatting.percent(cell.pass_rate)} of trials pass")
    if cell.task_errors:
        remarks.append(formatting.crashes(cell.task_errors))
    if cell.errors and (cell.verdict or cell.mean is not None):
        remarks.append(formatting.count(cell.errors, "error"))
    return ", ".join(remarks)
