"""A trace for each trial, and the gathering of the agent's own spans in it.

Every run listens to them, since they hold its tool calls and usage. Only a traced run also keeps them.
"""

import contextvars
import math
import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, StatusCode, TraceFlags

from signaldb_core import __version__, semconv
from signaldb_harness.execution.steps import CURRENT, Step, cancelled
from signaldb_harness.models.base import TOKEN_ATTRIBUTES
from signaldb_harness.privacy import OF_THE_RUN, Privacy
from signaldb_harness.report import RunIdentity
from signaldb_harness.tracing import TRACER_NAME
from signaldb_harness.tracing.heard import Doubt, HeardSpan
from signaldb_harness.values import Described, Output

_MAX_TRIAL_SPANS = 100_000
_BATCH_SPANS = 512
_MAX_EVENTS = _MAX_ATTRIBUTES = 10_000
_NO_PARENT = context.Context()
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_KEEPS_EVERY_TRACE = re.compile(r"(ParentBased\{root:)?(AlwaysOnSampler|TraceIdRatioBased\{1(\.0)?\})")
_STRAY = (
    "a call was made by a thread or coroutine that belongs to no running trial; use a ThreadPoolExecutor, "
    "or run each job in its trial's `contextvars.copy_context()`"
)
_TRIAL: "contextvars.ContextVar[TrialTrace | None]" = contextvars.ContextVar("signaldb_trial", default=None)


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
        self._provider: object = None
        self._lock = threading.Lock()

    def on_end(self, span: ReadableSpan) -> None:
        runs, trial, trace_id = self.runs, current_trial(), span.context.trace_id
        if owner := next((run for run in runs if trace_id in run.traces), None):
            owner.on_end(span)
        elif trial and trial.run in runs:
            trial.run.on_end(_moved(span, *trial.ids))
        if trial is None:
            is_stray = owner is None and OF_THE_RUN.get() is None  # That is set for an evaluator.
        else:  # A worker that one trial started may go on to serve the others.
            is_stray = (span.start_time or 0) > trial.ended_ns and not cancelled()
        if is_stray and runs and not (owner and trace_id in owner.open):
            stray = HeardSpan.of(span, abandoned=False)
            for each in self.under_way() if stray.may_cost or stray.tool else ():
                each.run.hear(Doubt(each.ids[0], _STRAY, usage=stray.may_cost, tools=bool(stray.tool)))

    def under_way(self) -> list["TrialTrace"]:
        """The trials whose task runs in this process."""
        return [trial for run in self.runs for trial in run.open.copy().values() if trial.step]

    def add(self, run: "Tracing") -> None:
        with self._lock:
            self.runs = (*self.runs, run)
            if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
                trace.set_tracer_provider(_provider(Resource.create()))
            # Some wrap the SDK's provider, as Logfire does.
            provider = trace.get_tracer_provider()
            if provider is not self._provider and hasattr(provider, "add_span_processor"):
                self._provider = provider
                provider.add_span_processor(self)

    def remove(self, run: "Tracing") -> None:
        with self._lock:
            self.runs = tuple(other for other in self.runs if other is not run)


_ROUTER = _Router()


def is_listening() -> bool:
    return bool(_ROUTER.runs)


def current_trial() -> "TrialTrace | None":
    """The trial that this code runs for, where that is certain.

    A plain thread has no context. It is a trial's if trials run one at a time and it began in this attempt.
    """
    if (trial := _TRIAL.get()) or CURRENT.get() or len(_ROUTER.runs) != 1:
        return trial
    thread = threading.current_thread()
    sole = (each for each in _ROUTER.under_way() if each.run.one_at_a_time)
    return next((each for each in sole if thread not in each.older_threads), None)


def _moved(span: ReadableSpan, trace_id: int, root: int) -> ReadableSpan:
    """A copy of the span in a trial's trace, where a server looks for it too."""
    own, parent = span.context.span_id, span.parent.span_id if span.parent else root
    kept = ("resource", "attributes", "events", "links", "kind", "status", "start_time", "end_time")
    return ReadableSpan(
        span.name,
        SpanContext(trace_id, own, False, _SAMPLED),
        SpanContext(trace_id, parent, False, _SAMPLED),
        instrumentation_scope=span.instrumentation_scope,
        **{name: getattr(span, name) for name in kept},
    )


def _provider(resource: Resource) -> TracerProvider:
    limits = SpanLimits(max_events=_MAX_EVENTS, max_span_attributes=_MAX_ATTRIBUTES)
    return TracerProvider(ALWAYS_ON, resource, False, id_generator=_Ids(), span_limits=limits)


def _why_unheard() -> str | None:
    provider = trace.get_tracer_provider()
    if not hasattr(provider, "add_span_processor"):
        return "the tracer provider is not the SDK's"
    if isinstance(provider.get_tracer(TRACER_NAME), trace.NoOpTracer):
        return "OTEL_SDK_DISABLED is set"
    sampler = getattr(getattr(provider, "provider", provider), "sampler", ALWAYS_ON).get_description()
    return None if _KEEPS_EVERY_TRACE.match(sampler) else "the tracer provider's sampler drops spans"


@dataclass(slots=True)
class TrialTrace:
    """A trial's own span, which records only in a traced run, and the agent's spans that have ended in it."""

    run: "Tracing"
    span: Span
    heard: list[HeardSpan] = field(default_factory=list)
    fault: Exception | None = None
    # Why `heard` may lack some of its model calls, or of its tool calls.
    usage_doubt: str | None = None
    tools_doubt: str | None = None
    step: Step | None = None  # Its latest attempt in this process.
    older_threads: frozenset[threading.Thread] = frozenset()
    ended_ns: float = math.inf

    @property
    def ids(self) -> tuple[int, int]:
        own = self.span.get_span_context()
        return own.trace_id, own.span_id

    def enter(self) -> None:
        """Make it the parent of the spans to come. A step's context ends with the step."""
        context.attach(trace.set_span_in_context(self.span))
        _TRIAL.set(self)
        if self.run.one_at_a_time:
            self.older_threads = frozenset(threading.enumerate())
        self.step = CURRENT.get()
        if self.run.why_unheard:
            self.run.hear(Doubt(self.ids[0], self.run.why_unheard, usage=True, tools=True))


class Tracing:
    """Hands `keep`, if given, every span of the run's traces, encoded and redacted.

    A task's process gives `hear`, to pass on what its spans say to the run's process.
    """

    def __init__(
        self,
        identity: RunIdentity,
        privacy: Privacy,
        keep: Callable[[bytes], None] | None,
        hear: Callable[[HeardSpan | Doubt], None] | None = None,
        *,
        one_at_a_time: bool,
    ) -> None:
        self.traces: set[int] = set()
        self.ended: deque[ReadableSpan] = deque()
        self.keep, self.hear, self.one_at_a_time = keep, hear or self._hear, one_at_a_time
        self.open: dict[int, TrialTrace] = {}
        self._doubts: set[str] = set()
        self._lock, self._ids = threading.Lock(), _Ids()
        if keep:
            from signaldb_harness.tracing.span_encoding import SpanEncoder

            self._encoder = SpanEncoder(identity.agent, privacy)
            # A provider of its own, so that the agent's sampler cannot drop a trial's span.
            own = _provider(Resource({"service.name": identity.agent, "service.version": identity.version}))
            own.add_span_processor(_ROUTER)
            self._tracer = own.get_tracer(TRACER_NAME, __version__)
        self._name = f"invoke_agent {identity.agent}"
        self._attributes = {
            semconv.OPERATION_NAME: "invoke_agent",
            semconv.AGENT_NAME: identity.agent,
            semconv.AGENT_VERSION: identity.version,
            semconv.EVAL_RUN_ID: identity.run_id,
        }
        _ROUTER.add(self)
        self.why_unheard = _why_unheard()

    def begin(self, case_id: str, trial: int) -> TrialTrace:
        if self.keep:
            attributes = {**self._attributes, semconv.EVAL_CASE_ID: case_id, semconv.EVAL_TRIAL: trial}
            span = self._tracer.start_span(self._name, _NO_PARENT, attributes=attributes)  # type: ignore[arg-type]
            if span.is_recording():
                return self._opened(span)
        return self.join(self._ids.generate_trace_id(), self._ids.generate_span_id())

    def join(self, trace_id: int, span_id: int) -> TrialTrace:
        """Listen below a span that is not recorded here."""
        return self._opened(NonRecordingSpan(SpanContext(trace_id, span_id, False, _SAMPLED)))

    def _opened(self, span: Span) -> TrialTrace:
        trace_id = span.get_span_context().trace_id
        self.traces.add(trace_id)
        self.open[trace_id] = opened = TrialTrace(self, span)
        return opened

    def stop_listening(self, trial: TrialTrace) -> None:
        trial.ended_ns = time.time_ns()
        self.open.pop(trial.span.get_span_context().trace_id, None)

    def on_end(self, span: ReadableSpan) -> None:
        if span.context.trace_id in self.open:
            self.hear(HeardSpan.of(span, abandoned=cancelled()))
        elif self.keep and span.parent:
            self._encoder.late.add(span.context.span_id.to_bytes(8))
        if self.keep:
            self.ended.append(span)

    def _hear(self, span: HeardSpan | Doubt) -> None:
        if not (trial := self.open.get(span.trace_id)):
            return
        if isinstance(span, Doubt):
            self._doubts.add(span.reason)
            trial.usage_doubt = span.reason if span.usage else trial.usage_doubt
            trial.tools_doubt = span.reason if span.tools else trial.tools_doubt
        elif len(trial.heard) < _MAX_TRIAL_SPANS:
            trial.heard.append(span)
        else:
            trial.fault = Described(f"the trial made more than {_MAX_TRIAL_SPANS:,} spans")

    def end(self, trial: TrialTrace, output: Output | None, error: str | None, attempts: int) -> None:
        self.stop_listening(trial)
        if not (span := trial.span).is_recording():
            return
        if error is not None:
            span.set_status(StatusCode.ERROR, error)
        if attempts > 1:
            span.set_attribute("signaldb.eval.attempts", attempts)
        if output is not None and output.model:
            span.set_attribute(semconv.REQUEST_MODEL, str(output.model))
        if trial.usage_doubt:
            # A model call without usage, so that a server does not add up the other spans either.
            unknown = {semconv.OPERATION_NAME: "chat", "signaldb.eval.usage_unknown": trial.usage_doubt}
            self._tracer.start_span(
                "unknown usage", trace.set_span_in_context(span), attributes=unknown
            ).end()
        for name, attribute in TOKEN_ATTRIBUTES.items() if output and not trial.usage_doubt else ():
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
                if self.keep and (count := min(len(self.ended), _BATCH_SPANS)) >= at_least:
                    for request in self._encoder.requests([self.ended.popleft() for _ in range(count)]):
                        self.keep(request)

    def close(self) -> list[str]:
        """Return warnings."""
        _ROUTER.remove(self)
        self.flush()
        warnings = [f"some trials' usage or tool calls are unknown: {why}" for why in sorted(self._doubts)]
        if self.keep and self._encoder.unencodable:
            warnings.append(f"{self._encoder.unencodable:,} of the agent's spans could not be encoded")
        return warnings
