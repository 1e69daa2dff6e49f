"""Tools for production traces."""

from pydantic import Field

from signaldb_core.models.scores import MAX_SCORES, AcceptedScores, NewScore
from signaldb_query.mcp.tool import Arguments, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.production import scores


class _AddScores(Arguments):
    scores: list[NewScore] = Field(min_length=1, max_length=MAX_SCORES)


@tool("Score production traces", AcceptedScores, Permission.SCORE, effect="adds")
def add_trace_scores(context: Context, given: _AddScores) -> Page:
    """Attach scores to production traces by id. They count in production's figures, and cannot be removed."""
    return Page.of(scores.add_scores(context, given.scores))
