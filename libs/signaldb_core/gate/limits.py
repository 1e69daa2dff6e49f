"""A policy's hard limits on pass rates and single cases.

They make no allowance for noise, so what could not be judged and might have broken one is `inconclusive`.
"""

from collections.abc import Iterator

import numpy as np

from signaldb_core.compare import paired, warnings
from signaldb_core.compare.losses import lost_as_failed, tally
from signaldb_core.compare.paired import PairedTest
from signaldb_core.compare.run_pair import BETTER, FAILING, REGRESSION, UNJUDGED, WORSE, RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.assumptions import rests_on_direction, set_direction
from signaldb_core.gate.reasons import reason
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.records.arrays import Flags
from signaldb_core.scoring import doubts


def quality_limits(pair: RunPair, policy: Policy, removed: Flags) -> Iterator[Reason]:
    if policy.max_pass_rate_drop is not None:
        yield from _pass_rate_drops(pair, policy.max_pass_rate_drop)
    if policy.max_regressions is not None:
        yield from _regressions(pair, policy.max_regressions)
    if policy.must_pass:
        yield from _must_pass(pair, policy.must_pass, removed)


def _pass_rate_drops(pair: RunPair, limit: float) -> Iterator[Reason]:
    def fell(test: PairedTest) -> str:
        return (
            f"The pass rate of {test.evaluator} fell by {test.drop * 100:.1f} points "
            f"on {counted(len(test.cases), 'case')} (limit {limit * 100:g})"
        )

    def over(tests: list[PairedTest]) -> dict[str, PairedTest]:
        rates = (test for test in tests if test.metric == "pass_rate" and not rests_on_direction(pair, test))
        return {test.evaluator: test for test in rates if test.drop > limit}

    broken = over(pair.tests)
    for test in broken.values():
        yield reason(pair, "fail", "max_pass_rate_drop", f"{fell(test)}.", test.worst_cases(pair.deltas))
    if not broken and (found := lost_as_failed(pair)):
        for test in over(paired.overall_tests(found[0])).values():
            detail = f"{fell(test)}, if its lost trials count as failures. Run those cases again."
            yield reason(pair, "inconclusive", "max_pass_rate_drop", detail, test.worst_cases(pair.deltas))
    yield from _unsure_verdicts(pair, "max_pass_rate_drop", np.isin(pair.moves, (WORSE, BETTER)))


def _regressions(pair: RunPair, limit: int) -> Iterator[Reason]:
    unsure = _of(pair, pair.directions_in_doubt) & (pair.after.cell_crashes <= pair.before.cell_crashes)
    stated = ~_of(pair, [name for name in pair.directions_in_doubt if pair.is_decided_by_score(name)])
    unsure &= ~(stated & (pair.after.pass_rate != pair.before.pass_rate))
    only_unsure = pair.cases_of(pair.moves <= FAILING) & ~pair.cases_of((pair.moves <= FAILING) & ~unsure)
    regressed = (pair.outcomes == REGRESSION) & ~only_unsure
    if regressed.sum() > limit:
        detail = f"{counted(int(regressed.sum()), 'case')} regressed (limit {limit:,})."
        yield reason(pair, "fail", "max_regressions", detail, pair.order(regressed))
        return
    moved = unsure & np.isin(pair.moves, (WORSE, BETTER))
    lost = pair.cases_of(_newly_lost(pair) & (pair.before.pass_rate != 0))
    if (open_cases := regressed | lost | pair.cases_of(moved)).sum() > limit:
        detail = f"Up to {counted(int(open_cases.sum()), 'case')} may have regressed (limit {limit:,}). "
        if moved.any():
            detail += set_direction(pair, pair.names[pair.name[moved][0]])
        else:
            detail += f"Run again the {counted(int(lost.sum()), 'case')} that lost a judgement."
        yield reason(pair, "inconclusive", "max_regressions", detail, pair.order(open_cases & ~regressed))


def _must_pass(pair: RunPair, entries: list[str], removed: Flags) -> Iterator[Reason]:
    required, unknown = pair.among([]), []
    for entry in dict.fromkeys(entries):
        required |= (named := pair.named(entry))
        if not named.any():
            unknown.append(repr(entry[:60]))
    if unknown:
        detail = f"must_pass names no case, category or tag of either run: {listed(unknown)}."
        yield reason(pair, "error", "policy", detail)

    after, required = pair.after, required & ~removed
    sure = ~_of(pair, [name for name in pair.directions_in_doubt if pair.is_decided_by_score(name)])
    lost = (tally(pair, after).lost > 0) & (pair.sign != 0)
    failed = (after.fails > 0) & sure | lost & ~after.judged | (pair.moves == UNJUDGED) & (pair.sign != 0)
    passed = pair.cases_of(after.has_verdict) & ~pair.cases_of(failed) & (after.crashes == 0)
    if len(cases := np.flatnonzero(required & ~passed)):
        detail = f"{counted(len(cases), 'case')} that must pass failed, crashed or went unjudged."
        yield reason(pair, "fail", "must_pass", detail, cases)
        return
    rows = after.run.rows
    unread = (after.count(~rows.errored) > 0) & ~after.judged & (pair.sign != 0)
    for cells, what in (
        (lost, "lost a trial, which might have failed. Run them again"),
        (
            unread,
            "have a label without a verdict. Set pass_labels and fail_labels",
        ),
    ):
        if len(cases := np.flatnonzero(required & pair.cases_of(cells))):
            detail = f"Of the cases that must pass, {len(cases):,} {what}."
            yield reason(pair, "inconclusive", "must_pass", detail, cases)
    yield from _unsure_verdicts(pair, "must_pass", required[pair.case] & after.has_verdict)


def _unsure_verdicts(pair: RunPair, key: str, cells: Flags) -> Iterator[Reason]:
    """The evaluators whose verdicts on these cells rest on a default that may not suit them."""
    for name, rule, own in zip(pair.names, pair.rules, pair.cells_of, strict=True):
        if not (cells[own].any() and pair.is_decided_by_score(name)):
            continue
        if name in pair.directions_in_doubt:
            gate, remedy = "direction_unknown", set_direction(pair, name)
        elif doubts.threshold_in_doubt(rule):
            gate, command = (
                "threshold_unknown",
                warnings.settings_command(name, warnings.midpoint(*rule.scale)),
            )
            remedy = (
                f"Its scores run from {rule.scale[0]:g} to {rule.scale[1]:g}, yet pass at 0.5 by default. "
                f"Set pass_threshold under [evaluators] in the policy, or run: {command}"
            )
        else:
            continue
        detail = f"{key} needs the verdicts of {name}. {remedy}"
        yield reason(pair, "inconclusive", gate, detail, pair.case[own][cells[own]])


def _newly_lost(pair: RunPair) -> Flags:
    before, after = (tally(pair, side).lost for side in (pair.before, pair.after))
    lost: Flags = (after > before) & pair.before.judged & (pair.sign != 0)
    return lost


def _of(pair: RunPair, names: list[str]) -> Flags:
    """The cells of these evaluators."""
    return np.isin(pair.name, [pair.names.index(name) for name in names])
