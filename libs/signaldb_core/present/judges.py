"""Queues and judges in words, for the CLI and the pages alike."""

from signaldb_core.models.comparison import CorrectedChange
from signaldb_core.models.judging import QueueProgress
from signaldb_core.models.runs import as_reference
from signaldb_core.present.formatting import UNKNOWN, count, points


def kappa(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def source_of(queue: QueueProgress) -> str:
    if queue.kind == "chosen":
        return "Chosen production traces, so no sample"
    if queue.run is None:
        return "Production traces, at random"
    if queue.kind == "regressions":
        return f"Regressions from {queue.baseline} to {queue.run}"
    return f"{queue.baseline} and {queue.run}, at random" if queue.baseline else f"{queue.run}, at random"


def corrected_change(change: CorrectedChange) -> str:
    low, high = map(points, change.interval)
    return (
        f"{points(change.delta)} points of pass rate (95% interval {low} to {high}),"
        f" from {count(change.reviewed, 'random review')}"
    )


def scope_of(queue: QueueProgress) -> dict[str, str]:
    """What to ask the judge's report for. A run's pools all of its queues."""
    return {"run": as_reference(queue.run)} if queue.run and not queue.baseline else {"queue": queue.name}
