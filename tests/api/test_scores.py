"""Scores that are attached to a trace afterwards."""

import json
import time
from collections import Counter

import pytest

from signaldb_client import Client
from signaldb_core.errors import Conflict
from signaldb_core.models.scores import NewScore
from signaldb_core.times import MINUTE
from support import otlp
from support.tenant import Tenant

TRACE, ROOT, CHILD = otlp.TRACE_ID.hex(), b"\1" * 8, b"\2" * 8
DOWN = {"trace_id": TRACE, "name": "Thumbs", "score": 0}
SERVICE = {"service.name": "shop", "service.version": "7"}


def send(tenant, export):
    answer = otlp.post(tenant.server, export.SerializeToString(), tenant.headers, otlp.signal_of(export))
    assert answer.status_code == 200, answer.text
    tenant.settle()


def span(span_id, attributes=(), parent=b""):
    now = time.time_ns()
    times = {"start_time_unix_nano": now, "end_time_unix_nano": now}
    return otlp.span(attributes, span_id=span_id, parent_span_id=parent, **times)


def score(tenant, body, **options):
    answer = tenant.http.post("/evals/scores", json=body, **options)
    assert answer.status_code == 201, answer.text
    assert answer.json()["queryable"]
    return answer.json()


def stored(tenant, *names):
    found = tenant.server.store.records.of_trace(tenant.dataset_key, TRACE, 100).to_pylist()
    return [tuple(row[name] for name in names) for row in found if row["name"] == "Thumbs"]


def waiting(tenant):
    return tenant.get("/ingest-health")["waiting_results"]


@pytest.mark.lengthy
@pytest.mark.parametrize("score_first", [False, True])
def test_a_score_takes_what_it_lacks_from_the_spans_whichever_comes_first(tenant, score_first):
    agent = {"gen_ai.agent.name": "support", "signaldb.eval.category": "refunds"}
    steps = [
        lambda: send(tenant, otlp.traces(span(CHILD, {"gen_ai.agent.name": "sub"}, ROOT), resource=SERVICE)),
        lambda: send(tenant, otlp.traces(span(ROOT, agent), resource=SERVICE)),
    ]
    given = [DOWN, DOWN | {"span_id": CHILD.hex()}, DOWN | {"agent": "other", "category": "mine"}]
    steps.insert(0 if score_first else 2, lambda: score(tenant, given))
    for step in steps:
        step()
    assert stored(tenant, "agent", "version", "category", "run_id") == [
        ("support", "7", "refunds", None),
        ("sub", "7", "refunds", None),
        ("other", None, "mine", None),
    ]
    assert not waiting(tenant)


def test_a_score_of_the_whole_trace_goes_to_its_outer_agent_though_only_an_inner_one_was_judged(tenant):
    outer, inner = (
        span(ROOT, {"gen_ai.agent.name": "outer"}),
        span(CHILD, {"gen_ai.agent.name": "inner"}, ROOT),
    )
    send(tenant, otlp.traces(outer, inner, resource=SERVICE))
    score(tenant, DOWN | {"name": "Tone", "span_id": CHILD.hex(), "version": "of the inner"})
    score(tenant, DOWN)
    assert stored(tenant, "agent", "version") == [("outer", "7")]


def test_a_trace_without_spans_is_known_by_its_other_results(tenant):
    tenant.put(
        [{"trace_id": TRACE, "name": "Tone", "score": 1, "agent": "a", "version": "2", "category": "c"}]
    )
    key = {"Authorization": f"Bearer {tenant.new_key('evals:score')}"}
    assert score(tenant, DOWN, headers=key)["accepted"] == 1
    assert stored(tenant, "agent", "version", "category") == [("a", "2", "c")]
    assert not waiting(tenant)


@pytest.mark.lengthy
def test_a_retry_counts_once_whatever_became_known_in_between(tenant):
    score(tenant, DOWN)
    score(tenant, [DOWN, DOWN | {"name": "Other"}])
    assert stored(tenant, "agent") == [(None,)]
    send(tenant, otlp.traces(span(ROOT), resource=SERVICE))
    score(tenant, {"scores": [DOWN | {"name": "Third"}, DOWN]})
    score(tenant, DOWN)
    assert stored(tenant, "agent") == [("shop",)]
    score(tenant, DOWN | {"time": "2026-01-02T03:04:05Z"})
    assert len(stored(tenant, "agent")) == 2


@pytest.mark.parametrize("trace_first", [False, True])
@pytest.mark.parametrize("when", [{}, {"time": "2026-01-02T03:04:05Z"}], ids=["untimed", "timed"])
def test_of_the_scores_sent_once_the_first_counts_beside_the_first_error(tenant, trace_first, when):
    once = DOWN | when | {"once": True}
    failed = once | {"score": None, "error": "timeout"}
    if trace_first:
        send(tenant, otlp.traces(span(ROOT), resource=SERVICE))
    score(tenant, [failed, failed | {"error": "refused"}])
    score(tenant, [once, once | {"score": 1}])
    score(tenant, [once | {"score": 2, "explanation": "Worded anew", "evaluator": "v2"}, failed])
    score(tenant, [once | {"score": 3, "span_id": CHILD.hex()}, once | {"score": 4, "once": False}])
    send(tenant, otlp.traces(span(ROOT), span(CHILD, parent=ROOT), resource=SERVICE))
    score(tenant, once | {"score": 5})
    assert Counter(stored(tenant, "score", "error")) == Counter(
        [(None, "timeout"), (0, None), (3, None), (4, None)]
    )


def test_a_score_whose_trace_never_comes_stays_and_takes_nothing_from_another_tenant(tenant):
    other = Tenant(tenant.server)
    send(other, otlp.traces(span(ROOT, {otlp.RUN: "theirs"}), resource=SERVICE))
    score(tenant, DOWN | {"version": "9"})
    tenant.server.store.waiting.sweep(time.time_ns() + 11 * MINUTE)
    assert (stored(tenant, "agent", "version"), waiting(tenant)) == ([(None, "9")], 0)
    assert stored(other, "agent") == []


def test_a_runs_trace_takes_no_score(tenant):
    tenant.upload("gated", [{"case_id": "a", "name": "Tone", "score": 1, "trace_id": TRACE}])
    with Client(tenant.server.api_url, tenant.key) as client, pytest.raises(Conflict) as refusal:
        client.add_scores([NewScore(**DOWN | {"trace_id": "b" * 32}), NewScore(**DOWN)])
    assert [each.column for each in refusal.value.details] == ["scores.1.trace_id"]
    tenant.settle()
    assert not waiting(tenant)


def test_a_score_is_dropped_with_notice_if_its_trace_proves_to_be_a_runs(tenant):
    score(tenant, DOWN | {"span_id": ROOT.hex()})
    send(tenant, otlp.traces(span(ROOT, {otlp.RUN: "gated", otlp.CASE: "a"})))
    assert stored(tenant, "agent") == []
    assert tenant.get("/evals/runs")["runs"] == []
    assert [each["reason"] for each in tenant.get("/ingest-health")["rejections"]] == ["trace_of_run"]


def test_processors_see_scores_and_cannot_move_one_into_a_run(tenant):
    statements = [f'set(attributes["{otlp.RUN}"], "gated")', 'set(attributes["gen_ai.agent.name"], "set")']
    for processor in ({"name": "a", "redact": {}}, {"name": "b", "signal": "logs", "statements": statements}):
        assert tenant.http.post("/processors", json=processor).status_code == 201
    secret = "sk-proj-" + "a1B2c3D4" * 6
    score(tenant, DOWN | {"explanation": f"it showed {secret}"})
    [(explanation, run_id, agent)] = stored(tenant, "explanation", "run_id", "agent")
    assert (explanation.startswith("it showed"), secret in explanation) == (True, False)
    assert (run_id, agent) == (None, "set")


def test_a_bad_score_is_refused_by_name(tenant):
    for change, named in (
        ({"trace_id": "0" * 32}, "trace_id"),
        ({"span_id": "0x" + "1" * 14}, "span_id"),
        ({"score": None}, "needs a `score`"),
        ({"name": "é" * 200}, "256 bytes"),
        ({"run_id": "gated"}, "run_id"),
        ({"time": "1970-01-01T00:00:00Z"}, "time"),
    ):
        answer = tenant.http.post("/evals/scores", json=DOWN | change)
        assert answer.status_code in (400, 422)
        assert named in answer.json()["error"]


def test_a_score_without_a_content_type_of_json_is_told_which_header_it_lacks(tenant):
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = tenant.http.post("/evals/scores", content=json.dumps(DOWN), headers=as_curl_sends_it)
    assert answer.status_code == 422
    assert "Content-Type: application/json" in answer.json()["error"]
