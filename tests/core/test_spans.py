"""Trajectories, latency, tokens and cost."""

import json
import random
from datetime import UTC, datetime

import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.records import arrays
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.scoring.usage import usage_of_trace
from signaldb_core.traces import prices
from signaldb_core.traces.trajectory import ALIGNED_CALLS, case_spans, diff_tools, message_text, tool_calls
from support.scored import scored, scores, span_table

MS = 10**6
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def span(span_id, parent=None, operation="chat", start=0, took=1, trace_id="t", **columns):
    start_ns = int(NOON.timestamp()) * 10**9 + start * MS
    ids = {"trace_id": trace_id, "span_id": span_id, "parent_span_id": parent}
    return ids | {"operation": operation, "start_ns": start_ns, "end_ns": start_ns + int(took * MS)} | columns


def figures(spans, **columns):
    return scored(scores([1], trace_id="t", span_id="agent", **columns), spans=spans).figures()


def test_tokens_on_the_agent_span_are_not_added_to_the_same_tokens_below_it():
    agent = span("agent", None, "invoke_agent", took=250.9, tokens_in=100, tokens_out=20)
    chat = span("chat", "step", tokens_in=100, tokens_out=20)
    found = figures([agent, span("step", "agent", None), chat, chat])
    assert (found.tokens, found.latency_ms.p95) == (120, 250)
    assert figures([agent, span("search", "agent", "embeddings", tokens_in=7)]).tokens == 120


def test_result_columns_win_over_spans_and_count_once_per_trial():
    stated = {"trace_id": "t", "latency_ms": 100, "tokens_in": 10, "cost_usd": 0.5, "trial": 0}
    rows = [row for name in "abc" for row in scores([1], name, **stated)]
    rows += scores([1], "a", trial=1, latency_ms=300, tokens_in=25, tokens_out=5, cost_usd=1.5)
    run = scored(rows, spans=[span("agent", None, "invoke_agent", took=9000, tokens_in=9000)])
    assert (run.usage.latency_ms.tolist(), run.usage.tokens.tolist()) == ([100, 300], [10, 30])
    assert (run.figures().cost_usd, run.figures().cost_source) == (1.0, "as sent")


def test_latency_percentiles_are_values_that_occurred():
    rows = [row | {"latency_ms": number} for number, row in enumerate(scores([1] * 40))]
    assert scored(rows).figures().latency_ms.model_dump() == {"p50": 20, "p95": 38}


def test_cases_that_share_a_trace_each_take_their_own_subtree():
    spans = [span("root", None, None, took=900, tokens_in=5000)]
    for number in (1, 2):
        spans += [
            span(f"case{number}", "root", None, took=100 * number),
            span(f"chat{number}", f"case{number}", tokens_in=10 * number),
            span(f"tool{number}", f"case{number}", "execute_tool", tool_name=f"tool {number}"),
        ]
    rows = [
        *scores([1], first=1, trace_id="t", span_id="case1"),
        *scores([1], first=2, trace_id="t", span_id="case2"),
    ]
    run = scored(rows + scores([1], first=3, trace_id="t"), spans=spans)
    used = map(arrays.all_known, (run.usage.latency_ms, run.usage.tokens))
    assert list(used) == [[100, 200, None], [10, 20, None]]
    assert tool_calls(case_spans(span_table(spans), ["case2"], shared=True)) == ["tool 2"]
    assert tool_calls(case_spans(span_table(spans), ["case2"], shared=False)) == ["tool 1", "tool 2"]


def test_the_same_span_id_in_two_traces_is_two_spans():
    spans = [span("a", trace_id="t", tokens_in=10), span("a", trace_id="u", tokens_in=30)]
    run = scored(scores([1], trace_id="t") + scores([1], first=1, trace_id="u"), spans=spans)
    assert run.figures().tokens == 20


@given(st.lists(st.tuples(st.none() | st.integers(0, 9), st.integers(0, 3)), min_size=1, max_size=8))
def test_any_parents_missing_or_cyclic_give_the_tokens_of_a_plain_walk(shape):
    parents = {
        number: parent if parent in range(len(shape)) else None for number, (parent, _) in enumerate(shape)
    }

    def ancestors(number):
        found = []
        while (number := parents[number]) is not None and number not in found:
            found.append(number)
        return found

    for number in parents:
        if number in ancestors(number):
            parents[number] = None
    covering = {above for number, (_, tokens) in enumerate(shape) if tokens for above in ancestors(number)}
    expected = sum(tokens for number, (_, tokens) in enumerate(shape) if number not in covering)

    spans = [
        span(str(at), str(parent), start=at, tokens_in=tokens) for at, (parent, tokens) in enumerate(shape)
    ] * 2
    random.Random(0).shuffle(spans)
    assert figures(spans).tokens == (expected or None)
    below = case_spans(span_table(spans), ["0"], shared=True)["span_id"].to_pylist()
    assert below == [str(number) for number in parents if number == 0 or 0 in ancestors(number)]


def test_a_very_deep_trace_is_read():
    chain = [span(str(depth), str(depth - 1), tokens_in=7) for depth in range(20_000)]
    assert figures(chain).tokens == 7


@pytest.mark.parametrize(
    ("provider", "model", "tokens_in"),
    [
        ("openai", "gpt-4o-2024-08-06", 1000),
        ("our-gateway", "gpt-4o", 1000),
        (None, "gemini-2.5-pro", 200_000),
        (None, "gemini-2.5-pro", 200_001),  # A dearer tier.
        ("perplexity", "sonar", 1000),  # A fee for each request.
    ],
)
def test_a_cost_that_was_not_sent_is_what_genai_prices_says(provider, model, tokens_in):
    usage = genai_prices.Usage(input_tokens=tokens_in, output_tokens=50)
    known = None if provider == "our-gateway" else provider
    price = genai_prices.calc_price(usage, model, provider_id=known, genai_request_timestamp=NOON)
    found = figures([span("chat", provider=provider, model=model, tokens_in=tokens_in, tokens_out=50)])
    assert found.cost_usd == pytest.approx(float(price.total_price), rel=1e-12)
    assert found.cost_source == f"genai-prices {genai_prices.__version__}"


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"])
@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.integers(0, 150_000)] * 5), min_size=10, max_size=10, unique=True))
def test_cached_tokens_cost_what_genai_prices_says(model, calls):
    spans, tokens, costs = [], [], []
    for fresh, read, write_5m, write_1h, output in calls:
        usage = {"cache_read_tokens": read, "cache_write_tokens": write_5m + write_1h}
        usage["cache_write_1h_tokens"] = write_1h
        whole = 1 + fresh + read + write_5m + write_1h
        usage_there = genai_prices.Usage(input_tokens=whole, output_tokens=output, **usage)
        price = genai_prices.calc_price(usage_there, model, genai_request_timestamp=NOON).total_price
        # The cached tokens are part of the input, or stand beside it.
        for counted in ({"tokens_in": whole}, {"tokens_in": 1 + fresh, "total_tokens": whole + output}):
            trace_id = f"t{len(spans)}"
            spans.append(span("chat", trace_id=trace_id, model=model, tokens_out=output, **counted, **usage))
            tokens.append(whole + output)
            costs.append(float(price))
    rows = [row for n in range(len(spans)) for row in scores([1], first=n, trace_id=f"t{n}")]
    found = scored(rows, spans=spans).usage
    assert list(found.tokens) == tokens
    assert list(found.cost_usd) == pytest.approx(costs, rel=1e-12)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"cache_read_tokens": 100}, (100, 10)),
        ({"cache_read_tokens": 9000, "cache_write_tokens": 50}, (9150, 10)),
        ({"cache_read_tokens": 60, "total_tokens": 110}, (100, 10)),
        ({"cache_read_tokens": 60, "total_tokens": 170}, (160, 10)),
        ({"cache_read_tokens": 9000, "total_tokens": 110}, (9100, 10)),
        ({"total_tokens": 910}, (100, 810)),
        ({"total_tokens": 0}, (100, 10)),
    ],
)
def test_a_trials_input_has_its_cached_tokens_and_its_output_the_thinking(sent, expected):
    spans = [span("chat", tokens_in=100, tokens_out=10, **sent)]
    for usage in (scored(scores([1], trace_id="t"), spans=spans).usage, usage_of_trace(span_table(spans))):
        assert (*usage.tokens_in, *usage.tokens_out) == expected


def test_a_call_that_gave_no_usage_makes_the_sums_unknown_rather_than_low():
    def usage(*others):
        found = figures([span("a", "outer", model="gpt-4o", tokens_in=1000, tokens_out=0), *others])
        return found.tokens, found.cost_usd

    assert usage(span("streamed", model="gpt-4o")) == (None, None)
    assert usage(span("half", model="gpt-4o", tokens_in=1000)) == (2000, None)
    assert usage(span("paid", cost_usd=1.0)) == (None, 1.0025)
    for harmless in (span("refused", status_code=2), span("outer"), span("inner", "a")):
        assert usage(harmless) == (1000, 0.0025)


def test_embeddings_add_to_the_cost_where_they_have_a_price():
    chat = span("chat", model="gpt-4o", tokens_in=1000, tokens_out=0)
    hosted = span("a", None, "embeddings", provider="openai", model="text-embedding-3-small", tokens_in=10**6)
    local = span("b", None, "embeddings", model="our-own", tokens_in=10**6)
    found = figures([chat, hosted, local])
    assert (found.tokens, found.cost_usd) == (1000, pytest.approx(0.0225))
    assert figures([hosted]).cost_usd is None


def test_past_the_limit_on_models_the_most_used_keep_their_price(monkeypatch):
    monkeypatch.setattr(prices, "MAX_MODELS", 1)
    models = ["gpt-4", "gpt-4o", "gpt-4o"]
    calls = span_table([span("a", model=model, tokens_in=1000, tokens_out=0) for model in models])
    assert list(map(arrays.known, prices.estimate(calls))) == [None, 0.0025, 0.0025]


def test_a_routers_name_for_a_model_finds_its_price():
    assert figures([span("chat", model="openai/gpt-4o", tokens_in=1000, tokens_out=0)]).cost_usd == 0.0025


def test_one_call_without_a_price_makes_the_cost_unknown_rather_than_low():
    found = figures([span(name, model=name, tokens_in=9, tokens_out=1) for name in ("gpt-4o", "our-own")])
    assert (found.tokens, found.cost_usd, found.cost_source) == (20, None, None)


def test_a_cost_on_a_span_covers_the_calls_below_it():
    below = [span("a", "agent", model="gpt-4o", tokens_in=10**6), span("b", "agent", cost_usd=0.25)]
    found = figures([span("agent", None, "invoke_agent", cost_usd=0.75), *below])
    assert (found.cost_usd, found.cost_source) == (0.75, "as sent")


def test_tool_calls_go_by_start_time_and_fall_back_on_the_span_name():
    late, early = (
        span("a", None, "execute_tool", 2, tool_name="refund"),
        span("b", None, "execute_tool", name="look"),
    )
    assert tool_calls(span_table([late, span("c"), early, late])) == ["look", "refund"]
    assert tool_calls(NO_ROWS) == tool_calls(case_spans(NO_ROWS, ["a"], shared=True)) == []


def test_tool_calls_are_marked_against_the_baseline():
    marked = [f"{call.name} {call.kind}" for call in diff_tools(list("abc"), list("baad"))]
    assert marked == ["b same", "c skipped", "a reordered", "a repeated", "d new"]
    assert [call.kind for call in diff_tools(None, ["a", "b"])] == ["same", "same"]


def test_a_runaway_agent_still_has_every_call_listed():
    before = [f"tool {number % 7}" for number in range(3 * ALIGNED_CALLS)]
    calls = diff_tools(["login", *before], [*before, "logout"])
    assert [call.name for call in calls if call.kind != "skipped"] == [*before, "logout"]
    assert [call.name for call in calls if call.kind not in ("same", "reordered")] == ["login", "logout"]


def test_the_text_of_messages_is_the_last_text_part():
    messages = [
        {
            "role": "user",
            "parts": [{"type": "text", "content": "first"}, {"type": "text", "content": "second"}],
        },
        {"role": "assistant", "parts": [{"type": "text", "content": "answer"}, {"type": "tool_call"}, 7]},
    ]
    assert message_text(messages, "user") == message_text(json.dumps(messages), "user") == "second"
    assert message_text(messages, None) == "answer"
    assert message_text(messages, "system") is message_text(None, None) is None
    for text in ("plain", "[1, 2]", "42", "[" * 5000):
        assert message_text(text, "user") == text
