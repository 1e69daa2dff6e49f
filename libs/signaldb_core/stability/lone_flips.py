"""The test on history alone: does one run hold more than its share of the lone flips?

A lone flip is a case's only failure in all the runs, or its only pass. If nothing changed, each is as likely
to fall in one run as in another, however flaky its case is.
"""

import numpy as np

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.stability.counts import WORSE, CellTrials
from signaldb_core.stability.history import MIN_RUNS
from signaldb_core.stats.statistics import binomial_tail

MIN_CASES = 3
# Shares of `alpha` that the p-value must be under. So few flips seldom give a p just under a level, and
# the other conditions hold back more: the test as a whole errs about a quarter as often as `alpha` allows.
_LEVEL, _LEVEL_BESIDE_BASELINE = 0.8, 0.2
_BESIDE_BASELINE_P = 0.07  # Six lone flips of the candidate outweigh one of the baseline.
_NEW_AGENT_P, _NEW_AGENT_CASES = 0.05, 2


class LoneFlips:
    """Of some runs, by run and cell: first the one that is tested, then `needed` - 1 more that a cell needs.

    Crashes are left out: they come in bursts, when a provider has a bad minute.
    """

    def __init__(self, runs: CellTrials, case: Ints, way: int, needed: int) -> None:
        stayed, flipped = runs.toward(way, with_crashes=False)
        trials = stayed + flipped
        seen = trials > 0
        has_history = seen[:needed].all(axis=0) & (seen[needed:].sum(axis=0) >= MIN_RUNS)
        # The tested run's flip counts only if all its trials agree.
        is_lone = has_history & ((flipped > 0).sum(axis=0) == 1) & ~((flipped[0] > 0) & (stayed[0] > 0))
        self.cells: Flags = is_lone & (flipped[0] > 0)
        # A flip in a cell's oldest run may be from before a fix, so that run is no rival to the tested one.
        seen[len(seen) - 1 - seen[::-1].argmax(axis=0), np.arange(seen.shape[1])] = False
        trials = trials * seen
        lone = np.flatnonzero(is_lone & ((flipped > 0) & seen).any(axis=0))
        # A case counts once for a run, however many of its evaluators flip there.
        keys, key = arrays.group(case[lone] * len(seen) + (flipped[:, lone] > 0).argmax(axis=0))
        self.by_run = np.bincount(keys % len(seen), minlength=len(seen))
        chances = np.zeros(len(keys))
        share = np.maximum(1 / seen[:, lone].sum(axis=0), trials[0, lone] / trials[:, lone].sum(axis=0))
        np.maximum.at(chances, key, share)
        self.cases, self.expected = int(self.by_run[0]), float(chances.sum())

    @property
    def p_value(self) -> float:
        """Where the chances differ, the binomial with their mean has the heavier tail."""
        total = int(self.by_run.sum())
        return binomial_tail(self.cases, total, self.expected / total) if self.cases else 1.0

    def stands_out(self, alpha: float) -> bool:
        """Also beside the baseline, which may be the first run of an agent that is flakier than its past."""
        own, baseline = self.cases, int(self.by_run[1])
        if own < MIN_CASES or self.p_value >= alpha * (_LEVEL_BESIDE_BASELINE if baseline else _LEVEL):
            return False
        return not baseline or binomial_tail(own, own + baseline, 0.5) < _BESIDE_BASELINE_P


def is_new_agent(baseline_and_earlier: CellTrials, case: Ints) -> bool:
    """Whether the baseline itself broke cases, so that the runs before it say little about it."""
    flips = LoneFlips(baseline_and_earlier, case, WORSE, needed=1)
    return flips.cases >= _NEW_AGENT_CASES and flips.p_value < _NEW_AGENT_P


def broken_runs(baseline_and_earlier: CellTrials, case: Ints, alpha: float) -> Ints:
    """The earlier runs that this test would have failed, such as other branches'. Two in five at most."""
    by_run = LoneFlips(baseline_and_earlier, case, WORSE, needed=1).by_run
    baseline, earlier = int(by_run[0]), by_run[1:-1]
    order = np.argsort(-earlier, kind="stable")
    # From the most down, since two such runs would each hide the other.
    for runs in range(2 * len(earlier) // 5, 0, -1):
        own, others = int(earlier[order[runs - 1]]), baseline + int(earlier[order[runs:]].sum())
        chance = 1 / (len(earlier) - runs + 2)
        if own >= MIN_CASES and binomial_tail(own, own + others, chance) < alpha * _LEVEL:
            return order[:runs]
    return order[:0]
