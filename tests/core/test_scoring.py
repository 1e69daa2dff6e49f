import pytest

from signaldb_core.records.columns import NO_ROWS, SCORING
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.scored_run import ScoredRun
from support.scored import case, compared, crashes, paired, scored, scores, settings_of, table


def test_a_judge_failure_is_neither_a_zero_nor_a_regression():
    comparison = compared(scores([1, 1, 1]), scores([1, 1, "timeout"]))
    figures = comparison.evaluators[0].candidate
    assert (figures.results, figures.errors, figures.mean, figures.pass_rate) == (3, 1, 1.0, 1.0)
    assert (comparison.counts.regressions, comparison.counts.unchanged, comparison.counts.unjudged) == (
        0,
        3,
        1,
    )
    assert [(each.case_id, each.evaluators[0].explanation) for each in comparison.unjudged] == [
        (case(2), "timeout")
    ]


def test_a_crash_is_kept_apart_from_results_and_counts_once_per_trial():
    rows = scores([1]) + crashes([1, 1]) + crashes([2], trial=0) + crashes([2], trial=1)
    figures = scored(rows).figures()
    assert (figures.results, figures.errors, figures.task_errors, figures.cases) == (1, 0, 3, 3)
    assert (figures.pass_rate, figures.evaluators[0].pass_rate) == (0.25, 1.0)
    assert scored(rows).case_row(case(1)).task_error == "KeyError"


@pytest.mark.parametrize("results", [NO_ROWS, SCORING.empty_table()])
def test_an_empty_run_has_unknown_figures_rather_than_zeros(results):
    figures = ScoredRun(results, {}).figures()
    assert (figures.results, figures.pass_rate, figures.latency_ms, figures.tokens) == (0, None, None, None)


def test_the_largest_scores_keep_their_mean():
    assert scored(scores([1e308] * 3) * 3).figures().evaluators[0].mean == 1e308
    cell = scored(scores([1.5e308]) + scores([1.7e308])).case_row(case(0)).cells["Correctness"]
    assert cell.mean == pytest.approx(1.6e308)


def test_settings_win_over_the_harness_and_a_later_run_over_an_earlier():
    old = table(scores([1], direction="higher", scale_min=0, scale_max=10))
    new = table(scores([1], direction="lower", time_ns=2) + scores([1], direction="neutral", time_ns=1))
    rule = rules_for([old, new], {})["Correctness"]
    assert (rule.direction, rule.scale, rule.direction_assumed) == ("lower", (0, 10), False)
    rule = rules_for([old, new], settings_of({"Correctness": {"direction": "higher", "scale": (1, 5)}}))[
        "Correctness"
    ]
    assert (rule.direction, rule.scale) == ("higher", (1, 5))


def test_a_direction_is_never_guessed_from_a_name():
    runs = scores([0.1], "Toxicity"), scores([0.9], "Toxicity")
    assert compared(*runs).counts.improvements == 1
    regression = compared(*runs, {"Toxicity": {"direction": "lower"}}).regressions[0]
    assert regression.delta == pytest.approx(-0.8)
    assert compared(*runs, {"Toxicity": {"direction": "neutral"}}).counts.unchanged == 1


@pytest.mark.parametrize(("score", "regressions"), [(0.8, 1), (0.800001, 0)])
def test_a_drop_of_exactly_the_smallest_change_counts(score, regressions):
    assert compared(scores([0.85]), scores([score])).counts.regressions == regressions


def test_a_run_lists_failing_cases_first_and_filters_them():
    rows = scores([1, 0, "timeout", 1], category="billing") + scores([0, 1], "Tone", first=3)
    run = scored(rows + scores([0]) + crashes([5]))
    assert run.case_ids() == [case(each) for each in (1, 3, 5, 0, 2, 4)]
    assert run.case_ids("failing", evaluator="Tone") == [case(3)]
    assert run.case_ids("errors") == [case(5), case(2)]
    assert run.case_ids("flaky") == [case(0)]
    assert run.case_ids(category="billing") == [case(each) for each in (1, 3, 0, 2)]
    assert run.case_ids(evaluator="nobody") == run.case_ids(category="nothing") == []
    assert [run.case_row(case(each)).verdict for each in (0, 2, 3)] == ["pass", None, "fail"]
    assert run.case_row("no such case") is None


def test_a_comparison_filters_cases_by_one_evaluator_or_category():
    pair = paired(
        scores([1, 0, 1, 1], category="billing") + scores([0, 1], "Tone"),
        scores([0, 1, "timeout"]) + scores([1, 1], "Tone"),
    )
    assert pair.case_ids("regressions", category="billing") == [case(0)]
    assert pair.case_ids("regressions", evaluator="Tone") == []
    assert pair.case_ids("improvements", evaluator="Tone") == [case(0)]
    assert pair.case_ids("unjudged") == pair.case_ids("errors") == [case(2)]
    assert pair.case_ids("missing") == [case(3)]
    assert [each.change for each in pair.change(case(0)).evaluators] == ["worse", "better"]


def test_regressions_are_paged_from_the_largest_drop():
    runs = scores([1, 1, 1]), scores([0.3, 0.1, 0.2])
    first, last = compared(*runs, limit=2), compared(*runs, limit=2, offset=2)
    assert [each.case_id for each in first.regressions + last.regressions] == [case(1), case(2), case(0)]
    assert (first.regressions_truncated, last.regressions_truncated) == (True, False)


def test_a_result_without_a_case_counts_in_its_run_but_not_in_a_comparison():
    comparison = compared(scores([1]), [*scores([1]), {"name": "Correctness", "score": 0}])
    assert (comparison.candidate.evaluators[0].mean, comparison.evaluators[0].candidate.mean) == (0.5, 1.0)
    assert "1 result of the candidate" in comparison.warnings[0]


def test_a_regression_carries_the_worst_trials_explanation_shortened():
    candidate = scores([0.9], explanation="fine") + scores([0.2], explanation="weak")
    candidate += scores([0.0], explanation="wrong " * 200)
    explanation = compared(scores([1]), candidate).regressions[0].evaluators[0].explanation
    assert (explanation[:6], explanation[-1], len(explanation)) == ("wrong ", "…", 499)


def test_scores_that_do_not_fit_their_settings_get_the_command_that_fixes_them():
    runs = scores([1, 5], "it's; rude"), scores([2, 4], "it's; rude")
    (warning,) = compared(*runs).warnings
    assert warning.endswith("""set 'it'"'"'s; rude' --direction higher --scale 1 5 --pass-threshold 3""")
    (warning,) = compared(*runs, {"it's; rude": {"scale": (1, 5)}}).warnings
    assert warning.endswith("rude' --pass-threshold 3")
    (warning,) = compared(*runs, {"it's; rude": {"scale": (0, 1)}}).warnings
    assert "outside its scale of 0 to 1" in warning
    assert compared(*runs, {"it's; rude": {"scale": (1, 5), "pass_threshold": 3}}).warnings == []
    assert compared(scores([2], "-x"), scores([3], "-x")).warnings[0].endswith(" -- -x")
