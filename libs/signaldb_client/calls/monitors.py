"""Monitors and alerts."""

from signaldb_client.connection import Connection, Params, segment
from signaldb_core.models.alerts import Alert, AlertList, AlertState
from signaldb_core.models.monitors import MonitorChange, MonitorCheck, MonitorList


class MonitorCalls(Connection):
    """The methods of `Client` for what watches production, and for what that has found."""

    def monitors(self, *, agent: str | None = None, evaluator: str | None = None) -> MonitorList:
        return self._call(MonitorList, "GET", "/monitors", {"agent": agent, "evaluator": evaluator})

    def change_monitors(
        self,
        change: MonitorChange,
        *,
        agent: str | None = None,
        evaluator: str | None = None,
        id: str | None = None,
    ) -> MonitorList:
        """Changes all that match. Give at least one of `agent`, `evaluator` and `id`."""
        chosen: Params = {"agent": agent, "evaluator": evaluator, "id": id}
        return self._call(MonitorList, "PATCH", "/monitors", chosen, change.model_dump(exclude_defaults=True))

    def check_monitors(
        self,
        *,
        agent: str | None = None,
        evaluator: str | None = None,
        start: str | None = None,
        end: str | None = None,
        min_change: float | None = None,
    ) -> MonitorCheck:
        """What fires at `end`, with every stored result counted, and each figure from `start` on."""
        asked: Params = {"agent": agent, "evaluator": evaluator, "from": start, "to": end}
        return self._call(MonitorCheck, "GET", "/monitors/check", {**asked, "min_change": min_change})

    def alerts(
        self,
        *,
        state: AlertState | None = None,
        agent: str | None = None,
        evaluator: str | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> AlertList:
        """Firing alerts first, and then the newest."""
        asked: Params = {"state": state, "agent": agent, "evaluator": evaluator}
        return self._call(AlertList, "GET", "/alerts", {**asked, "limit": limit, "offset": offset})

    def accept_alert(self, id: str) -> Alert:
        """Resolve it, and make the new level its monitor's reference."""
        return self._call(Alert, "POST", f"/alerts/{segment(id)}/accept", repeatable=True)
