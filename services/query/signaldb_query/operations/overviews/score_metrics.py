"""A dataset's production scores as Prometheus gauges.

They are sums of stored hours, and not counters: any query process gives the same, and neither retention nor
a changed setting looks like a reset.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from prometheus_client.core import GaugeMetricFamily, Metric

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.doubts import threshold_in_doubt
from signaldb_core.times import HOUR
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.overviews.history import Timeline, read_history
from signaldb_query.operations.overviews.totals import Total, newest_of, rule_of, totals
from signaldb_store.monitors.firing import count_firing

# In clock hours, with the one that is running.
WINDOWS = (2, 24)
MAX_LINES = 200  # Pairs of agent and evaluator.
MAX_VERSIONS = 5  # For each agent.
OTHER_VERSIONS = "(other)"

_GAUGES: dict[str, tuple[str, Callable[[Total], float | None]]] = {
    "results": ("Production results, judge errors included.", lambda total: total.results),
    "passes": ("Results that pass.", lambda total: total.passes),
    "fails": ("Results that fail.", lambda total: total.fails),
    "judge_errors": ("Results that are an evaluator's error.", lambda total: total.errors),
    "crashes": (
        "The agent's crashes, as they count against this evaluator.",
        lambda total: total.task_errors,
    ),
    "scored": ("Results with a score, which weigh the mean.", lambda total: total.scored),
    "mean_score": ("The mean of the scores.", lambda total: total.mean),
}

_Labels = tuple[str, str, str]  # Agent, evaluator and version.


def score_metrics(context: Context) -> list[Metric]:
    context.require(Permission.READ_RESULTS)
    context.catch_up()
    hour = time.time_ns() // HOUR
    history = read_history(context, "production", ((hour - WINDOWS[-1] + 1) * HOUR, hour * HOUR), ())
    tallies = history.tallies
    age = hour - arrays.ints(tallies, "subject", 0)
    labels, left_out = _bounded_labels(tallies, (age < WINDOWS[0]).tolist())
    series = {each: at for at, each in enumerate(sorted(set(filter(None, labels))))}
    groups = np.array([series[each] if each else -1 for each in labels], np.int64)
    sums = {hours: totals(tallies, np.where(age < hours, groups, -1), len(series)) for hours in WINDOWS}

    def gauge(name: str, text: str, names: str, samples: Iterator[tuple[tuple[str, ...], float]]) -> Metric:
        family = GaugeMetricFamily(
            f"signaldb_evals_{name}", text, labels=["tenant", "dataset", *names.split()]
        )
        for values, value in samples:
            family.add_metric([context.principal.tenant_id, context.principal.dataset_id, *values], value)
        return family

    def samples(read: Callable[[Total], float | None]) -> Iterator[tuple[tuple[str, ...], float]]:
        for hours, found in sums.items():
            for each, total in zip(series, found, strict=True):
                if (value := read(total)) is not None:
                    yield (*each, f"{hours}h"), value

    in_doubt = (
        (each, 1)
        for each, rows, total in zip(
            series, arrays.members(groups + 1, len(series) + 1)[1:], sums[WINDOWS[-1]], strict=True
        )
        if _rests_on_a_guess(history, rows, total)
    )
    firing = (
        ((each.agent, each.evaluator, each.figure, str(each.muted).lower()), each.alerts)
        for each in count_firing(context.store.database, context.dataset_key)
    )
    return [
        *(
            gauge(name, text, "agent evaluator version window", samples(read))
            for name, (text, read) in _GAUGES.items()
        ),
        gauge(
            "pass_rate_in_doubt",
            "1 if it rests on a guessed direction or threshold.",
            "agent evaluator version",
            in_doubt,
        ),
        gauge("alerts_firing", "The monitors' firing alerts.", "agent evaluator figure muted", firing),
        gauge(
            "left_out", "Pairs of agent and evaluator that are over the limit.", "", iter([((), left_out)])
        ),
    ]


def _rests_on_a_guess(history: Timeline, rows: Ints, total: Total) -> bool:
    rule = rule_of(history.tallies, newest_of(history.tallies, rows), history.settings)
    return total.pass_rate_in_doubt or (total.scored > total.labelled and threshold_in_doubt(rule))


def _bounded_labels(tallies: pa.Table, is_recent: list[bool]) -> tuple[list[_Labels | None], int]:
    """Each tally's labels, or None, and how many lines were left out. What has most results is kept."""
    columns = ([text or "" for text in tallies[name].to_pylist()] for name in ("agent", "name", "version"))
    rows = list(zip(*columns, strict=True))
    lines = Counter[tuple[str, str]]()
    versions = defaultdict[str, Counter[str]](Counter)
    for (agent, name, version), count, recent in zip(
        rows, arrays.ints(tallies, "results", 0).tolist(), is_recent, strict=True
    ):
        lines[agent, name] += count
        # Recent results come first, so that a new version has its own series at once.
        versions[agent][version] += count << 40 if recent else count
    kept = set(sorted(lines, key=lambda line: (-lines[line], line))[:MAX_LINES])
    named = {
        agent: set(sorted(counts, key=lambda version: (-counts[version], version))[:MAX_VERSIONS])
        for agent, counts in versions.items()
    }
    return [
        (agent, name, version if version in named[agent] else OTHER_VERSIONS)
        if (agent, name) in kept
        else None
        for agent, name, version in rows
    ], len(lines) - len(kept)
