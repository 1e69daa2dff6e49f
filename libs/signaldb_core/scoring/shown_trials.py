"""Which of a case's trials stands for it, in a list as on the case's own page."""

from collections.abc import Mapping

import numpy as np

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import DEFAULT_RULE, FAIL, Rule


def shown_trials(
    rows: Rows, rules: Mapping[str, Rule], cases: Ints, worse: Flags | None = None, *, best: bool = False
) -> Flags:
    """The rows of each of these cases' worst trial. Of equal trials it is the first.

    A crash is worst, then failures of the evaluators by which the case regressed, whose rows `worse` marks.
    Then come other failures, errors and low scores. With `best`, a case that regressed shows its best trial.
    """
    wanted = np.zeros(rows.units + 1, dtype=np.bool_)
    wanted[cases] = True
    own = wanted[rows.case]
    if rows.trials == rows.units:
        return own
    at = np.flatnonzero(own)
    trials, trial = arrays.group(rows.trial[at])
    case, size = rows.trial_case[trials], len(trials)
    regressed = np.zeros(len(at), dtype=np.bool_) if worse is None else worse[at]
    failed = rows.verdict[at] == FAIL
    badness = [
        rows.trial_crashed[trials].astype(np.int64),
        arrays.tally(trial, size, failed & regressed),
        arrays.tally(trial, size, failed),
        np.minimum(arrays.tally(trial, size, rows.errored[at]), 1),
        -np.bincount(trial, _gains(rows, rules, at), size).round(9),
    ]
    sign = np.where(best & np.isin(case, rows.case[at[regressed]]), 1, -1)
    first = arrays.firsts(trial, size, np.ones(len(at), dtype=np.bool_), rows.time_ns[at])
    order = (*(sign * each for each in badness), rows.stated_trial[at[first]], rows.time_ns[at[first]])
    chosen = arrays.firsts(case, rows.units, np.ones(size, dtype=np.bool_), *order)
    shown = np.zeros(rows.trials, dtype=np.bool_)
    shown[trials[chosen[chosen >= 0]]] = True
    return shown[rows.trial]


def _gains(rows: Rows, rules: Mapping[str, Rule], at: Ints) -> Floats:
    """Each score as a share of its scale, and negative where lower is better."""
    own = [*(rules.get(name, DEFAULT_RULE) for name in rows.names), DEFAULT_RULE]
    weight = np.array([rule.sign / arrays.finite(rule.scale[1] - rule.scale[0]) for rule in own])
    with np.errstate(all="ignore"):
        gains: Floats = np.nan_to_num(rows.score[at] * weight[rows.name[at]]).clip(-1e100, 1e100)
    return gains
