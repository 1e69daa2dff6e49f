"""Backing up the whole store."""

from fastapi import Request
from fastapi.responses import StreamingResponse

from signaldb_query.http.accounts import Admin
from signaldb_query.http.downloads import Download
from signaldb_query.http.guard import api_router, service_of

router = api_router("operations")


@router.get(
    "/backup", response_class=StreamingResponse, responses={200: {"content": {"application/zip": {}}}}
)
def download_backup(admin: Admin, request: Request) -> StreamingResponse:
    """One snapshot of every tenant, holding all that was acknowledged before the call."""
    return Download(
        admin.backup(),
        lanes=service_of(request).lanes,
        principal=None,
        media_type="application/zip",
        file_name="signaldb-backup.zip",
    )
