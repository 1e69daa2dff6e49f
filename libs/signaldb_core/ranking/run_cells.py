"""The little that a ranking keeps of each run, once it is scored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from signaldb_core.compare.lineup import LinedUpRun, line_up
from signaldb_core.compare.losses import REGULAR, planned_trials
from signaldb_core.compare.pairing import Pairing
from signaldb_core.models.runs import Run
from signaldb_core.present.formatting import count
from signaldb_core.ranking.doubts import EvaluatorDoubt, evaluator_doubts, run_doubts
from signaldb_core.ranking.sources import Entrant, RunSource
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints, NarrowInts
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import FAIL, PASS, Observed, Rule, rules_from
from signaldb_core.scoring.scales import Scale


@dataclass(frozen=True, kw_only=True)
class RunCells:
    """One run. A cell is one evaluator on one case, and its counts are of trials."""

    name: str
    run: Run
    is_whole: bool  # Nothing says that it left out cases of its set.
    warnings: list[str]
    doubts: dict[str, EvaluatorDoubt]
    evaluators: list[str]
    gives_verdicts: Flags  # For each evaluator.
    usual_repeats: Ints  # For each evaluator.
    scales: list[Scale | None]  # For each evaluator, as the run declared it.
    judges: list[str]  # The evaluators' versions.
    planned: int  # Trials of a case.

    # For each case.
    cases: list[str]
    own_ids: list[str]  # As it sent them.
    answers: NarrowInts  # Trials without a crash.
    crashes: NarrowInts
    cost_usd: Floats

    # For each trial.
    trial_case: NarrowInts
    latency_ms: Floats

    # For each cell.
    evaluator: NarrowInts
    case: NarrowInts
    judge: NarrowInts
    applies: Flags  # Not merely an empty place in a file.
    trials: NarrowInts  # With those that crashed, and those that a gap in the numbers shows.
    repeats: NarrowInts  # The same, but 1 where they may be a case's steps.
    passes: NarrowInts
    verdicts: NarrowInts
    scored: NarrowInts
    mean: Floats

    def paired_by(self, pairing: Pairing) -> Self:
        renamed = [pairing.renamed.get(each, each) for each in self.cases] if pairing.renamed else self.cases
        return replace(self, cases=renamed)


def read_runs(source: RunSource) -> tuple[list[RunCells], dict[str, Rule]]:
    """Under the same rules, and with the same id for a case: that in the run with the most cases."""
    rules = rules_from([each.observed for each in source.entrants], source.settings)
    runs: list[RunCells] = []
    for entrant, data in zip(source.entrants, source.load(), strict=True):
        [lined_up] = line_up([data], rules=rules)
        runs.append(_cells_of(entrant, lined_up, runs[-1].cases if runs else []))
    reference = max(range(len(runs)), key=lambda at: len(runs[at].cases))
    for at, run in enumerate(runs):
        if at != reference:
            pairing = source.pairing(at, reference)
            run.warnings.extend(_pairing_warnings(run.name, runs[reference].name, pairing))
            runs[at] = run.paired_by(pairing)
    return runs, rules


def _cells_of(entrant: Entrant, lined_up: LinedUpRun, usual_ids: list[str]) -> RunCells:
    scored, run = lined_up.scored, lined_up.run
    rows, cells, size = scored.rows, scored.cells, len(scored.rows.cases)
    kept, in_a_case = cells.has_case, rows.trial_case < size

    def counts(values: Ints, where: Flags = kept) -> NarrowInts:
        return arrays.narrow(values[where])

    # A trial with an error is no pass, whatever its other steps were.
    errored = rows.errored
    spoilt = cells.trials_with(errored)
    failed = cells.trials_with(errored | (rows.verdict == FAIL))
    judged = cells.trials_with(errored | (rows.verdict == FAIL) | (rows.verdict == PASS))
    trials = np.maximum(cells.trials_with(rows.is_result) + cells.crashes, _by_numbers(rows)[cells.case])
    numbered = cells.count(rows.stated_trial >= 0) > 0
    are_regular = np.bincount(trials).max(initial=0) >= REGULAR * len(trials)
    repeats, evaluator = counts(np.where(numbered | are_regular, trials, 1)), counts(cells.name)
    judges, judge = arrays.encode(rows.table, "evaluator")
    first_judge = arrays.firsts(
        cells.of_row, len(kept), ((judge >= 0) & ~rows.errored)[cells.row], judge[cells.row]
    )
    ids = usual_ids if rows.cases == usual_ids else rows.cases
    return RunCells(
        name=entrant.name,
        run=run,
        is_whole=not (run.case_subset or entrant.uncovered or lined_up.still_open),
        warnings=_warnings(entrant.name, lined_up),
        doubts=evaluator_doubts(scored),
        evaluators=rows.names,
        gives_verdicts=arrays.tally(cells.name, len(rows.names), cells.has_verdict & kept) > 0,
        usual_repeats=_usual(repeats, cells.name[kept], len(rows.names)),
        scales=[entrant.observed.get(each, Observed()).scale for each in rows.names],
        judges=judges,
        planned=planned_trials(rows),
        cases=ids,
        own_ids=ids,
        answers=arrays.narrow(arrays.tally(rows.trial_case, rows.units, ~rows.trial_crashed)[:size]),
        crashes=arrays.narrow(rows.crashes[:size]),
        cost_usd=arrays.group_means(rows.trial_case, rows.units, scored.usage.cost_usd)[:size],
        trial_case=counts(rows.trial_case, in_a_case),
        latency_ms=scored.usage.latency_ms[in_a_case],
        evaluator=evaluator,
        case=counts(cells.case),
        judge=counts(arrays.pick(judge[cells.row], first_judge)),
        applies=(cells.count(~rows.left_empty) > 0)[kept],
        trials=counts(trials),
        repeats=repeats,
        passes=counts(judged - failed),
        verdicts=counts(judged - spoilt),
        scored=counts(cells.trials_with(errored | ~np.isnan(rows.score)) - spoilt),
        mean=cells.mean[kept],
    )


def _usual(repeats: NarrowInts, evaluator: Ints, size: int) -> Ints:
    """For each evaluator, the most repeats that over half of its cells reach."""
    ordered = (np.sort(repeats[own]) for own in arrays.members(evaluator, size))
    return np.array([own[(len(own) - 1) // 2] if len(own) else 1 for own in ordered], np.int64)


def _by_numbers(rows: Rows) -> Ints:
    """How many trials each case had, going by its highest number. Some harnesses number the whole run."""
    highest = np.full(rows.units, -1)
    numbers = np.unique(rows.stated_trial[rows.stated_trial >= 0])
    if 0 < len(numbers) < len(rows.cases):
        np.maximum.at(highest, rows.case, rows.stated_trial)
    return np.searchsorted(numbers, highest, side="right")


def _warnings(name: str, lined_up: LinedUpRun) -> list[str]:
    scored, run = lined_up.scored, lined_up.run
    found = run_doubts(lined_up)
    if lined_up.still_open:
        found.append(f"{name} is still running, and the cases that it has not reached count as failed.")
    if run.reviews and run.reviews.disputed:
        found.append(f"Reviewers disagree on {count(run.reviews.disputed, 'verdict')} of {name}: each fails.")
    rows = scored.rows
    if loose := int((rows.is_result & ((rows.name < 0) | (rows.case >= len(rows.cases)))).sum()):
        found.append(f"Left out for want of a case id or evaluator name: {count(loose, 'result')} of {name}.")
    return found


def _pairing_warnings(name: str, reference: str, pairing: Pairing) -> list[str]:
    if pairing.mismatched:
        return [
            f"In {name}, {count(len(pairing.mismatched), 'case')} have other inputs than in {reference}, so"
            " different cases stand side by side. Give each case an id of its own."
        ]
    moved = f"The ids of {count(len(pairing.renamed), 'case')} differ between {name} and {reference}"
    return [f"{moved}, so those are paired by their inputs."] * bool(pairing.renamed)
