"""Comparisons, cases and traces."""

from typing import Annotated

from fastapi import Depends, Query

from signaldb_core.models.cases import Case, CaseFilter, CaseList, Trace
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.gate import Gate, GateRequest
from signaldb_query.http.guard import End, Gater, Limit, Offset, Reader, Start, api_router, needs
from signaldb_query.http.runs import Reference
from signaldb_query.operations.comparisons import cases, comparisons, gates, traces
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.runs.references import DEFAULT_START, Lookup

router = api_router("comparisons")


async def _lookup(
    agent: str | None = None, set: str | None = None, start: Start = DEFAULT_START, end: End = "now"
) -> Lookup:
    return Lookup(agent=agent, set=set, start=start, end=end)


Where = Annotated[Lookup, Depends(_lookup)]


@router.get("/evals/compare")
def compare_runs(
    context: Reader,
    baseline: Reference,
    candidate: Reference,
    lookup: Where,
    limit: Limit = 50,
    offset: Offset = 0,
    tools: bool = False,
) -> Comparison:
    """What got worse from one run to another. `tools` needs `traces:read`."""
    return comparisons.compare(context, baseline, candidate, lookup, limit=limit, offset=offset, tools=tools)


@router.post("/evals/gate")
def gate_runs(context: Gater, request: GateRequest) -> Gate:
    """May the candidate be released? Only `decision: "pass"` says so.

    With `evals:write` or `evals:upload` the decision is recorded, unless `record` is false.
    """
    return gates.gate(context, request)


@router.get("/evals/cases")
def list_cases(
    context: Reader,
    run: Reference,
    lookup: Where,
    baseline: str | None = None,
    only: CaseFilter = "all",
    evaluator: str | None = None,
    category: str | None = None,
    cause: Annotated[str | None, Query(description="An `id` from the comparison's `changes.causes`.")] = None,
    search: Annotated[str | None, Query(max_length=1000)] = None,
    tools: bool = False,
    limit: Limit = 50,
    offset: Offset = 0,
) -> CaseList:
    """The cases of a run or, with `baseline`, of a comparison."""
    wanted = cases.CaseSearch(only=only, evaluator=evaluator, category=category, cause=cause, text=search)
    sides = comparisons.load(context, baseline, run, lookup, with_spans=False)
    return cases.list_cases(context, sides, wanted, tools=tools, limit=limit, offset=offset)


@router.get("/evals/case")
def get_case(
    context: Reader,
    run: Reference,
    case: str,
    lookup: Where,
    baseline: str | None = None,
    trial: int | None = None,
    baseline_trial: int | None = None,
) -> Case:
    """One case in full, on its worst trial. Its trace is included if the key has `traces:read`."""
    return cases.get_case(
        context, comparisons.find_runs(context, baseline, run, lookup), case, trial, baseline_trial
    )


@router.get("/traces/{trace_id}")
def get_trace(
    context: Annotated[Context, Depends(needs(Permission.READ_TRACES))],
    trace_id: str,
    limit: Limit = traces.DEFAULT_SPANS,
    offset: Offset = 0,
) -> Trace:
    """A span tree. Results are included if the key may read them."""
    return traces.get_trace(context, trace_id, limit=limit, offset=offset)
