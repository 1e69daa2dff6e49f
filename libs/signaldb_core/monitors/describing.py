"""A monitor as the API shows it."""

from collections.abc import Mapping
from functools import reduce

from signaldb_core.models.alerts import WatchedFigure
from signaldb_core.models.monitors import Monitor, MonitoredFigure, MonitorStatus
from signaldb_core.monitors.alerting import Watchpost, as_of
from signaldb_core.monitors.cusum import FIRES_AT, Stretch
from signaldb_core.monitors.state import FIGURES, ChartName, MonitorKey
from signaldb_core.monitors.windows import WindowFigures
from signaldb_core.times import to_datetime


def described(
    post: Watchpost,
    is_firing: bool,
    now_ns: int,
    in_window: Mapping[tuple[MonitorKey, ChartName], WindowFigures] | None = None,
) -> Monitor:
    """`in_window` gives the `current` figures, which are otherwise those of the last blocks."""
    key, state = post.key, post.state
    figures: dict[WatchedFigure, MonitoredFigure] = {}
    for name, figure in FIGURES.items():
        if name not in state.charts or state.repeats_pass_rate(key.evaluator, name):
            continue
        cusum = state.charts[name].whole.cusum
        reference = cusum.level.learnt_from if cusum.level else Stretch()
        recent = reduce(Stretch.then, cusum.recent, Stretch()).then(cusum.block)
        sums = (in_window or {}).get((key, name), WindowFigures())
        current = recent if in_window is None else sums.current
        worse_than = sums.worse_than(reference, state.min_change)
        if other := figures.get(figure):  # The mean's other way.
            worse_than = other.worse_than = other.worse_than if worse_than is None else worse_than
        evidence = 1.0 if cusum.firing else cusum.evidence / FIRES_AT
        if not other or evidence > other.evidence:
            figures[figure] = MonitoredFigure(
                figure=figure,
                reference=reference.figure,
                reference_results=reference.traces,
                current=current.figure,
                results=current.traces,
                evidence=evidence,
                previous_results=sums.previous.traces,
                worse_than=worse_than,
                can_fall=not cusum.level or cusum.level.can_fall,
                direction_in_doubt=figure == "mean" and state.is_direction_in_doubt(key.evaluator),
            )
    status: MonitorStatus = (
        "watching" if any(each.reference_results for each in figures.values()) else "learning"
    )
    first, last = (
        to_datetime(each) if each else None for each in (state.pulse.first_ns, state.pulse.last_ns)
    )
    return Monitor(
        id=key.id,
        agent=key.agent or None,
        evaluator=key.evaluator or None,
        status="off" if not post.settings.enabled else "firing" if is_firing else status,
        settings=as_of(post.settings, now_ns),
        first_result_at=first,
        last_result_at=last,
        figures=list(figures.values()),
        versions=max((len(chart.versions) for chart in state.charts.values()), default=0),
        categories=max((len(chart.categories) for chart in state.charts.values()), default=0),
    )
