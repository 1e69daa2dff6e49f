"""Production scores in a time window against the window before it.

The two windows hold different traffic, so the tests are unpaired. The server only counts and averages.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from signaldb_core import semconv
from signaldb_core.compare import warnings
from signaldb_core.errors import BadData
from signaldb_core.models.gate import Policy
from signaldb_core.scoring.doubts import sounds_lower
from signaldb_core.scoring.pass_rule import NO_VERDICT, PASS, Rule, rule_for, verdicts_and_sources
from signaldb_core.stats import statistics
from signaldb_core.times import parse_window
from signaldb_harness.drift.answer import EXIT_CODES, Drift, ScoreDrift, Status

if TYPE_CHECKING:
    from signaldb_client import Client

MIN_RESULTS = 30
# Stands in for an evaluator's name beside the rate of the agent's own crashes.
TASK = "(task)"
_REVIEW_P = 0.3

_ERRORED = {"field": "error.type", "op": "exists"}
_JUDGED = {"field": semconv.EVALUATION_NAME, "op": "exists"}
_CRASHED = {"and": [{"field": semconv.EVAL_TASK_ERROR, "op": "exists"}, {"not": _JUDGED}]}
_SCORED = {"and": [{"field": semconv.SCORE_VALUE, "op": "exists"}, {"not": _ERRORED}]}

Metric = Literal["pass_rate", "mean", "error_rate"]
Window = tuple[int, int]
Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Sample:
    count: int = 0
    mean: float | None = None
    deviation: float = 0.0

    @classmethod
    def of_rate(cls, hits: int, count: int) -> "_Sample":
        if not count:
            return cls()
        return cls(count, hits / count, math.sqrt(hits * (1 - hits / count) / max(count - 1, 1)))


@dataclass(slots=True)
class _Test:
    found: ScoreDrift
    worse_by: float  # As a share of the scale.
    p_value: float | None  # None with too few results.
    direction_in_doubt: bool = False


def score_drift(
    client: "Client", *, agent: str | None, evaluator: str | None, start: str, end: str, min_change: float
) -> Drift:
    if not 0 < min_change <= 1:
        raise BadData("--min-change must be above 0 and at most 1")
    first, last = parse_window(start, end, time.time_ns())
    windows = [(max(2 * first - last - 1, 0), max(first - 1, 0)), (first, last)]
    wanted = [
        _equals(field, value)
        for field, value in ((semconv.AGENT_NAME, agent), (semconv.EVALUATION_NAME, evaluator))
        if value
    ]
    totals = [_totals(client, window, wanted) for window in windows]
    tests = [
        test
        for key in sorted(totals[0].keys() | totals[1].keys(), key=lambda key: (key[0] or "", key[1]))
        for test in _tests(client, key, windows, [side.get(key) for side in totals])
    ]
    tests += _crash_tests(client, windows, wanted[: bool(agent)], totals)
    testable = [test for test in tests if test.p_value is not None]
    for test, adjusted in zip(testable, statistics.holm([t.p_value or 0 for t in testable]), strict=True):
        test.found.p_adjusted = adjusted
        if round(test.worse_by, 12) >= min_change and adjusted < _REVIEW_P:
            is_sure = adjusted < Policy().alpha and not test.direction_in_doubt
            test.found.status = "drift" if is_sure else "inconclusive"
        else:
            test.found.status = "stable"
    return _conclude(tests)


def _conclude(tests: list[_Test]) -> Drift:
    scores = [test.found for test in tests]
    reasons: dict[Status, list[str]] = {"drift": [], "inconclusive": []}
    notes: list[str] = []
    for each in scores:
        subject = f"{each.evaluator}{f' on {each.agent}' if each.agent else ''}"
        if each.p_adjusted is not None and each.status != "stable":
            moved = f"{each.metric} went from {each.before:.3g} to {each.after:.3g}"
            reasons[each.status].append(f"{subject}: {moved} (p = {each.p_adjusted:.2g}).")
        elif each.p_adjusted is None and each.metric == "error_rate":
            counts = f"{each.results_after:,} results, and {each.results_before:,} in the window before"
            # One that has fallen silent is no sign of health.
            into = reasons["inconclusive"] if each.results_before >= MIN_RESULTS else notes
            into.append(f"{subject} has {counts}; a test takes {MIN_RESULTS} in each.")
    for name in sorted(
        {t.found.evaluator for t in tests if t.direction_in_doubt and t.found.status != "stable"}
    ):
        command = warnings.settings_command(name, "--direction lower")
        reasons["inconclusive"].append(
            f"Nothing says which way {name} is better. If it is lower, run: {command}"
        )
    if not any(each.p_adjusted is not None and each.metric != "error_rate" for each in scores):
        reasons["inconclusive"].append(
            f"No evaluator judged {MIN_RESULTS} production results in both windows."
        )
    status: Status = "drift" if reasons["drift"] else "inconclusive" if reasons["inconclusive"] else "stable"
    listed = [*reasons["drift"], *reasons["inconclusive"]] or ["No score got worse by more than noise."]
    return Drift(status=status, exit_code=EXIT_CODES[status], reasons=listed, notes=notes, scores=scores)


def _tests(
    client: "Client", key: tuple[str | None, str], windows: list[Window], totals: list[Row | None]
) -> list[_Test]:
    agent, name = key
    known = [row for row in totals if row]
    ends = [row[end] for row in known for end in ("min", "max") if row[end] is not None]
    sent = next((row["direction"] for row in reversed(known) if row["direction"]), None)
    seen = (min(ends), max(ends)) if ends else None
    rule = rule_for(client.evaluator_settings(name), direction=sent, seen=seen)
    width = max(rule.scale[1], *ends, -math.inf) - min(rule.scale[0], *ends, math.inf) or 1.0
    own = [_equals(semconv.AGENT_NAME, agent), _equals(semconv.EVALUATION_NAME, name)]
    rated = [_pass_rate(client, window, own, rule) for window in windows]
    rates = [rate for rate, _ in rated]
    in_doubt = rule.direction_assumed and sounds_lower(name) and not any(stated for _, stated in rated)
    means = [_Sample(row["scored"], row["avg"], row["stddev"] or 0) if row else _Sample() for row in totals]
    errors = [_Sample.of_rate(row["errors"], row["results"]) if row else _Sample() for row in totals]
    figures: list[tuple[Metric, list[_Sample], int, float]] = [("pass_rate", rates, 1, 1.0)]
    # The mean of scores that are all 0 or 1 would repeat the pass rate.
    if not all(_repeats(mean, rate, rule.sign) for mean, rate in zip(means, rates, strict=True)):
        figures.append(("mean", means, rule.sign, width))
    tests = [
        replace(
            _test(agent, name, metric, samples, 0 if in_doubt else sign, scale), direction_in_doubt=in_doubt
        )
        for metric, samples, sign, scale in figures
        if any(sample.count for sample in samples)
    ]
    return [*tests, _test(agent, name, "error_rate", errors, -1, 1.0)]


def _test(
    agent: str | None, name: str, metric: Metric, samples: list[_Sample], sign: int, scale: float
) -> _Test:
    before, after = samples
    found = ScoreDrift(
        agent=agent,
        evaluator=name,
        metric=metric,
        status="inconclusive",
        before=before.mean,
        after=after.mean,
        results_before=before.count,
        results_after=after.count,
    )
    change = ((after.mean or 0) - (before.mean or 0)) / scale
    enough = min(before.count, after.count) >= MIN_RESULTS
    worse_by = -sign * change if sign else abs(change)
    spreads = [(each.deviation / scale, each.count) for each in (before, after)]
    return _Test(found, worse_by, statistics.welch(change, *spreads) if enough else None)


def _crash_tests(
    client: "Client", windows: list[Window], where: list[Row], totals: list[dict[tuple[str | None, str], Row]]
) -> list[_Test]:
    """A crash has no score, so an agent that crashes on its hard requests would otherwise look better.

    The requests that it answered are taken to be as many as its busiest evaluator judged.
    """
    aggs: list[Row] = [{"fn": "count", "as": "count"}]
    crashes = [
        {
            row[semconv.AGENT_NAME]: row["count"]
            for row in _table(client, window, where, [semconv.AGENT_NAME], aggs, _CRASHED)
        }
        for window in windows
    ]
    tests = []
    for agent in sorted(crashes[0].keys() | crashes[1].keys(), key=lambda name: name or ""):
        samples = []
        for crashed, judged in zip(crashes, totals, strict=True):
            answered = max((row["results"] for (of, _), row in judged.items() if of == agent), default=0)
            samples.append(_Sample.of_rate(crashed.get(agent, 0), crashed.get(agent, 0) + answered))
        tests.append(_test(agent, TASK, "error_rate", samples, -1, 1.0))
    return tests


def _repeats(mean: _Sample, rate: _Sample, sign: int) -> bool:
    if mean.mean is None or rate.mean is None:
        return mean.mean is None
    value = mean.mean if sign > 0 else 1 - mean.mean
    return abs(value - rate.mean) < 1e-9 and abs(mean.deviation - rate.deviation) < 1e-9


def _totals(client: "Client", window: Window, where: list[Row]) -> dict[tuple[str | None, str], Row]:
    aggs: list[Row] = [
        {"fn": "count", "as": "results"},
        {"fn": "count", "as": "errors", "where": _ERRORED},
        {"fn": "count", "as": "scored", "where": _SCORED},
        {"fn": "last", "as": "direction", "of": semconv.EVAL_DIRECTION},
        *(
            {"fn": fn, "as": fn, "of": semconv.SCORE_VALUE, "where": _SCORED}
            for fn in ("avg", "stddev", "min", "max")
        ),
    ]
    return {
        (row[semconv.AGENT_NAME], row[semconv.EVALUATION_NAME]): row
        for row in _table(client, window, where, [semconv.AGENT_NAME, semconv.EVALUATION_NAME], aggs)
    }


def _pass_rate(client: "Client", window: Window, where: list[Row], rule: Rule) -> tuple[_Sample, bool]:
    """Count the results that the pass rule cannot tell apart, and ask it about one of each kind.

    Also return whether any verdict was stated, by the harness or a label.
    """
    limit = rule.pass_threshold
    kinds = {"lt": math.nextafter(limit, -math.inf), "eq": limit, "gt": math.nextafter(limit, math.inf)}
    aggs: list[Row] = [
        {"fn": "count", "as": op, "where": {"field": semconv.SCORE_VALUE, "op": op, "value": limit}}
        for op in kinds
    ]
    aggs.append({"fn": "count", "as": "none", "where": _equals(semconv.SCORE_VALUE, None)})
    examples = [
        {
            "name": "",
            "label": row[semconv.SCORE_LABEL],
            "verdict": row[semconv.EVAL_VERDICT],
            "score": kinds.get(op),
            "count": row[op],
        }
        for row in _table(
            client, window, [*where, {"not": _ERRORED}], [semconv.SCORE_LABEL, semconv.EVAL_VERDICT], aggs
        )
        for op in (*kinds, "none")
    ]
    if not examples:
        return _Sample(), False
    texts = [(name, pa.string()) for name in ("name", "label", "verdict")]
    said, stated = verdicts_and_sources(
        pa.Table.from_pylist(examples, pa.schema([*texts, ("score", pa.float64())])), {"": rule}
    )
    counts = np.array([each["count"] for each in examples])
    rate = _Sample.of_rate(int(counts[said == PASS].sum()), int(counts[said != NO_VERDICT].sum()))
    return rate, bool(stated.any())


def _equals(field: str, value: str | None) -> Row:
    if value is None:
        return {"not": {"field": field, "op": "exists"}}
    return {"field": field, "op": "eq", "value": value}


def _table(
    client: "Client", window: Window, where: list[Row], by: list[str], aggs: list[Row], kind: Row = _JUDGED
) -> list[Row]:
    production = [
        _equals("event_name", semconv.EVALUATION_RESULT),
        kind,
        _equals(semconv.EVAL_RUN_ID, None),
    ]
    answer = client.query(
        {
            "irVersion": 5,
            "from": "logs",
            "range": {"from": str(window[0]), "to": str(window[1])},
            "result": "table",
            "pipeline": [{"where": {"and": [*production, *where]}}, {"aggregate": {"by": by, "aggs": aggs}}],
        }
    )
    names = [*by, *(each["as"] for each in aggs)]
    return [dict(zip(names, row, strict=True)) for row in answer.rows]
