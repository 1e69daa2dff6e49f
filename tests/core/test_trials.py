"""What a trial is, and how crashes, repeats and several results on one trial count."""

import pytest

from signaldb_core.records.columns import NO_SCORE
from support.scored import case, compared, crashes, gated, outcome, scored, scores

EIGHT_OF_TEN = scores([1] * 8 + [0] * 2)
SEVEN_CRASHES = scores([1] * 3) + crashes(range(3, 10))


def test_a_crash_is_a_failed_trial_in_the_run_and_beside_a_change():
    comparison = compared(EIGHT_OF_TEN, SEVEN_CRASHES)
    [found] = comparison.evaluators
    assert (comparison.baseline.pass_rate, comparison.candidate.pass_rate) == (0.8, 0.3)
    assert (found.candidate.pass_rate, found.candidate.task_errors, found.candidate.trial_pass_rate) == (
        1,
        7,
        0.3,
    )
    assert (found.delta.unit, found.delta.d, found.stats.pass_rate.delta) == ("pass_rate", -0.5, -0.5)


def test_a_case_that_passed_and_now_crashes_is_a_regression():
    comparison = compared(EIGHT_OF_TEN, SEVEN_CRASHES)
    assert [each.case_id for each in comparison.regressions] == [case(n) for n in range(3, 8)]
    assert [each.case_id for each in comparison.unjudged] == [case(8), case(9)]  # These failed before.
    [change] = comparison.regressions[0].evaluators
    assert (change.change, change.candidate.verdict, change.candidate.task_errors) == ("worse", "fail", 1)
    assert compared(SEVEN_CRASHES, EIGHT_OF_TEN).counts.improvements == 5


def test_one_crash_among_many_trials_is_a_regression_and_so_is_a_new_case_that_crashes():
    baseline = [row for trial in range(30) for row in scores([1], trial=trial)]
    counts = compared(baseline, baseline[1:] + crashes([0], trial=0) + crashes([1])).counts
    assert (counts.regressions, counts.no_baseline) == (2, 1)


def test_more_evaluators_do_not_make_a_crash_weigh_less():
    others = [row for name in "abcd" for row in scores([1] * 3, name)]
    assert scored(SEVEN_CRASHES + others).figures().pass_rate == 0.3
    assert scored(crashes(range(3))).figures().pass_rate == 0


def test_the_other_run_shows_which_evaluators_a_crash_kept_from_judging():
    tone = scores([1] * 10, "Tone", first=10)
    comparison = compared(scores([1] * 4) + tone, scores([1]) + crashes([1, 2, 3]) + tone)
    rates = {each.name: each.candidate.trial_pass_rate for each in comparison.evaluators}
    assert rates == {"Correctness": 0.25, "Tone": 1}


@pytest.mark.parametrize("same_trial", [{"trial": 0}, {"trace_id": "t"}])
def test_all_results_on_one_trial_are_needed_to_pass_it(same_trial):
    rest = scores([1] * 9, first=1)
    baseline, candidate = (
        scores([1], **same_trial) + scores([second], **same_trial) + rest for second in (1, 0)
    )
    cell = scored(candidate).case_row(case(0)).cells["Correctness"]
    assert (cell.verdict, cell.pass_rate, cell.mean) == ("fail", 0, 0.5)
    assert outcome(gated(baseline, candidate, must_pass=[case(0)])) == ("fail", "must_pass")


@pytest.mark.parametrize(
    "marks", [[{"trial": n} for n in range(3)], [{"trace_id": t} for t in "abc"], [{}] * 3]
)
def test_a_case_passes_with_half_its_trials_but_any_failed_one_breaks_must_pass(marks):
    rest = scores([1] * 9, first=1)
    baseline, candidate = (
        [row for score, mark in zip(values, marks, strict=True) for row in scores([score], **mark)] + rest
        for values in ([1, 1, 1], [1, 1, 0])
    )
    cell = scored(candidate).case_row(case(0)).cells["Correctness"]
    assert (cell.verdict, cell.pass_rate) == ("pass", 2 / 3)
    assert outcome(gated(baseline, candidate, must_pass=[case(0)])) == ("fail", "must_pass")


@pytest.mark.parametrize("traced", [True, False])
def test_a_crash_among_unnumbered_repeats_is_one_more_trial(traced):
    marks = [{"trace_id": trace} if traced else {} for trace in "abc"]
    rows = scores([1], **marks[0]) + scores([1], **marks[1]) + crashes([0], **marks[2])
    assert scored(rows).case_row(case(0)).cells["Correctness"].pass_rate == 2 / 3


def test_judges_that_each_have_a_trace_of_their_own_share_one_trial():
    assert scored(scores([1], trace_id="a") + scores([1], "Tone", trace_id="b")).rows.trials == 1


def test_labels_regress_as_the_same_results_do_as_ones_and_zeros():
    def run(fallen, said):
        return [
            {"case_id": case(n), "name": "Q", "trial": trial, **said(n >= fallen or trial > 0)}
            for n in range(40)
            for trial in range(3)
        ]

    for said in (lambda ok: {"label": "pass" if ok else "fail"}, lambda ok: {"score": float(ok)}):
        answer = gated(run(0, said), run(28, said))
        assert (answer.decision, answer.comparison.counts.regressions) == ("fail", 28)
        assert answer.comparison.regressions[0].delta == pytest.approx(-1 / 3)


@pytest.mark.parametrize("lost", [lambda n: crashes(range(n)), lambda n: scores(["timeout"] * n)])
@pytest.mark.parametrize(("count", "decision"), [(2, "pass"), (3, "inconclusive"), (4, "inconclusive")])
def test_three_newly_lost_cases_never_pass_where_the_baseline_lost_none(lost, count, decision):
    always = scores(["timeout"], first=200)
    candidate = lost(count) + scores([1] * (200 - count), first=count)
    assert gated(scores([1] * 200) + always, candidate + always).decision == decision


def test_a_flaky_judge_in_the_baseline_does_not_excuse_new_crashes():
    baseline = scores([1] * 199 + ["timeout"])
    assert outcome(gated(baseline, crashes(range(3)) + scores([1] * 197, first=3))) == (
        "inconclusive",
        "lost_cases",
    )


@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.parametrize("affected", [8, 20])
def test_dropping_the_unnumbered_repeats_that_fail_loses_trials(traced, affected):
    def run(drops):
        return [
            {"case_id": case(n), "name": "Q", "score": 1} | ({"trace_id": f"{n}-{repeat}"} if traced else {})
            for n in range(20)
            for repeat in range(3 - (n < drops))
        ]

    assert outcome(gated(run(0), run(affected)))[:2] == ("fail", "max_error_rate")
    assert outcome(gated(run(affected), run(0))) == ("pass",)


def test_a_gap_in_the_numbers_of_trials_shows_that_every_case_dropped_one():
    baseline = [row for trial in range(3) for row in scores([1] * 12, trial=trial)]
    candidate = [row for at, row in enumerate(baseline) if at % 12 % 3 != row["trial"]]
    assert outcome(gated(baseline, candidate))[:2] == ("fail", "max_error_rate")


def test_cases_that_take_fewer_steps_have_lost_nothing():
    def run(steps):
        return [row for n in range(30) for row in scores([1], first=n) * (1 + (n + steps) % 4)]

    assert outcome(gated(run(0), run(1))) == ("pass",)


def test_a_score_that_both_runs_leave_empty_blocks_nothing_and_a_newly_empty_one_does():
    sparse, tone = scores([1] * 2 + [NO_SCORE] * 8), scores([1] * 10, "Tone")
    assert outcome(gated(sparse + tone, sparse + tone, must_pass=[case(5)], max_regressions=0)) == ("pass",)
    assert outcome(gated(sparse[:2] + tone, sparse + tone)) == ("pass",)
    assert outcome(gated(scores([1] * 10) + tone, sparse + tone))[:2] == ("fail", "max_error_rate")


def test_under_a_hard_limit_a_lost_judgement_might_have_broken_it():
    baseline, candidate = scores([1] * 50), scores(["timeout"] + [1] * 49)
    assert outcome(gated(baseline, candidate, max_regressions=0)) == ("inconclusive", "max_regressions")
    assert outcome(gated(baseline, candidate, max_pass_rate_drop=0.01)) == (
        "inconclusive",
        "max_pass_rate_drop",
    )
    assert outcome(gated(baseline, candidate, max_regressions=1, max_pass_rate_drop=0.02)) == ("pass",)
    twice = [row | {"trial": 1} for row in baseline]
    assert outcome(gated(baseline + twice, candidate + twice, must_pass=[case(0)])) == (
        "inconclusive",
        "must_pass",
    )


def test_uneven_repeats_may_vary_but_not_fall_short():
    def run(repeats):
        return [
            row
            for n in range(20)
            for t in range(repeats(n))
            for row in scores([1], first=n, trace_id=f"{n}-{t}")
        ]

    assert gated(run(lambda n: 3 + (n % 4 == 0)), run(lambda n: 1)).decision == "fail"
    assert gated(run(lambda n: 3 - (n % 4 == 0)), run(lambda n: 2)).decision == "fail"
    assert gated(run(lambda n: 2 + n % 3), run(lambda n: 2 + (n + 1) % 3)).decision == "pass"


def test_a_run_that_has_only_its_last_trials_has_lost_the_first():
    baseline = [row for trial in range(3) for row in scores([1] * 12, trial=trial)]
    assert (gated(baseline, baseline[24:]).decision, gated(baseline, baseline[:12]).decision) == (
        "fail",
        "pass",
    )


def test_a_neutral_evaluators_errors_block_nothing_unless_only_the_candidate_calls_it_neutral():
    main, broken = scores([1] * 20), scores(["not_scored"] * 20, "bleu")
    assert outcome(gated(main + broken, main + broken, evaluators={"bleu": {"direction": "neutral"}})) == (
        "pass",
    )
    neutral = [row | {"direction": "neutral"} for row in broken]
    assert outcome(gated(main + neutral, main + neutral)) == outcome(gated(main + neutral, main)) == ("pass",)
    assert gated(main + scores([1] * 20, "bleu"), main + neutral).decision == "fail"
