"""When alerts fire, change and resolve. A monitor has at most one firing alert of each kind."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from signaldb_core.models.alerts import Alert, Resolution
from signaldb_core.models.monitors import MonitorSettings
from signaldb_core.monitors import incidents
from signaldb_core.monitors.charts import STOPPED_NS
from signaldb_core.monitors.incidents import Incident, IncidentKind, charts_of, kind_of
from signaldb_core.monitors.state import MonitorKey, MonitorState
from signaldb_core.present.alerts import summary
from signaldb_core.times import from_datetime, to_datetime

AlertEvent = Literal["alert.firing", "alert.resolved", "alert.accepted"]


class AlertRecord(BaseModel):
    """An alert, and what is kept beside it."""

    alert: Alert
    since_ns: int
    basis: str  # Of its monitor's state, when it last changed.
    told_of: Literal["nothing", "a category", "all"] = "nothing"  # What webhooks have been told.

    @property
    def key(self) -> MonitorKey:
        return MonitorKey(self.alert.agent or "", self.alert.evaluator or "")

    def resolved(self, resolution: Resolution, now_ns: int, by: str | None = None) -> "AlertRecord":
        ended = {"state": "resolved", "resolved_at": to_datetime(now_ns), "resolution": resolution}
        traces = self.alert.traces
        if self.alert.figure != "silence":
            traces = traces | {"to": _moment(now_ns + 10**9)}
        alert = self.alert.model_copy(update=ended | {"accepted_by": by, "traces": traces})
        return self.model_copy(update={"alert": alert})

    def announced(self) -> tuple["AlertRecord", AlertEvent | None]:
        """What webhooks are yet to be told of it, and the record once they have been."""
        alert = self.alert
        if alert.muted:
            return self, None
        if alert.state == "resolved":
            event: AlertEvent = "alert.accepted" if alert.resolution == "accepted" else "alert.resolved"
            return self, None if self.told_of == "nothing" else event
        # One that was a category's is told again if it spreads, or it would hide a worse incident.
        scope = "all" if alert.category is None else "a category"
        if self.told_of in (scope, "all"):
            return self, None
        return self.model_copy(update={"told_of": scope}), "alert.firing"


@dataclass(frozen=True, slots=True)
class Watchpost:
    """One monitor as it stands: its settings, its state after all results, and its agent's."""

    key: MonitorKey
    settings: MonitorSettings
    state: MonitorState
    agent: MonitorState | None = None

    def alerts(self, firing: Mapping[IncidentKind, AlertRecord], now_ns: int) -> Iterator[AlertRecord]:
        """Those that fire now, and those of `firing` that have resolved."""
        muted = as_of(self.settings, now_ns).muted
        for kind in incidents.CHARTS:
            if record := self._alert(kind, firing.get(kind), now_ns):
                yield record.model_copy(update={"alert": record.alert.model_copy(update={"muted": muted})})

    def _alert(self, kind: IncidentKind, old: AlertRecord | None, now_ns: int) -> AlertRecord | None:
        if not self.settings.enabled or (kind == "silence" and self.settings.silence == "off"):
            return old.resolved("monitor_changed", now_ns) if old else None
        pulse = self.state.pulse
        if kind == "silence":
            if old and pulse.last_ns > old.since_ns:
                return old.resolved("recovered", now_ns)
            if old:
                return old.resolved("stopped", now_ns) if now_ns - old.since_ns > STOPPED_NS else old
            # When the whole agent falls silent, its own monitor says so once for all its evaluators.
            agent = self.agent.pulse if self.agent and self.key.evaluator else None
            found = incidents.silence_in(pulse, self.settings.silence, now_ns, agent)
        else:
            found = incidents.fall_in(self.state, kind, now_ns)
        if found and not (old and self._is_rolled_back(old, found, now_ns)):
            return self._record(found, old, now_ns)
        if old is None or incidents.is_still_worse(self.state, old.alert, now_ns):
            return old
        if old.basis != self.state.basis:
            return old.resolved("monitor_changed", now_ns)
        return old.resolved("recovered" if self._is_live(old.alert, now_ns) else "stopped", now_ns)

    def _is_rolled_back(self, old: AlertRecord, found: Incident, now_ns: int) -> bool:
        """Then the alert goes on naming that version while the figure of all results comes back.

        It does not if the version that took its place fires too.
        """
        return (
            all(each.version is None for each in (found.where, *found.others))
            and old.alert.version is not None
            and not self._is_live(old.alert, now_ns)
        )

    def _is_live(self, alert: Alert, now_ns: int) -> bool:
        name = alert.category if alert.version is None else alert.version
        charts = charts_of(self.state, kind_of(alert.figure))
        return any(each.name == name for _, chart in charts for each in chart.live(now_ns))

    def _record(self, found: Incident, old: AlertRecord | None, now_ns: int) -> AlertRecord:
        agent, evaluator = self.key
        traces = {"agent": agent, "evaluator": evaluator}
        traces |= {"version": found.where.version or "", "category": found.where.category or ""}
        if found.figure == "silence":  # The last that came.
            traces |= {"from": _moment(found.since_ns - STOPPED_NS), "to": _moment(found.since_ns + 10**9)}
        else:
            # A mean can fall while every trace passes.
            which = {"mean": "", "judge_errors": "errors", "crashes": "crashed"}.get(found.figure, "failing")
            traces |= {which: which and "true", "from": _moment(found.since_ns), "to": "now"}
        alert = Alert(
            id=old.alert.id if old else secrets.token_hex(8),
            agent=agent or None,
            evaluator=evaluator or None,
            figure=found.figure,
            state="firing",
            summary="",
            since=to_datetime(found.since_ns),
            fired_at=old.alert.fired_at if old else to_datetime(now_ns),
            direction_in_doubt=found.figure == "mean" and self.state.is_direction_in_doubt(evaluator),
            slices=list(found.others),
            traces={name: value for name, value in traces.items() if value},
            **found.where.model_dump(),
        )
        alert.summary = summary(alert)
        told_of = old.told_of if old else "nothing"
        return AlertRecord(alert=alert, since_ns=found.since_ns, basis=self.state.basis, told_of=told_of)


def as_of(settings: MonitorSettings, now_ns: int) -> MonitorSettings:
    """Without a mute that has run out."""
    if settings.muted_until and from_datetime(settings.muted_until) <= now_ns:
        return settings.model_copy(update={"muted": False, "muted_until": None})
    return settings


def accept(state: MonitorState, record: AlertRecord) -> None:
    """Make the level that the alert tells of the reference."""
    if record.alert.figure == "silence":
        state.pulse.accepted_ns = record.since_ns
        return
    state.start_ns = state.through_ns
    for _, chart in charts_of(state, kind_of(record.alert.figure)):
        chart.relearn(record.since_ns, state.min_change, record.alert.category)


def relearn(state: MonitorState) -> None:
    """Make the level of the last results the reference."""
    state.start_ns = state.through_ns
    for chart in state.charts.values():
        chart.relearn(0, state.min_change)


def _moment(time_ns: int) -> str:
    return f"{to_datetime(max(time_ns, 0)):%Y-%m-%dT%H:%M:%SZ}"
