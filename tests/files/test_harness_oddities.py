"""What harnesses write beyond the samples, and files that must be refused."""

import copy
import io
import json
import struct
import zipfile

import pytest

from support.files import jsonl, read, refused, rows, rows_of, sample, scored
from support.harness_runs import outcomes


def document(name):
    return json.loads(sample(name))


def inspect_log(*samples, status="success", **spec):
    filled = [{"id": "c", "epoch": 1, **each} for each in samples]
    return {
        "version": 2,
        "status": status,
        "eval": {"task": "My Task/2", "model": "m", **spec},
        "samples": filled,
    }


def archive(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as written:
        for name, content in members.items():
            written.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return data.getvalue()


@pytest.mark.parametrize(
    ("value", "outcome"),
    [
        ("P", {"score": 0.5, "label": "P"}),
        ("N", {"score": 0, "label": "N", "verdict": "fail"}),
        (True, {"score": 1}),
        ("0.3", {"score": 0.3}),
        ("Yes", {"score": 1, "label": "Yes"}),
        ("polite", {"label": "polite"}),
        (float("nan"), {"error": "no_score"}),
        ([1, 0], {"error": "invalid_score"}),
    ],
)
def test_an_inspect_value_that_is_no_number_is_never_a_zero(value, outcome):
    assert rows(inspect_log({"scores": {"s": {"value": value}}})) == [
        {"case_id": "c", "trial": 1, "name": "s", **outcome}
    ]


def test_a_sample_that_inspect_excludes_is_left_out():
    excluded = {
        "id": "x",
        "scores": {"s": {"value": float("nan"), "reason": "excluded"}},
        "error": {"message": "m"},
    }
    assert [row["case_id"] for row in rows(inspect_log({"scores": {"s": {"value": 1}}}, excluded))] == ["c"]


def test_a_grader_that_inspect_says_failed_is_an_error():
    [row] = rows(inspect_log({"scores": {"s": {"value": "I", "reason": "grader_failed"}}}))
    assert (row["error"], row.get("score")) == ("grader_failed", None)


def test_inspect_scorers_that_share_a_key_stay_apart():
    log = inspect_log({"scores": {"a": {"value": {"f1": 1, "em": 0}}, "b": {"value": {"f1": 0}}}})
    assert [row["name"] for row in rows(log)] == ["a/f1", "em", "b/f1"]


def test_a_cancelled_inspect_run_does_not_pass_for_a_whole_one():
    file = read(
        inspect_log({"scores": {"s": {"value": 1}}}, status="cancelled", dataset={"sample_ids": ["c", 2]})
    )
    assert rows_of(file)[1] == {
        "kind": 1,
        "case_id": "2",
        "trial": 1,
        "task_error": "not run: the log's status is cancelled",
    }
    assert "cancelled" in file.warnings[0]
    assert (file.set, file.version) == ("my-task-2", "m")


def test_an_inspect_input_is_the_last_user_text():
    messages = [
        {"role": "system", "content": "be kind"},
        {"role": "user", "content": [{"text": "attachment://1"}]},
    ]
    [row] = rows(
        inspect_log({"input": messages, "attachments": {"1": "why?"}, "scores": {"s": {"value": 1}}})
    )
    assert row["input"] == "why?"


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_an_older_eval_archive_reads_like_its_json(method):
    log = document("inspect/candidate.json")
    members = {f"samples/{n}.json": each for n, each in enumerate(log.pop("samples"))}
    assert rows(archive({**members, "header.json": log}, method)) == rows(sample("inspect/candidate.json"))


def test_a_zip_bomb_is_refused_whatever_size_it_states():
    bomb = archive({"header.json": b" " * (65 << 20)})
    assert "would inflate to more than 64 MiB" in str(refused(bomb))
    lying = bomb.replace(struct.pack("<I", 65 << 20), struct.pack("<I", 100))
    assert "damaged at 'header.json'" in str(refused(lying))


LAUGHS = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;">]><testsuite name="&b;"/>'
REFUSED = {
    "DOCTYPE": LAUGHS,
    "nested more than 100": "<testsuite>" * 1000,
    "root element is 'html'": "<!-- page --><html/>",
    "encoding": '<?xml version="1.0" encoding="klingon"?><testsuite/>',
    "not valid XML, or truncated": sample("pytest/candidate.xml")[:900],
    "truncated or damaged": sample("inspect/baseline.eval")[:9000],
    "is it truncated": sample("promptfoo/candidate.json")[:9000],
    "unfinished": archive({"_journal/start.json": {}}),
    "nested too deeply": "[" * 100_000,
    "too many arrays": "[" + "[]," * 2_100_000 + "[]]",
    "no format that we know": '{\n"some": "thing"}',
    "no samples": inspect_log(),
    "'eval.task': field required": {"version": 2, "status": "success", "eval": {}},
    "Inspect log of version '3'": inspect_log() | {"version": 3, "eval": "new"},
    "beetle report of version '2'": document("beetle/baseline/report.json") | {"schema_version": 2},
    "EvalBeacon report of version '2.0'": document("evalbeacon/synthetic-baseline.json")
    | {"schema_version": "2.0"},
    "promptfoo output of version '4'": {"evalId": "e", "results": {"version": 4}},
    "export of version": jsonl({"case_id": "c", "name": "n", "score": 1, "signaldb_export": 2}),
    "differ in length": document("strands-evals/baseline.json") | {"scores": [1]},
    "row 2: the JSON ends too early": sample("beetle/candidate/cases.jsonl")[:700],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause):
    assert cause in str(refused(REFUSED[cause]))


def test_a_named_format_overrides_what_the_content_suggests():
    assert "not a beetle report" in str(refused(sample("strands-evals/baseline.json"), format="beetle"))
    assert "`name`: required" in str(refused(sample("beetle/candidate/cases.jsonl"), format="jsonl"))


def test_options_that_cannot_apply_are_not_ignored():
    assert "one system" in str(refused(sample("pytest/baseline.xml"), system="a"))
    assert "apply to csv and jsonl" in str(refused(sample("pytest/baseline.xml"), case_column="a"))


def promptfoo_row(**changes):
    passed = {"componentResults": [{"pass": True, "score": 1, "assertion": {"type": "equals"}}]}
    row = {"testCase": {"description": "c"}, "provider": {"id": "a"}, "promptIdx": 0, "success": True}
    return row | {"gradingResult": passed, "score": 1} | changes


def test_a_file_of_several_systems_asks_which():
    data = jsonl(
        promptfoo_row(prompt={"label": "short"}),
        promptfoo_row(promptIdx=1, prompt={"label": "long"}, testCase={"description": "d"}),
        promptfoo_row(promptIdx=2, provider={"id": "b", "label": "Bee"}),
    )
    error = refused(data)
    assert "holds 3 systems: choose one with --system" in str(error)
    assert [found.reason for found in error.details] == ["a / short", "a / long", "Bee"]
    for choice in ("a / long", "2"):
        file = read(data, system=choice)
        assert (file.version, [row["case_id"] for row in rows_of(file)]) == ("a / long", ["d"])
    assert "no system 'z'" in str(refused(data, system="z"))


def test_an_evalbeacon_report_holds_two_systems():
    sides = {side: document(f"evalbeacon/synthetic-{side}.json") for side in ("baseline", "candidate")}
    report = {"schema_version": "1.3", "gate": {}, **sides}
    assert "1 'baseline', 2 'candidate'" in str(refused(report))
    assert rows(report, system="candidate") == rows(sides["candidate"])


def test_promptfoo_tests_that_share_a_description_stay_apart():
    tests = [{"description": "c", "vars": {"q": q}} for q in (1, 2, 1)]
    found = [
        (row["case_id"], row["trial"]) for row in rows(jsonl(*(promptfoo_row(testCase=t) for t in tests)))
    ]
    assert found[0][0] == found[2][0] != found[1][0]
    assert [trial for _, trial in found] == [0, 0, 1]


def test_promptfoos_threshold_verdict_and_grader_errors_come_along():
    failed = {"pass": False, "score": 0, "assertion": {"type": "llm-rubric"}}
    with_threshold = promptfoo_row(testCase={"threshold": 0.2}, gradingResult={"componentResults": [failed]})
    assert [(row["name"], row["verdict"]) for row in rows(jsonl(with_threshold))] == [
        ("llm-rubric (part)", "fail"),
        ("overall", "pass"),
    ]
    failed["metadata"] = {"graderError": True}
    outcomes = [row.get("error") or row["verdict"] for row in rows(jsonl(with_threshold))]
    assert outcomes == ["evaluator_error", "pass"]
    assert [row["error"] for row in rows(jsonl(with_threshold | {"success": False}))] == [
        "evaluator_error"
    ] * 2


def test_a_pydantic_evaluators_crash_is_charged_to_each_name_that_it_yields():
    report = document("pydantic-evals/baseline.json")
    case = copy.deepcopy(report["cases"][0]) | {"name": "x [2/2]", "source_case_name": "x", "labels": {}}
    del case["scores"]["words"]
    case["evaluator_failures"] = [
        {"name": "Shape", "error_message": "KeyError: 1", "source": {"name": "Shape"}}
    ]
    report["cases"].append(case)
    found = [(row["case_id"], row["trial"], row["name"]) for row in rows(report) if "error" in row]
    assert found == [("x", 2, "words"), ("x", 2, "style")]


def test_strands_filler_for_nothing_to_judge_is_no_score():
    report = document("strands-evals/baseline.json")
    report["scores"][0], report["detailed_results"][0] = 0.0, [{"label": "not_applicable"}]
    assert scored(read(report)).case_row("refund").cells["Correct"].mean is None


@pytest.mark.parametrize(("root", "suite"), [("", "pytest"), ("pytest tests", "triage")])
def test_attempts_that_pytest_ran_again_are_failed_trials(root, suite):
    # As pytest-rerunfailures leaves it, with workers taking turns.
    file = read(f"""<testsuites name="{root}"><testsuite name="{suite}">
        <testcase name="bad"/><testcase name="flaky"/><testcase name="bad"/><testcase name="flaky"/>
        <testcase name="bad"><failure message="assert 0"/></testcase></testsuite>
        <testsuite name="{suite}"><testcase name="flaky"/></testsuite></testsuites>""")
    found = [(row["case_id"].removeprefix(suite), row["trial"], row["verdict"]) for row in rows_of(file)]
    assert found == [
        *(("::bad", trial, "fail") for trial in range(3)),
        ("::flaky", 0, "fail"),
        ("::flaky", 1, "pass"),
        ("::flaky", 2, "pass"),
    ]


def test_a_disabled_test_is_not_a_pass():
    file = read("""<testsuite><testcase name="a" status="notrun"/><testcase name="b" status="disabled"/>
        <testcase name="c" status="run"/><testcase name="d" status="notrun"><failure/></testcase>
        </testsuite>""")
    assert [(row["case_id"], row["verdict"]) for row in rows_of(file)] == [("c", "pass"), ("d", "fail")]
    assert file.warnings == ("tests left out because they were skipped: 2",)


def test_junit_from_other_runners():
    long = "x" * 200
    xml = f"""<testsuites><testsuite name="Outer">
        <properties><property name="version" value="7"/></properties>
        <testsuite name="inner">
        <testcase name="a" time="1.5"><error type="NullPointerException"/></testcase></testsuite>
        <testcase name="{long}1"/><testcase name="{long}2"/><testcase name="{long}2"><failure/></testcase>
        </testsuite></testsuites>"""
    file = read(xml)
    one, two, again, crash = rows_of(file)
    assert len({one["case_id"], two["case_id"], again["case_id"]}) == 3
    assert (len(one["case_id"]), again["trial"], again["verdict"], file.version) == (128, 0, "fail", "7")
    assert (crash["case_id"], crash["task_error"], crash["latency_ms"]) == (
        "Outer::inner::a",
        "NullPointerException",
        1500,
    )


def test_strands_cases_of_one_name_stay_apart():
    report = {"cases": [{"name": "c", "input": question} for question in "ab"], "scores": [1, 0]}
    file = read(report | {"test_passes": [True, False], "reasons": ["", ""]})
    assert sorted(outcomes(file.results).values()) == ["fail", "pass"]


def test_a_strands_judge_that_speaks_of_an_error_has_not_crashed():
    report = {"cases": [{"name": "c"}], "scores": [0], "test_passes": [False], "detailed_results": [[{}]]}
    file = read(report | {"reasons": ["An error occurred: the agent gave the wrong total"]})
    assert outcomes(file.results) == {"c": "fail"}


def test_beetles_verdicts_show_a_direction_that_its_rows_do_not_state():
    def row(case_id, status, drift, recall):
        scores = [
            {"name": n, "value": v, "status": status} for n, v in (("drift", drift), ("recall", recall))
        ]
        return {"case_id": case_id, "trial": 0, "status": status, "scores": scores}

    run = scored(read(jsonl(row("a", "pass", 0.1, 0.9), row("b", "fail", 0.8, 0.2))))
    assert (run.rule("drift").direction, run.rule("recall").direction) == ("lower", "higher")


def test_an_evalbeacon_error_that_names_the_judge_is_the_judges():
    run = document("evalbeacon/synthetic-candidate.json")
    assert outcomes(read(run).results)["warranty"] == "crash"
    for result in run["results"]:
        result["reasons"] = ["RuntimeError: case requires an LLM judge but none is configured"]
    assert outcomes(read(run).results)["warranty"] == "error"
