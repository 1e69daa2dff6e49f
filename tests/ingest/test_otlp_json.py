"""OTLP/JSON as exporters really write it."""

import base64
import json
from pathlib import Path

import pytest

from signaldb_core.errors import BadData
from support import otlp
from support.otlp import EVENT, NAME, SCORE, SPAN_ID, TRACE_ID, as_json, event, reasons, span, traces

EXAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "public" / "otlp-examples"


def read(*records):
    body = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]})
    return otlp.read(body.encode(), is_json=True)


def result(score=None, **fields):
    attributes = [
        {"key": NAME, "value": {"stringValue": "Tone"}},
        {"key": SCORE, "value": score or {"intValue": 1}},
    ]
    return {"eventName": EVENT, "attributes": attributes, **fields}


@pytest.mark.parametrize(
    "write",
    [
        bytes.hex,
        lambda raw: raw.hex().upper(),
        lambda raw: base64.b64encode(raw).decode(),
        lambda raw: base64.urlsafe_b64encode(raw).decode().rstrip("="),
    ],
)
def test_ids_are_hex_in_either_case_or_base64(write):
    [row] = read(result(traceId=write(TRACE_ID), spanId=write(SPAN_ID))).batch.results.to_pylist()
    assert (row["trace_id"], row["span_id"]) == (TRACE_ID.hex(), SPAN_ID.hex())


@pytest.mark.parametrize("trace_id", ["z" * 32, "ab" * 15, "ab " * 10 + "ab", "é" * 24, 12, [0] * 32])
def test_an_unreadable_id_leaves_the_score_unlinked_and_says_so(trace_id):
    export = read(result(traceId=trace_id))
    assert "trace_id" not in export.batch.results.column_names
    assert (export.batch.results.num_rows, reasons(export)) == (1, {"malformed_id": 1})


@pytest.mark.parametrize("time", [1798218244896000001, "1798218244896000001"])
def test_times_never_pass_through_a_float(time):
    assert read(result(timeUnixNano=time)).batch.results["time_ns"].to_pylist() == [1798218244896000001]


@pytest.mark.parametrize(
    ("value", "score"),
    [
        ({"intValue": "3"}, 3.0),
        ({"intValue": 1e21}, 1e21),
        ({"intValue": 10**30}, 1e30),
        ({"doubleValue": "0.5"}, 0.5),
        ({"stringValue": None, "double_value": 1}, 1.0),
        ({"intValue": 10**400}, None),
        ({"doubleValue": None}, None),
        ({"doubleValue": "NaN"}, None),
        ({"doubleValue": "-Infinity"}, None),
    ],
)
def test_numbers_are_read_however_they_are_written(value, score):
    [row] = read(result(value)).batch.results.to_pylist()
    assert (row.get("score"), row.get("error")) == (score, None if score else "invalid_score")


def test_snake_case_keys_and_enum_names_read_the_same():
    links = [{"trace_id": TRACE_ID, "span_id": SPAN_ID}]
    export = traces(
        span(
            {"a": [{"b": 1}]}, kind=2, status={"code": 2}, links=links, events=[event({NAME: "n", SCORE: 1})]
        )
    )
    body = as_json(export, use_integers_for_enums=False, preserving_proto_field_name=True)
    assert b"SPAN_KIND_SERVER" in body and b"scope_spans" in body
    got, wanted = otlp.read(b"\xef\xbb\xbf" + body, "traces", is_json=True).batch, otlp.read(export).batch
    assert (got.spans, got.results) == (wanted.spans, wanted.results)


def test_half_an_emoji_is_replaced_and_unknown_keys_are_ignored():
    export = read(result(body={"stringValue": "cut \ud83d, whole 😀"}, future={"x": 1}))
    assert export.batch.results["body"].to_pylist() == ["cut \ufffd, whole 😀"]


@pytest.mark.parametrize(
    "bad",
    [
        7,
        result(timeUnixNano=-1),
        result(timeUnixNano="soon"),
        result(severityNumber=2**31),
        result(attributes={"a": 1}),
        result(attributes=[3]),
        result({"stringValue": 3}),
        result(eventName=["\ud83d"]),
    ],
)
def test_a_misshapen_record_is_rejected_alone(bad):
    export = read(result(), bad, result())
    assert (export.batch.results.num_rows, export.rejected, reasons(export)) == (2, 1, {"undecodable": 1})
    assert export.batch.rejections[0].detail.isprintable()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"resourceLogs": [', "not JSON"),
        (b"[]", "must be an object"),
        (b'{"resourceLogs": {}}', "resourceLogs must be an array"),
        (b'{"resourceLogs": [1]}', "must be an object"),
        (b'{"resourceSpans": [{}]}', "send it to /v1/traces"),
        pytest.param(b"[" * 100_000, "nested too deep", id="deep"),
    ],
)
def test_a_misshapen_body_is_refused_with_its_cause(body, cause):
    with pytest.raises(BadData, match=cause):
        otlp.read(body, is_json=True)


@pytest.mark.skipif(not EXAMPLES.exists(), reason="needs the OTLP examples")
@pytest.mark.parametrize("name", ["logs", "events", "trace"])
def test_the_protocols_own_examples_are_read_whole(name):
    body = (EXAMPLES / f"{name}.json").read_bytes()
    [resource] = next(iter(json.loads(body).values()))
    [scope] = resource.get("scopeLogs") or resource["scopeSpans"]
    [sent] = scope.get("logRecords") or scope["spans"]
    export = otlp.read(body, "traces" if name == "trace" else "logs", is_json=True)
    [row] = (export.batch.spans if name == "trace" else export.batch.logs).to_pylist()
    assert reasons(export) == {}
    assert row.get("trace_id", "") == sent.get("traceId", "").lower()
    assert list(json.loads(row["attributes"])) == [pair["key"] for pair in sent["attributes"]]
    assert export.batch.origins["scope_name"].to_pylist() == [scope["scope"]["name"]]
