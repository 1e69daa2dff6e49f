"""The bulk code gives what the rules say, read one result at a time."""

import json
import math
import random
from fractions import Fraction
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.scoring.pass_rule import VERDICT_NAMES, rules_for, verdicts
from signaldb_core.traces.trajectory import diff_tools
from support.quick_forms import examples
from support.scored import compared, gated, paired, scored, settings_of, table

PASSING = ["pass", "passed", "true", "yes", "correct", "safe"]
FAILING = ["fail", "failed", "false", "no", "incorrect", "unsafe"]
CASES = ["a", "B", "é", "\uffff", "\U0001f600"]  # UTF-16 would sort the last two the other way.
NAMES = ["Tone", "cost"]


def random_rows(rng, score):
    """Drawn from a seed: Hypothesis takes far longer to build such lists than the rules to read them."""
    rows = []
    for number in range(rng.randrange(25)):
        row = {
            "case_id": rng.choice([*CASES, *CASES, None]),
            "trial": rng.choice([None, None, 0, 1]),
            "time_ns": rng.randrange(3),
            "trace_id": rng.choice([None, "t1", "t1", "t2"]),
            "category": rng.choice([None, "x", "y"]),
            "latency_ms": abs(score(rng)) + number / 1000,
            "cost_usd": rng.choice([None, abs(score(rng))]),
        }
        if rng.random() < 0.08:
            rows.append(row | {"kind": 1, "task_error": rng.choice(["boom", "bang"])})
            continue
        row["name"] = rng.choice([*NAMES * 4, None])
        row["score"] = score(rng) if rng.random() < 0.8 else None
        row["label"] = rng.choice([None] * 6 + ["PASS", "no", "Safe", "pass ", "**Fail.**", "meh"])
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
    direction, label = setting.get("direction", "higher"), (row.get("label") or "").lower().strip(" *.")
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


def plain_mean(rows):
    values = [Fraction(row["score"]) for row in rows if row["score"] is not None and not row["error"]]
    return float(sum(values) / len(values)) if values else None


def plain_trials(rows, name):
    """One case's trials, as whether each crashed, and the evaluator's results on it."""
    loose = [row for row in rows if row["trial"] is None]

    def traces(chosen):
        return {row["trace_id"] for row in chosen} - {None}

    split = any(len(traces(row for row in loose if row.get("name") == each)) > 1 for each in NAMES)
    split |= len(traces(loose)) > 1 and bool(traces(row for row in loose if "kind" in row))
    bare = [row for row in loose if not row["trace_id"]]
    repeats = any(sum(row.get("name") == each for row in bare) > 1 for each in NAMES)
    trials, seen = {}, 0
    # Of bare repeats, the quickest shares a trial with the traced results, and the others stand alone.
    for place, row in enumerate(sorted(rows, key=lambda row: row["latency_ms"])):
        if row["trial"] is not None:
            key = "stated", row["trial"]
        elif row["trace_id"]:
            key = ("trace", row["trace_id"]) if split else ("repeat", 0)
        elif "kind" in row:
            key = ("crash", place) if repeats else ("repeat", 0)
        else:
            key, seen = ("repeat", seen), seen + (row["name"] == name)
        trials.setdefault(key, []).append(row)
    return [
        (any("kind" in row for row in trial), [row for row in trial if row.get("name") == name])
        for trial in trials.values()
    ]


def plain_cell(rows, name, setting):
    own, trials = [row for row in rows if row.get("name") == name], plain_trials(rows, name)
    said = [{plain_verdict(row, setting) for row in its} - {None} for crashed, its in trials if not crashed]
    return {
        "mean": plain_mean(own),
        "passes": said.count({"pass"}),
        "judged": sum(map(bool, said)),
        "crashes": sum(crashed for crashed, _ in trials),
        "has_verdict": any(plain_verdict(row, setting) for row in own),
    }


def plain_step(change, least):
    rounded = math.floor(change * 1e6 + 0.5) / 1e6
    return rounded if abs(rounded) >= least else 0


def plain_change(case, baseline, candidate, all_settings):
    """The outcome, the delta and each evaluator's move."""
    before, after = ([row for row in rows if row["case_id"] == case] for rows in (baseline, candidate))
    if not after:
        return "baseline_only", 0, {}
    moves, delta, any_verdict = {}, 0, False
    for name in NAMES:
        setting = all_settings.get(name, {})
        sign = {"higher": 1, "lower": -1, "neutral": 0}[setting.get("direction", "higher")]
        least = setting.get("min_change", 0.05)
        old, new = (plain_cell(rows, name, setting) for rows in (before, after))
        any_verdict |= new["has_verdict"]
        for cell in (old, new):
            trials = cell["judged"] + cell["crashes"] * (old["has_verdict"] or new["has_verdict"])
            cell["rate"] = cell["passes"] / trials if trials else None
        step = 0
        rated, scored = (None not in (old[figure], new[figure]) for figure in ("rate", "mean"))
        if rated:
            step = (new["rate"] >= 0.5) - (old["rate"] >= 0.5)
            step = step or -(new["crashes"] > old["crashes"] and new["rate"] < old["rate"])
            step = step or plain_step(new["rate"] - old["rate"], least)
        if scored:
            step = step or sign * plain_step(new["mean"] - old["mean"], least)
        if scored and not (rated and old["crashes"] + new["crashes"]):
            delta += sign * (new["mean"] - old["mean"])
        elif rated:
            delta += new["rate"] - old["rate"]
        was_judged, is_judged = (cell["mean"] is not None or cell["has_verdict"] for cell in (old, new))
        if step:
            moves[name] = "worse" if step < 0 else "better"
        elif not before and new["rate"] is not None and new["rate"] < 0.5:
            moves[name] = "failing"
        elif was_judged and not is_judged:
            moves[name] = "unjudged"
    kinds = set(moves.values())
    new_crash = not before and not any_verdict and any("kind" in row for row in after)
    worse = new_crash or kinds & {"worse", "failing"}
    return "regression" if worse else "improvement" if "better" in kinds else "unchanged", delta, moves


@settings(max_examples=examples(100))
@given(SEEDS, SETTINGS)
def test_the_pass_rule_and_run_figures_match_the_plain_reference(rng, all_settings):
    rows = random_rows(rng, sixteenths)
    expected = [plain_verdict(row, all_settings.get(row.get("name"), {})) for row in rows]
    found = verdicts(table(rows), rules_for([table(rows)], settings_of(all_settings)))
    assert [VERDICT_NAMES[each] for each in found] == expected

    figures, results = scored(rows, all_settings).figures(), [row for row in rows if "kind" not in row]
    said = [each for each in expected if each]
    if len(results) == len(rows):
        assert figures.pass_rate == (said.count("pass") / len(said) if said else None)
    assert figures.results == len(results)
    assert figures.cases == len({row["case_id"] for row in rows} - {None})
    assert figures.unlinked == sum(not row["trace_id"] for row in results)
    assert [each.name for each in figures.evaluators] == sorted({row["name"] for row in results} - {None})
    for each in figures.evaluators:
        own = [row for row in results if row["name"] == each.name]
        said = [verdict for row in own if (verdict := plain_verdict(row, all_settings.get(each.name, {})))]
        assert each.pass_rate == (said.count("pass") / len(said) if said else None)
        assert (each.mean, each.errors) == (plain_mean(own), sum(bool(row["error"]) for row in own))


@settings(max_examples=examples(150))
@given(SEEDS, SETTINGS)
def test_a_comparison_matches_the_plain_reference(rng, all_settings):
    baseline, candidate = random_rows(rng, sixteenths), random_rows(rng, sixteenths)
    scales = {name: all_settings.get(name, {}) | {"scale": (0, 1)} for name in NAMES}
    pair = paired(baseline, candidate, scales)
    cases = {row["case_id"] for row in baseline + candidate} - {None}
    expected = {case: plain_change(case, baseline, candidate, all_settings) for case in cases}
    for case, (outcome, delta, moves) in expected.items():
        change = pair.change(case)
        assert (change.outcome, change.delta) == (outcome, pytest.approx(delta))
        assert {each.name: each.change for each in change.evaluators} == moves
        assert change.candidate_trace_id in {
            None,
            *(row["trace_id"] for row in candidate if row["case_id"] == case),
        }

    def place(case):
        outcome, delta = expected[case][0], pair.change(case).delta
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
        "no_baseline": sum(
            each[0] == "regression" and pair.change(case).no_baseline for case, each in expected.items()
        ),
        "unjudged": sum("unjudged" in each for each in moves),
    }


def extreme(rng):
    return rng.choice([1.7e308, -1.7e308, 1e308, 5e-324, -0.0, 0.0, 1e-200, 1e16, 0.1, rng.random()])


@pytest.mark.lengthy
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "score", [random.Random.random, extreme, lambda rng: rng.choice([0, 5e-324, -5e-324])]
)
@settings(max_examples=examples(35))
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


@settings(max_examples=examples(300))
@given(st.text("abcd", max_size=9), st.text("abce", max_size=9))
def test_the_tool_diff_matches_the_plain_reference(before, after):
    assert [[call.name, call.kind] for call in diff_tools(list(before), list(after))] == plain_diff(
        before, after
    )
