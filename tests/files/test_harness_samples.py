"""Real harnesses' files give the figures that the harnesses themselves report."""

import json
from collections import defaultdict
from statistics import mean

import pytest
from pytest import approx

from support.files import read, rows_of, sample, scored

SIDES = pytest.mark.parametrize("side", ["baseline", "candidate"])


def load(name, side, format):
    file = read(sample(name))
    assert file.format == format
    assert read(sample(name), format=format).results == file.results
    figures = scored(file).figures()
    expected = json.loads(sample(f"{name.partition('/')[0]}/expected.json"))[side]
    return file, figures, {found.name: found for found in figures.evaluators}, expected


def crashes(file):
    return sorted((row["case_id"], row.get("trial")) for row in rows_of(file) if "task_error" in row)


def errors(file):
    return sorted((row["case_id"], row["name"], row["error"]) for row in rows_of(file) if "error" in row)


@pytest.mark.parametrize(("side", "name"), [("baseline", "baseline.eval"), ("candidate", "candidate.json")])
def test_inspect(side, name):
    file, figures, evaluators, expected = load(f"inspect/{name}", side, "inspect")
    assert {name: found.mean for name, found in evaluators.items()} == approx(
        {
            score["name"]: score["metrics"].get("accuracy", score["metrics"].get("mean"))
            for score in expected["scores"]
        }
    )
    broken = {
        (row["case_id"], row["trial"]) for row in rows_of(file) if "error" in row or "task_error" in row
    }
    assert broken == set(map(tuple, expected["errored"]))
    usage = expected["usage"]["mockllm/model"]
    for ours, theirs in (
        ("tokens_in", "input_tokens"),
        ("tokens_out", "output_tokens"),
        ("cost_usd", "total_cost"),
    ):
        assert sum(row.get(ours, 0) for row in rows_of(file)) == approx(usage[theirs])
    assert (file.agent, file.set, figures.cases) == ("triage_6", "triage_6", 6)
    assert file.version == {"baseline": "1.8.0", "candidate": "1.9.0"}[side]


def test_inspect_agrees_case_by_case_and_tells_a_judges_crash_from_the_agents():
    file = read(sample("inspect/candidate.json"))
    run = scored(file)
    for reduction in json.loads(sample("inspect/candidate.json"))["reductions"]:
        for case in reduction["samples"]:
            theirs = (
                case["value"] if isinstance(case["value"], dict) else {reduction["scorer"]: case["value"]}
            )
            cells = run.case_row(str(case["sample_id"])).cells
            assert {name: cells[name].mean for name in theirs} == approx(theirs)
    assert crashes(file) == [("warranty", 1), ("warranty", 2)]
    assert set(errors(file)) == {("shipping", "tone", "TimeoutError"), ("shipping", "brief", "TimeoutError")}
    first = rows_of(file)[0]
    assert (first["input"], first["output"], first["latency_ms"]) == (
        "Welche Größe hat Bestellung 63?",
        "Done: size.",
        approx(39.76, abs=0.01),  # Its scorers took the rest of 48.
    )


@pytest.mark.parametrize(("side", "name"), [("baseline", "baseline.jsonl"), ("candidate", "candidate.json")])
def test_promptfoo(side, name):
    file, figures, evaluators, expected = load(f"promptfoo/{name}", side, "promptfoo")
    metrics, found = expected["metrics"], rows_of(file)
    for metric, total in metrics["namedScores"].items():
        assert sum(row.get("score", 0) for row in found if row.get("name") == metric) == approx(total)
        assert evaluators[metric].results == metrics["namedScoresCount"][metric]
    verdicts = [row.get("verdict") for row in found]
    assert verdicts.count("pass") == metrics["assertPassCount"]
    # promptfoo counts a crashed assertion as a failure.
    assert verdicts.count("fail") + figures.errors == metrics["assertFailCount"]
    trials = defaultdict(list)
    for row in found:
        trials[row["case_id"], row["trial"]].append(row.get("verdict"))
    assert sum(set(each) == {"pass"} for each in trials.values()) == expected["stats"]["successes"]
    assert (figures.task_errors, figures.cases, figures.tokens) == (expected["stats"]["errors"], 6, None)
    assert errors(file) == [("shipping", "Tone", "evaluator_error")] * (2 if side == "candidate" else 0)


def test_promptfoo_cases_match_between_runs_and_formats():
    cases = [
        set(read(sample(f"promptfoo/{name}")).results["case_id"].to_pylist())
        for name in ("baseline.jsonl", "candidate.json")
    ]
    assert (
        cases[0] == cases[1] == {"refund", "shipping", "cancel", "invoice", "warranty", "vars-2fcf2faff0b1"}
    )


@SIDES
def test_beetle(side):
    file, figures, evaluators, expected = load(f"beetle/{side}/report.json", side, "beetle")
    run = scored(file)
    for theirs in expected["summaries"]:
        ours, rule = evaluators[theirs["evaluator"]], run.rule(theirs["evaluator"])
        assert (ours.results, ours.errors) == (theirs["n"], theirs["errored"])
        assert (ours.mean, ours.pass_rate) == approx((theirs["mean"], theirs["pass_rate"]))
        assert (rule.direction == "higher", list(rule.scale)) == (
            theirs["higher_is_better"],
            theirs["score_range"],
        )
    assert figures.task_errors == (4 if side == "candidate" else 0)


def test_beetles_rows_alone_give_the_same_figures():
    alone, whole = (
        scored(read(sample(f"beetle/candidate/{name}"), hint="jsonl"))
        for name in ("cases.jsonl", "report.json")
    )
    assert [(e.name, e.mean, e.pass_rate) for e in alone.figures().evaluators] == [
        (e.name, e.mean, e.pass_rate) for e in whole.figures().evaluators
    ]


@SIDES
def test_evalbeacon(side):
    file, figures, evaluators, expected = load(f"evalbeacon/synthetic-{side}.json", side, "evalbeacon")
    assert (figures.cases, figures.task_errors) == (expected["cases"], expected["errors"])
    # EvalBeacon keeps errors in the denominator.
    assert evaluators["overall"].pass_rate == approx(
        expected["passed"] / (expected["cases"] - expected["errors"])
    )
    assert evaluators["judge"].results == expected["judged_cases"]
    found = rows_of(file)
    for ours, theirs in (
        ("tokens_in", "tokens_in"),
        ("tokens_out", "tokens_out"),
        ("cost_usd", "total_cost_usd"),
    ):
        assert sum(row.get(ours, 0) for row in found) == approx(expected[theirs])
    assert mean(row["latency_ms"] for row in found if "latency_ms" in row) == expected["latency_mean_ms"]
    assert figures.latency_ms.p95 == expected["latency_p95_ms"]
    assert evaluators["judge"].pass_rate == (side == "baseline")


@SIDES
def test_pydantic_evals(side):
    file, figures, evaluators, expected = load(f"pydantic-evals/{side}.json", side, "pydantic-evals")
    averages, found = expected["averages"], rows_of(file)
    assert {name: evaluators[name].mean for name in averages["scores"]} == approx(averages["scores"])
    assert evaluators["Correct"].pass_rate == approx(averages["assertions"])
    labels = [row["label"] for row in found if row.get("name") == "style"]
    assert {label: labels.count(label) / len(labels) for label in labels} == approx(
        averages["labels"]["style"]
    )
    assert figures.tokens == approx(
        averages["metrics"]["input_tokens"] + averages["metrics"]["output_tokens"]
    )
    assert mean(row["latency_ms"] for row in found if "latency_ms" in row) == approx(
        averages["task_duration"] * 1000
    )
    assert [case for case, _ in crashes(file)] == expected["task_failures"]
    assert errors(file) == [("shipping", "Tone", "TimeoutError")] * (side == "candidate")
    assert (file.version, file.set, figures.unlinked) == (f"triage-{side}", "triage-6", 0)


@SIDES
def test_strands(side):
    file, _, _, expected = load(f"strands-evals/{side}.json", side, "strands")
    ours = {(row["case_id"], row.get("name")): row for row in rows_of(file)}
    for theirs in expected["rows"]:
        key = (theirs["case"], theirs["evaluator"])
        if theirs["reason"].startswith("An error occurred"):
            assert key not in ours
            assert ours[theirs["case"], None]["task_error"] == "provider unavailable"
        elif theirs["reason"].startswith("Evaluator error"):
            assert (ours[key].get("score"), ours[key]["error"]) == (None, "evaluator_error")
        else:
            assert (ours[key]["score"], ours[key]["verdict"] == "pass") == (
                theirs["score"],
                theirs["test_pass"],
            )


@SIDES
def test_junit(side):
    file, figures, _, expected = load(f"pytest/{side}.xml", side, "junit")
    counts, found = expected["testsuite"], rows_of(file)
    # One test of the candidate both failed and broke its teardown, which pytest counts twice.
    twice = side == "candidate"
    assert sum(row.get("verdict") == "fail" for row in found) == counts["failures"]
    assert figures.errors == counts["errors"] - twice
    assert figures.cases == len(found) == counts["tests"] - counts["skipped"] - twice
    assert file.warnings == (f"tests left out because they were skipped: {counts['skipped']}",)
    assert scored(file).case_row("test_triage::test_answer[größe-日本]").cells["test"].mean == 1
