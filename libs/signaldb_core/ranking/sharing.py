"""Which cases and evaluators the runs share, and in what they differ.

Keeping only the cases that every run has would let a run drop those that it fails, and take them from all
the others too. So a case that a few runs lack stays in, and they fail it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from signaldb_core.compare.warnings import listed
from signaldb_core.errors import BadData
from signaldb_core.models.ranking import CasesIn, RankedBy, RunDifference
from signaldb_core.present.formatting import count
from signaldb_core.ranking.run_cells import RunCells
from signaldb_core.ranking.sources import RunSource, paired_content
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.scoring.pass_rule import Rule
from signaldb_core.stability.history import CaseContent


class SharedCells:
    """The cases, evaluators and cells of any of the runs, and where each run's own are among them."""

    def __init__(self, runs: Sequence[RunCells]) -> None:
        self.runs = runs
        self.cases, self.case_of = _union([run.cases for run in runs])
        self.evaluators, self.evaluator_of = _union([run.evaluators for run in runs])
        self.ran: Flags = np.zeros((len(runs), len(self.cases)), dtype=np.bool_)
        self._keys = np.zeros(0, dtype=np.int64)
        for at, run in enumerate(runs):
            self.ran[at, self.case_of[at]] = True
            if not np.array_equal(own := self._keys_of(at)[run.applies], self._keys):
                self._keys = np.union1d(self._keys, own)
        self.evaluator, self.case = np.divmod(self._keys, max(len(self.cases), 1))

    def _keys_of(self, at: int) -> Ints:
        run = self.runs[at]
        return self.evaluator_of[at][run.evaluator] * len(self.cases) + self.case_of[at][run.case]

    def spread(self, at: int) -> Callable[[ArrayLike, float], Floats]:
        """Lays a run's values for its own cells out over all cells, with a stand-in where it has none."""
        applies = self.runs[at].applies
        places = np.searchsorted(self._keys, self._keys_of(at)[applies])

        def laid_out(values: ArrayLike, absent: float) -> Floats:
            found = np.full(len(self._keys), absent, dtype=np.float64)
            found[places] = np.asarray(values)[applies]
            return found

        return laid_out

    def by_case(self, at: int, values: ArrayLike, absent: float) -> Floats:
        found = np.full(len(self.cases), absent, dtype=np.float64)
        found[self.case_of[at]] = values
        return found

    def names(self, chosen: ArrayLike) -> list[str]:
        return [run.name for run, is_it in zip(self.runs, np.asarray(chosen).tolist(), strict=True) if is_it]


def _union(lists: Sequence[list[str]]) -> tuple[list[str], list[Ints]]:
    distinct = {id(each): each for each in lists}  # Runs with the same cases share one list.
    union = sorted(set().union(*distinct.values()))
    place = {text: at for at, text in enumerate(union)}
    places = {key: np.array([place[text] for text in each], np.int64) for key, each in distinct.items()}
    return union, [places[id(each)] for each in lists]


def shared_cases(
    shared: SharedCells, source: RunSource, cases_in: CasesIn
) -> tuple[Flags, Flags, list[RunDifference]]:
    """The cases that count, those that were edited between the runs, and what differs."""
    runs, ran = shared.runs, shared.ran
    versions = _groups([run.run.set_version for run in runs])
    is_whole = np.array([run.is_whole for run in runs])
    skipped = ~ran & ~is_whole[:, None]
    in_every_version = np.ones(len(shared.cases), dtype=np.bool_)
    for own in versions.values():
        in_version = ran[own].any(axis=0)
        skipped[own] |= ~ran[own] & in_version
        if len(versions) > 1 and is_whole[own].any():
            in_every_version &= in_version
    # A run that is known to have skipped a case has no say in whether it belongs.
    most = in_every_version & (ran.sum(axis=0) >= (~ran & ~skipped).sum(axis=0))
    edited = _edited(shared, source, versions)
    counted = {"most": most, "every": ran.all(axis=0), "any": ran.any(axis=0)}[cases_in] & ~edited

    found = []
    if len(sets := _groups([run.run.set for run in runs])) > 1:
        found.append(_differing(shared, "set", "The runs are of different eval sets", sets))
    if len(versions) > 1:
        found.append(_differing(shared, "set_version", "The eval set's versions differ", versions))
    if edited.any():
        ids = listed([shared.cases[at] for at in np.flatnonzero(edited).tolist()])
        found[-1].detail += f" Left out, as they were edited: {count(int(edited.sum()), 'case')} ({ids})."
    if (unshared := ~counted & ~edited).any():
        holders = shared.names(ran[:, unshared].any(axis=1))
        detail = (
            f"Left out, as not all runs have them: {count(int(unshared.sum()), 'case')} of {listed(holders)}."
        )
        found.append(RunDifference(kind="cases", systems=holders, detail=detail))
    return counted, edited, found


def _groups(values: Sequence[str | None]) -> dict[str, Flags]:
    return {each: np.array([own == each for own in values]) for each in sorted(filter(None, set(values)))}


def _differing(shared: SharedCells, kind: str, words: str, groups: dict[str, Flags]) -> RunDifference:
    """It names the runs outside the largest group, or all if no group is the largest."""
    sizes = sorted(int(own.sum()) for own in groups.values())
    odd = [own for own in groups.values() if own.sum() <= sizes[-2]]
    each = "; ".join(f"{value} in {listed(shared.names(own))}" for value, own in groups.items())
    systems = shared.names(np.any(odd, axis=0))
    return RunDifference.model_validate({"kind": kind, "systems": systems, "detail": f"{words}: {each}."})


def _edited(shared: SharedCells, source: RunSource, versions: dict[str, Flags]) -> Flags:
    """The cases whose content differs between versions of the set. Its fullest run speaks for each."""
    edited = np.zeros(len(shared.cases), dtype=np.bool_)
    if len(versions) < 2:
        return edited
    first, *others = (int(np.argmax(shared.ran.sum(axis=1) * own + own)) for own in versions.values())

    def content(at: int) -> CaseContent:
        run = shared.runs[at]
        return replace(paired_content(source, at, run.own_ids, run.cases), set_version=None)

    before = content(first)
    for at in others:
        after = content(at)
        differs = ~np.array(before.same_cases(after, shared.cases), dtype=np.bool_)
        both = shared.ran[first] & shared.ran[at]
        if 2 * (differs & both).sum() > both.sum():  # A new prompt around every question is no edit.
            differs = ~np.array(before.same_cases(replace(after, inputs={}), shared.cases), dtype=np.bool_)
        edited |= differs & both
    return edited


def shared_evaluators(
    shared: SharedCells, counted: Flags, rules: dict[str, Rule], wanted: str | None, by: RankedBy
) -> tuple[Flags, Flags, list[RunDifference]]:
    """The evaluators that count, which pairs of runs have the same judges for them, and what differs."""
    runs, names = shared.runs, shared.evaluators
    chosen = _usable(shared, rules, wanted, by)
    lacks = np.zeros((len(runs), len(names)), dtype=np.bool_)
    judges, judge_of = _union([run.judges for run in runs])
    judge = np.full((len(runs), len(shared.case) * (len(judges) > 1)), -1, dtype=np.int32)
    for at, run in enumerate(runs):
        # An evaluator that only crashes or skips kept from judging is not lacking.
        answered = shared.by_case(at, run.crashes, 1) == 0
        lacks[at, shared.evaluator[(answered & counted)[shared.case]]] = True
        lacks[at, shared.evaluator_of[at]] = False
        if judge.size:
            judge[at] = shared.spread(at)(np.append(judge_of[at], -1)[run.judge], -1)
    judge[:, ~counted[shared.case[: judge.shape[1]]]] = -1
    clashes = ((judge >= 0) & (judge != judge.max(axis=0))).any(axis=0)
    changed = np.bincount(shared.evaluator[np.flatnonzero(clashes)], minlength=len(names)) > 0
    lacking = lacks.sum(axis=0) > 0

    kept = chosen & ~lacking & ~changed
    if not kept.any():
        kept = chosen & ~lacking
    found = []
    for index in np.flatnonzero(chosen & (lacking | changed)).tolist():
        if lacking[index]:
            without = shared.names(lacks[:, index])
            detail = f"{names[index]} did not judge {listed(without)}."
            found.append(RunDifference(kind="judge", systems=without, detail=detail))
        else:
            used = judge[:, clashes & (shared.evaluator == index)]
            groups = _groups([judges[code] if code >= 0 else None for code in _commonest(used)])
            words = f"The versions of {names[index]} differ"
            found.append(
                _differing(shared, "judge", words, groups)
                if len(groups) > 1
                else RunDifference(
                    kind="judge", systems=shared.names(used.max(axis=1) >= 0), detail=f"{words}."
                )
            )
        found[-1].detail += (
            " Runs with different judges are never told apart, and their order means little."
            if kept[index]
            else " It is left out."
        )
    if not kept.any():
        raise BadData(
            " ".join(["no evaluator judged all of these runs.", *(each.detail for each in found[:3])])
        )
    alike = np.ones((len(runs), len(runs)), dtype=np.bool_)
    if (kept & changed).any():
        used = judge[:, clashes & kept[shared.evaluator]]
        alike = np.array([~((used != own) & (used >= 0) & (own >= 0)).any(axis=1) for own in used])
    return kept, alike, found


def _commonest(codes: NDArray[np.int32]) -> list[int]:
    return [int(np.bincount(own[own >= 0]).argmax()) if (own >= 0).any() else -1 for own in codes]


def _usable(shared: SharedCells, rules: dict[str, Rule], wanted: str | None, by: RankedBy) -> Flags:
    names = shared.evaluators
    usable = np.array(
        [by == "mean" and rules[each].has_scores and rules[each].sign != 0 for each in names], bool
    )
    if by == "pass_rate":
        for run, own in zip(shared.runs, shared.evaluator_of, strict=True):
            usable[own] |= run.gives_verdicts
    gives = "scores that have a direction" if by == "mean" else "verdicts"
    choices = [name for name, is_it in zip(names, usable, strict=True) if is_it]
    if not choices:
        raise BadData(f"no evaluator of these runs gives {gives} on cases with an id")
    if wanted is None and by == "mean" and choices[1:]:
        raise BadData(f"a ranking by the mean needs one evaluator: name one of {listed(choices)}")
    if wanted is not None and wanted not in choices:
        raise BadData(
            f"no evaluator {wanted[:256]!r} gives {gives} in these runs: choose from {listed(choices)}"
        )
    return usable if wanted is None else np.array([name == wanted for name in names])
