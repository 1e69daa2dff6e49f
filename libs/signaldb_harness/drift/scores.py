"""Production scores, as the server's monitors judge them: there is drift exactly when an alert fires."""

import time
from typing import TYPE_CHECKING, Literal

from signaldb_core.errors import BadData
from signaldb_core.models.alerts import Alert, WatchedFigure
from signaldb_core.models.monitors import Monitor, MonitoredFigure
from signaldb_core.present.alerts import FIGURE_NAMES, subject, value
from signaldb_core.present.formatting import count
from signaldb_core.times import from_datetime, parse_window
from signaldb_harness.drift.answer import EXIT_CODES, Drift, ScoreDrift, Status

if TYPE_CHECKING:
    from signaldb_client import Client

MIN_RESULTS = 30
# Stands in for an evaluator's name beside the rate of the agent's own crashes.
TASK = "(task)"
_SUSPECT_EVIDENCE = 0.5
_OF_SCORES: dict[WatchedFigure, Literal["pass_rate", "mean"]] = {"pass_rate": "pass_rate", "mean": "mean"}


def score_drift(
    client: "Client",
    *,
    agent: str | None,
    evaluator: str | None,
    start: str,
    end: str,
    min_change: float | None,
) -> Drift:
    if min_change is not None and not 0 < min_change <= 1:
        raise BadData("--min-change must be above 0 and at most 1")
    first_ns, last_ns = parse_window(start, end, time.time_ns())
    found = client.check_monitors(
        agent=agent, evaluator=evaluator, start=start, end=end, min_change=min_change
    )
    sure = [each.summary for each in found.alerts if _status(each) == "drift"]
    unsure = [each.summary for each in found.alerts if _status(each) != "drift"] + found.warnings
    unsure += sorted({_ask_direction(each) for each in found.alerts if each.direction_in_doubt})
    scores, notes, is_any_tested = [], [], False
    for monitor in found.monitors:
        who = subject(monitor.agent, monitor.evaluator)
        if monitor.status == "off":
            notes.append(f"The monitor of {who} is switched off.")
            continue
        alerts = [
            each
            for each in found.alerts
            if (each.agent, each.evaluator) == (monitor.agent, monitor.evaluator)
        ]
        for figure in monitor.figures:
            if figure.figure != "crashes" or figure.reference or figure.current:
                scores.append(_score(monitor, figure, alerts))
            if not alerts and (doubt := _doubt(figure)):
                unsure.append(f"{who}: {FIGURE_NAMES[figure.figure]} {doubt}.")
        if monitor.evaluator is None or not (monitor.first_result_at and monitor.last_result_at):
            continue
        own = [each for each in monitor.figures if each.figure in _OF_SCORES]
        if own and not any(each.can_fall for each in own):
            notes.append(f"{who} has next to no good results, so it cannot be seen to get worse.")
            continue
        results = max((each.results for each in own), default=0)
        has_past = monitor.status != "learning" and from_datetime(monitor.first_result_at) < first_ns
        if has_past and results >= MIN_RESULTS:
            is_any_tested = True
        elif has_past and 2 * first_ns - last_ns <= from_datetime(monitor.last_result_at) < first_ns:
            unsure.append(f"{who} has no results in this range.")  # Silence is no sign of health.
        elif results < MIN_RESULTS <= (previous := max((each.previous_results for each in own), default=0)):
            unsure.append(f"{who} has {count(results, 'result')} in this range, down from {previous:,}.")
        elif results:
            lacks = f"a test takes {MIN_RESULTS}" if has_past else "no reference from before it"
            notes.append(f"{who} has {count(results, 'result')} in this range, and {lacks}.")
    if not (is_any_tested or sure):
        unsure.append(
            f"No evaluator has both a reference and {MIN_RESULTS} production results in this range."
        )
    status: Status = "drift" if sure else "inconclusive" if unsure else "stable"
    return Drift(
        status=status,
        exit_code=EXIT_CODES[status],
        reasons=[*sure, *unsure] or ["No score got worse by more than noise."],
        notes=notes,
        scores=scores,
        alerts=found.alerts,
    )


def _doubt(figure: MonitoredFigure) -> str | None:
    """Why a figure without an alert cannot be called stable."""
    if figure.worse_than is not None:
        before, after = (value(figure.figure, each) for each in (figure.worse_than, figure.current))
        return f"went from {before} to {after}, though no alert fires"
    return "may be getting worse" if figure.evidence >= _SUSPECT_EVIDENCE else None


def _status(alert: Alert) -> Status:
    return "inconclusive" if alert.direction_in_doubt or alert.figure == "silence" else "drift"


def _score(monitor: Monitor, figure: MonitoredFigure, alerts: list[Alert]) -> ScoreDrift:
    is_known = figure.reference is not None and figure.results >= MIN_RESULTS and figure.can_fall
    status: Status = "stable" if is_known and not _doubt(figure) else "inconclusive"
    for alert in alerts:
        # The alert of a pass rate stands for the mean that fell with it.
        is_covered = figure.evidence == 1 and {alert.figure, figure.figure} <= _OF_SCORES.keys()
        if alert.figure == figure.figure or is_covered:
            status = _status(alert)
    return ScoreDrift(
        agent=monitor.agent,
        evaluator=monitor.evaluator or TASK,
        metric=_OF_SCORES.get(figure.figure, "error_rate"),
        status=status,
        before=figure.reference,
        after=figure.current,
        results_before=figure.reference_results,
        results_after=figure.results,
        evidence=figure.evidence,
    )


def _ask_direction(alert: Alert) -> str:
    from signaldb_core.compare.warnings import settings_command

    command = settings_command(alert.evaluator or "", "--direction lower")
    return f"Nothing says which way {alert.evaluator} is better. If it is lower, run: {command}"
