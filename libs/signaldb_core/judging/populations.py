"""The answers that a queue can be drawn from."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from signaldb_core.compare.lineup import LinedUpRun
from signaldb_core.judging.samples import Item, Unit
from signaldb_core.judging.verdicts import verdicts_of
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.judgements import Judgements
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS

# Each case's trials that have the judge's verdict, under the ids that the runs were lined up by.
Judged = dict[str, list[Unit]]


def ids_as_sent(side: LinedUpRun) -> dict[str, str]:
    """Of the cases that were paired by their inputs, and so go by the candidate's ids."""
    return {now: then for then, now in side.pairing.renamed.items()}


def judged_in(side: LinedUpRun, run: int, evaluator: str) -> Judged:
    found, cases = verdicts_of(side.scored.rows, evaluator), defaultdict(list)
    sent_as = ids_as_sent(side)
    for case, trial, verdict in zip(found.cases, found.trials, found.judge.tolist(), strict=True):
        if verdict != NO_VERDICT:
            cases[case].append(Unit(verdict, (Item(run, sent_as.get(case, case), trial),)))
    return dict(cases)


def answers(judged: Judged) -> list[Unit]:
    return [unit for trials in judged.values() for unit in trials]


def pairs(baseline: Judged, candidate: Judged) -> list[Unit]:
    """One trial of each run for each case that both have. It is always the same one, so that queues pool."""
    cases = [case for case in candidate if case in baseline]
    found = []
    for case, places in zip(cases, np.random.default_rng(0).random((len(cases), 2)).tolist(), strict=True):
        old, new = (
            trials[int(place * len(trials))]
            for trials, place in zip((baseline[case], candidate[case]), places, strict=True)
        )
        found.append(Unit(new.stratum - old.stratum + 1, old.items + new.items))
    return found


def regressions(baseline: Judged, candidate: Judged, regressed: Sequence[str]) -> list[Unit]:
    """For each case, a trial that passed before and those that fail now: the judge may be wrong on either."""
    found = []
    for case in filter(candidate.__contains__, regressed):
        old = sorted(baseline.get(case, ()), key=lambda unit: unit.stratum != PASS)[:1]
        new = [unit for unit in candidate[case] if unit.stratum == FAIL] or candidate[case][:1]
        found.append(Unit(0, tuple(unit.items[0] for unit in (*old, *new))))
    return found


def traces(results: pa.Table, verdict: Ints) -> list[Unit]:
    """A trace passes if all of the evaluator's verdicts on it do."""
    trace_ids, trace = arrays.encode(results, "trace_id")
    judged, failed = (
        arrays.tally(trace, len(trace_ids), rows) for rows in (verdict != NO_VERDICT, verdict == FAIL)
    )
    return [
        Unit(FAIL if failed[at] else PASS, (Item(0, trace_ids[at], 0),))
        for at in np.flatnonzero(judged).tolist()
    ]


def chosen_traces(rows: Rows, evaluator: str) -> list[Unit]:
    """Of production results, the traces on which the evaluator has a result that a review can be about."""
    found = Judgements(rows)
    cases = np.unique(found.case[found.name == arrays.position(rows.names, evaluator)])
    return [Unit(0, (Item(0, rows.cases[case], 0),)) for case in cases.tolist()]
