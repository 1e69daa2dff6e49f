"""Which traits of the regressed cases are causes.

A trait must pass two tests. It must *separate*: regressed cases have it more often than the rest. And it
must be *one-sided*: more cases regress with it than would if the runs changed places. A flaky tool or a
flaky category passes the first test on an unchanged agent, but helps as many cases as it hurts.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from signaldb_core.changes.traits import SharedTrait, Trait
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.models.changes import MIN_CASES, CauseKind
from signaldb_core.records.arrays import Flags
from signaldb_core.stats import statistics

MAX_CAUSES = 5
# The chance of any false cause, and the part of it that goes to phrases, which are many.
ALPHA, PHRASES_SHARE = 0.05, 0.2

_KINDS = get_args(CauseKind)
# Cases with a cause regress at least this many times as often as those without.
_MIN_RISK_RATIO = 2
# A trait that is nearer the root comes first if it has this share of the best one's cases.
_SAME_CASES = 2 / 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Found:
    """A cause, with all of its cases."""

    id: str
    kind: CauseKind
    finding: SharedTrait
    p_adjusted: float
    explains: int  # Its cases that no cause found before it has.


class _Passed(NamedTuple):
    trait: Trait
    p_adjusted: float
    fit: float  # From 0 to 1: how nearly the trait's cases are the regressed ones.


def find_causes(
    pair: RunPair, traits: Iterable[Trait], phrases: Callable[[Flags], Iterable[Trait]]
) -> list[Found]:
    """The most telling first. `phrases` gives those of the cases that the other causes leave unexplained."""
    chance, unexplained = _chance_of_falling(pair), ~pair.among([])
    causes = _choose(_distinct(traits), 1 - PHRASES_SHARE, chance, unexplained)
    for found in _choose(list(phrases(unexplained)), PHRASES_SHARE, chance, unexplained):
        smaller = (at for at, each in enumerate(causes) if each.explains < found.explains)
        causes.insert(next(smaller, len(causes)), found)
    return causes[:MAX_CAUSES]


def _choose(traits: Sequence[Trait], share: float, chance: float, unexplained: Flags) -> list[Found]:
    """Takes each one's cases out of `unexplained`. The next must hold for the rest, or be a closer slice."""
    factor = _family_size(traits, chance, ALPHA * share) / share
    left = passed = [each for trait in traits if (each := _test(trait, unexplained, chance, factor))]
    causes: list[Found] = []
    best_fit = 0.0
    while left and len(causes) < MAX_CAUSES:
        trait, p_adjusted, fit = _most_telling(left)
        finding = trait.describe(trait.cases[trait.regressed[trait.cases]])
        causes.append(
            Found(
                id=f"{trait.kind}-{hashlib.blake2b(trait.key.encode(), digest_size=5).hexdigest()}",
                kind=trait.kind,
                finding=finding,
                p_adjusted=p_adjusted,
                explains=int(unexplained[finding.cases].sum()),
            )
        )
        for cases in (trait.cases, trait.mirrored, finding.cases):
            unexplained[cases] = False
        passed, best_fit = [each for each in passed if each.trait is not trait], max(best_fit, fit)
        left = [
            each
            for each in passed
            if (each.fit > best_fit and each.trait.kind in ("category", "tag"))
            or _test(each.trait, unexplained, chance, factor)
        ]
    return causes


def _chance_of_falling(pair: RunPair) -> float:
    """The most that a flaky case which moved can be likely to have fallen. More trials meet more failures."""
    old, new = (
        float(np.median(np.bincount(side.run.rows.trial_case))) if side.run.rows.trials else 1.0
        for side in (pair.before, pair.after)
    )
    return max(old, new) / (old + new)


def _distinct(traits: Iterable[Trait]) -> list[Trait]:
    """Traits of the same cases are one test."""
    found: dict[tuple[bytes, bytes], Trait] = {}
    for trait in sorted(traits, key=lambda each: _KINDS.index(each.kind)):
        found.setdefault((trait.cases.tobytes(), trait.mirrored.tobytes()), trait)
    return list(found.values())


def _family_size(traits: Sequence[Trait], chance: float, alpha: float) -> int:
    """Tarone's correction: Bonferroni's, without the traits that have too few cases ever to pass."""
    moved = (int(each.regressed[each.cases].sum()) + len(each.mirrored) for each in traits)
    least = sorted(chance**count for count in moved)
    return next((size for size in range(1, len(least)) if least[size] > alpha / size), len(least) or 1)


def _test(trait: Trait, counted: Flags, chance: float, factor: float) -> _Passed | None:
    cases = trait.cases[counted[trait.cases]]
    fell, rose = int(trait.regressed[cases].sum()), int(counted[trait.mirrored].sum())
    if fell < MIN_CASES or (p_value := statistics.binomial_tail(fell, fell + rose, chance)) * factor > ALPHA:
        return None
    regressed, rest = int((trait.regressed & counted).sum()), int((trait.rest & counted).sum())
    held = int(trait.rest[cases].sum())
    # If every case regressed, only the baseline is left to compare with: most of them must have it newly.
    if rest or 2 * fell <= regressed or _KINDS.index(trait.kind) >= _KINDS.index("new_cases"):
        if trait.kind == "explanation":  # Its rest are a sample of failures, which gives no risk.
            stands_out = fell * rest >= _MIN_RISK_RATIO * held * regressed
        else:
            without = regressed + rest - fell - held
            stands_out = fell * without >= _MIN_RISK_RATIO * (regressed - fell) * (fell + held)
        if not stands_out:
            return None
        p_value = max(p_value, statistics.concentration(fell, fell + held, regressed, regressed + rest))
    if p_value * factor > ALPHA:
        return None
    return _Passed(trait, p_value * factor, 2 * (fell - rose) / (regressed + fell + held))


def _most_telling(passed: Sequence[_Passed]) -> _Passed:
    best = max(passed, key=lambda each: each.fit).trait
    own = np.zeros_like(best.regressed)
    own[best.cases] = best.regressed[best.cases]
    alike = (each for each in passed if own[each.trait.cases].sum() >= _SAME_CASES * own.sum())
    return min(alike, key=lambda each: (_depth(each.trait.kind), -each.fit))


def _depth(kind: CauseKind) -> int:
    return _KINDS.index("category" if kind == "tag" else kind)
