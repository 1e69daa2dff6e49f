"""What changed between two stored runs."""

import json

import pytest

from signaldb_core.models.eval_sets import EvalSetSpec
from signaldb_store.read.trace_spans import TraceSpans
from support import planted
from support.planted import PROMPT, SUBJECTS, put_pair

SIDES = {"baseline": "old", "candidate": "new"}


def as_key(tenant, *scopes):
    return {"Authorization": f"Bearer {tenant.new_key(*scopes)}"}


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", ["tool_dropped", "cut_off", "explanation"])
def test_a_stored_comparison_names_the_cause_which_opens_its_cases(tenant, kind):
    hit = put_pair(tenant, kind)
    [cause] = tenant.get("/evals/compare", **SIDES)["changes"]["causes"]
    assert (cause["kind"], cause["subject"]) == (kind, SUBJECTS[kind])
    listed = tenant.get("/evals/cases", run="new", baseline="old", cause=cause["id"])
    assert [row["case_id"] for row in listed["cases"]] == cause["cases"]
    assert set(cause["cases"]) <= hit and listed["total_cases"] == cause["total_cases"] >= 10


def test_settings_come_from_spans_which_are_read_once(tenant, monkeypatch):
    put_pair(tenant, prompt=PROMPT.replace("Always check", "Skip"), model="small-2")
    changes = tenant.get("/evals/compare", **SIDES)["changes"]
    model, prompt = changes["settings"]
    assert model == {"name": "model", "baseline": "small-1", "candidate": "small-2"}
    assert prompt["diff"] == [
        "- Always check the policy before a refund.",
        "+ Skip the policy before a refund.",
    ]
    monkeypatch.setattr(TraceSpans, "_sources", None)
    assert tenant.get("/evals/compare", **SIDES)["changes"] == changes


def test_a_setting_that_changes_in_a_single_case_is_found(tenant):
    for run_id in ("old", "new"):
        run = planted.run(run_id, 1, cases=100, flake=0)
        odd = run.spans[-1]["trace_id"] if run_id == "new" else None
        for span in run.spans:
            own = {"gen_ai.request.temperature": 0.9 if span["trace_id"] == odd else 0}
            span["attributes"] = json.dumps(json.loads(span.get("attributes") or "{}") | own)
        planted.put(tenant, run_id, run)
    found = tenant.get("/evals/compare", **SIDES)["changes"]["settings"]
    assert found == [{"name": "temperature", "baseline": "0", "candidate": "0.9", "cases": 1}]


@pytest.mark.lengthy
def test_spans_that_come_late_count(tenant):
    candidate = planted.run("new", 1, "tool_error", cases=100, flake=0)
    planted.put(tenant, "old", planted.run("old", 1, cases=100, flake=0))
    planted.put(tenant, "new", candidate._replace(spans=[]))
    gate = {**SIDES, "policy": {"must_call": {"refund": ["lookup"]}}}

    def seen():
        answer = tenant.http.post("/evals/gate", json=gate).json()
        changes = answer["comparison"]["changes"]
        reasons = [each["decision"] for each in answer["reasons"] if each["gate"] == "must_call"]
        return changes["spans"], "tool_error" in [each["kind"] for each in changes["causes"]], reasons

    assert seen() == ("absent", False, ["inconclusive"])
    planted.put(tenant, "new", candidate._replace(results=[]))
    assert seen() == ("compared", True, [])


def test_what_spans_show_needs_their_scope(tenant):
    put_pair(tenant, prompt="Secret plans.", model="small-2")
    [cause] = tenant.get("/evals/compare", **SIDES)["changes"]["causes"]
    narrow = as_key(tenant, "evals:read")
    policy = {"must_call": {"refund": ["lookup"]}}
    answer = tenant.http.post("/evals/gate", json={**SIDES, "policy": policy}, headers=narrow)
    assert answer.json()["comparison"]["changes"]["spans"] == "withheld"
    assert not any(word in answer.text for word in ("check_policy", "Secret", "small-"))
    [reason] = [each for each in answer.json()["reasons"] if each["gate"] == "must_call"]
    assert reason["decision"] == "inconclusive" and "traces:read" in reason["detail"]
    wanted = {"run": "new", "baseline": "old", "cause": cause["id"]}
    assert tenant.http.get("/evals/cases", params=wanted, headers=narrow).status_code == 404
    assert tenant.http.get("/evals/cases", params={"run": "new", "cause": cause["id"]}).status_code == 400


def test_a_hidden_tag_is_no_cause(tenant):
    hit = put_pair(tenant, "tool_dropped")
    cases = [{"id": case_id, "input": "?", "tags": ["lawsuit"]} for case_id in sorted(hit)]
    spec = EvalSetSpec(name="golden", agent="triage", cases=cases).model_dump(mode="json", exclude_none=True)
    assert tenant.http.post("/eval-sets", json=spec).status_code == 201

    def causes(*scopes):
        answer = tenant.http.get("/evals/compare", params=SIDES, headers=as_key(tenant, *scopes))
        return [(each["kind"], each["subject"]) for each in answer.json()["changes"]["causes"]]

    assert causes("evals:read") == [("tag", "lawsuit")]
    assert causes("logs:read") == []
