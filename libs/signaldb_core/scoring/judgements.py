"""What can be reviewed: one evaluator on one trial of one case."""

import numpy as np

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS
from signaldb_core.scoring.reviews import DISPUTED


class Judgements:
    """One entry for each, by case, trial and evaluator. Crashed trials have none.

    `case` and `name` are places in the lists of `Rows`, and `trial` is the number that a case shows.
    `row` is its first result, whose id stands for it. `review` is the verdict that reviews give it.
    """

    def __init__(self, rows: Rows) -> None:
        own = np.flatnonzero((rows.name >= 0) & (rows.case < len(rows.cases)) & rows.survived)
        keys, entry = arrays.group(rows.trial[own] * len(rows.names) + rows.name[own])
        size, order = len(keys), (rows.time_ns[own], arrays.ints(rows.table, "record_id", 0)[own])
        self.row: Ints = own[arrays.firsts(entry, size, entry >= 0, *order)]
        self.case, self.name = rows.case[self.row], rows.name[self.row]
        self.trial: Ints = _trial_numbers(rows)[rows.trial[self.row]]
        failed, passed = (arrays.tally(entry, size, rows.judge_verdict[own] == each) for each in (FAIL, PASS))
        self.judge_verdict: Ints = np.select([failed > 0, passed > 0], [FAIL, PASS], NO_VERDICT)
        self.judge_score = arrays.group_means(entry, size, rows.judge_score[own])
        self.review: Ints = np.full(size, NO_VERDICT)
        self.outcome: Ints = np.full(size, -1)  # A place in `reviews.OUTCOMES`.
        self.carried: Flags = np.zeros(size, dtype=np.bool_)
        if reviews := rows.reviews:
            at, reviewed = arrays.matches(reviews.row, own)
            self.review[entry[reviewed]] = reviews.verdict[at]
            self.outcome[entry[reviewed]] = reviews.outcome[at]
            self.carried[entry[reviewed]] = reviews.carried[at]
        self.disputed: Flags = self.outcome == DISPUTED


def _trial_numbers(rows: Rows) -> Ints:
    """As they were sent. Where a case lacks any, its trials are counted from 1 in order of time."""
    first = arrays.firsts(rows.trial, rows.trials, rows.trial >= 0, rows.time_ns)
    stated, case = rows.stated_trial[first], rows.trial_case
    counted = np.empty(rows.trials, dtype=np.int64)
    order = np.lexsort((rows.time_ns[first], stated, case))
    counted[order] = np.arange(rows.trials) - np.searchsorted(case[order], case[order]) + 1
    return np.where((arrays.tally(case, rows.units, stated < 0) > 0)[case], counted, stated)
