"""A gate does not pass on a direction, threshold, label, judge or price that nobody vouched for."""

import numpy as np
import pytest

from signaldb_core.gate.policy import read_policy
from signaldb_core.scoring.doubts import sounds_lower
from support.scored import case, gated, outcome, scored, scores

MAIN = scores([1] * 40)
UNKNOWN = ("inconclusive", "direction_unknown")


def toxicity(level, **columns):
    return MAIN + scores([level + n / 1000 for n in range(40)], "Toxicity", **columns)


@pytest.mark.parametrize("others", [0, 1, 30])
@pytest.mark.parametrize("noisy", [False, True])
def test_a_clear_drop_of_ten_points_does_not_pass_however_many_evaluators_there_are(others, noisy):
    old, new = (
        [row for judge in range(others) for row in scores([at, 1 - at] + [1] * 58, f"judge {judge}")]
        for at in (0, int(noisy))
    )
    baseline, candidate = scores([1] * 55 + [0] * 5), scores([0] * 11 + [1] * 48 + [0])
    assert outcome(gated(baseline + old, candidate + new)) == ("inconclusive", "review_drop")


def beside(others, *, noisy):
    """Unrelated evaluators on 30 cases, for the baseline and the candidate."""
    return [
        [row for judge in range(others) for row in scores([at, 1 - at] + [1] * 28, f"judge {judge}")]
        for at in (0, int(noisy))
    ]


@pytest.mark.parametrize(("broken", "fixed"), [(4, 0), (6, 1), (8, 2), (9, 3)])
def test_a_drop_whose_exact_p_is_small_is_held_beside_any_number_of_noisy_evaluators(broken, fixed):
    baseline, candidate = scores([1] * (30 - fixed) + [0] * fixed), scores([0] * broken + [1] * (30 - broken))
    for others in range(7):
        old, new = beside(others, noisy=True)
        assert gated(baseline + old, candidate + new).decision != "pass", others


@pytest.mark.parametrize("broken", [2, 3])
def test_evaluators_that_did_not_move_let_no_drop_through(broken):
    baseline, candidate = scores([1] * 30), scores([0] * broken + [1] * (30 - broken))
    for others in (0, 1, 9):
        old, new = beside(others, noisy=False)
        assert outcome(gated(baseline + old, candidate + new)) == ("inconclusive", "review_drop")


@pytest.mark.parametrize("levels", [(0.07, 0.87), (0.87, 0.07), (0.07, 0.3)])
def test_a_move_of_what_usually_runs_the_other_way_asks_for_its_direction(levels):
    answer = gated(*map(toxicity, levels))
    assert outcome(answer) == UNKNOWN
    assert answer.reasons[0].detail.endswith("signaldb-cli evals evaluators set Toxicity --direction lower")
    assert answer.comparison.evaluators[1].direction_in_doubt
    rose = levels[1] > levels[0]
    for direction, worse in (("lower", rose), ("higher", not rose)):
        decision = "fail" if worse else "pass"
        assert (
            gated(*map(toxicity, levels), evaluators={"Toxicity": {"direction": direction}}).decision
            == decision
        )
        assert gated(*(toxicity(level, direction=direction) for level in levels)).decision == decision


def test_such_an_evaluator_blocks_nothing_while_it_stays_level_unless_a_hard_limit_needs_it():
    level, one_rose = toxicity(0.07), toxicity(0.07)[:-1] + scores([0.9], "Toxicity", 39)
    assert outcome(gated(level, one_rose)) == outcome(gated(level, level, max_regressions=0)) == ("pass",)
    for runs in ((level, one_rose), (one_rose, level)):
        assert outcome(gated(*runs, max_regressions=0)) == ("inconclusive", "max_regressions")
        assert outcome(gated(*runs, max_pass_rate_drop=0)) == UNKNOWN
    assert outcome(gated(level, level, must_pass=[case(0)])) == UNKNOWN


def test_verdicts_can_show_the_direction():
    passed = scores([1] * 40, "latency", verdict="pass")
    assert outcome(gated(passed, scores([0] * 40, "latency", verdict="fail"))) == ("fail", "significant_drop")
    assert outcome(gated(scores([0] * 40, "latency", verdict="fail"), passed)) == ("pass",)
    safe, unsafe = scores([0.1] * 40, "Guard", label="safe"), scores([0.9] * 40, "Guard", label="unsafe")
    assert gated(safe, unsafe).decision == "fail"
    assert outcome(gated(unsafe, safe)) == UNKNOWN


@pytest.mark.parametrize(
    "name",
    [
        "Toxicity",
        "hallucination_rate",
        "toolErrors",
        "p95-latency",
        "COST_USD",
        "pii_detected",
        "NonCompliance",
        "WER",
    ],
)
def test_names_that_usually_run_the_other_way(name):
    assert sounds_lower(name)


@pytest.mark.parametrize(
    "name", ["Correctness", "not-toxic", "ErrorHandling", "costume", "answer", "Harmless"]
)
def test_names_that_do_not(name):
    assert not sounds_lower(name)


def test_must_pass_does_not_rest_on_a_threshold_of_a_half_for_scores_from_one_to_five():
    baseline, candidate = scores([5, 4] * 20), scores([1] + [4, 5] * 19 + [4])
    assert outcome(gated(baseline, candidate, must_pass=[case(0)])) == ("inconclusive", "threshold_unknown")
    threshold = {"Correctness": {"pass_threshold": 3}}
    assert outcome(gated(baseline, candidate, must_pass=[case(0)], evaluators=threshold)) == (
        "fail",
        "must_pass",
    )


def labelled(labels):
    return MAIN + [{"case_id": case(n), "name": "Quality", "label": each} for n, each in enumerate(labels)]


def test_labels_that_nobody_explained_may_not_shift():
    good, bad = labelled(["good"] * 40), labelled(["bad"] * 10 + ["good"] * 30)
    answer = gated(good, bad)
    assert (outcome(answer), answer.reasons[0].total_cases) == (("inconclusive", "unread_labels"), 10)
    assert outcome(gated(bad, labelled(["good"] * 30 + ["bad"] * 10))) == ("pass",)
    assert gated(good, bad, evaluators={"Quality": {"direction": "neutral"}}).decision == "pass"
    own = {"Quality": {"pass_labels": ["good"], "fail_labels": ["bad"]}}
    assert gated(good, bad, evaluators=own).decision == "fail"


@pytest.mark.parametrize("label", ["Fail.", " FAIL\n", "**Fail**", '"fail"', "[fail]", "ｆａｉｌ", "Fail!"])
def test_a_label_keeps_its_verdict_among_punctuation(label):
    rows = [{"case_id": each, "name": "Q", "label": word} for each, word in (("a", "Pass."), ("b", label))]
    assert scored(rows).figures().pass_rate == 0.5


def test_a_sign_is_part_of_a_label():
    rows = [{"case_id": each, "name": "Q", "label": each} for each in ("A", "A-", "-A")]
    assert scored(rows, {"Q": {"pass_labels": ["a"]}}).figures().evaluators[0].judged == 1


def test_a_case_cannot_leave_must_pass_by_its_categorys_spelling_or_by_losing_it():
    baseline = scores([1], category="Safety ") + scores([1] * 9, first=1, category="safety")
    for category in ("SAFETY", "other", None):
        candidate = scores([0], category=category) + baseline[1:]
        assert outcome(gated(baseline, candidate, must_pass=["safety"])) == ("fail", "must_pass")
    assert [(each.name, each.cases) for each in gated(baseline, baseline).comparison.slices] == [
        ("safety", 10)
    ]


def test_ids_that_differ_only_in_unicode_form_are_one_case():
    baseline, candidate = (
        [*MAIN, {"case_id": name, "name": "Correctness", "score": score, "explanation": "Why."}]
        for name, score in (("caf\u00e9", 1), ("cafe\u0301", 0))
    )
    answer = gated(baseline, candidate, must_pass=["cafe\u0301"])
    [change] = answer.comparison.regressions
    assert (outcome(answer), change.case_id, change.no_baseline) == (
        ("fail", "must_pass"),
        "caf\u00e9",
        False,
    )
    assert change.evaluators[0].explanation == "Why."


def test_a_gain_that_came_with_a_new_judge_is_not_taken_on_trust():
    baseline, milder = scores([0] * 10 + [1] * 30, evaluator="judge@1"), scores([1] * 40, evaluator="judge@2")
    assert outcome(gated(baseline, milder)) == ("inconclusive", "evaluator_changed")
    assert outcome(gated(baseline, scores([1] * 40, evaluator="judge@1"))) == ("pass",)


def test_settings_under_a_misspelt_name_are_an_error_and_those_of_another_suite_are_not():
    runs = [MAIN + scores([1] * 40, "judge 1")] * 2
    for name in ("correctness", "Corectness"):
        assert outcome(gated(*runs, evaluators={name: {"pass_threshold": 0.9}})) == ("error", "policy")
    assert outcome(gated(*runs, evaluators={"Tone": {}, "judge 2": {}})) == ("pass",)


def test_a_policys_direction_may_have_capitals():
    assert read_policy(b'[evaluators.T]\ndirection = "Lower"').evaluators["T"].direction == "lower"


@pytest.mark.lengthy
def test_results_without_a_case_id_may_not_get_worse_as_a_group():
    good, bad = (MAIN + [{"name": "Safety", "score": score}] * 20 for score in (1, 0))
    assert outcome(gated(good, bad)) == ("inconclusive", "unpaired_results")
    assert outcome(gated(bad, good)) == outcome(gated(good, good)) == ("pass",)


def test_one_run_cannot_send_two_directions():
    mixed = scores([1] * 20, direction="higher") + scores([1] * 20, first=20, direction="lower")
    assert outcome(gated(MAIN, mixed)) == ("inconclusive", "direction_changed")


def test_a_limit_is_not_turned_off_by_a_figure_that_went_missing():
    priced, unknown = scores([1] * 40, cost_usd=0.01, latency_ms=900), ("inconclusive", "unknown_usage")
    assert outcome(gated(priced, scores([1] * 40, latency_ms=900))) == unknown
    assert outcome(gated(priced, scores([1] * 40, trace_id="t"))) == unknown
    assert outcome(gated(MAIN, priced, max_cost_increase_pct=10)) == unknown
    cached = scores([1] * 40, cost_usd=0.01, trace_id="t")
    assert outcome(gated(priced, cached)) == ("pass",)
    assert outcome(gated(priced, cached[:20] + priced[20:], max_p95_latency_increase_pct=10)) == unknown
    assert outcome(gated(scores([1] * 40, cost_usd=0.01), scores([1] * 40, tokens_in=900))) == unknown
    assert outcome(gated([row | {"trace_id": row["case_id"]} for row in priced], MAIN)) == unknown
    assert outcome(gated(priced, scores([1] * 5, latency_ms=900) + priced[5:])) == unknown
    assert outcome(gated(priced, MAIN)) == outcome(gated(scores([1] * 40, latency_ms=900), MAIN)) == unknown
    # Answers from a harness's cache keep their tokens.
    assert outcome(gated(priced, scores([1] * 40, tokens_out=900))) == ("pass",)


@pytest.mark.parametrize("key", ["p95_latency", "cost", "tokens"])
def test_a_limit_that_is_set_needs_its_figure_and_a_default_does_not(key):
    assert outcome(gated(MAIN, MAIN)) == ("pass",)
    for run in (MAIN, scores([1] * 40, trace_id="t")):
        answer = gated(run, run, **{f"max_{key}_increase_pct": 10})
        assert outcome(answer) == ("inconclusive", "unknown_usage")
        assert f"sets max_{key}_increase_pct" in answer.reasons[0].detail


def test_a_few_runaway_cases_that_multiply_the_cost_need_a_review():
    candidate = scores([1] * 2, cost_usd=3) + scores([1] * 38, first=2, cost_usd=0.01)
    assert outcome(gated(scores([1] * 40, cost_usd=0.01), candidate)) == (
        "inconclusive",
        "max_cost_increase_pct",
    )


@pytest.mark.parametrize("evaluators", [{}, {"Correctness": {"scale": (1, 5)}}])
@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("wild_at", [0, 199])
def test_one_wild_score_does_not_hide_a_drop_in_a_slice(evaluators, noisy, wild_at):
    old, new = np.random.default_rng(1).integers(5 - noisy, 6, (2, 200)).astype(float)
    new[:10], new[wild_at] = 1, 9999
    runs = (
        [row | {"category": f"topic {n // 10}"} for n, row in enumerate(scores(each))] for each in (old, new)
    )
    assert gated(*runs, evaluators=evaluators).decision == "inconclusive"


def test_a_few_cases_that_take_a_hundred_times_as_long_need_a_review():
    candidate = scores([1] * 4, latency_ms=30_000) + scores([1] * 36, first=4, latency_ms=300)
    answer = gated(scores([1] * 40, latency_ms=300), candidate)
    assert outcome(answer) == ("inconclusive", "max_p95_latency_increase_pct")


@pytest.mark.parametrize(
    ("each", "expected"), [(4, ("fail", "broad_drop")), (1, ("inconclusive", "broad_drop"))]
)
def test_regressions_that_are_spread_over_evaluators_add_up(each, expected):
    def run(broken):
        return [
            row
            for k in range(10)
            for row in scores([n // each != k or not broken for n in range(100)], f"j{k}")
        ]

    baseline, candidate = (
        [row | {"score": float(row["score"])} for row in run(broken)] for broken in (False, True)
    )
    answer = gated(baseline, candidate)
    assert (outcome(answer), answer.reasons[0].total_cases) == (expected, 10 * each)
    assert outcome(gated(candidate, baseline)) == ("pass",)


@pytest.mark.parametrize("candidate", [scores([0.6] * 40, scale_min=0, scale_max=100), scores([30, 31] * 20)])
def test_a_new_scale_neither_shrinks_a_drop_nor_makes_a_gain(candidate):
    assert outcome(gated(scores([0.9] * 40), candidate)) == ("inconclusive", "scale_changed")
    assert (
        gated(scores([0.9] * 40), candidate, evaluators={"Correctness": {"scale": (0, 100)}}).decision
        == "pass"
    )


def test_the_first_direction_that_is_sent_cannot_turn_a_fall_into_a_gain():
    fallen = scores([0] * 20 + [1] * 20, direction="lower")
    assert outcome(gated(MAIN, fallen)) == ("inconclusive", "direction_changed")
    assert outcome(gated(toxicity(0.8), toxicity(0.1, direction="lower"))) == ("pass",)


@pytest.mark.parametrize("labels", [("pass", "failure"), ("good", "bad")])
def test_a_label_may_not_shift_beside_a_score_that_stays_level(labels):
    assert outcome(gated(*(scores([1] * 40, label=each) for each in labels))) == (
        "inconclusive",
        "unread_labels",
    )
    assert outcome(gated(scores([0.6] * 40, label="fair"), scores([0.9] * 40, label="good"))) == ("pass",)


@pytest.mark.parametrize("settings", [{}, {"direction": "lower"}])
def test_yes_may_be_the_bad_answer(settings):
    no, yes = (
        [{"case_id": case(n), "name": "Hallucination", "label": each} for n in range(30)]
        for each in ("no", "yes")
    )
    for runs in ((no, yes), (yes, no)):
        answer = gated(*runs, evaluators={"Hallucination": settings})
        assert outcome(answer) == UNKNOWN
        assert "--pass-label no" in answer.reasons[0].detail
    said = {"Hallucination": settings | {"pass_labels": ["no"], "fail_labels": ["yes"]}}
    assert (gated(no, yes, evaluators=said).decision, gated(yes, no, evaluators=said).decision) == (
        "fail",
        "pass",
    )


def test_a_score_that_rounds_past_one_needs_no_scale():
    rows = scores([0.95, 1.0000000000000002] * 5)
    assert gated(rows, rows).comparison.warnings == []
