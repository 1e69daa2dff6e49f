"""Drops that the usual tests cannot see: spread over evaluators, or behind lost trials or wild scores."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from signaldb_core.compare import paired
from signaldb_core.compare.losses import lost_as_failed
from signaldb_core.compare.paired import PairedTest
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.assumptions import mirrored, rests_on_direction
from signaldb_core.gate.drops import Drop, describe, find_drops
from signaldb_core.gate.reasons import REVIEW_OWN_P, p_is, reason
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.records.arrays import Floats
from signaldb_core.scoring.scales import WidenedScale
from signaldb_core.stats import statistics

WILD_PERCENT = 5  # Of the scores, at each end.


def broad_drop(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    """Ten evaluators that each break four other cases break forty, though none of them is significant."""
    gains, fallen = np.zeros(len(pair.cases)), set()
    tests = [test for test in pair.tests if test.sign and not rests_on_direction(pair, test)]
    for test in {test.evaluator: test for test in reversed(tests)}.values():  # The pass rate, if it has one.
        gains[test.cases] += test.sign * test.changes
        fallen |= {test.evaluator} if test.drop > 0 else set()
    gains = gains[pair.shared].round(12)
    if len(fallen) < 2 or round(-float(gains.mean()), 12) < policy.min_effect:
        return
    # It is one more chance of a false alarm, so it gets a small share of the level.
    if (p_value := statistics.paired_p(gains)) < policy.alpha / 5:
        detail = (
            f"Over all evaluators together, {counted(int((gains < 0).sum()), 'case')} got worse and "
            f"{int((gains > 0).sum()):,} better ({p_is(p_value)}), through {listed(sorted(fallen))}."
        )
        cases = np.flatnonzero(pair.shared)[np.argsort(gains, kind="stable")[: int((gains < 0).sum())]]
        yield reason(
            pair, "fail" if p_value < policy.alpha / 50 else "inconclusive", "broad_drop", detail, cases
        )


def drops_behind_losses(pair: RunPair, policy: Policy, seen: list[Drop]) -> Iterator[Reason]:
    """A candidate must not pass by losing the trials that would have failed it.

    The baseline's losses count as failures too, so that a judge that is as flaky as ever blocks nothing.
    """
    if (found := lost_as_failed(pair)) is None:
        return
    worst, rise = found
    blocked = {drop.test.evaluator for drop in seen}
    tests = paired.overall_tests(worst)
    for drop in find_drops(policy, tests, paired.slice_tests(worst, tests)):
        test = drop.test
        own = pair.cells_of[pair.names.index(test.evaluator)]
        tested = pair.among(test.cases)[pair.case[own]]
        more, fewer = (int((sign * rise[own][tested] > 0).sum()) for sign in (1, -1))
        # A timeout or two may well tip a figure into review, which would block too many unchanged runs.
        suspect = drop.decision == "fail" or statistics.mcnemar(more, fewer) < REVIEW_OWN_P
        if test.evaluator not in blocked and rise[own][tested].sum() > 0 and suspect:
            cases = pair.case[own][tested & (rise[own] > 0)]
            detail = (
                f"{describe(test, policy, drop.place)}, if the trials of {counted(len(cases), 'case')} that "
                "were lost to errors, crashes or missing results count as failures. Run those cases again."
            )
            yield reason(pair, "inconclusive", "lost_cases", detail, cases)
            return


def drops_behind_wild_scores(pair: RunPair, policy: Policy, seen: list[Drop]) -> Iterator[Reason]:
    """One score of 999 among those from 1 to 5 would outweigh any fall, and make it a sliver of the scale."""
    blocked = {drop.test.evaluator for drop in seen}
    for test in (*pair.tests, *mirrored(pair, pair.tests)):
        index = pair.names.index(test.evaluator)
        guessed = pair.rules[index].scale_assumed and not test.scale.is_unit
        if test.evaluator in blocked or not test.sign or not (guessed or test.scale.stretch > 1):
            continue
        own = pair.cells_of[index]
        scores = np.array([pair.before.mean[own], pair.after.mean[own]])
        scores = scores[:, ~np.isnan(scores).any(axis=0)]
        for scale in _usual_ranges(scores, test.scale):
            changes = scale.changes(*np.clip(scores, scale.low, scale.high))
            if drop := _drop_of(pair, policy, replace(test, changes=changes, scale=scale, flips=False)):
                detail = (
                    f"{describe(drop.test, policy, drop.place)} with its scores held to {scale.low:g} to "
                    f"{scale.high:g}, where most lie. A few, from {scores.min():g} to {scores.max():g}, hide "
                    "that. Check them, and set its scale."
                )
                yield reason(pair, "inconclusive", "wild_scores", detail, drop.test.worst_cases(pair.deltas))
                blocked.add(test.evaluator)
                break


def _usual_ranges(scores: Floats, scale: WidenedScale) -> Iterator[WidenedScale]:
    """The scores' range without ever more of the outermost, each time that this at least halves it."""
    ordered = np.sort(scores, axis=None)
    most = max(len(ordered) * WILD_PERCENT // 100, 1)
    steps = sorted({0, most, *(2**power for power in range(most.bit_length()))})
    for below, above in sorted(product(steps, steps), key=sum):
        low, high = float(ordered[below]), float(ordered[-1 - above])
        inside = scale.low <= low < high <= scale.high
        if inside and np.ptp(scale.shares(np.array([low, high]))) <= 0.5:
            yield (scale := WidenedScale(low, high))


def _drop_of(pair: RunPair, policy: Policy, whole: PairedTest) -> Drop | None:
    """A drop that the test finds overall or in a slice, allowing for as many tests as the gate makes."""
    slices = {
        key: [replace(part, family=test.family)]
        for key, tests in pair.slice_tests.items()
        for test in tests
        if (test.evaluator, test.metric) == (whole.evaluator, whole.metric)
        for part in [whole.within(pair.among(test.cases))]
    }
    for test in (whole, *(part for [part] in slices.values())):
        test.p_adjusted = min(test.p_value * test.family, 1.0)
    return next((drop for drop in find_drops(policy, [whole], slices) if drop.gate != "review_drop"), None)
