"""Tools that look into cases and traces."""

from pydantic import BaseModel, Field

from signaldb_core.models.base import Text
from signaldb_core.models.cases import Case, CaseFilter, CaseList, Trace
from signaldb_query.mcp.comparisons import Reference, RunLookup
from signaldb_query.mcp.tool import Arguments, Limit, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.comparisons import cases, comparisons, traces
from signaldb_query.operations.context import Context, Permission


class _OfRun(RunLookup):
    run: Reference
    baseline: Text | None = None

    def find(self, context: Context) -> comparisons.FoundRuns:
        return comparisons.find_runs(context, self.baseline, self.run, self.lookup)


class _ListCases(_OfRun):
    only: CaseFilter = Field("all", description="Those before `all` need a baseline.")
    evaluator: Text | None = None
    category: Text | None = None
    cause: Text | None = None
    search: Text | None = Field(None, max_length=1000)
    include_tools: bool = False
    limit: Limit = 50
    offset: Offset = 0


@tool("List a run's cases", CaseList, Permission.READ_RESULTS)
def list_eval_cases(context: Context, given: _ListCases) -> Page:
    """List a run's cases, or with `baseline` how each changed.

    `category` may be a tag. `search` looks in ids, explanations, inputs and outputs. A change with
    `direction_in_doubt` is neither better nor worse.
    """
    wanted = cases.CaseSearch(
        only=given.only,
        evaluator=given.evaluator,
        category=given.category,
        cause=given.cause,
        text=given.search,
    )
    found = cases.list_cases(
        context,
        comparisons.load_found(context, given.find(context), with_spans=False),
        wanted,
        tools=given.include_tools,
        limit=given.limit,
        offset=given.offset,
    )
    return Page.of(found, "cases", offset=given.offset, more=found.has_more)


class _GetCase(_OfRun):
    case_id: Text
    trial: int | None = Field(None, description="By default the worst.")
    baseline_trial: int | None = None
    offset: Offset = 0


@tool("Get one case", Case, Permission.READ_RESULTS)
def get_eval_case(context: Context, given: _GetCase) -> Page:
    """One case's input, output and judges' explanations; with `baseline`, on both sides.

    `tools` marks its calls against the baseline's. For each step, pass a side's `trace_id` to get_trace.
    """
    case = cases.get_case(context, given.find(context), given.case_id, given.trial, given.baseline_trial)
    sides = {name: side for name in ("candidate", "baseline") if (side := getattr(case, name))}
    count = max(len(side.results[given.offset :]) for side in sides.values())

    def first(shown: int) -> BaseModel:
        page = slice(given.offset, given.offset + shown)
        return case.model_copy(
            update={
                name: side.model_copy(update={"trace": None, "results": side.results[page]})
                for name, side in sides.items()
            }
        )

    return Page(
        first=first,
        count=count,
        paths=[f"{name}.results" for name in sides],
        offset=given.offset,
        has_more=lambda shown: shown < count,
        at_least=8,
    )


class _GetTrace(Arguments):
    trace_id: Text = Field()
    limit: Limit = 200
    offset: Offset = 0


@tool("Get a trace", Trace, Permission.READ_TRACES)
def get_trace(context: Context, given: _GetTrace) -> Page:
    """A trace's spans in tree order. For one span uncut, pass its position as `offset`, with `limit` 1."""
    found = traces.get_trace(context, given.trace_id, limit=given.limit, offset=given.offset)
    more = found.has_more or len(found.results) > given.offset + given.limit
    found.results = found.results[given.offset : given.offset + given.limit]
    return Page.of(found, "spans", "results", offset=given.offset, more=more, at_least=12)
