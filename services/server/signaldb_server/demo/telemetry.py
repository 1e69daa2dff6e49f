"""The OpenTelemetry SDK and its OTLP exporters, set up so that no record can be dropped unseen."""

import random
from collections.abc import Mapping

from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import (
    InMemoryLogRecordExporter,
    LogRecordExportResult,
    SimpleLogRecordProcessor,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import set_span_in_context

from signaldb_core import semconv
from signaldb_core.errors import BadData, Unavailable
from signaldb_server.demo.evaluators import Judgement
from signaldb_server.demo.tracing import AGENT

_SCOPE = "signaldb.demo"
_EXPORT_SECONDS = 60


class _SeededIds(IdGenerator):
    def __init__(self, seed: str) -> None:
        self._dice = random.Random(seed)

    def generate_span_id(self) -> int:
        return self._dice.randrange(1, 2**64)

    def generate_trace_id(self) -> int:
        return self._dice.randrange(1, 2**128)


class Telemetry:
    """Gathers the spans and results of one version of the agent, to be sent together.

    The SDK's batch processors drop what overflows their queue and hide a refused export, so the
    exporters are called directly.
    """

    def __init__(self, version: str, seed: str) -> None:
        resource = Resource({"service.name": AGENT, "service.version": version})
        self._spans, self._crashes = InMemorySpanExporter(), 0
        self._results = InMemoryLogRecordExporter()
        traces = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=_SeededIds(seed))
        traces.add_span_processor(SimpleSpanProcessor(self._spans))
        logs = LoggerProvider(resource, shutdown_on_exit=False)
        logs.add_log_record_processor(SimpleLogRecordProcessor(self._results))
        self.tracer, self._logger = traces.get_tracer(_SCOPE), logs.get_logger(_SCOPE)

    def record(self, judgement: Judgement, time_ns: int, identity: Mapping[str, str | int]) -> None:
        attributes = {
            semconv.EVALUATION_NAME: judgement.name,
            semconv.SCORE_VALUE: judgement.score,
            semconv.SCORE_LABEL: judgement.label,
            semconv.EVALUATION_EXPLANATION: judgement.explanation,
            "error.type": judgement.error,
            semconv.EVAL_EVALUATOR: judgement.implementation,
            **identity,
        }
        self._logger.emit(
            event_name=semconv.EVALUATION_RESULT,
            timestamp=time_ns,
            context=set_span_in_context(judgement.span),
            attributes={name: value for name, value in attributes.items() if value is not None},
        )

    def record_crash(self, error: str, time_ns: int, identity: Mapping[str, str | int]) -> None:
        attributes = {semconv.EVAL_TASK_ERROR: error, **identity}
        self._logger.emit(event_name=semconv.EVALUATION_RESULT, timestamp=time_ns, attributes=attributes)
        self._crashes += 1

    def send(self, otlp_url: str, api_key: str) -> int:
        """Export all that was gathered, and return the number of results."""
        spans, results = self._spans.get_finished_spans(), self._results.get_finished_logs()
        if not spans:
            raise BadData("the OpenTelemetry SDK recorded nothing: unset OTEL_SDK_DISABLED")
        headers = {"authorization": f"Bearer {api_key}"}
        to_traces = OTLPSpanExporter(f"{otlp_url}/v1/traces", headers=headers, timeout=_EXPORT_SECONDS)
        to_logs = OTLPLogExporter(f"{otlp_url}/v1/logs", headers=headers, timeout=_EXPORT_SECONDS)
        try:
            if (
                to_traces.export(spans) is not SpanExportResult.SUCCESS
                or to_logs.export(results) is not LogRecordExportResult.SUCCESS
            ):
                raise Unavailable(f"{otlp_url} did not accept the demo's spans and results")
        finally:
            to_traces.shutdown()  # type: ignore[no-untyped-call]
            to_logs.shutdown()
        return len(results) - self._crashes
