"""A worse or broken candidate never passes, and noise does not block an unchanged one."""

from dataclasses import replace

import jsonschema
import numpy as np
import pytest

from signaldb_core.compare.lineup import Lineup, line_up
from signaldb_core.gate.decision import gate
from signaldb_core.models.gate import Gate, Policy
from signaldb_core.present.formatting import duration
from support.scored import case, crashes, gated, local, outcome, scores, settings_of


def as_stored(run, tags, set_aside=False, **about):
    return replace(
        run,
        describe=lambda figures: run.describe(figures).model_copy(update=about),
        set_labels={case_id: (None, own) for case_id, own in (tags or {}).items()},
        set_aside=set_aside,
    )


def stored(
    baseline,
    candidate,
    policy=None,
    before=None,
    after=None,
    settings=None,
    tags=None,
    caught_up=True,
    **facts,
):
    runs = [
        as_stored(run, tags, **more or {})
        for run, more in zip(local(baseline, candidate), (before, after), strict=True)
    ]
    return gate(
        Lineup(runs=line_up(runs, settings_of(settings)), caught_up=caught_up),
        Policy(**policy or {}),
        **facts,
    )


def easy_then_hard(cases, hard):
    return [1] * (cases - hard) + [0] * hard


def test_a_few_flips_pass_and_the_answer_says_what_could_have_been_missed():
    answer = gated(scores([1, 1, 0] + [1] * 47), scores([0, 0, 1] + [1] * 47))
    assert (answer.decision, answer.exit_code, answer.reasons) == ("pass", 0, [])
    assert answer.notes[0].startswith("2 cases regressed and 1 improved")
    assert "could have missed a drop of up to: Correctness (19." in answer.notes[1]
    assert answer.notes[-1].endswith("signaldb-cli evals evaluators set Correctness --direction lower")


def test_a_significant_drop_fails_once_with_its_cases_and_the_judges_words():
    answer = gated(scores([1] * 100), scores([0] * 8 + [1] * 92, explanation="Refunded twice."))
    (reason,) = answer.reasons
    assert (answer.exit_code, reason.gate, reason.cases) == (
        1,
        "significant_drop",
        [case(n) for n in range(8)],
    )
    assert reason.detail.startswith("The pass rate of Correctness fell by 8.0 points on 100 cases")
    assert answer.comparison.regressions[0].evaluators[0].explanation == "Refunded twice."


def test_a_significant_gain_passes():
    assert outcome(gated(scores([0] * 30), scores([1] * 30))) == ("pass",)


@pytest.mark.parametrize(("broken", "decision"), [(9, "pass"), (10, "fail")])
def test_a_significant_drop_must_reach_min_effect(broken, decision):
    assert gated(scores([1] * 1000), scores([0] * broken + [1] * (1000 - broken))).decision == decision


def test_a_drop_that_may_be_noise_is_inconclusive_and_says_what_would_settle_it():
    answer = gated(scores([1] * 4 + [0] + [1] * 35), scores([0] * 4 + [1] * 36))
    assert (answer.exit_code, outcome(answer)) == (3, ("inconclusive", "review_drop"))
    assert "about 175 cases would settle it" in answer.reasons[0].detail


def test_a_very_large_drop_is_inconclusive_at_any_p():
    answer = gated(scores([1, 1, 1, 0, 1, 1]), scores([0, 0, 0, 1, 1, 1]))
    assert answer.comparison.evaluators[0].stats.pass_rate.p_adjusted > 0.3
    assert outcome(answer) == ("inconclusive", "review_drop")


def test_dropping_hard_cases_fails_unless_the_set_no_longer_holds_them():
    runs = scores(easy_then_hard(10, 5)), scores([1] * 5)
    answer = gated(*runs)
    assert (outcome(answer), answer.reasons[0].total_cases) == (("fail", "max_missing_cases"), 5)
    assert gated(*runs, max_missing_cases=5).decision == "pass"
    assert stored(*runs, removed_cases=[case(n) for n in range(6, 10)]).reasons[0].cases == [case(5)]
    answer = stored(*runs, removed_cases=[case(n) for n in range(5, 10)])
    assert answer.decision == "pass"
    assert any("no longer holds them: case-0005" in note for note in answer.notes)


LOSSES = {
    "errors": lambda numbers: scores(["timeout"] * len(numbers), first=numbers[0]),
    "crashes": crashes,
    "crashes that were scored as passes": lambda numbers: (
        crashes(numbers) + scores([1] * len(numbers), first=numbers[0])
    ),
    "silence": lambda numbers: [],
    "labels that say nothing": lambda numbers: [
        {"case_id": case(each), "name": "Correctness", "label": "unknown"} for each in numbers
    ],
}


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("cases", "hard", "expected"),
    [
        (10, 5, ("fail", "max_error_rate")),
        (200, 21, ("fail", "max_error_rate")),
        # At or just under the error limit.
        (1000, 99, ("fail", "lost_cases")),
        (200, 20, ("fail", "lost_cases")),
        (100, 9, ("fail", "lost_cases")),
        (50, 4, ("inconclusive", "lost_cases")),
        (30, 3, ("inconclusive", "lost_cases")),
    ],
)
def test_losing_the_hard_cases_does_not_pass(loss, cases, hard, expected):
    tone = scores(easy_then_hard(cases, hard), "Tone")
    candidate = scores([1] * (cases - hard)) + LOSSES[loss](range(cases - hard, cases))
    assert outcome(gated(scores(easy_then_hard(cases, hard)) + tone, candidate + tone))[:2] == expected


@pytest.mark.parametrize(("cases", "lost"), [(20, 2), (100, 4), (1000, 2)])
@pytest.mark.parametrize("crashed", [False, True])
def test_a_few_losses_pass_unless_they_are_just_the_cases_that_the_baseline_failed(cases, lost, crashed):
    first = cases - lost
    gone = crashes(range(first, cases)) if crashed else scores(["timeout"] * lost, first=first)
    answer = gated(scores(easy_then_hard(cases, lost)), scores([1] * first) + gone)
    assert (outcome(answer), answer.reasons[0].total_cases) == (("inconclusive", "lost_hard_cases"), lost)
    half = easy_then_hard(cases, cases // 2)
    unlucky = crashes([0]) + scores(half[1:], first=1)
    assert outcome(gated(unlucky, scores(half[:first]) + gone)) == ("pass",)


@pytest.mark.parametrize(
    ("score", "dropped", "expected"),
    [
        (0.9, 40, ("inconclusive", "lost_scores")),
        (0.9, 6, ("inconclusive", "lost_scores")),
        (0.9, 2, ("pass",)),
        (1, 40, ("pass",)),  # Such a score says no more than its label.
    ],
)
def test_keeping_the_labels_but_not_the_graded_scores_does_not_pass(score, dropped, expected):
    baseline = scores([score] * 40, label="pass")
    candidate = [row | {"score": None} for row in baseline[:dropped]] + baseline[dropped:]
    assert outcome(gated(baseline, candidate)) == expected


def test_other_judges_timeouts_do_not_hide_the_cases_that_one_evaluator_lost():
    def flaky(first):
        return [
            row
            for judge in range(4)
            for row in scores(
                ["timeout" if n // 8 == first + judge else 1 for n in range(200)], f"judge {judge}"
            )
        ]

    answer = gated(scores([1] * 200) + flaky(0), scores([1] * 188 + ["timeout"] * 12) + flaky(4))
    assert outcome(answer) == ("fail", "lost_cases")
    assert "Correctness" in answer.reasons[0].detail


def test_sending_only_the_trials_that_passed_fails_but_running_fewer_trials_does_not():
    baseline = [row for trial in range(4) for row in scores([1] * 10 + [trial % 2] * 10, trial=trial)]
    assert outcome(gated(baseline, [row for row in baseline if row["score"]]))[:2] == (
        "fail",
        "max_error_rate",
    )
    assert outcome(gated(baseline, [row for row in baseline if row["trial"] < 2])) == ("pass",)


def test_results_that_go_missing_as_often_in_both_runs_pass():
    baseline, candidate = scores([None] * 12 + [1] * 188), scores([1] * 188 + [None] * 12)
    tone = scores([1] * 200, "Tone")
    assert outcome(gated(baseline + tone, candidate + tone)) == ("pass",)


def test_two_timeouts_in_a_small_suite_pass_unless_the_policy_allows_none():
    runs = scores([1] * 10), scores([1] * 8 + ["timeout"] * 2)
    assert outcome(gated(*runs)) == ("pass",)
    assert "lost a judgement on 2 cases" in gated(*runs).notes[0]
    assert outcome(gated(*runs, max_error_rate=0)) == ("fail", "max_error_rate")


def test_losing_all_of_an_evaluators_few_trials_fails():
    main = scores([1] * 50)
    answer = gated(main + scores([1], "Safety"), main + scores(["timeout"], "Safety"))
    assert outcome(answer) == ("fail", "max_error_rate")
    assert answer.reasons[0].detail.endswith("1 errored. First error: timeout")


def test_losing_an_evaluator_fails_and_gaining_one_is_a_note():
    one, two = scores([1] * 10), scores([1] * 10) + scores([1] * 10, "Safety")
    assert outcome(gated(two, one)) == ("fail", "missing_evaluator")
    answer = gated(one, two)
    assert answer.decision == "pass"
    assert any("Not compared" in note and "Safety" in note for note in answer.notes)


def test_a_candidate_that_crashes_on_everything_fails_and_such_a_baseline_is_an_error():
    assert gated(scores([1] * 10), crashes(range(10))).decision == "fail"
    answer = gated(crashes(range(10)), scores([1] * 10))
    assert outcome(answer)[:2] == ("error", "baseline_errors")
    assert answer.reasons[0].detail.endswith("First error: KeyError")


def test_crashes_on_new_cases_add_to_the_error_rate():
    baseline = scores([1] * 93 + ["timeout"] * 7)
    assert outcome(gated(baseline, baseline + crashes(range(100, 107)))) == ("fail", "max_error_rate")


def noisy_categories(seed, size, collapsed):
    rng = np.random.default_rng(seed)
    rows = []
    for judge in range(5):
        values = (rng.random(200) < 0.95).astype(float)
        values[:size] = not (collapsed and judge == 0)
        values[size : 2 * size] = collapsed or judge != 0  # A gain elsewhere keeps the total level.
        rows += [
            row | {"category": f"topic {n // size}"} for n, row in enumerate(scores(values, f"judge {judge}"))
        ]
    return rows


@pytest.mark.parametrize(
    ("size", "expected"), [(20, ("fail", "slice_drop")), (5, ("inconclusive", "slice_collapse"))]
)
def test_a_collapse_in_one_category_does_not_pass(size, expected):
    answer = gated(noisy_categories(1, size, False), noisy_categories(2, size, True))
    assert outcome(answer) == expected
    assert "in the category topic 0" in answer.reasons[0].detail
    assert answer.reasons[0].cases == [case(n) for n in range(size)]


@pytest.mark.parametrize(("size", "decision"), [(5, "inconclusive"), (6, "fail")])
def test_a_slice_fails_at_half_the_level_and_is_inconclusive_at_the_full_one(size, decision):
    baseline = scores([1] * size, category="refunds") + scores([0] * size, first=size)
    assert outcome(gated(baseline, scores([0] * size + [1] * size))) == (decision, "slice_drop")


def test_a_fault_that_shows_in_several_slices_is_one_reason_with_all_its_cases():
    tags = {case(n): ["money"] for n in range(2, 14)}
    before, after = (
        scores([early] * 12, category="refunds") + scores([early] * 2 + [1 - early] * 14, first=12)
        for early in (1, 0)
    )
    (reason,) = stored(before, after, tags=tags).reasons
    assert "12 cases in the category refunds" in reason.detail
    assert reason.detail.endswith("It also got worse in the tag money.")
    assert reason.cases == [case(n) for n in range(14)]


def test_a_collapse_in_one_tag_fails():
    tags = {case(n): ["refunds", "refunds"] for n in range(10)} | {"gone": ["old"]}
    answer = stored(scores([1] * 10 + [0] * 10), scores([0] * 10 + [1] * 10), tags=tags)
    assert outcome(answer) == ("fail", "slice_drop")
    assert [(each.kind, each.name, each.cases) for each in answer.comparison.slices] == [
        ("tag", "refunds", 10)
    ]


@pytest.mark.parametrize("settings", [{}, {"Correctness": {"scale": (1, 5), "pass_threshold": 3}}])
@pytest.mark.parametrize(("cases", "fallen"), [(10, 10), (200, 10)])
def test_falling_from_five_to_one_fails_with_or_without_settings(settings, cases, fallen):
    candidate = scores([1] * fallen + [5] * (cases - fallen))
    assert outcome(gated(scores([5] * cases), candidate, evaluators=settings)) == ("fail", "significant_drop")


def test_a_rise_in_a_lower_is_better_score_fails_however_the_direction_is_known():
    low, high = scores([0.1] * 10, "Toxicity"), scores([0.4] * 10, "Toxicity")
    lower = {"Toxicity": {"direction": "lower"}}
    assert "mean of Toxicity rose by 0.3" in gated(low, high, evaluators=lower).reasons[0].detail
    assert stored(low, high, settings=lower).decision == "fail"
    assert gated(low, [row | {"direction": "lower"} for row in high]).decision == "fail"
    answer = gated(high, low, evaluators=lower)
    assert answer.decision == "pass"
    assert not any("assumed" in note for note in answer.notes)


def test_a_neutral_evaluator_never_fails_and_cannot_pass_a_candidate_alone():
    neutral, main = {"Words": {"direction": "neutral"}}, scores([1] * 10)
    long, short = scores([90] * 10, "Words"), scores([9] * 10, "Words")
    assert outcome(gated(main + long, main + short, evaluators=neutral)) == ("pass",)
    assert outcome(gated(long, short, evaluators=neutral)) == ("inconclusive", "min_cases")


def test_too_little_in_common_is_inconclusive():
    assert outcome(gated(scores([1] * 4), scores([1] * 4))) == ("inconclusive", "min_cases")
    assert outcome(gated(scores([1] * 8), scores([1] * 10))) == ("pass",)
    assert outcome(gated(scores([1] * 8), scores([1] * 11))) == ("inconclusive", "no_baseline")
    unread = [{"case_id": "a", "name": "Mood", "label": "calm"}]
    assert outcome(gated(unread, unread, min_cases=0)) == ("inconclusive", "min_cases")


@pytest.mark.parametrize("empty", [[], [{"name": "Correctness", "score": 1}]])
def test_an_empty_run_is_an_error_and_not_a_regression(empty):
    for runs in ((scores([1] * 10), empty), (empty, scores([1] * 10))):
        answer = gated(*runs)
        assert (outcome(answer), answer.exit_code, answer.comparison) == (("error", "empty_run"), 2, None)


def test_a_ci_job_that_uploaded_twice_is_an_error_but_shards_and_trials_are_not():
    first = scores([1] * 10, source="upload", batch=1)
    assert outcome(stored(first, first + scores([1], source="upload", batch=2))) == (
        "error",
        "duplicate_results",
    )
    for more in (
        scores([1], source="upload", batch=1),
        scores([1], source="upload", batch=2, trial=1),
        scores([1], source="upload", batch=2, first=10),
        scores([1], "Tone", source="upload", batch=2),
        scores([1], source="log", batch=2),
    ):
        assert outcome(stored(first, first + more)) == ("pass",)


def test_what_the_store_knows_can_overrule_a_pass():
    rows = scores([1] * 10)
    assert outcome(stored(rows, rows, caught_up=False)) == ("error", "not_caught_up")
    assert outcome(stored(rows, rows, before={"set_aside": True})) == ("error", "set_aside")
    answer = stored(rows, rows, after={"status": "running"})
    assert answer.decision == "pass"
    assert any("candidate is still open" in note for note in answer.notes)
    twice = [row | {"trial": trial} for row in rows for trial in range(2)]
    assert outcome(stored(twice, rows)) == ("pass",)
    assert outcome(stored(twice, rows, after={"status": "running"})) == ("inconclusive", "still_open")


def test_differing_versions_are_a_note_unless_the_policy_requires_the_same():
    runs = scores([1] * 10, evaluator="judge@1"), scores([1] * 10, evaluator="judge@2")
    assert any("Correctness from judge@1 to judge@2" in note for note in gated(*runs).notes)
    assert outcome(gated(*runs, require_same_versions=True)) == ("error", "require_same_versions")
    sides = [{"set": "golden", "set_version": each} for each in "12"]
    assert stored(runs[0], runs[0], {"require_same_versions": True}, *sides).decision == "error"


def test_a_candidate_that_turns_an_evaluator_around_is_named():
    runs = scores([1] * 10, direction="higher"), scores([0] * 10, direction="lower")
    assert "The runs sent different directions for Correctness (higher, then lower)." in gated(*runs).notes
    assert outcome(gated(*runs, require_same_versions=True))[:2] == ("error", "require_same_versions")


def using(column, amounts):
    return [row | {column: amount} for row, amount in zip(scores([1] * len(amounts)), amounts, strict=True)]


def test_a_default_latency_limit_allows_for_noise_and_a_set_one_does_not():
    usual = [1000 + 10 * n for n in range(20)]
    baseline, one_slow = using("latency_ms", usual), using("latency_ms", [9000, *usual[1:]])
    assert outcome(gated(baseline, one_slow)) == ("pass",)
    assert any("rose by 656.3% from 1,190 ms to 9,000 ms" in note for note in gated(baseline, one_slow).notes)
    broken = ("fail", "max_p95_latency_increase_pct")
    assert outcome(gated(baseline, one_slow, max_p95_latency_increase_pct=50)) == broken
    assert outcome(gated(baseline, using("latency_ms", [2 * each for each in usual]))) == broken
    assert outcome(gated(using("latency_ms", [10] * 20), using("latency_ms", [90] * 20))) == ("pass",)


def test_tiny_amounts_get_no_note_and_a_broken_limit_shows_them_apart():
    def said(column, before, after, **policy):
        answer = gated(using(column, [before] * 9), using(column, [after] * 9), **policy)
        return " ".join([*answer.notes, *(each.detail for each in answer.reasons)])

    assert "rose" not in said("latency_ms", 0.02, 0.1)
    assert "by 400.0% from 0.02 ms to 0.1 ms" in said(
        "latency_ms", 0.02, 0.1, max_p95_latency_increase_pct=50
    )
    assert "from 100 ms to 100.4 ms" in said("latency_ms", 100, 100.4, max_p95_latency_increase_pct=0)
    assert "from $0.00001 to $0.00005" in said("cost_usd", 1e-5, 5e-5)
    assert [duration(ms) for ms in (0, 0.021, 1.44, 9.99, 12.3)] == [
        f"{n} ms" for n in (0, 0.021, 1.4, 10, 12)
    ]


def test_cost_is_limited_by_default_and_tokens_on_request():
    assert outcome(gated(using("cost_usd", [0.04] * 9), using("cost_usd", [0.05] * 9))) == ("pass",)
    for before in (0.03, 0):
        answer = gated(using("cost_usd", [before] * 9), using("cost_usd", [0.05] * 9))
        assert outcome(answer) == ("fail", "max_cost_increase_pct")
    runs = using("tokens_in", [100] * 9), using("tokens_in", [300] * 9)
    assert outcome(gated(*runs)) == ("pass",)
    assert outcome(gated(*runs, max_tokens_increase_pct=199)) == ("fail", "max_tokens_increase_pct")
    assert any(note.endswith("in both runs: p95 latency, cost per trial.") for note in gated(*runs).notes)


def test_hard_limits_make_no_allowance_for_noise():
    baseline, candidate = scores([1] * 100), scores([0] * 3 + [1] * 97)
    assert outcome(gated(baseline, candidate, max_pass_rate_drop=0.03, max_regressions=3)) == ("pass",)
    answer = gated(baseline, candidate, max_pass_rate_drop=0.02, max_regressions=2)
    assert outcome(answer) == ("fail", "max_pass_rate_drop", "max_regressions")


def test_a_strict_gate_counts_a_crash_on_a_passing_case_as_a_regression():
    strict = Policy().strict().model_dump()
    candidate = scores([1] * 99) + crashes([99])
    assert gated(scores([1] * 100), candidate, **strict).reasons[0].cases == [case(99)]
    assert gated(candidate, candidate, **strict).decision == "pass"


@pytest.mark.parametrize("entry", [case(49), "safety"])
@pytest.mark.parametrize("last", [scores([0], first=49), scores(["timeout"], first=49), crashes([49]), []])
def test_a_case_that_must_pass_cannot_fail_error_crash_or_go_missing(entry, last):
    tone = scores([1] * 50, "Tone")
    baseline = scores([1] * 49) + scores([1], first=49, category="safety") + tone
    assert outcome(gated(baseline, baseline, must_pass=[entry])) == ("pass",)
    assert outcome(gated(baseline, scores([1] * 49) + last + tone, must_pass=[entry])) == (
        "fail",
        "must_pass",
    )


def test_a_misspelt_must_pass_entry_is_an_error():
    assert outcome(gated(scores([1] * 9), scores([1] * 9), must_pass=["saftey"])) == ("error", "policy")


def test_every_reason_is_listed_and_the_gravest_decides():
    answer = gated(scores([1] * 40 + ["timeout"] * 10), scores([0] * 30 + [None] * 20 + [1] * 20))
    assert [reason.decision for reason in answer.reasons] == ["error", "fail", "fail", "inconclusive"]
    assert answer.decision == "error"


def test_answers_fit_the_schema_which_ties_the_exit_code_to_the_decision():
    validator = jsonschema.Draft202012Validator(Gate.model_json_schema(mode="serialization"))
    good, bad = using("latency_ms", [5] * 9), scores([0] * 9, category="refunds", latency_ms=7)
    for answer in (
        gated(good, good),
        gated(good, bad),
        gated(good[:2], good[:2]),
        Gate.refusal("policy", "bad"),
    ):
        document = answer.model_dump(mode="json")
        validator.validate(document)
        assert Gate.model_validate(document) == answer
        assert not validator.is_valid(document | {"exit_code": (answer.exit_code + 1) % 4})
