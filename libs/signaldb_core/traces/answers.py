"""Whether a production trace is complete, and which of its spans hold the agent's answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from signaldb_core.models.arrivals import SkipReason
from signaldb_core.records import arrays
from signaldb_core.records.columns import TASK, TRIAL
from signaldb_core.scoring.usage import MODEL_CALLS
from signaldb_core.traces.owners import TraceOwner
from signaldb_core.traces.span_tree import SpanTree
from signaldb_core.traces.trajectory import agent_spans

AGENT_CALL = "invoke_agent"

_ERROR = 2  # A span's status code.
_Span = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class AnswerSpans:
    """One request's spans. Each text is on the first of its spans that has it."""

    judged: _Span
    inputs: Sequence[_Span]
    outputs: Sequence[_Span]
    tools: Sequence[_Span]


def lacks_a_parent(owner: TraceOwner) -> bool:
    """A parent ends, and is sent, after its children. One in another process may never be sent here."""
    return any(
        span["parent_span_id"] not in owner.spans and span["parent_span_id"] and not span["claims"].remote
        for span in owner.spans.values()
    )


def answer_spans(outlines: pa.Table, owner: TraceOwner, agent: str | None) -> AnswerSpans | SkipReason:
    """Of one trace: its first outermost agent span, or without any, its model calls."""
    if owner.is_of_run or {TRIAL, TASK} & set(arrays.encode(outlines, "role")[0]):
        return "offline_run"
    tree = SpanTree(agent_spans(outlines))
    spans = tree.spans.to_pylist()
    if not spans:
        return "judge"

    def is_wanted(span: _Span) -> bool:
        return agent is None or owner.agent_and_version(span["span_id"], None)[0] == agent

    own: list[_Span] = []
    if any(span["operation"] == AGENT_CALL for span in spans):
        wanted = tree.highest(
            np.array([span["operation"] == AGENT_CALL and is_wanted(span) for span in spans])
        )
        if not wanted.any():
            return "other_agent"
        first = int(wanted.argmax())
        own = [spans[first]]
        # Alone in its trace, it also owns the spans whose parents were never sent.
        below = tree.nearest(wanted) == first
        if any(span["operation"] == AGENT_CALL and not at for span, at in zip(spans, below, strict=True)):
            spans = [span for span, at in zip(spans, below, strict=True) if at]
    elif all(span["parent_span_id"] for span in spans) and lacks_a_parent(owner):
        return "incomplete"  # The last call so far may be one step of an agent that is still at work.
    calls = [span for span in spans if span["operation"] in MODEL_CALLS]
    if not (own or calls):
        return "no_answer"
    judged = (own or calls)[-1]
    if not is_wanted(judged):
        return "other_agent"
    tools = [span for span in spans if span["operation"] == "execute_tool"]
    # What a model said on the way to a crash is no answer.
    last = [] if judged["status_code"] == _ERROR else calls[-1:]
    return AnswerSpans(judged, [*own, *calls[:1]], [*own, *last], tools)
