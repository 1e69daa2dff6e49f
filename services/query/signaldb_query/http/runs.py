"""Runs."""

from typing import Annotated

from fastapi import Query

from signaldb_core.models.run_changes import ChangedRun
from signaldb_core.models.runs import Run, RunList
from signaldb_query.http.guard import Editor, End, Limit, Offset, Reader, Start, api_router
from signaldb_query.operations.runs import catalog

router = api_router("runs")

Reference = Annotated[
    str, Query(description="A run id, `id:ID`, `latest:VERSION`, `@previous` or `@pinned`.")
]
RunId = Annotated[str, Query(description="A run id, or `id:ID`.")]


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
def get_run(context: Reader, id: Reference, agent: str | None = None, set: str | None = None) -> Run:
    return catalog.get_run(context, id, agent=agent, set=set)


@router.delete("/evals/run", status_code=204)
def delete_run(context: Editor, id: RunId) -> None:
    """Removes the run, its results, and the traces that nothing else refers to."""
    catalog.delete_run(context, id)


@router.post("/evals/run/close")
def close_run(context: Editor, id: RunId) -> ChangedRun:
    """Ends `running` at once."""
    return catalog.close_run(context, id)


@router.put("/evals/run/pin")
def pin_run(context: Editor, id: RunId) -> ChangedRun:
    """Makes the run the approved baseline of its agent and set, which `@pinned` names."""
    return catalog.pin_run(context, id)


@router.delete("/evals/run/pin")
def unpin_run(context: Editor, id: RunId) -> ChangedRun:
    return catalog.pin_run(context, id, pinned=False)
