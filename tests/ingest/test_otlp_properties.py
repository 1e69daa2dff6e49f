"""The columnar path, the row path and JSON agree, and any bytes give a storable batch or a clear refusal."""

import json
import math
import random
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.access import SERVER, Principal
from signaldb_core.errors import BadData
from signaldb_core.records import columns
from signaldb_core.records.attributes import SPAN_COLUMNS
from signaldb_ingest import pipeline
from signaldb_ingest.codec import decode_all, encode
from signaldb_ingest.layouts import LAYOUTS
from signaldb_ingest.otlp import attributes, rows
from signaldb_ingest.otlp import export as ingest
from signaldb_ingest.otlp.fast.scan import MAX_FIELDS
from support import otlp
from support.otlp import EVENT, NAME, SAMPLES, SCORE, SPAN_ID, TRACE_ID
from support.quick_forms import examples

KEYS = [
    *attributes.RESULT_COLUMNS,
    *SPAN_COLUMNS,
    *attributes.SERVICE,
    "event.name",
    "test.case.id",
    "",
    'k"é',
]
VALUES = [
    *(
        "",
        "a",
        "größe 😀",
        'q"\\\n\x01',
        "PASS",
        "no",
        "Lower",
        "0.5",
        "7",
        "N/A",
        "x" * 256,
        "é" * 129,
        EVENT,
    ),
    *(
        None,
        True,
        False,
        0,
        1,
        -1,
        10**12 + 1,
        2**53 + 1,
        -(2**63),
        0.0,
        0.5,
        3.0,
        -2.5,
        1e300,
        math.nan,
        math.inf,
    ),
    *(b"", b"\x00\xff", [], {}, [1, "a", None], {"k": [0.5, {"j": b"x"}]}),
]
TIMES = [0, 0, 5, 7, 7, 2**63 - 1]


def some_export(rng, signal):
    """Mostly ordinary records, since one NUL sends its whole piece down the row path."""

    def rarely(odd, usual):
        return rng.choice(odd if rng.random() < 0.04 else usual)

    def value():
        return "a\0" if rng.random() < 0.002 else rng.choice(VALUES)

    def pairs():
        return [(rng.choice(KEYS), value()) for _ in range(rng.choice([0, 1, 1, 2, 5]))]

    def scored():
        return [(NAME, "Tone"), (SCORE, rng.choice([0, 0.25, True]))][: rarely([0, 1], [2])] + pairs()

    def common():
        return {
            "trace_id": rarely([b"", bytes(16), b"abc"], [TRACE_ID, rng.randbytes(16)]),
            "span_id": rarely([b"", bytes(8), b"abc"], [SPAN_ID, rng.randbytes(8)]),
            "flags": rng.choice([0, 1, 256, 512, 2**32 - 1]),
        }

    def log():
        return otlp.log(
            scored(),
            body=rarely(VALUES, [None, "", "text"]),
            event_name=rng.choice([EVENT, EVENT, EVENT, "", "other"]),
            time_unix_nano=rarely([2**63], TIMES),
            observed_time_unix_nano=rarely([2**64 - 1], TIMES),
            severity_number=rng.choice([0, 9, -1]),
            severity_text=rng.choice(["", "INFO"]),
            **common(),
        )

    def span():
        return otlp.span(
            pairs(),
            name=rng.choice(["", "chat"]),
            parent_span_id=rarely([bytes(8), b"abc"], [b"", SPAN_ID]),
            start_time_unix_nano=rarely([2**63], TIMES),
            end_time_unix_nano=rarely([2**63], TIMES),
            kind=rng.choice([0, 3]),
            trace_state=rng.choice(["", "a=b"]),
            status=rng.choice([None, {}, {"code": 2, "message": "no"}]),
            events=[otlp.event(scored()) for _ in range(rng.choice([0, 0, 0, 2]))],
            links=rarely([[{"trace_id": TRACE_ID}]], [[]]),
            **common(),
        )

    wrap, record = (otlp.logs, log) if signal == "logs" else (otlp.traces, span)
    export = wrap()
    for _ in range(rng.randint(1, 3)):
        export.MergeFrom(wrap(*(record() for _ in range(rng.randint(0, 12))), resource=pairs()))
    return export


def read(body, signal, min_columnar):
    with mock.patch.object(ingest, "MIN_COLUMNAR_RECORDS", min_columnar):
        return otlp.read(body, signal)


def assert_storable(batch):
    schemas = {
        "origins": columns.ORIGINS,
        "results": columns.SENT_RESULTS,
        "logs": columns.LOGS,
        "spans": columns.SPANS,
    }
    for name, schema in schemas.items():
        table = getattr(batch, name)
        table.validate(full=True)
        for field, column in zip(table.schema, table.columns, strict=True):
            assert field == schema.field(field.name)
            values = column.drop_null().to_pylist()
            assert values
            if field.type == pa.float64():
                assert all(map(math.isfinite, values))
            elif field.name.endswith(("attributes", "events", "links")):
                assert "\\x00" not in repr([json.loads(v, parse_constant=pytest.fail) for v in values])
            elif field.type == pa.string():
                assert "\0" not in "".join(values)
            elif field.name.endswith("_ns"):
                assert min(values) > 0
    assert all("\0" not in r.detail and r.detail.encode() for r in batch.rejections)


@pytest.mark.lengthy
@pytest.mark.parametrize("signal", ["logs", "traces"])
@settings(max_examples=examples(120))
@given(seed=st.integers(0, 2**32))
def test_every_path_gives_the_same_batch(signal, seed):
    export = some_export(random.Random(seed), signal)
    by_rows = read(export, signal, math.inf)
    assert read(export, signal, 1) == by_rows
    from_json = otlp.read(export, is_json=True)
    assert replace(from_json.batch, ingest_id=by_rows.batch.ingest_id) == by_rows.batch
    assert_storable(by_rows.batch)


def varint(number, padding=0):
    digits = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)] + [0] * padding
    return bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])


def oddly_written(message, rng):
    """Now and then in a form that protobuf allows and exporters do not write, or with damage."""

    def rarely():
        return rng.random() < 0.004

    def delimited(number, content):
        return varint(number << 3 | 2, rarely()) + varint(len(content), rarely()) + content

    parts = []
    for field, value in message.ListFields():
        if field.message_type:
            items = value if field.is_repeated else [value]
            parts += [delimited(field.number, oddly_written(item, rng)) for item in items]
        elif isinstance(value, str) and rarely():
            parts.append(delimited(field.number, b"x" * rng.choice([127, 128, 16_370, 16_383, 16_384])))
        else:
            parts.append(type(message)(**{field.name: value}).SerializeToString())
    if rarely():
        parts += rng.choices(parts or [b""], k=rng.choice([1, 1, 200]))
    if rarely():
        number, kind = rng.choice([*range(18), 300]), rng.randrange(8)
        parts.append(varint(number << 3 | kind) + rng.choice([b"", b"\0", b"\x01a", bytes(4), b"\x07" * 8]))
    if rarely():
        rng.shuffle(parts)
    data = bytearray(b"".join(parts))
    if data and rarely():
        at = rng.randrange(len(data))
        data[at : rng.choice([at, at + 1, None])] = rng.randbytes(rng.randint(0, 1))
    return bytes(data)


@pytest.mark.lengthy
@pytest.mark.parametrize("signal", ["logs", "traces"])
@settings(max_examples=examples(120))
@given(seed=st.integers(0, 2**32))
def test_both_paths_read_odd_and_damaged_bytes_alike(signal, seed):
    rng = random.Random(seed)
    export = some_export(rng, signal)
    if signal == "logs":
        records = [r for resource in export.resource_logs for r in resource.scope_logs[0].log_records]
    else:
        records = [r for resource in export.resource_spans for r in resource.scope_spans[0].spans]
    body = otlp.envelope(*(oddly_written(record, rng) for record in records))
    assert read(body, signal, 1) == read(body, signal, math.inf)


@settings(max_examples=examples(60))
@given(seed=st.integers(0, 2**32))
def test_small_exports_come_out_of_the_log_as_any_other_does_whatever_lies_beside_them(seed):
    rng, wanted, payloads = random.Random(seed), [], []
    for signal in rng.choices(["logs", "traces"], k=4):
        body = some_export(rng, signal).SerializeToString()
        whole = otlp.read(body, signal)
        batch = whole.batch
        principal = Principal(
            actor=SERVER, dataset_key=batch.dataset_key, tenant_id="t", dataset_id="d", scopes=frozenset()
        )
        export = pipeline.Export(principal=principal, signal=signal, body=body, arrived_ns=batch.arrived_ns)
        with mock.patch.object(pipeline, "SMALL_EXPORT_BYTES", len(body)):
            small = pipeline.prepare_export(export, len(body))
        assert (small.counts, small.rejected) == (batch.counts, whole.rejected)
        assert b'"tables":{}' in small.payload
        wanted.append(batch)
        payloads.append(rng.choice([small.payload, small.payload, encode(batch)]))

    def completed(batch):
        tables = {name: columns.complete(getattr(batch, name), each.schema) for name, each in LAYOUTS.items()}
        return replace(batch, **tables)

    assert list(map(completed, decode_all(payloads))) == list(map(completed, wanted))


def test_a_record_with_more_fields_than_the_columnar_path_takes_keeps_them_all():
    counts = range(MAX_FIELDS - 6, MAX_FIELDS + 2)
    export = otlp.logs(*(otlp.result({f"k{n}": n for n in range(count)}) for count in counts))
    kept = read(export, "logs", 1).batch.results["attributes"].to_pylist()
    assert [len(json.loads(each)) for each in kept] == list(counts)


def test_ordinary_records_never_become_rows():
    bodies = {
        signal: (SAMPLES / "otel-python-http" / name).read_bytes() * 8
        for signal, name in (("logs", "baseline.01.logs.pb"), ("traces", "baseline.02.traces.pb"))
    }
    with mock.patch.object(rows.RowBuilder, "add", side_effect=AssertionError):
        assert otlp.read(bodies["logs"]).batch.results.num_rows == 96
        assert otlp.read(bodies["traces"], "traces").batch.spans.num_rows > 96


@pytest.mark.parametrize(
    "name",
    [
        "otel-python-http/edge.01.logs.pb",
        "otel-python-http/candidate.01.logs.pb",
        "otel-python-span-events/candidate.01.traces.pb",
        "otel-js/edge.01.logs.json",
        "otel-js/baseline.02.traces.json",
    ],
)
@settings(max_examples=examples(40))
@given(seed=st.integers(0, 2**32))
def test_any_damage_gives_a_storable_batch_or_a_clear_refusal(name, seed):
    rng, body = random.Random(seed), bytearray((SAMPLES / name).read_bytes())
    for _ in range(rng.randint(1, 4)):
        body[rng.randrange(len(body))] = rng.choice([0, 0xFF, ord("9"), rng.randrange(256)])
    with suppress(BadData), mock.patch.object(ingest, "MIN_COLUMNAR_RECORDS", 1):
        assert_storable(otlp.read(bytes(body), name.split(".")[2], name.endswith(".json")).batch)
