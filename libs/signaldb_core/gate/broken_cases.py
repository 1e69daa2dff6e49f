"""A few cases that broke, which no figure of the whole run would show."""

from collections.abc import Iterator

from signaldb_core.compare.warnings import listed
from signaldb_core.gate.reasons import p_is
from signaldb_core.models.gate import Decision, Policy, Reason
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
