"""What an agent was asked in a trace, what it answered, and which tools it called."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from signaldb_core import semconv
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags
from signaldb_core.text import clean, cut
from signaldb_core.traces.span_tree import SpanTree
from signaldb_core.traces.trajectory import agent_spans, message_text, tools_among
from signaldb_query.operations.context import Context

MAX_SPANS = 100_000
_TRACES_AT_ONCE = 100
_MODEL_CALLS = ("chat", "generate_content", "text_completion")

# By trace, the spans that its results judge.
Judged = Mapping[str, Collection[str | None]]


class Exchange(NamedTuple):
    """One request to an agent."""

    trace_id: str
    input: str | None
    output: str | None
    tools: list[str]


class _Outline(NamedTuple):
    """Its texts are on the first of the listed spans that has them."""

    trace_id: str
    input_spans: list[str]
    output_spans: list[str]
    tools: list[str]


def exchanges_of(
    context: Context,
    judged: Judged,
    matching: set[tuple[str, str]] | None = None,
    warnings: list[str] | None = None,
) -> Iterator[Exchange]:
    """One for each trace that has spans, in the given order. `matching` are the agent's spans, if known."""
    trace_ids, read = list(judged), 0
    for start in range(0, len(trace_ids), _TRACES_AT_ONCE):
        if read >= MAX_SPANS:
            if warnings is not None:
                warnings.append(f"stopped after {MAX_SPANS:,} spans: ask again for the other traces")
            return
        some = {each: judged[each] for each in trace_ids[start : start + _TRACES_AT_ONCE]}
        if (outlines := context.store.records.outlines(context.dataset_key, some)).num_rows:
            read += outlines.num_rows
            tree = SpanTree(agent_spans(outlines))
            wanted = _likeliest(tree, some) if matching is None else _among(tree, matching)
            yield from _with_texts(context, list(_outlines(tree, wanted, some)))


def _among(tree: SpanTree, ids: Collection[tuple[str, str | None]]) -> Flags:
    own = zip(tree.spans["trace_id"].to_pylist(), tree.spans["span_id"].to_pylist(), strict=True)
    return np.array([each in ids for each in own], np.bool_)


def _likeliest(tree: SpanTree, judged: Judged) -> Flags:
    """In each trace: the agent span nearest above a judged one, else any agent span, else any span."""
    is_agent = arrays.equal_to(tree.spans, "operation", "invoke_agent")
    is_judged = _among(tree, {(trace_id, span_id) for trace_id, own in judged.items() for span_id in own})
    wanted = np.isin(np.arange(len(is_agent)), tree.nearest(is_agent)[is_judged])
    trace_ids, trace = arrays.encode(tree.spans, "trace_id")
    for otherwise in (is_agent, True):
        wanted |= otherwise & (arrays.tally(trace, len(trace_ids), wanted) == 0)[trace]
    return wanted


def _outlines(tree: SpanTree, wanted: Flags, judged: Judged) -> Iterator[_Outline]:
    spans = tree.spans.select(["trace_id", "span_id", "operation", "tool_name", "name"]).to_pylist()
    traces = defaultdict(list)
    for span, owner in zip(spans, tree.nearest(tree.highest(wanted)).tolist(), strict=True):
        traces[span["trace_id"]].append(span | {"owner": owner})
    for trace_id, span_ids in judged.items():
        trace = traces[trace_id]
        if not (owned := [span for span in trace if span["owner"] >= 0]):
            continue
        # A trace can hold several requests: take the first that was judged, else the first.
        at = min(span["owner"] for span in [span for span in owned if span["span_id"] in span_ids] or owned)
        # Alone in its trace, it also owns the spans whose parents were never sent.
        if any(span["operation"] == spans[at]["operation"] and span["owner"] != at for span in trace):
            trace = [span for span in trace if span["owner"] == at]
        own, calls = spans[at]["span_id"], [s["span_id"] for s in trace if s["operation"] in _MODEL_CALLS]
        yield _Outline(trace_id, [own, *calls[:1]], [own, *calls[-1:]], tools_among(trace))


def _with_texts(context: Context, outlines: Sequence[_Outline]) -> Iterator[Exchange]:
    needed = {(each.trace_id, span) for each in outlines for span in (*each.input_spans, *each.output_spans)}
    stored = context.store.trace_search.attributes(context.dataset_key, needed)

    def text(trace_id: str, span_ids: Sequence[str], key: str, role: str | None) -> str | None:
        values = (orjson.loads(stored.get((trace_id, each)) or "{}").get(key) for each in span_ids)
        return next((cut(clean(said)) for value in values if (said := message_text(value, role))), None)

    for trace_id, input_spans, output_spans, tools in outlines:
        asked = text(trace_id, input_spans, semconv.INPUT_MESSAGES, "user")
        yield Exchange(trace_id, asked, text(trace_id, output_spans, semconv.OUTPUT_MESSAGES, None), tools)
