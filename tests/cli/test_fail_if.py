"""`--fail-if` counts crashes, and exits 3 where what is unknown could make it hold."""

import json

import pytest

from support.scored import case, scores

RATE = "Correctness.pass_rate < 0.9"


def crashes(numbers):
    return [{"case_id": case(each), "task_error": "boom"} for each in numbers]


@pytest.mark.parametrize("condition", [RATE, "Correctness.mean < 0.9"])
def test_a_crash_is_a_failed_trial(upload, condition):
    ended = upload(scores([1] * 3) + crashes(range(3, 10)), "--fail-if", condition)
    assert ended.code == 1
    assert "is 0.3, with 7 crashed trials as failed" in ended.err
    assert upload(scores([1] * 9) + crashes([9]), "--fail-if", condition).code == 0


def test_a_crash_is_at_the_end_of_the_scale_that_the_condition_guards(upload):
    assert upload(scores([0] * 5, "T") + crashes(range(5, 10)), "--fail-if", "T.mean > 0.2").code == 1


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
@pytest.mark.parametrize(
    ("values", "condition", "code"),
    [
        ([1, "timeout"] * 5, RATE, 3),
        ([1, "timeout"] * 5, "Correctness.mean < 0.9", 3),
        ([1, "timeout"] * 5, "Correctness.pass_rate < 0.5", 0),
        ([1] * 9 + ["timeout"], "Correctness.pass_rate < 0.95", 0),
        ([1, 0, "timeout"] * 3, RATE, 1),
        ([1, 2, 5] * 3, RATE, 3),  # Each passes the default threshold.
    ],
)
def test_errors_and_defaults_that_could_change_the_answer_exit_3(upload, values, condition, code, flags):
    assert upload(scores(values), "--fail-if", condition, *flags).code == code


def test_labels_without_a_verdict_are_as_open_as_errors(upload):
    rows = [{"case_id": case(n), "name": "Q", "label": ("pass", "wrong")[n % 2]} for n in range(10)]
    assert "5 of 10 results errored or have no verdict" in upload(rows, "--fail-if", "Q.pass_rate < 0.9").err


def test_crashes_may_have_been_the_cases_of_an_evaluator_that_judges_few(upload):
    rows = scores([1] * 50) + scores([1] * 3, "Safety") + crashes(range(50, 52))
    assert upload(rows, "--fail-if", "Safety.pass_rate < 0.9").code == 3


def test_a_condition_that_can_never_hold_is_refused(upload):
    assert upload(scores([1]), "--fail-if", "Correctness.error_rate > 10").code == 2


def test_beside_a_gate_an_open_condition_is_a_reason(upload, tenant, tmp_path):
    rows = scores([1] * 10, "Tone") + scores([1, "no_score"] * 5)
    tenant.upload("old", rows)
    report = tmp_path / "gate.json"
    assert upload(rows, "--compare-to", "old", "--gate", "--fail-if", RATE, "--json-report", report).code == 3
    assert [each["gate"] for each in json.loads(report.read_text())["reasons"]] == ["fail_if"]
