"""What an agent needs in order not to misread a change."""

import pytest

from support import moved_runs

pytestmark = pytest.mark.parametrize("engine", ["duckdb", "postgres"])


def compared(tenant, agent, runs):
    moved_runs.put_pair(tenant, runs)
    return agent.call("compare_eval_runs", baseline="old", candidate="new")


def test_a_pass_rate_comes_with_its_crashes(tenant, agent):
    [found] = compared(tenant, agent, moved_runs.crashing())["evaluators"]
    assert (found["candidate"]["trial_pass_rate"], found["candidate"]["task_errors"]) == (0.3, 7)
    assert agent.call("list_evaluators")["evaluators"][0]["task_errors"] == 7


def test_an_evaluator_without_a_direction_is_marked(tenant, agent):
    assert compared(tenant, agent, moved_runs.more_toxic())["evaluators"][0]["direction_in_doubt"]
    assert agent.call("list_evaluators")["evaluators"][0]["direction_in_doubt"]
    case = agent.call("get_eval_case", run="new", baseline="old", case_id="case-00")
    assert case["change"]["evaluators"][0]["direction_in_doubt"]
