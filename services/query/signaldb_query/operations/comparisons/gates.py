"""The release gate on two stored runs."""

from collections.abc import Sequence

from signaldb_core.gate import decision
from signaldb_core.gate.broken_cases import with_breakages
from signaldb_core.gate.policy import policy_in_force, settings_under
from signaldb_core.models.comparison import page_path
from signaldb_core.models.gate import Gate, GateRequest, Policy
from signaldb_core.models.stability import Rerun
from signaldb_core.stability.reruns import check_versions
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.comparisons.comparisons import StoredLineup
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.decisions import records
from signaldb_query.operations.judging.corrections import stored_tables
from signaldb_query.operations.runs.references import ANYWHERE, Lookup


def gate(context: Context, request: GateRequest) -> Gate:
    """Decide, and record that if the principal may write. Raises NotFound for a side that names no run."""
    context = context.for_gate()
    start, end = request.start or ANYWHERE.start, request.end or ANYWHERE.end
    lookup = Lookup(agent=request.agent, set=request.set, start=start, end=end)
    found = comparisons.find_runs(context, request.baseline, request.candidate, lookup)
    policy, source = policy_in_force(request.policy, found.policy, strict=request.strict)
    settings = settings_under(policy, context.store.evaluators.settings(context.dataset_key))
    sides = comparisons.load_found(context, found, with_spans=True, settings=settings)
    answer = decide(
        context,
        sides,
        policy,
        expect_cases=request.expect_cases,
        reruns=request.reruns,
        limit=request.limit,
        tools=request.tools,
    ).with_reasons(request.reasons)
    answer.policy_source = source
    # A store that is behind may be unable to write, and the answer then says why.
    if request.record and found.caught_up and context.can(Permission.UPLOAD):
        answer.recorded = records.record(context, found.runs[0], found.candidate, answer)
    return answer


def decide(
    context: Context,
    sides: StoredLineup,
    policy: Policy | None = None,
    *,
    expect_cases: int | None = None,
    reruns: Sequence[Rerun] = (),
    limit: int = 50,
    offset: int = 0,
    tools: bool = False,
    explained: bool = True,
    every_case: bool = False,
) -> Gate:
    """Gate two runs that were loaded with their spans, and under the policy's evaluator settings if any.

    The answer holds what `comparisons.compare` gives, unless a run has no cases. Nothing is recorded.
    """
    policy, source = policy_in_force(policy, sides.policy)
    check_versions(reruns, *(side.run.version for side in sides.runs))
    answer = decision.gate(
        sides,
        policy,
        removed_cases=sides.removed_cases,
        expect_cases=expect_cases,
        reruns=reruns,
        limit=limit,
        offset=offset,
        every_case=every_case,
        judges=None if policy.min_judge_kappa is None else stored_tables(context),
    )
    if sides.baseline and answer.comparison and answer.comparison.counts.regressions:
        earlier = records.breakages(context, sides.baseline.stored, sides.candidate.stored)
        answer = with_breakages(answer, sides.pair, earlier, policy, has_reruns=bool(reruns))
    answer.policy_source = source
    for reason in answer.reasons:
        if reason.gate == "not_caught_up" and (trouble := context.store_trouble()):
            reason.detail = f"Acknowledged results wait in the log, as {trouble}. Tell the server's operator."
    if answer.comparison:
        comparisons.complete(context, sides, answer.comparison, tools=tools, explained=explained)
        answer.link = page_path(answer.comparison.baseline.run_id, answer.comparison.candidate.run_id)
    return answer
