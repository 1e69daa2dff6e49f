"""The real OpenTelemetry SDK against the real server."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from support.otlp import CASE, EVENT, NAME, RUN, SCORE

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "send_results.py"


@pytest.fixture
def engine():
    return "duckdb"


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_python_sdk_delivers_log_records_span_events_and_spans(
    tenant, monkeypatch, transport, compression
):
    server, package = tenant.server, f"opentelemetry.exporter.otlp.proto.{transport}"
    endpoint = server.otlp_http_url if transport == "http" else f"http://{server.otlp_grpc_target}"
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"authorization=Bearer%20{tenant.key}")
    if compression != "none":
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
    resource = Resource.create({"service.name": "triage", "service.version": "2", RUN: "live"})
    traces, logs = TracerProvider(resource=resource), LoggerProvider(resource=resource)
    traces.add_span_processor(
        BatchSpanProcessor(import_module(f"{package}.trace_exporter").OTLPSpanExporter())
    )
    logs.add_log_record_processor(
        BatchLogRecordProcessor(import_module(f"{package}.log_exporter").OTLPLogExporter())
    )
    tracer, logger = traces.get_tracer("test"), logs.get_logger("test")

    for case in range(100):
        usage = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 120}
        with tracer.start_as_current_span("invoke_agent", attributes={CASE: case, **usage}) as span:
            span.add_event(EVENT, {NAME: "Tone", SCORE: 0.75})
            logger.emit(event_name=EVENT, attributes={NAME: "Correctness", SCORE: case % 4 > 0, CASE: case})
    traces.shutdown()
    logs.shutdown()

    tenant.settle()
    run = tenant.get("/evals/run", id="live")
    assert (run["agent"], run["version"], run["cases"], run["unlinked"], run["tokens"]) == (
        "triage",
        "2",
        100,
        0,
        120,
    )
    assert [(e["name"], e["results"], e["mean"]) for e in run["evaluators"]] == [
        ("Correctness", 100, 0.75),
        ("Tone", 100, 0.75),
    ]


def test_the_sample_in_the_docs_runs(tenant):
    assert f"```python\n{EXAMPLE.read_text()}```" in (ROOT / "docs" / "sending-results.md").read_text()
    env = os.environ | tenant.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": tenant.server.otlp_http_url}
    done = subprocess.run([sys.executable, EXAMPLE], env=env, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    tenant.settle()
    run = tenant.get("/evals/run", id=done.stdout.strip())
    assert (run["set"], run["cases"], run["pass_rate"], run["unlinked"]) == ("triage-golden", 2, 0.5, 0)
    assert run["latency_ms"] is not None
