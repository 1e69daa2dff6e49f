"""Damaged and oversized protobuf, and the limits on counts."""

import json

import pytest

from signaldb_core.errors import BadData, TooLarge
from signaldb_ingest import limits
from support.otlp import EXPLANATION, RUN, envelope, framed, logs, read, reasons, result

GOOD = result().SerializeToString()


@pytest.mark.parametrize("neighbours", [1, 50])
def test_text_that_is_not_utf8_is_mended(neighbours):
    bad = result({EXPLANATION: "cut ???"}).SerializeToString().replace(b"???", b"\xed\xa0\xbd")
    results = read(envelope(bad, *[GOOD] * neighbours)).batch.results
    assert results["explanation"].to_pylist() == ["cut " + "\ufffd" * 3] + [None] * neighbours


@pytest.mark.parametrize(
    "damaged",
    [GOOD[:-1], b"\x32" + b"\xff" * 9 + b"\x01", b"\x7b" * 100_000],
    ids=["short", "length", "groups"],
)
def test_a_damaged_record_is_rejected_alone(damaged):
    export = read(envelope(*[GOOD] * 50, damaged))
    assert (export.batch.results.num_rows, export.rejected, reasons(export)) == (50, 1, {"undecodable": 1})


def test_a_body_cut_short_anywhere_is_refused():
    body = envelope(GOOD, GOOD)
    for size in range(1, len(body)):
        with pytest.raises(BadData, match="cut short"):
            read(body[:size])


def test_json_sent_as_protobuf_is_refused_with_a_hint():
    with pytest.raises(BadData, match="application/json"):
        read(b'{"resourceLogs": []}')


def test_an_export_holds_100_000_records_and_no_more():
    assert read(envelope(*[b""] * 100_000)).batch.logs.num_rows == 100_000
    with pytest.raises(TooLarge, match="100,000 records"):
        read(framed(1, framed(2, b"\x12\x00" * 100_001)))


def test_a_large_export_keeps_its_order_across_pieces():
    scores = [n if n % 1000 else str(n) for n in range(5000)]
    export = logs(*(result({"gen_ai.evaluation.score.value": score}) for score in scores))
    assert read(export).batch.results["score"].to_pylist() == list(range(5000))


@pytest.mark.lengthy
def test_floods_of_tiny_things_are_refused_before_they_are_parsed():
    with pytest.raises(TooLarge, match="resources"):
        read(b"\x0a\x00" * 1_000_000)
    with pytest.raises(TooLarge, match="values"):
        read(envelope(*[b"\x32\x00" * 30_000] * 70))
    with pytest.raises(TooLarge, match="JSON objects"):
        read(b'{"resourceLogs":[' + b"{}," * 1_000_001, is_json=True)
    with pytest.raises(TooLarge, match="values"):
        read(b'{"resourceLogs":[' + b"0," * 2_000_001, is_json=True)
    export = read(envelope(GOOD, b"\x32\x00" * 1_000_000))
    assert (export.batch.results.num_rows, reasons(export)) == (1, {"record_too_large": 1})


def test_commas_inside_text_are_not_counted_as_values():
    record = {"body": {"stringValue": '\\",' + "," * 800_000 + "\\"}}
    body = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [record] * 3}]}]})
    assert read(body.encode(), is_json=True).batch.logs.num_rows == 3


@pytest.mark.parametrize(("character", "mebibytes"), [("x", 17), ("\x01", 3)])
def test_a_record_with_too_much_text_once_escaped_is_rejected_alone(character, mebibytes):
    export = read(logs(result(), result({str(n): character * (1 << 20) for n in range(mebibytes)})))
    assert (export.batch.results.num_rows, reasons(export)) == (1, {"record_too_large": 1})


def test_a_refused_resource_rejects_only_its_own_records():
    deep = b""
    for _ in range(200):
        deep = framed(5, framed(1, deep))
    resource = framed(1, framed(1, framed(2, deep))) + framed(2, framed(2, GOOD) * 3)
    export = read(framed(1, resource) + envelope(GOOD))
    assert (export.batch.results.num_rows, export.rejected) == (1, 3)


def test_a_resources_long_identity_is_not_copied_to_each_result():
    # Copied, it would overflow an Arrow column's 2 GiB.
    export = read(logs(*[result()] * 2048, resource={"service.version": "x" * (1 << 20)}))
    assert (export.rejected, reasons(export)) == (2048, {"identity_too_long": 2048})


def test_inherited_identity_cannot_multiply_an_export_without_bound(monkeypatch):
    monkeypatch.setattr(limits, "MAX_GROWTH_BYTES", 100_000)
    with pytest.raises(TooLarge, match="once decoded"):
        read(logs(*[result()] * 1000, resource={RUN: "x" * 256}))
