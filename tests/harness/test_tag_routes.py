"""A case's tags decide the same way by every route."""

import json
from pathlib import Path

import pytest

from signaldb_client import Client
from signaldb_core.errors import BadData
from signaldb_core.records.tags import tags_in
from signaldb_harness import Case, run, send
from support import eval_sets
from support.files import read, rows_of

BOTH_ENGINES = pytest.mark.parametrize("engine", ["duckdb", "postgres"])
IDS = [f"c{number:02}" for number in range(40)]
# One case has `safety` as its category, so that the name always matches something.
LABELS = {case_id: {"tags": ["Safety", "a, b"]} for case_id in IDS[:10]}
LABELS[IDS[10]] = {"category": "safety"}
# The cases that fail in the baseline and in the candidate, the policy, and the gate that trips.
SITUATIONS = {
    "collapse": (IDS[20:30], IDS[:10], "", "slice_drop"),
    "one": ([], IDS[:1], 'must_pass = ["safety"]', "must_pass"),
}


def write_run(run_id, failing, labels):
    cases = [Case(case_id, "right", id=case_id, **labels.get(case_id, {})) for case_id in IDS]
    about = {"agent": "triage", "set": "golden", "run_id": run_id, "out": f"{run_id}.jsonl"}
    return run(cases, lambda case: "wrong" if case.id in failing else "right", **about).file


def gate(cli, policy, *sides):
    Path("policy.toml").write_text(f"max_p95_latency_increase_pct = 1e9\n{policy}")
    answer = json.loads(cli("evals", "gate", *sides, "--policy", "policy.toml", "--json").out)
    return answer["decision"], [(reason["gate"], reason["detail"]) for reason in answer["reasons"]]


def export(client, format):
    for run_id in ("old", "new"):
        with Path(f"{run_id}-export.{format}").open("wb") as file:
            client.export_run(run_id, file, format=format)
        yield file.name


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@BOTH_ENGINES
@pytest.mark.parametrize("situation", SITUATIONS)
@pytest.mark.parametrize("tagged", ["results", "set", "both"])
def test_files_stored_runs_and_exports_get_the_same_decision(cli, tenant, tagged, situation):
    before, after, policy, tripped = SITUATIONS[situation]
    files = write_run("old", before, LABELS), write_run("new", after, LABELS)
    expected = gate(cli, policy, *map(str, files))
    assert (expected[0], [name for name, _ in expected[1]]) == ("fail", [tripped])

    if tagged != "results":
        eval_sets.create(tenant, [eval_sets.case(case_id, **LABELS.get(case_id, {})) for case_id in IDS])
    if tagged == "set":
        files = write_run("old", before, {}), write_run("new", after, {})
    with Client(tenant.server.api_url, tenant.key) as client:
        for file in files:
            send(file, client)
        routes = [("old", "new"), ("old", "new.jsonl"), ("old.jsonl", "new")]
        for sides in [*routes, export(client, "jsonl"), export(client, "csv")]:
            assert gate(cli, policy, *sides) == expected, sides
    listed = tenant.get("/evals/cases", run="new", category="A, B")["cases"]
    assert {case["case_id"]: case["tags"] for case in listed} == {
        key: LABELS[key]["tags"] for key in IDS[:10]
    }


@pytest.mark.lengthy
@BOTH_ENGINES
def test_a_key_that_may_not_read_sets_sees_only_the_results_tags_and_gets_no_pass(cli, tenant, monkeypatch):
    eval_sets.create(tenant, [eval_sets.case(case_id, tags=["hush"]) for case_id in IDS[:10]])
    own = {IDS[0]: {"tags": ["sent"]}}
    with Client(tenant.server.api_url, tenant.key) as client:
        send(write_run("old", IDS[20:30], own), client)
        send(write_run("new", IDS[:10], own), client)
    monkeypatch.setenv("SIGNALDB_API_KEY", key := tenant.new_key("logs:read"))
    with Client(tenant.server.api_url, key) as client:
        exports = list(export(client, "jsonl"))
    assert not any("hush" in Path(name).read_text() for name in exports)
    stored, (decision, reasons) = gate(cli, "", "old", "new"), gate(cli, "", *exports)
    assert (decision, [each for each in reasons if each[0] != "withheld"]) == stored
    assert decision == "fail" and "withheld" in dict(reasons)
    listed = cli("evals", "cases", "new", "--json").json["cases"]
    assert {case["case_id"]: case["tags"] for case in listed if case.get("tags")} == {IDS[0]: ["sent"]}


@pytest.mark.parametrize(
    "file",
    [
        'case_id,name,score,Tags\na,E,1,"safety, money"',
        "case_id,name,score,tags\na,E,1,\"['safety', 'money']\"",
        "case_id,name,score,tags\na,E,1,safety;money",
        json.dumps({"case_id": "a", "name": "E", "score": 1, "tags": ["safety", "money"]}),
    ],
)
def test_a_table_may_have_tags(file):
    (row,) = rows_of(read(file))
    assert tags_in(row["tags"]) == ["safety", "money"]


def test_tags_are_refused_rather_than_cut():
    with pytest.raises(BadData, match=r"tags.*longer than"):
        read(json.dumps({"case_id": "a", "name": "E", "score": 1, "tags": ["t" * 1024] * 1024}))
