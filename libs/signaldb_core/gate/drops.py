"""Whether quality fell by more than noise, overall or in a slice."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from signaldb_core.compare.alignment import SliceKey
from signaldb_core.compare.paired import PairedTest
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.reasons import REVIEW_OWN_P, p_is, reason
from signaldb_core.models.gate import Decision, Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.stats import statistics

REVIEW_P = 0.3
CLEAR_DROP, LARGE_DROP = 0.10, 0.25
COLLAPSED_CASES = 3


@dataclass(frozen=True, slots=True)
class Drop:
    """A fall in one figure that keeps the candidate from passing. `place` names its slice, if any."""

    test: PairedTest
    decision: Decision
    gate: str
    detail: str
    place: str = ""


def find_drops(
    policy: Policy, tests: list[PairedTest], slices: Mapping[SliceKey, list[PairedTest]]
) -> list[Drop]:
    """The overall drops first."""
    whole = {(test.evaluator, test.metric): test for test in tests}
    moved = sum(bool(test.sign and not test.repeats_pass_rate and test.changes.any()) for test in tests)
    found = [_overall(policy, test, moved) for test in tests]
    found += [
        _in_slice(policy, test, whole[test.evaluator, test.metric], f"the {kind} {name}")
        for (kind, name), own in slices.items()
        for test in own
    ]
    return [drop for drop in found if drop]


def drop_reasons(pair: RunPair, drops: list[Drop]) -> Iterator[Reason]:
    said = set()
    found: dict[tuple[str, str, Decision], list[Drop]] = {}
    for drop in drops:
        test = drop.test
        if drop.place:
            # Categories and tags overlap, so one fault shows in many: an evaluator gets one reason for all.
            found.setdefault((test.evaluator, drop.gate, drop.decision), []).append(drop)
        elif not (test.repeats_pass_rate and (test.evaluator, drop.decision) in said):
            # A 0/1 score's mean would only say again what its pass rate has said.
            said.add((test.evaluator, drop.decision))
            yield _as_reason(pair, [drop])
    for key in sorted(found):
        yield _as_reason(pair, sorted(found[key], key=_clearest_first))


def doubtful_slices(pair: RunPair) -> list[str]:
    """Slices in which at least half the cases fell sharply, the hardest hit first. For a gate that passes."""
    found: dict[str, tuple[int, int, str]] = {}
    for (kind, name), tests in pair.slice_tests.items():
        for test in tests:
            fallen, place = _fallen(test), f"the {kind} {name}"
            if test.drop > LARGE_DROP and 2 * fallen >= max(len(test.cases), 4):
                fall = fallen, len(test.cases), test.evaluator
                found[place] = max(found.get(place, fall), fall)
    return [
        f"{place} ({fallen:,} of {cases:,} by {evaluator})"
        for place, (fallen, cases, evaluator) in sorted(found.items(), key=lambda each: -each[1][0])
    ]


def _clearest_first(drop: Drop) -> tuple[bool, bool, float, float]:
    test = drop.test
    return test.metric != "pass_rate", not drop.place.startswith("the category"), test.p_value, -test.drop


def _as_reason(pair: RunPair, found: list[Drop]) -> Reason:
    first = found[0]
    others = [place for place in dict.fromkeys(drop.place for drop in found) if place != first.place]
    detail = first.detail + (f" It also got worse in {listed(others)}." if others else "")
    cases = np.concatenate([drop.test.worst_cases(pair.deltas) for drop in found])
    once = np.sort(np.unique(cases, return_index=True)[1])
    return reason(pair, first.decision, first.gate, detail, cases[once])


def is_significant_drop(test: PairedTest, policy: Policy) -> bool:
    return test.drop > 0 and test.drop >= policy.min_effect and test.p_adjusted < policy.alpha


def _overall(policy: Policy, test: PairedTest, moved: int) -> Drop | None:
    if is_significant_drop(test, policy):
        return Drop(test, "fail", "significant_drop", f"{describe(test, policy)}.")
    # A figure in which no case moved had no chance of a false alarm, so it does not dilute the others.
    suspect = min(test.p_adjusted, test.p_value * max(moved, 1)) < REVIEW_P
    # By the mid-p, this alone would hold up over a quarter of unchanged runs with five noisy evaluators.
    suspect |= test.drop >= CLEAR_DROP and test.exact_p < REVIEW_OWN_P
    if test.drop > LARGE_DROP or (test.drop > policy.review_drop and suspect):
        if test.p_adjusted < policy.alpha:
            doubt = "That is less than min_effect, but large enough to review."
        else:
            doubt = f"That may be noise: about {test.cases_to_settle(policy.alpha):,} cases would settle it."
        detail = f"{describe(test, policy)}. {doubt}"
        return Drop(test, "inconclusive", "review_drop", detail)
    return None


def _in_slice(policy: Policy, test: PairedTest, whole: PairedTest, place: str) -> Drop | None:
    if len(test.cases) == len(whole.cases):
        return None  # The overall test again.
    if is_significant_drop(test, policy):
        # At the full level, slices and the overall tests together would fail one unchanged run in twenty.
        sure = test.p_adjusted < policy.alpha / 2
        detail = describe(test, policy, place) + ("." if sure else ". Among slices, that may be chance.")
        return Drop(test, "fail" if sure else "inconclusive", "slice_drop", detail, place)
    # A handful of cases can never be significant among many slices, even if all of them break. What gives
    # such a collapse away is that the run's falls gather in one slice.
    if test.drop > LARGE_DROP and (fallen := _fallen(test)) >= COLLAPSED_CASES:
        everywhere, others = _fallen(whole), len(whole.cases) - len(test.cases)
        chance = statistics.concentration(fallen, len(test.cases), everywhere, len(whole.cases))
        if chance * test.family < policy.alpha:
            detail = (
                f"{describe(test, policy, place)}. It has too few cases to be sure, but {fallen:,} of them "
                f"fell sharply, against {everywhere - fallen:,} of the other {others:,}."
            )
            return Drop(test, "inconclusive", "slice_collapse", detail, place)
    return None


def _fallen(test: PairedTest) -> int:
    return int((test.sign * test.changes < -LARGE_DROP / test.scale.stretch).sum())


def _size(test: PairedTest, change: float, sign: str = "") -> str:
    if not change:
        return "0"
    return f"{change * 100:{sign}.1f}" if test.metric == "pass_rate" else f"{change:{sign}.3g}"


def describe(test: PairedTest, policy: Policy, place: str = "") -> str:
    stats = test.stats(policy.alpha)
    figure, unit = ("pass rate", " points") if test.metric == "pass_rate" else ("mean", "")
    low, high = stats.interval
    interval = f"95% interval {_size(test, low, '+')} to {_size(test, high, '+')}, "
    return (
        f"The {figure} of {test.evaluator} {'fell' if stats.delta < 0 else 'rose'} by "
        f"{_size(test, abs(stats.delta))}{unit} on {counted(stats.cases, 'case')}{place and ' in '}{place} "
        f"({interval}adjusted {p_is(stats.p_adjusted)})"
    )
