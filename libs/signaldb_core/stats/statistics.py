"""Intervals and paired tests. The case is the unit, and no method draws random numbers.

Values are shares of their scale: 0 to 1, or -1 to 1 for a change. Intervals are 95%, and p-values are
two-sided. SciPy is slow to load, so it is imported on first use.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from signaldb_core.models.runs import Interval
from signaldb_core.records.arrays import Floats, Ints

POWER = 0.8
MAX_SIGN_FLIPS = 20  # With more moved cases than this, t is close enough.
MAX_K = 20

_Z = 1.959963984540054


def wilson(rate: float, cases: float) -> Interval:
    pull = _Z**2 / cases
    centre = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return min(max(centre - reach, 0.0), rate), max(min(centre + reach, 1.0), rate)


def effective_cases(trials: Ints) -> float:
    """How many equal cases a figure that pools these cases' trials is worth. Never more than there are."""
    return float(trials.sum()) ** 2 / float((trials**2).sum())


def padded_variance(values: Floats, low: float) -> float:
    """The variance with one more case at `low` and one at 1.

    A small sample of skewed scores often lacks the rare extreme, and would otherwise look too certain.
    """
    return float(np.append(values, (low, 1.0)).var(ddof=1))


def t_interval(centre: float, variance: float, cases: float, low: float) -> Interval:
    from scipy.special import stdtrit

    reach = float(stdtrit(max(cases - 1, 1), 0.975)) * math.sqrt(variance / cases)
    return max(centre - reach, low), min(centre + reach, 1.0)


def pass_hat_k(passes: Ints, trials: Ints) -> dict[str, float]:
    """The chance that k trials of a case all pass, averaged over the cases that have k trials."""
    chance, figures = np.ones(len(trials)), {}
    for drawn in range(min(int(trials.max()), MAX_K)):
        enough = trials > drawn
        passes, trials, chance = passes[enough], trials[enough], chance[enough]
        chance = chance * np.maximum(passes - drawn, 0) / (trials - drawn)
        figures[str(drawn + 1)] = float(chance.mean())
    return figures


def mcnemar(down: int, up: int, *, mid_p: bool = True) -> float:
    """The p-value for cases that flipped down and up. A mid-p counts the outcome that was seen by half."""
    from scipy.special import bdtr

    if down == up:
        return 1.0
    fewer, flips = min(down, up), down + up
    if not mid_p:
        return min(2 * float(bdtr(fewer, flips, 0.5)), 1.0)
    return float(bdtr(fewer, flips, 0.5) + (bdtr(fewer - 1, flips, 0.5) if fewer else 0.0))


@lru_cache(maxsize=4096)  # Slices and 0/1 means ask for the same counts again and again.
def binomial_tail(found: int, tries: int, chance: float) -> float:
    """The chance of at least `found` successes."""
    from scipy.special import bdtrc

    return float(bdtrc(found - 1, tries, chance))


def tango(down: int, up: int, cases: int) -> Interval:
    """The score interval for a change of a rate over paired cases (Tango, 1998)."""

    def fits(change: float) -> bool:
        linear = (2 * cases - up + down) * change - up - down
        spread = change * (1 - change)
        likeliest_down = (math.sqrt(abs(linear**2 + 8 * cases * down * spread)) - linear) / (4 * cases)
        return (up - down - cases * change) ** 2 <= _Z**2 * cases * (2 * likeliest_down + spread)

    seen = (up - down) / cases
    return _edge(fits, seen, -1.0), _edge(fits, seen, 1.0)


def paired_t(changes: Floats) -> float:
    from scipy.special import stdtr

    largest = float(np.abs(changes).max())
    if not largest or len(changes) < 2:
        return 1.0
    changes = changes / largest  # Tiny changes would vanish when squared.
    error = math.sqrt(float(changes.var(ddof=1)) / len(changes))
    return float(2 * stdtr(len(changes) - 1, -abs(float(changes.mean())) / error)) if error else 0.0


def sign_flip(moves: Floats) -> float:
    """The share of all ways to sign the moves whose sum is at least as far from zero."""
    reach = abs(float(moves.sum())) - 1e-9 * float(np.abs(moves).sum())  # Ties must survive rounding.
    if reach <= 0:
        return 1.0
    left, right = _signed_sums(moves[::2]), np.sort(_signed_sums(moves[1::2]))
    as_far = int((len(right) - np.searchsorted(right, reach - left)).sum())
    return 2 * as_far / (len(left) * len(right))


def _signed_sums(moves: Floats) -> Floats:
    sums = np.zeros(1)
    for move in moves:
        sums = np.concatenate((sums + move, sums - move))
    return sums


def paired_p(changes: Floats) -> float:
    moves = changes[changes != 0]
    return sign_flip(moves) if len(moves) <= MAX_SIGN_FLIPS else paired_t(changes)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false alarm among them stays within the level."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, p_values[index] * (len(p_values) - rank))
        adjusted[index] = min(floor, 1.0)
    return adjusted


def concentration(found: int, size: int, marked: int, cases: int) -> float:
    """The chance that `size` cases drawn at random hold at least `found` of the `marked` ones."""
    from scipy.special import gammaln

    def log_ways(total: int, chosen: Ints) -> Floats:
        return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))

    held = np.arange(found, min(size, marked) + 1)
    ways = log_ways(marked, held) + log_ways(cases - marked, size - held) - log_ways(cases, np.array([size]))
    return min(float(np.exp(ways).sum()), 1.0)


def _normal_quantiles(alpha: float) -> tuple[float, float]:
    from scipy.special import ndtri

    return -float(ndtri(alpha / 2)), float(ndtri(POWER))


def cases_needed(variance: float, effect: float, alpha: float) -> int:
    """How many paired cases find `effect` with 80% power (Miller, 2024)."""
    return math.ceil(min(variance * (sum(_normal_quantiles(alpha)) / effect) ** 2, 1e12))


def detectable_shift(variance: float, cases: int, alpha: float) -> float | None:
    """The smallest change of a mean that is found with 80% power; None if the scale holds none."""
    from scipy.special import stdtrit

    if 2.0 ** (1 - cases) >= alpha:  # Not even all cases moving one way would do.
        return None
    shift = float(stdtrit(cases - 1, POWER) - stdtrit(cases - 1, alpha / 2)) * math.sqrt(variance / cases)
    return shift if shift <= 1 else None


@lru_cache(maxsize=4096)
def detectable_flips(flips: int, cases: int, alpha: float) -> float | None:
    """Likewise for a rate, where the drop's own flips add to those already seen."""
    level, power = _normal_quantiles(alpha)

    def is_found(drop: float) -> bool:
        flipping = min(flips / cases + drop, 1.0)
        return drop * math.sqrt(cases) >= level * math.sqrt(flipping) + power * math.sqrt(flipping - drop**2)

    return _edge(is_found, 1.0, 0.0) if mcnemar(cases, 0) < alpha and is_found(1.0) else None


def _edge(holds: Callable[[float], bool], inside: float, outside: float) -> float:
    """Where `holds` stops being true, by bisection."""
    for _ in range(40):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if holds(middle) else (inside, middle)
    return inside
