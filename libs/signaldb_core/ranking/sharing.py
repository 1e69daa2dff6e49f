"""Which cases the runs share, and in what they differ.

Keeping only the cases that every run has would let a run drop those that it fails, and take them from all
the others too. So a case that a few runs lack stays in, and they fail it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from signaldb_core.compare.warnings import listed
from signaldb_core.models.ranking import CasesIn, RunDifference
from signaldb_core.present.formatting import count
from signaldb_core.ranking.run_cells import RunCells
from signaldb_core.ranking.sources import RunSource, paired_content
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.stability.history import CaseContent


class SharedCells:
    """The cases, evaluators and cells of any of the runs, and where each run's own are among them."""

    def __init__(self, runs: Sequence[RunCells]) -> None:
        self.runs = runs
        self.cases, self.case_of = union_of([run.cases for run in runs])
        self.evaluators, self.evaluator_of = union_of([run.evaluators for run in runs])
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


def union_of(lists: Sequence[list[str]]) -> tuple[list[str], list[Ints]]:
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
    versions = groups_of([run.run.set_version for run in runs])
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
    if len(sets := groups_of([run.run.set for run in runs])) > 1:
        found.append(differing(shared, "set", "The runs are of different eval sets", sets))
    if len(versions) > 1:
        found.append(differing(shared, "set_version", "The eval set's versions differ", versions))
    if edited.any():
        ids = listed([shared.cases[at] for at in np.flatnonzero(edited).tolist()])
        found[-1].detail += f" Left out, as they were edited: {count(int(edited.sum()), 'case')} ({ids})."
    if (unshared := ~counted & ~edited).any():
        holders = shared.names(ran[:, unshared].any(axis=1))
        detail = (
            f"Left out, as not all runs have them: {count(int(unshared.sum()), 'case')} of {listed(holders)}."
        )
        found.append(RunDifference(kind="cases", systems=holders, detail=detail))
    return counted, edited, [*found, *(_reworded(shared, source, counted) if len(versions) < 2 else ())]


def _reworded(shared: SharedCells, source: RunSource, counted: Flags) -> list[RunDifference]:
    """Without set versions, another input may be another prompt, which is what is being ranked."""
    if all(source.has_same_inputs(at, 0) for at in range(1, len(shared.runs))):
        return []
    cases = [shared.cases[at] for at in np.flatnonzero(counted).tolist()]
    groups = defaultdict[bytes, list[int]](list)  # The runs, by the hashes of their inputs. 0 is none.
    for at, run in enumerate(shared.runs):
        inputs = paired_content(source, at, run.own_ids, run.cases).inputs
        groups[np.array([hash(inputs.get(case, 0)) for case in cases], np.int64).tobytes()].append(at)
    reworded, odd = np.zeros(len(cases), np.bool_), np.zeros(len(shared.runs), np.bool_)
    for pair in combinations(groups, 2):
        one, other = (np.frombuffer(each, np.int64) for each in pair)
        both = (one != 0) & (other != 0)
        differs = both & (one != other)
        if 0 < 2 * differs.sum() <= both.sum():  # A new prompt around every question is no edit.
            reworded |= differs
            fewest = min(len(groups[each]) for each in pair)
            odd[[at for each in pair if len(groups[each]) == fewest for at in groups[each]]] = True
    if not reworded.any():
        return []
    ids, names = [cases[at] for at in np.flatnonzero(reworded).tolist()], shared.names(odd)
    detail = (
        f"The inputs of {count(len(ids), 'case')} ({listed(ids)}) differ in {listed(names)}."
        " They count: if they were edited, give each version of the set a name."
    )
    return [RunDifference(kind="cases", systems=names, detail=detail)]


def groups_of(values: Sequence[str | None]) -> dict[str, Flags]:
    return {each: np.array([own == each for own in values]) for each in sorted(filter(None, set(values)))}


def differing(shared: SharedCells, kind: str, words: str, groups: dict[str, Flags]) -> RunDifference:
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
