"""Latency, tokens and cost of each trial: as the results state them, else from the trial's spans."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.records.columns import CACHED, JUDGE, SPAN_OUTLINES, TASK, complete
from signaldb_core.scoring.cells import Rows
from signaldb_core.traces import prices
from signaldb_core.traces.span_tree import SpanTree
from signaldb_core.traces.tokens import amounts, tokens_of

AS_SENT = "as sent"

MODEL_CALLS = ("chat", "text_completion", "generate_content")
STATUS_ERROR = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """One entry per trial, which is NaN where it is unknown."""

    latency_ms: Floats
    tokens_in: Floats  # With the cached tokens.
    tokens_out: Floats
    cost_usd: Floats
    priced: Flags  # The cost comes from the price table.

    @property
    def tokens(self) -> Floats:
        total = np.nan_to_num(self.tokens_in) + np.nan_to_num(self.tokens_out)
        return np.where(total > 0, total, np.nan)

    @property
    def cost_source(self) -> str | None:
        sent = (~np.isnan(self.cost_usd) & ~self.priced).any()
        return ", ".join([AS_SENT] * bool(sent) + ([prices.source()] if self.priced.any() else [])) or None


def usage_of(rows: Rows, spans: pa.Table) -> Usage:
    def stated(column: str) -> Floats:
        return arrays.group_means(rows.trial, rows.trials, amounts(rows.table, column))

    usage = Usage(
        latency_ms=stated("latency_ms"),
        tokens_in=stated("tokens_in"),
        tokens_out=stated("tokens_out"),
        cost_usd=stated("cost_usd"),
        priced=np.zeros(rows.trials, dtype=np.bool_),
    )
    if not spans.num_rows or not rows.traces[0]:
        return usage
    tree = SpanTree(complete(spans, SPAN_OUTLINES))
    return _TrialSpans(tree, rows.trials, *trial_of_spans(rows, tree)).fill(usage)


def usage_of_trace(spans: pa.Table) -> Usage:
    """What `usage_of` gives a trial that has these spans to itself, and states nothing."""
    tree, unknown = SpanTree(complete(spans, SPAN_OUTLINES)), np.full(1, np.nan)
    trial = np.zeros(tree.spans.num_rows, dtype=np.int64)
    nothing = Usage(
        latency_ms=unknown, tokens_in=unknown, tokens_out=unknown, cost_usd=unknown, priced=np.array([False])
    )
    return _TrialSpans(tree, 1, trial, judged=trial < 0).fill(nothing)


def judging_of(results: pa.Table) -> tuple[int | None, float | None]:
    """The tokens and the cost of all of a run's evaluators. Each is unknown if a judge's answer lacks it.

    A judge is an evaluator that ever reports usage. A call of one that failed has none to report.
    """
    tokens, cost = amounts(results, "judge_tokens"), amounts(results, "judge_cost_usd")
    reported = ~np.isnan(tokens) | ~np.isnan(cost)
    if not reported.any():
        return None, None
    _, name = arrays.encode(results, "name")
    counted = reported | (np.isin(name, name[reported]) & ~arrays.present(results, "error"))
    total = arrays.known(math.fsum(tokens[counted]))
    # Capped, so that no sum can overflow.
    spent = arrays.known(math.fsum(np.minimum(cost[counted], arrays.LARGEST / (len(cost) + 1))))
    return None if total is None else int(total), spent


def percentile(values: Floats, percent: int) -> float | None:
    """Always one of the known values: that at `percent` of the way through them, rounded down."""
    ordered = np.sort(values[~np.isnan(values)])
    return float(ordered[min(len(ordered) - 1, percent * len(ordered) // 100)]) if len(ordered) else None


def trial_of_spans(rows: Rows, tree: SpanTree) -> tuple[Ints, Flags]:
    """Each span's trial, if it has one, and whether a result judged the span.

    A trial has the trace of its earliest linked result. Where trials share a trace, a span goes to the
    trial that judged it or its closest judged ancestor, and to none if several trials judged that.
    """
    spans = tree.spans
    traces, row_trace = rows.traces
    trial_trace = rows.earliest(row_trace, rows.trial, rows.trials)
    span_traces, span_trace = arrays.encode(spans, "trace_id")
    union, ours, theirs = arrays.merge(traces, span_traces)

    linked = np.flatnonzero(trial_trace >= 0)
    by_trace = arrays.sole(ours[trial_trace[linked]], linked, len(union))
    judged_span = tree.find(rows.table, "span_id")
    judging = (judged_span >= 0) & (row_trace == trial_trace[rows.trial])
    by_span = arrays.sole(judged_span[judging], rows.trial[judging], spans.num_rows)
    judged = arrays.tally(judged_span, spans.num_rows, judging) > 0

    whole = arrays.pick(by_trace, arrays.pick(theirs, span_trace))
    return np.where(whole >= 0, whole, arrays.pick(by_span, tree.nearest(judged))), judged


class _TrialSpans:
    """What the spans of each trial add up to. `trial` gives each span's trial."""

    def __init__(self, tree: SpanTree, trials: int, trial: Ints, judged: Flags) -> None:
        self._tree, self._trials, self._trial, self._judged = tree, trials, trial, judged
        spans = tree.spans
        roles, role = arrays.encode(spans, "role")
        parts = np.array([*roles, ""], dtype=object)[role]
        if JUDGE in roles:  # What an evaluator spends is not the agent's.
            self._trial = np.where(tree.nearest(parts == JUDGE) >= 0, -1, trial)
        owned = self._trial >= 0
        self._cached: Flags = owned & (parts == CACHED)

        operations, operation = arrays.encode(spans, "operation")
        kinds = np.array([*operations, ""], dtype=object)[operation]
        self._is_agent: Flags = (kinds == "invoke_agent") | (parts == TASK)
        self._tokens = tokens = tokens_of(spans)
        has_tokens = owned & (np.nan_to_num(tokens.input) + np.nan_to_num(tokens.output) > 0)
        embeds = kinds == "embeddings"
        # An agent's span often repeats the sum of its model calls, so only the lowest level counts.
        self._counted = tree.lowest(has_tokens & ~embeds)
        self._embeddings = tree.lowest(has_tokens & embeds)

        # A call that answered and gave no usage, as a streamed one may, leaves the sum too low.
        is_call = np.array([*(name in MODEL_CALLS for name in operations), False])[operation]
        silent = owned & is_call & np.isnan(tokens.input) & np.isnan(tokens.output)
        silent &= arrays.ints(spans, "status_code", 0) != STATUS_ERROR
        if silent.any():
            silent &= tree.lowest(silent | self._counted) & (tree.nearest(self._counted) < 0)
        self._silent: Flags = silent

    def fill(self, stated: Usage) -> Usage:
        """What the results state wins."""
        no_tokens, no_cost = np.isnan(stated.tokens), np.isnan(stated.cost_usd)
        no_tokens &= self._any(self._counted) & ~self._any(self._silent)
        tokens_in, tokens_out = (
            self._total(np.nan_to_num(counts), self._counted)
            for counts in (self._tokens.input, self._tokens.output)
        )
        cost, priced = self._cost(wanted=no_cost)
        return Usage(
            latency_ms=np.where(np.isnan(stated.latency_ms), self._latency(), stated.latency_ms),
            tokens_in=np.where(no_tokens, tokens_in, stated.tokens_in),
            tokens_out=np.where(no_tokens, tokens_out, stated.tokens_out),
            cost_usd=np.where(no_cost, cost, stated.cost_usd),
            priced=priced,
        )

    def _latency(self) -> Floats:
        """Whole milliseconds of the earliest agent or task span, else of the longest judged span.

        How fast a cache answered says nothing about the agent.
        """
        start, end = (arrays.ints(self._tree.spans, column, -1) for column in ("start_ns", "end_ns"))
        timed = (start >= 0) & (end >= start) & (self._trial >= 0)
        duration = np.where(timed, end - start, 0)
        agent = arrays.firsts(self._trial, self._trials, timed & self._is_agent, start, -duration)
        judged = arrays.firsts(self._trial, self._trials, timed & self._judged, -duration)
        span = np.where(agent >= 0, agent, judged)
        return np.where((span >= 0) & ~self._any(self._cached), duration[span] // 10**6, np.nan)

    def _cost(self, wanted: Flags) -> tuple[Floats, Flags]:
        """The wanted trials' cost, and which were priced. One call without a price makes it unknown."""
        sent = amounts(self._tree.spans, "cost_usd")
        stated = ~np.isnan(sent) & (self._trial >= 0)
        # A stated cost covers the calls below it: the highest one counts, and only other calls are priced.
        uncovered = (self._tree.nearest(stated) < 0) & wanted[self._trial]
        to_price = (self._counted | self._embeddings) & uncovered
        cost = sent.copy()
        cost[to_price] = prices.estimate(self._tree.spans.filter(to_price))
        to_price &= ~(self._embeddings & np.isnan(cost))  # An embedder without a price is mostly a local one.
        counted = self._tree.highest(stated) | to_price
        total = np.minimum(self._total(cost, counted), arrays.LARGEST)
        total[~self._any(counted & ~self._embeddings) | self._any(self._silent & uncovered)] = np.nan
        return total, self._any(to_price) & ~np.isnan(total)

    def _any(self, where: Flags) -> Flags:
        return arrays.tally(self._trial, self._trials, where) > 0

    def _total(self, values: Floats, where: Flags) -> Floats:
        return np.bincount(self._trial[where], values[where], self._trials).astype(np.float64)
