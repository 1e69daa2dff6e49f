"""Ingest health: true counts and times, and the cause, run and remedy of each problem."""

import re
import time

import httpx
from playwright.sync_api import expect

from signaldb_core.records.batch import Rejection
from signaldb_core.times import DAY
from support import otlp
from support.batches import make_batch
from support.browser import in_a_browser
from support.servers import eventually
from support.visitor import words

RUN, CASE = {"signaldb.eval.run_id": "nightly"}, {"signaldb.eval.case_id": "a"}


def send(tenant, *records, headers=(), **resource):
    body = otlp.logs(*records, **resource).SerializeToString()
    return otlp.post(tenant.server, body, tenant.headers | dict(headers)).status_code


def make_mistakes(tenant):
    send(tenant, otlp.result(RUN | CASE, event_name="gen_ai.evaluation.results"), otlp.result(RUN | CASE))
    send(tenant, otlp.result({"signaldb.eval.runid": "nightly"} | CASE))
    send(tenant, otlp.result(RUN, trace_id=otlp.TRACE_ID, span_id=otlp.SPAN_ID))
    assert send(tenant, headers={"X-Dataset-ID": "stagin"}) == 403
    assert otlp.post(tenant.server, b"", tenant.headers, "logs/v1/logs").status_code == 404
    assert (
        httpx.post(f"{tenant.server.api_url}/v1/traces", headers=tenant.headers, verify=False).status_code
        == 404
    )
    tenant.settle()


def flood(tenant):
    notes = [(Rejection(reason="invalid_score", detail=f"score {number}", count=1),) for number in range(230)]
    tenant.server.store.commits.commit(
        [make_batch(tenant.dataset_key, rejections=each) for each in notes], None
    )
    with httpx.Client(headers=tenant.headers | otlp.PROTOBUF, verify=False) as http:
        for _ in range(20):
            assert http.post(f"{tenant.server.otlp_http_url}/v1/logs", content=b"\xff").status_code == 400
    eventually(lambda: tenant.get("/ingest-health")["refused_requests"] == 20)


def put_long_ago(tenant):
    long_ago = time.time_ns() - 3 * DAY
    tenant.put([{"name": "Tone", "score": 1.0, "time_ns": long_ago}], arrived_ns=long_ago)
    for _ in range(2):
        tenant.server.store.commits.forget_ingests(long_ago + 1)


def test_each_mistake_is_named_with_its_run_and_remedy_but_only_to_readers(tenant):
    make_mistakes(tenant)
    health = tenant.get("/ingest-health")
    found = {(each["reason"], each["signal"]): each for each in health["rejections"]}
    assert found["unknown_event", "logs"]["run_ids"] == ["nightly"]
    assert "'signaldb.eval.runid'" in found["unknown_attribute", "logs"]["detail"]
    assert (
        "stagin" in found["forbidden", "logs"]["detail"]
        and "API port" in found["not_found", "traces"]["detail"]
    )
    assert len(found) == 5 and all(each["remedy"] for each in found.values())
    assert [(each["run_id"], each["results"]) for each in health["waiting"]] == [("nightly", 1)]
    sender = {"Authorization": f"Bearer {tenant.new_key('logs:write')}"}
    assert "nightly" not in tenant.http.get("/ingest-health", headers=sender).raise_for_status().text


def test_a_misspelling_counts_on_the_resource_too_and_other_names_are_left_alone(tenant):
    send(
        tenant,
        otlp.result({"run_id": "7", "langchain.run_id": "8"}),
        otlp.result(event_name="evaluation.copy"),
    )
    assert tenant.get("/ingest-health")["rejections"] == []
    send(tenant, otlp.result(CASE), resource={"signaldb.eval.run.id": "nightly"})
    assert [each["reason"] for each in tenant.get("/ingest-health")["rejections"]] == ["unknown_attribute"]


def test_the_last_arrival_outlasts_its_request_and_counts_outgrow_the_list(tenant):
    put_long_ago(tenant)
    assert tenant.get("/ingest-health")["last_received_at"]
    flood(tenant)
    health = tenant.get("/ingest-health")
    assert (health["records_with_problems"], len(health["rejections"])) == (230, 200)


@in_a_browser
def test_the_page_has_true_times_and_counts(browser, tenant):
    put_long_ago(tenant)
    browser.page.goto("/evals/ingest")
    figures = browser.page.locator(".figures")
    expect(figures).to_contain_text(re.compile(r"Last received\s*3 days ago"))
    flood(tenant)
    browser.page.reload()
    expect(figures).to_contain_text(re.compile("Records with a problem230.*Requests refused20", re.S))


@in_a_browser
def test_the_page_names_the_cause_the_run_and_the_remedy(browser, tenant):
    make_mistakes(tenant)
    browser.page.goto("/evals/ingest")
    for row, said in {
        "unknown_event": "gen_ai.evaluation.results.*Name the event.*nightly",
        "unknown_attribute": "signaldb.eval.runid.*Rename the attribute.*nightly",
        "forbidden": "dataset stagin.*X-Dataset-ID",
        "/v1/logs/v1/logs": "Send to /v1/logs",
        otlp.TRACE_ID.hex(): "nightly",
    }.items():
        expect(browser.page.get_by_role("row", name=row)).to_contain_text(re.compile(said, re.S))


def test_a_store_that_cannot_commit_shows_with_its_cause(tenant, visitor, monkeypatch):
    assert "Writers Caught up" in words(visitor.get("/evals/ingest"))
    monkeypatch.setattr(tenant.server.writer, "trouble", lambda _: "the store is out of memory")
    tile = "Writers Cannot store Acknowledged results wait in the log, as the store is out of memory"
    assert tile in words(visitor.get("/evals/ingest"))
