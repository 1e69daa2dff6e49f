"""Whether quality fell by more than noise, overall or in a slice."""

from collections.abc import Iterator

from signaldb_core import statistics
from signaldb_core.advice import counted
from signaldb_core.compare import RunPair
from signaldb_core.gate.reasons import reason
from signaldb_core.models.gate import Policy, Reason
from signaldb_core.paired import PairedTest

REVIEW_P = 0.3
LARGE_DROP = 0.25
COLLAPSED_CASES = 3


def drops(pair: RunPair, policy: Policy) -> Iterator[Reason]:
    whole = {(test.evaluator, test.metric): test for test in pair.tests}
    yield from _once_for_each([(test, _overall(pair, policy, test)) for test in pair.tests])
    for (kind, name), tests in pair.slice_tests.items():
        place = f" in the {kind} {name}"
        yield from _once_for_each(
            [
                (test, _in_slice(pair, policy, test, whole[test.evaluator, test.metric], place))
                for test in tests
            ]
        )


def _once_for_each(found: list[tuple[PairedTest, Reason | None]]) -> Iterator[Reason]:
    """A 0/1 score's mean would only say again what its pass rate has said."""
    said = set()
    for test, why in found:
        if why and not (test.repeats_pass_rate and (test.evaluator, why.decision) in said):
            said.add((test.evaluator, why.decision))
            yield why


def _is_significant_drop(test: PairedTest, policy: Policy) -> bool:
    return test.drop > 0 and test.drop >= policy.min_effect and test.p_adjusted < policy.alpha


def _overall(pair: RunPair, policy: Policy, test: PairedTest) -> Reason | None:
    if _is_significant_drop(test, policy):
        return reason(pair, "fail", "significant_drop", f"{_describe(test, policy)}.", test.worst_cases())
    if test.drop > LARGE_DROP or (test.drop > policy.review_drop and test.p_adjusted < REVIEW_P):
        if test.p_adjusted < policy.alpha:
            doubt = "That is less than min_effect, but large enough to review."
        else:
            doubt = f"That may be noise: about {test.cases_to_settle(policy.alpha):,} cases would settle it."
        detail = f"{_describe(test, policy)}. {doubt}"
        return reason(pair, "inconclusive", "review_drop", detail, test.worst_cases())
    return None


def _in_slice(
    pair: RunPair, policy: Policy, test: PairedTest, whole: PairedTest, place: str
) -> Reason | None:
    if len(test.cases) == len(whole.cases):
        return None  # The overall test again.
    if _is_significant_drop(test, policy):
        # At the full level, slices and the overall tests together would fail one unchanged run in twenty.
        sure = test.p_adjusted < policy.alpha / 2
        detail = _describe(test, policy, place) + ("." if sure else ". Among slices, that may be chance.")
        return reason(pair, "fail" if sure else "inconclusive", "slice_drop", detail, test.worst_cases())
    # A handful of cases can never be significant among many slices, even if all of them break. What gives
    # such a collapse away is that the run's falls gather in one slice.
    if test.drop > LARGE_DROP and (fallen := _fallen(test)) >= COLLAPSED_CASES:
        everywhere, others = _fallen(whole), len(whole.cases) - len(test.cases)
        chance = statistics.concentration(fallen, len(test.cases), everywhere, len(whole.cases))
        if chance * test.family < policy.alpha:
            detail = (
                f"{_describe(test, policy, place)}. It has too few cases to be sure, but {fallen:,} of them "
                f"fell sharply, against {everywhere - fallen:,} of the other {others:,}."
            )
            return reason(pair, "inconclusive", "slice_collapse", detail, test.worst_cases())
    return None


def _fallen(test: PairedTest) -> int:
    return int((test.sign * test.changes < -LARGE_DROP / test.ruler.stretch).sum())


def _size(test: PairedTest, change: float, sign: str = "") -> str:
    if not change:
        return "0"
    return f"{change * 100:{sign}.1f}" if test.metric == "pass_rate" else f"{change:{sign}.3g}"


def _describe(test: PairedTest, policy: Policy, place: str = "") -> str:
    stats = test.stats(policy.alpha)
    figure, unit = ("pass rate", " points") if test.metric == "pass_rate" else ("mean", "")
    low, high = stats.interval
    interval = f"95% interval {_size(test, low, '+')} to {_size(test, high, '+')}, "
    return (
        f"The {figure} of {test.evaluator} {'fell' if stats.delta < 0 else 'rose'} by "
        f"{_size(test, abs(stats.delta))}{unit} on {counted(stats.cases, 'case')}{place} "
        f"({interval}adjusted p = {stats.p_adjusted:.2g})"
    )
