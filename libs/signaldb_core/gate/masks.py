"""Drops that the usual tests cannot see: behind lost trials, a few wild scores or a changed direction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from signaldb_core import advice, paired, statistics
from signaldb_core.advice import counted
from signaldb_core.compare import RunPair
from signaldb_core.gate.drops import Drop, describe, find_drops, is_significant_drop
from signaldb_core.gate.reasons import reason
from signaldb_core.gate.wholeness import LOST_REVIEW_P
from signaldb_core.losses import lost_as_failed
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.scales import Ruler

WILD_PERCENT = 5  # Of the scores, at each end.


def changed_directions(pair: RunPair) -> Iterator[Reason]:
    if turned := advice.turned_around(pair, unless_set=True):
        detail = (
            f"The runs sent different directions for {advice.listed(turned)}, so a drop could read as a "
            "gain. Set the direction in the policy, or with `signaldb-cli evals evaluators set`."
        )
        yield reason(pair, "inconclusive", "direction_changed", detail)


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
        suspect = drop.decision == "fail" or statistics.mcnemar(more, fewer) < LOST_REVIEW_P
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
    for test in pair.tests:
        index = pair.names.index(test.evaluator)
        guessed = pair.rules[index].scale_assumed and not test.ruler.is_unit
        if test.evaluator in blocked or not (guessed or test.ruler.stretch > 1):
            continue
        own = pair.cells_of[index]
        scores = np.array([pair.before.mean[own], pair.after.mean[own]])
        scores = scores[:, ~np.isnan(scores).any(axis=0)]
        ordered = np.sort(scores, axis=None)
        wild = max(len(ordered) * WILD_PERCENT // 100, 1)
        low, high = float(ordered[wild]), float(ordered[-1 - wild])
        if not low < high or np.ptp(test.ruler.shares(np.array([low, high]))) > 0.5:
            continue
        ruler = Ruler(low, high)
        tamed = replace(test, changes=ruler.changes(*np.clip(scores, low, high)), ruler=ruler, flips=False)
        tamed.p_adjusted = min(tamed.p_value * tamed.family, 1.0)
        if is_significant_drop(tamed, policy):
            detail = (
                f"{describe(tamed, policy)} with its scores held to {low:g} to {high:g}, where most lie. "
                f"A few, from {ordered[0]:g} to {ordered[-1]:g}, hide that. Check them, and set its scale."
            )
            yield reason(pair, "inconclusive", "wild_scores", detail, tamed.worst_cases(pair.deltas))
