"""What an agent's own spans say of its trial: the tools that it called, what it used, and what it said."""

import json
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from opentelemetry.sdk.trace import ReadableSpan

from signaldb_core import semconv
from signaldb_core.records.attributes import span_columns
from signaldb_core.records.columns import JUDGE, SPAN_OUTLINES
from signaldb_core.text import clean
from signaldb_core.traces.tokens import COUNTS
from signaldb_harness.values import ToolCall, as_text

if TYPE_CHECKING:
    from signaldb_core.scoring.usage import Usage

USAGE_COLUMNS = frozenset({*COUNTS, "cost_usd"})

_TOOL, _ARGUMENTS = "execute_tool", semconv.TOOL_CALL_ARGUMENTS
_DETAILS = (_ARGUMENTS, semconv.FINISH_REASONS, semconv.INPUT_MESSAGES, semconv.OUTPUT_MESSAGES)
# Other harnesses' evaluators may run inside the agent. Their spans have such a scope and key.
_EVALUATORS = {"pydantic-evals": "evaluator_name", "strands-evals": semconv.EVALUATION_NAME}


@dataclass(frozen=True, slots=True, kw_only=True)
class HeardSpan:
    """The little of a span that its trial needs. It is not redacted, and never written."""

    trace_id: int
    scope: str
    columns: dict[str, Any]  # Of `columns.SPAN_OUTLINES`.
    details: dict[str, Any]
    abandoned: bool  # It was made by an attempt that had already timed out.

    @classmethod
    def of(cls, span: ReadableSpan, *, abandoned: bool) -> "HeardSpan":
        attributes = span.attributes or {}
        scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
        judges = any(scope.startswith(name) and key in attributes for name, key in _EVALUATORS.items())
        columns = {
            "span_id": f"{span.context.span_id:016x}",
            "parent_span_id": span.parent and f"{span.parent.span_id:016x}",
            "name": span.name,
            "start_ns": span.start_time or 0,
            "status_code": span.status.status_code.value,
            "role": JUDGE if judges else None,
            **span_columns(attributes),
        }
        return cls(
            trace_id=span.context.trace_id,
            scope=scope,
            columns={name: clean(each) if isinstance(each, str) else each for name, each in columns.items()},
            details={key: attributes[key] for key in _DETAILS if key in attributes},
            abandoned=abandoned,
        )

    @property
    def tool(self) -> str | None:
        if self.columns.get("operation") != _TOOL:
            return None
        return str(self.columns.get("tool_name") or self.columns["name"].removeprefix(f"{_TOOL} "))

    @property
    def has_usage(self) -> bool:
        return not USAGE_COLUMNS.isdisjoint(self.columns)

    @property
    def may_cost(self) -> bool:
        """A model call costs also where it states no usage."""
        return self.has_usage or self.columns.get("operation") not in (None, _TOOL)


@dataclass(frozen=True, slots=True)
class Doubt:
    """A trial may have made calls that it was not heard to make, so its usage or tool calls are unknown."""

    trace_id: int
    reason: str
    usage: bool
    tools: bool


def usage_in(spans: Sequence[HeardSpan]) -> "Usage | None":
    """By the rules that a server applies to the same spans."""
    if not any(span.has_usage for span in spans):
        return None
    from signaldb_core.scoring.usage import usage_of_trace

    return usage_of_trace(pa.Table.from_pylist([span.columns for span in spans], SPAN_OUTLINES))


def tool_calls_in(spans: Sequence[HeardSpan], noted: Sequence[ToolCall]) -> list[ToolCall]:
    """The calls by start time. `noted` are those of `@tool` functions, which have the real arguments.

    A framework's span around a `@tool` of the same name is one call, as is any call that two libraries trace.
    """
    unclaimed: defaultdict[str, deque[ToolCall]] = defaultdict(deque)
    for call in noted:
        unclaimed[call.name].append(call)
    calls = []
    for span, outer in _by_the_agent(spans):
        if (name := span.tool) is not None and not (
            outer and outer.tool == name and outer.scope != span.scope
        ):
            calls.append(unclaimed[name].popleft() if unclaimed[name] else ToolCall(name, _arguments(span)))
    left = {id(call) for waiting in unclaimed.values() for call in waiting}
    return calls + [call for call in noted if id(call) in left]


def finish_reason_in(spans: Sequence[HeardSpan]) -> str | None:
    """Why the last model call ended."""
    for span, _ in reversed(_by_the_agent(spans)):
        if reasons := span.details.get(semconv.FINISH_REASONS):
            return str(reasons[0] if isinstance(reasons, list | tuple) else reasons)
    return None


def message_in(spans: Sequence[HeardSpan], key: str) -> str | None:
    """The outermost agent span's text, else the first question or the last answer."""
    ordered = [span for span, _ in _by_the_agent(spans) if key in span.details]
    if not ordered:
        return None
    from signaldb_core.traces.trajectory import message_text

    agents = [span for span in ordered if span.columns.get("operation") == "invoke_agent"]
    role, others = ("user", ordered) if key == semconv.INPUT_MESSAGES else (None, ordered[::-1])
    texts = (message_text(as_text(span.details[key]), role) for span in (*agents, *others))
    return next(filter(None, texts), None)


def _by_the_agent(spans: Sequence[HeardSpan]) -> list[tuple[HeardSpan, HeardSpan | None]]:
    """By start time and without evaluators' spans, each with the closest tool call above it."""
    found = []
    calls: dict[str, HeardSpan | None] = {}
    judging: set[str] = set()
    parents = {span.columns["parent_span_id"] for span in spans}
    # On a coarse clock a parent starts with its child.
    for span in sorted(spans, key=lambda s: (s.columns["start_ns"], s.columns["span_id"] not in parents)):
        own, parent = span.columns["span_id"], span.columns["parent_span_id"]
        calls[own] = calls.get(parent) if span.tool is None else span
        if span.columns["role"] == JUDGE or parent in judging:
            judging.add(own)
        elif not span.abandoned:
            found.append((span, calls.get(parent)))
    return found


def _arguments(span: HeardSpan) -> Mapping[str, Any]:
    try:
        given = span.details.get(_ARGUMENTS)
        arguments = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, Mapping) else {}
