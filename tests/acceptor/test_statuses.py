"""Each answer that an exporter can get from the real server, on both transports."""

import gzip
import zlib

import grpc
import httpx
import pytest
import zstandard
from google.protobuf.json_format import MessageToJson
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client import REGISTRY

from signaldb_core.models.accounts import TenantChange
from support.otlp import CASE, JSON, NAME, RUN, SCORE, as_json, call, event, logs, post, result, span, traces
from support.tenant import Tenant

BODY = logs(*(result({RUN: "r", CASE: n}) for n in range(30))).SerializeToString()
SPANS = traces(span(events=[event({NAME: "Tone", SCORE: 1, RUN: "r"})])).SerializeToString()
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}
Code = grpc.StatusCode


@pytest.fixture
def engine():
    return "duckdb"


def stored(tenant):
    tenant.settle()
    return sum(run["results"] for run in tenant.get("/evals/runs", **{"from": "0"})["runs"])


def noted(tenant):
    # Nobody waits for a refusal's note. The log keeps its order, so a later export's answer vouches for it.
    post(tenant.server, logs(result()).SerializeToString(), tenant.headers)
    tenant.settle()
    return {r["reason"]: r["count"] for r in tenant.get("/ingest-health")["rejections"]}


def refusal(*args, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*args, **options)
    return raised.value


@pytest.mark.parametrize("body", [b"", BODY], ids=["empty", "results"])
def test_success_is_an_empty_answer_in_the_requests_encoding(tenant, body):
    answer = post(tenant.server, body, tenant.headers)
    assert (answer.status_code, answer.headers["content-type"], answer.content) == (
        200,
        "application/x-protobuf",
        b"",
    )
    assert call(tenant.server, body, tenant.headers) == b""
    answer = post(tenant.server, b"{}", {"Content-Type": "Application/JSON; charset=utf-8"} | tenant.headers)
    assert (answer.status_code, answer.headers["content-type"], answer.json()) == (
        200,
        "application/json",
        {},
    )
    assert stored(tenant) == (30 if body else 0)


def test_the_same_bytes_from_two_tenants_are_stored_for_each(service, tenant):
    other = Tenant(service)
    with other.http:
        for sender in (tenant, other):
            call(service, BODY, sender.headers)
        assert (stored(tenant), stored(other)) == (30, 30)


def test_an_invalid_record_is_refused_alone_and_noted(tenant):
    def counted():
        labels = {"signal": "logs", "reason": "identity_too_long"}
        return REGISTRY.get_sample_value("signaldb_otlp_rejected_records_total", labels) or 0

    export, before = logs(result({RUN: "r"}), result({RUN: "r", CASE: "x" * 300})), counted()
    answer = ExportLogsServiceResponse.FromString(
        call(tenant.server, export.SerializeToString(), tenant.headers)
    )
    assert answer.partial_success.rejected_log_records == 1
    assert "case_id 'xxx" in answer.partial_success.error_message
    assert counted() == before + 1
    answer = post(tenant.server, as_json(traces(span(span_id=b""))), JSON | tenant.headers, "traces")
    assert (answer.status_code, answer.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")
    assert (stored(tenant), noted(tenant)) == (2, {"identity_too_long": 1, "invalid_span_id": 1})
    assert tenant.get("/evals/run", id="r")["errors"] == 1  # What stands in for the refused result.


def test_metrics_are_rejected_by_partial_success(tenant):
    metrics = [{"sum": {"data_points": [{}, {}]}}, {"exponential_histogram": {"data_points": [{"count": 1}]}}]
    export = metrics_service_pb2.ExportMetricsServiceRequest(
        resource_metrics=[{"scope_metrics": [{"metrics": metrics}]}]
    )
    answer = call(tenant.server, export.SerializeToString(), tenant.headers, "metrics")
    partial = metrics_service_pb2.ExportMetricsServiceResponse.FromString(answer).partial_success
    assert partial.rejected_data_points == 3
    assert "not metrics" in partial.error_message
    answer = post(tenant.server, MessageToJson(export), JSON | tenant.headers, "metrics")
    assert answer.json()["partialSuccess"]["rejectedDataPoints"] == "3"


@pytest.mark.parametrize(("signal", "body"), [("logs", BODY), ("traces", SPANS)], ids=["logs", "traces"])
def test_a_caller_without_the_right_stores_nothing(service, tenant, signal, body):
    other = Tenant(service)
    service.store.accounts.create_dataset(tenant.id, "staging")
    other_scope = "traces:write" if signal == "logs" else "logs:write"
    confined = tenant.new_key(f"{signal}:write", dataset_ids=["staging"])
    for headers, status, code in [
        ({}, 401, Code.UNAUTHENTICATED),
        ({"Authorization": "Bearer wrong"}, 401, Code.UNAUTHENTICATED),
        ({"Authorization": f"Basic {tenant.key}"}, 400, Code.INVALID_ARGUMENT),
        (tenant.headers | {"X-Tenant-ID": other.id}, 403, Code.PERMISSION_DENIED),
        (tenant.headers | {"X-Dataset-ID": "nowhere"}, 403, Code.PERMISSION_DENIED),
        ({"Authorization": f"Bearer {confined}", "X-Dataset-ID": "default"}, 403, Code.PERMISSION_DENIED),
        (
            {"Authorization": f"Bearer {tenant.new_key(other_scope, 'evals:write')}"},
            403,
            Code.PERMISSION_DENIED,
        ),
    ]:
        answer = post(service, body, headers, signal)
        assert (answer.status_code, Status.FromString(answer.content).code) == (status, code.value[0])
        assert refusal(service, body, headers, signal).code() == code
    with other.http:
        assert (stored(tenant), stored(other)) == (0, 0)
    answer = call(service, body, tenant.headers | {"X-Tenant-ID": tenant.id}, signal)
    assert not ExportTraceServiceResponse.FromString(answer).HasField("partial_success")
    assert stored(tenant) > 0


def test_an_undecodable_body_is_400_with_a_status_and_is_noted_once_in_a_while(tenant):
    answer = post(tenant.server, b"{", JSON | tenant.headers)
    assert (answer.status_code, answer.json()["code"]) == (400, 3)
    assert "not JSON" in answer.json()["message"]
    assert post(tenant.server, BODY[:-1], tenant.headers).status_code == 400
    assert refusal(tenant.server, BODY[:-1], tenant.headers).code() == Code.INVALID_ARGUMENT
    assert (stored(tenant), noted(tenant)) == (0, {"bad_data": 1})


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_a_compressed_body_is_stored_whole_or_not_at_all(tenant, encoding):
    headers, packed = tenant.headers | {"Content-Encoding": encoding}, COMPRESSORS[encoding](BODY)
    for damaged in (packed[:-3], packed + b"junk", BODY):
        answer = post(tenant.server, damaged, headers)
        assert answer.status_code == 400
        assert f"not valid {encoding}" in Status.FromString(answer.content).message
    assert stored(tenant) == 0
    assert post(tenant.server, packed, headers).status_code == 200
    call(tenant.server, BODY, tenant.headers, compression=grpc.Compression.Deflate)
    assert stored(tenant) == 30


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_every_frame_of_a_stream_is_read(tenant, encoding):
    frames = COMPRESSORS[encoding](BODY) * 2
    post(tenant.server, frames, tenant.headers | {"Content-Encoding": encoding})
    assert stored(tenant) == 60


def test_a_wrong_method_path_type_or_encoding_is_told_and_never_redirected(tenant):
    server = tenant.server
    for answer, status in [
        (httpx.get(f"{server.otlp_http_url}/v1/logs", verify=False), 405),
        (post(server, BODY, tenant.headers, "log"), 404),
        (post(server, BODY, tenant.headers, "logs//"), 404),
        (post(server, BODY, tenant.headers | {"Content-Type": "text/plain"}), 415),
        (post(server, BODY, tenant.headers | {"Content-Encoding": "br"}), 400),
    ]:
        assert answer.status_code == status
        assert Status.FromString(answer.content).message
    assert post(server, BODY, tenant.headers, "logs/").status_code == 200


def test_a_tenant_over_its_rate_is_told_when_to_retry(tenant):
    tenant.server.store.accounts.change_tenant(tenant.id, TenantChange(records_per_second=1))
    headers = {"Authorization": f"Bearer {tenant.new_key('logs:write')}"}
    assert post(tenant.server, BODY, headers).status_code == 200
    answer = post(tenant.server, BODY * 2, headers)
    assert (answer.status_code, answer.headers["x-ratelimit-limit"]) == (429, "1")
    assert 1 <= int(answer.headers["retry-after"]) <= 30
    error = refusal(tenant.server, BODY * 2, headers)
    assert error.code() == Code.RESOURCE_EXHAUSTED
    assert (
        RetryInfo.FromString(dict(error.trailing_metadata())["google.rpc.retryinfo-bin"]).retry_delay.seconds
        >= 1
    )
    assert stored(tenant) == 30
