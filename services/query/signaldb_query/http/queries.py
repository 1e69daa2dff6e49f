"""Query IR."""

from typing import Annotated

from fastapi import Body, Depends
from pydantic import SkipValidation

from signaldb_core.models.query import Query
from signaldb_core.models.query_answers import QueryAnswer
from signaldb_query.http.guard import api_router, needs
from signaldb_query.operations import queries
from signaldb_query.operations.context import Context, Permission

router = api_router("query")


# The document is checked by `run_query`, whose refusals are 400s with positions.
@router.post("/query")
def query(
    context: Annotated[Context, Depends(needs(Permission.QUERY))],
    document: Annotated[Query, SkipValidation, Body()],
) -> QueryAnswer:
    """Filter, aggregate and order logs (results among them) or spans. Needs the scope `<from>:read`."""
    return queries.run_query(context, document)
