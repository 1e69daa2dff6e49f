"""A policy's limits on latency, cost and tokens."""

import math
from collections.abc import Iterator

import numpy as np

from signaldb_core.compare.alignment import Side
from signaldb_core.compare.paired import UsageMetric, case_usage
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.reasons import REVIEW_OWN_P, SURE_P, reason
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags

MIN_LATENCY_RISE_MS = 100
# A rise of this many percent needs a review, even if few cases made it so. A p95 is the noisier figure.
STEEP_RISES = {"cost_usd": 100, "latency_ms": 400}
# Less is the machine's jitter, whatever its percentage.
_NOTED_LATENCY_RISE_MS = 10
_MAX_DIGITS = 12

# The policy's key, the figure, its name and format, and the limit that applies when none is set.
_LIMITS: tuple[tuple[str, UsageMetric, str, str, float | None], ...] = (
    ("max_p95_latency_increase_pct", "latency_ms", "p95 latency", "{} ms", 50),
    ("max_cost_increase_pct", "cost_usd", "cost per trial", "${}", 25),
    ("max_tokens_increase_pct", "tokens", "tokens per trial", "{}", None),
)


def usage_limits(pair: RunPair, policy: Policy) -> tuple[list[Reason], list[str]]:
    """The limits that were broken or could not be checked, and notes on those that were not applied."""
    reasons, notes, unknown = [], [], []
    for key, metric, name, amount, default in _LIMITS:
        hard: float | None = getattr(policy, key)
        limit = default if hard is None else hard
        if limit is None:
            continue
        found = pair.usage_changes[metric]
        if lost := _lost(pair, policy, metric, name, is_hard=hard is not None):
            reasons.append(lost)
        elif found is None and hard is not None:
            detail = (
                f"The policy sets {key}, but no case has a {name} in both runs. "
                "Send it in both, or take that key out of the policy."
            )
            reasons.append(reason(pair, "inconclusive", "unknown_usage", detail))
        elif found is None:
            unknown.append(name)
        if found is None:
            continue
        change, cases = found
        if change.change_pct is not None and round(change.change_pct, 9) <= limit:
            continue
        rise_ms = change.candidate - change.baseline if metric == "latency_ms" else math.inf
        if hard is None and rise_ms < _NOTED_LATENCY_RISE_MS:
            continue
        before, after = map(amount.format, _told_apart(change.baseline, change.candidate))
        detail = (
            f"The {name} rose{'' if change.change_pct is None else f' by {change.change_pct:,.1f}%'} "
            f"from {before} to {after} on {counted(change.cases, 'case')} (limit {limit:g}%)."
        )
        doubt = f"{detail} That may be noise; set {key} in the policy to make the limit hard."
        is_steep = (change.change_pct or math.inf) > STEEP_RISES.get(metric, math.inf)
        if hard is not None or (rise_ms >= MIN_LATENCY_RISE_MS and change.p_value < SURE_P):
            reasons.append(reason(pair, "fail", key, detail, cases))
        elif is_steep and rise_ms >= MIN_LATENCY_RISE_MS and change.p_value < REVIEW_OWN_P:
            reasons.append(reason(pair, "inconclusive", key, doubt, cases))
        else:
            notes.append(doubt)
    if unknown:
        notes.append(f"Not checked, because no case has it in both runs: {listed(unknown)}.")
    return reasons, notes


def unread_spans(pair: RunPair) -> Iterator[Reason]:
    """For a file as the baseline of a stored run: its rows may link to spans that only a server has."""
    for _, metric, name, _, default in _LIMITS:
        had, has = (~np.isnan(case_usage(side, metric)) for side in (pair.before, pair.after))
        if default and not had.any() and (unread := _traced(pair.before) & has).any():
            detail = (
                f"The baseline's file links to traces but has no {name}, so its limit cannot be checked. "
                "Upload the file, so that its spans count."
            )
            yield reason(pair, "inconclusive", "unknown_usage", detail, np.flatnonzero(unread))
            return


def _lost(pair: RunPair, policy: Policy, metric: UsageMetric, name: str, *, is_hard: bool) -> Reason | None:
    """A model without a price, or spans that never came, must not turn a limit off."""
    had, has = (~np.isnan(case_usage(side, metric)) & pair.shared for side in (pair.before, pair.after))
    lost = had & ~has & (is_hard | ~_may_be_cached(pair)) & (pair.after.crashes == 0)
    rise = int(lost.sum()) - int((has & ~had).sum())
    if rise < min(3, max(had.sum(), 1)) or rise <= policy.max_error_rate * had.sum():
        return None
    unpriced = " A model without a known price needs its cost sent." * (metric == "cost_usd")
    detail = (
        f"The candidate has no {name} for {counted(int(lost.sum()), 'case')} where the baseline has one, so "
        f"its limit cannot be checked. Spans count once they, and the run, are stored.{unpriced}"
    )
    return reason(pair, "inconclusive", "unknown_usage", detail, np.flatnonzero(lost))


def _may_be_cached(pair: RunPair) -> Flags:
    """An answer from a harness's cache has no latency, but still has its tokens or its cost."""
    untimed, *uncounted = (
        np.isnan(case_usage(pair.after, each)) for each in ("latency_ms", "tokens", "cost_usd")
    )
    return untimed & ~np.isnan(case_usage(pair.before, "latency_ms")) & ~(uncounted[0] & uncounted[1])


def _traced(side: Side) -> Flags:
    rows = side.run.rows
    return side.by_case(
        arrays.tally(rows.case, rows.units, arrays.present(rows.table, "trace_id")) > 0, False
    )


def _told_apart(before: float, after: float) -> list[str]:
    """Three digits of each, or as many more as it takes for the two to differ."""
    for digits in range(3, _MAX_DIGITS):
        written = [_rounded(amount, digits) for amount in (before, after)]
        if written[0] != written[1]:
            break
    return written


def _rounded(amount: float, digits: int) -> str:
    decimals = digits - 1 - math.floor(math.log10(amount)) if 0 < amount < math.inf else 0
    return f"{amount:,.{decimals}f}".rstrip("0").rstrip(".") if decimals > 0 else f"{amount:,.0f}"
