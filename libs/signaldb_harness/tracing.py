"""One `invoke_agent` span for each trial, and the gathering of the agent's own spans below it."""

import random
import threading
from collections import deque
from collections.abc import Callable
from weakref import WeakSet

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, StatusCode, TraceFlags

from signaldb_core import __version__
from signaldb_harness.models import TOKEN_ATTRIBUTES
from signaldb_harness.privacy import Privacy
from signaldb_harness.report import Identity
from signaldb_harness.span_encoding import SpanEncoder
from signaldb_harness.values import Output

_BATCH_SPANS = 512
_MAX_EVENTS = _MAX_ATTRIBUTES = 10_000
_NO_PARENT = context.Context()


class _Ids(IdGenerator):
    """The SDK draws from `random`, so a task that seeds it would give every trial the same ids."""

    def __init__(self) -> None:
        self._dice = random.Random()

    def generate_span_id(self) -> int:
        return self._dice.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._dice.getrandbits(128) or 1


class _Router(SpanProcessor):
    """A provider never lets go of a processor, so one serves all runs."""

    def __init__(self) -> None:
        self.runs: tuple[Tracing, ...] = ()
        self._providers: WeakSet[TracerProvider] = WeakSet()
        self._lock = threading.Lock()

    def on_end(self, span: ReadableSpan) -> None:
        for run in self.runs:
            if span.context.trace_id in run.traces:
                run.ended.append(span)

    def add(self, run: "Tracing") -> bool:
        """Return whether the agent's spans can be heard."""
        with self._lock:
            self.runs = (*self.runs, run)
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
                trace.set_tracer_provider(_provider(Resource.create()))
            if not isinstance(provider := trace.get_tracer_provider(), TracerProvider):
                return False
            if provider not in self._providers:
                self._providers.add(provider)
                provider.add_span_processor(self)
            return True

    def remove(self, run: "Tracing") -> None:
        with self._lock:
            self.runs = tuple(other for other in self.runs if other is not run)


_ROUTER = _Router()


def _provider(resource: Resource) -> TracerProvider:
    limits = SpanLimits(max_events=_MAX_EVENTS, max_span_attributes=_MAX_ATTRIBUTES)
    return TracerProvider(ALWAYS_ON, resource, False, id_generator=_Ids(), span_limits=limits)


class Tracing:
    """Hands `keep` every span of the run's traces, encoded and redacted."""

    def __init__(self, identity: Identity, privacy: Privacy, keep: Callable[[bytes], None]) -> None:
        self.traces: set[int] = set()
        self.ended: deque[ReadableSpan] = deque()
        self.keep, self._encoder = keep, SpanEncoder(identity.agent, privacy)
        self._lock = threading.Lock()
        # A provider of its own, so that the agent's sampler cannot drop a trial's span.
        own = _provider(Resource({"service.name": identity.agent, "service.version": identity.version}))
        own.add_span_processor(_ROUTER)
        self._tracer = own.get_tracer(__package__, __version__)
        self._name = f"invoke_agent {identity.agent}"
        self._attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": identity.agent,
            "gen_ai.agent.version": identity.version,
            "signaldb.eval.run_id": identity.run_id,
        }
        self._hears_agent = _ROUTER.add(self)

    def begin(self, case_id: str, trial: int) -> Span | None:
        attributes = {**self._attributes, "signaldb.eval.case_id": case_id, "signaldb.eval.trial": trial}
        span = self._tracer.start_span(self._name, _NO_PARENT, attributes=attributes)  # type: ignore[arg-type]
        if not span.is_recording():
            return None
        self.traces.add(span.get_span_context().trace_id)
        return span

    def end(self, span: Span, output: Output | None, error: str | None, attempts: int) -> None:
        if error is not None:
            span.set_status(StatusCode.ERROR, error)
        if attempts > 1:
            span.set_attribute("signaldb.eval.attempts", attempts)
        if output is not None and output.model:
            span.set_attribute("gen_ai.request.model", str(output.model))
        for name, attribute in TOKEN_ATTRIBUTES.items() if output else ():
            if (count := getattr(output, name)) is not None:
                span.set_attribute(attribute, int(count))
        span.end()
        self.flush_batches()  # Workers that outrun the file wait for it here.

    def flush_batches(self) -> None:
        if len(self.ended) >= _BATCH_SPANS:
            self.flush(at_least=_BATCH_SPANS)

    def flush(self, at_least: int = 1) -> None:
        with self._lock:
            for _ in range(len(self.ended) // _BATCH_SPANS + 1):
                if (count := min(len(self.ended), _BATCH_SPANS)) >= at_least:
                    for request in self._encoder.requests([self.ended.popleft() for _ in range(count)]):
                        self.keep(request)

    def close(self) -> list[str]:
        """Return warnings."""
        _ROUTER.remove(self)
        self.flush()
        warnings = []
        if isinstance(self._tracer, trace.NoOpTracer):
            warnings.append("no span was recorded, since OTEL_SDK_DISABLED is set")
        if not self._hears_agent:
            warnings.append("the agent's own spans are left out: its tracer provider is not the SDK's")
        if self._encoder.unencodable:
            warnings.append(f"{self._encoder.unencodable:,} of the agent's spans could not be encoded")
        return warnings

    def enter(self, span: Span) -> None:
        """Make it the parent of the spans to come. A step's context ends with the step."""
        context.attach(trace.set_span_in_context(span))

    def enter_remote(self, trace_id: int, span_id: int) -> None:
        self.traces.add(trace_id)
        self.enter(NonRecordingSpan(SpanContext(trace_id, span_id, False, TraceFlags(TraceFlags.SAMPLED))))
