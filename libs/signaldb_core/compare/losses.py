"""Trials that were lost to an evaluator: it errored, the agent crashed, or the result never came."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from signaldb_core.compare.alignment import Alignment, Side, TrialCounts
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.cells import Rows, pass_rates
from signaldb_core.scoring.pass_rule import NO_VERDICT
from signaldb_core.stats import statistics

# Unnumbered repeats are planned trials, rather than a case's steps, if this share of cases has equally many.
REGULAR = 0.8
_SHORTFALL_P = 0.01


@dataclass(frozen=True, slots=True, kw_only=True)
class Loss:
    """What one run lost to one evaluator, or with no evaluator, to crashes."""

    evaluator: str | None
    errored: int = 0
    crashed: int = 0
    absent: int = 0
    trials: int  # The lost ones included.
    cases: Ints

    @property
    def lost(self) -> int:
        return self.errored + self.crashed + self.absent


def losses(pair: Alignment, side: Side, *, with_absent: bool = True) -> list[Loss]:
    """Crashes first, then one entry for each of the pair's evaluators."""
    rows = side.run.rows
    errored, absent, blank, answered = tally(pair, side)
    if not with_absent:
        absent, answered = np.zeros_like(absent), answered + blank
    lost = errored + side.cell_crashes + absent
    only_crashed = np.flatnonzero(
        (side.crashes > 0) & ~pair.cases_of(np.ones(len(pair.case), dtype=np.bool_))
    )
    found = [
        Loss(
            evaluator=None,
            crashed=int(side.crashes.sum()),
            trials=int((rows.trial_case < len(rows.cases)).sum()),
            cases=np.flatnonzero(side.crashes),
        )
    ]
    for name, own, known, extra in zip(pair.names, pair.cells_of, *pair.crashes_of(side), strict=True):
        cases = pair.case[own][lost[own] > 0]
        found.append(
            Loss(
                evaluator=name,
                errored=int(errored[own].sum()),
                crashed=int(known + extra),
                absent=int(absent[own].sum()),
                trials=int((lost[own] + answered[own]).sum() + extra),
                cases=np.union1d(cases, only_crashed) if extra else cases,
            )
        )
    return found


def tally(pair: Alignment, side: Side) -> TrialCounts:
    if side.trial_counts is None:
        rows, other = side.run.rows, pair.other(side)
        # An empty score is lost only where the other run has one. Otherwise the evaluator does not apply.
        errored = side.count(rows.errored) - side.count(rows.left_empty) * ~other.judged
        # A label that is neither pass nor fail says no more than silence, where the other run has a verdict.
        blank = side.count(~rows.errored & (rows.verdict == NO_VERDICT) & np.isnan(rows.score)) * other.judged
        sent = side.trials_with(rows.is_result) + side.cell_crashes
        absent = np.maximum(_expected(pair, side) - sent, 0) * side.ran[pair.case] + blank
        side.trial_counts = TrialCounts(errored, absent, blank, side.count(~rows.errored) - blank)
    return side.trial_counts


def _expected(pair: Alignment, side: Side) -> Ints:
    """How many trials each cell should have, going by the other run."""
    other = pair.other(side)
    theirs = other.trials_with(~other.run.rows.left_empty)
    if theirs.max(initial=0) <= 1:
        return theirs
    # Numbered trials show that a run chose to make fewer. Of unnumbered ones, any may have been dropped.
    planned, last = planned_trials(side.run.rows), side.run.rows.stated_trial.max(initial=0)
    if last <= other.run.rows.stated_trial.max(initial=0):
        planned = max(planned, int(last))  # Numbers start at 0 or 1.
    expected = np.minimum(theirs, planned)
    numbered = other.count(other.run.rows.stated_trial >= 0) > 0
    for own in pair.cells_of:
        counts = (theirs[own] + other.cell_crashes[own])[(theirs[own] > 0) & ~numbered[own]]
        if not len(counts):
            continue
        are_planned = np.bincount(counts).max() >= REGULAR * len(counts)
        if not are_planned and not (side is pair.after and _has_fewer_traces(pair, own)):
            expected[own] = np.where(numbered[own], expected[own], np.minimum(theirs[own], counts.min()))
        elif side is pair.after and not (side.run.rows.stated_trial >= 0).any():
            expected[own] = np.where(numbered[own], expected[own], theirs[own])
    return expected


def _has_fewer_traces(pair: Alignment, own: slice) -> bool:
    """Whether one evaluator's cells fell short of the baseline's traced trials more often than chance."""
    before, after = (
        side.trials_with(arrays.present(side.run.rows.table, "trace_id"))[own] + side.cell_crashes[own]
        for side in (pair.before, pair.after)
    )
    both = (before > 0) & (after > 0)
    fewer, more = int((both & (after < before)).sum()), int((both & (after > before)).sum())
    return fewer > more and statistics.mcnemar(fewer, more) < _SHORTFALL_P


def planned_trials(rows: Rows) -> int:
    """How many trials of a case the run set out to make. A gap in their numbers is a trial that was lost."""
    most = int(np.bincount(rows.trial_case).max(initial=0))
    numbers = np.unique(rows.stated_trial[rows.stated_trial >= 0])
    # Some harnesses number trials across the whole run, which says nothing about each case.
    are_per_case = len(numbers) < max(len(rows.cases), 2)
    return max(most, len(numbers)) if are_per_case else most


def lost_as_failed(pair: Alignment) -> tuple[Alignment, Ints] | None:
    """The pair with each lost trial failed, at the worst end of its scale, for the paired tests.

    Also gives how many more trials of each cell the candidate lost. None if it lost more of no cell.
    """
    lost = [tally(pair, side).lost + side.cell_crashes for side in (pair.before, pair.after)]
    rise = (lost[1] - lost[0]) * pair.shared[pair.case]
    if not (rise > 0).any():
        return None
    worst_scores = np.array([rule.scale[rule.sign < 0] for rule in pair.rules])[pair.name]
    has_mean = ~np.isnan(pair.before.mean) | ~np.isnan(pair.after.mean)
    worst = copy(pair)
    worst.before, worst.after = copy(pair.before), copy(pair.after)
    for side, gone in zip((worst.before, worst.after), lost, strict=True):
        rows = side.run.rows
        # A trial that has both a verdict and an error is one trial.
        doubled = side.trials_with(rows.errored) + side.passes + side.fails
        doubled -= side.trials_with(rows.errored | (rows.verdict != NO_VERDICT))
        passes = np.maximum(side.passes - doubled, 0)
        side.pass_rate = pass_rates(passes, side.fails, gone * pair.has_verdict)
        with np.errstate(invalid="ignore"):
            share = gone / (side.count(~np.isnan(rows.score)) + gone)
        mean = np.nan_to_num(side.mean) * (1 - share) + worst_scores * share
        side.mean = np.where(has_mean & (gone > 0), mean, side.mean)
    return worst, rise


def uploaded_twice(side: Side) -> Flags:
    """The cases for which two uploads hold the same evaluator and trial."""
    rows, cells = side.run.rows, side.run.cells
    sources, source = arrays.encode(rows.table, "source")
    uploaded = np.flatnonzero(source[cells.row] == arrays.position(sources, "upload"))
    row = cells.row[uploaded]
    numbers, number = np.unique(rows.stated_trial[row], return_inverse=True)
    keys, key = arrays.group(cells.of_row[uploaded] * len(numbers) + number)
    batch = np.maximum(arrays.ints(rows.table, "batch", 0)[row], 0)
    twice = arrays.sole(key, batch, len(keys))[key] < 0
    return side.by_case(arrays.tally(rows.case[row], rows.units, twice) > 0, False)
