"""One small answer says whether a run got worse and why, and the tools take little of a model's context."""

import pytest
from pydantic_core import to_json

from signaldb_query.mcp.server import TOOLS
from support import planted
from support.scenario import put_run

SIDES = {"baseline": "old", "candidate": "new"}


@pytest.mark.lengthy
def test_it_gives_the_decision_the_cause_and_examples_of_it(tenant, agent):
    planted.put_pair(tenant, model="small-2")
    found = agent.call("explain_regression", **SIDES)
    [cause], [setting] = found["changes"]["causes"], found["changes"]["settings"]
    assert (found["decision"], cause["subject"], setting["candidate"]) == ("fail", "check_policy", "small-2")
    assert [(each["cause"], each["tools"]) for each in found["examples"]] == [
        (cause["id"], ["check_policy (skipped)"])
    ] * 3
    assert len(to_json(found)) <= 8000 and "left_out" not in found
    listed = agent.call("list_eval_cases", run="new", baseline="old", cause=cause["id"], only="all")
    assert listed["total_cases"] == cause["total_cases"]


@pytest.mark.lengthy
def test_it_keeps_to_its_size_whatever_the_runs_hold(tenant, agent):
    long = "\x01語" * 60
    for run_id, score in (("old", 1.0), ("new", 0.0)):
        tools = [f"{run_id}{n}{long}" for n in range(20)]
        result = {"score": score, "explanation": long * 50, "input": long * 50, "evaluator": run_id + long}
        put_run(tenant, run_id, {f"{n}{long}": (result, tools) for n in range(8)})
    found = agent.call("explain_regression", **SIDES, max_bytes=50_000)
    assert len(to_json(found)) <= 8000 and found["left_out"]
    assert found["decision"] == "fail" and found["changes"]["causes"]


def test_a_tools_description_and_input_schema_average_at_most_1_kb():
    listings = [tool.listing for tool in TOOLS.values()]
    sizes = {each.name: len(each.description.encode()) + len(to_json(each.input_schema)) for each in listings}
    assert sum(sizes.values()) <= 1000 * len(sizes), sizes
