"""Marks the spans that evaluators make, so that no one takes them for an agent's and scores them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace
from opentelemetry.sdk.trace import Span, SpanProcessor
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, TraceState

from signaldb_core import semconv

_STATE, _SAMPLED = TraceState([semconv.JUDGING_STATE]), TraceFlags(TraceFlags.SAMPLED)


@contextmanager
def judging() -> Iterator[None]:
    """Spans that start in here share a new trace, whose state also travels to the services that they call."""
    ids = (int.from_bytes(os.urandom(size)) or 1 for size in (16, 8))
    parent = NonRecordingSpan(SpanContext(next(ids), next(ids), True, _SAMPLED, _STATE))
    token = context.attach(trace.set_span_in_context(parent))
    try:
        yield
    finally:
        context.detach(token)


class _Marker(SpanProcessor):
    def __init__(self) -> None:
        self.is_on = False
        self.provider: object = None

    def on_start(self, span: Span, parent_context: context.Context | None = None) -> None:
        if self.is_on:
            span.set_attribute(semconv.EVAL_JUDGING, True)


_MARKER = _Marker()


@contextmanager
def only_judging() -> Iterator[None]:
    """For a process that runs no agent meanwhile. It also covers threads that have lost their context."""
    provider = trace.get_tracer_provider()
    if provider is not _MARKER.provider and hasattr(provider, "add_span_processor"):
        _MARKER.provider = provider
        provider.add_span_processor(_MARKER)
    _MARKER.is_on = True
    try:
        yield
    finally:
        _MARKER.is_on = False
