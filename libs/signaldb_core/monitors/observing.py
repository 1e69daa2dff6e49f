"""Turns production results into observations, and gives them to their monitors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from signaldb_core.monitors.charts import ControlChart, Observations
from signaldb_core.monitors.state import MAX_MONITORS, OF_SCORES, ChartName, MonitorKey, MonitorState
from signaldb_core.monitors.windows import WindowFigures
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.scoring import doubts
from signaldb_core.scoring.cells import Rows, spelt_once
from signaldb_core.scoring.pass_rule import FAIL, NO_VERDICT, PASS, observe, usable_scores
from signaldb_core.scoring.scales import Scale
from signaldb_core.times import HOUR

# Of a stored result. `Observer` also takes `user`, and `review` as `scoring.reviews` says.
OBSERVED = (
    *("time_ns", "arrived_ns", "trace_id", "span_id", "kind", "agent", "version", "category", "name"),
    *("evaluator", "score", "label", "verdict", "error", "direction", "scale_min", "scale_max", "task_error"),
)
# One user's traces within an hour make one observation for each so many.
TRACES_OF_A_USER = 25
_SCORES_FOR_A_SCALE = 100
_LARGEST = 1e100  # So that sums of scores stay finite.


@dataclass(slots=True)
class Observer:
    """Moves monitors forward. Give it whole hours, in order."""

    states: dict[MonitorKey, MonitorState]
    # The state of a monitor that has seen nothing yet. None for one that is not wanted.
    new_state: Callable[[MonitorKey], MonitorState | None]
    # If set, `in_window` adds up each chart's traces in this range, whether they are new or not.
    window: tuple[int, int] | None = None
    in_window: dict[tuple[MonitorKey, ChartName], WindowFigures] = field(
        default_factory=lambda: defaultdict(WindowFigures)
    )

    def add(self, results: pa.Table) -> None:
        """`results` are in the order of time."""
        agents, agent = arrays.encode(results, "agent")
        for name, rows in zip(["", *agents], arrays.members(agent + 1, len(agents) + 1), strict=True):
            if len(rows) and (own := self._state(MonitorKey(name, ""))):
                self._add_agent(name, own, results.take(rows) if len(rows) < len(agent) else results)

    def are_new(self, results: pa.Table) -> Flags:
        """Which of the results would count."""
        (agents, agent), (names, name) = (arrays.encode(results, each) for each in ("agent", "name"))
        pairs, pair = arrays.group((agent + 1) * (len(names) + 1) + name + 1)
        agents, names = ["", *agents], ["", *names]
        keys = (MonitorKey(agents[each // len(names)], names[each % len(names)]) for each in pairs.tolist())
        through = [self.states[key].through_ns if key in self.states else 0 for key in keys]
        found: Flags = arrays.ints(results, "time_ns", 0) > np.array(through, np.int64)[pair]
        return found

    def _state(self, key: MonitorKey) -> MonitorState | None:
        if key not in self.states and len(self.states) < MAX_MONITORS and (made := self.new_state(key)):
            self.states[key] = made
        return self.states.get(key)

    def _add_agent(self, agent: str, own: MonitorState, results: pa.Table) -> None:
        states = {
            name: state
            for name in arrays.encode(results, "name")[0]
            if name and (state := self._state(MonitorKey(agent, name)))
        }
        _read_evaluators(results, states)
        traces = _Traces(results, states)
        rows = traces.rows
        self._feed(MonitorKey(agent, ""), own, traces, np.arange(len(rows.case)))
        by_name = arrays.members(np.where(rows.is_result, rows.name + 1, 0), len(rows.names) + 1)[1:]
        for name, chosen in zip(rows.names, by_name, strict=True):
            if name in states and len(chosen):
                self._feed(MonitorKey(agent, name), states[name], traces, chosen)

    def _feed(self, key: MonitorKey, state: MonitorState, traces: "_Traces", chosen: Ints) -> None:
        rows = traces.rows
        # Each trace stands where its first result does.
        _, firsts, unit = np.unique(rows.case[chosen], return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        first, unit = chosen[firsts[order]], np.argsort(order)[unit]
        time_ns = rows.time_ns[first]
        is_new = time_ns > state.through_ns
        if is_new.any():
            state.pulse.add(time_ns[is_new], traces.arrived_ns[first[is_new]])
            state.through_ns = int(time_ns[-1])
            traces.note_users(state, first[is_new])
        for chart, values, (best, worst) in _figures(key.evaluator, state, rows, chosen, unit):
            known = ~np.isnan(values)
            if self.window:
                sums = self.in_window[key, chart]
                sums.add(time_ns[known], values[known], (best, worst), self.window, state.start_ns)
            if (wanted := known & is_new).any():
                loss = np.clip((values[wanted] - best) / (worst - best), 0, 1)
                found = traces.observations(first[wanted], loss, values[wanted], state.has_many_users)
                # Errors are the judge's fault, whatever it was judging.
                if chart == "judge_errors" or state.repeats_pass_rate(key.evaluator, chart):
                    none = np.full(len(found.loss), -1)
                    found = found._replace(version=none, category=none)
                state.charts.setdefault(chart, ControlChart()).add(found, state.min_change)


class _Traces:
    """One agent's results under the pass rule, with each one's trace's version, category and user."""

    def __init__(self, results: pa.Table, states: Mapping[str, MonitorState]) -> None:
        results = results.append_column("case_id", results["trace_id"])
        results = results.append_column("trial", [np.zeros(results.num_rows, np.int64)])
        self.rows = rows = Rows(results, {name: state.rule for name, state in states.items()})
        self.arrived_ns = arrays.ints(rows.table, "arrived_ns", 0)

        def of_trace(codes: Ints) -> Ints:
            return rows.earliest(codes, rows.case, rows.units)[rows.case]

        self._versions, version = arrays.encode(rows.table, "version")
        self._users, user = arrays.encode(rows.table, "user")
        spellings, category = arrays.encode(rows.table, "category")
        self._categories, same = spelt_once(spellings)
        self._version, self._user = of_trace(version), of_trace(user)
        self._category = of_trace(arrays.pick(same, category))

    def note_users(self, state: MonitorState, rows: Ints) -> None:
        users = self._user[rows]
        if not state.has_many_users and len(users := users[users >= 0]):
            state.only_user = state.only_user or self._users[users[0]]
            if state.only_user != self._users[users[0]] or (users != users[0]).any():
                state.only_user, state.has_many_users = None, True

    def observations(self, rows: Ints, loss: Floats, values: Floats, by_user: bool) -> Observations:
        time_ns, version, category = self.rows.time_ns[rows], self._version[rows], self._category[rows]
        leader = np.arange(len(rows))  # The first trace of each one's observation.
        if by_user and len(own := np.flatnonzero(self._user[rows] >= 0)):
            keys = np.stack([each[own] for each in (self._user[rows], time_ns // HOUR, version, category)])
            order = np.lexsort(keys)
            place, starts = np.arange(len(own)), np.diff(keys[:, order], prepend=-2).any(axis=0)
            among_own = place - np.maximum.accumulate(np.where(starts, place, 0))
            leader[own[order]] = own[order][place - among_own % TRACES_OF_A_USER]
        first, group = arrays.group(leader)
        traces = np.bincount(group)
        return Observations(
            time_ns=time_ns[first],
            loss=np.bincount(group, loss) / traces,
            traces=traces,
            total=np.asarray(np.bincount(group, values), np.float64),
            version=version[first],
            category=category[first],
            versions=self._versions,
            categories=self._categories,
        )


def _read_evaluators(results: pa.Table, states: Mapping[str, MonitorState]) -> None:
    """Note what new results say of directions and scales. Scores with a new meaning are relearnt."""
    names, name = arrays.encode(results, "name")
    through = np.array([*(states[each].through_ns if each in states else 0 for each in names), 0])
    if not (is_new := arrays.ints(results, "time_ns", 0) > through[name]).all():
        results, name = results.filter(is_new), name[is_new]
    said, scores = observe(results), usable_scores(results)
    by_name = arrays.members(np.where(np.isnan(scores), 0, name + 1), len(names) + 1)[1:]
    for evaluator, rows in zip(names, by_name, strict=True):
        if evaluator not in states or evaluator not in said:
            continue
        state, sent = states[evaluator], said[evaluator]
        before = _meaning(state, evaluator)
        state.direction, state.scale = sent.direction or state.direction, sent.scale or state.scale
        if first := scores[rows[: _SCORES_FOR_A_SCALE - state.scores]].tolist():
            ends = (*first, *(state.seen or ()))
            state.seen, state.scores = (min(ends), max(ends)), state.scores + len(first)
        state.has_fractions |= not arrays.all_zero_or_one(scores[rows])
        if _meaning(state, evaluator) != before:
            state.charts = {each: chart for each, chart in state.charts.items() if each not in OF_SCORES}


def _meaning(state: MonitorState, evaluator: str) -> object:
    return state.rule.direction, _scale(state, evaluator), state.is_direction_in_doubt(evaluator)


def _scale(state: MonitorState, evaluator: str) -> Scale:
    rule = state.rule
    low, high = (min(max(end, -_LARGEST), _LARGEST) for end in rule.scale)
    is_unit = (rule.scale_assumed and doubts.is_about_unit(rule.scale)) or high - low < 1 / _LARGEST
    if is_unit:
        return 0.0, 1.0
    # Scores that were all the same lie at one end of their scale, and need room to get worse.
    if rule.scale_assumed and state.seen and state.seen[0] == state.seen[1]:
        either = not rule.sign or state.is_direction_in_doubt(evaluator)
        return low * (1 + (either or rule.sign > 0)), high * (1 + (either or rule.sign < 0))
    return low, high


def _figures(
    evaluator: str, state: MonitorState, rows: Rows, chosen: Ints, unit: Ints
) -> Iterator[tuple[ChartName, Floats, Scale]]:
    """Each chart's value for each trace, or NaN, with the best and the worst that it can be."""
    size = int(unit.max()) + 1

    def any_of(flags: Flags) -> Flags:
        return arrays.tally(unit, size, flags) > 0

    if not evaluator:
        yield "crashes", any_of(~rows.survived[chosen]).astype(np.float64), (0, 1)
        return
    yield "judge_errors", any_of(rows.errored[chosen]).astype(np.float64), (0, 1)

    # Crashes have a chart of their own, so that one incident does not raise an alert for each evaluator.
    rule, in_doubt, alive = state.rule, state.is_direction_in_doubt(evaluator), rows.survived[chosen]
    verdict, stated, score = rows.verdict[chosen], rows.stated[chosen], rows.score[chosen]
    counts = alive & (verdict != NO_VERDICT) & (stated | state.judges_by_score(evaluator))
    if doubts.answers_in_doubt(evaluator, rule):  # `yes` may be the bad answer, so it is only a number.
        answers = rows.yes_or_no[chosen]
        counts, stated = counts & ~answers, stated & ~answers
        score = np.where(answers & np.isnan(score), verdict == PASS, score)
    yield "pass_rate", np.where(any_of(counts), ~any_of(counts & (verdict == FAIL)), np.nan), (1, 0)

    score = np.where(alive & ~stated, np.clip(score, -_LARGEST, _LARGEST), np.nan)
    means, scale = arrays.group_means(unit, size, score), _scale(state, evaluator)
    if in_doubt or rule.sign >= 0:
        yield "mean_down", means, (scale[1], scale[0])
    if in_doubt or rule.sign <= 0:
        yield "mean_up", means, scale
