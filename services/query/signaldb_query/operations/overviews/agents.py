"""Each agent's scores over time."""

import time
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.pass_rule import Rule
from signaldb_core.scoring.scales import Scale, assumed_scale
from signaldb_core.scoring.scored_run import VerdictCounts
from signaldb_core.scoring.tallies import VERDICT_COUNTS
from signaldb_core.times import HOUR, parse_window, to_datetime
from signaldb_core.variants import split_version
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.overviews.history import Timeline, read_history
from signaldb_query.operations.overviews.totals import Total, newest_of, rule_of, top_label, totals
from signaldb_query.operations.overviews.versions import by_version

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
    agents, judged = [], history.tallies.filter(arrays.ints(history.tallies, "end_ns", 0) >= start_ns)
    judged_rows = arrays.members(
        pc.index_in(judged["agent"], pa.array(names, pa.string())).fill_null(-1).to_numpy().astype(np.int64)
        + 1,
        len(names) + 1,
    )
    for name, rows, its_tallies in zip(
        [None, *names], arrays.members(agent_of + 1, len(names) + 1), judged_rows, strict=True
    ):
        current, earlier = rows[is_current[rows]], rows[~is_current[rows]]
        if len(current):
            now, then = (VerdictCounts(*counts[:, own].sum(axis=1).tolist()) for own in (current, earlier))
            parts = history.parts.take(current)
            agents.append(
                _agent(name, parts, now, then, evaluators.get(name, []), max(points, DEFAULT_POINTS))
            )
            agents[-1].by_version = by_version(parts, judged.take(its_tallies))
    return AgentList(window=Window(start=start, end=end), source=source, agents=agents)


def _agent(
    name: str | None,
    parts: pa.Table,
    now: VerdictCounts,
    then: VerdictCounts,
    evaluators: list[AgentEvaluator],
    most_versions: int,
) -> Agent:
    evaluators.sort(key=lambda each: (each.drop is None, -(each.drop_share or 0), each.name))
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
    history: Timeline, start_ns: int, step: int, points: int
) -> dict[str | None, list[AgentEvaluator]]:
    """By agent. A *line* is one evaluator on one agent."""
    tallies = history.tallies
    (agents, agent), (names, name) = (arrays.encode(tallies, column) for column in ("agent", "name"))
    lines, line = arrays.group((agent + 1) * len(names) + name)
    is_current = arrays.ints(tallies, "end_ns", 0) >= start_ns
    sums = totals(tallies, 2 * line + is_current, 2 * len(lines))
    drawn, counts = _points(tallies, np.where(is_current, line, -1), len(lines), step, points)
    lowest, highest = (arrays.floats(tallies, column) for column in ("lowest", "highest"))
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
        # An assumed scale is that of all its scores, or one run's narrow range would make any drop large.
        ends = lowest[rows], highest[rows]
        scale = newest.scale
        if newest.scale_assumed and not np.isnan(ends[0]).all():
            scale = _scale_of(float(np.nanmin(ends[0])), float(np.nanmax(ends[1])))
        drops = [
            _Drop(*_drop(then, now, newest, in_doubt), scale, eval_set)
            for eval_set, then, now in _like_with_like(tallies, rows, is_current) or [(None, before, total)]
        ]
        worst = max(drops, key=lambda each: (each.share is not None, each.share or 0))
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
                corrected=total.corrected or None,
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
                drop=None if worst.size is None else round(worst.size, 12) + 0.0,
                drop_unit=worst.unit,
                drop_share=worst.share,
                drop_set=None if worst.size is None else worst.eval_set,
                top_label=top,
                total_points=counts[at],
                points=drawn[at],
            )
        )
    return found


class _Drop(NamedTuple):
    size: float | None
    unit: Literal["score", "pass_rate"] | None
    scale: Scale
    eval_set: str | None

    @property
    def share(self) -> float | None:
        low, high = self.scale if self.unit == "score" else (0, 1)
        return (
            None
            if self.size is None
            else round(arrays.finite(self.size / arrays.finite(high - low)), 12) + 0.0
        )


def _scale_of(lowest: float, highest: float) -> Scale:
    """From zero: means of 90 and 89 are close, however narrow the range of their scores."""
    return assumed_scale((min(lowest, 0), max(highest, 0)))


def _like_with_like(
    tallies: pa.Table, rows: Ints, is_current: Flags
) -> list[tuple[str | None, Total, Total]]:
    """Where a line's rows are of several eval sets or variants, the totals of each before and now.

    If no variant of a set ran in both periods, one took over from another, and the set is taken whole.
    """
    own, now = tallies.select(["set", "version"]).take(rows), is_current[rows]
    (sets, eval_set), (versions, version) = (arrays.encode(own, column) for column in ("set", "version"))
    labels, label = np.unique([*(split_version(each)[1] for each in versions), ""], return_inverse=True)
    if len(sets) < 2 and len(labels) < 2:
        return []
    eval_set = (eval_set + 1) * (len(sets) > 1)
    first = eval_set * len(labels)
    variant = first + label[version]
    lasting = np.intersect1d(variant[now], variant[~now]) // len(labels)
    keys, key = arrays.group(np.where(np.isin(eval_set, lasting), variant, first))
    sums = totals(tallies.take(rows), 2 * key + now, 2 * len(keys))
    names = [[None, *sets][at] for at in (keys // len(labels)).tolist()]
    return list(zip(names, sums[::2], sums[1::2], strict=True))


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
    versions, version = arrays.encode(tallies, "version")
    # Versions that serve side by side, as a canary does, each have points of their own.
    stretch = ~(time_ns // step * (len(versions) + 1) + version + 1)
    slots, slot = np.unique(np.where(place < 0, stretch, place)[rows], return_inverse=True)
    keys, point = arrays.group(line[rows] * len(slots) + slot)
    first = np.full(len(keys), len(line))
    np.minimum.at(first, point, rows)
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

    ends = np.zeros(len(keys), np.int64)
    np.maximum.at(ends, point, arrays.ints(tallies, "end_ns", 0)[rows])

    first = first[shown]
    drawn: list[list[ScorePoint]] = [[] for _ in range(lines)]
    for own, at, end, run_id, its_version, eval_set, total in zip(
        line[first].tolist(),
        time_ns[first].tolist(),
        ends[shown].tolist(),
        tallies["run_id"].take(first).to_pylist(),
        tallies["version"].take(first).to_pylist(),
        tallies["set"].take(first).to_pylist(),
        totals(tallies, group, len(shown)),
        strict=True,
    ):
        drawn[own].append(
            ScorePoint(
                time=to_datetime(at),
                until=to_datetime(end + 1) if run_id is None else None,
                run_id=run_id,
                version=its_version,
                set=eval_set,
                results=total.results,
                mean=total.mean,
                pass_rate=total.pass_rate,
                task_errors=total.task_errors,
                trial_pass_rate=total.trial_pass_rate,
            )
        )
    return drawn, counts.tolist()
