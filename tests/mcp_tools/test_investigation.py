"""An agent's way from "did B get worse than A" to the tool call that it skipped."""

import json
import random
import re
from pathlib import Path

import pytest

from signaldb_cli.main import run
from support.mcp_clients import over_http, over_stdio
from support.scenario import put_run

SIDES = {"baseline": "latest:A", "candidate": "latest:B"}


def put_versions(tenant):
    """B skips the policy in 60 of the 100 refund cases, and the other cases stay as they were."""
    for version, hours_ago in (("A", 2), ("B", 1)):
        rng, cases = random.Random(1), {}
        for n in range(200):
            category, tools = ("refund", "invoice")[n % 2], ["lookup", "policy", "refund"]
            result = {"score": rng.uniform(0.6, 1), "category": category}
            if version == "B" and category == "refund" and n < 120:
                result |= {"score": n / 300, "explanation": "skipped the policy"}
                tools.remove("policy")
            cases[f"case-{n:03}"] = (result, tools)
        put_run(tenant, f"run-{version}", cases, version=version, hours_ago=hours_ago)
        tenant.http.post("/evals/run/close", params={"id": f"run-{version}"}).raise_for_status()


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("engine", "connect", "mode"),
    [("postgres", over_http, "auto"), ("duckdb", over_stdio, "auto")],
)
def test_an_agent_finds_whether_where_and_why_with_the_figures_of_the_cli(tenant, connect, mode, capsys):
    def cli(*args, code=0):
        capsys.readouterr()
        assert run([*args, "--json", "--url", tenant.server.api_url, "--api-key", tenant.key]) == code
        return json.loads(capsys.readouterr().out)

    put_versions(tenant)
    with connect(tenant.server.api_url, tenant.key, mode=mode) as agent:
        assert "compare_eval_runs" in agent.client.instructions
        listed = agent.call("list_eval_runs")
        pages = agent.pages("compare_eval_runs", **SIDES, include_tools=True)
        gate = agent.call("gate_eval_run", **SIDES)
        worst = pages[0]["regressions"][0]
        case = agent.call("get_eval_case", run="latest:B", baseline="latest:A", case_id=worst["case_id"])
        trace = agent.call("get_trace", trace_id=case["candidate"]["trace_id"])
        alike = agent.call("list_eval_cases", run="run-B", search="skipped the policy", limit=1)
        evaluators = agent.call("list_evaluators")

    assert listed == cli("evals", "runs") and [each["version"] for each in listed["runs"]] == ["B", "A"]
    whole = pages[-1] | {"regressions": [each for page in pages for each in page["regressions"]]}
    assert whole == cli("evals", "compare", "latest:A", "latest:B", "--tools", "--limit", "500")
    assert [page["regressions_truncated"] for page in pages] == [True] * (len(pages) - 1) + [False] and pages[
        1:
    ]
    assert whole["evaluators"][0]["stats"]["pass_rate"]["significant"]
    assert {each["name"]: each["regressions"] for each in whole["slices"]} == {"refund": 60, "invoice": 0}
    decided = cli("evals", "gate", "latest:A", "latest:B", code=1)
    assert (gate["decision"], gate["reasons"]) == ("fail", decided["reasons"])
    assert gate["comparison"]["evaluators"] == decided["comparison"]["evaluators"]
    assert case["candidate"]["results"][0]["explanation"] == "skipped the policy"
    assert {"name": "policy", "kind": "skipped"} in case["tools"]
    assert [span["tool_name"] for span in trace["spans"] if "tool_name" in span] == ["lookup", "refund"]
    assert alike["total_cases"] == 60
    assert evaluators == cli("evals", "evaluators")


@pytest.mark.lengthy
def test_a_policy_reaches_the_gate(tenant, agent):
    put_versions(tenant)
    backwards = {"baseline": "run-B", "candidate": "run-A"}
    assert agent.call("gate_eval_run", **backwards)["decision"] == "pass"
    assert agent.call("gate_eval_run", **backwards, expect_cases=201)["decision"] == "error"
    stricter = {"evaluators": {"Correctness": {"pass_threshold": 0.99}}, "must_pass": ["refund"]}
    assert agent.call("gate_eval_run", **backwards, policy=stricter)["decision"] == "fail"


def test_the_example_in_the_query_tools_description_runs(tenant, agent):
    put_versions(tenant)
    example = re.search(r'^{"irVersion".*}$', agent.tools()["query_ir"].description, re.S | re.M)[0]
    runs = agent.call("list_eval_runs")["runs"][::-1]
    expected = [[run["version"], pytest.approx(run["evaluators"][0]["mean"])] for run in runs]
    assert agent.call("query_ir", query=json.loads(example))["rows"] == expected


def test_a_mistake_is_answered_with_what_would_do(agent):
    for tool, arguments, kind, said in [
        ("list_eval_runs", {"agnet": "a"}, "bad_data", "agent, version, set, from"),
        ("list_eval_runs", {"limit": 501}, "bad_data", "`limit`"),
        ("list_eval_runs", {"from": "yesterday"}, "bad_data", "now-7d"),
        ("list_eval_runs", {"dataset": 1}, "bad_data", "`dataset`"),
        ("compare_eval_runs", {"baseline": "a"}, "bad_data", "`candidate`"),
        ("compare_eval_runs", {"baseline": "a\0", "candidate": "b"}, "not_found", "no run"),
        ("gate_eval_run", SIDES | {"policy": {"alfa": 1}}, "bad_data", "alpha"),
        ("list_eval_cases", {"run": "a", "only": "bad"}, "bad_data", "'regressions'"),
        ("query_ir", {"query": "{}"}, "bad_data", "must be an object"),
        ("query_ir", {"query": {"from": "metrics"}}, "bad_data", "`irVersion`"),
    ]:
        refusal = agent.refusal(tool, **arguments)
        assert refusal["errorType"] == kind and said in refusal["error"], refusal
    with pytest.raises(Exception, match=r"no tool 'compare'.*compare_eval_runs"):
        agent.result("compare")


def test_the_manual_lists_every_tool(agent):
    manual = (Path(__file__).parents[2] / "docs/mcp.md").read_text()
    assert set(re.findall(r"^\| `(\w+_\w+)` \|.*\|.*\|$", manual, re.M)) == set(agent.tools())
