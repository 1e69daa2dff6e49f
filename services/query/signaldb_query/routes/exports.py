"""Exporting a run."""

import re
from collections.abc import Generator

from anyio import CancelScope
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from signaldb_query import exports
from signaldb_query.routes.guard import Reader, api_router
from signaldb_query.routes.runs import Reference

router = api_router("runs")

_MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}


class _Download(StreamingResponse):
    def __init__(self, pieces: Generator[bytes, None, None], media_type: str, file_name: str) -> None:
        headers = {
            "Content-Disposition": f'attachment; filename="{file_name}"',
            "X-Content-Type-Options": "nosniff",
        }
        super().__init__(pieces, media_type=media_type, headers=headers)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # A client that hangs up must not keep a database connection.
            with CancelScope(shield=True):
                await run_in_threadpool(self._pieces.close)


@router.get(
    "/evals/run/export",
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)
def export_run(
    context: Reader,
    id: Reference,
    format: exports.ExportFormat = "jsonl",
    agent: str | None = None,
    set: str | None = None,
) -> StreamingResponse:
    """Every stored column of the run's results. JSONL and CSV upload again to the same figures."""
    run_id, pieces = exports.export_run(context, id, format, agent=agent, set=set)
    return _Download(
        pieces, _MEDIA_TYPES[format], f"{re.sub(r'[^A-Za-z0-9_-]+', '_', run_id)[:100]}.{format}"
    )
