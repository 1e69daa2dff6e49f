"""Listing, changing and exporting runs."""

import re
from collections.abc import Generator
from functools import partial
from typing import Annotated

from fastapi import Query
from fastapi.responses import StreamingResponse

from signaldb_core.models.run_changes import ChangedRun
from signaldb_core.models.runs import Run, RunList
from signaldb_query.http.downloads import Download
from signaldb_query.http.guard import Editor, End, Gater, Limit, Offset, Reader, Start, Uploader, api_router
from signaldb_query.operations.context import Context
from signaldb_query.operations.runs import catalog, exports, tables

router = api_router("runs")

Reference = Annotated[
    str, Query(description="A run id, `id:ID`, `latest:VERSION`, `@previous` or `@pinned`.")
]
RunId = Annotated[str, Query(description="A run id, or `id:ID`.")]

_MEDIA_TYPES = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
}
_download = partial(
    router.get,
    response_class=StreamingResponse,
    responses={200: {"content": {media_type: {} for media_type in _MEDIA_TYPES.values()}}},
)


@router.get("/evals/runs")
def list_runs(
    context: Reader,
    agent: str | None = None,
    version: str | None = None,
    set: str | None = None,
    start: Start = "now-7d",
    end: End = "now",
    limit: Limit = 50,
    offset: Offset = 0,
) -> RunList:
    """Offline runs, newest first."""
    return catalog.list_runs(
        context, agent=agent, version=version, set=set, start=start, end=end, limit=limit, offset=offset
    )


@router.get("/evals/run")
def get_run(context: Gater, id: Reference, agent: str | None = None, set: str | None = None) -> Run:
    return catalog.get_run(context, id, agent=agent, set=set)


@router.delete("/evals/run", status_code=204)
def delete_run(
    context: Editor,
    id: RunId,
    force: Annotated[bool, Query(description="Even if it is the pinned run.")] = False,
) -> None:
    """Removes the run, its results, and the traces that nothing else refers to."""
    catalog.delete_run(context, id, force=force)


@router.post("/evals/run/close")
def close_run(context: Uploader, id: RunId) -> ChangedRun:
    """Ends `running` at once."""
    return catalog.close_run(context, id)


@router.put("/evals/run/pin")
def pin_run(
    context: Editor,
    id: RunId,
    if_newer: Annotated[bool, Query(description="Leave the pin on a run that started later.")] = False,
) -> ChangedRun:
    """Makes the run the approved baseline of its agent and set, which `@pinned` names."""
    return catalog.pin_run(context, id, if_newer=if_newer)


@router.delete("/evals/run/pin")
def unpin_run(context: Editor, id: RunId) -> ChangedRun:
    return catalog.pin_run(context, id, pinned=False)


@_download("/evals/run/export")
def export_run(
    context: Reader,
    id: Reference,
    format: exports.ExportFormat = "jsonl",
    agent: str | None = None,
    set: str | None = None,
) -> StreamingResponse:
    """Every stored column of the run's results. JSONL and CSV upload again to the same figures."""
    return _file(context, *exports.export_run(context, id, format, agent=agent, set=set), format)


@_download("/evals/run/table")
def get_run_table(
    context: Reader,
    id: Reference,
    format: exports.ExportFormat = "parquet",
    agent: str | None = None,
    set: str | None = None,
    evaluator: str | None = None,
) -> StreamingResponse:
    """The run's results for analysis, each with the verdict that counts."""
    run_id, pieces = tables.run_table(context, id, format, agent=agent, set=set, evaluator=evaluator)
    return _file(context, run_id, pieces, format)


@_download("/evals/production/export")
def export_production(
    context: Reader,
    format: exports.ExportFormat = "parquet",
    agent: str | None = None,
    evaluator: str | None = None,
    start: Annotated[str | None, Query(alias="from", description="By default the first result.")] = None,
    end: Annotated[str | None, Query(alias="to", description="By default the last.")] = None,
) -> StreamingResponse:
    """Production results in time order, with the columns of a run's table."""
    pieces = tables.production_table(context, format, agent=agent, evaluator=evaluator, start=start, end=end)
    return _file(context, "production", pieces, format)


def _file(context: Context, name: str, pieces: Generator[bytes, None, None], format: str) -> Download:
    return Download(
        pieces,
        lanes=context.service.lanes,
        principal=context.principal,
        media_type=_MEDIA_TYPES[format],
        file_name=f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:100]}.{format}",
    )
