"""What became of the things that were sent."""

from typing import Annotated

from fastapi import Depends, Path

from signaldb_core.models.ingests import Ingest, IngestHealth
from signaldb_query.http.guard import api_router, needs
from signaldb_query.operations import ingests
from signaldb_query.operations.context import Context, Permission

router = api_router("ingests")

Sender = Annotated[Context, Depends(needs(Permission.FOLLOW_INGESTS))]


@router.get("/ingests/{ingest_id}")
def get_ingest(context: Sender, ingest_id: Annotated[str, Path(pattern="^[0-9a-f]{32}$")]) -> Ingest:
    """An id that the store has not seen yet is `pending`."""
    return ingests.get_ingest(context, ingest_id)


@router.get("/ingest-health")
def get_ingest_health(context: Sender) -> IngestHealth:
    """Recently rejected records, and batches that were set aside."""
    context.catch_up()
    return ingests.get_health(context)
