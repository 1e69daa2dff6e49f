"""What became of the things that were sent."""

from typing import Annotated

from fastapi import Depends, Path

from signaldb_core.access import READ_RESULTS
from signaldb_core.models.ingests import Ingest, IngestHealth
from signaldb_query.context import Context
from signaldb_query.routes.guard import api_router, needs

router = api_router("ingests")

# Whoever may send may also learn what became of it.
Sender = Annotated[Context, Depends(needs(*READ_RESULTS, "evals:write", "logs:write", "traces:write"))]


@router.get("/ingests/{ingest_id}")
def get_ingest(context: Sender, ingest_id: Annotated[str, Path(pattern="^[0-9a-f]{32}$")]) -> Ingest:
    """An id that the store has not seen yet is `pending`."""
    return context.store.ingests.status(context.place, ingest_id)


@router.get("/ingest-health")
def get_ingest_health(context: Sender) -> IngestHealth:
    """Recently rejected records, and batches that were set aside."""
    context.catch_up()
    return context.store.ingests.health(context.place)
