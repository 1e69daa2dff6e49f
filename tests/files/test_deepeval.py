"""DeepEval's test runs."""

import json
from statistics import fmean

import pytest

from support.files import FAULTS, figures, public, read, refused, rows, rows_of


def metric(score, success, name="Toxicity", threshold=0.5, **more):
    return {"name": name, "score": score, "success": success, "threshold": threshold, **more}


def case(*metrics, name="t", success=True, input="q", **more):
    return {"name": name, "input": input, "success": success, "metricsData": metrics, **more}


def run(*cases, **more):
    return {"testCases": cases, **more}


def test_the_latest_run_is_read_with_its_verdicts():
    file = read((FAULTS / "deepeval-run.json").read_bytes())
    [row] = rows_of(file)
    assert file.format == "deepeval"
    assert [row[name] for name in ("case_id", "name", "score", "verdict")] == [
        "t0",
        "Faithfulness",
        0.9,
        "pass",
    ]


def test_another_teams_run_agrees_with_deepevals_totals():
    data = public("harness-files/deepeval-latest-test-run.json").read_bytes()
    theirs, file = json.loads(data)["testRunData"], read(data)
    assert {name: (each.mean, each.pass_rate, each.errors) for name, each in figures(file).items()} == {
        each["metric"]: pytest.approx(
            (fmean(each["scores"]), each["passes"] / len(each["scores"]), each["errors"])
        )
        for each in theirs["metricsScores"]
    }
    failed = {row["case_id"] for row in rows_of(file) if row["verdict"] == "fail"}
    passed = {row["case_id"] for row in rows_of(file)} - failed
    assert (len(passed), len(failed)) == (theirs["testPassed"], theirs["testFailed"])


@pytest.mark.parametrize(
    ("found", "direction"),
    [
        (metric(0.1, True), "lower"),
        (metric(0.9, False), "lower"),
        (metric(0.9, True), "higher"),
        (metric(0, True, threshold=0), "lower"),
        (metric(1, True, threshold=1), "higher"),
        (metric(0.5, True), None),
    ],
)
def test_a_metrics_direction_is_the_side_of_its_threshold_that_passes(found, direction):
    assert rows(run(case(found, success=found["success"])))[0].get("direction") == direction


def test_a_failed_judge_is_an_error_and_not_a_failure():
    [row] = rows(run(case(metric(None, False, error="TimeoutError: slow"), success=False)))
    assert (row["error"], row.get("verdict")) == ("TimeoutError", None)


def test_a_metric_that_does_not_decide_cannot_fail_a_case():
    deciding = metric(1, True, name="Tone")
    others = [metric(0, False, name="Tone", flaky=True), metric(0, None, name="Length", threshold=None)]
    found = figures(read(run(case(deciding, *others))))
    assert {name: each.pass_rate for name, each in found.items()} == {
        "Tone": 1,
        "Tone (flaky)": None,
        "Length": None,
    }


def test_checks_outside_a_cases_own_list_count_too():
    passing = metric(1, True, name="Tone")
    trace = {
        "metricsData": [passing],
        "toolSpans": [{"name": "search", "metricsData": [metric(0, False, "Args")]}],
    }
    found = rows(
        run(case(passing, success=False, trace=trace, expectationsData={"success": False, "score": 0}))
    )
    assert [(row["name"], row["verdict"]) for row in found] == [
        ("Tone", "pass"),
        ("Expectations", "fail"),
        ("search/Args", "fail"),
    ]


def test_a_case_that_failed_for_no_listed_reason_does_not_pass():
    assert rows(run(case(metric(1, True), success=False)))[0]["verdict"] == "fail"
    trace = {"status": "ERRORED", "baseSpans": [{"name": "agent", "error": "boom"}]}
    assert rows(run(case(success=False, trace=trace)))[0]["task_error"] == "boom"


@pytest.mark.parametrize("name", ["test_case_{}", "test_chat[test_case{}]", "test_chat"])
def test_an_id_survives_an_added_case(name):
    def ids(*inputs):
        cases = (case(metric(1, True), name=name.format(at), input=each) for at, each in enumerate(inputs))
        return [row["case_id"] for row in rows(run(*cases))]

    assert ids("a", "new", "b")[::2] == ids("a", "b")
    assert ids("a", "b")[:1] == ids("a") != ids("a", "b")[1:]


def test_the_same_case_again_is_another_trial():
    found = rows(run(case(metric(1, True)), case(metric(0, False), success=False)))
    assert [(row["case_id"], row["trial"]) for row in found] == [("t", 0), ("t", 1)]


def test_the_agents_usage_comes_along_and_the_judges_does_not():
    judged = metric(1, True, evaluationCost=9, inputTokenCount=9)
    used = {"completionTime": 1.5, "tokenCost": 0.25, "inputTokenCount": 7, "runDuration": 9}
    file = read(
        run(case(judged, **used), hyperparameters={"agent": "bot", "version": 2}, datasetAlias="My Set")
    )
    [row] = rows_of(file)
    assert (row["latency_ms"], row["cost_usd"], row["tokens_in"]) == (1500, 0.25, 7)
    assert (file.agent, file.version, file.set) == ("bot", "2", "my-set")


def test_a_file_without_its_cases_is_refused():
    assert "DEEPEVAL_RESULTS_FOLDER" in str(refused({"testRunLink": "https://example.com/run"}))
    assert "counted 3 test cases" in str(refused(run(case(metric(1, True)), testPassed=1, testFailed=2)))
