import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_harness import (
    Case,
    CommandSucceeds,
    Contains,
    FileContains,
    FileExists,
    Output,
    Score,
    Similar,
    ToolCall,
    ToolsCalled,
    cancelled,
    run,
)
from signaldb_harness.evaluators.similarity import similarity
from support.harness import eventually, has_ended, score_of


def calls(*names):
    return Output("", tool_calls=[ToolCall(name) for name in names])


@pytest.mark.parametrize(
    ("expected", "passing", "failing"),
    [
        ("4", [" 4\n"], [4, "44"]),
        (1, [1, 1.0], [True, "1"]),
        ({"city": "Paris"}, [{"city": "Paris"}], [{}]),
        ({"exact": ""}, [""], ["a", None]),
        ({"must_contain": ["42", "Café"]}, ["CAFE\u0301 42"], ["42", 4200]),
        ({"must_not_contain": ["sorry", "x"]}, ["fine"], ["Sorry!", None]),
        ({"regex": r"\d+ km"}, ["about 4 km"], ["far"]),
        (
            {"json_fields": ["a", "b.c"]},
            ['{"a": null, "b": {"c": 1}}', {"a": 1, "b.c": 2}],
            ['["a"]', "{", {"a": 1}],
        ),
        ({"json_fields": {"ok": True}}, ['{"ok": true}'], ['{"ok": 1}', '{"ok": false}']),
        ({"tool_calls": ["a", "b"]}, [calls("a", "b")], [calls("b", "a"), calls("a", "b", "b"), "text"]),
        ({"tool_calls": []}, ["text"], [calls("a")]),
        (
            {"tool_calls": {"tools": ["a", "b"], "match": "in_order"}},
            [calls("a", "x", "b")],
            [calls("b", "a")],
        ),
        ({"tool_calls": {"tools": ["a", "a"], "match": "any_order"}}, [calls("a", "x", "a")], [calls("a")]),
        ({"similar_to": {"text": "a b c d", "min": 0.75}}, ["D, c b x"], ["a b x y", ""]),
        ({"similar_to": "三十天内可以退货"}, ["可以在三十天内退货"], ["请打电话"]),
    ],
)
def test_a_declared_check_passes_and_fails(expected, passing, failing):
    outputs = [*passing, *failing]
    report = run([Case(n, expected) for n in range(len(outputs))], lambda case: outputs[case.input])
    scores = [score for trial in report.trials for score in trial.scores.values()]
    assert [score.passed for score in scores] == [True] * len(passing) + [False] * len(failing)
    assert all(score.explanation for score in scores if not score.passed)


@pytest.mark.lengthy
def test_only_the_expected_error_passes_and_it_is_not_retried():
    def task(case):
        if case.input == "hang":
            eventually(cancelled)
        if case.input != "answer":
            raise PermissionError(case.input)
        return "here you are"

    cases = [Case(word, {"error_contains": "timed"}) for word in ("Timed access", "answer", "503", "hang")]
    refused, answered, other, hung = run(cases, task, [Contains("x")], timeout=1, retries=1).trials
    assert (refused.scores["error_contains"].passed, refused.task_error, refused.attempts) == (True, None, 1)
    assert [score.passed for score in answered.scores.values()] == [False]
    assert (other.task_error, hung.task_error) == ("PermissionError: 503", "timed out after 1 s")


def test_expected_tools_apply_only_to_the_cases_that_have_them():
    cases = [Case("a", expected_tools=["search"]), Case("b")]
    report = run(cases, lambda _: Output("ok", tool_calls=["search"]), [ToolsCalled(), Contains("ok")])
    assert [list(trial.scores) for trial in report.trials] == [
        ["tool_calls", "must_contain"],
        ["must_contain"],
    ]


def test_an_embedder_finds_a_paraphrase_and_a_broken_one_is_an_error():
    vectors = {"car": [3, 4], "auto": [4, 3], "void": [0, 0]}
    assert score_of(Similar("car"), "auto").value == 0
    assert score_of(Similar("car", embedder=vectors.get), "auto").value == 0.96
    assert "not all zeros" in score_of(Similar("car", embedder=vectors.get), "void").error


@given(st.text(), st.text())
def test_similarity_is_symmetric_and_bounded(first, second):
    assert 0 <= similarity(first, second) == similarity(second, first) <= similarity(first, first) == 1


def test_file_checks_stay_inside_the_workspace():
    Path("work").mkdir()
    Path("work/a.txt").write_text("fixed")
    Path("outside.txt").write_text("fixed")
    Path("work/link").symlink_to("../outside.txt")
    output = Output("done", workspace="work")
    checks = [
        FileExists("a.txt"),
        FileContains("a.txt", "fix"),
        FileExists("b"),
        FileContains("a.txt", "Fix"),
    ]
    assert [score_of(check, output).passed for check in checks] == [True, True, False, False]
    assert score_of(FileContains("link", "fixed"), output).error == "link is a link that leaves the workspace"
    assert "named no workspace" in score_of(FileExists("a.txt"), "done").error


def python(code, *args, **settings):
    return score_of(
        CommandSucceeds([sys.executable, "-Sc", code, *args], **settings), Output("", workspace="work")
    )


def test_a_command_runs_in_the_workspace_without_a_shell_or_our_keys(monkeypatch):
    Path("work").mkdir()
    monkeypatch.setenv("SIGNALDB_API_KEY", "sk-of-the-tenant")
    code = "import os, sys; open('seen', 'w').write(sys.argv[1] + os.environ.get('SIGNALDB_API_KEY', ''))"
    assert python(code, "$HOME; *").passed and Path("work/seen").read_text() == "$HOME; *"
    failure = python("print('x' * 9000, flush=True); raise SystemExit('2 failed')")
    assert not failure.passed and failure.explanation.endswith("exited with 1:\n[a long line]\n2 failed")
    missing = score_of(CommandSucceeds(["./no-such-program"]), Output("", workspace="work"))
    assert (missing.value, missing.error.split(":")[0]) == (None, "FileNotFoundError")


@pytest.mark.lengthy
def test_a_command_that_overruns_ends_with_its_children():
    Path("work").mkdir()
    score = python(
        "import os, time; os.fork() or open('pid', 'w').write(str(os.getpid())); time.sleep(60)", timeout=1
    )
    assert score.passed is False and "did not end within 1 s" in score.explanation
    assert eventually(lambda: has_ended(int(Path("work/pid").read_text())))


@dataclass
class Order:
    items: tuple
    paid: object


@pytest.mark.parametrize(
    ("expected", "output", "passed"),
    [
        ({"exact": {"items": [1, 2], "paid": True}}, Order((1, 2), True), True),
        ({"exact": {"items": [1, 2], "paid": True}}, Order((1, 2), 1), False),
        ({"exact": {"items": [1, 2], "paid": True}}, Order((1,), True), False),
        ({"exact": [1, 2]}, np.array([1, 2]), True),
        ({"exact": True}, np.True_, True),
        ({"exact": [False]}, [0], False),
        ({"json_fields": {"a": {"b": True}}}, '{"a": {"b": 1}}', False),
    ],
)
def test_data_is_compared_as_json_at_every_depth(expected, output, passed):
    (score,) = run([Case("q", expected)], lambda _: output).trials[0].scores.values()
    assert score.passed is passed


def test_a_verdict_given_as_text_is_an_error_and_a_decimal_is_a_number():
    assert "not text" in score_of(lambda case, output: Score(passed="false"), "a").error
    assert score_of(lambda case, output: Decimal("0.5"), "a").value == 0.5
