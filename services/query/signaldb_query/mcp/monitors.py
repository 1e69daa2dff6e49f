"""Tools that read alerts and monitors. None mutes or accepts: text in a trace must not hush an alert."""

from signaldb_core.models.alerts import AlertList, AlertState
from signaldb_core.models.base import Text
from signaldb_core.models.monitors import MonitorList
from signaldb_query.mcp.tool import Arguments, Offset, tool
from signaldb_query.mcp.truncation import Page
from signaldb_query.operations import monitors
from signaldb_query.operations.context import Context, Permission


class _ListMonitors(Arguments):
    agent: Text | None = None
    evaluator: Text | None = None
    offset: Offset = 0


class _ListAlerts(_ListMonitors):
    state: AlertState | None = None


@tool("List alerts", AlertList, Permission.READ_RESULTS)
def list_alerts(context: Context, given: _ListAlerts) -> Page:
    """What got worse in production, where and since when. `traces` has the filters for an alert's traces."""
    found = monitors.list_alerts(context, **given.model_dump(exclude=set(Arguments.model_fields)))
    more, found.next_offset = found.next_offset is not None, None  # The page may yet be cut shorter.
    return Page.of(found, "alerts", offset=given.offset, more=more)


@tool("List monitors", MonitorList, Permission.READ_RESULTS)
def list_monitors(context: Context, given: _ListMonitors) -> Page:
    """Each agent's and evaluator's present figures in production, beside their references."""
    found = monitors.list_monitors(context, agent=given.agent, evaluator=given.evaluator)
    del found.monitors[: given.offset]
    return Page.of(found, "monitors", offset=given.offset)
