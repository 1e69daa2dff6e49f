"""A record counts once, however it is batched, resent or routed, and every real repeat counts."""

import json
import random
import time
from pathlib import Path

import pytest

from signaldb_core.times import DAY, HOUR, MINUTE, SECOND
from signaldb_store.write import duplicates
from support import otlp
from support.otlp import CASE, NAME, RUN, SCORE
from support.seeds import seeds
from support.tenant import Tenant

FAULTS = Path(__file__).parents[1] / "samples" / "faults"
TRIAL = "signaldb.eval.trial"
RESOURCE = {"service.name": "triage", "service.version": "1", "signaldb.eval.set": "golden"}
EARLIER = (time.time_ns() - HOUR) // SECOND * SECOND


def send(tenant, *records, route="protobuf", resource=RESOURCE):
    for kind, export_of in ((otlp.LogRecord, otlp.logs), (otlp.Span, otlp.traces)):
        if own := [record for record in records if isinstance(record, kind)]:
            export = export_of(*own, resource=resource)
            signal = otlp.signal_of(export)
            if route == "grpc":
                otlp.call(tenant.server, export.SerializeToString(), tenant.headers, signal)
            else:
                body = otlp.as_json(export) if route == "json" else export.SerializeToString()
                headers = tenant.headers | (otlp.JSON if route == "json" else {})
                tenant.http.post(
                    f"{tenant.server.otlp_http_url}/v1/{signal}",
                    content=body,
                    headers=otlp.PROTOBUF | headers,
                ).raise_for_status()


def exported(tenant, run_id="r"):
    answer = tenant.http.get("/evals/run/export", params={"id": run_id, "format": "jsonl"})
    return [json.loads(line) for line in answer.raise_for_status().text.splitlines()]


def health(tenant):
    tenant.settle()
    return tenant.get("/ingest-health")


def production(tenant):
    tenant.settle()  # An overview waits only a second for what is not stored yet.
    return sum(agent["results"] for agent in tenant.get("/evals/agents", source="production")["agents"])


def scored(case, score=1.0, run="r", more=(), **fields):
    return otlp.result({RUN: run, CASE: case, SCORE: score, **dict(more)}, **fields)


def untidy_run(draw):
    """Groups of records, and how many results they hold. Only a request can show a group's equal records."""
    groups, results = [], 0
    for number in range(14):
        case, score, at = f"c{number}", draw.choice([0.0, 1.0]), EARLIER + number // 3 * SECOND
        ids = {"trace_id": draw.randbytes(16), "span_id": draw.randbytes(8)}
        times = {"start_time_unix_nano": at, "end_time_unix_nano": at + SECOND}
        root = otlp.span({RUN: "r", CASE: case}, **ids, **times)
        child = ids | {"span_id": draw.randbytes(8)}
        event = otlp.event({NAME: "Correctness", SCORE: score}, time_unix_nano=at)
        kinds = [
            [[scored(case, score, time_unix_nano=at + n)] for n in range(3)],
            [[scored(case, score, more={TRIAL: n}, time_unix_nano=at)] for n in range(3)],
            [[scored(case, score, more={TRIAL: n})] for n in range(3)],
            [[scored(case, score, time_unix_nano=at)] * 3],
            [[scored(case, score)] * 3],
            [[root], *([otlp.result({SCORE: score}, time_unix_nano=at + n, **ids)] for n in range(3))],
            [[root], [otlp.span(parent_span_id=ids["span_id"], events=[event] * 3, **child, **times)]],
        ]
        groups += kinds[number % len(kinds)]
        results += 3
    return groups, results


def figures(tenant):
    run = tenant.get("/evals/run", id="r")
    return run["results"], run["pass_rate"], run["evaluators"], sorted(row["id"] for row in exported(tenant))


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", seeds(quick=2, in_ci=12, soak=30))
def test_a_run_has_the_same_figures_and_ids_however_its_records_travel(tenant, seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(duplicates, "_FEW_RECORDS", 4096 * (seed % 2))  # Each way to look records up.
    groups, results = untidy_run(draw)
    send(tenant, *(record for group in groups for record in group))
    tidy = figures(tenant)
    assert tidy[0] == len(set(tidy[-1])) == results

    other, queue = Tenant(tenant.server), groups + draw.choices(groups, k=len(groups))
    draw.shuffle(queue)
    while queue:
        size, request = draw.choice([1, 3, 8, 30]), []
        for group in queue[:size]:
            [first, *_] = group
            is_anchored = first.span_id or any(pair.key == TRIAL for pair in first.attributes)
            request += [group] if is_anchored or group not in request else []
        del queue[:size]
        route = draw.choice(["protobuf", "json", "grpc"])
        send(other, *(record for group in request for record in group), route=route)
        if draw.random() < 0.5:
            other.settle()
    assert figures(other) == tidy
    assert (production(other), health(other)["waiting_results"], health(other)["rejections"]) == (0, 0, [])
    assert health(other)["duplicates"] > 0 == health(tenant)["duplicates"]


def test_a_collectors_second_batch_adds_only_its_new_result(tenant):
    for part in (1, 2):
        body = (FAULTS / f"otlp-rebatch-{part}.json").read_bytes()
        otlp.post(tenant.server, body, tenant.headers | otlp.JSON).raise_for_status()
        tenant.settle()
    [run] = tenant.get("/evals/runs", start="2001-01-01T00:00:00Z")["runs"]
    assert (run["results"], run["evaluators"][0]["mean"], health(tenant)["duplicates"]) == (2, 0.5, 1)


def test_the_order_of_attributes_and_a_collectors_additions_make_no_new_result(tenant):
    fields = {"time_unix_nano": EARLIER, "trace_id": otlp.TRACE_ID, "span_id": otlp.SPAN_ID}
    send(tenant, scored("a", more={"x": 1, "y": 2}, **fields))
    again = scored("a", more={"y": 2, "x": 1}, observed_time_unix_nano=EARLIER + 5, **fields)
    send(tenant, again, resource=RESOURCE | {"k8s.pod.name": "p"})
    [row] = exported(tenant)
    [shown] = tenant.get("/evals/case", run="r", case="a")["candidate"]["results"]
    assert shown["id"] == row["id"] and len(row["id"]) == 16


def test_the_order_of_a_resources_attributes_makes_no_new_result(tenant):
    record, pairs = scored("a", time_unix_nano=time.time_ns()), [("host.name", "h"), ("env", "ci")]
    for in_order in (pairs, pairs[::-1]):
        send(tenant, record, resource=dict(in_order))
    assert len(exported(tenant)) == 1


def test_equal_results_from_two_processes_with_a_coarse_clock_both_count(tenant):
    for pod in "abab":
        send(tenant, otlp.result(time_unix_nano=EARLIER), resource=RESOURCE | {"service.instance.id": pod})
    assert (production(tenant), health(tenant)["duplicates"]) == (2, 2)


def test_another_log_counts_once_too(tenant):
    first, second = (otlp.log(body=text, time_unix_nano=EARLIER) for text in ("first", "second"))
    for request in ([first], [second, first]):
        send(tenant, *request)
        tenant.settle()
    query = {"from": "logs", "range": {"from": "now-1d", "to": "now"}, "result": "rows", "irVersion": 4}
    assert len(tenant.http.post("/query", json=query).raise_for_status().json()["rows"]) == 2


def test_a_run_that_was_deleted_halfway_can_be_replayed_whole(tenant):
    requests = [[scored(f"c{n}-{m}", time_unix_nano=EARLIER + n) for m in range(4)] for n in range(5)]
    requests[0].append(scored("c", run="kept", time_unix_nano=EARLIER))
    for request in requests[:4]:
        send(tenant, *request)
    tenant.settle()
    tenant.http.delete("/evals/run", params={"id": "r"}).raise_for_status()
    for request in requests * 2:
        send(tenant, *request)
    assert (len(exported(tenant)), len(exported(tenant, "kept"))) == (20, 1)


@pytest.mark.lengthy
@pytest.mark.parametrize("parent_came", [False, True])
def test_results_that_were_waiting_when_their_run_was_deleted_can_be_replayed(tenant, parent_came):
    ids, root = {"trace_id": otlp.TRACE_ID, "span_id": otlp.SPAN_ID}, bytes([1]) * 8
    records = [otlp.result(time_unix_nano=EARLIER, **ids), scored("a", time_unix_nano=EARLIER)]
    records += [otlp.span({CASE: "b"}, parent_span_id=root, **ids)] * parent_came
    send(tenant, *records)
    tenant.settle()
    tenant.http.delete("/evals/run", params={"id": "r"}).raise_for_status()
    send(tenant, *records)
    assert production(tenant) == 1
    send(tenant, otlp.span({RUN: "r", CASE: "b"}, **ids | ({"span_id": root} if parent_came else {})))
    assert ([row["case_id"] for row in exported(tenant)].count("b"), production(tenant)) == (1, 0)


def test_results_that_differ_in_any_one_field_each_count(tenant):
    same = {"time_unix_nano": EARLIER, "trace_id": otlp.TRACE_ID, "span_id": otlp.SPAN_ID}
    bodies = ["first", "second", {"turn": 1}, {"turn": 2}, '{"gen_ai.evaluation.name": "other"}', 7]
    fields = [{}, *({"body": body} for body in bodies), {"severity_number": 9}, {"severity_text": "INFO"}]
    for route in ("protobuf", "json"):
        send(tenant, *(scored("a", **same, **each) for each in fields), route=route)
    assert len(exported(tenant)) == len(fields)


def test_an_upload_has_the_same_ids_wherever_it_goes_and_its_equal_rows_all_count(tenant):
    rows = [{"case_id": "a", "name": "E", "score": 1}] * 3
    ids = []
    for each in (tenant, Tenant(tenant.server)):
        each.upload("r", rows)
        ids.append([row["id"] for row in exported(each)])
    assert ids[0] == ids[1] and len(set(ids[0])) == 3


@pytest.mark.lengthy
@pytest.mark.parametrize("wrong", [EARLIER // 10**6, EARLIER + 3650 * DAY], ids=["milliseconds", "far ahead"])
def test_an_impossible_time_never_orders_runs(tenant, wrong):
    send(tenant, scored("a", run="first", time_unix_nano=EARLIER))
    for request in (
        [scored("a", run="odd", time_unix_nano=wrong)],
        [
            scored("a", run="odd", time_unix_nano=wrong),
            scored("b", run="odd", time_unix_nano=EARLIER + SECOND),
        ],
    ):
        send(tenant, *request)
        tenant.settle()
    send(tenant, scored("a", run="last", time_unix_nano=time.time_ns()))
    send(tenant, scored("a", run="history", time_unix_nano=EARLIER - DAY))

    runs = tenant.get("/evals/runs")["runs"]
    assert [(run["run_id"], run["results"]) for run in runs] == [
        ("last", 1),
        ("odd", 2),
        ("first", 1),
        ("history", 1),
    ]
    compared = tenant.get("/evals/compare", baseline="@previous", candidate="latest:1")
    assert (compared["baseline"]["run_id"], compared["candidate"]["run_id"]) == ("odd", "last")
    [noted] = health(tenant)["rejections"]
    assert (noted["reason"], noted["count"]) == ("impossible_time", 1) and str(wrong) in noted["detail"]
    assert [row.get("sent_ns") for row in exported(tenant, "odd")] == [None, wrong]


@pytest.mark.parametrize("waits", [(0, 5), (5, 0)])
def test_a_time_that_is_possible_for_only_one_of_two_copies_makes_no_new_result(tenant, waits):
    for minutes in waits:
        tenant.put([{"run_id": "r", "time_ns": EARLIER + 12 * MINUTE}], arrived_ns=EARLIER + minutes * MINUTE)
    assert tenant.server.store.runs.get(tenant.dataset_key, "r").results == 1


def test_a_result_whose_root_has_not_come_counts_at_once_and_moves_to_the_run_that_claims_it(tenant):
    ids = [{"trace_id": bytes([n]) * 16, "span_id": otlp.SPAN_ID} for n in (1, 2)]
    claimed, unclaimed = (otlp.result(time_unix_nano=EARLIER, **each) for each in ids)
    for request in ([claimed], [unclaimed, claimed]):
        send(tenant, *request)
        assert production(tenant) == len(request)
    query = {"from": "logs", "range": {"from": "now-1d", "to": "now"}, "result": "rows", "irVersion": 4}
    assert len(tenant.http.post("/query", json=query).raise_for_status().json()["rows"]) == 2
    assert len(tenant.get("/traces/" + "02" * 16)["results"]) == 1

    send(tenant, otlp.span({RUN: "r", CASE: "a"}, **ids[0]))
    assert (production(tenant), len(exported(tenant))) == (1, 1)
    tenant.server.store.waiting.sweep(time.time_ns() + HOUR)
    send(tenant, unclaimed, unclaimed)
    assert (production(tenant), health(tenant)["waiting_results"]) == (1, 0)
