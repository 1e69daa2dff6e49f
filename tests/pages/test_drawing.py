"""The word diff, the timeline and the charts."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.models.cases import Span, Trace
from signaldb_core.records import columns
from signaldb_core.traces import trajectory
from signaldb_web.charts import histogram
from signaldb_web.timeline import length_ms, timeline
from signaldb_web.word_diff import MAX_WORDS, word_diff

TEXTS = st.text("ab .\n日本🙂", max_size=30)
TOOLS = st.lists(st.sampled_from("abc"), max_size=6)


def changed(pieces):
    return [text for is_changed, text in pieces if is_changed]


@given(TEXTS, TEXTS)
def test_a_diff_loses_no_text_and_leaves_the_same_words_unmarked_on_both_sides(before, after):
    old, new = word_diff(before, after)
    assert ["".join(text for _, text in side) for side in (old, new)] == [before, after]
    kept = [
        "".join("".join(text for is_changed, text in side if not is_changed).split()) for side in (old, new)
    ]
    assert kept[0] == kept[1]


def test_a_diff_marks_words_and_not_their_punctuation_and_has_a_limit():
    assert [*map(changed, word_diff("It costs ten, today.", "It costs two, today."))] == [["ten"], ["two"]]
    assert [*map(changed, word_diff("返金できます", "返金できません"))] == [["す"], ["せん"]]
    assert [*map(changed, word_diff("Pay $1,200.50.", "Pay $1,200.05."))] == [["$1,200.50"], ["$1,200.05"]]
    assert word_diff("a " * MAX_WORDS, "b") and word_diff("a " * (MAX_WORDS + 1), "b") is None


@given(TOOLS, TOOLS)
def test_a_timeline_lists_every_mark_in_order_past_a_judges_own_calls(before, after):
    calls = [{"name": name, "operation": "execute_tool", "depth": 1} for name in (*after, "judge's")]
    spans = [
        Span(span_id=str(at), parent_span_id=None, start_ns=at, duration_ms=at, status="unset", **span)
        for at, span in enumerate([{"name": "agent", "depth": 0}, *calls])
    ]
    trace, marks = (
        Trace(trace_id="t", total_spans=len(spans), spans=spans),
        trajectory.diff_tools(before, after),
    )
    rows = timeline(trace, marks, length_ms([trace]))
    assert [(row.name, row.mark) for row in rows if row.name in "abc"] == [
        (each.name, each.kind) for each in marks
    ]
    assert all(0 <= row.start <= row.start + row.width <= 100.01 for row in rows)


@given(
    st.lists(
        st.tuples(st.sampled_from("tu"), st.integers(0, 7), st.sampled_from([None, None, columns.JUDGE])),
        max_size=7,
    ),
    st.lists(
        st.tuples(st.sampled_from(["a", "b", None]), st.sampled_from("tu"), st.integers(0, 7)), max_size=6
    ),
)
def test_many_cases_tool_calls_equal_each_cases_own(shape, judged):
    rows = [
        {"trace_id": trace, "span_id": str(at), "parent_span_id": str(parent), "role": role, "start_ns": at}
        | {"operation": "execute_tool", "tool_name": f"tool {at}"}
        for at, (trace, parent, role) in enumerate(shape)
    ]
    links = [{"case_id": case, "trace_id": trace, "span_id": str(at)} for case, trace, at in judged]
    traces, expected = {case: trace for case, trace, _ in judged if case}, {}
    for case, trace in traces.items():
        own = trajectory.case_spans(
            pa.Table.from_pylist([row for row in rows if row["trace_id"] == trace], columns.SPAN_OUTLINES),
            [str(at) for *link, at in judged if link == [case, trace]],
            shared=any(other not in (case, None) and its == trace for other, its, _ in judged),
        )
        expected |= {case: trajectory.tool_calls(own)} if own.num_rows else {}
    schema = pa.schema(dict.fromkeys(("case_id", "trace_id", "span_id"), pa.string()))
    spans = pa.Table.from_pylist(rows, columns.SPAN_OUTLINES)
    assert trajectory.tool_calls_of_cases(spans, pa.Table.from_pylist(links, schema), traces) == expected


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_a_histogram_counts_every_score_once(scores):
    bars = histogram(np.array(scores), (0.0, 1.0))
    assert sum(bar.count for bar in bars) == len(scores)
    assert all(bool(bar.count) == (8 <= bar.height <= 100) for bar in bars)


def test_a_score_on_an_edge_counts_in_the_upper_bar():
    assert [bar.count for bar in histogram(np.array([0, 0.3, 0.5, 0.7, 1]), (0, 1))] == [
        1,
        0,
        0,
        1,
        0,
        1,
        0,
        1,
        0,
        1,
    ]
