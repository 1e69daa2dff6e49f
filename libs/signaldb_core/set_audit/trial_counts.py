"""How many trials of each case passed and failed in each run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from signaldb_core.compare.lineup import LinedUpRun, line_up
from signaldb_core.compare.warnings import listed
from signaldb_core.errors import BadData
from signaldb_core.models.runs import Run
from signaldb_core.present.formatting import count
from signaldb_core.ranking.doubts import evaluator_doubts, run_doubts
from signaldb_core.ranking.sources import RunSource, paired_content
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints, NarrowInts
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import FAIL, PASS, rules_from
from signaldb_core.stability.history import CaseContent

# The audited cases that a run was given as they are now; None if the versions of its cases are not known.
Unedited = Callable[[Run], Collection[str] | None]


@dataclass(frozen=True, kw_only=True)
class AuditedTrials:
    """A row for each run, and a column for each case. A trial that a judge failed to judge is in none."""

    names: list[str]
    runs: list[Run]
    cases: list[str]
    passes: Ints
    fails: Ints
    crashes: Ints
    inputs: Mapping[str, object] = field(default_factory=dict)  # As the runs have them: texts, or hashes.
    warnings: list[str] = field(default_factory=list)

    @property
    def trials(self) -> Ints:
        return self.passes + self.fails + self.crashes


@dataclass(frozen=True, kw_only=True)
class _Verdicts:
    """Which evaluators failed each case of a run, and which judged each trial that passed."""

    names: list[str]
    failed: tuple[NarrowInts, NarrowInts]  # Evaluators and their cases.
    passed: tuple[NarrowInts, NarrowInts]  # Evaluators and their trials.
    trial_case: NarrowInts

    @classmethod
    def of(cls, rows: Rows, chosen: Flags, passed: Flags) -> Self:
        """`chosen` are rows, and `passed` trials."""
        chosen = chosen & (rows.name >= 0) & (rows.case < len(rows.cases))

        def pairs(among: Flags, other: Ints, size: int) -> tuple[NarrowInts, NarrowInts]:
            name, own = np.divmod(np.unique((rows.name * size + other)[chosen & among]), max(size, 1))
            return arrays.narrow(name), arrays.narrow(own)

        return cls(
            names=rows.names,
            failed=pairs((rows.verdict == FAIL) & rows.survived, rows.case, rows.units),
            passed=pairs((rows.verdict == PASS) & passed[rows.trial], rows.trial, rows.trials),
            trial_case=arrays.narrow(rows.trial_case),
        )


@dataclass(frozen=True, kw_only=True)
class _OneRun:
    at: int  # In the source.
    name: str
    run: Run
    own_ids: list[str]
    cases: list[str]
    counts: Ints  # Passes, fails and crashes, by case.
    evaluators: frozenset[str]
    verdicts: _Verdicts


def count_trials(
    source: RunSource | None,
    cases: Sequence[str] | None,
    version: str | None,
    unedited: Unedited,
    evaluator: str | None,
) -> AuditedTrials:
    """Without `cases`, they are those of the runs. `version` is that of `cases`."""
    read, warnings = _read(source, evaluator) if source else ([], [])
    known = {each.at: unedited(each.run) for each in read}
    inputs: Mapping[str, object] = {}
    if unknown := [each for each in read if known[each.at] is None]:
        assert source is not None
        if len(unknown) < len(read):
            names = listed([each.name for each in unknown])
            warnings.append(f"Left out, as they replayed a version of the set that is not stored: {names}.")
            read = [each for each in read if known[each.at] is not None]
        else:
            newest = max(read, key=lambda each: _recency(each, version))
            content = source.content(newest.at, newest.own_ids)
            read = [_paired(source, each, newest) for each in read]
            known = {each.at: _like(source, each, content) for each in read}
            inputs = content.inputs
            warnings += _version_warnings(read, version)
    cases = list(dict.fromkeys(case for each in read for case in each.cases) if cases is None else cases)
    place = {case: at for at, case in enumerate(cases)}
    counts = np.zeros((3, len(read), len(cases)), np.int64)
    edited: set[str] = set()
    placed = []
    for row, each in enumerate(read):
        same = set(known[each.at] or ())
        edited.update(case for case in each.cases if case in place and case not in same)
        places = np.array([place.get(case, -1) if case in same else -1 for case in each.cases], np.int64)
        counts[:, row, places[places >= 0]] = each.counts[:, places >= 0]
        placed.append(places)
    _withhold_passes(counts[0], read, placed)
    if edited:
        warnings.append(f"Results from before an edit are left out for {count(len(edited), 'case')}.")
    judged: Flags = (counts[0] + counts[1]).any(axis=1)
    if idle := [each.name for each, is_judged in zip(read, judged, strict=True) if not is_judged]:
        warnings.append(f"Left out, as no evaluator passed or failed these cases in them: {listed(idle)}.")
    read = [each for each, is_judged in zip(read, judged, strict=True) if is_judged]
    if len({each.evaluators for each in read}) > 1:
        warnings.append("The runs have different evaluators, so a pass is not the same in all: name one.")
    passes, fails, crashes = counts[:, judged]
    return AuditedTrials(
        names=[each.name for each in read],
        runs=[each.run for each in read],
        cases=cases,
        passes=passes,
        fails=fails,
        crashes=crashes,
        inputs=inputs,
        warnings=warnings,
    )


def _withhold_passes(passes: Ints, read: Sequence[_OneRun], placed: Sequence[Ints]) -> None:
    """A trial is no pass without the verdict of each of its run's evaluators that fails the case anywhere."""
    size, names = max(passes.shape[1], 1), {name for run in read for name in run.verdicts.names}
    numbers = {name: at for at, name in enumerate(names)}

    def cells(run: _OneRun, name: NarrowInts, place: Ints) -> Ints:
        """A number for an evaluator on a case that is the same in all runs; -1 if the case is left out."""
        own = np.array([numbers[each] for each in run.verdicts.names], np.int64)
        return np.where(place >= 0, own[name] * size + place, -1)

    failing = np.zeros(0, np.int64)
    for run, places in zip(read, placed, strict=True):
        name, case = run.verdicts.failed
        failing = np.union1d(failing, (own := cells(run, name, places[case]))[own >= 0])
    for row, run, places in zip(passes, read, placed, strict=True):
        (name, trial), trial_case = run.verdicts.passed, run.verdicts.trial_case
        of_its_evaluators = np.isin(failing // size, [numbers[each] for each in run.evaluators])
        needed = np.bincount(failing[of_its_evaluators] % size, minlength=size)
        place = places[trial_case[trial]]
        held = np.bincount(trial, np.isin(cells(run, name, place), failing))[trial]
        lacking = np.unique(trial[(place >= 0) & (held < needed[place])])
        np.subtract.at(row, places[trial_case[lacking]], 1)


def _read(source: RunSource, evaluator: str | None) -> tuple[list[_OneRun], list[str]]:
    rules = rules_from([each.observed for each in source.entrants], source.settings)
    if evaluator is not None and evaluator not in rules:
        known = listed(sorted(rules)) if rules else "none"
        raise BadData(f"no run has the evaluator {evaluator[:256]!r}: they have {known}")
    read, warnings, doubts = list[_OneRun](), list[str](), dict[str, str]()
    for at, (entrant, data) in enumerate(zip(source.entrants, source.load(), strict=True)):
        [lined_up] = line_up([data], rules=rules)
        warnings += run_doubts(lined_up)
        doubts |= {name: doubt.warning for name, doubt in evaluator_doubts(lined_up.scored).items()}
        read.append(_counted(at, entrant.name, lined_up, evaluator, read[-1].cases if read else []))
    return read, [*warnings, *(doubts[name] for name in sorted(doubts) if evaluator in (None, name))]


def _counted(
    at: int, name: str, lined_up: LinedUpRun, evaluator: str | None, usual_ids: list[str]
) -> _OneRun:
    rows = lined_up.scored.rows
    chosen = rows.is_result & ~rows.left_empty
    if evaluator is not None:
        chosen &= rows.name == arrays.position(rows.names, evaluator)
    passed, failed, errored = (
        arrays.tally(rows.trial, rows.trials, chosen & each) > 0
        for each in (rows.verdict == PASS, rows.verdict == FAIL, rows.errored)
    )
    crashed = rows.trial_crashed
    outcomes = passed & ~failed & ~errored & ~crashed, failed & ~crashed, crashed
    deciding = np.unique(rows.name[chosen & (rows.name >= 0) & np.isin(rows.verdict, (PASS, FAIL))])
    ids = usual_ids if rows.cases == usual_ids else rows.cases  # Runs with the same cases share one list.
    return _OneRun(
        at=at,
        name=name,
        run=lined_up.run,
        own_ids=ids,
        cases=ids,
        counts=np.array([arrays.tally(rows.trial_case, rows.units, each)[: len(ids)] for each in outcomes]),
        evaluators=frozenset(rows.names[each] for each in deciding.tolist()),
        verdicts=_Verdicts.of(rows, chosen, outcomes[0]),
    )


def _recency(run: _OneRun, version: str | None) -> tuple[bool, float, int]:
    """Where no time says which run is the newest, the fullest stands for the set."""
    started = run.run.started_at
    return (
        version is not None and run.run.set_version == version,
        started.timestamp() if started else 0,
        len(run.cases),
    )


def _paired(source: RunSource, run: _OneRun, newest: _OneRun) -> _OneRun:
    renamed = {} if run is newest else source.pairing(run.at, newest.at).renamed
    return replace(run, cases=[renamed.get(each, each) for each in run.cases]) if renamed else run


def _like(source: RunSource, run: _OneRun, newest: CaseContent) -> list[str]:
    """Its cases that are the same as in the newest run, by the rule that a baseline's history has."""
    own = paired_content(source, run.at, run.own_ids, run.cases)
    same = own.same_cases(newest, run.cases)
    if 2 * sum(same) < len(same):  # A new prompt around every question is no edit.
        reworded = replace(own, inputs={}).same_cases(newest, run.cases)
        same = [one or other for one, other in zip(same, reworded, strict=True)]
    return [case for case, is_same in zip(run.cases, same, strict=True) if is_same]


def _version_warnings(runs: Sequence[_OneRun], version: str | None) -> list[str]:
    found = []
    if len(sets := sorted({each.run.set for each in runs if each.run.set})) > 1:
        found.append(f"The runs are of different eval sets: {listed(sets)}.")
    if len({version, *(each.run.set_version for each in runs)} - {None}) > 1:
        found.append(
            "The set's version differs between the runs and the cases. An edited input tells a case from its"
            " old self, but an edited reference shows only in the runs of a stored set."
        )
    return found
