import time

import pytest

from support.scenario import agent_spans, put_both, span_id, trace_id

PAIR = {"baseline": "old", "candidate": "new"}


@pytest.fixture
def both(tenant):
    put_both(tenant)
    return tenant


def test_a_comparison_says_what_got_worse_and_why(both):
    answer = both.get("/evals/compare", **PAIR, tools=True)
    assert answer["counts"] == {
        "regressions": 1,
        "improvements": 1,
        "unchanged": 2,
        "no_baseline": 0,
        "baseline_only": 1,
        "unjudged": 1,
    }
    [refund] = answer["regressions"]
    assert (refund["case_id"], refund["delta"]) == ("refund", -1)
    assert refund["candidate_trace_id"] == trace_id("new", "refund")
    assert refund["evaluators"][0]["explanation"] == "skipped the policy"
    assert [(call["name"], call["kind"]) for call in refund["tools"]] == [
        ("lookup", "same"),
        ("policy", "skipped"),
        ("refund", "same"),
        ("refund", "repeated"),
    ]
    assert ([case["case_id"] for case in answer["unjudged"]], answer["baseline_only"]) == (
        ["shipping"],
        ["warranty"],
    )
    assert answer["candidate"]["tokens"] == 120


def test_runs_that_are_read_side_by_side_give_the_same_answer(both, monkeypatch):
    in_turn = both.get("/evals/compare", **PAIR, tools=True)
    monkeypatch.setattr("signaldb_core.compare.lineup._THREADED_FROM", 0)
    assert both.get("/evals/compare", **PAIR, tools=True) == in_turn


def test_a_trace_that_never_arrived_is_not_read_as_skipped_tools(both):
    row = {"run_id": "lost", "case_id": "refund", "name": "Correctness", "score": 0.0, "trace_id": "f" * 32}
    both.put([row])
    assert (
        "tools"
        not in both.get("/evals/compare", baseline="old", candidate="lost", tools=True)["regressions"][0]
    )


def test_a_comparison_warns_when_the_writers_are_behind(both, monkeypatch):
    monkeypatch.setattr(both.server.writer, "wait_until_stored", lambda *_: False)
    assert "results may be missing" in both.get("/evals/compare", **PAIR)["warnings"][0]


def test_cases_are_filtered_searched_and_paged(both):
    def ids(**params):
        return [case["case_id"] for case in both.get("/evals/cases", run="new", **params)["cases"]]

    assert ids() == ["refund", "a/b ü", "invoice", "shipping"]
    assert ids(only="errors") == ["shipping"]
    assert ids(baseline="old") == ["refund", "invoice", "a/b ü", "shipping", "warranty"]
    assert ids(baseline="old", only="missing") == ["warranty"]
    assert (ids(search="B Ü"), ids(search="the policy"), ids(search="%")) == (["a/b ü"], ["refund"], [])
    page = both.get("/evals/cases", run="new", baseline="old", limit=1, offset=1)
    assert (page["total_cases"], page["has_more"], page["cases"][0]["change"]["outcome"]) == (
        5,
        True,
        "improvement",
    )
    assert both.http.get("/evals/cases", params={"run": "new", "only": "regressions"}).status_code == 400


def test_a_case_has_both_sides_with_each_result_on_its_span(both):
    case = both.get("/evals/case", run="new", baseline="old", case="refund")
    new = case["candidate"]
    assert (new["input"], new["output"], case["baseline"]["output"]) == (
        "about refund",
        "from new",
        "from old",
    )
    assert (new["latency_ms"], new["tokens"]) == (100, 120)
    assert [span["depth"] for span in new["trace"]["spans"]] == [0, 1, 1, 1, 1]
    assert [result["verdict"] for result in new["trace"]["spans"][0]["results"]] == ["fail"]
    assert {"name": "policy", "kind": "skipped"} in case["tools"]
    assert both.get("/evals/case", run="new", baseline="old", case="warranty")["candidate"] is None
    assert both.http.get("/evals/case", params={"run": "new", "case": "warranty"}).status_code == 404


@pytest.mark.lengthy
def test_nothing_from_a_span_is_shown_without_the_scope(both):
    both.http.headers["Authorization"] = f"Bearer {both.new_key('evals:read')}"
    case = both.get("/evals/case", run="new", baseline="old", case="refund")
    assert ("trace" in case["candidate"], "tools" in case, case["candidate"]["input"]) == (False, False, None)
    assert "traces:read" in case["warnings"][0]
    assert both.http.get("/evals/compare", params=PAIR | {"tools": True}).status_code == 403

    both.http.headers["Authorization"] = f"Bearer {both.new_key('traces:read')}"
    trace = both.get(f"/traces/{trace_id('new', 'refund')}")
    assert not any("results" in part for part in (trace, *trace["spans"]))


def test_cases_that_share_a_trace_each_get_their_own_subtree(tenant):
    trace, now = "ab" * 16, time.time_ns()
    first = agent_spans(trace, now, ["search"], latency_ms=5)
    second = [
        span | {"span_id": span_id(10 + n), "parent_span_id": span_id(10) if n else None}
        for n, span in enumerate(agent_spans(trace, now, [], latency_ms=7))
    ]
    result = {"run_id": "r", "name": "E", "score": 1.0, "trace_id": trace}
    tenant.put(
        [result | {"case_id": "a", "span_id": span_id(1)}, result | {"case_id": "b", "span_id": span_id(10)}],
        spans=first + second,
    )
    shown = [tenant.get("/evals/case", run="r", case=case)["candidate"] for case in "ab"]
    assert [(case["trace"]["total_spans"], case["latency_ms"], case["tokens"]) for case in shown] == [
        (3, 5, 120),
        (2, 7, 120),
    ]


def test_a_trace_lists_every_span_once_whatever_its_parents_say(tenant):
    trace = "ab" * 16
    parents = {1: None, 2: 1, 3: 99, 4: 5, 5: 4, 6: 6} | {n: n - 1 for n in range(101, 2101)}
    spans = [
        {
            "trace_id": trace,
            "span_id": span_id(n),
            "parent_span_id": parent and span_id(parent),
            "start_ns": n,
        }
        for n, parent in parents.items()
    ]
    tenant.put([{"name": "E", "label": "pass", "trace_id": trace}], spans=spans)
    answer = tenant.get(f"/traces/{trace.upper()}", offset=2000)
    assert (answer["total_spans"], answer["has_more"]) == (2006, False)
    assert [span["depth"] for span in answer["spans"]] == [1997, 1998, 1999, 0, 1, 0]
    assert [result["verdict"] for result in answer["results"]] == ["pass"]
    assert tenant.http.get(f"/traces/{'c' * 32}").status_code == 404
    assert tenant.http.get("/traces/abc").status_code == 400
