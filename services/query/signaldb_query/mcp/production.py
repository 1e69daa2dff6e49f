"""Tools for production traces."""

from pydantic import Field

from signaldb_core.models.base import Text
from signaldb_core.models.production import MAX_LISTED, ScoredTraceList, TraceFilter
from signaldb_core.models.scores import MAX_SCORES, AcceptedScores, NewScore
from signaldb_query.mcp.tool import Arguments, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.production import scores, traces


class _ListTraces(TraceFilter, Arguments):
    limit: int = Field(20, ge=1, le=MAX_LISTED)
    cursor: Text | None = Field(None, description="The last answer's `next_cursor`.")


@tool("List scored production traces", ScoredTraceList, Permission.READ_RESULTS)
def list_scored_traces(context: Context, given: _ListTraces) -> Page:
    """Production traces with their verdicts, newest first. Their ids go to append_eval_cases_from_traces."""
    found = traces.list_traces(context, given, limit=given.limit, cursor=given.cursor)

    def first(shown: int) -> ScoredTraceList:
        cursor = found.traces[shown - 1].cursor if shown < len(found.traces) else found.next_cursor
        return found.model_copy(update={"traces": found.traces[:shown], "next_cursor": cursor})

    return Page(first=first, count=len(found.traces), paths=("traces",))


class _AddScores(Arguments):
    scores: list[NewScore] = Field(min_length=1, max_length=MAX_SCORES)


@tool("Score production traces", AcceptedScores, Permission.SCORE, effect="adds")
def add_trace_scores(context: Context, given: _AddScores) -> Page:
    """Attach scores to production traces by id. They count in production's figures, and cannot be removed."""
    return Page.of(scores.add_scores(context, given.scores))
