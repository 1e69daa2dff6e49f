import csv

import numpy as np
import pytest

from signaldb_core.stats import agreement
from signaldb_core.stats.agreement import CHANGES, VERDICTS, Sample, Stratum
from support.files import public


def grades(*columns):
    """By NIST's assessors in `human`, and else by the LLMJudge benchmark's judges."""
    rows = list(csv.DictReader(public("judges/llmjudge.csv").read_text().splitlines()))
    return [np.array([min(int(row[column]), 3) for row in rows]) for column in columns]


def sample_of(table, sizes, values=VERDICTS, skipped=(0, 0, 0)):
    strata = (
        Stratum(size=int(size), reviewed=tuple(map(int, row)), skipped=int(unknown))
        for row, size, unknown in zip(table, sizes, skipped, strict=False)
    )
    return Sample(values=values, strata=tuple(strata), cases=int(sum(sizes)))


@pytest.mark.parametrize(
    ("judge", "of_verdicts", "of_grades"),
    [
        ("willia-umbrela1", 0.3985, 0.2863),
        ("TREMA-4prompts", 0.2697, 0.1829),
        ("TREMA-rubric0", 0.0308, 0.0779),
    ],
)
def test_kappas_are_the_published_ones(judge, of_verdicts, of_grades):
    said, people = grades(judge, "human")
    assert round(agreement.kappa(agreement.confusion(said >= 2, people >= 2)), 4) == of_verdicts
    assert round(agreement.kappa(agreement.confusion(said, people, 4)), 4) == of_grades


def test_kappa_is_unknown_only_where_chance_would_agree_as_well():
    assert agreement.kappa(agreement.confusion([], [])) is None
    assert agreement.kappa(agreement.confusion([1, 1], [1, 1])) is None
    assert agreement.kappa(agreement.confusion([1, 1], [1, 0])) == 0
    assert agreement.kappa(agreement.confusion([0, 1], [1, 0])) == -1
    assert agreement.agreement(agreement.confusion([1, 1, 0, 0], [1, 0, 0, 0])) == 0.75


def test_two_hundred_public_labels_correct_a_lenient_judge():
    said, people = (each >= 2 for each in grades("TREMA-4prompts", "human"))
    table = agreement.confusion(said[::22], people[::22])
    assert table.tolist() == [[76, 8], [77, 41]]
    sample = sample_of(table, np.bincount(said))
    value, (low, high) = agreement.corrected(sample)
    assert (round(sample.by_judge, 3), round(value, 3)) == (0.598, 0.246)
    assert (low, high) == pytest.approx((0.194, 0.308), abs=0.002)
    assert low < people.mean() < high


def test_a_gain_by_the_judge_can_be_a_loss_by_people():
    sample = sample_of([[7, 3, 0], [3, 74, 1], [0, 8, 4]], [100, 780, 120], CHANGES)
    value, interval = agreement.corrected(sample)
    assert (sample.by_judge, value) == pytest.approx((0.02, -0.05))
    assert interval == pytest.approx((-0.110, 0.016), abs=0.003)


def test_a_verdict_without_reviews_could_be_right_or_wrong_throughout():
    value, (low, _) = agreement.corrected(sample_of([[20, 0], [0, 0]], [100, 900]))
    assert value == 0.9
    assert low < 0.02


def test_two_samples_give_a_wider_change_than_either_rate():
    old, new = sample_of([[9, 1], [2, 38]], [200, 800]), sample_of([[9, 1], [20, 20]], [200, 800])
    value, (low, high) = agreement.corrected_apart(old, new)
    assert value == pytest.approx(-0.36)
    assert high < 0
    assert high - low > max(np.ptp(agreement.corrected(each).interval) for each in (old, new))


@pytest.mark.parametrize(
    ("sizes", "sample", "drawn"),
    [
        ([400, 600], 100, [40, 60]),
        ([30, 970], 100, [10, 90]),
        ([2, 998], 100, [2, 98]),
        ([0, 50], 10, [0, 10]),
        ([1, 99], 2, [1, 1]),
        ([3, 4], 100, [3, 4]),
        ([20, 960, 20], 30, [5, 20, 5]),
    ],
)
def test_a_sample_follows_the_shares_but_holds_the_rare_verdict(sizes, sample, drawn):
    assert agreement.allocate(sizes, sample) == drawn


def coverage(joint, values, cases, reviews, skip=(0, 0, 0)):
    """`joint` has the chance of each pair of values: the judge's by row, and people's by column."""
    random, joint, runs = np.random.default_rng(1), np.array(joint), 1200
    truth = joint.sum(axis=0) @ values
    covered = 0
    for run in random.multinomial(cases, joint.ravel(), runs).reshape(runs, *joint.shape):
        sizes = run.sum(axis=1)
        drawn = agreement.allocate(sizes.tolist(), reviews)
        table = np.array([random.multivariate_hypergeometric(*each) for each in zip(run, drawn, strict=True)])
        skipped = random.binomial(table, skip[: len(values)])
        sample = sample_of(table - skipped, sizes, values, skipped.sum(axis=1))
        low, high = agreement.corrected(sample, 1000).interval
        covered += low <= truth <= high
    return covered / runs


def judge(rate, sensitivity, specificity):
    fails = 1 - rate
    return [[fails * specificity, rate * (1 - sensitivity)], [fails * (1 - specificity), rate * sensitivity]]


@pytest.mark.slow
@pytest.mark.parametrize("reviews", [30, 100, 300])
@pytest.mark.parametrize("rate", [0.5, 0.8, 0.97])
@pytest.mark.parametrize("accuracy", [(0.9, 0.7), (0.98, 0.95)])
def test_the_interval_covers_the_true_pass_rate(rate, reviews, accuracy):
    assert coverage(judge(rate, *accuracy), VERDICTS, 1000, reviews) >= 0.93


@pytest.mark.slow
@pytest.mark.parametrize("reviews", [30, 100, 300])
def test_the_interval_covers_the_true_change(reviews):
    joint = [[0.07, 0.025, 0.005], [0.03, 0.74, 0.01], [0.005, 0.075, 0.04]]
    assert coverage(joint, CHANGES, 1000, reviews) >= 0.93


def test_the_interval_holds_if_people_skip_only_what_they_would_fail():
    assert coverage(judge(0.8, 0.9, 0.7), VERDICTS, 1000, 100, skip=(0.7, 0)) >= 0.93
