"""Cases whose inputs show them to be different are never paired."""

import random
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.files.reading import read_results
from signaldb_core.scoring.run_data import RunData
from support.quick_forms import examples
from support.scored import gate_files, gated, outcome

FAULTS = Path(__file__).parents[1] / "samples" / "faults"
MISMATCHED = ("error", "mismatched_cases")


def run(questions, prompt="{}", fails=lambda question: question % 2):
    """Ids are places in the list. By default the odd questions fail."""
    return [
        {
            "case_id": str(at),
            "name": "match",
            "score": 0 if fails(n) else 1,
            "input": prompt.format(f"question {n}"),
        }
        for at, n in enumerate(questions)
    ]


def shuffled(questions, seed=0):
    return random.Random(seed).sample(list(questions), len(questions))


def files(*names):
    paths = (FAULTS / f"inspect-shuffled-{name}.json" for name in names)
    return gate_files(
        *(RunData.of_file(path.name, read_results(path.read_bytes()).results) for path in paths)
    )


def test_identical_answers_under_shuffled_ids_do_not_regress():
    answer = files("base", "cand")
    assert (answer.decision, answer.comparison.counts.unchanged) == ("pass", 8)
    assert "paired by their inputs" in answer.comparison.warnings[0]


def test_real_regressions_under_shuffled_ids_are_found():
    for candidate in ("200-cand", "200-cand-in-order"):
        answer = files("200-base", candidate)
        assert (answer.decision, answer.comparison.counts.regressions) == ("fail", 9)


@settings(max_examples=examples(30))
@given(st.integers(5, 60), st.integers(0, 1000), st.sets(st.integers(0, 59), max_size=12))
def test_a_shuffle_changes_no_decision(cases, seed, broken):
    def fails(question):
        return question % 3 == 0 or question in broken

    baseline = run(range(cases), fails=lambda question: question % 3 == 0)
    straight, mixed = (
        gated(baseline, run(order, fails=fails)) for order in (range(cases), shuffled(range(cases), seed))
    )
    assert (outcome(mixed), mixed.comparison.counts) == (outcome(straight), straight.comparison.counts)


def test_a_case_added_or_removed_at_the_front_shifts_no_pair():
    counts = gated(run(range(20)), run([100, *range(20)])).comparison.counts
    assert (counts.regressions, counts.improvements, counts.unchanged) == (0, 0, 21)
    answer = gated(run(range(20)), run(range(1, 20)))
    assert (outcome(answer), answer.reasons[0].cases) == (("fail", "max_missing_cases"), ["0 (baseline)"])


def test_must_pass_follows_a_case_to_its_new_id():
    candidate = run([1, 0, *range(2, 20)], fails=lambda question: question == 0)
    answer = gated(run(range(20), fails=lambda _: False), candidate, must_pass=["0"])
    assert (outcome(answer), answer.reasons[0].cases) == (("fail", "must_pass"), ["1"])
    assert answer.comparison.regressions[0].baseline_case_id == "0"


@pytest.mark.parametrize("prompt", ["Be brief. {} Thank you!", "请回答{}。", "x" * 3000 + " {} " + "y" * 500])
def test_an_edited_prompt_pairs_by_id_and_hides_no_shuffle(prompt):
    answer = gated(run(range(20)), run(range(20), prompt))
    assert (outcome(answer), answer.comparison.warnings) == (("pass",), [])
    for order in (shuffled(range(20)), [*range(14), 100, *range(14, 20)]):
        answer = gated(run(range(20)), run(order, prompt))
        assert (outcome(answer), answer.comparison.counts.unchanged) == (("pass",), len(order))


def test_a_few_reworded_cases_pair_by_id():
    candidate = [
        row | {"input": f"wholly new {chr(97 + at)}"} if at < 6 else row
        for at, row in enumerate(run(range(20)))
    ]
    assert outcome(gated(run(range(20)), candidate)) == ("pass",)


def test_long_inputs_that_differ_only_in_the_middle_are_told_apart():
    prompt = "a " * 5000 + "{}" + " z" * 5000
    assert gated(run(range(20), prompt), run(shuffled(range(20)), prompt)).comparison.counts.unchanged == 20


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([*range(20), 0], shuffled([*range(20), 0])),  # Two cases have the same input.
        ([*range(10)] * 2, shuffled([*range(10)] * 2)),
        (range(20), range(100, 120)),  # Another sample of a larger set.
        (range(40), shuffled(range(30, 70))),
    ],
)
def test_what_inputs_cannot_pair_is_an_error(before, after):
    assert outcome(gated(run(before), run(after)))[:2] == MISMATCHED


def test_a_policy_can_say_that_inputs_are_meant_to_vary():
    assert outcome(gated(run(range(20)), run(range(100, 120)), check_inputs=False)) == ("pass",)


def test_an_input_that_all_cases_share_says_nothing():
    assert outcome(gated(run(range(20), "old prompt"), run(range(20), "new words"))) == ("pass",)
