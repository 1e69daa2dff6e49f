"""A few cases that broke, which no figure of the whole run would show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.reasons import p_is
from signaldb_core.models.gate import MAX_REASON_CASES, Decision, Gate, OwnReason, Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.stability.assessment import Assessment
from signaldb_core.stability.counts import BETTER, WORSE


def broken_cases(found: Assessment, policy: Policy) -> Iterator[Reason]:
    """A new model breaks some cases and fixes others, so the fixed ones count against the broken."""
    broken, fixed = found.cases("broken"), len(found.cases("fixed"))
    excess = len(broken) - fixed - policy.max_broken_cases
    by_history = found.lone_broken - found.lone_fixed > policy.max_broken_cases
    if excess > 0:
        wanted = found.plan.cases if found.plan else []
        may_be_fixed = sum(
            flip.way == BETTER and flip.stability != "fixed"
            for flip in (found.flips[w.case_id] for w in wanted)
        )
        detail = _what_broke(found, policy)
        if by_history or excess > may_be_fixed:
            yield _reason("fail", detail, broken)
        else:
            more = f"Rerun the {counted(may_be_fixed, 'improved case')} that may make up for that."
            yield _reason("inconclusive", f"{detail} {more}", broken)
    elif by_history:
        # Trying again must not be a way to a pass.
        detail = (
            f"{counted(found.lone_broken, 'case')} failed for the first time ({p_is(found.lone_p)}), "
            f"but reruns leave {len(broken):,} broken and {fixed:,} fixed. "
            "Find what differed, and run the whole set again."
        )
        yield _reason("inconclusive", detail, broken or _regressed(found))
    elif excess + len(crashed := [each for each, flip in found.flips.items() if flip.by_crashes]) > 0:
        detail = (
            f"{counted(len(crashed), 'case')} may be broken, but the agent crashed in the reruns, as in "
            "an outage. Find why, and rerun them."
        )
        yield _reason("inconclusive", detail, [*broken, *crashed])


def _what_broke(found: Assessment, policy: Policy) -> str:
    broken, fixed = [found.flips[each] for each in found.cases("broken")], len(found.cases("fixed"))
    words = f"{counted(len(broken), 'case')} broke" + f", against {fixed:,} fixed" * bool(fixed)
    words += f" (limit {policy.max_broken_cases:,})" * bool(policy.max_broken_cases)
    if all(flip.by_reruns for flip in broken):
        return f"{words}: {'the first' if broken[1:] else 'it'} {broken[0].record}."
    return (
        f"{words}: steady over the baseline and {counted(len(found.history), 'earlier run')}, and more than "
        f"flakiness explains ({p_is(found.lone_p)})."
    )


def _regressed(found: Assessment) -> list[str]:
    return [case_id for case_id, flip in found.flips.items() if flip.way == WORSE]


def _reason(decision: Decision, detail: str, cases: list[str]) -> Reason:
    return Reason(gate="broken_cases", decision=decision, detail=detail, cases=cases, total_cases=len(cases))


@dataclass(frozen=True, kw_only=True)
class Breakage:
    """What a gate's `broken_cases` held against a candidate, as it is recorded."""

    decision: Decision
    cases: list[str]  # The first ones.
    total_cases: int
    fixed: int

    @classmethod
    def of(cls, gate: Gate) -> Self | None:
        reason = next((each for each in gate.reasons if each.gate == "broken_cases"), None)
        if reason is None or gate.comparison is None or gate.comparison.stability is None:
            return None
        return cls(
            decision=reason.decision,
            cases=reason.cases[:MAX_REASON_CASES],
            total_cases=reason.total_cases,
            fixed=gate.comparison.stability.fixed,
        )


def with_breakages(
    gate: Gate, pair: RunPair, earlier: Sequence[Breakage], policy: Policy, *, has_reruns: bool
) -> Gate:
    """What earlier gates of the pair found stands, or leaving their reruns out would be a way to a pass.

    Only further reruns settle what was left `inconclusive`.
    """
    own = Breakage.of(gate)
    if not earlier or (own and own.decision == "fail"):
        return gate
    regressed = set(pair.case_ids("regressions", None, None))
    for found in sorted(earlier, key=lambda each: each.decision != "fail"):
        is_final = found.decision == "fail"
        cases = [each for each in found.cases if each in regressed]
        total = min(found.total_cases - len(found.cases) + len(cases), len(regressed))
        if total - found.fixed > policy.max_broken_cases and (is_final or not (own or has_reruns)):
            remedy = "Fix the agent, and gate a new run." if is_final else "Settle that with --reruns."
            state = "broken" if is_final else "that may be broken"
            detail = f"An earlier gate of these runs found {counted(total, 'case')} {state}. {remedy}"
            told = OwnReason(
                gate="found_broken", decision="fail" if is_final else "inconclusive", detail=detail
            )
            gate = gate.with_reasons([told])
            added = next(each for each in gate.reasons if each.gate == told.gate)
            added.cases, added.total_cases = cases, total
            break
    return gate


def stability_notes(found: Assessment, *, held: bool) -> Iterator[str]:
    """`held` says that `broken_cases` is a reason."""
    if (broken := found.cases("broken")) and not held:
        yield (
            f"{counted(len(broken), 'case')} broke and {len(found.cases('fixed')):,} were fixed, within what "
            f"the policy allows: {listed(broken)}."
        )
    if found.hidden_edits:
        yield (
            "History was not used, because the eval set changed since the baseline and nothing says in which "
            "cases. Store the set, or rerun the baseline."
        )
    if found.outdated:
        yield "The baseline broke cases itself, so the runs before it cannot show which cases broke since."
    unsure = [each for each in _regressed(found) if found.flips[each].stability == "unsure"]
    if steady := [each for each in unsure if found.flips[each].is_steady]:
        yield (
            f"Steady before, and failing: {listed(steady)}. Reruns would tell flaky from broken: "
            "see --rerun-list."
        )
    if lasting := [each for each in unsure if found.flips[each].wanted[1]]:
        yield (
            "Failed every rerun, with too little history to show that the baseline would not: "
            f"{listed(lasting)}. Rerun the baseline too, with --baseline-task or --baseline-reruns."
        )
