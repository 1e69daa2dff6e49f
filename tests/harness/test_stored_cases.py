"""A stored set holds what a cases file does, and is never trusted with the machine that runs it."""

import json
import sys
from pathlib import Path

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_client import Client, SignalDBError
from signaldb_core.files.eval_sets import read_cases, read_set_file, write_cases
from signaldb_harness import Case, OpenAIModel, Output, ScriptedModel, load_cases, run, stored_cases
from signaldb_harness.cases import Cases
from signaldb_harness.evaluators import timed_regex
from support.eval_sets import create, version_of
from support.harness import echo, rows_in, write

ROWS = [
    {"input": "no id", "expected": "no id"},
    {"id": 7, "input": {"b": [1, 2.5, None], "a": True}, "expected": {"json_fields": {"a": True}}},
    {"id": "empty", "input": [], "reference": [], "metadata": {"category": "odd", "big": 2**70}},
    {"id": "zero", "input": 0, "expected": False, "tags": ["t"], "category": None},
    {
        "id": "text",
        "input": "Größe 42",
        "expected": {"must_contain": ["größe"], "regex": r"\d+$", "exact": None},
    },
    {"id": "wrong", "input": "abc", "expected": {"regex": "x+", "similar_to": {"text": "abc d", "min": 0.9}}},
    {"id": "judged", "input": "q", "expected": {"judge": {"rubric": "Kind?"}}, "reference": "Hello"},
    {"id": "tools", "input": "q", "expected_tools": ["look_up"]},
]


def judged(cases):
    report = run(cases, echo, judge_model=ScriptedModel("VERDICT: good"))
    varying = ("run_id", "latency_ms", "trace_id", "span_id", "set", "agent")
    return [
        {name: value for name, value in row.items() if name not in varying} for row in rows_in(report.file)
    ]


def test_a_file_its_stored_set_and_the_export_of_that_give_the_same_results(cli, tenant):
    file = write("golden.jsonl", *ROWS)
    saved = cli("admin", "eval-sets", "create", "golden", "--agent", "a", "-f", file, "--json").json
    assert cli("eval-sets", "export", "golden", "-o", "export.jsonl").code == 0
    with Client(tenant.server.api_url, tenant.key) as client:
        stored = stored_cases(client, "golden")
    own, exported = load_cases(file), load_cases("export.jsonl")
    assert saved["version"] == own.version == exported.version
    assert [case.id for case in own] == [case.id for case in stored]
    results = judged(own)
    assert results == judged(stored) == judged(exported)
    assert {row["case_id"] for row in results if row["verdict"] == "fail"} == {"zero", "wrong", "tools"}
    again = cli("admin", "eval-sets", "replace", "golden", "-f", "export.jsonl", "--json").json
    assert (again["version"], tenant.get("/eval-sets/golden/versions")["total_versions"]) == (own.version, 1)
    assert "must_contain, regex" in cli("eval-sets", "get", "golden").words


VALUES = st.recursive(
    st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters(codec="utf-8"), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xyé"), inner | st.none()),
    max_leaves=5,
)
METADATA = st.dictionaries(st.sampled_from("ab"), VALUES)


@given(
    st.fixed_dictionaries(
        {"input": VALUES}, optional={"expected": VALUES, "reference": VALUES, "metadata": METADATA}
    )
)
def test_any_case_has_one_version_in_a_file_and_in_a_set(row):
    line = json.dumps({"id": "a", **row})
    stored = read_cases(line.encode())
    assert version_of(stored) == Cases([Case(**json.loads(line))]).version
    assert read_cases(b"".join(write_cases(stored))) == stored


def test_yaml_is_typed_only_within_a_cases_objects():
    text = b"- {id: 7, input: 12, expected: {similar_to: {text: '1', min: 0.8}}, metadata: {v: 1.10, 2: on}}"
    assert read_set_file(text, "set.yaml")["cases"] == [
        {
            "id": "7",
            "input": "12",
            "expected": {"similar_to": {"text": "1", "min": 0.8}},
            "metadata": {"v": "1.10", "2": "on"},
        }
    ]
    levels = "".join(f"    l{n}: &l{n} [{f'*l{n - 1}, ' * 9}]\n" for n in range(1, 12))
    for faulty in (f"- input:\n    l0: &l0 x\n{levels}", "- input: &self [*self]"):
        with pytest.raises(SignalDBError, match="holds over 500,000 values"):
            read_set_file(faulty.encode(), "set.yaml")


def in_the_workspace(case):
    return Output("done", workspace=".")


TOUCH = {"command": [sys.executable, "-S", "-c", "open('ran', 'w')"]}


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "check", [TOUCH, {"file_exists": "own.jsonl"}, {"file_contains": {"path": "own.jsonl", "text": "input"}}]
)
def test_a_stored_set_runs_no_command_and_reads_no_file_even_once_exported(cli, tenant, check):
    own = write("own.jsonl", {"id": "a", "input": "q", "expected": {"must_contain": "done", **check}})
    stored = cli("admin", "eval-sets", "create", "golden", "--agent", "a", "-f", own)
    assert stored.code == 0 and "the harness will refuse to run 1 case" in stored.err
    assert cli("eval-sets", "export", "golden", "-o", "export.jsonl").code == 0
    Path("whole.json").write_text(cli("eval-sets", "get", "golden", "--json").out)
    for source in ("set:golden", "export.jsonl", "whole.json"):
        ended = cli("evals", "run", source, "--task", f"{__file__}:in_the_workspace")
        assert (
            ended.code == 2 and f"may not run a command or read a file, as `{next(iter(check))}`" in ended.err
        )
    assert not Path("ran").exists()
    assert run(own, in_the_workspace).unresolved == []


def test_the_harness_does_not_take_a_servers_word_for_where_a_case_came_from(tenant, monkeypatch):
    answer = create(tenant) | {"name": "../x", "cases": [{"id": "a", "input": "q", "expected": TOUCH}]}
    with Client(tenant.server.api_url, tenant.key) as client:
        monkeypatch.setattr(client, "_send", lambda *_, **__: httpx.Response(200, json=answer))
        cases = stored_cases(client, "golden")
    assert cases.name == "golden"
    for chosen in (cases, list(cases), cases.only(["a"], "reruns")):
        with pytest.raises(SignalDBError, match="may not run a command"):
            run(chosen, in_the_workspace)


def test_a_stored_regex_that_would_never_end_is_an_error(monkeypatch):
    monkeypatch.setattr(timed_regex, "MAX_SECONDS", 0.05)
    case = Case("a" * 60 + "!", {"regex": "(a+)+$"}, source={"kind": "upload"})
    assert "did not end within" in run([case], echo).trials[0].scores["regex"].error


def test_a_stored_message_names_no_address_for_the_model_to_fetch(tenant, monkeypatch):
    model = OpenAIModel("m", base_url=tenant.server.api_url)
    monkeypatch.setattr(model, "_chat", lambda *_: "asked")

    def ask(url, **more):
        return model(
            Case([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}], **more)
        )

    assert ask(tenant.server.api_url) == ask("data:image/png;base64,AA==", source={}) == "asked"
    with pytest.raises(SignalDBError, match="may not make the model fetch"):
        ask(tenant.server.api_url, source={})
