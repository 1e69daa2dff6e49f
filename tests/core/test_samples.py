from collections import Counter

import numpy as np
import pytest

from signaldb_core.judging.samples import Drawn, Item, Said, Unit, design_of, draw, sample_of
from signaldb_core.stats.agreement import corrected
from support.quick_forms import examples


def population(cases=100, trials=1, fails=20):
    return [
        Unit(int(n >= fails), (Item(1, f"c{n}", trial),)) for n in range(cases) for trial in range(trials)
    ]


def drawn(units, sample, seed=0, taken=(), skipped=()):
    return Drawn(design_of(units), draw(units, sample, taken, np.random.default_rng(seed)), 100, skipped)


def agreeing(units, time_ns=200):
    return {unit.items[0]: Said(unit.stratum, time_ns) for unit in units}


def test_each_answer_is_as_likely_as_its_like_and_the_order_hides_the_verdict():
    units = population(20, fails=10)
    draws = [drawn(units, 10, seed).units for seed in range(400)]
    times = Counter(unit for each in draws for unit in each)
    assert len(times) == 20 and min(times.values()) > 160 and max(times.values()) < 240
    assert np.abs(np.mean([[unit.stratum for unit in each] for each in draws], axis=0) - 0.5).max() < 0.1


def test_a_second_draw_takes_new_answers_first_and_an_answer_counts_once():
    units = population()
    first = drawn(units, 60)
    second = drawn(units, 60, 1, set(first.units))
    assert len({*first.units, *second.units}) == 100
    assert sample_of([first, second], agreeing(units)).reviewed == 100


def test_only_the_part_that_people_have_reached_counts_with_its_gaps():
    queue = drawn(population(), 40)
    sample = sample_of([queue], agreeing([*queue.units[:5], *queue.units[7:10]]))
    assert (sample.reviewed, sample.skipped) == (8, 2)
    sample = sample_of([queue._replace(skipped={queue.units[5].items[0]})], agreeing(queue.units[:5]))
    assert (sample.reviewed, sample.skipped) == (5, 1)


def test_chosen_reviews_of_answers_that_happen_to_be_queued_are_no_sample():
    queue = drawn(population(), 40)
    assert sample_of([queue], agreeing(queue.units[:3], time_ns=50)) is None
    assert sample_of([queue], agreeing(queue.units[9::10])) is None


def test_trials_of_one_case_do_not_narrow_the_interval_as_cases_would():
    widths = []
    for units in (population(100), population(10, 10, fails=2)):
        queue = drawn(units, 100)
        widths.append(np.ptp(corrected(sample_of([queue], agreeing(units))).interval))
    assert widths[1] > 2 * widths[0]


@pytest.mark.slow
def test_the_interval_covers_the_truth_where_a_cases_trials_are_all_alike():
    random, covered, runs = np.random.default_rng(0), 0, examples(600)
    for seed in range(runs):
        good = random.random(40) < 0.8
        judge = np.where(random.random(40) < 0.85, good, ~good)
        units = [Unit(int(judge[n]), (Item(1, str(n), trial),)) for n in range(40) for trial in range(5)]
        queue = drawn(units, 100, seed)
        said = {unit.items[0]: Said(int(good[int(unit.items[0].subject)]), 200) for unit in queue.units}
        low, high = corrected(sample_of([queue], said), 1000).interval
        covered += low <= 0.8 <= high
    assert covered / runs >= 0.93
