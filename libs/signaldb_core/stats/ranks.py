"""Ranks with their uncertainty. A table has a row for each system and a column for each case, from 0 to 1."""

from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.stats import statistics

ALPHA = 0.05

_TIE = 1e-9  # Of a sum over cases.
_REMOVED = (0.02, 0.1, 0.2)
_DRAWS, _FEWEST_DRAWS = 10_000, 2_000
_COUNTS_IN_ALL, _COUNTS_AT_ONCE = 2_000_000, 500_000  # A draw has a count for each kind of case.


class PairTests(NamedTuple):
    """For each two systems, by row and column. NaN for those that were not tested."""

    p_value: Floats  # Two-sided.
    p_adjusted: Floats  # That the row is no better than the column.

    @property
    def better(self) -> Flags:
        return self.p_adjusted < ALPHA

    def and_also(self, other: Self) -> Self:
        """Only what both show. That holds its level if either's table is the true one."""
        return self._replace(p_adjusted=np.maximum(self.p_adjusted, other.p_adjusted))

    def rank_intervals(self) -> tuple[Ints, Ints]:
        """They hold together unless one of the tests errs (Mogstad, Romano, Shaikh and Wilhelm, 2024)."""
        return 1 + self.better.sum(axis=0), len(self.better) - self.better.sum(axis=1)


def ranks(values: Floats) -> Ints:
    totals = values.sum(axis=1)
    found: Ints = 1 + (totals[None, :] > totals[:, None] + _TIE).sum(axis=1)
    return found


def pair_tests(values: Floats, tested: Flags) -> PairTests:
    """A comparison's test for each pair, one-sided both ways, under Holm's method."""
    size, totals = len(values), values.sum(axis=1)
    is_binary = [arrays.all_zero_or_one(row) for row in values]
    both_ways, one_way = np.full((size, size), np.nan), np.full((size, size), np.nan)
    for a, b in combinations(range(size), 2):
        if not tested[a, b]:
            continue
        changes = values[a] - values[b]
        if is_binary[a] and is_binary[b]:
            flips = int((changes < 0).sum()), int((changes > 0).sum())
            p_value = statistics.mcnemar(*flips)
            # Two runs are a comparison. Among more, the exact p guarantees the level.
            decisive = statistics.mcnemar(*flips, mid_p=size == 2)
        else:
            p_value = decisive = statistics.paired_p(changes)
        both_ways[a, b] = both_ways[b, a] = p_value
        first, second = (a, b) if totals[a] >= totals[b] else (b, a)
        one_way[first, second], one_way[second, first] = decisive / 2, 1 - decisive / 2
    known = ~np.isnan(one_way)
    one_way[known] = statistics.holm(one_way[known].tolist())
    return PairTests(both_ways, one_way)


def noise_floor(values: Floats, leader: int) -> dict[int, float]:
    """By the number of cases removed at random, how often the leader stays first and alone."""
    cases = values.shape[1]
    leads = np.delete(values[leader] - values, leader, axis=0)
    sizes = sorted({max(round(share * cases), 1) for share in _REMOVED} - {cases})
    return {removed: _stays_ahead(leads, removed) for removed in sizes}


def _stays_ahead(leads: Floats, removed: int) -> float:
    most_lost = np.sort(leads, axis=1)[:, -removed:].sum(axis=1)
    rivals = leads[leads.sum(axis=1) - most_lost <= _TIE]
    if not len(rivals):
        return 1.0
    # Sorted, and with like cases as one kind, so that the draws depend on neither names nor order.
    rivals = rivals[np.lexsort(rivals.T[::-1])]
    kinds, counts = np.unique(rivals.T, axis=0, return_counts=True)
    draws = min(max(_COUNTS_IN_ALL // len(kinds), _FEWEST_DRAWS), _DRAWS)
    random, step, stays = np.random.default_rng(0), max(_COUNTS_AT_ONCE // len(kinds), 1), 0
    for done in range(0, draws, step):
        gone = random.multivariate_hypergeometric(counts, removed, min(step, draws - done), method="count")
        stays += int(((counts - gone) @ kinds > _TIE).all(axis=1).sum())
    return stays / draws


def frontier(rank: Ints, cost: Floats) -> Flags:
    """Those that no other beats on one of the two without losing on the other. An unknown cost is NaN."""
    no_worse = (rank[None, :] <= rank[:, None]) & (cost[None, :] <= cost[:, None])
    found: Flags = ~np.isnan(cost) & ~(no_worse & ~no_worse.T).any(axis=1)
    return found
