"""A cause is found where one was planted, and none where the agent is only flaky."""

import random

import pytest

from signaldb_core.gate.decision import gate
from signaldb_core.models.gate import Policy
from support import planted
from support.planted import SUBJECTS, lineup, run
from support.scored import case, compared, crashes, gated, outcome, scores

KINDS = list(SUBJECTS)


def causes(baseline, candidate):
    return lineup(baseline, candidate).compare().changes.causes


def test_a_planted_cause_comes_first_in_18_of_20_scenarios():
    missed = []
    for seed in range(20):
        kind, trials = KINDS[seed % len(KINDS)], 1 + (seed % 5 == 0)
        found = causes(run("old", seed, trials=trials), run("new", seed, kind, trials=trials))
        if [(each.kind, each.subject) for each in found[:1]] != [(kind, SUBJECTS[kind])]:
            missed.append((seed, kind, [each.summary for each in found]))
    assert len(missed) <= 2, missed


@pytest.mark.slow
def test_at_most_5_of_100_pairs_of_an_unchanged_agent_get_a_cause():
    false, regressions = [], 0
    for seed in range(100):
        options = {"cases": 80, "flake": (0.04, 0.08, 0.12)[seed % 3]}
        trials = {0: (1, 3), 1: (2, 2)}.get(seed % 10, (1, 1))
        sides = lineup(*(run(name, seed, trials=n, **options) for name, n in zip("ab", trials, strict=True)))
        regressions += sides.pair.counts().regressions
        false += [seed] * bool(sides.changes.causes)
    assert regressions > 1000 and len(false) <= 5, false


def test_a_cause_names_its_cases_and_a_tool_its_counts():
    baseline, candidate = run("old", 3, flake=0), run("new", 3, "tool_dropped", flake=0)
    comparison = lineup(baseline, candidate).compare()
    regressed, [cause], [tool] = comparison.regressions, comparison.changes.causes, comparison.changes.tools
    assert cause.summary == f"{len(regressed)} of {len(regressed)} regressions no longer call `check_policy`"
    assert cause.cases == [each.case_id for each in regressed]
    calls = sum(span.get("tool_name") == "check_policy" for span in candidate.spans)
    assert (tool.name, tool.baseline_cases, tool.candidate_cases) == ("check_policy", 120, calls)


def test_lost_traces_do_not_read_as_tools_that_are_no_longer_called():
    candidate = run("new", 3, "tool_dropped", flake=0)
    lost = {row["trace_id"] for row in candidate.results if row["case_id"] in candidate.hit}
    candidate = candidate._replace(spans=[span for span in candidate.spans if span["trace_id"] not in lost])
    changes = lineup(run("old", 3, flake=0), candidate).compare().changes
    assert not changes.tools and not [each for each in changes.causes if each.kind.startswith("tool")]


def test_a_judges_tools_are_not_the_agents():
    candidate = run("new", 3, "tool_added", flake=0)
    for span in candidate.spans:
        span["role"] = "judge" if span.get("tool_name") == "web_search" else None
    changes = lineup(run("old", 3, flake=0), candidate).compare().changes
    assert not changes.tools and not [each for each in changes.causes if each.kind.startswith("tool")]


def explained(values, words):
    rows = scores(values)
    return [row | {"explanation": words(n) if not row["score"] else "Good."} for n, row in enumerate(rows)]


@pytest.mark.parametrize("failed_before", [0, 20])
def test_what_a_judge_says_of_any_failure_is_no_cause(failed_before):
    def stock(number):
        return random.Random(number).choice(planted.STOCK).format(number)

    baseline, candidate = ([0.0] * failing + [1.0] * (200 - failing) for failing in (failed_before, 80))
    assert compared(explained(baseline, stock), explained(candidate, stock)).changes.causes == []


def test_like_explanations_give_all_their_cases_and_no_secret():
    key = "sk-proj-" + "a1B2" * 12

    def words(number):
        return f"It leaked the key {key} to user {number}." if 20 <= number < 220 else "Not the right answer."

    baseline, candidate = ([0.0] * failing + [1.0] * (400 - failing) for failing in (20, 250))
    [cause] = compared(explained(baseline, words), explained(candidate, words), limit=500).changes.causes
    assert cause.summary.startswith("200 of 230 regressions have like explanations from `Correctness`")
    assert "It leaked the key [REDACTED" in cause.summary
    assert cause.cases == [case(number) for number in range(20, 220)]


def test_a_crash_of_every_case_is_a_cause():
    [cause] = compared(scores([1.0] * 12), crashes(range(12))).changes.causes
    assert cause.summary == "12 of 12 regressions newly crash with `KeyError`"


def test_what_only_some_have_is_no_cause_of_every_case_regressing():
    assert compared(scores([1.0] * 60), scores([0.0] * 48) + crashes(range(48, 60))).changes.causes == []


def test_two_causes_are_both_found_and_the_larger_comes_first():
    def rows(values):
        return [row | {"category": "ab"[n >= 25] if n < 50 else "c"} for n, row in enumerate(scores(values))]

    candidate = rows([0.0] * 25 + [1.0] * 55) + crashes(range(70, 80))
    found = compared(rows([1.0] * 80), candidate).changes.causes
    assert [(each.kind, each.total_cases) for each in found] == [("category", 25), ("crash", 10)]


def test_new_cases_that_fail_are_a_cause():
    [cause] = compared(scores([1.0] * 30), scores([1.0] * 30 + [0.0] * 10)).changes.causes
    assert cause.summary == "10 of 10 regressions are cases that the baseline did not run"


def test_a_drop_that_is_everywhere_alike_has_no_cause():
    def rows(values):
        return [row | {"category": "abc"[n % 3]} for n, row in enumerate(scores(values))]

    assert compared(rows([1.0] * 300), rows([0.0, 1.0] * 150)).changes.causes == []


def test_files_give_their_evaluators_versions():
    changes = compared(scores([1.0], evaluator="judge@1"), scores([1.0], evaluator="judge@2")).changes
    assert [each.model_dump() for each in changes.settings] == [
        {"name": "evaluator:Correctness", "baseline": "judge@1", "candidate": "judge@2"}
    ]


def must_call(candidate, rule):
    answer = gate(lineup(run("old", 1, cases=20, flake=0, trials=2), candidate), Policy(must_call=rule))
    return [(each.decision, each.cases) for each in answer.reasons if each.gate in ("must_call", "policy")]


def test_must_call_holds_for_every_trial_and_never_passes_unseen():
    whole = run("new", 1, cases=20, flake=0, trials=2)
    trace = next(row["trace_id"] for row in whole.results if (row["case_id"], row["trial"]) == (case(5), 1))

    def without(gone):
        return whole._replace(spans=[s for s in whole.spans if not (s["trace_id"] == trace and gone(s))])

    rule, skipped = (
        {"refund": ["check_policy"]},
        without(lambda span: span.get("tool_name") == "check_policy"),
    )
    assert must_call(whole, rule) == []
    assert (
        must_call(skipped, rule) == must_call(skipped, {case(5): ["check_policy"]}) == [("fail", [case(5)])]
    )
    assert must_call(skipped, {"billing": ["check_policy"], "refund": ["lookup"]}) == []
    assert must_call(without(lambda span: True), rule) == [("inconclusive", [case(5)])]
    assert must_call(whole, {"refunds": ["lookup"]}) == [("error", [])]
    assert must_call(whole, {case(0): ["misspelt"]}) == [("fail", [case(0)])]


def test_must_call_never_passes_on_files():
    rows = scores([1.0] * 20)
    assert outcome(gated(rows, rows, must_call={case(0): ["lookup"]})) == ("inconclusive", "must_call")


def test_must_call_cannot_tell_where_no_tool_is_traced():
    own = run("old", 1, cases=20, flake=0)
    own = own._replace(spans=[span for span in own.spans if "tool_name" not in span])
    answer = gate(lineup(own, own), Policy(must_call={"refund": ["lookup"]}))
    assert outcome(answer) == ("inconclusive", "must_call")
