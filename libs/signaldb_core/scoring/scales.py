"""Scores as shares of their scale, so that the statistics neither overflow nor depend on units."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Floats

Scale = tuple[float, float]


def assumed_scale(seen: Scale | None) -> Scale:
    """0 to 1 if the scores fit, else their range."""
    if seen is None or 0 <= seen[0] <= seen[1] <= 1:
        return 0.0, 1.0
    low, high = seen
    return seen if low < high else (min(low, 0.0), max(high, 0.0))


@dataclass(frozen=True, slots=True)
class WidenedScale:
    """A scale, widened to hold any score that lies outside it."""

    low: float = 0.0
    high: float = 1.0
    stretch: float = 1.0  # How many times as wide as the scale it is.

    @classmethod
    def covering(cls, scale: Scale, *scores: Floats) -> Self:
        low = min(scale[0], *(float(each.min()) for each in scores))
        high = max(scale[1], *(float(each.max()) for each in scores))
        if (low, high) == scale:
            return cls(low, high)
        return cls(low, high, arrays.finite(arrays.finite(high - low) / arrays.finite(scale[1] - scale[0])))

    @property
    def is_unit(self) -> bool:
        return (self.low, self.high) == (0, 1)

    @property
    def _shrink(self) -> float:
        return 0.5 if math.isinf(self.high - self.low) else 1.0

    @property
    def _width(self) -> float:
        return self.high * self._shrink - self.low * self._shrink

    def shares(self, scores: Floats) -> Floats:
        return (scores * self._shrink - self.low * self._shrink) / self._width

    def changes(self, before: Floats, after: Floats) -> Floats:
        change = after * self._shrink - before * self._shrink
        rounding = np.abs(change) <= 1e-12 * np.abs(before)  # Means of the same total may differ so.
        return np.where(rounding, 0.0, change / self._width)

    def score(self, share: float) -> float:
        return min(max((self.low * self._shrink + share * self._width) / self._shrink, self.low), self.high)

    def length(self, share: float) -> float:
        return arrays.finite(share * self._width / self._shrink)
