"""Each agent's scores over time."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from signaldb_core import arrays
from signaldb_core.access import READ_RESULTS
from signaldb_core.models.base import Window
from signaldb_core.models.overviews import (
    Agent,
    AgentEvaluator,
    AgentList,
    ScorePoint,
    Source,
    TopLabel,
    VersionMarker,
)
from signaldb_core.times import HOUR, parse_window, to_datetime
from signaldb_query.context import Context
from signaldb_query.history import Entry, read_history
from signaldb_query.tallies import Total

_K = TypeVar("_K", bound=Hashable)

# Production points are the shortest of these stretches that keeps a line to this many of them.
_STEP_HOURS = (1, 3, 6, 12, 24, 168)
_MAX_POINTS = 60


def list_agents(
    context: Context,
    *,
    source: Source = "offline",
    agent: str | None = None,
    start: str = "now-7d",
    end: str = "now",
) -> AgentList:
    context.caller.require(*READ_RESULTS)
    context.catch_up()
    start_ns, end_ns = parse_window(start, end, time.time_ns())
    length = end_ns - start_ns
    step = HOUR * next(
        (hours for hours in _STEP_HOURS if hours * HOUR * _MAX_POINTS >= length), _STEP_HOURS[-1]
    )
    history = read_history(context, source, (max(start_ns - length, 0), end_ns), agent)
    earlier = _grouped((each for each in history if each.end_ns < start_ns), lambda each: each.tally.agent)
    current = _grouped((each for each in history if each.end_ns >= start_ns), lambda each: each.tally.agent)
    return AgentList(
        window=Window(start=start, end=end),
        source=source,
        agents=[
            _agent(name, current[name], earlier[name], step)
            for name in sorted(current, key=lambda n: n or "")
        ],
    )


def _grouped(entries: Iterable[Entry], key: Callable[[Entry], _K]) -> defaultdict[_K, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _total(entries: Iterable[Entry]) -> Total:
    return Total([entry.tally for entry in entries])


def _agent(name: str | None, entries: Sequence[Entry], earlier: Sequence[Entry], step: int) -> Agent:
    before = _grouped(earlier, lambda each: each.tally.name)
    evaluators = [
        _evaluator(evaluator, own, _total(before[evaluator]), step)
        for evaluator, own in _grouped(entries, lambda each: each.tally.name).items()
    ]
    evaluators.sort(key=lambda each: (each.drop is None, -(each.drop or 0), each.name))
    first_seen = sorted(
        (min(each.tally.first_ns for each in own), version)
        for version, own in _grouped(entries, lambda each: each.tally.version).items()
        if version is not None
    )
    total = _total(entries)
    return Agent(
        name=name,
        runs=len({entry.run_id for entry in entries} - {None}),
        results=total.results,
        errors=total.errors,
        pass_rate=total.pass_rate,
        previous_pass_rate=_total(earlier).pass_rate,
        biggest_drop=evaluators[0].name if (evaluators[0].drop or 0) > 0 else None,
        versions=[VersionMarker(version=version, first_seen=to_datetime(at)) for at, version in first_seen],
        evaluators=evaluators,
    )


def _evaluator(name: str, entries: Sequence[Entry], before: Total, step: int) -> AgentEvaluator:
    total = _total(entries)
    direction = total.newest.direction
    drop = None
    if direction != "neutral" and total.mean is not None and before.mean is not None:
        drop = arrays.finite((before.mean - total.mean) * (1 if direction == "higher" else -1))
    elif total.pass_rate is not None and before.pass_rate is not None:
        drop = before.pass_rate - total.pass_rate
    top_label = None
    if total.labelled and not total.scored:
        label, count = total.top_label()
        top_label = TopLabel(label=label, share=count / total.labelled)
    stretches = _grouped(entries, lambda each: each.run_id or each.time_ns // step)
    return AgentEvaluator(
        name=name,
        direction=direction,
        results=total.results,
        errors=total.errors,
        mean=total.mean,
        pass_rate=total.pass_rate,
        previous_mean=before.mean,
        previous_pass_rate=before.pass_rate,
        # Rounding keeps the last digits of equal means from naming a biggest drop.
        drop=None if drop is None else round(drop, 12) + 0.0,
        top_label=top_label,
        points=[_point(own) for own in stretches.values()],
    )


def _point(entries: Sequence[Entry]) -> ScorePoint:
    total = entries[0].tally if len(entries) == 1 else _total(entries)
    return ScorePoint(
        time=to_datetime(entries[0].time_ns),
        run_id=entries[0].run_id,
        version=(total.newest if isinstance(total, Total) else total).version,
        results=total.results,
        mean=total.mean,
        pass_rate=total.pass_rate,
    )
