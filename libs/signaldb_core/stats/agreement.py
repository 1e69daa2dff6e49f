"""A judge against people: how well they agree, and what people would say of a whole run.

The corrected figures are stratified prediction-powered inference (arXiv:2405.06034). Their intervals are
95%, and come from seeded draws, so the same reviews always give the same digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from signaldb_core.models.runs import Interval
from signaldb_core.records.arrays import Floats, Ints

DRAWS = 10_000
VERDICTS = (0, 1)  # Fail and pass.
CHANGES = (-1, 0, 1)  # Of a case's verdict, from the baseline to the candidate.

_FEW = 3


def confusion(judge: ArrayLike, people: ArrayLike, grades: int = 2) -> Ints:
    """Counts, with a row for each of the judge's grades from 0, and a column for each of people's."""
    cells = np.asarray(judge, dtype=np.int64) * grades + np.asarray(people, dtype=np.int64)
    return np.bincount(cells, minlength=grades**2).reshape(grades, grades)


def agreement(table: Ints) -> float | None:
    return int(table.trace()) / int(table.sum()) if table.any() else None


def kappa(table: Ints) -> float | None:
    """Cohen's. None where both sides only ever gave one and the same grade, as chance would agree too."""
    total, by_chance = int(table.sum()), int(table.sum(axis=0) @ table.sum(axis=1))
    room = total**2 - by_chance
    return (total * int(table.trace()) - by_chance) / room if room else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Stratum:
    """The answers to which the judge gave one value, and what people said of those drawn from them."""

    size: int
    reviewed: tuple[int, ...]  # How many people gave each value.
    skipped: int = 0
    # What one review is worth: under 1 where several are trials of the same case.
    worth: float = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """A random sample, with a stratum for each of the `values`."""

    values: tuple[int, ...]
    strata: tuple[Stratum, ...]
    cases: float  # How many independent cases all of the strata's answers are worth.

    @property
    def reviewed(self) -> int:
        return sum(sum(each.reviewed) for each in self.strata)

    @property
    def skipped(self) -> int:
        return sum(each.skipped for each in self.strata)

    @property
    def shares(self) -> Floats:
        sizes = np.array([each.size for each in self.strata], dtype=np.float64)
        return sizes / float(sizes.sum())

    @property
    def by_judge(self) -> float:
        return float(self.shares @ self.values)

    @property
    def by_people(self) -> float:
        """In a stratum without a review, the judge's word stands."""
        means = [
            np.average(self.values, weights=each.reviewed) if any(each.reviewed) else value
            for value, each in zip(self.values, self.strata, strict=True)
        ]
        return float(self.shares @ means)


class Estimate(NamedTuple):
    """What people would say, and its interval."""

    value: float
    interval: Interval


@lru_cache(maxsize=1024)
def corrected(sample: Sample, draws: int = DRAWS) -> Estimate:
    """The mean of people's values: a pass rate, or its change."""
    return _estimate(sample.by_people, *_posterior(sample, np.random.default_rng(0), draws))


@lru_cache(maxsize=1024)
def corrected_apart(baseline: Sample, candidate: Sample, draws: int = DRAWS) -> Estimate:
    """The change between two pass rates whose samples were drawn apart. A paired sample needs far fewer."""
    random = np.random.default_rng(0)
    (old_low, old_high), (low, high) = (_posterior(each, random, draws) for each in (baseline, candidate))
    return _estimate(candidate.by_people - baseline.by_people, low - old_high, high - old_low)


def _estimate(value: float, lows: Floats, highs: Floats) -> Estimate:
    low, high = float(np.quantile(lows, 0.025)), float(np.quantile(highs, 0.975))
    return Estimate(value, (min(low, value), max(high, value)))


def _posterior(sample: Sample, random: np.random.Generator, draws: int) -> tuple[Floats, Floats]:
    """Draws of the mean, with each skipped answer at the lowest value, and again at the highest.

    People skip what is hard to judge, which need not be like the rest.
    """
    prior, values = 1 / len(sample.values), np.array(sample.values, dtype=np.float64)
    shares = random.dirichlet(sample.shares * sample.cases + prior, draws)
    lows, highs = np.zeros(draws), np.zeros(draws)
    for share, each in zip(shares.T, sample.strata, strict=True):
        counts = np.array(each.reviewed) * each.worth
        # The strata's priors add up. Beside so few reviews of a verdict, they would pull a rate near 1 down.
        rare = (counts < _FEW) & (sample.values == VERDICTS)
        weights = random.gamma(counts + prior * ~rare, size=(draws, len(values)))
        unknown = random.gamma(each.skipped * each.worth + prior * rare.sum(), size=draws)
        known, total = weights @ values, weights.sum(axis=1) + unknown
        lows += share * (known + unknown * values[0]) / total
        highs += share * (known + unknown * values[-1]) / total
    return lows, highs


def allocate(sizes: Sequence[int], sample: int) -> list[int]:
    """How many to draw from each stratum: by its share, but enough of a rare one to say something of it."""
    floor = max(min(sample // (2 * len(sizes)), 10), 1)
    drawn = [0] * len(sizes)

    def lack(at: int) -> tuple[bool, bool, float]:
        return drawn[at] < sizes[at], drawn[at] < floor, sizes[at] / (drawn[at] + 0.5)

    for _ in range(min(sample, sum(sizes))):
        drawn[max(range(len(sizes)), key=lack)] += 1
    return drawn
