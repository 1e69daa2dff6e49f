"""Which evaluators judged all the runs alike, and on which cases."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from signaldb_core.compare.warnings import listed
from signaldb_core.errors import BadData
from signaldb_core.models.ranking import RankedBy, RunDifference
from signaldb_core.present.formatting import count
from signaldb_core.ranking.sharing import SharedCells, differing, groups_of, union_of
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags
from signaldb_core.scoring.pass_rule import Rule

_Codes = NDArray[np.int32]  # A row for each run, with -1 for unknown.


class SharedJudges(NamedTuple):
    """What counts of the evaluators' work."""

    evaluators: Flags
    cells: Flags
    alike: Flags  # For each two runs, whether they had the same judges.
    differences: list[RunDifference]


def shared_judges(
    shared: SharedCells, counted: Flags, rules: dict[str, Rule], wanted: str | None, by: RankedBy
) -> SharedJudges:
    """An evaluator differs if its declared scale does, or its version on half of its cases or more."""
    chosen, lacks = _usable(shared, rules, wanted, by), _lacks(shared, counted)
    (versions, version), (scales, scale) = _versions(shared, counted), _scales(shared)
    clashes, rescaled = _clashes(version), _clashes(scale)
    clashing, judged = (
        arrays.tally(shared.evaluator, len(chosen), each) for each in (clashes, counted[shared.case])
    )
    changed = rescaled | ((clashing > 0) & (2 * clashing >= judged))
    lacking = lacks.sum(axis=0) > 0

    kept = chosen & ~lacking & ~changed
    if not kept.any():
        kept = chosen & ~lacking
    found = []
    for index in np.flatnonzero(chosen & (lacking | changed | (clashing > 0))).tolist():
        name = shared.evaluators[index]
        if lacking[index]:
            without = shared.names(lacks[:, index])
            found.append(
                RunDifference(
                    kind="judge", systems=without, detail=f"{name} did not judge {listed(without)}."
                )
            )
        elif rescaled[index]:
            found.append(_named(shared, f"The scales of {name} differ", scales, scale[:, [index]]))
        else:
            where = f" on {count(int(clashing[index]), 'case')}" * (not changed[index])
            used = version[:, clashes & (shared.evaluator == index)]
            found.append(_named(shared, f"The versions of {name} differ{where}", versions, used))
        if not kept[index]:
            found[-1].detail += " It is left out."
        elif changed[index]:
            found[
                -1
            ].detail += " Runs with different judges are never told apart, and their order means little."
        else:
            found[-1].detail += " It is left out there."
    if not kept.any():
        raise BadData(
            " ".join(["no evaluator judged all of these runs.", *(each.detail for each in found[:3])])
        )
    cells = kept[shared.evaluator] & (changed[shared.evaluator] | ~clashes)
    used = np.hstack((version[:, clashes & cells], scale[:, rescaled & kept]))
    alike = np.array([~((used != own) & (used >= 0) & (own >= 0)).any(axis=1) for own in used])
    return SharedJudges(kept, cells, alike, found)


def _lacks(shared: SharedCells, counted: Flags) -> Flags:
    """By run and evaluator. One that only crashes or skipped cases kept from judging is not lacking."""
    lacks = np.zeros((len(shared.runs), len(shared.evaluators)), dtype=np.bool_)
    for at, run in enumerate(shared.runs):
        answered = shared.by_case(at, run.crashes, 1) == 0
        lacks[at, shared.evaluator[(answered & counted)[shared.case]]] = True
        lacks[at, shared.evaluator_of[at]] = False
    return lacks


def _versions(shared: SharedCells, counted: Flags) -> tuple[list[str], _Codes]:
    """The evaluators' versions, and that of each cell that counts."""
    versions, version_of = union_of([run.judges for run in shared.runs])
    codes = np.full((len(shared.runs), len(shared.case)), -1, dtype=np.int32)
    for at, run in enumerate(shared.runs if len(versions) > 1 else ()):
        codes[at] = shared.spread(at)(np.append(version_of[at], -1)[run.judge], -1)
    codes[:, ~counted[shared.case]] = -1
    return versions, codes


def _scales(shared: SharedCells) -> tuple[list[str], _Codes]:
    """The declared scales, and that of each evaluator."""
    scales = sorted({each for run in shared.runs for each in run.scales if each})
    place = {each: at for at, each in enumerate(scales)}
    codes = np.full((len(shared.runs), len(shared.evaluators)), -1, dtype=np.int32)
    for at, run in enumerate(shared.runs):
        codes[at, shared.evaluator_of[at]] = [place[each] if each else -1 for each in run.scales]
    return [f"{low:g} to {high:g}" for low, high in scales], codes


def _clashes(codes: _Codes) -> Flags:
    return np.asarray(((codes >= 0) & (codes != codes.max(axis=0))).any(axis=0))


def _named(shared: SharedCells, words: str, texts: list[str], used: _Codes) -> RunDifference:
    """Each run goes by its commonest."""
    commonest = (texts[np.bincount(own[own >= 0]).argmax()] if (own >= 0).any() else None for own in used)
    if len(groups := groups_of(list(commonest))) > 1:
        return differing(shared, "judge", words, groups)
    return RunDifference(kind="judge", systems=shared.names(used.max(axis=1) >= 0), detail=f"{words}.")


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
