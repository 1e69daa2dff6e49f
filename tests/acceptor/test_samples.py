"""What real SDKs sent gives their own figures through the real server, on both engines."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import otlp
from support.otlp import SAMPLES

SETS = ["otel-python-http", "otel-python-grpc", "otel-python-span-events", "otel-js"]
ALL_TIME = {"from": "0", "to": "2262-01-01T00:00:00Z"}


def load(name, file):
    return json.loads((SAMPLES / name / file).read_text())


def send(tenant, name, part):
    for request in load(name, "requests.json")[part]:
        body, signal = (
            (SAMPLES / name / request["file"]).read_bytes(),
            "logs" if "logs" in request["path"] else "traces",
        )
        if request["transport"] == "grpc":
            otlp.call(tenant.server, body, tenant.headers, signal)
            continue
        headers = {key.title(): value for key, value in request["headers"].items() if key != "content-length"}
        content = iter([body[:100], body[100:]]) if headers.pop("Transfer-Encoding", None) else body
        assert otlp.post(tenant.server, content, headers | tenant.headers, signal).status_code == 200


def runs(tenant):
    tenant.settle()
    return {run["run_id"].split("-")[1]: run for run in tenant.get("/evals/runs", **ALL_TIME)["runs"]}


def assert_figures(run, expected):
    assert [evaluator["name"] for evaluator in run["evaluators"]] == list(expected)
    for evaluator in run["evaluators"]:
        wanted = expected[evaluator["name"]]
        assert {key: evaluator[key] for key in wanted} == pytest.approx(wanted)


@pytest.mark.lengthy
@pytest.mark.parametrize("name", SETS)
def test_two_versions_give_the_expected_comparison_and_resends_change_nothing(tenant, name):
    expected = load(name, "expected.json")
    with ThreadPoolExecutor(6) as senders:
        list(senders.map(lambda part: send(tenant, name, part), ["baseline", "candidate"] * 3))
    stored = runs(tenant)
    for side in ("baseline", "candidate"):
        assert_figures(stored[side], expected[side])
        assert (stored[side]["agent"], stored[side]["set"], stored[side]["unlinked"]) == (
            "support-triage",
            "triage-6",
            0,
        )

    baseline, candidate = stored["baseline"]["run_id"], stored["candidate"]["run_id"]
    for only, key in [("regressions", "regressed"), ("improvements", "improved"),
                      ("errors", "evaluator_error"), ("missing", "agent_crashed_no_results")]:  # fmt: skip
        cases = tenant.get("/evals/cases", run=candidate, baseline=baseline, only=only)["cases"]
        assert {case["case_id"] for case in cases} == set(expected["comparison"].get(key, []))

    send(tenant, name, "baseline")
    assert runs(tenant) == stored


@pytest.mark.parametrize(
    ("name", "part"),
    [*(("otel-python-http", part) for part in ("gzip", "deflate", "retry", "sdk-1.30")), ("otel-js", "gzip")],
)
def test_compressed_retried_and_older_exports_give_the_expected_figures(tenant, name, part):
    send(tenant, name, part)
    [run] = runs(tenant).values()
    assert_figures(run, load(name, "expected.json")[part])


@pytest.mark.parametrize(("name", "results"), [("otel-python-http", 15), ("otel-js", 9)])
def test_odd_values_are_stored_and_the_unusable_are_shown(tenant, name, results):
    send(tenant, name, "edge")
    [run] = runs(tenant).values()
    assert (run["results"], run["errors"]) == (results, 3)
    [nul] = tenant.get("/evals/case", run=run["run_id"], case="nul")["candidate"]["results"]
    assert nul["explanation"] == "a\ufffdb"
    assert ("invalid_score", 3) in [
        (r["reason"], r["count"]) for r in tenant.get("/ingest-health")["rejections"]
    ]
    batch = otlp.read(next((SAMPLES / name).glob("edge.*")).read_bytes(), is_json=name == "otel-js").batch
    assert batch.rows == load(name, "expected.json")["edge"]["log_records"]


def test_a_result_over_json_links_to_its_span_sent_later_over_protobuf(tenant):
    result = otlp.result(
        {otlp.RUN: "r", otlp.EXPLANATION: "why"}, trace_id=otlp.TRACE_ID, span_id=otlp.SPAN_ID
    )
    otlp.post(tenant.server, otlp.as_json(otlp.logs(result)), otlp.JSON | tenant.headers)
    otlp.call(
        tenant.server, otlp.traces(otlp.span({"k\0": "\0"})).SerializeToString(), tenant.headers, "traces"
    )
    tenant.settle()
    [span] = tenant.get(f"/traces/{otlp.TRACE_ID.hex()}")["spans"]
    assert (span["results"][0]["explanation"], span["attributes"]) == ("why", {"k\ufffd": "\ufffd"})


def test_the_most_extreme_records_that_are_accepted_can_be_stored_and_read(tenant):
    ids = {"trace_id": otlp.TRACE_ID, "span_id": otlp.SPAN_ID, "flags": 2**32 - 1}
    longest = dict.fromkeys(
        (otlp.RUN, otlp.CASE, otlp.NAME, "gen_ai.agent.name", "signaldb.eval.set"), "é" * 128
    )
    odd = {otlp.EXPLANATION: "\\N\t\r\n\\.\n" * 200_000, otlp.LABEL: "\uffff", "signaldb.eval.trial": 10**12}
    last = 2**63 - 1
    results = [
        otlp.result(longest | odd, time_unix_nano=t, severity_number=-(2**31), **ids) for t in (1, last)
    ]
    spans = [otlp.span(start_time_unix_nano=last, end_time_unix_nano=1, kind=-1, status={"code": 99}, **ids)]
    for export in (otlp.logs(*results, otlp.result(time_unix_nano=last)), otlp.traces(*spans)):
        otlp.call(tenant.server, export.SerializeToString(), tenant.headers, otlp.signal_of(export))
    tenant.settle()
    assert tenant.get("/ingest-health")["quarantined"] == []
    assert tenant.get("/evals/run", id="é" * 128)["results"] == 2
    assert tenant.get(f"/traces/{otlp.TRACE_ID.hex()}")["total_spans"] == 1
