"""Which of a comparison's changes are more than noise."""

from typing import Literal

from signaldb_core.models.base import Direction
from signaldb_core.models.comparison import PairedStats, Stats, UsageChange

Figure = Literal["pass_rate", "mean"]

WORSE, BETTER = -1, 1
# The p-value under which a rise in latency, tokens or cost is marked.
_CLEAR_RISE = 0.01


def move(stats: Stats, figure: Figure, direction: Direction) -> int:
    """WORSE, BETTER, or 0 for what may be noise."""
    test: PairedStats | None = getattr(stats, figure)
    if test is None or not test.significant or not test.delta or direction == "neutral":
        return 0
    return BETTER if (test.delta > 0) != (figure == "mean" and direction == "lower") else WORSE


def clearly_rose(change: UsageChange) -> bool:
    return change.candidate > change.baseline and change.p_value < _CLEAR_RISE
