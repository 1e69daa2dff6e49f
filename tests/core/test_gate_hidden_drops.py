"""Lost trials, wild scores and changed directions do not hide a drop, and a pass names what it left out."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.quick_forms import examples
from support.scored import case, crashes, gated, outcome, scores

TONE = scores([1] * 200, "Tone")
LOST = ("inconclusive", "lost_cases")
# With this, a few losses in the candidate are not the only ones.
UNLUCKY_TONE = scores([1] * 199 + ["timeout"], "Tone")


@pytest.mark.parametrize("loss", ["timeout", None])
def test_erroring_on_some_broken_cases_does_not_hide_the_rest(loss):
    answer = gated(scores([1] * 200) + UNLUCKY_TONE, scores([0] * 4 + [loss] * 4 + [1] * 192) + TONE)
    assert (outcome(answer), answer.reasons[0].cases) == (LOST, [case(n) for n in range(4, 8)])
    assert "fell by 4.0 points on 200 cases" in answer.reasons[0].detail


def test_a_judge_that_is_as_flaky_as_ever_blocks_nothing():
    assert outcome(gated(scores([1] * 185 + ["timeout"] * 15), scores(["timeout"] * 17 + [1] * 183))) == (
        "pass",
    )


@pytest.mark.parametrize(
    ("crashed", "expected"), [(2, ("pass",)), (3, LOST), (5, LOST), (7, ("fail", "lost_cases"))]
)
def test_three_new_crashes_do_not_pass_however_many_evaluators_there_are(crashed, expected):
    def judged(cases):
        return [row for judge in "abcdefgh" for row in scores([1] * cases, judge)]

    assert outcome(gated(judged(200), judged(200 - crashed) + crashes(range(200 - crashed, 200)))) == expected


def test_losing_an_evaluator_on_one_small_category_does_not_pass():
    rest = scores([1] * 197, first=3)
    answer = gated(scores([1] * 3, category="jailbreaks") + rest + UNLUCKY_TONE, rest + TONE)
    assert outcome(answer) == LOST
    assert "in the category jailbreaks" in answer.reasons[0].detail


@settings(max_examples=examples(40), deadline=None)
@given(
    st.sampled_from([(1, 0, "higher"), (0.9, 0, "higher"), (0.1, 1, "lower")]),
    st.integers(20, 120),
    st.lists(st.sampled_from(["timeout", None, "failed"]), max_size=8),
    st.integers(0, 3),
)
def test_a_candidate_never_passes_by_losing_the_cases_that_would_have_failed_it(ends, cases, fates, fixed):
    good, bad, direction = ends
    tone, rest = TONE[:cases], [good] * (cases - len(fates))
    baseline = scores([good] * (cases - fixed) + [bad] * fixed, direction=direction) + tone
    lost = scores([bad if fate == "failed" else fate for fate in fates] + rest)
    if gated(baseline, scores([bad] * len(fates) + rest) + tone).decision == "fail":
        assert gated(baseline, lost + tone).decision != "pass"


@pytest.mark.parametrize("evaluators", [{}, {"Correctness": {"scale": (1, 5)}}])
@pytest.mark.parametrize("cases", [20, 200])
def test_one_wild_score_does_not_hide_a_fall_from_five_to_one(evaluators, cases):
    answer = gated(scores([5] * cases), scores([1] * (cases - 1) + [9999]), evaluators=evaluators)
    assert (outcome(answer), answer.reasons[0].total_cases) == (("inconclusive", "wild_scores"), cases - 1)
    assert gated(scores([5, 4] * cases), scores([9999, 5] + [4, 5] * (cases - 1))).decision == "pass"


def test_a_long_tail_does_not_hide_a_rise_in_a_lower_is_better_score():
    runs = (scores([steps + n % 5 for n in range(99)] + [5000], direction="lower") for steps in (10, 20))
    assert outcome(gated(*runs)) == ("inconclusive", "wild_scores")


@pytest.mark.parametrize("sent", ["lower", "neutral"])
def test_a_candidate_cannot_turn_an_evaluator_around_unless_a_setting_agrees(sent):
    runs = scores([1] * 200, direction="higher") + TONE, scores([0] * 200, direction=sent) + TONE
    assert outcome(gated(*runs)) == ("inconclusive", "direction_changed")
    assert gated(*runs, evaluators={"Correctness": {"direction": sent}}).decision == "pass"
    assert gated(*runs, evaluators={"Correctness": {"direction": "higher"}}).decision == "fail"


def test_a_pass_names_the_evaluators_that_it_did_not_judge():
    def run(label):
        labels = [{"case_id": case(n), "name": "Quality", "label": label} for n in range(200)]
        return labels + scores([7] * 200, "Words", direction="neutral") + TONE

    notes = "\n".join(gated(run("good"), run("good")).notes)
    assert "score or verdict in both runs: Quality." in notes and "is neutral: Words." in notes


def test_a_pass_names_a_small_category_that_may_have_collapsed():
    rest = scores([1] * 198, first=2)
    answer = gated(*(scores([each] * 2, category="refunds") + rest for each in (1, 0)))
    assert answer.decision == "pass"
    assert answer.notes[1].endswith("fell sharply in the category refunds (2 of 2 by Correctness).")
