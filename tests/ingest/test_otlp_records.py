"""What each record becomes. Every test runs on the columnar path, the row path and JSON."""

import json
import math

import pytest

from signaldb_core.limits import MAX_VALUE_BYTES
from signaldb_core.records import columns
from signaldb_core.records.tags import tags_in
from signaldb_core.text import CUT_MARK
from signaldb_ingest.otlp import export as ingest
from support import otlp
from support.otlp import (
    ARRIVED_NS,
    CASE,
    EVENT,
    EXPLANATION,
    LABEL,
    NAME,
    RUN,
    SCORE,
    SPAN_ID,
    TRACE_ID,
    event,
    log,
    logs,
    reasons,
    result,
    span,
    traces,
)


@pytest.fixture(params=["columns", "rows", "json"])
def read(request, monkeypatch):
    monkeypatch.setattr(ingest, "MIN_COLUMNAR_RECORDS", 1 if request.param == "columns" else math.inf)
    return lambda export: otlp.read(export, is_json=request.param == "json")


def only(table):
    [row] = table.to_pylist()
    return row


def test_tags_may_be_an_array(read):
    export = read(logs(result({"signaldb.eval.tags": ["safety", "a, b"]})))
    assert tags_in(only(export.batch.results)["tags"]) == ["safety", "a, b"]


def test_every_known_attribute_moves_to_its_column(read):
    ours = {
        "run_id": "r1", "set": "golden", "set_version": "abc", "case_id": "refund", "trial": 2,
        "evaluator": "judge@2", "verdict": "fail", "direction": "lower", "scale_min": 1.0, "scale_max": 5.0,
        "latency_ms": 12.5, "tokens_in": 100, "tokens_out": 20, "cost_usd": 0.01, "category": "billing",
        "judge_tokens": 300, "judge_cost_usd": 0.002, "tags": "safety,money",
        "input": "Hi", "output": "Hello", "task_error": "timeout",
    }  # fmt: skip
    sent = {f"signaldb.eval.{name}": value for name, value in ours.items()}
    sent |= {SCORE: 4.0, LABEL: "Good", EXPLANATION: "Why", "error.type": "flaky"}
    sent |= {"gen_ai.agent.name": "triage", "gen_ai.agent.version": "1.9"}
    fields = {"time_unix_nano": 5, "observed_time_unix_nano": 6, "flags": 0x101, "severity_number": 9}
    export = read(
        logs(result(sent, trace_id=TRACE_ID, span_id=SPAN_ID, severity_text="INFO", body="b", **fields))
    )
    assert only(export.batch.results) == ours | {
        "time_ns": 5, "observed_ns": 6, "origin": 0, "trace_id": TRACE_ID.hex(), "span_id": SPAN_ID.hex(),
        "trace_flags": 1, "severity_number": 9, "severity_text": "INFO", "body": "b", "kind": columns.SCORE,
        "source": "log", "agent": "triage", "version": "1.9", "name": "Correctness", "score": 4.0,
        "label": "Good", "error": "flaky", "explanation": "Why",
    }  # fmt: skip
    assert reasons(export) == {}


def test_columns_that_are_null_throughout_are_left_out(read):
    results = read(logs(result({"error.type": "", LABEL: None}))).batch.results
    assert results.column_names == ["time_ns", "origin", "kind", "source", "name", "score"]


def test_other_attributes_keep_their_type(read):
    extra = {"s": "1", "i": 2**62 + 1, "f": 1.0, "b": True, "n": None, "a": [1, "x"], "m": {"k": [0.5]}}
    row = only(read(logs(result(extra | {"nan": math.nan, "bytes": b"\x00\xff"}))).batch.results)
    assert repr(json.loads(row["attributes"])) == repr(extra | {"nan": None, "bytes": "AP8="})


def test_results_are_known_by_event_name_or_attribute_and_other_logs_are_kept(read):
    other = log({NAME: "x", SCORE: 1}, body={"text": "hello"}, event_name="other")
    batch = read(logs(result(), other, result({"event.name": EVENT, NAME: "Old"}, event_name=""))).batch
    assert batch.results["name"].to_pylist() == ["Correctness", "Old"]
    kept = only(batch.logs)
    assert (kept["event_name"], kept["body"]) == ("other", '{"text":"hello"}')
    assert json.loads(kept["attributes"]) == {NAME: "x", SCORE: 1}


@pytest.mark.parametrize(
    ("sent", "score", "error"),
    [
        ({SCORE: 0}, 0.0, None),
        ({SCORE: True}, 1.0, None),
        ({SCORE: False}, 0.0, None),
        ({SCORE: " 0.75 "}, 0.75, None),
        ({SCORE: math.nan}, None, "invalid_score"),
        ({SCORE: -math.inf}, None, "invalid_score"),
        ({SCORE: "N/A"}, None, "invalid_score"),
        ({SCORE: "1_0"}, None, "invalid_score"),
        ({SCORE: "1e999"}, None, "invalid_score"),
        ({SCORE: ""}, None, "invalid_score"),
        ({SCORE: None}, None, "invalid_score"),
        ({SCORE: ...}, None, "invalid_score"),
        ({SCORE: [1]}, None, "invalid_score"),
        ({SCORE: math.nan, LABEL: "polite"}, None, "invalid_score"),
        ({SCORE: math.nan, LABEL: "FAIL"}, None, None),
        ({SCORE: math.nan, "signaldb.eval.verdict": True}, None, None),
        ({SCORE: None, LABEL: "polite"}, None, None),
        ({SCORE: math.nan, "error.type": "timeout"}, None, "timeout"),
    ],
)
def test_a_score_is_a_number_or_an_error_and_never_an_invented_zero(read, sent, score, error):
    export = read(logs(result(sent)))
    row = only(export.batch.results)
    assert (row.get("score"), row.get("error"), export.rejected) == (score, error, 0)
    assert reasons(export) == ({"invalid_score": 1} if error == "invalid_score" else {})


@pytest.mark.parametrize(
    ("name", "value"),
    [("trial", -1), ("trial", 1.5), ("trial", True), ("tokens_in", 2**63 - 1), ("latency_ms", "soon"),
     ("cost_usd", -1.0), ("verdict", "maybe"), ("direction", "up")],
)  # fmt: skip
def test_an_unusable_optional_value_is_kept_aside_and_reported(read, name, value):
    export = read(logs(result({f"signaldb.eval.{name}": value})))
    row = only(export.batch.results)
    assert name not in row
    assert (row["score"], json.loads(row["attributes"])) == (1.0, {f"signaldb.eval.{name}": value})
    assert (export.rejected, reasons(export)) == (0, {"invalid_attribute": 1})


def test_a_crash_is_a_task_error_and_no_evaluators_result(read):
    crash = {"signaldb.eval.task_error": "KeyError", CASE: "c", SCORE: ...}
    results = read(logs(result(crash | {NAME: ...}), result(crash))).batch.results
    assert results["kind"].to_pylist() == [columns.TASK_ERROR] * 2
    assert not {"name", "error", "score"} & set(results.column_names)


@pytest.mark.parametrize("said", [False, "False"])
def test_an_error_of_false_is_none(read, said):
    stored = only(read(logs(result({"signaldb.eval.task_error": said, "error.type": said}))).batch.results)
    assert (stored["kind"], stored.get("task_error"), stored.get("error")) == (columns.SCORE, None, None)


def test_a_result_without_an_evaluator_is_kept_as_a_log(read):
    export = read(logs(result({NAME: ...})))
    assert (export.batch.results.num_rows, only(export.batch.logs)["event_name"]) == (0, EVENT)
    assert reasons(export) == {"missing_name": 1}


def test_identity_comes_from_the_record_then_its_span_then_the_resource(read):
    resource = {RUN: "resource", CASE: "resource", "service.name": "svc", "service.version": 3}
    scored = {NAME: "Tone", SCORE: 1}
    spans = [
        span({CASE: "span", "gen_ai.agent.name": "bot"}, events=[event(scored | {CASE: 7}), event(scored)]),
        span(events=[event(scored, time_unix_nano=1500), event(scored, name="exception")]),
    ]
    batch = read(traces(*spans, resource=resource)).batch
    assert batch.results.select(["run_id", "case_id", "agent", "version", "time_ns"]).to_pydict() == {
        "run_id": ["resource"] * 3,
        "case_id": ["7", "span", "resource"],
        "agent": ["bot", "bot", "svc"],
        "version": ["3"] * 3,
        "time_ns": [2000, 2000, 1500],
    }
    assert set(batch.results["source"].to_pylist()) == {"span_event"}
    assert set(batch.results["span_id"].to_pylist()) == {SPAN_ID.hex()}
    assert [e["name"] for e in json.loads(batch.spans["events"][1].as_py())] == [EVENT, "exception"]
    from_logs = read(
        logs(result({RUN: "own"}), result({RUN: ""}), resource=resource | {"gen_ai.agent.name": "a"})
    )
    assert from_logs.batch.results.select(["run_id", "agent"]).to_pydict() == {
        "run_id": ["own", "resource"],
        "agent": ["a", "a"],
    }


def test_records_name_their_resource_and_scope(read):
    export = logs(result(), resource={"service.name": "a"}, scope={"name": "harness", "version": "2"})
    export.MergeFrom(logs(resource={"service.name": "unused"}))
    export.MergeFrom(logs(result(), resource={"service.name": "b"}))
    batch = read(export).batch
    assert batch.results.select(["origin", "agent"]).to_pydict() == {"origin": [0, 1], "agent": ["a", "b"]}
    assert batch.origins.to_pydict() == {
        "origin": [0, 1],
        "service_name": ["a", "b"],
        "resource_attributes": ['{"service.name":"a"}', '{"service.name":"b"}'],
        "scope_name": ["harness", None],
        "scope_version": ["2", None],
    }


@pytest.mark.parametrize(
    "key", [RUN, CASE, NAME, "gen_ai.agent.name", "gen_ai.agent.version", "signaldb.eval.set"]
)
def test_identity_past_256_bytes_rejects_that_record_alone(read, key):
    export = read(logs(result({key: "é" * 128}), result({key: "é" * 128 + "x"})))
    assert (export.batch.results.num_rows, export.rejected) == (1, 1)
    assert reasons(export) == {"identity_too_long": 1}


def test_a_refused_span_event_leaves_its_span_stored(read):
    export = read(traces(span(events=[event({NAME: "Tone", SCORE: 1})]), resource={RUN: "x" * 257}))
    assert (export.batch.spans.num_rows, export.batch.results.num_rows, export.rejected) == (1, 0, 0)
    assert reasons(export) == {"identity_too_long": 1}


def test_a_long_value_is_cut_marked_and_reported(read):
    limit = MAX_VALUE_BYTES
    export = read(
        logs(result({EXPLANATION: "x" * limit}), result({EXPLANATION: "😀" * limit, "k": "y" * (limit + 1)}))
    )
    whole, shortened = export.batch.results.to_pylist()
    assert whole["explanation"] == "x" * limit
    assert set(shortened["explanation"].removesuffix(CUT_MARK)) == {"😀"}
    assert limit - 4 < len(shortened["explanation"].encode()) <= limit
    assert json.loads(shortened["attributes"])["k"].endswith("y" + CUT_MARK)
    assert (export.rejected, reasons(export)) == (0, {"value_cut": 2})


def test_nul_is_replaced_wherever_it_stands(read):
    sent = {EXPLANATION: "a\0b", "k\0": ["\0", {"\0": "\\u0000"}]}
    row = only(read(logs(result(sent))).batch.results)
    assert row["explanation"] == "a\ufffdb"
    assert json.loads(row["attributes"]) == {"k\ufffd": ["\ufffd", {"\ufffd": "\\u0000"}]}


def test_a_missing_time_is_the_observed_time_then_the_arrival(read):
    times = [{"time_unix_nano": 2**63 - 1}, {"observed_time_unix_nano": 7}, {}, {"time_unix_nano": 2**63}]
    export = read(logs(*(result(**fields) for fields in times)))
    assert export.batch.results["time_ns"].to_pylist() == [2**63 - 1, 7, ARRIVED_NS]
    assert (export.rejected, reasons(export)) == (1, {"invalid_time": 1})


@pytest.mark.parametrize("trace_id", [b"", bytes(16), b"short"])
def test_a_bad_trace_id_unlinks_a_result_and_rejects_a_span(read, trace_id):
    row = only(read(logs(result(trace_id=trace_id, span_id=SPAN_ID))).batch.results)
    assert not {"trace_id", "span_id"} & row.keys()
    export = read(traces(span(trace_id=trace_id), span(parent_span_id=bytes(8))))
    assert "parent_span_id" not in only(export.batch.spans)
    assert (export.rejected, reasons(export)["invalid_trace_id"]) == (1, 1)


def test_a_span_keeps_its_attributes_and_copies_those_that_figures_need(read):
    sent = {
        "gen_ai.operation.name": "chat", "gen_ai.system": "openai", "gen_ai.request.model": "m",
        "gen_ai.response.model": "m-1", "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.completion_tokens": 20.0,
    }  # fmt: skip
    row = only(read(traces(span(sent, kind=3, flags=0x301, status={"code": 2, "message": "no"}))).batch.spans)
    assert json.loads(row.pop("attributes")) == sent
    assert row == {
        "trace_id": TRACE_ID.hex(), "span_id": SPAN_ID.hex(), "name": "step",
        "start_ns": 1000, "end_ns": 2000,
        "status_code": 2, "status_message": "no", "operation": "chat", "provider": "openai", "model": "m-1",
        "tokens_in": 100, "tokens_out": 20, "cache_read_tokens": 0, "origin": 0, "kind": 3, "trace_flags": 1,
        "claims": '{"remote":true}',
    }  # fmt: skip


def test_a_value_nested_too_deep_rejects_that_record_alone(read):
    def nested(depth):
        return {"k": nested(depth - 1)} if depth else 1

    export = read(logs(result({"k": nested(24)}), result({"k": nested(25)})))
    assert json.loads(only(export.batch.results)["attributes"]) == {"k": nested(24)}
    assert (export.rejected, reasons(export)) == (1, {"too_deep": 1})


def test_the_ingest_id_follows_the_bytes_the_signal_and_the_dataset():
    body = logs().SerializeToString()
    ids = [
        otlp.read(sent, signal, dataset_key=dataset_key).batch.ingest_id
        for sent in (body, body * 2)
        for signal in ("logs", "traces")
        for dataset_key in ((1, 11), (11, 1), (1, 1))
    ]
    assert len(set(ids)) == 12
    assert otlp.read(body, dataset_key=(1, 11)).batch.ingest_id == ids[0]


def test_the_ingest_id_is_the_same_in_every_release():
    assert otlp.read(b"\x0a\x00", dataset_key=(1, 11)).batch.ingest_id == "f5b67b42f07002491d0f2a3dc4d8b1c2"
