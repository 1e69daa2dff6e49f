"""Monitors and alerts."""

from typing import Annotated

from fastapi import Query

from signaldb_core.models.alerts import Alert, AlertList, AlertState
from signaldb_core.models.monitors import MonitorChange, MonitorCheck, MonitorList
from signaldb_query.http.guard import Editor, End, Offset, Reader, Start, api_router
from signaldb_query.operations import monitors

router = api_router("monitors")


@router.get("/monitors")
def list_monitors(context: Reader, agent: str | None = None, evaluator: str | None = None) -> MonitorList:
    """Every agent and evaluator with production results has one."""
    return monitors.list_monitors(context, agent=agent, evaluator=evaluator)


@router.patch("/monitors")
def change_monitors(
    context: Editor,
    change: MonitorChange,
    agent: str | None = None,
    evaluator: str | None = None,
    id: str | None = None,
) -> MonitorList:
    """Changes, mutes or unmutes all that match. Give at least one of `agent`, `evaluator` and `id`."""
    return monitors.change_monitors(context, change, agent=agent, evaluator=evaluator, id=id)


@router.get("/monitors/check")
def check_monitors(
    context: Reader,
    agent: str | None = None,
    evaluator: str | None = None,
    start: Start = "now-1d",
    end: End = "now",
    min_change: Annotated[float | None, Query(gt=0, le=1, description="In place of each monitor's.")] = None,
) -> MonitorCheck:
    """What fires at `to`, without waiting for the job, and each figure over the range. It saves nothing."""
    return monitors.check_monitors(
        context, start, end, agent=agent, evaluator=evaluator, min_change=min_change
    )


@router.get("/alerts")
def list_alerts(
    context: Reader,
    state: AlertState | None = None,
    agent: str | None = None,
    evaluator: str | None = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 50,
    offset: Offset = 0,
) -> AlertList:
    return monitors.list_alerts(
        context, state=state, agent=agent, evaluator=evaluator, limit=limit, offset=offset
    )


@router.post("/alerts/{id}/accept")
def accept_alert(context: Editor, id: str) -> Alert:
    """Resolves it, and makes the new level the monitor's reference."""
    return monitors.accept_alert(context, id)
