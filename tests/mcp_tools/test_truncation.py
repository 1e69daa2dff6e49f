"""However large the data, an answer fits, says what it left out, and its pages add up to the whole."""

import json
import random

import pytest

from support.otlp import CASE, NAME, SCORE
from support.queries import document
from support.scenario import span_id


def joined(pages, name):
    return [each for page in pages for each in page.get(name, [])]


@pytest.mark.lengthy
def test_a_wide_comparison_keeps_what_got_worse(tenant, agent):
    for run_id in ("old", "new"):
        rows = [
            {"case_id": case, "name": f"judge-{judge:02}", "category": f"kind-{case % 10}", "score": 1}
            | (
                {"score": 0, "explanation": "語" * 900}
                if (run_id, judge) == ("new", 37) and case < 15
                else {}
            )
            for case in range(100)
            for judge in range(40)
        ]
        tenant.upload(run_id, rows)
    sides = {"baseline": "old", "candidate": "new"}
    exact = tenant.get("/evals/compare", **sides)
    pages = agent.pages("compare_eval_runs", **sides)
    assert pages[0]["evaluators"][0] == exact["evaluators"][37] and pages[0]["counts"] == exact["counts"]
    assert any("`evaluators` shows" in note and "of 40" in note for note in pages[0]["left_out"])
    assert [each["case_id"] for each in joined(pages, "regressions")] == [
        each["case_id"] for each in exact["regressions"]
    ]
    assert agent.call("compare_eval_runs", **sides, max_bytes=4_000_000) == exact
    gate = agent.call("gate_eval_run", **sides)
    assert gate["decision"] == "fail" and "judge-37" in gate["reasons"][0]["detail"]

    case = agent.pages("get_eval_case", run="new", baseline="old", case_id="0", max_bytes=12_000)
    assert [len(joined([page[side] for page in case], "results")) for side in sides] == [40, 40]
    assert len(joined(agent.pages("list_evaluators", max_bytes=5_000), "evaluators")) == 40
    runs = agent.pages("list_eval_runs", max_bytes=10_000)
    assert [(page["returned"], page["truncated"]) for page in runs] == [(1, True), (1, False)]


@pytest.mark.lengthy
def test_a_long_trace_is_paged_with_its_texts_cut_and_one_span_can_be_read_whole(tenant, agent):
    text, trace = "😀" * 3000, "a" * 32
    attributes = json.dumps({"gen_ai.input.messages": text})
    spans = [
        {"trace_id": trace, "span_id": span_id(n + 1), "start_ns": n, "attributes": attributes}
        for n in range(60)
    ]
    spans[7]["attributes"] = json.dumps({f"key-{n}": "x" * 100 for n in range(2000)})
    tenant.put(spans=spans)
    pages = agent.pages("get_trace", trace_id=trace)
    assert [span["span_id"] for span in joined(pages, "spans")] == [span["span_id"] for span in spans]
    assert [page["has_more"] for page in pages] == [True] * (len(pages) - 1) + [False]
    kept, rest = pages[0]["spans"][0]["attributes"]["gen_ai.input.messages"].split("[… ")
    assert rest == f"{3000 - len(kept):,} more characters]" and "texts are cut" in pages[0]["left_out"][0]
    assert any("of 2,000" in note for note in joined(pages, "left_out"))
    one = agent.call("get_trace", trace_id=trace, offset=3, limit=1)
    assert one["spans"][0]["attributes"] == {"gen_ai.input.messages": text} and "left_out" not in one


@pytest.mark.lengthy
def test_an_eval_sets_cases_come_whole_unless_one_alone_is_too_large(agent):
    rng = random.Random(3)
    cases = [{"id": f"c{n}", "input": "é" * rng.choice([1, 50, 900, 8000])} for n in range(60)]
    assert agent.call("create_eval_set", name="big", agent="triage", cases=cases)["case_count"] == 60
    pages = agent.pages("get_eval_set", name="big")
    assert [{"id": case["id"], "input": case["input"]} for case in joined(pages, "cases")] == cases
    assert all(page["returned"] == len(page["cases"]) and "left_out" not in page for page in pages)

    more = [{"id": f"added-{n:05}", "input": "x" * (1 if n else 50_000)} for n in range(3000)]
    added = agent.call("append_eval_cases", name="big", cases=more)
    assert added["added"] == 3000 and "`added_ids` shows 100 of 3,000" in added["left_out"]
    assert agent.call("get_eval_set", name="big", offset=60)["left_out"]
    assert (
        agent.call("get_eval_set", name="big", offset=60, max_bytes=60_000)["cases"][0]["input"]
        == "x" * 50_000
    )
    assert "`cases`" in agent.refusal("replace_eval_set", name="big", agent="triage")["error"]
    assert agent.call("delete_eval_set", name="big") == {"deleted": "big"}
    assert agent.call("list_eval_sets")["items"] == []


def test_pages_of_rows_and_series_add_up_to_the_apis_answer(tenant, agent, monkeypatch):
    tenant.put([{"name": f"n{n % 3}", "case_id": f"c{n}", "score": n / 7} for n in range(700)])
    top = document({"topk": {"n": 650, "of": SCORE}}, fields=[CASE, SCORE])
    exact = tenant.http.post("/query", json=top).json()["rows"]
    for size in ({"limit": 325}, {"max_bytes": 5_000}):
        assert joined(agent.pages("query_ir", query=top, **size), "rows") == exact
    assert "rows" not in agent.call("query_ir", query=top, offset=660)

    buckets = {"by": [NAME], "aggs": [{"fn": "max", "of": SCORE, "as": "most"}], "step": "1ns"}
    series = document({"aggregate": buckets}, result="series")
    found = {}
    for each in joined(agent.pages("query_ir", query=series, max_bytes=8_000), "series"):
        found.setdefault(str(each["labels"]), {"labels": each["labels"], "points": []})["points"] += each[
            "points"
        ]
    assert list(found.values()) == tenant.http.post("/query", json=series).json()["series"]

    queries = tenant.server.store.queries
    monkeypatch.setattr(queries, "limits", type(queries.limits)(rows=600))
    assert tenant.http.post("/query", json=top).status_code == 422
    assert joined(agent.pages("query_ir", query=top), "rows") == exact
