"""Harnesses' captured exports, and ways to cut and send them."""

import base64
import gzip
import json
import random

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from signaldb_store.read.exported import everything
from support import otlp
from support.otlp import SAMPLES

ALL_TIME = {"from": "0", "to": "2262-01-01T00:00:00Z"}


def expected(harness):
    return json.loads((SAMPLES / harness / "expected.json").read_text(encoding="utf-8"))


def bodies(harness, part):
    """As (signal, body, is_json), in the order sent."""
    for path in sorted((SAMPLES / harness).glob(f"{part}.*")):
        body = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        yield path.name.split(".")[2], body, ".json" in path.name


def exports(harness, part, resource=()):
    """As messages, with more attributes on each resource."""

    def raw_ids(node):
        ids = ("traceId", "spanId", "parentSpanId")
        return {k: base64.b64encode(bytes.fromhex(v)).decode() if k in ids else v for k, v in node.items()}

    for signal, body, is_json in bodies(harness, part):
        kind = ExportLogsServiceRequest if signal == "logs" else ExportTraceServiceRequest
        export = (
            ParseDict(json.loads(body, object_hook=raw_ids), kind()) if is_json else kind.FromString(body)
        )
        for holder in _items(export):
            holder.resource.attributes.extend(otlp.pairs(resource))
        yield export


def _items(message):
    """An export's resources, a resource's scopes or a scope's records."""
    [field] = [field for field in message.DESCRIPTOR.fields if field.is_repeated]
    return getattr(message, field.name)


def records(export):
    return [record for holder in _items(export) for scope in _items(holder) for record in _items(scope)]


def one_by_one(exports):
    for export in exports:
        for holder in _items(export):
            for scope in _items(holder):
                for record in _items(scope):
                    single = type(export)()
                    _items(
                        _items(_items(single).add(resource=holder.resource)).add(scope=scope.scope)
                    ).append(record)
                    yield single


def span(number, parent=None, attributes=(), trace=1, **fields):
    ids = {"trace_id": trace.to_bytes(16), "span_id": number.to_bytes(8)}
    return otlp.span(attributes, parent_span_id=parent.to_bytes(8) if parent else b"", **ids, **fields)


def result(number, attributes=None, trace=1):
    """A result of the span with this number."""
    return otlp.result(attributes, trace_id=trace.to_bytes(16), span_id=number.to_bytes(8))


def post(tenant, signal, body, is_json=False):
    url = f"{tenant.server.otlp_http_url}/v1/{signal}"
    answer = tenant.http.post(url, content=body, headers=otlp.JSON if is_json else otlp.PROTOBUF)
    assert answer.status_code == 200, answer.text


def send(tenant, *exports):
    """Each export is committed before the next is sent."""
    for export in exports:
        post(tenant, otlp.signal_of(export), export.SerializeToString())
        tenant.settle()


def send_shuffled(tenant, exports, seed=0, commits=3):
    singles = list(one_by_one(exports))
    random.Random(seed).shuffle(singles)
    for start in range(commits):
        for single in singles[start::commits]:
            post(tenant, otlp.signal_of(single), single.SerializeToString())
        tenant.settle()


def runs(tenant):
    return {run["run_id"]: run for run in tenant.get("/evals/runs", **ALL_TIME)["runs"]}


def results(tenant, run_id):
    """Every stored result of a run, without the columns that it leaves empty."""
    store = tenant.server.store
    run = store.runs.get(tenant.dataset_key, run_id)
    rows = [row for part in everything(store.database, run) for row in part.to_pylist()] if run else []
    return [{name: value for name, value in row.items() if value is not None} for row in rows]


def production(tenant):
    return tenant.server.store.records.production(tenant.dataset_key, 0, 2**21).to_pylist()


def waiting(tenant):
    return tenant.get("/ingest-health")["waiting_results"]
