"""Alerts and monitors."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG
from signaldb_cli.tables import Field, number, table
from signaldb_core.models.alerts import Alert, AlertList
from signaldb_core.models.monitors import Monitor, MonitorList
from signaldb_core.present import alerts, formatting

_STATUS_STYLES = {"firing": BAD, "watching": GOOD, "learning": FAINT, "off": FAINT}


def show_alerts(found: AlertList) -> None:
    if not found.total:
        output.note("No alerts.")
    for alert in found.alerts:
        show_alert(alert)
    if found.next_offset is not None:
        output.note(f"{found.total - found.next_offset:,} more: add --offset {found.next_offset}")


def show_alert(alert: Alert) -> None:
    style = f"{STRONG} {BAD}" if alert.state == "firing" else FAINT
    output.prose(alert.summary, lead=(f"{alert.state.upper():<9}", style))
    facts = [alert.id, f"fired {formatting.moment(alert.fired_at)} UTC"]
    if alert.resolved_at:
        facts.append(f"{alerts.ending(alert)} {formatting.moment(alert.resolved_at)} UTC")
    output.prose((", ".join(filter(None, facts)), FAINT), (", muted" * alert.muted, CAUTION), lead=" " * 9)
    if alert.state == "firing":
        for each in alert.slices:
            output.prose((f"Also in {alerts.moved_in(alert.figure, each)}", FAINT), lead=" " * 9)


def show_monitors(found: MonitorList) -> None:
    if not found.monitors:
        output.note("No monitors. Each appears soon after its agent's first production result.")
    table(map(_row, found.monitors))
    for warning in found.warnings:
        output.note((warning, CAUTION))


def _row(monitor: Monitor) -> list[Field]:
    main = alerts.main_figure(monitor)
    return [
        Field("Agent", monitor.agent or "(unnamed)"),
        Field("Evaluator", monitor.evaluator or "(the agent)"),
        Field("Status", (monitor.status, _STATUS_STYLES[monitor.status])),
        Field("Figure", alerts.FIGURE_NAMES[main.figure] if main else ""),
        number("Reference", alerts.value(main.figure, main.reference) if main else ""),
        number("Now", alerts.value(main.figure, main.current) if main else ""),
        Field("Last result", formatting.moment(monitor.last_result_at), spare=1),
        Field("Settings", (alerts.unusual_settings(monitor.settings), CAUTION)),
        Field("Id", monitor.id, spare=2),
    ]
