"""A production agent on the real OpenTelemetry SDK, and its traces as stored rows."""

import json
import time
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

OPERATION, INPUT, OUTPUT = "gen_ai.operation.name", "gen_ai.input.messages", "gen_ai.output.messages"


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def exporting(otlp_url, key, **resource):
    provider = TracerProvider(resource=Resource({"service.name": "shop", "service.version": "7", **resource}))
    exporter = OTLPSpanExporter(f"{otlp_url}/v1/traces", headers={"Authorization": f"Bearer {key}"})
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


@contextmanager
def agent(otlp_url, key, **resource):
    """Gives a function that answers one question, and returns the trace's id. All is sent by the end."""
    provider = exporting(otlp_url, key, **resource)
    tracer = provider.get_tracer("shop")

    def answer(output, *, start_time=None):
        said = {OPERATION: "invoke_agent", INPUT: messages("user", "Where is it?")}
        said[OUTPUT] = messages("assistant", output)
        tool = {
            OPERATION: "execute_tool",
            "gen_ai.tool.name": "track",
            "gen_ai.tool.call.arguments": '{"id":4}',
        }
        with (
            tracer.start_as_current_span("POST /chat", start_time=start_time) as root,
            tracer.start_as_current_span("invoke_agent", attributes=said, start_time=start_time),
        ):
            tracer.start_span("execute_tool track", attributes=tool, start_time=start_time).end()
        return f"{root.get_span_context().trace_id:032x}"

    try:
        yield answer
    finally:
        provider.shutdown()


def span_row(number, output="Tomorrow.", *, operation="invoke_agent", span=1, parent=None, **columns):
    """For `Tenant.put`: a span of the trace with this number."""
    said = {INPUT: messages("user", "When?")} | (
        {} if output is None else {OUTPUT: messages("assistant", output)}
    )
    return {
        "trace_id": trace_id(number),
        "span_id": f"{span:016x}",
        "parent_span_id": parent and f"{parent:016x}",
        "operation": operation,
        "attributes": json.dumps(said),
        "start_ns": time.time_ns() - 10**9 + span,
        **columns,
    }


def trace_id(number):
    return f"{number:032x}"
