"""The input and output of a run's trials, where only their spans hold them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import orjson
import pyarrow as pa

from signaldb_core import semconv
from signaldb_core.harness_facts import STRANDS_INPUT, STRANDS_OUTPUT, strands_text
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags
from signaldb_core.records.columns import JUDGE
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.usage import trial_of_spans
from signaldb_core.text import cut
from signaldb_core.traces.span_tree import SpanTree
from signaldb_core.traces.trajectory import message_text
from signaldb_store.read.trace_spans import TraceSpans


@dataclass(frozen=True, slots=True)
class TrialText:
    """Where spans keep one of a trial's texts."""

    column: str
    stated: str  # A harness's attribute, which holds just this text.
    messages: str
    role: str | None

    @property
    def keys(self) -> tuple[str, str]:
        return self.stated, self.messages


INPUT = TrialText("input", STRANDS_INPUT, semconv.INPUT_MESSAGES, "user")
OUTPUT = TrialText("output", STRANDS_OUTPUT, semconv.OUTPUT_MESSAGES, None)


def spans_with_text(
    rows: Rows, tree: SpanTree, holders: pa.Table, text: TrialText, wanted: Flags
) -> pa.Table:
    """For each wanted `trial` that has one, the span to read, and whether it `states` the text.

    The agent's own span says it best; else the first model call, or the last. `holders` is what
    `TraceSpans.holding` gives for the text's keys.
    """
    spans = tree.spans
    trial, at = trial_of_spans(rows, tree)[0], tree.find(holders, "span_id")
    states, tells = (
        arrays.tally(at, spans.num_rows, (at >= 0) & (arrays.ints(holders, key, 0) > 0)) > 0
        for key in text.keys
    )
    roles, role = arrays.encode(spans, "role")
    by_agent = tree.nearest(role == arrays.position(roles, JUDGE)) < 0
    operations, operation = arrays.encode(spans, "operation")
    rank = np.where(states, 0, np.where(operation == arrays.position(operations, "invoke_agent"), 1, 2))
    time = arrays.ints(spans, "start_ns", 0) if text is INPUT else -arrays.ints(spans, "end_ns", 0)
    usable = (trial >= 0) & wanted[trial] & (states | tells) & by_agent
    chosen = arrays.firsts(trial, rows.trials, usable, rank, time)
    chosen = chosen[chosen >= 0]
    ids = spans.select(["trace_id", "span_id"]).take(chosen)
    return ids.append_column("trial", [trial[chosen]]).append_column("states", [states[chosen]])


def texts_of(traces: TraceSpans, chosen: pa.Table, text: TrialText) -> Iterator[pa.Table]:
    """Those rows of `spans_with_text` whose span has words, with these in `text.column`, in parts."""
    states = arrays.ints(chosen, "states", 0) > 0
    for key, wanted in ((text.stated, states), (text.messages, ~states)):
        if not wanted.any():
            continue
        own, rows = chosen.filter(wanted), defaultdict(list)
        for at, ids in enumerate(zip(own["trace_id"].to_pylist(), own["span_id"].to_pylist(), strict=True)):
            rows[ids].append(at)  # Several runs may judge one span.
        for part in traces.attribute(own, key):
            found: dict[int, str] = {}
            for trace_id, span_id, value in zip(*(each.to_pylist() for each in part.columns), strict=True):
                if (trace_id, span_id) in rows:
                    said = orjson.loads(value)
                    if words := strands_text(said) if key == text.stated else message_text(said, text.role):
                        found |= dict.fromkeys(rows[trace_id, span_id], cut(words))
            if found:
                yield own.take(list(found)).append_column(text.column, [list(found.values())])
