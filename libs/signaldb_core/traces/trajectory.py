"""What an agent did in a case: its spans, its tool calls and its messages."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import JsonValue

from signaldb_core.models.comparison import ToolCall
from signaldb_core.records import arrays
from signaldb_core.records.columns import JUDGE
from signaldb_core.traces.span_tree import SpanTree

# Aligning takes time and memory by the square of the length, so longer lists are aligned block by block.
# Every call is still listed, and only `same` and `reordered` can then be mistaken for each other.
ALIGNED_CALLS = 1000

_Step = tuple[Literal["same", "removed", "added"], str]


def case_spans(spans: pa.Table, span_ids_judged: Iterable[str | None], shared: bool) -> pa.Table:
    """The spans of one trace that belong to a case, each once, by start time.

    That is all of them, unless cases share the trace: then those at or below a judged span.
    """
    tree = SpanTree(spans)
    if not shared or not spans.num_rows:
        return tree.spans
    wanted = set(span_ids_judged)
    judged = np.array([span_id in wanted for span_id in tree.spans["span_id"].to_pylist()])
    return tree.spans.filter(tree.nearest(judged) >= 0)


def agent_spans(spans: pa.Table) -> pa.Table:
    """The spans by start time, without what evaluators did: a judge may call models and tools too."""
    tree = SpanTree(spans)
    roles, role = arrays.encode(tree.spans, "role")
    return tree.spans.filter(tree.nearest(role == roles.index(JUDGE)) < 0) if JUDGE in roles else tree.spans


def tool_calls(spans: pa.Table) -> list[str]:
    """The names of the tools that were called, by start time."""
    ordered = agent_spans(spans)
    columns = [name for name in ("operation", "tool_name", "name") if name in ordered.column_names]
    return tools_among(ordered.select(columns).to_pylist())


def tool_calls_of_cases(spans: pa.Table, links: pa.Table, traces: Mapping[str, str]) -> dict[str, list[str]]:
    """`tool_calls` of `case_spans` for many cases at once, each by its trace. One without spans is left out.

    `links` holds the `case_id`, `trace_id` and `span_id` of the run's results.
    """
    if not spans.num_rows:
        return {}
    tree = SpanTree(spans)
    links = links.filter(pc.field("trace_id").isin(pa.array(set(traces.values()), pa.string())))
    judged: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for link, at in zip(links.to_pylist(), tree.find(links, "span_id").tolist(), strict=True):
        if link["case_id"] is not None:
            judged[link["trace_id"]][link["case_id"]] += [at] * (at >= 0)
    trace_ids, trace = arrays.encode(tree.spans, "trace_id")
    roles, role = arrays.encode(tree.spans, "role")
    is_judge = role == arrays.position(roles, JUDGE)
    by_agent = tree.nearest(is_judge) < 0
    named = tree.spans.select(["operation", "tool_name", "name"])
    calls = {}
    for case_id, trace_id in traces.items():
        own, counted = trace == arrays.position(trace_ids, trace_id), by_agent
        if judged[trace_id].keys() - {case_id}:
            own = tree.nearest(np.isin(np.arange(len(trace)), judged[trace_id][case_id])) >= 0
            counted = tree.nearest(is_judge & own) < 0
        if own.any():
            calls[case_id] = tools_among(named.take(np.flatnonzero(own & counted)).to_pylist())
    return calls


def tools_among(spans: Iterable[Mapping[str, Any]]) -> list[str]:
    return [
        span.get("tool_name") or span.get("name") or ""
        for span in spans
        if span.get("operation") == "execute_tool"
    ]


def diff_tools(baseline: Sequence[str] | None, candidate: Sequence[str]) -> list[ToolCall]:
    """Mark the candidate's calls against the baseline's. None is a baseline without a trace."""
    if baseline is None:
        return [ToolCall(name=name, kind="same") for name in candidate]
    steps = [
        step
        for start in range(0, max(len(baseline), len(candidate)), ALIGNED_CALLS)
        for step in align(baseline[start : start + ALIGNED_CALLS], candidate[start : start + ALIGNED_CALLS])
    ]
    totals, so_far, called_before = Counter(steps), Counter[_Step](), set(baseline)
    calls = []
    for step in steps:
        edit, name = step
        so_far[step] += 1
        moved = so_far[step] <= min(totals["removed", name], totals["added", name])
        if edit == "same":
            calls.append(ToolCall(name=name, kind="same"))
        elif edit == "added" and moved:
            calls.append(ToolCall(name=name, kind="reordered"))
        elif edit == "added":
            calls.append(ToolCall(name=name, kind="repeated" if name in called_before else "new"))
        elif not moved:
            calls.append(ToolCall(name=name, kind="skipped"))
    return calls


def align(before: Sequence[str], after: Sequence[str]) -> Iterator[_Step]:
    """Walk a longest common subsequence from the front, removing first on ties."""
    _, codes = arrays.encode(pa.table({"name": pa.array([*before, *after], pa.string())}), "name")
    # common[i, j] is the length of the longest common subsequence of before[i:] and after[j:].
    common = np.zeros((len(before) + 1, len(after) + 1), dtype=np.int16)
    for i in reversed(range(len(before))):
        best = np.maximum(common[i + 1, :-1], common[i + 1, 1:] + (codes[len(before) :] == codes[i]))
        common[i, :-1] = np.maximum.accumulate(best[::-1])[::-1]
    i = j = 0
    while i < len(before) or j < len(after):
        if i < len(before) and j < len(after) and before[i] == after[j]:
            yield "same", before[i]
            i, j = i + 1, j + 1
        elif j == len(after) or (i < len(before) and common[i + 1, j] >= common[i, j + 1]):
            yield "removed", before[i]
            i += 1
        else:
            yield "added", after[j]
            j += 1


def message_text(value: JsonValue, role: str | None) -> str | None:
    """The last text of `role` (None for any) in a `gen_ai.*.messages` value. Other text is kept as it is."""
    messages = value
    if isinstance(value, str):
        try:
            messages = orjson.loads(value)
        except orjson.JSONDecodeError:
            return value
    turns = [
        (message.get("role"), parts)
        for message in (messages if isinstance(messages, list) else ())
        if isinstance(message, dict) and isinstance(parts := message.get("parts"), list)
    ]
    if not turns:
        return value if isinstance(value, str) else None
    texts = [
        content
        for speaker, parts in turns
        if role in (None, speaker)
        for part in parts
        if isinstance(part, dict)
        and part.get("type") == "text"
        and isinstance(content := part.get("content"), str)
    ]
    return texts[-1] if texts else None
