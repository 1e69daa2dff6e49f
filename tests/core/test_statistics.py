import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_core.compare import paired
from signaldb_core.stats import statistics
from support.scored import compared, crashes, gated, scored, scores

TAU_BENCH = Path(__file__).parents[3] / "shared/samples/public/tau-bench-airline/gpt-4o.jsonl"


def flips(cases, worse, better, name="Correctness"):
    same = [1] * (cases - worse - better)
    return scores([1] * worse + [0] * better + same, name), scores([0] * worse + [1] * better + same, name)


@pytest.mark.parametrize(("passes", "cases", "interval"), [(2, 3, (0.21, 0.94)), (8, 10, (0.49, 0.94))])
def test_rates_and_binary_means_have_wilson_intervals(passes, cases, interval):
    figures = scored(scores([1] * passes + [0] * (cases - passes))).figures().evaluators[0]
    assert figures.pass_rate_interval == figures.mean_interval == pytest.approx(interval, abs=0.005)


def test_the_published_example_of_fagerland_lydersen_and_laake():
    stats = compared(*flips(161, 16, 6)).evaluators[0].stats
    assert stats.pass_rate == stats.mean
    assert stats.pass_rate.delta == pytest.approx(-0.0621, abs=5e-5)
    assert stats.pass_rate.p_value == stats.pass_rate.p_adjusted == pytest.approx(0.034690, abs=5e-7)
    assert stats.pass_rate.significant


@pytest.mark.parametrize(
    ("counts", "interval"),
    [((161, 16, 6), (-0.1240, -0.0054)), ((21, 7, 1), (-0.5172, -0.0260)), ((15, 0, 0), (-0.2039, 0.2039))],
)
def test_a_change_of_a_rate_has_tangos_interval(counts, interval):
    assert compared(*flips(*counts)).evaluators[0].stats.pass_rate.interval == pytest.approx(
        interval, abs=5e-5
    )


def test_when_every_case_flips_the_interval_reaches_the_end():
    low, high = statistics.tango(10, 0, 10)
    assert (low, high) == (-1, pytest.approx(1 - 2 * statistics.wilson(1, 10)[0]))


def test_millers_example_needs_969_cases():
    assert statistics.cases_needed(1 / 9, 0.03, 0.05) == 969


def test_holm_adjusts_from_the_smallest_p_up():
    assert statistics.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_a_binary_evaluator_is_one_test_and_a_neutral_one_is_none():
    runs = zip(flips(161, 16, 6), flips(161, 3, 3, "Safe"), flips(161, 30, 0, "Length"), strict=True)
    comparison = compared(*([*a, *b, *c] for a, b, c in runs), {"Length": {"direction": "neutral"}})
    stats = comparison.evaluators[0].stats
    assert stats.pass_rate.p_adjusted == stats.mean.p_adjusted == pytest.approx(2 * 0.034690, abs=1e-6)
    assert comparison.evaluators[1].stats.pass_rate is None


@given(st.lists(st.integers(-5, 5).filter(bool), max_size=9))
def test_the_sign_flip_test_counts_every_way_to_sign_the_moves(tenths):
    sums = [sum(signed) for signed in itertools.product(*((move, -move) for move in tenths))]
    expected = sum(abs(each) >= abs(sum(tenths)) for each in sums) / len(sums)
    assert statistics.paired_p(np.array([*tenths, 0, 0]) / 10) == expected


def test_scores_that_move_on_many_cases_get_a_paired_t_and_a_padded_interval():
    # Expected values are from scipy.stats.ttest_rel, t.ppf and hypergeom.sf.
    before = [1 + number % 5 for number in range(30)]
    after = [1 + (number * 7 % 11) / 3 for number in range(30)]
    stats = (
        compared(scores(before), scores(after), {"Correctness": {"scale": (1, 5)}}).evaluators[0].stats.mean
    )
    assert stats.p_value == pytest.approx(0.32807962, rel=1e-6)
    assert stats.interval == pytest.approx((-1.0373984, 0.41517622), rel=1e-6)
    assert statistics.concentration(4, 6, 20, 200) == pytest.approx(0.00098148014, rel=1e-6)


@pytest.mark.parametrize(("after", "interval"), [(0.8, (-0.4063, 0)), (1, (0, 0.4063))])
def test_an_interval_does_not_span_zero_once_the_test_has_settled_the_sign(after, interval):
    stats = compared(scores([0.9] * 10), scores([after] * 10)).evaluators[0].stats.mean
    assert (stats.significant, stats.p_value) == (True, 2 / 1024)
    assert stats.interval == pytest.approx(interval, abs=1e-4)


def test_equal_scores_never_give_an_interval_of_zero_width():
    comparison = compared(scores([0.9] * 10), scores([0.9] * 10))
    low, high = comparison.evaluators[0].baseline.mean_interval
    assert low < 0.8 < 0.9 < high <= 1
    assert comparison.evaluators[0].stats.mean.interval[1] > 0.1
    assert comparison.evaluators[0].stats.mean.p_value == 1


def test_repeated_trials_do_not_narrow_an_interval_as_new_cases_would():
    once = scores([1, 1, 0, 1, 0]) + scores([0.2, 0.9, 0.7, 0.6], "Tone")
    for single, repeated in zip(
        *(scored(rows).figures().evaluators for rows in (once, once * 20)), strict=True
    ):
        assert repeated.pass_rate_interval == pytest.approx(single.pass_rate_interval)
        assert repeated.mean_interval == pytest.approx(single.mean_interval)
        assert (single.flake, single.pass_hat_k, repeated.flake) == (None, None, 0)


def test_flake_and_pass_hat_k_come_from_each_cases_trials():
    figures = scored(scores([1, 1, 0]) + scores([1, 0, 0]) + scores([1, 1])).figures().evaluators[0]
    assert figures.flake == pytest.approx(1 / 3)
    assert figures.pass_hat_k == pytest.approx({"1": 5 / 9, "2": 4 / 9, "3": 1 / 2})


def test_a_crash_is_a_failed_trial_in_the_pass_rate_test_only():
    stats = compared(scores([1] * 10), scores([1] * 7) + crashes([7, 8, 9])).evaluators[0].stats
    assert (stats.pass_rate.cases, stats.pass_rate.delta) == (10, pytest.approx(-0.3))
    assert (stats.mean.cases, stats.mean.delta) == (7, 0)


@pytest.mark.parametrize(("cases", "noise"), [(30, 0), (200, 0), (200, 10), (1000, 100)])
def test_the_detectable_drop_is_found_about_four_times_in_five(cases, noise):
    drop = compared(*flips(cases, noise, noise)).evaluators[0].stats.pass_rate.detectable
    chances = [noise / cases + drop, noise / cases, 1 - 2 * noise / cases - drop]
    draws = np.random.default_rng(0).multinomial(cases, chances, 2000).tolist()
    assert 0.77 < np.mean([statistics.mcnemar(down, up) < 0.05 for down, up, _ in draws]) < 0.92


def test_too_few_cases_can_detect_nothing():
    stats = compared(scores([0.9] * 4), scores([0.8] * 4)).evaluators[0].stats
    assert stats.pass_rate.detectable is stats.mean.detectable is None


def test_slices_give_the_same_deltas_for_each_category():
    baseline = scores([1] * 8, category="refunds") + scores([1] * 4, first=8, category="billing")
    billing, refunds = compared(baseline, scores([0] * 8 + [1] * 4)).slices
    assert (billing.name, billing.cases, billing.evaluators[0].stats.pass_rate.delta) == ("billing", 4, 0)
    stats = refunds.evaluators[0].stats.pass_rate
    assert (refunds.regressions, stats.delta, stats.p_adjusted) == (8, -1, pytest.approx(2 * stats.p_value))


def test_past_the_limit_the_slices_that_fell_most_are_tested_as_part_of_the_whole_family(monkeypatch):
    before, after = (
        [row | {"category": name} for row, name in zip(scores(values), "aaabbccccccc", strict=True)]
        for values in ([1] * 12, [0, 0, 0, 0] + [1] * 8)
    )
    whole = compared(before, after).slices
    monkeypatch.setattr(paired, "MAX_SLICE_TESTS", 2)
    comparison = compared(before, after)
    assert comparison.slices == whole[:2]
    assert "Of 3 categories and tags, only the 2 that fell most" in comparison.warnings[0]


def test_usage_is_compared_on_the_cases_that_both_runs_have_it_for():
    baseline = scores([1, 1], tokens_in=100) + scores([1], first=2, tokens_in=9000)
    comparison = compared(baseline, scores([1, 1], tokens_in=150) + scores([1], first=2))
    tokens = comparison.tokens
    assert (tokens.cases, tokens.baseline, tokens.candidate, tokens.change_pct) == (2, 100, 150, 50)
    assert comparison.cost_usd is comparison.p95_latency_ms is None


@pytest.fixture(scope="module")
def tau_bench():
    if not TAU_BENCH.exists():
        pytest.skip("the tau-bench trials are not on this machine")
    return [json.loads(line) for line in TAU_BENCH.read_text().splitlines()]


def test_pass_hat_k_is_what_tau_bench_published(tau_bench):
    published = {"1": 0.420, "2": 0.273, "3": 0.220, "4": 0.200}
    assert scored(tau_bench).figures().evaluators[0].pass_hat_k == pytest.approx(published, abs=5e-4)


@pytest.mark.parametrize("trials", list(itertools.permutations(range(4), 2)))
def test_two_trials_of_the_same_model_never_fail_the_gate(tau_bench, trials):
    answer = gated(*([row for row in tau_bench if row["trial"] == trial] for trial in trials))
    assert answer.comparison.counts.regressions >= 5
    assert answer.decision in ("pass", "inconclusive")
