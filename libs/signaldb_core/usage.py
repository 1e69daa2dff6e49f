"""Latency, tokens and cost of each trial: as the results state them, else from the trial's spans."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from signaldb_core import arrays, prices
from signaldb_core.arrays import Flags, Floats
from signaldb_core.cells import Rows
from signaldb_core.columns import JUDGE, SPAN_OUTLINES, TASK, complete
from signaldb_core.span_tree import SpanTree

AS_SENT = "as sent"


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """One entry per trial."""

    latency_ms: Floats
    tokens: Floats
    cost_usd: Floats
    priced: Flags  # The cost comes from the price table.

    @property
    def cost_source(self) -> str | None:
        sent = (~np.isnan(self.cost_usd) & ~self.priced).any()
        return ", ".join([AS_SENT] * bool(sent) + ([prices.source()] if self.priced.any() else [])) or None


def usage_of(rows: Rows, spans: pa.Table) -> Usage:
    def stated(column: str) -> Floats:
        return arrays.group_means(rows.trial, rows.trials, _amounts(rows.table, column))

    latency, cost = stated("latency_ms"), stated("cost_usd")
    tokens = np.nan_to_num(stated("tokens_in")) + np.nan_to_num(stated("tokens_out"))
    priced = np.zeros(rows.trials, dtype=np.bool_)
    if spans.num_rows and rows.traces[0]:
        traced = _TrialSpans(rows, SpanTree(complete(spans, SPAN_OUTLINES)))
        latency = np.where(np.isnan(latency), traced.latency(), latency)
        tokens = np.where(tokens > 0, tokens, traced.tokens())
        traced_cost, priced = traced.cost(wanted=np.isnan(cost))
        cost = np.where(np.isnan(cost), traced_cost, cost)
    return Usage(
        latency_ms=latency, tokens=np.where(tokens > 0, tokens, np.nan), cost_usd=cost, priced=priced
    )


def percentile(values: Floats, percent: int) -> float | None:
    """Always one of the known values: that at `percent` of the way through them, rounded down."""
    ordered = np.sort(values[~np.isnan(values)])
    return float(ordered[min(len(ordered) - 1, percent * len(ordered) // 100)]) if len(ordered) else None


def _amounts(table: pa.Table, column: str) -> Floats:
    values = arrays.floats(table, column)
    return np.where(values >= 0, values, np.nan)


class _TrialSpans:
    """Gives each span to at most one trial.

    A trial has the trace of its earliest linked result. Where trials share a trace, a span goes to the
    trial that judged it or its closest judged ancestor, and to none if several trials judged that.
    """

    def __init__(self, rows: Rows, tree: SpanTree) -> None:
        self._tree, self._trials = tree, rows.trials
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
        self._judged = arrays.tally(judged_span, spans.num_rows, judging) > 0

        whole = arrays.pick(by_trace, arrays.pick(theirs, span_trace))
        self._trial = np.where(whole >= 0, whole, arrays.pick(by_span, tree.nearest(self._judged)))
        roles, role = arrays.encode(spans, "role")
        parts = np.array([*roles, ""], dtype=object)[role]
        if JUDGE in roles:  # What an evaluator spends is not the agent's.
            self._trial[tree.nearest(parts == JUDGE) >= 0] = -1

        operations, operation = arrays.encode(spans, "operation")
        kinds = np.array([*operations, ""], dtype=object)[operation]
        self._is_agent: Flags = (kinds == "invoke_agent") | (parts == TASK)
        self._tokens_in = np.nan_to_num(_amounts(spans, "tokens_in"))
        self._tokens_out = np.nan_to_num(_amounts(spans, "tokens_out"))
        # An agent's span often repeats the sum of its model calls, so only the lowest level counts.
        has_tokens = (self._tokens_in + self._tokens_out > 0) & (kinds != "embeddings")
        self._counted = tree.lowest(has_tokens & (self._trial >= 0))

    def latency(self) -> Floats:
        """Whole milliseconds of the earliest agent or task span, else of the longest judged span."""
        start, end = (arrays.ints(self._tree.spans, column, -1) for column in ("start_ns", "end_ns"))
        timed = (start >= 0) & (end >= start) & (self._trial >= 0)
        duration = np.where(timed, end - start, 0)
        agent = arrays.firsts(self._trial, self._trials, timed & self._is_agent, start, -duration)
        judged = arrays.firsts(self._trial, self._trials, timed & self._judged, -duration)
        span = np.where(agent >= 0, agent, judged)
        return np.where(span >= 0, duration[span] // 10**6, np.nan)

    def tokens(self) -> Floats:
        return self._total(self._tokens_in + self._tokens_out, self._counted)

    def cost(self, wanted: Flags) -> tuple[Floats, Flags]:
        """The wanted trials' cost, and which were priced. One call without a price makes it unknown."""
        sent = _amounts(self._tree.spans, "cost_usd")
        stated = ~np.isnan(sent) & (self._trial >= 0)
        # A stated cost covers the calls below it: the highest one counts, and only other calls are priced.
        covered = self._tree.nearest(stated) >= 0
        to_price = self._counted & ~covered & wanted[self._trial]
        cost = sent.copy()
        cost[to_price] = prices.estimate(self._tree.spans.filter(to_price))
        counted = self._tree.highest(stated) | to_price
        total = np.minimum(self._total(cost, counted), arrays.LARGEST)
        total[arrays.tally(self._trial, self._trials, counted) == 0] = np.nan
        return total, (arrays.tally(self._trial, self._trials, to_price) > 0) & ~np.isnan(total)

    def _total(self, values: Floats, where: Flags) -> Floats:
        return np.bincount(self._trial[where], values[where], self._trials).astype(np.float64)
