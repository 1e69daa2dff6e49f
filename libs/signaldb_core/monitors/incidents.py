"""What a monitor's state comes to: at most one incident of each kind, and the slice that explains it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from signaldb_core.models.alerts import Alert, AlertSlice, WatchedFigure
from signaldb_core.monitors.charts import STOPPED_NS, ControlChart, SliceWatch
from signaldb_core.monitors.silence import Pulse
from signaldb_core.monitors.state import FIGURES, OF_SCORES, ChartName, MonitorState
from signaldb_core.times import parse_duration

IncidentKind = Literal["scores", "judge_errors", "crashes", "silence"]
CHARTS: dict[IncidentKind, tuple[ChartName, ...]] = {
    "scores": OF_SCORES,
    "judge_errors": ("judge_errors",),
    "crashes": ("crashes",),
    "silence": (),
}
_OTHER_SLICES = 10


@dataclass(frozen=True, slots=True)
class Incident:
    """A figure that is worse than its reference, in the slice `where`."""

    figure: WatchedFigure
    since_ns: int
    where: AlertSlice
    others: tuple[AlertSlice, ...] = ()


def kind_of(figure: WatchedFigure) -> IncidentKind:
    match figure:
        case "pass_rate" | "mean":
            return "scores"
        case _:
            return figure


def charts_of(state: MonitorState, kind: IncidentKind) -> Iterator[tuple[ChartName, ControlChart]]:
    return ((name, state.charts[name]) for name in CHARTS[kind] if name in state.charts)


def fall_in(state: MonitorState, kind: IncidentKind, now_ns: int) -> Incident | None:
    """A pass rate that falls usually takes the mean with it, and is the one to tell of."""
    for name, chart in charts_of(state, kind):
        if firing := [each for each in chart.live(now_ns) if each.cusum.raises_alert]:
            return _explained(FIGURES[name], chart, firing)
    return None


def is_still_worse(state: MonitorState, alert: Alert, now_ns: int) -> bool:
    """A slice that is merely suspect keeps it firing only if it is the alert's own."""
    return any(
        each.cusum.firing or (each.cusum.holds_alert and each.name in (alert.version, alert.category))
        for _, chart in charts_of(state, kind_of(alert.figure))
        for each in chart.live(now_ns)
    )


def silence_in(pulse: Pulse, setting: str, now_ns: int, agent: Pulse | None) -> Incident | None:
    gap_ns = now_ns - pulse.last_ns
    if setting == "off" or gap_ns > STOPPED_NS or pulse.last_ns == pulse.accepted_ns:
        return None
    is_missed = pulse.is_missed(now_ns, agent) if setting == "auto" else gap_ns > parse_duration(setting)
    return Incident("silence", pulse.last_ns, AlertSlice()) if is_missed else None


def _explained(figure: WatchedFigure, chart: ControlChart, firing: list[SliceWatch]) -> Incident:
    """The slice whose results are the least likely under its reference. Which one fired is partly chance."""

    def ranked(slices: dict[str, SliceWatch]) -> list[SliceWatch]:
        began_ns = min(each.cusum.rise.first_ns for each in firing)
        own = (each for each in slices.values() if each.last_ns >= began_ns and each.cusum.surprise)
        return sorted(own, key=lambda each: -each.cusum.surprise)

    versions, categories = ranked(chart.versions), ranked(chart.categories)
    chosen = chart.whole
    if versions and versions[0].cusum.surprise >= 0.8 * chosen.cusum.surprise:
        chosen = versions[0]
    for each in categories:
        if each.cusum.surprise > chosen.cusum.surprise and _is_alone(each, chart.whole):
            chosen = each
    if not chosen.cusum.holds_alert and chosen.cusum.surprise < max(each.cusum.surprise for each in firing):
        chosen = max(firing, key=lambda each: each.cusum.surprise)
    where, since_ns = _described(chart, chosen), chosen.cusum.suspect.first_ns
    if where.category is not None:
        midway_ns = (since_ns + chosen.last_ns) // 2
        if len(running := [each for each in chart.versions.values() if each.last_ns >= midway_ns]) == 1:
            where.version, since_ns = running[0].name, max(since_ns, running[0].first_ns)
    others = sorted((each for each in firing if each is not chosen), key=lambda each: -each.cusum.surprise)
    return Incident(
        figure, since_ns, where, tuple(_described(chart, each) for each in others[:_OTHER_SLICES])
    )


def _is_alone(category: SliceWatch, whole: SliceWatch) -> bool:
    """Whether the other results are about as good as ever. A burst stands out too, but explains no fall."""
    own, every, part = category.cusum, whole.cusum, category.share_of_rise
    if not (every.holds_alert and every.level and own.level and part.observations):
        return own.firing
    if not (others := every.suspect.observations - part.observations):
        return False
    own_excess = part.loss - part.observations * own.level.usual_loss
    excess = every.suspect.loss - every.suspect.observations * every.level.usual_loss
    # The others' fall, as a share of the category's.
    share = (excess - own_excess) / others / max(own_excess / part.observations, 1e-9)
    return share < (0.45 if own.holds_alert else 0.2)


def _described(chart: ControlChart, watch: SliceWatch) -> AlertSlice:
    is_version, level, found = (
        chart.versions.get(watch.name or "") is watch,
        watch.cusum.level,
        watch.cusum.suspect,
    )
    return AlertSlice(
        version=watch.name if is_version else None,
        category=None if is_version else watch.name,
        before=level.learnt_from.figure if level else None,
        after=found.figure,
        results=found.traces,
    )
