"""Each agent's scores over time."""

import time
from typing import Literal

import numpy as np
import pyarrow as pa

from signaldb_core.models.base import Window
from signaldb_core.models.overviews import (
    DEFAULT_POINTS,
    Agent,
    AgentEvaluator,
    AgentList,
    ScorePoint,
    Source,
    TopLabel,
    VersionMarker,
)
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.pass_rule import Rule
from signaldb_core.scoring.scored_run import VerdictCounts
from signaldb_core.scoring.tallies import VERDICT_COUNTS
from signaldb_core.times import HOUR, parse_window, to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.overviews.history import History, read_history
from signaldb_query.operations.overviews.totals import Total, newest_of, rule_of, top_label, totals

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
    points: int = DEFAULT_POINTS,
) -> AgentList:
    """Each evaluator's line has the newest `points` runs. Its figures are of all."""
    context.require(Permission.READ_RESULTS)
    context.catch_up()
    start_ns, end_ns = parse_window(start, end, time.time_ns())
    length = end_ns - start_ns
    step = HOUR * next(
        (hours for hours in _STEP_HOURS if hours * HOUR * _MAX_POINTS >= length), _STEP_HOURS[-1]
    )
    window = max(start_ns - length, 0), end_ns
    history = read_history(context, source, window, ("labels", *VERDICT_COUNTS), agent)
    names, agent_of = arrays.encode(history.parts, "agent")
    evaluators = _evaluators(history, start_ns, step, points)
    is_current = arrays.ints(history.parts, "end_ns", 0) >= start_ns
    counts = np.array([arrays.ints(history.parts, name, 0) for name in VERDICT_COUNTS])
    agents = []
    for name, rows in zip([None, *names], arrays.members(agent_of + 1, len(names) + 1), strict=True):
        current, earlier = rows[is_current[rows]], rows[~is_current[rows]]
        if len(current):
            now, then = (VerdictCounts(*counts[:, own].sum(axis=1).tolist()) for own in (current, earlier))
            parts = history.parts.select(["run_id", "version", "first_ns"]).take(current)
            agents.append(
                _agent(name, parts, now, then, evaluators.get(name, []), max(points, DEFAULT_POINTS))
            )
    return AgentList(window=Window(start=start, end=end), source=source, agents=agents)


def _agent(
    name: str | None,
    parts: pa.Table,
    now: VerdictCounts,
    then: VerdictCounts,
    evaluators: list[AgentEvaluator],
    most_versions: int,
) -> Agent:
    evaluators.sort(key=lambda each: (each.drop is None, -(each.drop or 0), each.name))
    firsts = parts.group_by("version", use_threads=False).aggregate([("first_ns", "min")]).drop_null()
    firsts = firsts.sort_by([("first_ns_min", "ascending"), ("version", "ascending")])[-most_versions:]
    first_seen = zip(firsts["first_ns_min"].to_pylist(), firsts["version"].to_pylist(), strict=True)
    return Agent(
        name=name,
        runs=parts.num_rows - parts["run_id"].null_count,
        results=sum(each.results for each in evaluators),
        errors=sum(each.errors for each in evaluators),
        task_errors=now.crashes,
        pass_rate=now.pass_rate,
        previous_task_errors=then.crashes,
        previous_pass_rate=then.pass_rate,
        biggest_drop=next((each.name for each in evaluators if (each.drop or 0) > 0), None),
        versions=[VersionMarker(version=version, first_seen=to_datetime(at)) for at, version in first_seen],
        evaluators=evaluators,
    )


def _evaluators(
    history: History, start_ns: int, step: int, points: int
) -> dict[str | None, list[AgentEvaluator]]:
    """By agent. A *line* is one evaluator on one agent."""
    tallies = history.tallies
    (agents, agent), (names, name) = (arrays.encode(tallies, column) for column in ("agent", "name"))
    lines, line = arrays.group((agent + 1) * len(names) + name)
    is_current = arrays.ints(tallies, "end_ns", 0) >= start_ns
    sums = totals(tallies, 2 * line + is_current, 2 * len(lines))
    drawn, counts = _points(tallies, np.where(is_current, line, -1), len(lines), step, points)
    found: dict[str | None, list[AgentEvaluator]] = {}
    for at, (key, rows) in enumerate(zip(lines.tolist(), arrays.members(line, len(lines)), strict=True)):
        if not len(current := rows[is_current[rows]]):
            continue
        before, total = sums[2 * at : 2 * at + 2]
        newest, newest_of_both = (
            rule_of(tallies, newest_of(tallies, own), history.settings) for own in (current, rows)
        )
        in_doubt = (
            before.direction_in_doubt or total.direction_in_doubt
        ) and newest_of_both.direction_assumed
        drop, unit = _drop(before, total, newest, in_doubt)
        top = None
        if total.labelled and not total.scored:
            label, count = top_label(tallies, current)
            top = TopLabel(label=label, share=count / total.labelled)
        found.setdefault([None, *agents][key // len(names)], []).append(
            AgentEvaluator(
                name=names[key % len(names)],
                direction=newest.direction,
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
                direction_in_doubt=in_doubt,
                pass_rate_in_doubt=before.pass_rate_in_doubt or total.pass_rate_in_doubt,
                # Rounding keeps the last digits of equal means from naming a biggest drop.
                drop=None if drop is None else round(drop, 12) + 0.0,
                drop_unit=unit,
                top_label=top,
                total_points=counts[at],
                points=drawn[at],
            )
        )
    return found


def _drop(
    before: Total, now: Total, rule: Rule, in_doubt: bool
) -> tuple[float | None, Literal["score", "pass_rate"] | None]:
    """Of the means, unless crashes could account for their change; then of the trials' pass rates."""
    by_rate, rate_in_doubt = None, before.pass_rate_in_doubt or now.pass_rate_in_doubt
    if before.trial_pass_rate is not None and now.trial_pass_rate is not None and not rate_in_doubt:
        by_rate = before.trial_pass_rate - now.trial_pass_rate
    if before.mean is None or now.mean is None or not rule.sign or in_doubt:
        return by_rate, None if by_rate is None else "pass_rate"
    by_mean = arrays.finite((before.mean - now.mean) * rule.sign)
    if by_rate is not None and before.task_errors + now.task_errors:
        # A mean leaves crashed trials out, which can move it by their share of the scale.
        crashed = max(each.task_errors / each.trials for each in (before, now))
        if abs(by_mean) <= (crashed + abs(by_rate) + 1e-9) * arrays.finite(rule.scale[1] - rule.scale[0]):
            return by_rate, "pass_rate"
    return by_mean, "score"


def _points(
    tallies: pa.Table, line: Ints, lines: int, step: int, most_runs: int
) -> tuple[list[list[ScorePoint]], list[int]]:
    """Each line's points, oldest first, and how many it has with those that were left out."""
    time_ns, place = (arrays.ints(tallies, column, 0) for column in ("time_ns", "place"))
    rows = np.flatnonzero(line >= 0)
    slots, slot = np.unique(np.where(place < 0, ~(time_ns // step), place)[rows], return_inverse=True)
    keys, point = arrays.group(line[rows] * len(slots) + slot)
    first, last = np.full(len(keys), len(line)), np.zeros(len(keys), np.int64)
    np.minimum.at(first, point, rows)
    np.maximum.at(last, point, rows)
    counts = np.bincount(line[first], minlength=lines)

    order = np.lexsort((first, line[first]))
    is_run = place[first[order]] >= 0
    later_runs = np.cumsum(arrays.tally(line[first[order]], lines, is_run))[line[first[order]]] - np.cumsum(
        is_run
    )
    shown = order[~is_run | (later_runs < most_runs)]
    number = np.full(len(keys), -1)
    number[shown] = np.arange(len(shown))
    group = np.full(len(line), -1)
    group[rows] = number[point]

    # Of an hour's versions, the one that was first seen last.
    versions, version = arrays.encode(tallies, "version")
    in_last = (group >= 0) & (version >= 0) & (time_ns == np.append(time_ns[last[shown]], 0)[group])
    newest = arrays.firsts(group, len(shown), in_last, ~arrays.ints(tallies, "first_ns", 0), ~version)
    versions_shown = map([*versions, None].__getitem__, arrays.pick(version, newest).tolist())
    first = first[shown]
    drawn: list[list[ScorePoint]] = [[] for _ in range(lines)]
    for own, at, run_id, its_version, total in zip(
        line[first].tolist(),
        time_ns[first].tolist(),
        tallies["run_id"].take(first).to_pylist(),
        versions_shown,
        totals(tallies, group, len(shown)),
        strict=True,
    ):
        drawn[own].append(
            ScorePoint(
                time=to_datetime(at),
                run_id=run_id,
                version=its_version,
                results=total.results,
                mean=total.mean,
                pass_rate=total.pass_rate,
                task_errors=total.task_errors,
                trial_pass_rate=total.trial_pass_rate,
            )
        )
    return drawn, counts.tolist()
