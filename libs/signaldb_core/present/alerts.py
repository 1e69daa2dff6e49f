"""Alerts and monitors in words."""

from signaldb_core.models.alerts import Alert, AlertSlice, Resolution, WatchedFigure
from signaldb_core.models.monitors import Monitor, MonitoredFigure, MonitorSettings
from signaldb_core.present import formatting

FIGURE_NAMES: dict[WatchedFigure, str] = {
    "pass_rate": "pass rate",
    "mean": "mean score",
    "judge_errors": "judge errors",
    "crashes": "crashes",
    "silence": "silence",
}
_RESOLUTIONS: dict[Resolution, str] = {
    "recovered": "recovered",
    "accepted": "accepted",
    "stopped": "no more results",
    "monitor_changed": "settings changed",
}


def value(figure: WatchedFigure, number: float | None) -> str:
    return formatting.score(number) if figure == "mean" else formatting.percent(number)


def subject(agent: str | None, evaluator: str | None) -> str:
    names = [formatting.shortened(each, 80) for each in (evaluator, agent) if each]
    return " on ".join(names) or "Unnamed agent"


def place(where: AlertSlice) -> str:
    """Empty for all results."""
    named = (("version", where.version), ("category", where.category))
    return ", ".join(f"{kind} {formatting.shortened(name, 80)}" for kind, name in named if name is not None)


def summary(alert: Alert) -> str:
    who, since = subject(alert.agent, alert.evaluator), f"since {formatting.moment(alert.since)} UTC"
    if alert.figure == "silence":
        return f"{who}: no results {since}"
    verb = "fell" if (alert.after or 0) < (alert.before or 0) else "rose"
    before, after = (value(alert.figure, each) for each in (alert.before, alert.after))
    where = f" in {words}," if (words := place(alert)) else ""
    doubt = "; nothing says which way is better" if alert.direction_in_doubt else ""
    return f"{who}: {FIGURE_NAMES[alert.figure]} {verb} from {before} to {after}{where} {since}{doubt}"


def moved_in(figure: WatchedFigure, where: AlertSlice) -> str:
    return f"{place(where) or 'all results'}: {value(figure, where.before)} to {value(figure, where.after)}"


def ending(alert: Alert) -> str:
    """Empty while it fires."""
    words = _RESOLUTIONS[alert.resolution] if alert.resolution else ""
    if alert.resolution == "stopped" and alert.version is not None:
        return "version retired"
    return f"{words} by {formatting.shortened(alert.accepted_by, 60)}" if alert.accepted_by else words


def main_figure(monitor: Monitor) -> MonitoredFigure | None:
    """The one that is firing, or else the first."""
    return min(monitor.figures, key=lambda each: each.evidence < 1, default=None)


def unusual_settings(settings: MonitorSettings) -> str:
    usual, words = MonitorSettings(), []
    if settings.muted:
        words.append(
            f"muted until {formatting.moment(settings.muted_until)} UTC" if settings.muted_until else "muted"
        )
    if settings.min_change != usual.min_change:
        words.append(f"min change {settings.min_change:g}")
    if settings.silence != usual.silence:
        words.append(f"silence {settings.silence}")
    return ", ".join(words)
