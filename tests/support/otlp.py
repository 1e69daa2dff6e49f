"""OTLP exports for tests, built with the official messages and sent as exporters send them."""

import base64
import json
from pathlib import Path

import grpc
import httpx
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from signaldb_core.access import DatasetKey
from signaldb_ingest.otlp.export import read_export

SAMPLES = Path(__file__).parents[1] / "samples" / "otlp"
EVENT = "gen_ai.evaluation.result"
NAME, SCORE, LABEL = (f"gen_ai.evaluation.{key}" for key in ("name", "score.value", "score.label"))
EXPLANATION = "gen_ai.evaluation.explanation"
RUN, CASE = "signaldb.eval.run_id", "signaldb.eval.case_id"
TRACE_ID, SPAN_ID = bytes(range(0xA0, 0xB0)), bytes(range(0xF8, 0x100))
ARRIVED_NS = 1_800_000_000 * 10**9
PROTOBUF, JSON = {"Content-Type": "application/x-protobuf"}, {"Content-Type": "application/json"}
METHODS = {
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
_FIELDS = {
    str: "string_value",
    bool: "bool_value",
    int: "int_value",
    float: "double_value",
    bytes: "bytes_value",
}


def any_value(value):
    if isinstance(value, list):
        return AnyValue(array_value={"values": [any_value(item) for item in value]})
    if isinstance(value, dict):
        return AnyValue(kvlist_value={"values": pairs(value)})
    return AnyValue() if value is None else AnyValue(**{_FIELDS[type(value)]: value})


def pairs(attributes):
    """From a dict, or from a list of pairs to repeat a key."""
    items = attributes.items() if isinstance(attributes, dict) else attributes
    return [KeyValue(key=key, value=any_value(value)) for key, value in items]


def log(attributes=(), *, body=None, **fields):
    return LogRecord(attributes=pairs(attributes), body=any_value(body), **fields)


def result(attributes=None, **fields):
    """A valid result. An attribute given as `...` is left out."""
    merged = {NAME: "Correctness", SCORE: 1.0, **(attributes or {})}
    return log({k: v for k, v in merged.items() if v is not ...}, **{"event_name": EVENT, **fields})


def event(attributes, name=EVENT, **fields):
    return Span.Event(name=name, attributes=pairs(attributes), **fields)


def span(attributes=(), **fields):
    usual = {"trace_id": TRACE_ID, "span_id": SPAN_ID, "name": "step"}
    times = {"start_time_unix_nano": 1000, "end_time_unix_nano": 2000}
    return Span(attributes=pairs(attributes), **usual | times | fields)


def logs(*records, resource=(), scope=None):
    scopes = [{"scope": scope, "log_records": records}]
    return ExportLogsServiceRequest(
        resource_logs=[{"resource": {"attributes": pairs(resource)}, "scope_logs": scopes}]
    )


def traces(*spans, resource=()):
    scopes = [{"spans": spans}]
    return ExportTraceServiceRequest(
        resource_spans=[{"resource": {"attributes": pairs(resource)}, "scope_spans": scopes}]
    )


def signal_of(export):
    return "logs" if isinstance(export, ExportLogsServiceRequest) else "traces"


def as_json(export, **options):
    def hex_ids(node):
        ids = {"traceid", "spanid", "parentspanid"}
        return {
            key: base64.b64decode(value).hex() if key.replace("_", "").lower() in ids else value
            for key, value in node.items()
        }

    mapped = json.dumps(MessageToDict(export, **{"use_integers_for_enums": True, **options}))
    return json.dumps(json.loads(mapped, object_hook=hex_ids)).encode()


def framed(number, payload):
    """One length-delimited protobuf field, for bodies that the official messages cannot make."""
    size, length = len(payload), b""
    while size > 0x7F:
        length, size = length + bytes([size & 0x7F | 0x80]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def envelope(*records):
    return framed(1, framed(2, b"".join(framed(2, record) for record in records)))


def read(body, signal="logs", is_json=False, dataset_key=(1, 1)):
    if not isinstance(body, bytes):
        body, signal = as_json(body) if is_json else body.SerializeToString(), signal_of(body)
    return read_export(
        body, signal=signal, is_json=is_json, dataset_key=DatasetKey(*dataset_key), arrived_ns=ARRIVED_NS
    )


def reasons(export):
    return {rejection.reason: rejection.count for rejection in export.batch.rejections}


def post(server, body, headers, signal="logs"):
    # Certificates are slow to load, and no test server here uses them.
    url = f"{server.otlp_http_url}/v1/{signal}"
    return httpx.post(url, content=body, headers=PROTOBUF | headers, timeout=60, verify=False)


def call(server, body, headers, signal="logs", **options):
    with grpc.insecure_channel(server.otlp_grpc_target) as channel:
        metadata = [(key.lower(), value) for key, value in headers.items()]
        return channel.unary_unary(METHODS[signal])(body, metadata=metadata, timeout=60, **options)
