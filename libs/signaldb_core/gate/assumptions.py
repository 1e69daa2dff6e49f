"""Whether the decision rests on something that nobody said: a direction, a label's meaning, a like judge."""

import difflib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from signaldb_core.compare import warnings
from signaldb_core.compare.alignment import Side
from signaldb_core.compare.paired import PairedTest
from signaldb_core.compare.run_pair import UNMOVED, RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.drops import Drop, describe, find_drops
from signaldb_core.gate.reasons import p_is, reason
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.records.names import bare_label, folded
from signaldb_core.scoring.doubts import is_about_unit, sounds_lower
from signaldb_core.scoring.pass_rule import NO_VERDICT, Rule, rules_for
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.stats import statistics
from signaldb_core.text import excerpt

_TESTED_LABELS = 100  # The commonest of an evaluator's.
_ALIKE = 0.85


def rests_on_direction(pair: RunPair, test: PairedTest) -> bool:
    """Whether the test's sign is in doubt. That of stated verdicts never is."""
    return test.evaluator in pair.directions_in_doubt and (
        test.metric == "mean" or pair.is_decided_by_score(test.evaluator)
    )


def mirrored(pair: RunPair, tests: list[PairedTest]) -> list[PairedTest]:
    """The tests whose sign is in doubt, as they would be with the other one."""
    return [replace(test, sign=-test.sign) for test in tests if rests_on_direction(pair, test)]


def set_direction(pair: RunPair, name: str) -> str:
    return (
        f"Nothing says whether higher or lower is better for {name}. Set direction under [evaluators] in the "
        f"policy, or run: {warnings.lower_is_better(name, pair.baseline, pair.candidate)}"
    )


def unknown_directions(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    """A move that would keep the candidate from passing under one of the two directions."""
    if not pair.directions_in_doubt:
        return

    def both_ways(tests: list[PairedTest]) -> list[PairedTest]:
        return [test for test in tests if rests_on_direction(pair, test)] + mirrored(pair, tests)

    slices = {key: both_ways(tests) for key, tests in pair.slice_tests.items()}
    drops = sorted(find_drops(policy, both_ways(pair.tests), slices), key=lambda drop: drop.test.metric)
    for name in pair.directions_in_doubt:
        if drop := next((drop for drop in drops if drop.test.evaluator == name), None):
            detail = f"{describe(drop.test, policy, drop.place)}. {set_direction(pair, name)}"
            yield reason(
                pair, "inconclusive", "direction_unknown", detail, drop.test.worst_cases(pair.deltas)
            )


def _moved_means(pair: RunPair, policy: Policy) -> Iterator[tuple[PairedTest, Rule, Rule]]:
    """The means that moved by more than noise, each with the rule that either run would have by itself."""
    moved = [test for test in pair.tests if test.metric == "mean" and test.p_adjusted < policy.alpha]
    if moved:
        before, after = (rules_for([run.rows.table], {}) for run in (pair.baseline, pair.candidate))
        yield from ((test, before[test.evaluator], after[test.evaluator]) for test in moved)


def changed_scales(pair: RunPair, policy: Policy, seen: list[Drop]) -> Iterator[Reason]:
    """A judge that goes from 0.9 of 1 to 30 of 100 has not seen the agent get better."""
    blocked = {drop.test.evaluator for drop in seen}
    for test, old, new in _moved_means(pair, policy):
        if test.evaluator in blocked or not test.sign or pair.candidate.rule(test.evaluator).scale_set:
            continue
        both_sent = not (old.scale_assumed or new.scale_assumed)
        if old.scale != new.scale and (both_sent or (old.scale == (0, 1) and not is_about_unit(new.scale))):
            scales = ", then ".join(f"{low:g} to {high:g}" for low, high in (old.scale, new.scale))
            detail = (
                f"{describe(test, policy)}, but its scale changed too ({scales}). Judge the baseline on the "
                "new scale, or set the evaluator's scale if it is the same."
            )
            yield reason(pair, "inconclusive", "scale_changed", detail)


def changed_directions(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    # A baseline that sent none was read as `higher`, under which a fall would have been a drop.
    first_sent = [
        f"{test.evaluator} (none, then {new.direction})"
        for test, old, new in _moved_means(pair, policy)
        if old.direction_assumed and new.sign < 1 and test.change < 0 and not sounds_lower(test.evaluator)
        if not pair.candidate.rule(test.evaluator).direction_set
    ]
    if turned := warnings.turned_around(pair, unless_set=True) or first_sent:
        detail = (
            f"The runs sent different directions for {listed(turned)}, so a drop could read as a "
            "gain. Set the direction in the policy, or with `signaldb-cli evals evaluators set`."
        )
        yield reason(pair, "inconclusive", "direction_changed", detail)


def changed_judges(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    """A gain that came with a new judge may be the judge's leniency, behind which the agent got worse."""
    for name, change in warnings.changed_evaluators(pair).items():
        gains = [test for test in pair.tests if test.evaluator == name and -test.drop >= policy.min_effect]
        if gain := next((test for test in gains if test.sign and test.p_adjusted < policy.alpha), None):
            detail = (
                f"{describe(gain, policy)}, but the evaluator changed too ({change}), and a milder one would "
                "hide a drop. Judge the baseline with the new version."
            )
            yield reason(pair, "inconclusive", "evaluator_changed", detail)


def misspelt_settings(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    """A policy may serve other suites too, so only a near miss of an evaluator without settings counts."""
    unset = {folded(name): name for name in pair.names if name not in policy.evaluators}
    for name in sorted(policy.evaluators.keys() - set(pair.names)):
        for meant in difflib.get_close_matches(folded(name), unset, 1, _ALIKE):
            if meant.rstrip("0123456789") != folded(name).rstrip("0123456789") or meant == folded(name):
                detail = (
                    f"The policy has settings for {name[:60]!r}, which neither run has, and none for "
                    f"{unset[meant]!r}. Correct the name, or give that one a section too."
                )
                yield reason(pair, "error", "policy", detail)


def mismatched_cases(pair: RunPair) -> Iterator[Reason]:
    if ids := pair.pairing.mismatched:
        detail = (
            f"The inputs show that the ids of {counted(len(ids), 'case')} mean other cases in the candidate "
            "than in the baseline, as after a shuffle, and do not show which belong together. Give each case "
            "an id of its own. If the inputs are meant to vary, set check_inputs = false in the policy."
        )
        cases = np.array([arrays.position(pair.cases, each) for each in ids], dtype=np.int64)
        yield reason(pair, "error", "mismatched_cases", detail, cases)


def unread_labels(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    """Labels that neither pass nor fail are in no figure, so a shift from `good` to `bad` would go unseen."""
    # Beside a score that stayed level, such a label is all that shows a change.
    unread = np.logical_or(*map(_has_unread_label, (pair.before, pair.after))) & (pair.sign != 0)
    unread &= ~pair.before.judged | ((pair.before.mean == pair.after.mean) & (pair.moves == UNMOVED))
    if not unread.any():
        return
    before, after = _labels(pair.before), _labels(pair.after)
    unread &= (before != "") & (after != "")
    for name, own in zip(pair.names, pair.cells_of, strict=True):
        moved = unread[own] & (before[own] != after[own])
        if not moved.any():
            continue
        old, new, cases = before[own][moved], after[own][moved], pair.case[own][moved]
        labels, uses = np.unique(np.concatenate([old, new]), return_counts=True)
        shifts = [
            (statistics.mcnemar(int((old == label).sum()), int((new == label).sum())), label)
            for label in labels[np.argsort(-uses, kind="stable")[:_TESTED_LABELS]]
        ]
        p_value, label = min(shifts)
        if p_value * max(len(shifts) - 1, 1) < policy.alpha or policy.max_regressions is not None:
            first = np.flatnonzero((old == label) | (new == label))[0]
            example = " to ".join(repr(excerpt(each[first], 60)) for each in (old, new))
            detail = (
                f"The label of {name} changed on {counted(len(cases), 'case')}, as from {example}, and "
                "nothing says which is better. Set its pass_labels and fail_labels, or make it neutral."
            )
            yield reason(pair, "inconclusive", "unread_labels", detail, cases)


def _has_unread_label(side: Side) -> Flags:
    rows = side.run.rows
    return (
        side.count(arrays.present(rows.table, "label") & ~(rows.stated | rows.errored | rows.corrected)) > 0
    )


def _labels(side: Side) -> np.ndarray:
    """Each cell's label, the first in sorted order if it has several."""
    rows, cells = side.run.rows, side.run.cells
    labels, label = arrays.encode(rows.table, "label")
    label = np.where(rows.errored, -1, label)[cells.row]
    first = arrays.pick(label, arrays.firsts(cells.of_row, len(cells.name), label >= 0, label))
    return np.array([*map(bare_label, labels), ""], dtype=object)[side.by_cell(first, -1)]


def unpaired_results(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    """Results without a case id or a name cannot be paired, but can still be worse as a group."""
    before, after = _unpaired(pair.baseline), _unpaired(pair.candidate)
    for name in sorted(before.keys() & after.keys()):
        from scipy.stats import mannwhitneyu  # Slow to import, and seldom needed.

        p_value = float(mannwhitneyu(after[name], before[name], alternative="less").pvalue)
        if p_value * len(after) < policy.alpha:
            detail = (
                f"The results{name and ' of '}{name} that lack a case id or an evaluator's name are worse in "
                f"the candidate ({p_is(p_value)}). Send both, so that they can be compared case by case."
            )
            yield reason(pair, "inconclusive", "unpaired_results", detail)


def _unpaired(run: ScoredRun) -> dict[str, Floats]:
    """By evaluator, how good each result is: its score, else its verdict."""
    rows = run.rows
    loose: Flags = rows.is_result & ((rows.name < 0) | (rows.case >= len(rows.cases)))
    loose &= (rows.verdict != NO_VERDICT) | ~np.isnan(rows.score)
    found = {}
    for index in np.unique(rows.name[loose]).tolist():
        name = rows.names[index] if index >= 0 else ""
        own: Ints = np.flatnonzero(loose & (rows.name == index))
        by_score = not np.isnan(rows.score[own]).any()
        found[name] = run.rule(name).sign * rows.score[own] if by_score else rows.verdict[own].astype(float)
    return found
