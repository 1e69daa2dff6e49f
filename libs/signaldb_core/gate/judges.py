"""A judge that people disagree with cannot vouch for a release."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from signaldb_core.compare.lineup import Lineup
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.run_state import JudgeReviews, RunState
from signaldb_core.judging.verdicts import Verdicts, table_of, verdicts_of
from signaldb_core.models.gate import OwnReason, Policy
from signaldb_core.present.formatting import count
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.pass_rule import NO_VERDICT
from signaldb_core.stats.agreement import kappa

# With fewer reviews in the two runs, all that are stored of the judge count.
ENOUGH_REVIEWS = 20

# The confusion tables of all stored reviews, by evaluator and then by its version.
StoredTables = Mapping[str, Mapping[str | None, Ints]]


def for_export(stored: StoredTables) -> list[JudgeReviews]:
    return [
        JudgeReviews(name=name, version=version, confusion=table.tolist())
        for name in sorted(stored)
        for version, table in sorted(stored[name].items(), key=lambda each: each[0] or "")
    ]


def from_exports(states: Iterable[RunState | None]) -> StoredTables:
    """Two exports may be of different days, so for each judge the one with more reviews counts."""
    found: dict[str, dict[str | None, Ints]] = {}
    told = (each for state in states if state for each in state.judges)
    for each in sorted(told, key=lambda each: int(np.sum(each.confusion))):
        found.setdefault(each.name, {})[each.version] = np.array(each.confusion, dtype=np.int64)
    return found


def doubted_judges(lineup: Lineup, policy: Policy, stored: StoredTables) -> tuple[list[OwnReason], list[str]]:
    """The reasons and the notes of `min_judge_kappa`."""
    if policy.min_judge_kappa is None:
        return [], []
    sides, reasons, measured = (lineup.pair.baseline.rows, lineup.pair.candidate.rows), [], set()
    reviewed = {
        rows.names[at] for rows in sides if rows.reviews for at in np.unique(rows.name[rows.reviews.row])
    }
    for name in sorted(reviewed.union(stored).intersection(sides[1].names)):
        old, new = (verdicts_of(rows, name) for rows in sides)
        versions = set(new.versions)
        table, place = _table_in((old, new), versions), "these runs"
        more = [each for version, each in stored.get(name, {}).items() if version in versions]
        if table.sum() < min(ENOUGH_REVIEWS, np.sum(more)):
            table, place = np.sum(more, axis=0), "all runs"
        if table.any():
            measured.add(name)
        if (found := kappa(table)) is not None and found < policy.min_judge_kappa:
            reviews = count(int(table.sum()), "reviewed answer")
            detail = (
                f"People agree with {name} on {table.trace():,} of {reviews} in {place}:"
                f" a kappa of {found:.2f}, where the policy asks for {policy.min_judge_kappa:g}."
                " Improve the judge. If only its mistakes were reviewed, review a random queue too."
            )
            reasons.append(OwnReason(gate="min_judge_kappa", decision="inconclusive", detail=detail))
    rows = sides[1]
    judging = np.unique(rows.name[(rows.judge_verdict != NO_VERDICT) & (rows.name >= 0)]).tolist()
    unmeasured = sorted({rows.names[at] for at in judging} - measured)
    note = f"For lack of reviews, min_judge_kappa had nothing to check for {listed(unmeasured)}."
    return reasons, [note] * bool(unmeasured)


def _table_in(sides: Iterable[Verdicts], versions: Collection[str | None]) -> Ints:
    """A review counts once, however many trials of the two runs it carries over to."""
    own: list[tuple[str, int, int]] = []
    carried: set[tuple[str, int, int]] = set()
    for side in sides:
        for at in np.flatnonzero(side.people != NO_VERDICT).tolist():
            if side.versions[at] in versions:
                said = side.cases[at], int(side.judge[at]), int(side.people[at])
                (carried.add if side.carried[at] else own.append)(said)
    counted = [said[1:] for said in (*own, *carried.difference(own))]
    return table_of(*np.array(counted, dtype=np.int64).reshape(-1, 2).T)
