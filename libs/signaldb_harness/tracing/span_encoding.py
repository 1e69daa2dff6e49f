"""Finished spans to redacted OTLP export requests."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.sdk.trace import ReadableSpan

from signaldb_core import semconv
from signaldb_core.records.attributes import SPAN_COLUMNS
from signaldb_core.redaction.redactor import FIELD_MARK
from signaldb_harness.privacy import Privacy
from signaldb_harness.tracing.heard import USAGE_COLUMNS

_REQUEST_BYTES = 4 << 20
_IDENTITY = frozenset(
    {semconv.OPERATION_NAME, semconv.AGENT_NAME, semconv.AGENT_VERSION, "service.version"}
    | {f"signaldb.eval.{name}" for name in ("run_id", "case_id", "trial", "set")}
)


def _set_usage_apart(attributes: Iterable[KeyValue]) -> None:
    """The results file was written without it, and a server must come to the same figures."""
    for each in attributes:
        if each.key in SPAN_COLUMNS and SPAN_COLUMNS[each.key].name in USAGE_COLUMNS:
            each.key = f"signaldb.late.{each.key}"


class SpanEncoder:
    """Encodes one run's spans, and counts those that it had to leave out."""

    def __init__(self, agent: str, privacy: Privacy) -> None:
        self._agent, self._privacy = agent, privacy
        self._is_secret = lru_cache(4096)(privacy.redactor.names)
        self._name = lru_cache(4096)(privacy.text)
        self.unencodable = 0
        self.late: set[bytes] = set()  # The ids of spans that ended after their trial.

    def requests(self, spans: Sequence[ReadableSpan]) -> Iterator[bytes]:
        """Halves a batch that is too large, or holds a span that cannot be encoded."""
        try:
            request = self._redacted(encode_spans(spans)).SerializeToString()
        except (ValueError, TypeError, RecursionError):
            request = None
        if len(spans) > 1 and (request is None or len(request) > _REQUEST_BYTES):
            yield from self.requests(spans[: len(spans) // 2])
            yield from self.requests(spans[len(spans) // 2 :])
        elif request is None:
            self.unencodable += 1
        else:
            yield request

    def _redacted(self, request: ExportTraceServiceRequest) -> ExportTraceServiceRequest:
        for of_resource in request.resource_spans:
            self._attributes(of_resource.resource.attributes)
            for each in of_resource.resource.attributes:
                if each.key == "service.name" and each.value.string_value.startswith("unknown_service"):
                    each.value.string_value = self._agent
            for of_scope in of_resource.scope_spans:
                self._attributes(of_scope.scope.attributes)
                for span in of_scope.spans:
                    span.name = self._name(span.name)
                    self._attributes(span.attributes)
                    if span.span_id in self.late:
                        _set_usage_apart(span.attributes)
                    if span.status.message:
                        span.status.message = self._privacy.text(span.status.message)
                    for event in span.events:
                        event.name = self._name(event.name)
                        self._attributes(event.attributes)
                    for link in span.links:
                        self._attributes(link.attributes)
        return request

    def _attributes(self, attributes: Iterable[KeyValue]) -> None:
        for each in attributes:
            if (key := each.key) in _IDENTITY:
                continue
            each.key = self._name(key)
            if self._is_secret(key):
                each.value.string_value = FIELD_MARK
            else:
                self._value(each.value)

    def _value(self, value: AnyValue) -> None:
        match value.WhichOneof("value"):
            case "string_value":
                value.string_value = self._privacy.text(value.string_value)
            case "array_value":
                # Read together, as one item may name the next: `--password`, or a header.
                items = value.array_value.values
                texts = self._privacy.redactor.value([item.string_value for item in items])
                for item, text in zip(items, texts, strict=True):
                    if text == FIELD_MARK:
                        item.string_value = text
                    else:
                        self._value(item)
            case "kvlist_value":
                self._attributes(value.kvlist_value.values)
            case "int_value" if isinstance(mark := self._privacy.redactor.value(value.int_value), str):
                value.string_value = mark
            case "bytes_value":
                text = value.bytes_value.decode("latin-1")
                if (redacted := self._privacy.redactor.text(text)) != text:
                    value.bytes_value = redacted.encode("latin-1", "replace")
