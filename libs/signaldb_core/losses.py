"""Trials that were lost to an evaluator: it errored, the agent crashed, or the result never came."""

from copy import copy
from dataclasses import dataclass

import numpy as np

from signaldb_core import arrays
from signaldb_core.alignment import Alignment, Side
from signaldb_core.arrays import Flags, Ints
from signaldb_core.pass_rule import NO_VERDICT, PASS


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


def losses(pair: Alignment, side: Side, other: Side | None) -> list[Loss]:
    """Crashes first, then one entry for each of the pair's evaluators.

    A result is absent when `other` has it: on a case that both ran, for a trial that this run has elsewhere.
    """
    rows = side.run.rows
    errored, absent, answered = _tally(pair, side, other)
    lost = errored + side.cell_crashes + absent

    # No evaluator is known to apply to a case that only ever crashed: those that judge most cases would have.
    has_cell = pair.cases_of(np.ones(len(pair.case), dtype=np.bool_))
    unseen = int(side.crashes[~has_cell].sum())
    found = [
        Loss(
            evaluator=None,
            crashed=int(side.crashes.sum()),
            trials=int((rows.trial_case < len(rows.cases)).sum()),
            cases=np.flatnonzero(side.crashes),
        )
    ]
    for name, own in zip(pair.names, pair.cells_of, strict=True):
        extra = unseen if 2 * (own.stop - own.start) > has_cell.sum() else 0
        cases = pair.case[own][lost[own] > 0]
        found.append(
            Loss(
                evaluator=name,
                errored=int(errored[own].sum()),
                crashed=int(side.cell_crashes[own].sum()) + extra,
                absent=int(absent[own].sum()),
                trials=int((lost[own] + answered[own]).sum()) + extra,
                cases=np.union1d(cases, np.flatnonzero((side.crashes > 0) & ~has_cell)) if extra else cases,
            )
        )
    return found


def _tally(pair: Alignment, side: Side, other: Side | None) -> tuple[Ints, Ints, Ints]:
    """Each cell's errored, absent and answered trials, crashed ones aside."""
    rows = side.run.rows
    answered = side.count(~rows.errored)
    absent = np.zeros(len(pair.case), dtype=np.int64)
    if other is not None:
        # A label that is neither pass nor fail says no more than silence, where the other run has a verdict.
        blank = side.count(~rows.errored & (rows.verdict == NO_VERDICT) & np.isnan(rows.score)) * other.judged
        expected = np.minimum(_trials(other), np.bincount(rows.trial_case).max(initial=0))
        absent = np.maximum(expected - _trials(side) - side.cell_crashes, 0) * side.ran[pair.case] + blank
        answered -= blank
    return side.count(rows.errored), absent, answered


def lost_as_failed(pair: Alignment) -> tuple[Alignment, Ints] | None:
    """The pair with each lost trial failed, at the worst end of its scale, for the paired tests.

    Also gives how many more trials of each cell the candidate lost. None if it lost more of no cell.
    """
    sides = [(pair.before, pair.after), (pair.after, pair.before)]
    lost = [np.add(*_tally(pair, side, other)[:2]) + side.cell_crashes for side, other in sides]
    rise = (lost[1] - lost[0]) * pair.shared[pair.case]
    if not (rise > 0).any():
        return None
    worst_scores = np.array([rule.scale[rule.sign < 0] for rule in pair.rules])[pair.name]
    has_mean = ~np.isnan(pair.before.mean) | ~np.isnan(pair.after.mean)
    worst = copy(pair)
    worst.before, worst.after = copy(pair.before), copy(pair.after)
    for side, gone in zip((worst.before, worst.after), lost, strict=True):
        rows = side.run.rows
        with np.errstate(invalid="ignore"):
            side.pass_rate = side.count(rows.verdict == PASS) / (
                side.count(rows.verdict != NO_VERDICT) + gone
            )
            share = gone / (side.count(~np.isnan(rows.score)) + gone)
        mean = np.nan_to_num(side.mean) * (1 - share) + worst_scores * share
        side.mean = np.where(has_mean & (gone > 0), mean, side.mean)
    return worst, rise


def _trials(side: Side) -> Ints:
    """How many of its case's trials, crashed ones aside, each cell has a result for."""
    rows, cells = side.run.rows, side.run.cells
    counted = rows.survived[cells.row]
    if rows.trials == rows.units:  # One trial a case.
        return side.by_cell(np.minimum(cells.count(rows.survived), 1), 0)
    pairs = np.unique(cells.of_row[counted] * rows.trials + rows.trial[cells.row[counted]])
    return side.by_cell(np.bincount(pairs // rows.trials, minlength=len(cells.name)), 0)


def uploaded_twice(side: Side) -> Flags:
    """The cases for which two uploads hold the same evaluator and trial."""
    rows, cells = side.run.rows, side.run.cells
    sources, source = arrays.encode(rows.table, "source")
    uploaded = np.flatnonzero(source[cells.row] == arrays.position(sources, "upload"))
    row = cells.row[uploaded]
    keys, key = arrays.group(cells.of_row[uploaded] * rows.trials + rows.trial[row])
    batch = np.maximum(arrays.ints(rows.table, "batch", 0)[row], 0)
    twice = arrays.sole(key, batch, len(keys))[key] < 0
    return side.by_case(arrays.tally(rows.case[row], rows.units, twice) > 0, False)
