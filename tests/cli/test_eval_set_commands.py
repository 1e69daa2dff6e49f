"""`eval-sets` and `admin eval-sets`."""

import io
import json
import sys

import pytest

from support.eval_sets import case, create, ids

YAML = """\
name: golden
agent: triage
description: Refunds
cases:
  - id: 007
    input: no
    expected_tools: [lookup, refund]
  - id: größe
    input: "line\\n::error"
    reference: 1.10
"""
CASES = [
    {"id": "007", "input": "no", "expected_tools": ["lookup", "refund"]},
    {"id": "größe", "input": "line\n::error", "reference": "1.10"},
]
LINES = "".join(json.dumps(each) + "\n" for each in CASES)


@pytest.fixture
def admin(cli, tmp_path):
    def call(*args, file=None, text=""):
        if file:
            (tmp_path / file).write_bytes(text.encode())
        return cli("admin", "eval-sets", *args, *(["-f", tmp_path / file] if file else []))

    return call


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("set.yaml", YAML),
        ("set.json", json.dumps({"cases": CASES}, indent="\t")),
        ("list.json", json.dumps(CASES)),
        ("cases.jsonl", "\ufeff" + LINES.replace("\n", "\r\n\r\n")),
        ("cases.txt", LINES.replace("\n", "\r")),
    ],
)
def test_every_kind_of_file_gives_the_same_set(admin, tenant, file, text):
    version = create(tenant, CASES, name="reference")["version"]
    made = admin("create", "golden", "--agent", "triage", file=file, text=text)
    assert made.words == f"Saved golden: 2 cases, version {version}"


def test_an_export_makes_the_same_set_again_and_old_versions_stay_readable(admin, cli, monkeypatch):
    first = admin("create", "--json", file="set.yaml", text=YAML).json
    exported = cli("eval-sets", "export", "golden").out
    assert [json.loads(line) for line in exported.splitlines()] == first["cases"]

    more = json.dumps({"cases": [case("007"), case("new")]})
    added = admin("append", "golden", "--json", file="more.json", text=more).json
    assert (added["added_ids"], added["already_present_ids"]) == (["new"], ["007"])
    assert admin("remove", "golden", "007").code == 0
    assert ids(cli("eval-sets", "get", "golden", "--json").json) == ["größe", "new"]
    assert cli("eval-sets", "export", "golden", "--version", first["version"]).out == exported

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(exported.encode())))
    again = admin("replace", "golden", "-f", "-", "--json").json
    assert [again[key] for key in ("version", "agent", "description")] == [
        first["version"],
        "triage",
        "Refunds",
    ]
    assert len(cli("eval-sets", "versions", "golden").words.splitlines()) == 1 + 4
    assert "golden triage 2 2 hand-written" in cli("eval-sets", "list").words
    assert "007 no lookup, refund" in cli("eval-sets", "get", "golden").words
    assert admin("delete", "golden").code == 0
    assert cli("eval-sets", "list", "--json").json["items"] == []


@pytest.mark.parametrize(
    ("command", "file", "text", "cause"),
    [
        ("append", "a.jsonl", LINES + '{"id": "x"}\n', "line 3, `input`: required"),
        ("append", "a.jsonl", LINES + LINES, "also on line 1"),
        ("append", "a.jsonl", "{oops\n" + LINES, "line 1: not valid JSON"),
        ("append", "a.csv", "id,input\na,b\n", "not CSV"),
        ("append", "a.yaml", "name: golden\n", "`cases`: required"),
        ("replace", "a.yaml", YAML.replace("- id: größe", "  id: größe"), "line 8: not valid YAML: 'id'"),
        ("replace", "a.yaml", YAML.replace("golden", "other"), "holds the set 'other'"),
        ("replace", "a.yaml", YAML.replace("cases:", "case:"), "`case`: there is no such field"),
        ("replace", "a.json", "{}", "holds no `cases`"),
        ("create", "a.jsonl", LINES, "give --agent"),
        ("create", "a.yaml", YAML, "already an eval set"),
    ],
)
def test_a_bad_file_is_explained_and_changes_nothing(admin, tenant, command, file, text, cause):
    before = create(tenant, [case("kept")])
    ended = admin(command, "golden", file=file, text=text)
    assert (ended.code, cause in ended.err) == (2, True), ended.err
    assert tenant.get("/eval-sets/golden") == before


@pytest.mark.parametrize(
    ("written", "matched"),
    [
        ("tier=gold", ["1"]),
        ("tier != gold", ["2"]),
        ("tier~^g", ["1"]),
        ("turns>=2", ["2"]),
        ("build=1.10", ["1"]),
        ('build="2"', ["2"]),
        ('{"field": "turns", "op": "in", "value": [1, 2]}', ["1", "2"]),
    ],
)
def test_traces_are_added_by_short_filters(admin, tenant, written, matched):
    create(tenant)
    attributes = {
        "1": {"tier": "gold", "turns": 1, "build": "1.10"},
        "2": {"tier": "free", "turns": 2, "build": "2"},
    }
    spans = [
        {"trace_id": n * 32, "span_id": n * 16, "operation": "invoke_agent"}
        | {"attributes": json.dumps(each | {"gen_ai.agent.name": "triage"})}
        for n, each in attributes.items()
    ]
    tenant.put(spans=spans)
    ended = admin("add-traces", "golden", "--filter", written, "--range", "1h", "--json")
    assert [case_id[-1] for case_id in ended.json["added_ids"]] == matched
    assert "have no input" in ended.err


@pytest.mark.lengthy
def test_runs_of_a_stored_set_show_coverage_and_history_and_their_regressions_can_be_saved(
    admin, cli, tenant
):
    create(tenant, [case(name, category="refund", reference=f"say {name}") for name in "abc"])
    for run_id, scores in (("old", {"a": 1, "b": 1, "c": 0, "z": 1}), ("new", {"a": 1, "b": 0, "z": 0})):
        tenant.upload(run_id, [{"case_id": name, "name": "Tone", "score": s} for name, s in scores.items()])
    runs = cli("evals", "runs").words
    assert (" 3 2/3 " in runs, " 4 3/3 " in runs) == (True, True)
    assert "Input about b\nReference say b" in cli("evals", "case", "new", "b").words
    history = cli("eval-sets", "history", "golden").words
    assert "a refund ✓✓ pass\nb refund ✓✗ 1 failing new\nc refund ✗· not run" in history
    assert cli("eval-sets", "history", "golden", "--only", "changed", "--json").json["total_cases"] == 1

    saved = admin("save-regressions", "@previous", "new", "--name", "broken", "--json")
    assert (ids(saved.json), saved.err.strip()[-3:]) == (["b"], ": z")


def test_an_edited_export_saves_only_what_it_changed(admin, tenant):
    first = create(tenant, [case("a"), case("b"), case("c")])["version"]
    tenant.http.patch(
        "/eval-sets/golden/cases", json={"version": first, "change": [case("b", reference="x")]}
    )
    text = "\n".join(map(json.dumps, [case("a", reference="y"), case("b"), case("d")]))
    flags = ("edit", "golden", "--version", first)
    assert "3 cases" in admin(*flags, "--remove", "c", file="edited.jsonl", text=text).words
    found = tenant.get("/eval-sets/golden")["cases"]
    assert [(each["id"], each.get("reference")) for each in found] == [("a", "y"), ("b", "x"), ("d", None)]
    assert "was changed after you read it" in admin(*flags, "--remove", "b").err
