"""Each agent's scores over time."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal, TypeVar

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
from signaldb_core.records import arrays
from signaldb_core.scoring.scored_run import VerdictCounts
from signaldb_core.times import HOUR, parse_window, to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.overviews.history import Entry, read_history
from signaldb_query.operations.overviews.tallies import EvaluatorTally, Total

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
    context.require(Permission.READ_RESULTS)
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


def _by_evaluator(entries: Iterable[Entry]) -> defaultdict[str, list[tuple[Entry, EvaluatorTally]]]:
    groups = defaultdict(list)
    for entry in entries:
        for tally in entry.tally.evaluators:
            groups[tally.name].append((entry, tally))
    return groups


def _counts(entries: Iterable[Entry]) -> VerdictCounts:
    return VerdictCounts(*map(sum, zip(*(entry.tally.counts for entry in entries), strict=True)))


def _agent(name: str | None, entries: Sequence[Entry], earlier: Sequence[Entry], step: int) -> Agent:
    before = _by_evaluator(earlier)
    evaluators = [
        _evaluator(own, Total(tally for _, tally in before[evaluator]), step)
        for evaluator, own in _by_evaluator(entries).items()
    ]
    evaluators.sort(key=lambda each: (each.drop is None, -(each.drop or 0), each.name))
    first_seen: dict[str, int] = {}
    for at, version in sorted((at, name) for entry in entries for name, at in entry.tally.versions.items()):
        first_seen.setdefault(version, at)
    now, then = _counts(entries), _counts(earlier)
    return Agent(
        name=name,
        runs=len({entry.run_id for entry in entries} - {None}),
        results=sum(each.results for each in evaluators),
        errors=sum(each.errors for each in evaluators),
        task_errors=now.crashes,
        pass_rate=now.pass_rate,
        previous_task_errors=then.crashes,
        previous_pass_rate=then.pass_rate,
        biggest_drop=next((each.name for each in evaluators if (each.drop or 0) > 0), None),
        versions=[VersionMarker(version=name, first_seen=to_datetime(at)) for name, at in first_seen.items()],
        evaluators=evaluators,
    )


def _evaluator(found: Sequence[tuple[Entry, EvaluatorTally]], before: Total, step: int) -> AgentEvaluator:
    total = Total(tally for _, tally in found)
    both = Total([*before.tallies, *total.tallies])
    drop, unit = _drop(before, total, both)
    top_label = None
    if total.labelled and not total.scored:
        label, count = total.top_label()
        top_label = TopLabel(label=label, share=count / total.labelled)
    stretches = defaultdict(list)
    for entry, tally in found:
        stretches[entry.run_id or entry.time_ns // step].append((entry, tally))
    return AgentEvaluator(
        name=total.newest.name,
        direction=total.newest.direction,
        results=total.results,
        errors=total.errors,
        mean=total.mean,
        pass_rate=total.pass_rate,
        task_errors=total.task_errors,
        trial_pass_rate=total.trial_pass_rate,
        previous_mean=before.mean,
        previous_pass_rate=before.pass_rate,
        previous_task_errors=before.task_errors,
        previous_trial_pass_rate=before.trial_pass_rate,
        direction_in_doubt=both.direction_in_doubt,
        pass_rate_in_doubt=both.pass_rate_in_doubt,
        # Rounding keeps the last digits of equal means from naming a biggest drop.
        drop=None if drop is None else round(drop, 12) + 0.0,
        drop_unit=unit,
        top_label=top_label,
        points=[_point(own) for own in stretches.values()],
    )


def _drop(
    before: Total, now: Total, both: Total
) -> tuple[float | None, Literal["score", "pass_rate"] | None]:
    """Of the means, unless crashes could account for their change; then of the trials' pass rates."""
    newest, by_rate = now.newest, None
    if before.trial_pass_rate is not None and now.trial_pass_rate is not None and not both.pass_rate_in_doubt:
        by_rate = before.trial_pass_rate - now.trial_pass_rate
    if before.mean is None or now.mean is None or newest.direction == "neutral" or both.direction_in_doubt:
        return by_rate, None if by_rate is None else "pass_rate"
    by_mean = arrays.finite((before.mean - now.mean) * (1 if newest.direction == "higher" else -1))
    if by_rate is not None and both.task_errors:
        # A mean leaves crashed trials out, which can move it by their share of the scale.
        crashed = max(each.task_errors / each.trials for each in (before, now))
        if abs(by_mean) <= (crashed + abs(by_rate) + 1e-9) * newest.scale_width:
            return by_rate, "pass_rate"
    return by_mean, "score"


def _point(found: Sequence[tuple[Entry, EvaluatorTally]]) -> ScorePoint:
    first, versions = found[0][0], found[-1][0].tally.versions
    total = Total(tally for _, tally in found)
    return ScorePoint(
        time=to_datetime(first.time_ns),
        run_id=first.run_id,
        version=max(versions, key=lambda version: (versions[version], version), default=None),
        results=total.results,
        mean=total.mean,
        pass_rate=total.pass_rate,
        task_errors=total.task_errors,
        trial_pass_rate=total.trial_pass_rate,
    )
