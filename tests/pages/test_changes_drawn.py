"""Crashes, unset directions, shares of trials and moved ids, on the pages."""

import pytest

from support import moved_runs
from support.moved_runs import crash, put_pair
from support.visitor import words

pytestmark = pytest.mark.parametrize("engine", ["duckdb", "postgres"])

PAIR = {"baseline": "old", "candidate": "new"}


@pytest.mark.lengthy
def test_a_crash_is_a_failed_trial_beside_every_change(tenant, visitor):
    put_pair(tenant, moved_runs.crashing())
    compared = words(visitor.get("/evals/compare", **PAIR))
    assert "Correct 80.0% → 30.0% 0 → 7 crashes -50.0 pt" in compared
    assert "1.000 → crashed" in compared and "0.800" not in compared
    assert "1.000 → crashed Worse than" in words(visitor.get("/evals/compare/case", **PAIR, case="case-03"))

    agents = words(visitor.get("/evals"))
    assert "Pass rate 30.0% -50.0 pt on the period before" in agents
    assert "Biggest drop Correct -50.0 pt" in agents
    assert "Correct pass rate 30.0%" in agents and "1.000" not in agents and "100.0%" not in agents
    run = words(visitor.get("/evals/run", id="new"))
    assert "Pass rate 30.0% Counting 7 crashes as failed" in run and "30.0% with 7 crashes" in run
    assert "84.6% 55.0% with 7 crashes" in words(visitor.get("/evals/evaluators"))


@pytest.mark.lengthy
def test_a_graded_mean_has_the_crash_count_beside_it(tenant, visitor):
    put_pair(tenant, moved_runs.crashing_trials())
    assert "0.800 → 0.900 0 → 14 crashes" in words(visitor.get("/evals/compare", **PAIR))
    assert "14 crashes left out" in words(visitor.get("/evals"))


def test_an_agent_that_only_ever_crashed_is_listed(tenant, visitor):
    put_pair(tenant, ([crash(0)], [crash(0)]))
    assert "Pass rate 0.0%" in words(visitor.get("/evals"))


@pytest.mark.lengthy
@pytest.mark.parametrize("order", [1, -1], ids=["rise", "fall"])
def test_a_move_without_a_direction_is_neither_better_nor_worse(tenant, visitor, order):
    put_pair(tenant, moved_runs.more_toxic()[::order])
    for page in (visitor.get("/evals/compare", **PAIR, only="all"), visitor.get("/evals")):
        assert "Toxicity direction not set" in words(page) and f"{0.8 * order:+.3f}" in words(page)
        assert 'aria-label="better"' not in page.text and 'aria-label="worse"' not in page.text
    case = words(visitor.get("/evals/compare/case", **PAIR, case="case-00"))
    assert "case-00 Moved" in case and "(direction not set)" in case and "than the baseline" not in case


def test_a_case_that_passes_fewer_of_its_trials_says_so(tenant, visitor):
    put_pair(tenant, moved_runs.flakier())
    assert "pass → pass (66.7% of trials pass)" in words(visitor.get("/evals/compare", **PAIR))


def test_a_case_that_was_paired_by_its_input_names_its_id_in_the_baseline(tenant, visitor):
    put_pair(tenant, moved_runs.shuffled())
    assert "case-01 was case-00 in the baseline" in words(visitor.get("/evals/compare", **PAIR))
    assert "was case-00 in the baseline" in words(visitor.get("/evals/compare/case", **PAIR, case="case-01"))
