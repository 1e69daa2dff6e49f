"""The bulk code gives what the rules say, read one result at a time."""

import json
import math
import random
from fractions import Fraction
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.pass_rule import VERDICT_NAMES, rules_for, verdicts
from signaldb_core.trajectory import diff_tools
from support.scored import compared, gated, paired, scored, settings_of, table

PASSING = ["pass", "passed", "true", "yes", "correct", "safe"]
FAILING = ["fail", "failed", "false", "no", "incorrect", "unsafe"]
CASES = ["a", "B", "é", "\uffff", "\U0001f600"]  # UTF-16 would sort the last two the other way.
NAMES = ["Tone", "cost"]


def random_rows(rng, score):
    """Drawn from a seed: Hypothesis takes far longer to build such lists than the rules to read them."""
    rows = []
    for _ in range(rng.randrange(25)):
        row = {
            "case_id": rng.choice([*CASES, *CASES, None]),
            "trial": rng.choice([None, None, 0, 1]),
            "time_ns": rng.randrange(3),
            "trace_id": rng.choice([None, "t1", "t2"]),
            "category": rng.choice([None, "x", "y"]),
            "latency_ms": abs(score(rng)),
            "cost_usd": rng.choice([None, abs(score(rng))]),
        }
        if rng.random() < 0.08:
            rows.append(row | {"kind": 1, "task_error": rng.choice(["boom", "bang"])})
            continue
        row["name"] = rng.choice([*NAMES * 4, None])
        row["score"] = score(rng) if rng.random() < 0.8 else None
        row["label"] = rng.choice([None] * 6 + ["PASS", "no", "Safe", "pass ", "meh"])
        row["verdict"] = rng.choice([None] * 8 + ["pass", "fail"])
        row["error"] = rng.choice([None] * 8 + ["timeout", ""])
        rows.append(row)
    return rows


def sixteenths(rng):
    return rng.randrange(-2, 19) / 16


SEEDS = st.integers(0, 2**32).map(random.Random)
SETTINGS = st.dictionaries(
    st.sampled_from(NAMES),
    st.fixed_dictionaries(
        {},
        optional={
            "direction": st.sampled_from(["higher", "lower", "neutral"]),
            "pass_threshold": st.sampled_from([0, 0.25, 1]),
            "min_change": st.sampled_from([0, 0.125]),
            "pass_labels": st.sampled_from([[], ["MEH"], ["no"]]),
            "fail_labels": st.sampled_from([[], ["safe"]]),
        },
    ),
)


def plain_verdict(row, setting):
    direction, label = setting.get("direction", "higher"), (row.get("label") or "").lower()
    if row.get("kind") == 1 or row["error"] or direction == "neutral":
        return None
    if row["verdict"]:
        return row["verdict"]
    for verdict, key in (("pass", "pass_labels"), ("fail", "fail_labels")):
        if label in [each.lower() for each in setting.get(key, [])]:
            return verdict
    for verdict, key, usual in (("pass", "pass_labels", PASSING), ("fail", "fail_labels", FAILING)):
        if key not in setting and label in usual:
            return verdict
    if row["score"] is None:
        return None
    threshold = setting.get("pass_threshold", 0.5)
    passes = row["score"] >= threshold if direction == "higher" else row["score"] <= threshold
    return "pass" if passes else "fail"


def plain_pool(rows, setting):
    said = [verdict for row in rows if (verdict := plain_verdict(row, setting))]
    values = [Fraction(row["score"]) for row in rows if row["score"] is not None and not row["error"]]
    rate = said.count("pass") / len(said) if said else None
    return {
        "mean": float(sum(values) / len(values)) if values else None,
        "pass_rate": rate,
        "verdict": None if rate is None else "pass" if rate >= 0.5 else "fail",
        "errors": sum(bool(row["error"]) for row in rows),
    }


def plain_change(case, baseline, candidate, all_settings):
    """The outcome, the delta and each evaluator's move."""
    ran_before, ran_after = (any(row["case_id"] == case for row in rows) for rows in (baseline, candidate))
    if not ran_after:
        return "baseline_only", 0, {}
    moves, delta = {}, 0
    for name in NAMES:
        setting = all_settings.get(name, {})
        sign = {"higher": 1, "lower": -1, "neutral": 0}[setting.get("direction", "higher")]
        old, new = (
            plain_pool([row for row in rows if (row["case_id"], row.get("name")) == (case, name)], setting)
            for rows in (baseline, candidate)
        )
        flip = {("pass", "fail"): -1, ("fail", "pass"): 1}.get((old["verdict"], new["verdict"]), 0)
        step = flip
        if old["mean"] is not None and new["mean"] is not None:
            delta += sign * (new["mean"] - old["mean"])
            rounded = sign * math.floor((new["mean"] - old["mean"]) * 1e6 + 0.5) / 1e6
            if not flip and abs(rounded) >= setting.get("min_change", 0.05):
                step = rounded
        else:
            delta += flip
        was_judged, is_judged = (cell["mean"] is not None or cell["verdict"] for cell in (old, new))
        if step:
            moves[name] = "worse" if step < 0 else "better"
        elif not ran_before and new["verdict"] == "fail":
            moves[name] = "failing"
        elif was_judged and not is_judged:
            moves[name] = "unjudged"
    kinds = set(moves.values())
    outcome = (
        "regression" if kinds & {"worse", "failing"} else "improvement" if "better" in kinds else "unchanged"
    )
    return outcome, delta, moves


@settings(max_examples=100)
@given(SEEDS, SETTINGS)
def test_the_pass_rule_and_run_figures_match_the_plain_reference(rng, all_settings):
    rows = random_rows(rng, sixteenths)
    expected = [plain_verdict(row, all_settings.get(row.get("name"), {})) for row in rows]
    found = verdicts(table(rows), rules_for([table(rows)], settings_of(all_settings)))
    assert [VERDICT_NAMES[each] for each in found] == expected

    figures, results = scored(rows, all_settings).figures(), [row for row in rows if "kind" not in row]
    said = [each for each in expected if each]
    assert figures.pass_rate == (said.count("pass") / len(said) if said else None)
    assert figures.results == len(results)
    assert figures.cases == len({row["case_id"] for row in rows} - {None})
    assert figures.unlinked == sum(not row["trace_id"] for row in results)
    assert [each.name for each in figures.evaluators] == sorted({row["name"] for row in results} - {None})
    for each in figures.evaluators:
        pool = plain_pool(
            [row for row in results if row["name"] == each.name], all_settings.get(each.name, {})
        )
        assert (each.mean, each.pass_rate, each.errors) == (pool["mean"], pool["pass_rate"], pool["errors"])


@settings(max_examples=150)
@given(SEEDS, SETTINGS)
def test_a_comparison_matches_the_plain_reference(rng, all_settings):
    baseline, candidate = random_rows(rng, sixteenths), random_rows(rng, sixteenths)
    pair = paired(baseline, candidate, all_settings)
    cases = {row["case_id"] for row in baseline + candidate} - {None}
    expected = {case: plain_change(case, baseline, candidate, all_settings) for case in cases}
    for case, (outcome, delta, moves) in expected.items():
        change = pair.change(case)
        assert (change.outcome, change.delta) == (outcome, delta)
        assert {each.name: each.change for each in change.evaluators} == moves
        linked = [
            (row["time_ns"], row["trace_id"])
            for row in candidate
            if row["case_id"] == case and row["trace_id"]
        ]
        assert change.candidate_trace_id == min(linked, default=(0, None))[1]

    def place(case):
        outcome, delta, _ = expected[case]
        rank = ["regression", "improvement", "unchanged", "baseline_only"].index(outcome)
        return rank, -delta if rank else delta, case

    assert pair.case_ids("all") == sorted(cases, key=place)
    outcomes, moves = (
        [each[0] for each in expected.values()],
        [each[2].values() for each in expected.values()],
    )
    assert pair.counts().model_dump() == {
        "regressions": outcomes.count("regression"),
        "improvements": outcomes.count("improvement"),
        "unchanged": outcomes.count("unchanged"),
        "baseline_only": outcomes.count("baseline_only"),
        "no_baseline": sum("failing" in each for each in moves),
        "unjudged": sum("unjudged" in each for each in moves),
    }


def extreme(rng):
    return rng.choice([1.7e308, -1.7e308, 1e308, 5e-324, -0.0, 0.0, 1e-200, 1e16, 0.1, rng.random()])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "score", [random.Random.random, extreme, lambda rng: rng.choice([0, 5e-324, -5e-324])]
)
@settings(max_examples=35)
@given(SEEDS, SETTINGS)
def test_answers_are_finite_and_ignore_row_order_to_the_last_digit(score, rng, all_settings):
    runs = random_rows(rng, score), random_rows(rng, score)
    answer = gated(*runs, evaluators=all_settings)
    json.dumps(answer.model_dump(), allow_nan=False)
    shuffled = [rng.sample(rows, len(rows)) for rows in runs]
    assert gated(*shuffled, evaluators=all_settings).model_dump_json() == answer.model_dump_json()
    if answer.comparison:
        assert compared(*runs, all_settings) == answer.comparison


def plain_diff(before, after):
    @cache
    def common(i, j):
        if i == len(before) or j == len(after):
            return 0
        return 1 + common(i + 1, j + 1) if before[i] == after[j] else max(common(i + 1, j), common(i, j + 1))

    steps, i, j = [], 0, 0
    while (i, j) != (len(before), len(after)):
        if before[i : i + 1] == after[j : j + 1]:
            steps.append([before[i], "same"])
            i, j = i + 1, j + 1
        elif i < len(before) and (j == len(after) or common(i + 1, j) >= common(i, j + 1)):
            steps.append([before[i], "skipped"])
            i += 1
        else:
            steps.append([after[j], "repeated" if after[j] in before else "new"])
            j += 1
    for step in list(steps):
        if step[1] == "repeated" and [step[0], "skipped"] in steps:
            steps.remove([step[0], "skipped"])
            step[1] = "reordered"
    return steps


@settings(max_examples=300)
@given(st.text("abcd", max_size=9), st.text("abce", max_size=9))
def test_the_tool_diff_matches_the_plain_reference(before, after):
    assert [[call.name, call.kind] for call in diff_tools(list(before), list(after))] == plain_diff(
        before, after
    )
