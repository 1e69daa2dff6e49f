"""A trace as rows on a time axis, with the tool calls that should have been among them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

import orjson

from signaldb_core.models.cases import Span, Trace
from signaldb_core.models.comparison import ToolCall

_DEEPEST_INDENT = 8
_THINNEST_BAR = 0.8


@dataclass(frozen=True, slots=True, kw_only=True)
class TimelineRow:
    """Without a span, a tool that was expected and not called. Bars are in percent of the axis."""

    name: str
    depth: int
    span: Span | None = None
    mark: str = "same"
    start: float = 0
    width: float = 0
    attributes: dict[str, str] = field(default_factory=dict)


def length_ms(traces: Iterable[Trace]) -> float:
    """Of the longest, so that two timelines can share an axis."""
    ends = [
        _start_ms(span, start) + span.duration_ms
        for trace in traces
        for start in [_origin(trace)]
        for span in trace.spans
    ]
    return max(ends, default=0) or 1


def timeline(trace: Trace, marks: Sequence[ToolCall] | None, total_ms: float) -> list[TimelineRow]:
    """`marks` lists the trace's tool calls by start time, with the skipped ones in their places."""
    spans, origin = trace.spans, _origin(trace)
    calls = [at for at, span in enumerate(spans) if span.operation == "execute_tool"]
    calls.sort(key=lambda at: (spans[at].start_ns, spans[at].span_id))
    if not marks or trace.has_more:
        marks = ()  # With only a part of the trace here, they would land on the wrong spans.
    # An evaluator's own tool calls are in the trace, but not among the marks.
    unmatched = iter(calls)
    calls = [
        at
        for mark in marks
        if mark.kind != "skipped"
        for at in islice((at for at in unmatched if (spans[at].tool_name or spans[at].name) == mark.name), 1)
    ]
    kinds, skipped, made = {}, defaultdict(list), 0
    for mark in marks:
        if mark.kind == "skipped":
            at, depth = _gap(spans, calls, made)
            skipped[at].append(TimelineRow(name=mark.name, depth=min(depth, _DEEPEST_INDENT), mark="skipped"))
        elif made < len(calls):
            kinds[calls[made]] = mark.kind
            made += 1
    rows = []
    for at, span in enumerate(spans):
        width = max(100 * span.duration_ms / total_ms, _THINNEST_BAR)
        row = TimelineRow(
            name=span.name,
            depth=min(span.depth, _DEEPEST_INDENT),
            span=span,
            mark=kinds.get(at, "same"),
            start=round(min(100 * _start_ms(span, origin) / total_ms, 100 - width), 2),
            width=round(width, 2),
            attributes=_attributes(span),
        )
        rows += [*skipped[at], row]
    return rows + skipped[len(spans)]


def _gap(spans: Sequence[Span], calls: Sequence[int], made: int) -> tuple[int, int]:
    """The position and depth of a call that is missing after so many that were made."""
    if made < len(calls):
        return calls[made], spans[calls[made]].depth
    if not calls:
        return len(spans), 1
    depth = spans[calls[-1]].depth
    return next(
        (at for at in range(calls[-1] + 1, len(spans)) if spans[at].depth <= depth), len(spans)
    ), depth


def _origin(trace: Trace) -> int:
    return min((span.start_ns for span in trace.spans), default=0)


def _start_ms(span: Span, origin_ns: int) -> float:
    return (span.start_ns - origin_ns) / 1e6


def _attributes(span: Span) -> dict[str, str]:
    named = [*sorted(span.attributes.items())]
    named += [
        (f"event {number}: {event.name}", event.attributes) for number, event in enumerate(span.events, 1)
    ]
    return {name: value if isinstance(value, str) else orjson.dumps(value).decode() for name, value in named}
