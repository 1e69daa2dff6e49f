"""A file that shows itself to be incomplete, dearer or of two systems does not pass."""

import json
import random

import pytest

from signaldb_core.scoring.run_data import RunData
from support.decisions import harness_files
from support.decisions.runs import good_run
from support.files import jsonl, read, refused, rows
from support.scored import gate_files, outcome

INCOMPLETE = ("inconclusive", "incomplete_run")


def gated(*contents):
    return gate_files(*(RunData.of_file("run", read(each).results) for each in contents))


def written(write, repeats=1):
    return json.loads(write(good_run(random.Random(1), repeats=repeats)))


@pytest.mark.parametrize(
    "broken",
    [
        '<testcase classname="" name="test_new"><error message="collection failure"/></testcase>',
        '<testcase classname="pytest" name="internal"><error message="internal error"/></testcase>',
        '<error message="a hook crashed"/>',
    ],
)
def test_tests_that_could_not_be_collected_are_no_bad_luck(broken):
    tests = "".join(f'<testcase classname="c" name="t{n}"/>' for n in range(200))
    crash = '<testcase classname="c" name="new"><error message="timeout"/></testcase>'
    whole, crashed, partial = (
        f'<testsuite name="pytest">{tests}{more}</testsuite>' for more in ("", crash, broken)
    )
    assert outcome(gated(whole, partial)) == INCOMPLETE
    assert outcome(gated(whole, crashed)) == ("pass",)


@pytest.mark.parametrize("how", ["lacks a sample", "stopped a sample", "has no plan"])
def test_a_cancelled_inspect_log_does_not_pass_however_little_it_lacks(how):
    whole, log = (written(harness_files.inspect_json) for _ in range(2))
    log |= {"status": "cancelled", "results": None}
    log["eval"]["dataset"] = {"sample_ids": [sample["id"] for sample in log["samples"]]}
    assert outcome(gated(whole, log)) == ("pass",)
    if how == "lacks a sample":
        log["samples"].pop()
    elif how == "stopped a sample":
        log["samples"][0] |= {
            "scores": None,
            "error": {"message": "CancelledError('Cancelled via cancel scope')"},
        }
    else:
        log["eval"]["dataset"] = {}
    assert outcome(gated(whole, log)) == INCOMPLETE


def first_repeats_of_beetle(report, planned):
    report["manifest"]["repeat"] = planned
    report["results"] = [row for row in report["results"] if row["trial"] == 0]


def first_repeats_of_promptfoo(output, planned):
    output["runtimeOptions"] = {"repeat": planned}
    output["results"]["results"] = [row for row in output["results"]["results"] if row["repeatIndex"] == 0]


def first_repeats_of_pydantic(report, planned):
    first = [case for case in report["cases"] if case["name"].endswith("[1/3]")]
    report["cases"] = [case | {"name": case["name"].replace("/3]", f"/{planned}]")} for case in first]


@pytest.mark.parametrize(
    ("write", "shorten"),
    [
        (harness_files.beetle_report, first_repeats_of_beetle),
        (harness_files.promptfoo_json, first_repeats_of_promptfoo),
        (harness_files.pydantic_evals, first_repeats_of_pydantic),
    ],
)
def test_repeats_that_a_file_declares_and_lacks_are_lost(write, shorten):
    whole, chose_one, lost_two = (written(write, 3) for _ in range(3))
    shorten(chose_one, 1)
    shorten(lost_two, 3)
    assert outcome(gated(whole, chose_one)) == ("pass",)
    assert {"fail", "incomplete_run", "max_error_rate"} <= set(outcome(gated(whole, lost_two)))
    assert read(lost_two).results["task_error"].null_count == read(chose_one).results.num_rows


def test_a_promptfoo_test_may_have_fewer_repeats_of_its_own():
    output = written(harness_files.promptfoo_json, 3)
    first_repeats_of_promptfoo(output, 3)
    for row in output["results"]["results"]:
        row["testCase"]["options"] = {"repeat": 1}
    assert "task_error" not in read(output).columns


def test_promptfoo_without_a_cost_shows_a_lost_prompt_cache():
    def run(cache_read, provider="openai:chat:gpt-4o"):
        output = written(harness_files.promptfoo_json)
        usage = {
            "prompt": 10_000,
            "completion": 100,
            "completionDetails": {"cacheReadInputTokens": cache_read},
        }
        for row in output["results"]["results"]:
            row |= {"cost": 0, "provider": {"id": provider}, "response": {"output": "a", "tokenUsage": usage}}
        return output

    assert [rows(run(cached))[0]["cost_usd"] for cached in (9000, 0)] == pytest.approx([0.01475, 0.026])
    assert outcome(gated(run(9000), run(0))) == ("fail", "max_cost_increase_pct")
    assert "cost_usd" not in read(run(0, "file://agents/gpt-4o.py")).columns


@pytest.mark.parametrize("total", ["fail 2 --><!-- cancelled 0", "fail 1 --><!-- cancelled 1"])
def test_a_failing_describe_cannot_hide_a_node_test_that_failed_outside_its_subtests(total):
    failing = '<testsuite name="a describe"><testcase name="t"><failure/></testcase></testsuite>'
    parent = '<testsuite name="a test"><testcase name="its subtest"/></testsuite>'
    report = f"<testsuites>{failing}{parent}<!-- suites 1 --><!-- %s --></testsuites>"
    assert "Node counts a failure" in str(refused(report % total))
    assert [row["verdict"] for row in rows(report % "fail 1")] == ["fail", "pass"]


TWO_MODELS = [
    {"case_id": f"c{n}", "name": "Right", "score": score, "model": model}
    for n in range(3)
    for model, score in (("old", 1), ("new", 0))
]


def as_csv(table):
    return "\n".join(",".join(map(str, row)) for row in (table[0], *(row.values() for row in table)))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (jsonl(*TWO_MODELS), {}),
        (as_csv(TWO_MODELS).replace("model", "Prompt Version"), {}),
        (as_csv(TWO_MODELS).replace("name,score", "note,Right"), {"score_columns": ("Right",)}),
        (as_csv(TWO_MODELS).replace("case_id,name,score", "user_input,response,faithfulness"), {}),
    ],
)
def test_a_table_of_two_systems_asks_which_is_meant(content, options):
    assert "holds 2 systems: choose one with --system" in str(refused(content, **options))
    for system, score in (("old", 1), ("new", 0), ("2", 0)):
        assert [row["score"] for row in rows(content, system=system, **options)] == [score] * 3


def test_a_model_for_each_case_judge_or_numbered_trial_is_one_system():
    for column in ("case_id", "name", "trial"):
        table = [row | {column: n} for n, row in enumerate(TWO_MODELS)]
        assert len(rows(jsonl(*table))) == len(rows(as_csv(table))) == 6


def test_no_row_is_dropped_for_want_of_a_system_and_a_fault_keeps_its_line():
    crash = {"case_id": "c9", "task_error": "boom"}
    assert "belong to no system" in str(refused(jsonl(*TWO_MODELS, crash), system="new"))
    bad = TWO_MODELS[1] | {"case_id": "c9", "score": "high"}
    assert refused(jsonl(*TWO_MODELS, bad), system="new").details[0].row == 7
