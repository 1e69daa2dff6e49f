"""The gate: every check on two runs, and the notes that go with its decision."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from signaldb_core import advice
from signaldb_core.advice import counted, listed
from signaldb_core.alignment import Tags
from signaldb_core.columns import NO_ROWS
from signaldb_core.compare import RunPair
from signaldb_core.explanations import explain
from signaldb_core.gate import limits, wholeness
from signaldb_core.gate.drops import drops
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.gate import Gate, Policy, Reason
from signaldb_core.models.runs import Run
from signaldb_core.pass_rule import rules_for
from signaldb_core.policy import settings_under
from signaldb_core.scoring import ScoredRun


@dataclass(frozen=True, slots=True, kw_only=True)
class GateRun:
    """One side of a gate, with what its results cannot tell."""

    run: Run  # Its figures are worked out anew, under the policy's settings.
    results: pa.Table  # With an `explanation` column, the judges' words are filled in.
    spans: pa.Table = field(default_factory=lambda: NO_ROWS)
    set_aside: bool = False  # The store could not take one of its batches.
    still_open: bool = False  # It comes over OTLP, and is neither closed nor quiet.


def gate(
    baseline: GateRun,
    candidate: GateRun,
    policy: Policy,
    *,
    settings: Mapping[str, EvaluatorSettings] | None = None,
    tags: Tags | None = None,
    removed_cases: Collection[str] = (),
    caught_up: bool = True,
    limit: int = 50,
) -> Gate:
    """Decide whether the candidate may be released.

    `removed_cases` were taken out of the stored eval set, so the candidate need not run them. `caught_up`
    is false when the writers may hold acknowledged results that the store lacks. `limit` caps the
    comparison's lists.
    """
    sides = {"baseline": baseline, "candidate": candidate}
    rules = rules_for([baseline.results, candidate.results], settings_under(policy, settings or {}))
    before, after = (ScoredRun(side.results, rules, side.spans) for side in sides.values())
    reasons = list(_incomplete(sides, caught_up))
    empty = [
        Reason(gate="empty_run", decision="error", detail=f"The {role} ({side.run.run_id}) has no cases.")
        for (role, side), scored in zip(sides.items(), (before, after), strict=True)
        if not scored.rows.cases
    ]
    if empty:
        return Gate.decide([*reasons, *empty], [], policy, None)

    pair = RunPair(before, after, tags)
    comparison = pair.report(
        baseline.run.model_copy(update=dict(before.figures())),
        candidate.run.model_copy(update=dict(after.figures())),
        limit,
        alpha=policy.alpha,
    )
    explain([*comparison.regressions, *comparison.unjudged], candidate.results, rules)

    removed = wholeness.removed_from_set(pair, removed_cases)
    over_budget, usage_notes = limits.usage_limits(pair, policy)
    differences = []
    if policy.require_same_versions:
        differences = advice.version_differences(pair, baseline.run, candidate.run)
    reasons += [
        *(Reason(gate="require_same_versions", decision="error", detail=each) for each in differences),
        *wholeness.repeated_uploads(pair),
        *drops(pair, policy),
        *wholeness.coverage(pair, policy, removed),
        *wholeness.lost_trials(pair, policy),
        *limits.quality_limits(pair, policy, removed),
        *over_budget,
    ]
    notes = [
        *(() if reasons else _what_a_pass_leaves_open(comparison)),
        *(
            f"The {role} is still open, so more results may arrive. Close it, or gate with --expect-cases."
            for role, side in sides.items()
            if side.still_open
        ),
        *_changed_suite(pair, policy, pair.ids(pair.order(removed))),
        *(warning for warning in comparison.warnings if warning not in differences),
        *usage_notes,
        *advice.direction_note(pair),
    ]
    return Gate.decide(reasons, notes, policy, comparison)


def _incomplete(sides: Mapping[str, GateRun], caught_up: bool) -> Iterator[Reason]:
    if not caught_up:
        detail = "The writers have not yet stored all that they acknowledged. Try again in a moment."
        yield Reason(gate="not_caught_up", decision="error", detail=detail)
    for role, side in sides.items():
        if side.set_aside:
            detail = f"Some results of the {role} ({side.run.run_id}) could not be stored and were set aside."
            yield Reason(gate="set_aside", decision="error", detail=detail)


def _what_a_pass_leaves_open(comparison: Comparison) -> Iterator[str]:
    counts = comparison.counts
    if counts.regressions:
        yield (
            f"{counted(counts.regressions, 'case')} regressed and {counts.improvements:,} improved, "
            f"within what the policy allows: {_some(comparison, 'regressions', counts.regressions)}."
        )
    if counts.unjudged:
        yield (
            f"The candidate lost a judgement on {counted(counts.unjudged, 'case')}: "
            f"{_some(comparison, 'unjudged', counts.unjudged)}."
        )
    missable = []
    for each in comparison.evaluators:
        rate, mean = each.stats.pass_rate, each.stats.mean
        if each.direction == "neutral" or not (rate or mean):
            continue
        sizes = [f"{rate.detectable * 100:.1f} points of pass rate"] if rate and rate.detectable else []
        if mean and mean.detectable and not (rate and rate.detectable == mean.detectable):
            sizes.append(f"{mean.detectable:.3g} of the mean")
        missable.append(f"{each.name} ({' or '.join(sizes) or 'any size'})")
    yield f"These runs could have missed a drop of up to: {listed(missable)}."


def _some(comparison: Comparison, which: str, total: int) -> str:
    return listed([change.case_id for change in getattr(comparison, which)], total)


def _changed_suite(pair: RunPair, policy: Policy, removed: list[str]) -> Iterator[str]:
    if removed:
        yield f"Not expected of the candidate, because the eval set no longer holds them: {listed(removed)}."
    missing = int((~pair.after.ran).sum()) - len(removed)
    if 0 < missing <= policy.max_missing_cases:
        yield f"The candidate did not run {counted(missing, 'case')} of the baseline, as the policy allows."
    if new := sorted(set(pair.names) - set(pair.baseline.rows.names)):
        yield f"Not compared, because the baseline has no result from them: {listed(new)}."
    if unknown := sorted(policy.evaluators.keys() - set(pair.names)):
        yield f"The policy has settings for evaluators that neither run has: {listed(unknown)}."
