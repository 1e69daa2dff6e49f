"""A marker is planted in all that a set expects, and looked for in everything that a viewer can get."""

import json
import re
import time

import httpx
import pytest

from signaldb_client import Client, SignalDBError
from signaldb_core.files.eval_sets import write_cases
from signaldb_core.models.eval_sets import WITHHELD
from signaldb_harness import load_cases, stored_cases
from signaldb_web.routes import _GET
from support.eval_sets import as_key, case, create, replace
from support.mcp_calls import CALLS, SIDES
from support.mcp_clients import over_http
from support.queries import document
from support.scenario import put_run, span_id, trace_id
from support.visitor import Visitor

PLACES = ("reference", "check", "tool", "metadata", "old", "explanation", "error", "body", "column")
PLACES += ("judge", "event", "log")
MARKERS = {f"hush{place}" for place in PLACES}
TRACE = trace_id("new", "refund")
CASE_IDS = ["refund", "errored", *(f"c{n}" for n in range(30))]
EXPECTS = {
    "reference": "the answer is hushreference",
    "expected": {"must_contain": ["hushcheck"]},
    "expected_tools": ["hushtool"],
    "metadata": {"gold": "hushmetadata"},
}
QUERIES = [
    document(fields=["body", "log.attributes", "gen_ai.evaluation.explanation", "error.type", "gold"]),
    document(source="traces", fields=["span.attributes", "span_events", "status_message", "prompt"]),
]


@pytest.fixture
def first_version(tenant):
    """A set of two versions, two runs of it, a queue, a decision and saved regressions; not yet hidden."""
    first = create(tenant, [case(each, reference="hushold") for each in CASE_IDS])["version"]
    replace(tenant, [case(each, **EXPECTS) for each in CASE_IDS])
    passed = {"score": 1.0}
    failed = {"score": 0.0, "explanation": "Expected the words hushexplanation in this answer"}
    failed |= {"body": "hushbody", "attributes": '{"gold": "hushcolumn"}'}
    now = {each: (failed if at < 14 else passed, ["lookup"]) for at, each in enumerate(CASE_IDS)}
    now |= dict.fromkeys(["errored", "c28", "c29"], ({"error": "KeyError: husherror"}, []))
    put_run(tenant, "old", dict.fromkeys(CASE_IDS, (passed, [])), hours_ago=0)
    put_run(tenant, "new", now, version="2", hours_ago=0)
    moment = time.time_ns() - 10**9
    event = {"name": "gen_ai.evaluation.result", "time_ns": moment, "attributes": {"said": "hushevent"}}
    below = {
        "trace_id": TRACE,
        "start_ns": moment,
        "end_ns": moment,
        "parent_span_id": span_id(1),
        "name": "s",
    }
    spans = [
        below | {"span_id": span_id(50), "role": "judge", "status_message": "hushjudge"},
        below
        | {"span_id": span_id(51), "parent_span_id": span_id(50), "attributes": '{"prompt": "hushjudge"}'},
        below | {"span_id": span_id(52), "events": json.dumps([event])},
    ]
    tenant.put(spans=spans, logs=[{"body": "hushlog", "trace_id": TRACE, "time_ns": moment}])
    review = {"run": "new", "case": "refund", "evaluator": "Correctness", "verdict": "pass"}
    for path, body in [
        ("/evals/gate", SIDES | {"record": True}),
        ("/eval-sets/from-regressions", SIDES | {"name": "saved"}),
        ("/evals/review-queues", {"name": "golden", "run": "new", "evaluator": "Correctness"}),
        ("/evals/reviews", {"reviews": [review | {"case": "c0"}]}),
    ]:
        answer = tenant.http.post(path, json=body)
        assert answer.is_success, answer.text
    return first


def everything(tenant, key, first_version):
    """Every GET route, page and tool that reads, with parameters that reach the set and its runs."""
    common = SIDES | {"id": "new", "run": "new", "case": "refund", "name": "Correctness", "format": "jsonl"}
    visitor, url = Visitor(tenant.server.api_url, key), tenant.server.api_url
    with httpx.Client(base_url=url, headers=as_key(key), verify=False, timeout=60) as api:
        routes = [
            path for path, methods in api.get("/openapi.json").json()["paths"].items() if "get" in methods
        ]
        for client, path in [*((api, each) for each in routes), *((visitor.http, each) for each in _GET)]:
            variants = [("golden", {})]
            if "sets/{name}" in path:
                variants += [
                    ("saved", {}),
                    ("golden", {"version": first_version}),
                    ("golden", {"edit": "refund"}),
                ]
            elif "case" in path:
                variants += [("", {"case": "errored"}), ("", {"only": "errors"})]
            elif "queue" in path:
                variants = [("", {"name": "golden"})]
            elif path.endswith("trace"):
                variants = [("", {"id": TRACE})]
            for name, more in variants if "sign-in" not in path else ():
                filled = re.sub("{.*?}", name, path.replace("{trace_id}", TRACE))
                yield f"{filled} {more}", client.get(filled, params=common | more).text
        yield "gate", api.post("/api/v1/evals/gate", json=SIDES).text
        yield "queue", api.post("/api/v1/evals/review-queue/next", params={"name": "golden"}).text
        for query in QUERIES:
            yield "query", api.post("/api/v1/query", json=query).raise_for_status().text
    visitor.http.close()
    with over_http(url, key) as agent:
        for name, listed in agent.tools().items():
            if listed.annotations.read_only_hint:
                yield name, agent.result(name, **CALLS[name][0]).content[0].text


def markers_in(answers):
    return {(marker, where) for where, text in answers for marker in MARKERS if marker in text}


@pytest.mark.slow
def test_a_hidden_reference_is_in_no_answer_to_a_reviewer(tenant, first_version):
    _, key = tenant.new_member("reviewer")
    # This also fills every cache that a later answer could come from.
    before = markers_in(everything(tenant, key, first_version))
    assert {marker for marker, _ in before} == MARKERS and ("hushreference", "queue") in before
    figures = tenant.http.post("/evals/gate", json=SIDES).json()
    tenant.http.patch("/eval-sets/golden", json={"hide_references": True}).raise_for_status()
    assert markers_in(everything(tenant, key, first_version)) == set()

    def viewed(path, **params):
        return tenant.http.get(path, params=params, headers=as_key(key)).json()

    for words in ("hushexplanation", "husherror"):
        assert tenant.get("/evals/cases", run="new", search=words)["cases"]
        assert not viewed("/evals/cases", run="new", search=words)["cases"]
    assert viewed("/evals/case", run="new", case="errored")["candidate"]["results"][0]["error"] == WITHHELD
    assert viewed("/evals/case", run="new", case="refund")["candidate"]["output"] == "from new"
    theirs = tenant.http.post("/evals/gate", json=SIDES, headers=as_key(key)).json()
    assert [each["gate"] for each in theirs["reasons"]] == [each["gate"] for each in figures["reasons"]]
    assert theirs["comparison"]["evaluators"] == figures["comparison"]["evaluators"]
    assert "hushreference" in json.dumps(tenant.get("/eval-sets/saved"))


def test_a_query_cannot_match_or_group_by_withheld_words(tenant):
    version = create(tenant, [case("a")], hide_references=True)["version"]
    row = {"case_id": "a", "name": "E", "score": 0.0, "explanation": "Expected Paris"}
    tenant.put(
        [row | {"run_id": "export", "set": "cases", "set_version": version}, row | {"run_id": "other"}]
    )
    said = "gen_ai.evaluation.explanation"
    count = {"aggregate": {"by": [said, "error.type", "body"], "aggs": [{"fn": "count", "as": "n"}]}}
    found = {"where": {"field": said, "op": "contains", "value": "Paris"}}

    def ask(*stages):
        query = document(*stages, result="table")
        return tenant.http.post("/query", json=query, headers=as_key(tenant.new_key("logs:read"))).json()

    assert ask(found, count)["rows"] == [["Expected Paris", None, None, 1]]
    assert len(ask(count)["rows"]) == 2 and ask(count)["warnings"][-1]["code"] == "references_hidden"


def test_cases_without_their_references_are_neither_run_nor_stored(tenant, tmp_path):
    create(tenant, [case("a", expected={"exact": "x"})], hide_references=True)
    assert replace(tenant, [case("a", expected={"exact": "y"})])["hide_references"]
    with Client(tenant.server.api_url, tenant.new_key("evals:read", "evals:upload")) as client:
        with pytest.raises(SignalDBError, match="hides its references and checks from this key"):
            stored_cases(client, "golden")
        (export := tmp_path / "export.jsonl").write_bytes(
            b"".join(write_cases(client.eval_set("golden").cases))
        )
        with pytest.raises(SignalDBError, match="exported without its reference"):
            load_cases(export)
        refused = tenant.http.post("/eval-sets/golden/cases/import", content=export.read_bytes())
        assert refused.status_code == 422 and "was read without its reference" in refused.text
        with Client(tenant.server.api_url, tenant.key) as editor:
            assert stored_cases(editor, "golden")[0].expected == {"exact": "y"}
            editor.hide_references("golden", False)
        assert stored_cases(client, "golden")[0].expected == {"exact": "y"}


def test_regressions_saved_from_a_hiding_set_hide_too(tenant):
    create(tenant, [case("a", reference="x")], hide_references=True)
    for run_id, score in (("old", 1), ("new", 0)):
        tenant.upload(run_id, [{"case_id": "a", "name": "E", "score": score}])
    assert tenant.http.post("/eval-sets/from-regressions", json=SIDES).json()["hide_references"]
