"""The release gate on two stored runs."""

from signaldb_core.gate import decision
from signaldb_core.gate.policy import settings_under
from signaldb_core.models.comparison import page_path
from signaldb_core.models.gate import Gate, GateRequest, Policy
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.comparisons.comparisons import StoredLineup
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.runs.references import ANYWHERE, Lookup


def gate(context: Context, request: GateRequest) -> Gate:
    """Raises NotFound for a side that names no run."""
    context.require(Permission.READ_RESULTS)
    policy = request.policy or Policy()
    start, end = request.start or ANYWHERE.start, request.end or ANYWHERE.end
    sides = comparisons.load(
        context,
        request.baseline,
        request.candidate,
        Lookup(agent=request.agent, set=request.set, start=start, end=end),
        settings=settings_under(policy, context.store.evaluators.settings(context.dataset_key)),
    )
    return decide(
        context, sides, policy, expect_cases=request.expect_cases, limit=request.limit, tools=request.tools
    )


def decide(
    context: Context,
    sides: StoredLineup,
    policy: Policy | None = None,
    *,
    expect_cases: int | None = None,
    limit: int = 50,
    offset: int = 0,
    tools: bool = False,
    explained: bool = True,
) -> Gate:
    """Gate two runs that were loaded with their spans, and under the policy's evaluator settings if any.

    The answer holds what `comparisons.compare` gives, unless a run has no cases.
    """
    answer = decision.gate(
        sides,
        policy or Policy(),
        removed_cases=sides.removed_cases,
        expect_cases=expect_cases,
        limit=limit,
        offset=offset,
    )
    for reason in answer.reasons:
        if reason.gate == "not_caught_up" and (trouble := context.store_trouble()):
            reason.detail = f"Acknowledged results wait in the log, as {trouble}. Tell the server's operator."
    if answer.comparison:
        comparisons.complete(context, sides, answer.comparison, tools=tools, explained=explained)
        answer.link = page_path(answer.comparison.baseline.run_id, answer.comparison.candidate.run_id)
    return answer
