"""Listing and changing monitors, and listing and accepting their alerts."""

import time

from signaldb_core.errors import BadData, Invalid
from signaldb_core.models.alerts import Alert, AlertList, AlertState
from signaldb_core.models.monitors import MonitorChange, MonitorCheck, MonitorList
from signaldb_core.times import parse_time, parse_window, to_datetime
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_store.monitors import checks
from signaldb_store.monitors.monitors import Chooser


def list_monitors(context: Context, *, agent: str | None = None, evaluator: str | None = None) -> MonitorList:
    context.require(Permission.READ_RESULTS)
    return context.store.monitors.chosen(context.dataset_key, _chooser(agent, evaluator), time.time_ns())


def change_monitors(
    context: Context,
    change: MonitorChange,
    *,
    agent: str | None = None,
    evaluator: str | None = None,
    id: str | None = None,
) -> MonitorList:
    """All that match. It answers with their figures, so the caller must also be allowed to read."""
    context.require(Permission.WRITE_EVALS)
    context.require(Permission.READ_RESULTS)
    if not (agent or evaluator or id):
        raise BadData("say which monitors to change: give an agent, an evaluator or a monitor's id")
    now_ns, until = time.time_ns(), None
    if change.muted_until is not None:
        if (until_ns := parse_time(change.muted_until, now_ns)) <= now_ns:
            raise Invalid("the end of a mute must lie ahead: write one like now+2h")
        until = to_datetime(until_ns)
    return context.store.monitors.change(
        context.dataset_key, _chooser(agent, evaluator, id), change, until, now_ns, context.actor
    )


def check_monitors(
    context: Context,
    start: str,
    end: str,
    *,
    agent: str | None = None,
    evaluator: str | None = None,
    min_change: float | None = None,
) -> MonitorCheck:
    context.require(Permission.READ_RESULTS)
    parse_window(start, end, time.time_ns())  # So that a bad range is refused before any wait.
    is_whole, store, now_ns = context.catch_up(DECISION_WAIT_SECONDS), context.store, time.time_ns()
    found = checks.check(
        store.database,
        store.read_model,
        context.dataset_key,
        parse_window(start, end, now_ns),
        now_ns,
        agent=agent or None,
        evaluator=evaluator or None,
        min_change=min_change,
    )
    if not is_whole:
        found.warnings.append("Some results have been acknowledged but are not stored yet.")
    return found


def list_alerts(
    context: Context,
    *,
    state: AlertState | None = None,
    agent: str | None = None,
    evaluator: str | None = None,
    limit: int = 50,
    offset: int = 0,
) -> AlertList:
    context.require(Permission.READ_RESULTS)
    return context.store.monitors.alerts(
        context.dataset_key, state=state, agent=agent, evaluator=evaluator, limit=limit, offset=offset
    )


def count_unmuted(context: Context) -> int:
    """How many alerts are firing and not muted."""
    context.require(Permission.READ_RESULTS)
    return context.store.monitors.unmuted_firing(context.dataset_key)


def accept_alert(context: Context, id: str) -> Alert:
    context.require(Permission.WRITE_EVALS)
    context.require(Permission.READ_RESULTS)
    return context.store.monitors.accept(context.dataset_key, id, time.time_ns(), context.actor)


def _chooser(agent: str | None, evaluator: str | None, id: str | None = None) -> Chooser:
    return lambda key: all(
        not wanted or wanted == own
        for wanted, own in zip((agent, evaluator, id), (*key, key.id), strict=True)
    )
