"""A tool that reads people's reviews. None writes one: a review is a person's word against a model's."""

from pydantic import Field

from signaldb_core.models.base import Text
from signaldb_core.models.reviews import ReviewList
from signaldb_query.mcp.comparisons import Reference, RunLookup
from signaldb_query.mcp.tool import Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.reviews import reviews


class _ListReviews(RunLookup):
    run: Reference | None = None
    case_id: Text | None = None
    evaluator: Text | None = None
    disputed: bool = Field(default=False, description="Only open disagreements.")
    offset: Offset = 0


@tool("List people's reviews", ReviewList, Permission.READ_RESULTS)
def list_reviews(context: Context, given: _ListReviews) -> Page:
    """People's verdicts and notes on what judges said, newest first. Figures and gates already use them."""
    found = reviews.list_reviews(
        context,
        run=given.run,
        lookup=given.lookup,
        case=given.case_id,
        evaluator=given.evaluator,
        disputed=given.disputed,
        offset=given.offset,
    )
    return Page.of(found, "reviews", offset=given.offset)
