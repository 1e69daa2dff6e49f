"""Exporting a run."""

import re

from fastapi.responses import StreamingResponse

from signaldb_query.http.downloads import Download
from signaldb_query.http.guard import Reader, api_router
from signaldb_query.http.runs import Reference
from signaldb_query.operations.runs import exports

router = api_router("runs")

_MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}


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
    return Download(pieces, _MEDIA_TYPES[format], f"{re.sub(r'[^A-Za-z0-9_-]+', '_', run_id)[:100]}.{format}")
