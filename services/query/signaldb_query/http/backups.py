"""Backing up the whole store."""

from fastapi import Request
from fastapi.responses import StreamingResponse

from signaldb_core.errors import Unavailable
from signaldb_query.http.accounts import Admin
from signaldb_query.http.downloads import Download
from signaldb_query.http.guard import api_router, service_of
from signaldb_store.backups import write_backup

router = api_router("operations")

_WAIT_SECONDS = 60


@router.get(
    "/backup", response_class=StreamingResponse, responses={200: {"content": {"application/zip": {}}}}
)
def download_backup(_: Admin, request: Request) -> StreamingResponse:
    """One snapshot of every tenant, holding all that was acknowledged before the call."""
    service = service_of(request)
    if not service.writer.wait_until_stored(_WAIT_SECONDS):
        raise Unavailable("a writer is down or far behind, so a backup would miss acknowledged results")
    return Download(write_backup(service.store.database), "application/zip", "signaldb-backup.zip")
