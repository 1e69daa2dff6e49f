"""A policy's limits on latency, cost, tokens, pass rate and single cases."""

import math
from collections.abc import Iterator

import numpy as np

from signaldb_core import arrays
from signaldb_core.advice import counted, listed
from signaldb_core.arrays import Flags
from signaldb_core.compare import REGRESSION, UNJUDGED, RunPair
from signaldb_core.gate.reasons import SURE_P, reason
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.paired import UsageMetric
from signaldb_core.pass_rule import FAIL, PASS

MIN_LATENCY_RISE_MS = 100
# Less is the machine's jitter, whatever its percentage.
_NOTED_LATENCY_RISE_MS = 10
_MAX_DIGITS = 12

# The policy's key, the figure, its name and format, and the limit that applies when none is set.
_USAGE_LIMITS: tuple[tuple[str, UsageMetric, str, str, float | None], ...] = (
    ("max_p95_latency_increase_pct", "latency_ms", "p95 latency", "{} ms", 50),
    ("max_cost_increase_pct", "cost_usd", "cost per case", "${}", 25),
    ("max_tokens_increase_pct", "tokens", "tokens per case", "{}", None),
)


def usage_limits(pair: RunPair, policy: Policy) -> tuple[list[Reason], list[str]]:
    """The limits that were broken, and notes on those that were not applied."""
    reasons, notes, unknown = [], [], []
    for key, metric, name, amount, default in _USAGE_LIMITS:
        hard: float | None = getattr(policy, key)
        limit = default if hard is None else hard
        if limit is None:
            continue
        if (found := pair.usage_changes[metric]) is None:
            unknown.append(name)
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
        if hard is None and (rise_ms < MIN_LATENCY_RISE_MS or change.p_value >= SURE_P):
            notes.append(f"{detail} That may be noise; set {key} in the policy to make the limit hard.")
        else:
            reasons.append(reason(pair, "fail", key, detail, cases))
    if unknown:
        notes.append(f"Not checked, because no case has it in both runs: {listed(unknown)}.")
    return reasons, notes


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


def quality_limits(pair: RunPair, policy: Policy, removed: Flags) -> Iterator[Reason]:
    if (limit := policy.max_pass_rate_drop) is not None:
        for test in pair.tests:
            if test.metric == "pass_rate" and test.drop > limit:
                detail = (
                    f"The pass rate of {test.evaluator} fell by {test.drop * 100:.1f} points "
                    f"on {counted(len(test.cases), 'case')} (limit {limit * 100:g})."
                )
                yield reason(pair, "fail", "max_pass_rate_drop", detail, test.worst_cases(pair.deltas))

    if policy.max_regressions is not None:
        # A crash leaves no score to regress, so the comparison calls the case unjudged.
        broke = pair.cases_of((pair.before.verdict == PASS) & (pair.after.pass_rate < 0.5))
        broke &= pair.after.crashes > pair.before.crashes
        cases = pair.order(broke | (pair.outcomes == REGRESSION))
        if len(cases) > policy.max_regressions:
            what = "regressed or crashed" if broke.any() else "regressed"
            detail = f"{counted(len(cases), 'case')} {what} (limit {policy.max_regressions:,})."
            yield reason(pair, "fail", "max_regressions", detail, cases)

    if policy.must_pass:
        yield from _must_pass(pair, policy.must_pass, removed)


def _must_pass(pair: RunPair, entries: list[str], removed: Flags) -> Iterator[Reason]:
    required, unknown = pair.among([]), []
    for entry in dict.fromkeys(entries):
        case = arrays.position(pair.cases, entry)
        named = [pair.slices.get(("category", entry)), pair.slices.get(("tag", entry)), case]
        if all(cases is None for cases in named):
            unknown.append(repr(entry[:60]))
        for cases in named:
            if cases is not None:
                required[cases] = True
    if unknown:
        detail = f"must_pass names no case, category or tag of either run: {listed(unknown)}."
        yield reason(pair, "error", "policy", detail)

    after = pair.after
    only_errored = (after.count(after.run.rows.errored) > 0) & ~after.judged
    doubted = (after.verdict == FAIL) | ((only_errored | (pair.moves == UNJUDGED)) & (pair.sign != 0))
    passed = pair.cases_of(after.verdict == PASS) & ~pair.cases_of(doubted) & (after.crashes == 0)
    if len(cases := np.flatnonzero(required & ~passed & ~removed)):
        detail = f"{counted(len(cases), 'case')} that must pass failed, crashed or went unjudged."
        yield reason(pair, "fail", "must_pass", detail, cases)
