"""Flaky or broken: the gate with history and with reruns."""

import itertools
import json
import sys
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.errors import BadData
from signaldb_core.gate.decision import gate
from signaldb_core.models.gate import Policy
from signaldb_core.models.stability import Rerun
from signaldb_core.stability.history import runs_to_read
from signaldb_core.stability.reruns import Tries, fisher, steady_stretch
from support.histories import FLAKY, fresh, gated_with, ids, lineup_with, marks, past, rerun, run, wanted
from support.quick_forms import examples
from support.scored import crashes, gated, outcome, scores

ROOT = Path(__file__).parents[2]
TAU_BENCH = ROOT.parent / "shared/samples/public/tau-bench-airline/gpt-4o.jsonl"
BROKEN = ("fail", "broken_cases")


def test_three_steady_cases_that_fail_are_broken_and_come_first():
    candidate = run(FLAKY, 70, 80, 90)
    assert outcome(gated(run(), candidate)) == ("pass",)
    answer = gated_with(past(), run(), candidate)
    assert outcome(answer) == BROKEN and answer.reasons[0].cases == ids(70, 80, 90)
    assert list(marks(answer).items()) == [(70, "broken"), (80, "broken"), (90, "broken"), (FLAKY, "flaky")]
    records = [each.record for each in answer.comparison.regressions]
    assert records == ["passed 10 of 10 before"] * 3 + ["passed 5 of 10 before"]
    # Each of the three falls on the candidate with a chance of 1 in 10.
    assert "p = 0.001" in answer.reasons[0].detail
    assert outcome(gated_with(past(), run(), candidate, max_broken_cases=3)) == ("pass",)


def test_without_history_or_reruns_no_case_is_marked():
    answer = gated(run(), run(1))
    assert marks(answer) == {1: None} and answer.comparison.stability is None


def test_one_or_two_first_failures_are_unsure_and_are_wanted_again():
    answer = gated_with(past(), run(), run(1, 2, FLAKY))
    assert outcome(answer) == ("pass",) and marks(answer) == {1: "unsure", 2: "unsure", FLAKY: "flaky"}
    assert wanted(answer) == {1: (5, 0), 2: (5, 0)}  # 1 / C(9 + 5, 5) is under 0.002 / 3.
    assert any(note.startswith("Steady before, and failing: case-0001, case-0002.") for note in answer.notes)


def test_first_failures_are_no_news_where_every_run_has_some():
    earlier = [run(10 + 2 * at, 11 + 2 * at) for at in range(10)]
    assert outcome(gated_with(earlier, run(), run(1, 2, 3))) == ("pass",)


ODD_PASTS = {
    "many fixes in the baseline": past(9, *range(10, 40)),
    "a fix": [*past(4, 7, 8), *past(6)],
    "other branches' broken runs": [*past(3), run(1, 11, 12), *past(3), run(2, *range(20, 26)), *past(3)],
    "runs that failed everything": [*past(4), run(*range(100)), run(*range(100)), *past(4)],
    "runs of fewer cases": [*past(5, cases=60), *past(5)],
    "a run of other cases": [*past(), scores([1] * 9, first=500)],
    "an empty run": [*past(), []],
}


@pytest.mark.parametrize("name", ODD_PASTS)
def test_an_untidy_past_does_not_hide_broken_cases(name):
    answer = gated_with(ODD_PASTS[name], run(), run(1, 2, 3))
    assert outcome(answer) == BROKEN and marks(answer) == dict.fromkeys((1, 2, 3), "broken")


def timed(rows, seed):
    return [row | {"latency_ms": 100.0 + at + seed / 16} for at, row in enumerate(rows)]


def asking(rows, edited=()):
    return [row | {"input": f"question {at}" + "?" * (at in edited)} for at, row in enumerate(rows)]


NO_EVIDENCE = {
    "two earlier runs": (past(2), run(), run(1, 2, 3)),
    "another judge": (past(evaluator="j@1"), run(evaluator="j@2"), run(1, 2, 3, evaluator="j@2")),
    "a judge that is new in the candidate": (
        past(evaluator="j@1"),
        run(evaluator="j@1"),
        run(1, 2, 3, evaluator="j@2"),
    ),
    "edited inputs": ([asking(each) for each in past()], asking(run()), asking(run(1, 2, 3), (1, 2, 3))),
    "edits that cannot be seen": (
        [asking(each) for each in past(set_version="a")],
        asking(run(set_version="a")),
        asking(run(1, 2, 3, set_version="b")),
    ),
    "an older set, and no inputs": (
        past(set_version="a"),
        run(set_version="b"),
        run(1, 2, 3, set_version="b"),
    ),
    "copies of one run": ([timed(run(), 0)] * 9, timed(run(), 0), timed(run(1, 2, 3), 1)),
    "a baseline that broke cases itself": (past(), run(7, 8), run(1, 2, 3, 7, 8)),
    "a far better agent": (
        [run(cases=1000)] * 4,
        run(*range(500, 700), cases=1000),
        run(1, 2, 3, *range(500, 700), cases=1000),
    ),
    "a baseline that is flakier than its past": (past(), run(7), run(1, 2, 3)),
    "a burst of crashes": (past(), run(), scores([1] * 97, first=3) + crashes(range(3))),
    "one case, however many evaluators": tuple(
        [[*each, *({**row, "name": name} for name in "AB" for row in each)] for each in runs][part]
        for runs, part in ((past(), slice(None)), ([run()], 0), ([run(1)], 0))
    ),
}


@pytest.mark.parametrize("name", NO_EVIDENCE)
def test_what_is_no_evidence_breaks_no_case(name):
    answer = gated_with(*NO_EVIDENCE[name])
    assert "broken_cases" not in outcome(answer) and "broken" not in marks(answer).values()
    assert answer.comparison.regressions


def test_runs_that_only_agree_are_not_taken_for_copies():
    earlier = [timed(run(), seed) for seed in range(2, 11)]
    assert outcome(gated_with(earlier, timed(run(), 0), timed(run(1, 2, 3), 1))) == BROKEN


def test_a_case_that_was_fixed_lately_is_not_called_flaky():
    answer = gated_with([*past(7, 1), *past(2)], run(), run(1))
    assert (
        marks(answer) == {1: "unsure"} and answer.comparison.regressions[0].record == "passed 3 of 10 before"
    )


def test_trials_that_disagree_make_a_case_flaky_at_once():
    def repeated(*failing):
        return [*run(*failing, trial=0), *run(trial=1)]

    answer = gated_with([repeated()] * 5, repeated(), repeated(1, 2, 3))
    assert marks(answer) == dict.fromkeys((1, 2, 3), "flaky") and not answer.reruns.cases
    assert answer.comparison.regressions[0].record == "passed 12 of 12 before, 1 of 2 now"


@pytest.mark.parametrize(("broken", "decision"), [((1, 2, 3), "pass"), ((1, 2, 3, 4), "fail")])
def test_a_new_model_fails_only_if_it_breaks_more_than_it_fixes(broken, decision):
    answer = gated_with(past(9, 7, 8, 9), run(7, 8, 9), run(*broken))
    counts = answer.comparison.stability
    assert (answer.decision, counts.broken, counts.fixed) == (decision, len(broken), 3)
    held = gated_with(past(9, 7, 8, 9), run(7, 8, 9), run(*broken), must_pass=ids(1))
    assert held.decision == "fail"


def test_reruns_settle_a_single_case_and_change_no_figure():
    runs = past(), run(), run(1, 2)
    first = gated_with(*runs)
    partly = gated_with(*runs, rerun({1: [0, 0], 2: [0, 1]}))
    assert marks(partly) == {1: "unsure", 2: "flaky"} and wanted(partly) == {1: (3, 0)}
    answer = gated_with(*runs, rerun({1: [0, 0], 2: [0, 1]}), rerun({1: [0, 0, 0]}))
    assert outcome(answer) == BROKEN and marks(answer) == {1: "broken", 2: "flaky"}
    assert answer.reasons[0].detail == "1 case broke: it passed 10 of 10 before, failed 5 of 5 reruns."
    assert (answer.reruns.budget, answer.reruns.used, answer.reruns.cases) == (50, 7, [])
    for field in ("baseline", "candidate", "evaluators", "counts"):
        assert getattr(answer.comparison, field) == getattr(first.comparison, field)


def marked(rows, column, values):
    return [row | {column: value} for row, value in zip(rows, values, strict=True)]


@pytest.mark.parametrize(
    ("column", "first", "second", "is_copy"),
    [
        ("trace_id", ["a", "b", "c"], ["a", "b", "c"], True),
        ("latency_ms", [812.25, 1234, 990.5], [812.25, 1234, 990.5], True),
        ("trace_id", ["a", "b", "c"], ["d", "e", "f"], False),
        ("trace_id", ["job"] * 3, ["job"] * 3, False),
        ("trace_id", ["a", "b", "c"], ["c", "d", "e"], True),
        ("latency_ms", [1234, 1236, 1238], [1234, 1236, 1239], False),
        ("latency_ms", [30001, 30002, 30001], [30001, 30002, 30002], False),
        ("latency_ms", [30001, 812.25, 412], [30001, 812.25, 871], False),
        ("latency_ms", [1, 2, 0.107 * 1000], [1, 2, 0.107 * 1000], False),
    ],
)
def test_a_copy_of_a_round_is_refused_and_a_round_that_only_agrees_is_not(column, first, second, is_copy):
    rounds = [Rerun(results=marked(fresh({1: [0, 0, 0]}), column, own)) for own in (first, second)]
    if is_copy:
        with pytest.raises(BadData, match="so it is a copy"):
            gated_with(past(), run(), run(1), *rounds)
    else:
        assert outcome(gated_with(past(), run(), run(1), *rounds)) == BROKEN


def test_the_candidates_own_results_are_no_rerun():
    candidate = marked(run(1, 2), "latency_ms", [500.125 + number for number in range(100)])
    with pytest.raises(BadData, match="so it is a copy"):
        gated_with(past(), run(), candidate, Rerun(results=candidate[1:3]))


def test_one_of_the_candidates_results_is_no_rerun():
    candidate = marked(run(1), "latency_ms", [500.125 + number for number in range(100)])
    with pytest.raises(BadData, match="so it is a copy"):
        gated_with(past(), run(), candidate, Rerun(results=candidate[1:2]))


def test_a_file_that_a_round_was_added_to_is_refused_beside_its_earlier_self():
    rows = marked(fresh({1: [0] * 4}), "latency_ms", [812.25, 1234, 990.5, 640.75])
    for rounds in permutations([Rerun(results=rows[:3]), Rerun(results=rows)]):
        with pytest.raises(BadData, match="so it is a copy"):
            gated_with(past(), run(), run(1), *rounds)


def test_trace_ids_show_a_copy_unless_its_latencies_differ():
    traced = marked(fresh({1: [0] * 3}), "trace_id", "abc")
    first, other = (Rerun(results=marked(traced, "latency_ms", own)) for own in ([5, 6, 7], [8, 9, 10]))
    assert outcome(gated_with(past(), run(), run(1), first, other)) == BROKEN
    with pytest.raises(BadData, match="so it is a copy"):
        gated_with(past(), run(), run(1), first, Rerun(results=traced))


@pytest.mark.parametrize(
    ("column", "value"), [("trace_id", "{:032x}".format), ("latency_ms", (500.125).__add__)]
)
def test_what_a_harness_gives_a_case_every_time_shows_no_copy(column, value):
    baseline, candidate = (marked(rows, column, map(value, range(100))) for rows in (run(), run(1)))
    rounds = [Rerun(results=candidate[1:2])] * 6
    assert outcome(gated_with(past(), baseline, candidate, *rounds)) == BROKEN


def test_without_history_it_takes_reruns_of_the_baseline_too():
    failing = rerun({1: [0] * 6})
    assert wanted(gated_with([], run(), run(1))) == {1: (6, 0)}
    alone = gated_with([], run(), run(1), failing)
    assert outcome(alone) == ("pass",) and wanted(alone) == {1: (0, 6)}
    assert outcome(gated_with([], run(), run(1), failing, rerun({1: [1] * 6}, "baseline"))) == BROKEN
    luck = gated_with([], run(), run(1), failing, rerun({1: [1, 0]}, "baseline"))
    assert outcome(luck) == ("pass",) and marks(luck) == {1: "flaky"} and not wanted(luck)


def test_an_improvement_is_rerun_only_against_a_broken_case():
    runs, failing = (past(9, 7), run(7), run(1)), rerun({1: [0] * 4})
    assert wanted(gated_with(*runs)) == {1: (4, 0)}
    waiting = gated_with(*runs, failing)
    assert outcome(waiting) == ("inconclusive", "broken_cases") and wanted(waiting) == {7: (4, 0)}
    assert outcome(gated_with(*runs, failing, rerun({7: [1] * 4}))) == ("pass",)
    assert outcome(gated_with(*runs, failing, rerun({7: [0]}))) == BROKEN


def test_reruns_that_clear_what_history_failed_leave_it_to_a_review():
    answer = gated_with(past(), run(), run(1, 2, 3), rerun({1: [1], 2: [1], 3: [1]}))
    assert outcome(answer) == ("inconclusive", "broken_cases") and set(marks(answer).values()) == {"flaky"}


def test_a_crash_fails_a_rerun_and_a_judges_error_does_not():
    crashed = Rerun(
        results=[{"case_id": "case-0001", "task_error": "KeyError", "trial": at} for at in range(4)]
    )
    candidate = [row for row in run() if row["case_id"] != "case-0001"]
    candidate.append({"case_id": "case-0001", "task_error": "KeyError"})
    assert marks(gated_with(past(), run(), candidate, crashed)) == {1: "broken"}
    lost = gated_with(past(), run(), run(1), rerun({1: ["timeout"] * 7}))
    assert outcome(lost) == ("pass",) and marks(lost) == {1: "unsure"} and not wanted(lost)


def test_the_plan_keeps_within_half_the_runs_trials_and_takes_steady_cases_first():
    earlier = past(9, 0, 1, cases=20)
    answer = gated_with(earlier, run(cases=20), run(0, 1, 5, cases=20), rerun({0: [0]}))
    assert wanted(answer) == {5: (5, 0), 0: (4, 0)}


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (rerun({500: [0]}), "none of these runs' cases"),
        (rerun({1: [0]}, name="Other"), "none of these runs' evaluators"),
        (rerun({1: [0]}, evaluator="j@9"), "the version 'j@9' of 'Correctness'"),
    ],
)
def test_reruns_of_something_else_are_refused(results, words):
    with pytest.raises(BadData, match=words):
        gated_with([], run(), run(1), results)


class Watched:
    def __init__(self, history):
        self.run_ids, self.contents, self._history, self.reads = (
            history.run_ids,
            history.contents,
            history,
            [],
        )

    def results(self, runs, case_ids):
        tables = self._history.results(runs, case_ids)
        self.reads.append(sum(map(len, tables)))
        return tables

    def has_reviews(self, run_ids):
        return self._history.has_reviews(run_ids)


@pytest.mark.parametrize(
    ("failing", "reads"), [((), []), ((1, 2), [20 * 202]), ((1, 2, 3), [20 * 203, 20 * 1000])]
)
def test_all_cases_history_is_read_only_when_the_flipped_ones_show_something(failing, reads):
    steady = run(cases=1000)
    lineup = lineup_with([steady] * 22, steady, run(*failing, cases=1000))
    history = Watched(lineup.history)
    answer = gate(replace(lineup, history=history), Policy())
    assert history.reads == reads and (answer.decision == "fail") == (len(failing) == 3)
    assert [runs_to_read(each) for each in (1000, 50_000, 1_000_000)] == [20, 10, 3]


def test_fishers_test_has_its_textbook_values():
    assert fisher(Tries(10, 0), Tries(0, 5)) == pytest.approx(1 / 3003)
    assert fisher(Tries(3, 1), Tries(1, 3)) == pytest.approx(17 / 70)  # The lady tasting tea.


@pytest.mark.parametrize("level", [0.002, 0.0002])
def test_choosing_the_stretch_and_the_trials_from_history_keeps_the_level(level):
    rate, chance = np.linspace(0.01, 0.99, 99), 0
    for flipped in itertools.product((False, True), repeat=10):
        if steady := steady_stretch(flipped, level):
            chance += rate ** (10 - sum(flipped)) * (1 - rate) ** (sum(flipped) + steady[1])
    assert 0 < chance.max() <= level


_FAILING = st.sets(st.integers(0, 11), max_size=8)
_TRIALS = st.dictionaries(st.integers(0, 11), st.sampled_from([[0] * 8, [1] * 8, [0, 1], ["timeout"]]))


@pytest.mark.lengthy
@settings(max_examples=examples(100))
@given(_FAILING, st.lists(st.sets(st.integers(0, 11), max_size=1), max_size=6), _FAILING, _TRIALS, _TRIALS)
def test_neither_history_nor_reruns_let_a_candidate_through(always, earlier, failing, again, baseline_again):
    earlier = [run(*always, *each, cases=30) for each in earlier]
    sides = run(*always, cases=30), run(*failing, cases=30)
    reruns = rerun(again), rerun(baseline_again, "baseline")
    alone, with_history = gated(*sides), gated_with(earlier, *sides)
    for answer in (
        with_history,
        gated_with([], *sides, *reruns),
        both := gated_with(earlier, *sides, *reruns),
    ):
        assert [each for each in answer.reasons if each.gate != "broken_cases"] == alone.reasons
        assert answer.comparison.evaluators == alone.comparison.evaluators
    assert with_history.decision == "pass" or both.decision != "pass"


@pytest.mark.sampled(4)
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_tau_benchs_trials_of_one_model_have_no_broken_case_in_any_order(order):
    if not TAU_BENCH.exists():
        pytest.skip("the tau-bench trials are not on this machine")
    rows = [json.loads(line) for line in TAU_BENCH.read_text().splitlines()]
    *earlier, baseline, candidate = ([row for row in rows if row["trial"] == trial] for trial in order)
    # Two earlier runs are too few for the test to run at all, so they also stand in for more.
    for history in (earlier, earlier * 2):
        answer = gated_with(history, baseline, candidate)
        assert "broken_cases" not in outcome(answer) and answer.comparison.stability.history


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("story", "with_history", "with_reruns"),
    [({}, (0, 1), (0, 1)), ({"broken": 3}, (9, 12), (12, 12)), ({"broken": 1}, (0, 2), (11, 12))],
)
def test_a_few_simulated_suites_are_failed_as_often_as_promised(
    story, with_history, with_reruns, monkeypatch
):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "benchmarks")])
    from flaky_suites import Story, play

    rng = np.random.default_rng(1)
    outcomes = [play(rng, Story(**story)) for _ in range(12)]
    for how, (least, most) in (("with_history", with_history), ("with_reruns", with_reruns)):
        assert least <= sum("broken_cases" in outcome(getattr(each, how)) for each in outcomes) <= most
    assert np.mean([each.extra_trials for each in outcomes]) <= 0.35


def test_reruns_cannot_pass_what_history_failed_beside_a_fix_that_crashed_once():
    crash = {"case_id": ids(6)[0], "trial": 1, "task_error": "timed out"}
    runs = past(9, 4, 5, 6), run(4, 5, 6), [*run(1, 2, 3, trial=0), crash]
    assert [each.decision for each in gated_with(*runs).reasons if each.gate == "broken_cases"] == ["fail"]
    cleared = gated_with(*runs, rerun({1: [1], 2: [1], 3: [1]}))
    assert [each.decision for each in cleared.reasons if each.gate == "broken_cases"] == ["inconclusive"]


def test_an_outage_during_the_reruns_breaks_no_case_and_passes_none():
    def crashes(trials):
        return Rerun(
            results=[{"case_id": ids(1)[0], "trial": at, "task_error": "429"} for at in range(trials)]
        )

    runs = past(), run(), run(1)
    for reruns in ([crashes(5)], [rerun({1: [0, 0]}), crashes(3)]):
        answer = gated_with(*runs, *reruns)
        assert (answer.decision, marks(answer), wanted(answer)) == (
            "inconclusive",
            {1: "unsure"},
            {1: (2, 0)},
        )
    assert gated_with(*runs, crashes(5), rerun({1: [0] * 5})).decision == "fail"
