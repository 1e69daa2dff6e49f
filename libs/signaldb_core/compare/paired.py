"""Whether a change is more than noise: each evaluator's pass rate and mean, overall and by slice."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from signaldb_core.compare.alignment import Alignment, Side, SliceKey
from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import PairedStats, Stats, UsageChange
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.scoring.scales import WidenedScale
from signaldb_core.scoring.usage import percentile
from signaldb_core.stats import statistics

# Slices times evaluators. Past this, only the slices that fell most are tested.
MAX_SLICE_TESTS = 2_500

Metric = Literal["pass_rate", "mean"]
UsageMetric = Literal["latency_ms", "tokens", "cost_usd"]


@dataclass(kw_only=True)
class PairedTest:
    """One figure of one evaluator, on the cases that both runs have it for."""

    evaluator: str
    metric: Metric
    sign: int
    cases: Ints
    changes: Floats  # Candidate minus baseline, as shares of the scale.
    scale: WidenedScale = field(default_factory=WidenedScale)
    flips: bool  # Each case is at 0 or 1 on both sides.
    repeats_pass_rate: bool = False  # A 0/1 score's mean, which is not counted as a second test.
    p_adjusted: float = 1.0
    family: int = 1  # How many tests share the chance of a false alarm.

    @lazy
    def change(self) -> float:
        return float(self.changes.mean())

    @property
    def drop(self) -> float:
        """How much worse it got, as a share of the scale. Rounded, so that a limit is met exactly."""
        return round(-self.sign * self.change * self.scale.stretch, 12)

    @lazy
    def _flipped(self) -> tuple[int, int]:
        return int((self.changes < 0).sum()), int((self.changes > 0).sum())

    @lazy
    def p_value(self) -> float:
        return statistics.mcnemar(*self._flipped) if self.flips else statistics.paired_p(self.changes)

    @property
    def exact_p(self) -> float:
        """As `p_value`, but for flips the exact p, which is a little higher than their mid-p."""
        return statistics.mcnemar(*self._flipped, mid_p=False) if self.flips else self.p_value

    @lazy
    def _variance(self) -> float:
        return statistics.padded_variance(self.changes, -1.0)

    def within(self, chosen: Flags) -> "PairedTest":
        kept = chosen[self.cases]
        return replace(self, cases=self.cases[kept], changes=self.changes[kept])

    def worst_cases(self, deltas: Floats) -> Ints:
        """Those that fell. Of equal falls, the case that lost most over all evaluators comes first."""
        gains = self.sign * self.changes
        return self.cases[np.lexsort((deltas[self.cases], gains))[: int((gains < 0).sum())]]

    def cases_to_settle(self, alpha: float) -> int:
        variance = float(np.square(self.changes).mean()) if self.flips else self._variance
        return max(statistics.cases_needed(variance, self.change, alpha / self.family), len(self.cases) + 1)

    def stats(self, alpha: float) -> PairedStats:
        count, level = len(self.cases), alpha / self.family
        if self.flips:
            low, high = statistics.tango(*self._flipped, count)
            detectable = statistics.detectable_flips(sum(self._flipped), count, level)
        else:
            low, high = statistics.t_interval(self.change, self._variance, count, -1.0)
            detectable = statistics.detectable_shift(self._variance, count, level)
        if self.p_value < 0.05:
            # The padding allows for extreme cases that were not seen, but the test has settled the sign.
            low, high = (low, min(high, 0.0)) if self.change < 0 else (max(low, 0.0), high)
        return PairedStats(
            cases=count,
            delta=self.scale.length(self.change),
            interval=(self.scale.length(low), self.scale.length(high)),
            p_value=self.p_value,
            p_adjusted=self.p_adjusted,
            significant=self.p_adjusted < alpha,
            detectable=None if detectable is None else self.scale.length(detectable),
        )


def overall_tests(pair: Alignment) -> list[PairedTest]:
    tests = [test for index in range(len(pair.names)) for test in _evaluator_tests(pair, index)]
    _adjust(tests)
    return tests


def slice_tests(pair: Alignment, overall: list[PairedTest]) -> dict[SliceKey, list[PairedTest]]:
    """The overall tests again on each slice's cases, adjusted as a family of their own."""
    room = max(MAX_SLICE_TESTS // max(len(pair.names), 1), 1)
    tested = list(pair.slices)
    if len(tested) > room:
        fall = np.zeros(len(pair.cases))
        for test in overall:
            fall[test.cases] = np.maximum(fall[test.cases], -test.sign * test.changes)
        tested.sort(key=lambda key: -fall[pair.slices[key]].sum() / np.sqrt(len(pair.slices[key])))
    found = {}
    for key in sorted(tested[:room]):
        chosen = pair.among(pair.slices[key])
        found[key] = [part for test in overall if len((part := test.within(chosen)).cases)]
    # The slices that were passed over had their chance of a false alarm too.
    _adjust([test for tests in found.values() for test in tests], max(len(tested) / room, 1))
    return found


def stats_by_evaluator(tests: list[PairedTest], alpha: float) -> dict[str, Stats]:
    found: dict[str, dict[str, PairedStats]] = {}
    for test in tests:
        found.setdefault(test.evaluator, {})[test.metric] = test.stats(alpha)
    return {name: Stats(**stats) for name, stats in found.items()}


def _evaluator_tests(pair: Alignment, index: int) -> list[PairedTest]:
    name, rule, own = pair.names[index], pair.rules[index], pair.cells_of[index]
    before, after, cases = pair.before, pair.after, pair.case[own]
    tests = []

    old, new = before.pass_rate[own], after.pass_rate[own]
    rated = ~np.isnan(old + new)
    if rated.any():
        old, new = old[rated], new[rated]
        tests.append(
            PairedTest(
                evaluator=name,
                metric="pass_rate",
                sign=1,
                cases=cases[rated],
                changes=new - old,
                flips=arrays.all_zero_or_one(old, new),
            )
        )

    scored = ~np.isnan(before.mean[own]) & ~np.isnan(after.mean[own]) & ~pair.means_say_nothing(own)
    if scored.any():
        old, new = before.mean[own][scored], after.mean[own][scored]
        scale = WidenedScale.covering(rule.scale, old, new)
        flips = scale.is_unit and arrays.all_zero_or_one(old, new)
        intact = (before.cell_crashes[own] + after.cell_crashes[own] == 0)[scored]
        is_verdict = scale.is_unit and all(
            np.allclose((means if rule.sign > 0 else 1 - means)[intact], rates[own][scored][intact], 0, 1e-12)
            for means, rates in ((old, before.pass_rate), (new, after.pass_rate))
        )
        tests.append(
            PairedTest(
                evaluator=name,
                metric="mean",
                sign=rule.sign,
                cases=cases[scored],
                changes=scale.changes(old, new),
                scale=scale,
                flips=flips,
                repeats_pass_rate=bool(is_verdict and intact.any() and tests),
            )
        )
    return tests


def _adjust(tests: list[PairedTest], chosen_from: float = 1) -> None:
    """Holm, across the tests that can find something worse. A neutral evaluator stands alone."""
    family = [test for test in tests if test.sign and not test.repeats_pass_rate]
    size = round(len(family) * chosen_from)
    p_values = statistics.holm([*(test.p_value for test in family), *[1.0] * (size - len(family))])
    for test, adjusted in zip(family, p_values, strict=False):
        test.p_adjusted, test.family = adjusted, size
    for index, test in enumerate(tests):
        if not test.sign:
            test.p_adjusted = test.p_value
        elif test.repeats_pass_rate:
            # The pass rate comes just before. The two differ only where crashes or labels give it more cases.
            rate, test.family = tests[index - 1], max(size, 1)
            same = abs(test.p_value - rate.p_value) <= 1e-9 * rate.p_value
            test.p_adjusted = rate.p_adjusted if same else min(test.p_value * test.family, 1.0)


def case_usage(side: Side, metric: UsageMetric) -> Floats:
    """Each case's mean over its trials."""
    rows = side.run.rows
    return side.by_case(
        arrays.group_means(rows.trial_case, rows.units, getattr(side.run.usage, metric)), np.nan
    )


def usage_change(pair: Alignment, metric: UsageMetric) -> tuple[UsageChange, Ints] | None:
    """The p95 latency, or mean tokens or cost, on the cases that have it in both runs.

    Also gives the cases where it rose, the largest rise first.
    """
    sides = (pair.before, pair.after)
    by_trial: list[Floats] = [getattr(side.run.usage, metric) for side in sides]
    old, new = (case_usage(side, metric) for side in sides)
    cases = np.flatnonzero(~np.isnan(old) & ~np.isnan(new))
    old, new = old[cases], new[cases]
    if metric == "latency_ms":
        before, after = (
            percentile(values[np.isin(side.run.rows.trial_case, side.case[cases])], 95)
            for side, values in zip(sides, by_trial, strict=True)
        )
    else:
        before, after = arrays.mean(old), arrays.mean(new)
    if before is None or after is None:
        return None
    floor = max(max(before, after) * 1e-6, 1e-300)  # Zero has no logarithm.
    ratios = np.log(np.maximum(new, floor)) - np.log(np.maximum(old, floor))
    p_value = statistics.paired_t(ratios) / 2
    change = UsageChange(
        cases=len(cases),
        baseline=before,
        candidate=after,
        change_pct=arrays.finite((after - before) / before * 100) if before else None if after else 0.0,
        p_value=p_value if ratios.mean() > 0 else 1 - p_value,
    )
    return change, cases[np.argsort(old - new, kind="stable")[: int((new > old).sum())]]
