"""Whether both runs are whole enough to be judged: missing cases, missing evaluators and lost trials."""

from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np

from signaldb_core.compare.alignment import Side
from signaldb_core.compare.losses import Loss, losses, planned_trials, uploaded_twice
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import listed
from signaldb_core.gate.reasons import REVIEW_OWN_P, SURE_P, p_is, reason
from signaldb_core.harness_facts import NOT_RUN
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.present.formatting import count as counted
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.records.names import composed
from signaldb_core.scoring.pass_rule import FAIL, rules_for
from signaldb_core.stats import statistics
from signaldb_core.text import excerpt

LOST_TRIALS_NEEDED = 3  # One timeout in a small suite is bad luck.
MAX_NEW_CASES = 0.2


def repeated_uploads(pair: RunPair, *exported: Collection[str]) -> Iterator[Reason]:
    """An export does not tell its run's uploads apart, so for each side `exported` names such cases."""
    for role, side, named in zip(("baseline", "candidate"), (pair.before, pair.after), exported, strict=True):
        renamed = pair.pairing.renamed if side is pair.before else {}
        twice = uploaded_twice(side) | _among(pair, [renamed.get(each, each) for each in named])
        if len(cases := np.flatnonzero(twice)):
            detail = (
                f"Two uploads to the {role} hold the same evaluator and trial for "
                f"{counted(len(cases), 'case')}, as when a CI job is run again. "
                "Give each attempt its own run id."
            )
            yield reason(pair, "error", "duplicate_results", detail, cases)


def removed_from_set(pair: RunPair, removed_cases: Collection[str]) -> Flags:
    return _among(pair, removed_cases) & ~pair.after.ran


def _among(pair: RunPair, case_ids: Collection[str]) -> Flags:
    found = (arrays.position(pair.cases, composed(each)) for each in case_ids)
    return pair.among([case for case in found if case is not None])


def coverage(pair: RunPair, policy: Policy, removed: Flags) -> Iterator[Reason]:
    """Whether the candidate ran what the baseline ran, and the two have enough in common."""
    before, after = pair.before, pair.after
    missing = np.flatnonzero(~after.ran & ~removed)
    if len(missing) > policy.max_missing_cases:
        detail = (
            f"The candidate has no result for {len(missing):,} of the baseline's "
            f"{counted(int(before.ran.sum()), 'case')} (limit {policy.max_missing_cases}). "
            "A crashed agent often sends nothing."
        )
        yield reason(pair, "fail", "max_missing_cases", detail, missing)

    expected = (before.cell >= 0) & ~removed[pair.case] & _decides(pair)[pair.name]
    lacking = [
        index
        for index, own in enumerate(pair.cells_of)
        if expected[own].any() and not (after.cell[own] >= 0).any()
    ]
    if lacking:
        detail = f"The candidate has no result from {listed([pair.names[index] for index in lacking])}."
        cases = np.flatnonzero(pair.cases_of(expected & np.isin(pair.name, lacking)))
        yield reason(pair, "fail", "missing_evaluator", detail, cases)

    shared = len(np.unique(np.concatenate([np.zeros(0), *(test.cases for test in pair.tests if test.sign)])))
    if shared < (needed := max(policy.min_cases, 1)):
        detail = f"The runs share {counted(shared, 'judged case')}, and a decision takes {needed:,}."
        yield reason(pair, "inconclusive", "min_cases", detail)

    new, ran = np.flatnonzero(~before.ran), int(after.ran.sum())
    if len(new) / ran > MAX_NEW_CASES:
        detail = (
            f"The baseline did not run {len(new):,} of the candidate's {counted(ran, 'case')} "
            f"(limit {MAX_NEW_CASES:.0%}). Run the baseline on the same cases."
        )
        yield reason(pair, "inconclusive", "no_baseline", detail, new)


def lost_scores(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    """A verdict without its graded score leaves the mean untested, which would hide a fall from 5 to 3."""
    before, after = pair.before, pair.after
    both = before.judged & after.judged
    had, has = both & ~np.isnan(before.mean), both & ~np.isnan(after.mean)
    for name, rule, own in zip(pair.names, pair.rules, pair.cells_of, strict=True):
        rise = int(had[own].sum() - has[own].sum())
        large = rise >= LOST_TRIALS_NEEDED and rise / both[own].sum() > policy.review_drop
        if large and rule.sign and not arrays.all_zero_or_one(before.mean[own][had[own]]):
            cases = pair.case[own][(had & ~has)[own]]
            if statistics.mcnemar(len(cases), len(cases) - rise) < policy.alpha:
                detail = (
                    f"{name} has a verdict but no score for {counted(len(cases), 'case')} that the baseline "
                    "scored, so its mean cannot be compared there. Send the scores, or use a new baseline."
                )
                yield reason(pair, "inconclusive", "lost_scores", detail, cases)


def lost_trials(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    before, after = pair.before, pair.after
    ran, still_runs = (
        list((arrays.tally(pair.name, len(pair.names), side.cell >= 0) > 0) & _decides(pair))
        for side in (before, after)
    )
    candidate = losses(pair, after)
    # An evaluator that a run lacks altogether is another reason, or a note.
    yield from _error_rates(
        pair, policy, "baseline", before, _only(losses(pair, before, with_absent=False), ran)
    )
    counted_once = _without_echoes(pair, _only(candidate, still_runs))
    yield from _error_rates(pair, policy, "candidate", after, counted_once)
    both = [old and new for old, new in zip(ran, still_runs, strict=True)]
    old, new = _only(losses(pair, before), both), _only(candidate, both)
    yield from (
        list(_more_lost(pair, policy, old, new))
        or list(_hard_cases_lost(pair, old, new))
        or _newly_lost(pair, old, new)
    )


def unfinished_trials(pair: RunPair) -> Iterator[Reason]:
    """For a candidate that is still open: fewer trials than the baseline's may be only the first ones."""
    if (made := planned_trials(pair.candidate.rows)) < (usual := planned_trials(pair.baseline.rows)):
        detail = (
            f"The candidate is still open, and has {counted(made, 'trial')} of a case where the baseline has "
            f"{usual:,}. Close it once it has sent them all."
        )
        yield reason(pair, "inconclusive", "still_open", detail)


def not_run(pair: RunPair) -> Iterator[Reason]:
    """What a harness never ran is no bad luck, and one such error may stand for any number of tests."""
    rows = pair.candidate.rows
    errors, error = arrays.encode(rows.table, "task_error")
    skipped = np.array([*(text.startswith(NOT_RUN) for text in errors), False])[error]
    if first := skipped.any() and rows.first_text("task_error", skipped):
        cases = pair.after.by_case(arrays.tally(rows.case, rows.units, skipped) > 0, False)
        why = " ".join(excerpt(first, 200).split())
        detail = f"The candidate's harness did not run all that it set out to ({why}). Run it to its end."
        yield reason(pair, "inconclusive", "incomplete_run", detail, np.flatnonzero(cases))


def _decides(pair: RunPair) -> Flags:
    """The evaluators whose losses matter: not the neutral ones, unless only the candidate says so."""
    decides = np.array([rule.sign != 0 for rule in pair.rules], dtype=np.bool_)
    if not decides.all():
        own = rules_for([pair.baseline.rows.table], {})
        for at, (name, rule) in enumerate(zip(pair.names, pair.rules, strict=True)):
            decides[at] |= not rule.direction_set and name in own and own[name].sign != 0
    return decides


def _without_echoes(pair: RunPair, found: list[Loss]) -> list[Loss]:
    """A judge that gives several names errors under yet another, on cases that those names lost as well."""
    judged = {pair.names[index] for index in np.unique(pair.name[pair.before.judged | pair.after.judged])}
    lost = pair.among(np.concatenate([loss.cases for loss in found if loss.evaluator in (None, *judged)]))
    return [loss for loss in found if loss.evaluator in (None, *judged) or not lost[loss.cases].all()]


def _only(found: list[Loss], evaluators: list[np.bool_]) -> list[Loss]:
    return [loss for loss, kept in zip(found, [True, *evaluators], strict=True) if kept]


def _error_rates(
    pair: RunPair, policy: Policy, role: Literal["baseline", "candidate"], side: Side, found: list[Loss]
) -> Iterator[Reason]:
    needed = LOST_TRIALS_NEEDED if policy.max_error_rate else 1
    over = [
        loss
        for loss in found
        if loss.lost >= max(min(needed, loss.trials), 1) and loss.lost / loss.trials > policy.max_error_rate
    ]
    for loss in over:
        if loss.evaluator is not None and over[0].evaluator is None and loss.lost == loss.crashed:
            continue  # The crashes have been named once.
        size = f"{loss.lost:,} of the {role}'s {counted(loss.trials, 'trial')}"
        rate = f"({loss.lost / loss.trials:.1%}, limit {policy.max_error_rate * 100:g}%)"
        if loss.evaluator is None:
            detail = f"The agent crashed in {size} {rate}."
        else:
            causes = (("errored", loss.errored), ("crashed", loss.crashed), ("without a result", loss.absent))
            why = ", ".join(f"{count:,} {cause}" for cause, count in causes if count)
            detail = f"{loss.evaluator} lost {size} {rate}: {why}."
        if example := _first_error(side, loss):
            detail += f" First error: {example}"
        if role == "baseline":
            yield reason(pair, "error", "baseline_errors", detail, loss.cases)
        else:
            yield reason(pair, "fail", "max_error_rate", detail, loss.cases)


def _first_error(side: Side, loss: Loss) -> str | None:
    rows = side.run.rows
    column, chosen = "task_error", rows.crashed
    if loss.evaluator is not None and loss.errored:
        column, chosen = "error", rows.errored & (rows.name == arrays.position(rows.names, loss.evaluator))
    text = rows.first_text(column, chosen) if loss.errored or loss.crashed else None
    return text and " ".join(excerpt(text, 200).split())


def _more_lost(pair: RunPair, policy: Policy, before: list[Loss], after: list[Loss]) -> Iterator[Reason]:
    """Lost cases drop out of the figures, so a candidate must not lose more of them than chance explains."""
    groups = [(old.evaluator, old.cases, new.cases) for old, new in zip(before, after, strict=True)]
    lost_to = {f"were lost to {name}" if name else "crashed": (old, new) for name, old, new in groups}
    lost_to["were lost to an error or crash"] = (
        np.concatenate([old for _, old, _ in groups]),
        np.concatenate([new for _, _, new in groups]),
    )
    tests: dict[bytes, tuple[str, Ints, int]] = {}
    for what, (old_cases, new_cases) in lost_to.items():
        old, new = pair.among(old_cases) & pair.shared, pair.among(new_cases) & pair.shared
        if (old != new).any():  # Evaluators that lost the very same cases are one test.
            only_new, only_old = np.flatnonzero(new & ~old), np.flatnonzero(old & ~new)
            tests.setdefault(only_new.tobytes() + b"|" + only_old.tobytes(), (what, only_new, len(only_old)))
    p_values = statistics.holm([statistics.mcnemar(len(new), old) for _, new, old in tests.values()])
    rises = [(p, *test) for p, test in zip(p_values, tests.values(), strict=True) if len(test[1]) > test[2]]
    for p, what, cases, in_baseline in sorted(rises, key=lambda rise: rise[0]):
        rise = len(cases) - in_baseline
        detail = (
            f"More cases {what}: {len(cases):,} in the candidate alone, "
            f"against {in_baseline:,} in the baseline alone ({p_is(p)})."
        )
        if p < SURE_P:
            yield reason(pair, "fail", "lost_cases", detail, cases)
            return
        large = rise >= LOST_TRIALS_NEEDED and rise / pair.shared.sum() > policy.review_drop
        if p < policy.alpha or (large and p < REVIEW_OWN_P):
            yield reason(pair, "inconclusive", "lost_cases", f"{detail} Run those cases again.", cases)
            return


def _newly_lost(pair: RunPair, before: list[Loss], after: list[Loss]) -> Iterator[Reason]:
    """Bad luck strikes both runs. A few losses where the baseline had none are more likely a new fault."""
    for what, kinds in (("crashed", slice(1)), ("were lost to an error or crash", slice(None))):
        old, new = (
            pair.among(np.concatenate([loss.cases for loss in run[kinds]])) for run in (before, after)
        )
        cases = np.flatnonzero(new & ~old & pair.shared)
        if len(cases) >= LOST_TRIALS_NEEDED and not (old & ~new & pair.shared).any():
            detail = (
                f"{counted(len(cases), 'case')} {what} in the candidate alone, and none in the baseline "
                "alone. Run those cases again."
            )
            yield reason(pair, "inconclusive", "lost_cases", detail, cases)
            return


def _hard_cases_lost(pair: RunPair, before: list[Loss], after: list[Loss]) -> Iterator[Reason]:
    """A few losses may be bad luck, but luck does not pick out the cases that the baseline failed."""
    risen = [
        (old, new) for old, new in zip(before, after, strict=True) if len(new.cases) > len(old.cases) + 1
    ]
    for old, new in risen:
        if new.evaluator is None:
            continue  # A crash is lost to each evaluator too.
        own = pair.cells_of[pair.names.index(new.evaluator)]
        judged = pair.among(pair.case[own][pair.before.judged[own]]) & pair.shared
        hard = pair.among(pair.case[own][pair.before.verdict[own] == FAIL]) & judged
        lost = pair.among(new.cases) & ~pair.among(old.cases) & judged
        found, size, marked, cases = (int(each.sum()) for each in (lost & hard, lost, hard, judged))
        if found > 1 and statistics.concentration(found, size, marked, cases) < SURE_P:
            detail = (
                f"{new.evaluator} lost {counted(size, 'case')} to errors, crashes or missing results. "
                f"The baseline failed {found:,} of them, but {marked - found:,} of the other "
                f"{cases - size:,}, so this flatters the candidate. Run those cases again."
            )
            yield reason(pair, "inconclusive", "lost_hard_cases", detail, np.flatnonzero(lost))
            return
