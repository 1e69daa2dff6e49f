"""A figure in a check's time range, beside the equally long range before it.

A CUSUM is slow to fire on a small fall or a young reference. This plain comparison keeps a check from
calling such a range well.
"""

import math
from dataclasses import dataclass, field

from signaldb_core.monitors.cusum import Stretch
from signaldb_core.records.arrays import Floats, Ints
from signaldb_core.scoring.scales import Scale

_LEAST_TRACES, _STANDARD_ERRORS = 30, 1.9


@dataclass(slots=True)
class ValueSums:
    """Of some traces' values."""

    traces: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, values: Floats) -> None:
        self.traces += len(values)
        self.total += float(values.sum())
        self.squares += float((values**2).sum())

    @property
    def figure(self) -> float | None:
        return self.total / self.traces if self.traces else None

    @property
    def variance(self) -> float:
        return max(self.squares - self.total**2 / self.traces, 0.0) / (self.traces - 1)


@dataclass(slots=True)
class WindowFigures:
    """One chart's traces. Only `current` has those from before a level was last accepted."""

    current: ValueSums = field(default_factory=ValueSums)
    unaccepted: ValueSums = field(default_factory=ValueSums)
    previous: ValueSums = field(default_factory=ValueSums)
    span: float = 1.0  # From the best value to the worst.

    def add(self, time_ns: Ints, values: Floats, ends: Scale, window: tuple[int, int], start_ns: int) -> None:
        (first_ns, last_ns), self.span = window, ends[1] - ends[0]
        inside, counts = (time_ns >= first_ns) & (time_ns <= last_ns), time_ns > start_ns
        self.current.add(values[inside])
        self.unaccepted.add(values[inside & counts])
        self.previous.add(values[(time_ns >= previous_start(window)) & (time_ns < first_ns) & counts])

    def worse_than(self, reference: Stretch, min_change: float) -> float | None:
        """The figure of the range before, or else the reference, if this range's is clearly worse."""
        now, before = self.unaccepted, self.previous
        if now.traces < _LEAST_TRACES:
            return None
        for other in (before, reference):
            if other.traces >= _LEAST_TRACES:
                variance = before.variance if other is before else now.variance
                error = math.sqrt(now.variance / now.traces + variance / other.traces) / abs(self.span)
                change = (now.total / now.traces - other.total / other.traces) / self.span
                if change >= max(min_change - 1e-9, _STANDARD_ERRORS * error):
                    return other.figure
        return None


def previous_start(window: tuple[int, int]) -> int:
    return max(2 * window[0] - window[1], 0)
