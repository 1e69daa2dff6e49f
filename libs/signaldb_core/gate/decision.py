"""The gate: every check on two runs, and the notes that go with its decision."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from signaldb_core.compare import warnings
from signaldb_core.compare.lineup import LinedUpRun, Lineup
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate import assumptions, completeness, limits, usage
from signaldb_core.gate.broken_cases import broken_cases, stability_notes
from signaldb_core.gate.drops import doubtful_slices, drop_reasons, find_drops
from signaldb_core.gate.hidden_drops import broad_drop, drops_behind_losses, drops_behind_wild_scores
from signaldb_core.gate.judges import StoredTables, doubted_judges, from_exports
from signaldb_core.gate.must_call import must_call
from signaldb_core.gate.reviews import tell_reviews
from signaldb_core.gate.run_state import RunState
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.gate import MAX_REASON_CASES, Gate, Policy, Reason
from signaldb_core.models.stability import Rerun
from signaldb_core.present.formatting import count as counted
from signaldb_core.records import arrays


def gate(
    lineup: Lineup,
    policy: Policy,
    *,
    removed_cases: Collection[str] = (),
    exported: tuple[RunState | None, RunState | None] = (None, None),
    expect_cases: int | None = None,
    reruns: Sequence[Rerun] = (),
    limit: int = 50,
    offset: int = 0,
    every_case: bool = False,
    judges: StoredTables | None = None,
) -> Gate:
    """Decide whether the candidate may be released. Line the runs up under `policy.settings_under`.

    `removed_cases` were taken out of the stored eval set, so the candidate need not run them. `exported`
    has the state of each run that was read from an export. `limit` and `offset` page the comparison's lists.
    `reruns` and the lineup's history can only add a reason: no other check sees them. A reason names its
    first `limit` cases, but at least `MAX_REASON_CASES`, or with `every_case` all. `judges` is for
    `min_judge_kappa`, where a store has reviews of other runs. Exports bring their own.
    """
    decide = partial(
        _decide,
        policy=policy,
        removed_cases=removed_cases,
        exported=exported,
        expect_cases=expect_cases,
        reruns=reruns,
    )
    answer = decide(lineup, limit=limit, offset=offset, every_case=every_case)
    if answer.comparison:
        doubts, notes = doubted_judges(lineup, policy, from_exports(exported) if judges is None else judges)
        answer = answer.with_reasons(doubts)
        answer.notes += notes
    stability = answer.comparison and answer.comparison.stability
    in_history = stability and lineup.history and lineup.history.has_reviews(stability.history)
    is_changed = answer.comparison and (lineup.pair.corrected.any() or in_history)
    tell_reviews(answer, decide(lineup.unreviewed(), limit=0) if is_changed else None)
    return answer


def _decide(
    lineup: Lineup,
    policy: Policy,
    *,
    removed_cases: Collection[str],
    exported: tuple[RunState | None, RunState | None],
    expect_cases: int | None,
    reruns: Sequence[Rerun],
    limit: int,
    offset: int = 0,
    every_case: bool = False,
) -> Gate:
    pair, (baseline, candidate) = lineup.pair, lineup.runs[-2:]
    sides = {"baseline": baseline, "candidate": candidate}
    reasons = list(_incomplete(sides, lineup.caught_up, expect_cases))
    empty = [
        Reason(gate="empty_run", decision="error", detail=f"The {role} ({side.run.run_id}) has no cases.")
        for role, side in sides.items()
        if not side.run.cases
    ]
    if empty:
        return Gate.decide([*reasons, *empty], [], policy, None)

    stability = lineup.stability(policy.alpha, reruns)
    comparison = lineup.compare(limit, offset, alpha=policy.alpha, stability=stability)
    broken = list(broken_cases(stability, policy))
    old, new = (state or RunState() for state in exported)
    if baseline.run.set in (None, candidate.run.set):
        removed_cases = [*removed_cases, *new.removed_cases]
    removed = completeness.removed_from_set(pair, removed_cases)
    subsets = warnings.subset_warnings(baseline.run, candidate.run)
    # A subset never passes, so what it left out need not count against it.
    excused = ~pair.after.ran if candidate.run.case_subset else removed
    over_budget, usage_notes = usage.usage_limits(pair, policy)
    differences = []
    if policy.require_same_versions:
        differences = warnings.version_differences(pair, baseline.run, candidate.run)
    found = find_drops(policy, pair.tests, pair.slice_tests)
    drops = [drop for drop in found if not assumptions.rests_on_direction(pair, drop.test)]
    unknown = list(assumptions.unknown_directions(pair, policy))
    is_file = {role: side.run.started_at is None for role, side in sides.items()}
    gaps = [*completeness.coverage(pair, policy, excused), *completeness.lost_trials(pair, policy)]
    reasons += [
        *(Reason(gate="require_same_versions", decision="error", detail=each) for each in differences),
        *completeness.repeated_uploads(pair, old.uploaded_twice, new.uploaded_twice),
        *_withheld(sides, old, new),
        *(assumptions.mismatched_cases(pair) if policy.check_inputs else ()),
        *assumptions.misspelt_settings(pair, policy),
        *broken,
        *drop_reasons(pair, drops),
        *(() if any(drop.decision == "fail" for drop in drops) else broad_drop(pair, policy)),
        *gaps,
        *(Reason(gate="case_subset", decision="inconclusive", detail=each) for each in subsets),
        *completeness.not_run(pair),
        *(completeness.unfinished_trials(pair) if candidate.still_open and expect_cases is None else ()),
        *completeness.lost_scores(pair, policy),
        *(() if gaps else drops_behind_losses(pair, policy, found)),
        *(() if unknown else drops_behind_wild_scores(pair, policy, found)),
        *unknown,
        *assumptions.changed_directions(pair, policy),
        *assumptions.changed_scales(pair, policy, found),
        *assumptions.changed_judges(pair, policy),
        *assumptions.unread_labels(pair, policy),
        *assumptions.unpaired_results(pair, policy),
        *limits.quality_limits(pair, policy, excused),
        *must_call(lineup, policy, excused),
        *over_budget,
        *(usage.unread_spans(pair) if is_file["baseline"] and not is_file["candidate"] else ()),
    ]
    notes = [
        *(() if reasons else _what_a_pass_leaves_open(pair, comparison)),
        *(
            f"The {role} is still open, so more results may arrive. Close it, or gate with --expect-cases."
            for role, side in sides.items()
            if side.still_open and expect_cases is None
        ),
        *stability_notes(stability, held=bool(broken)),
        *_rejections(sides),
        *_changed_suite(pair, policy, pair.ids(pair.order(removed))),
        *(
            warning
            for warning in comparison.warnings
            if warning not in (*differences, *subsets, *lineup.doubts)
        ),
        *usage_notes,
        *warnings.direction_note(pair),
    ]
    for reason in () if every_case else reasons:
        reason.cases = reason.cases[: max(limit, MAX_REASON_CASES)]
    answer = Gate.decide(reasons, notes, policy, comparison)
    answer.reruns = None if answer.decision == "error" else stability.plan
    return answer


def _incomplete(
    sides: Mapping[str, LinedUpRun], caught_up: bool, expect_cases: int | None
) -> Iterator[Reason]:
    if expect_cases is not None and (cases := sides["candidate"].run.cases) < expect_cases:
        detail = f"The candidate holds {counted(cases, 'case')}, but {expect_cases:,} were expected."
        yield Reason(gate="expect_cases", decision="error", detail=detail)
    if not caught_up:
        detail = "The writers have not yet stored all that they acknowledged. Try again in a moment."
        yield Reason(gate="not_caught_up", decision="error", detail=detail)
    for role, side in sides.items():
        if side.data.set_aside:
            detail = f"Some results of the {role} ({side.run.run_id}) could not be stored and were set aside."
            yield Reason(gate="set_aside", decision="error", detail=detail)
        if side.data.waiting:
            detail = f"{warnings.still_waiting(side.run.run_id, side.data.waiting)}."
            yield Reason(gate="waiting_results", decision="error", detail=detail)


def _withheld(sides: Mapping[str, LinedUpRun], *states: RunState) -> Iterator[Reason]:
    """What an export lacks for want of a scope, and the gate on stored runs would have used."""
    has_inputs = [
        state.inputs_withheld or arrays.present(side.results, "input").any()
        for side, state in zip(sides.values(), states, strict=True)
    ]
    for role, state in zip(sides, states, strict=True):
        for lacks, what, scope in (
            (state.inputs_withheld and all(has_inputs), "the inputs that pair its cases", "traces:read"),
            (state.labels_withheld, "its eval set's categories and tags", "evals:read"),
        ):
            if lacks:
                detail = (
                    f"The {role} was exported without {what}. Use a key with {scope}, or two stored runs."
                )
                yield Reason(gate="withheld", decision="inconclusive", detail=detail)


def _rejections(sides: Mapping[str, LinedUpRun]) -> Iterator[str]:
    for role, side in sides.items():
        if side.run.rejected:
            lost = counted(side.run.rejected, "result")
            yield f"Rejected at ingest, and counted as lost: {lost} of the {role}. Ingest health says why."


def _what_a_pass_leaves_open(pair: RunPair, comparison: Comparison) -> Iterator[str]:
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
    if slices := doubtful_slices(pair):
        yield f"Too few cases to tell from noise, but half or more fell sharply in {listed(slices)}."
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
    in_both = set(pair.baseline.rows.names) & set(pair.candidate.rows.names)
    neutral = {name for name, rule in zip(pair.names, pair.rules, strict=True) if not rule.sign} & in_both
    if neutral:
        yield f"Not judged, because their direction is neutral: {listed(sorted(neutral))}."
    if unread := sorted(in_both - neutral - {test.evaluator for test in pair.tests}):
        yield (
            f"Not compared, because no case has their score or verdict in both runs: {listed(unread)}. "
            "Labels of your own count once they are in pass_labels and fail_labels."
        )
    if unknown := sorted(policy.evaluators.keys() - set(pair.names)):
        yield f"The policy has settings for evaluators that neither run has: {listed(unknown)}."
