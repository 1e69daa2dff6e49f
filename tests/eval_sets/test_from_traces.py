"""Cases from the traces of real requests."""

import json
import time

import pytest

from signaldb_query.operations.eval_sets import from_traces
from signaldb_query.operations.production import exchanges
from support import otlp
from support.eval_sets import as_key, case, create
from support.tenant import Tenant

NOW = time.time_ns()


def trace_id(n):
    return f"{n:016x}" + "f" * 16


def said(role, *texts):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for text in texts])


def span(trace, n, operation, *, parent=None, age=60, **attributes):
    start = NOW - age * 10**9 + n
    return otlp.span(
        {"gen_ai.operation.name": operation} | {k.replace("__", "."): v for k, v in attributes.items()},
        trace_id=bytes.fromhex(trace),
        span_id=n.to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        start_time_unix_nano=start,
        end_time_unix_nano=start + 1000,
    )


def request(trace, question, tools=(), *, n=1, parent=None, age=60, **attributes):
    texts = {
        "gen_ai__input__messages": said("user", "Hello", question),
        "gen_ai__output__messages": said("assistant", f"Re: {question}"),
    }
    calls = [
        span(trace, n + at, "execute_tool", parent=n, age=age, gen_ai__tool__name=tool)
        for at, tool in enumerate(tools, 1)
    ]
    return [*calls[::-1], span(trace, n, "invoke_agent", parent=parent, age=age, **texts | attributes)]


def send(tenant, *groups, service="triage"):
    export = otlp.traces(*(each for group in groups for each in group), resource={"service.name": service})
    assert otlp.post(tenant.server, export.SerializeToString(), tenant.headers, "traces").status_code == 200
    tenant.settle()


def ask(tenant, headers=None, name="golden", **fields):
    body = {"range": {"from": "now-1h", "to": "now"}, **fields}
    return tenant.http.post(f"/eval-sets/{name}/cases/from-traces", json=body, headers=headers)


def add(tenant, **fields):
    answer = ask(tenant, **fields)
    assert answer.status_code == 200, answer.text
    return answer.json()


def inputs(tenant):
    return [each["input"] for each in tenant.get("/eval-sets/golden")["cases"]]


def test_a_trace_becomes_a_case_with_its_question_tools_and_answer(tenant):
    create(tenant)
    spans = request(trace_id(1), "Refund?", ["lookup", "refund", "lookup"])
    send(tenant, spans)
    send(tenant, spans[1:])  # The same spans again, in another export.
    added = add(tenant, expected_tools=True, reference_from_answer=True, tags=["live"])
    found = tenant.get("/eval-sets/golden")
    assert added == {
        "matches": 1,
        "already_present": 0,
        "added": 1,
        "added_ids": ["trace-0000000000000001"],
        "version": found["version"],
    }
    assert found["cases"] == [
        {
            "id": "trace-0000000000000001",
            "input": "Refund?",
            "expected_tools": ["lookup", "refund", "lookup"],
            "reference": "Re: Refund?",
            "tags": ["live"],
            "source": {"kind": "trace", "trace_id": trace_id(1)},
        }
    ]


def test_the_newest_traces_come_first_and_none_comes_twice(tenant):
    create(tenant, [case("mine", source={"kind": "trace", "trace_id": trace_id(5)})])
    ages = {1: 300, 2: 200, 3: 200, 4: 100, 5: 50, 6: 7200}
    send(tenant, *(request(trace_id(n), f"q{n}", ["lookup"], age=age) for n, age in ages.items()))
    counts = [
        [answer[key] for key in ("matches", "already_present", "added")]
        for answer in (add(tenant, sample=2) for _ in range(3))
    ]
    assert counts == [[5, 1, 2], [5, 3, 2], [5, 5, 0]]
    assert inputs(tenant) == ["about mine", "q4", "q2", "q3", "q1"]
    newest = tenant.get("/eval-sets/golden")["cases"][1]
    assert (newest["expected_tools"], "reference" in newest) == ([], False)


def test_traces_are_chosen_by_agent_operation_and_filters(tenant):
    create(tenant)
    send(
        tenant,
        request(trace_id(1), "by service", tier="gold"),
        request(trace_id(2), "another agent", gen_ai__agent__name="billing", tier="gold"),
        request(trace_id(3), "filtered out", tier="free"),
        [span(trace_id(4), 1, "chat", gen_ai__input__messages="plain text")],
    )
    send(tenant, request(trace_id(5), "by name", gen_ai__agent__name="triage", tier="gold"), service="web")
    neighbour = Tenant(tenant.server)
    with neighbour.http:
        send(neighbour, request(trace_id(6), "not ours", tier="gold"), request(trace_id(1), "nor", age=90))
    add(tenant, filters=[{"field": "tier", "op": "eq", "value": "gold"}])
    add(tenant, agent="billing")
    add(tenant, operation="chat")
    assert inputs(tenant) == ["by service", "by name", "another agent", "plain text"]
    assert "by the agent 'nobody'" in add(tenant, agent="nobody")["warnings"][0]


def test_a_failing_evaluator_follows_the_pass_rule_and_its_settings(tenant):
    create(tenant)
    send(tenant, *(request(trace_id(n), f"q{n}") for n in range(1, 6)))
    rows = [
        {"score": 0.1},
        {"score": 0.9},
        {"score": 0.0, "error": "timeout"},
        {"score": 0.0, "name": "Other"},
    ]
    tenant.put([{"name": "Toxicity", "trace_id": trace_id(n), **row} for n, row in enumerate(rows, 1)])
    assert add(tenant, failing_evaluator="Unknown")["matches"] == 0
    assert add(tenant, failing_evaluator="Toxicity", range={"from": "0", "to": "now-30s"})["matches"] == 1
    tenant.http.put("/evals/evaluator", params={"name": "Toxicity"}, json={"direction": "lower"})
    add(tenant, failing_evaluator="Toxicity")
    assert inputs(tenant) == ["q1", "q2"]


def test_of_several_requests_in_a_trace_the_failing_one_is_taken_with_its_own_tools(tenant):
    create(tenant)
    trace = trace_id(1)
    send(tenant, request(trace, "fine", ["a"], n=10, parent=1), request(trace, "bad", ["b"], n=20, parent=1))
    tenant.put([{"name": "Tools", "score": 0.0, "trace_id": trace, "span_id": f"{21:016x}"}])
    add(tenant, failing_evaluator="Tools", expected_tools=True)
    [found] = tenant.get("/eval-sets/golden")["cases"]
    assert (found["input"], found["expected_tools"]) == ("bad", ["b"])


def test_texts_come_from_the_model_calls_where_the_agent_span_has_none(tenant):
    create(tenant)
    chats = [
        span(
            trace_id(1),
            n,
            "chat",
            parent=1,
            gen_ai__input__messages=said("user", f"in\0{n}"),
            gen_ai__output__messages=said("assistant", f"out {n}"),
        )
        for n in (2, 3)
    ]
    orphan = span(trace_id(1), 4, "execute_tool", parent=99, gen_ai__tool__name="lookup")
    send(tenant, [*chats, orphan], [span(trace_id(n), 1, "invoke_agent") for n in (1, 2)])
    [warning] = add(tenant, reference_from_answer=True, expected_tools=True)["warnings"]
    assert warning.startswith("1 of the new cases have no input")
    first, second = tenant.get("/eval-sets/golden")["cases"]
    assert (first["input"], first["reference"], first["expected_tools"]) == ("in\ufffd2", "out 3", ["lookup"])
    assert (second["input"], "reference" in second) == ("", False)


def test_what_a_judge_did_in_the_trace_is_not_copied(tenant):
    create(tenant)
    send(tenant, request(trace_id(1), "q", ["lookup"]))
    judge = {"trace_id": trace_id(1), "span_id": "a" * 16, "parent_span_id": f"{1:016x}", "role": "judge"}
    search = {"trace_id": trace_id(1), "span_id": "b" * 16, "parent_span_id": "a" * 16}
    tenant.put(spans=[judge, search | {"operation": "execute_tool", "tool_name": "search"}])
    add(tenant, expected_tools=True)
    assert tenant.get("/eval-sets/golden")["cases"][0]["expected_tools"] == ["lookup"]


def test_traces_whose_ids_start_alike_each_get_a_case(tenant):
    create(tenant)
    send(tenant, *(request(f"{n:032x}", f"q{n}") for n in (1, 2, 3)))
    assert add(tenant, sample=2)["added_ids"] == ["trace-" + "0" * 16, f"trace-{2:032x}"]
    assert add(tenant)["added_ids"] == [f"trace-{3:032x}"]


@pytest.mark.lengthy
@pytest.mark.parametrize("limit", ["MAX_TRACES", "MAX_RESULTS", "MAX_SPANS"])
def test_a_search_that_meets_a_limit_says_so(tenant, monkeypatch, limit):
    monkeypatch.setattr(exchanges if limit == "MAX_SPANS" else from_traces, limit, 2)
    monkeypatch.setattr(exchanges, "_TRACES_AT_ONCE", 1)
    create(tenant)
    send(tenant, *(request(trace_id(n), f"q{n}") for n in range(1, 6)))
    tenant.put([{"name": "Tone", "score": 0.0, "trace_id": trace_id(n)} for n in range(1, 6)])
    answer = add(tenant, failing_evaluator="Tone")
    assert answer["added"] == 2
    assert " 2 " in answer["warnings"][0]


def test_a_bad_request_names_its_fault_and_changes_nothing(tenant):
    version = create(tenant)["version"]
    send(tenant, request(trace_id(1), "q"))
    for fields, fault in [
        ({"range": {"from": "yesterday", "to": "now"}}, "'yesterday' is not a time"),
        ({"range": {"from": "now", "to": "now-1h"}}, "after it ends"),
        ({"agent": " "}, "`agent`"),
        ({"sample": 1001}, "`sample`"),
        ({"limit": 1}, "`limit`"),
        ({"filters": [{"field": "a", "op": "like", "value": "b"}]}, "`filters[0].op`"),
        ({"filters": [{"field": "a", "op": "regex", "value": "("}]}, "`filters[0].value`"),
    ]:
        answer = ask(tenant, **fields)
        assert (answer.status_code, fault in answer.json()["error"]) == (422, True), answer.text
    assert ask(tenant, name="unknown").status_code == 404
    assert ask(tenant, as_key(tenant.new_key("evals:write", "evals:read"))).status_code == 403
    blind = as_key(tenant.new_key("evals:write", "traces:read"))
    assert ask(tenant, blind, failing_evaluator="Tone").status_code == 403
    assert tenant.get("/eval-sets/golden")["version"] == version
    assert ask(tenant, blind).json()["added"] == 1
