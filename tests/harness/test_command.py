"""`evals run` and `evals send`, with the examples, with and without a server."""

import json
import random
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from opentelemetry import trace

from signaldb_client import Client, SignalDBError
from signaldb_client.spans import usual_otlp_url
from signaldb_core.models.eval_sets import EvalCase, EvalSetSpec
from signaldb_harness import run
from support.harness import EXAMPLES, echo, numbered, rows_in, spans_of, write
from support.mock_server import HANG_UP, MockServer


def example(agent, *more):
    code = ["--task", f"{EXAMPLES}/agents.py:{agent}", "--evaluators", f"{EXAMPLES}/agents.py:evaluators"]
    return ["evals", "run", EXAMPLES / "support.jsonl", *code, "--agent", "support", *more]


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key) as made:
        yield made


@pytest.mark.lengthy
@pytest.mark.sampled(2)
@pytest.mark.parametrize("served", [False, True])
@pytest.mark.parametrize(
    ("agent", "code", "reason"),
    [("healthy", 0, None), ("degraded", 1, "significant_drop"), ("flaky", 1, "max_error_rate")],
)
def test_the_example_agents_get_their_verdicts(request, served, agent, code, reason):
    cli = request.getfixturevalue("cli" if served else "bare_cli")
    assert cli(*example("healthy", "--version", "v1", "--out", "v1.jsonl")).code == 0
    baseline = "latest:v1" if served else "v1.jsonl"
    ended = cli(
        *example(agent, "--repeat", 2, "--compare-to", baseline, "--gate", "--json-report", "gate.json")
    )
    reasons = [each["gate"] for each in json.loads(Path("gate.json").read_text())["reasons"]]
    assert ended.code == code, ended.err
    assert reason in reasons if reason else not reasons


def test_too_few_cases_are_inconclusive_and_a_broken_baseline_is_trouble(bare_cli):
    bare_cli(*example("flaky", "--out", "flaky.jsonl"))
    assert bare_cli(*example("healthy", "--compare-to", "flaky.jsonl", "--gate")).code == 2
    run(write("few.jsonl", {"input": "a", "expected": "a"}), echo, out="base.jsonl")
    command = ["evals", "run", "few.jsonl", "--task", "support.harness:echo"]
    assert bare_cli(*command, "--compare-to", "base.jsonl", "--gate").code == 3


@pytest.mark.lengthy
@pytest.mark.parametrize("agent", [pytest.param("degraded", marks=pytest.mark.slow), "flaky"])
def test_each_result_opens_on_its_span(cli, client, agent):
    found = cli(*example(agent, "--concurrency", 4, "--out", "r.jsonl", "--json")).json
    stored = client.run(found["run_id"])
    assert (stored.unlinked, stored.set_version, found["warnings"]) == (0, found["set_version"], [])
    assert stored.status != "running" and stored.pass_rate == found["pass_rate"]
    shown, tools = 0, 0
    for trace_id in {row["trace_id"] for row in rows_in("r.jsonl")}:
        root, *below = client.trace(trace_id).spans
        assert (root.operation, root.depth) == ("invoke_agent", 0) and all(span.depth == 1 for span in below)
        assert {result.case_id for result in root.results} == {root.attributes["signaldb.eval.case_id"]}
        assert (root.status == "error") == bool(root.results[0].task_error)
        shown, tools = shown + len(root.results), tools + len(below)
    assert shown == len(rows_in("r.jsonl")) and tools == {"degraded": 10, "flaky": 18}[agent]
    assert not Path("r.jsonl.spans").exists()


@pytest.mark.lengthy
def test_no_span_is_lost_in_a_burst(client, tenant):
    async def chatty(case):
        random.seed(0)
        for _ in range(1000):
            trace.get_tracer("agent").start_span("step").end()
        return case.input

    report = run(numbered(6), chatty, concurrency=6, client=client, otlp_url=tenant.server.otlp_http_url)
    assert [client.trace(trial.trace_id, limit=1).total_spans for trial in report.trials] == [1001] * 6
    assert report.upload.span_linked == 6 and report.warnings == []


def test_an_evaluators_spans_are_not_the_agents():
    def judge(case, output):
        trace.get_tracer("judge").start_span("chat").end()
        return True

    assert [span.name for span in spans_of(run(numbered(1), echo, [judge], trace=True))] == [
        "invoke_agent echo"
    ]


@pytest.mark.slow
def test_an_agents_own_provider_is_heard_and_kept():
    script = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from signaldb_harness import Case, run
from support.harness import spans_of, unruly
trace.set_tracer_provider(TracerProvider(ParentBasedTraceIdRatio(0)))
for _ in range(2):
    print(*(span.name for span in spans_of(run([Case("a", "a")], unruly, trace=True))), sep=", ")
"""
    path = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})"
    # A sampler may have dropped a model call, so the trial's usage is marked as unknown.
    names = "think, execute_tool look_up, unknown usage, invoke_agent unruly\n"
    assert subprocess.check_output([sys.executable, "-c", path + script], text=True) == names * 2


@pytest.mark.lengthy
def test_a_server_that_is_down_loses_nothing_and_the_command_says_what_to_do(cli, client):
    with MockServer(HANG_UP) as down:
        elsewhere = ["--url", down.url, "--otlp-url", down.url, "--no-retry"]
        ended = cli(*example("healthy", "--out", "my run.jsonl", "--run-id", "r1", *elsewhere))
        with Client(down.url, "key", retry=False) as lost, pytest.raises(SignalDBError, match="evals send"):
            run(numbered(1), echo, client=lost, otlp_url=down.url)
    assert ended.code == 2 and "100.0%" in ended.out
    later = shlex.split(ended.err.rpartition("signaldb-cli ")[2])
    assert [cli(*later).code for _ in range(2)] == [0, 0]
    assert client.run("r1").results == len(rows_in("my run.jsonl"))
    assert client.case("r1", "refund-1").candidate.trace.total_spans == 2


@pytest.mark.lengthy
def test_spans_that_cannot_be_sent_are_kept_and_do_not_block(cli, client, tenant):
    key = tenant.new_key("evals:write", "evals:read")
    for flags, cause in (
        (["--otlp-url", tenant.server.api_url], "does not take OTLP"),
        (["--api-key", key], "traces:write"),
    ):
        found = cli(*example("healthy", "--out", "r.jsonl", "--json", *flags)).json
        assert found["stored"] and cause in found["warnings"][0]
        assert cli("evals", "send", "r.jsonl", *flags).code == 2
    assert cli("evals", "send", "r.jsonl").code == 0
    assert client.case(found["run_id"], "refund-1").candidate.trace.total_spans == 2


def test_where_spans_go_by_default():
    assert usual_otlp_url("http://evals.test:3000") == "http://evals.test:4318"
    assert usual_otlp_url("https://evals.test") == "https://evals.test"


@pytest.mark.lengthy
def test_a_stored_set_is_replayed_under_its_name_and_version(cli, client):
    cases = [EvalCase(id="a", input="a", reference="a", expected_tools=["look_up"])]
    first = client.create_eval_set(EvalSetSpec(name="golden", agent="triage", cases=cases)).version
    client.append_eval_cases("golden", [EvalCase(id="b", input="b", reference="c")])
    command = ["--task", "support.harness:unruly", "--json"]
    now, then = (cli("evals", "run", name, *command).json for name in ("set:golden", f"set:golden@{first}"))
    assert (now["agent"], now["unresolved"], then["set_version"], then["results"]) == (
        "triage",
        ["b"],
        first,
        2,
    )
    assert client.run(now["run_id"]).set_coverage.covered == 2


def test_only_what_failed_crashed_or_never_ran_is_run_again(bare_cli):
    first = bare_cli(*example("flaky", "--out", "first.jsonl", "--json")).json
    write("first.jsonl", *(row for row in rows_in("first.jsonl") if row["case_id"] != "other-2"))
    again = bare_cli(
        *example("healthy", "--only-unresolved", "first.jsonl", "--out", "again.jsonl", "--json")
    ).json
    ran = list(dict.fromkeys(row["case_id"] for row in rows_in("again.jsonl")))
    assert ran == [*first["unresolved"], "other-2"] and again["set_version"] == first["set_version"]
    bare_cli(*example("healthy", "--out", "all.jsonl"))
    assert "nothing to run" in bare_cli(*example("healthy", "--only-unresolved", "all.jsonl")).err


def test_fail_if_trips_and_a_run_with_nothing_judged_never_passes(bare_cli):
    assert bare_cli(*example("degraded")).code == 0
    assert bare_cli(*example("degraded", "--fail-if", "confident.pass_rate < 0.9")).code == 1
    write("cases.jsonl", {"input": "raise", "expected": "a"})
    ended = bare_cli("evals", "run", "cases.jsonl", "--task", "support.harness:unruly")
    assert ended.code == 2 and "no trial could be judged" in ended.err and "KeyError" in ended.out


def test_what_the_agent_prints_stays_out_of_the_json(bare_cli):
    Path("talker.py").write_text(
        "def task(case):\n    print('thinking')\n    return 'a'\n"
        "def make():\n    return [lambda case, output: output == 'a']\n"
    )
    write("cases.jsonl", {"input": "a"})
    ended = bare_cli(
        "evals", "run", "cases.jsonl", "--task", "talker:task", "--evaluators", "talker:make", "--json"
    )
    assert ended.json["pass_rate"] == 1 and "thinking" in ended.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "either --task or --model"),
        (["--task", "nowhere:task"], "cannot import nowhere: ModuleNotFoundError"),
        (["--task", "broken.py:task"], "broken.py, line 2)"),
        (["--task", "support.harness:absent"], "has no 'absent'"),
        (["--task", "support.harness"], "must be like module:name"),
        (["--task", "support.harness:EXAMPLES"], "must be a function"),
        *(
            (["--task", "support.harness:echo", *more], cause)
            for more, cause in [
                (["--out", "cases.jsonl"], "would overwrite"),
                (["--out", "old.jsonl", "--compare-to", "old.jsonl"], "would overwrite"),
                (["--compare-to", "absent.jsonl", "--gate"], "absent.jsonl: No such file"),
                (["--compare-to", "@pinned", "--gate"], "no API key"),
                (["--only-unresolved", "old.jsonl"], "no result for any case"),
                (["--fail-if", "nonsense"], "needs one of"),
                (["--replay", "absent.jsonl"], "No such file"),
            ]
        ),
    ],
)
def test_bad_usage_exits_2_before_anything_runs(bare_cli, flags, cause):
    write("cases.jsonl", {"input": "a", "expected": "a"})
    write("old.jsonl", {"case_id": "other", "name": "exact", "score": 1})
    Path("broken.py").write_text("\nraise SystemExit(0)")
    ended = bare_cli("evals", "run", "cases.jsonl", *flags)
    assert (ended.code, ended.out) == (2, "") and cause in ended.err
    assert not Path("eval-results").exists()


def test_the_quickstart_runs(capsys):
    runpy.run_path(EXAMPLES / "quickstart.py")
    assert capsys.readouterr().out == "concise: 50% pass\nmust_contain: 50% pass\nto look at: nice\n"


def test_the_docs_lead_from_nothing_to_a_gate(bare_cli, capsys, monkeypatch):
    page = "".join(
        (EXAMPLES.parents[1] / "docs" / name).read_text() for name in ("tutorial.md", "harness.md")
    )
    blocks = {
        kind: re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)
        for kind in ("json", "python", "sh", "yaml")
    }
    for code in blocks["python"]:
        exec(code, {})
    assert capsys.readouterr().out == "1.0 []\n"
    Path("cases.jsonl").write_text(blocks["json"][0])
    Path("agent.py").write_text(blocks["python"][0])
    in_ci = yaml.safe_load(blocks["yaml"][0])["jobs"]["evals"]["steps"][3]["run"]
    for command in (*blocks["sh"][0].splitlines(), in_ci):
        ended = bare_cli(*shlex.split(command)[1:])
        assert ended.code == 0, ended.out + ended.err
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    Path("worse.py").write_text(blocks["python"][0].replace("30 days", "a while"))
    assert bare_cli(*shlex.split(in_ci.replace("agent.py", "worse.py"))[1:], "--strict").code == 1
    assert "refund" in Path("summary.md").read_text()
    unsure = bare_cli(*shlex.split(blocks["sh"][0].splitlines()[1].replace("agent.py", "worse.py"))[1:])
    assert "3 cases regressed" in unsure.out
    assert re.search(r"^\? Gate: .*", unsure.out, re.MULTILINE)[0] in page


def test_going_on_from_a_killed_run_keeps_what_it_had(bare_cli):
    run(numbered(2), echo, out="r.jsonl.partial")
    write("cases.jsonl", *({"id": f"c{n}", "input": "a", "expected": "a"} for n in range(3)))
    command = ["evals", "run", "cases.jsonl", "--task", "support.harness:echo", "--out", "r.jsonl"]
    assert bare_cli(*command, "--only-unresolved", "r.jsonl.partial").code == 0
    assert [row["case_id"] for row in rows_in("r.jsonl")] == ["c2"]
    assert len(rows_in("r.jsonl.partial")) == 2


def test_a_stored_run_is_not_spoilt_by_a_second_with_its_id(cli, client):
    assert cli(*example("healthy", "--run-id", "r1", "--no-trace")).code == 0
    results = client.run("r1").results
    again = cli(*example("degraded", "--run-id", "r1", "--no-trace", "--out", "again.jsonl"))
    assert again.code == 2 and "another --run-id" in again.err
    assert client.run("r1").results == results and not Path("again.jsonl").exists()


def test_a_baseline_that_cannot_be_read_stops_the_run_before_it_starts(bare_cli):
    Path("base.jsonl").write_text("<<<<<<< HEAD\n")
    ended = bare_cli(*example("healthy", "--compare-to", "base.jsonl", "--gate", "--out", "r.jsonl"))
    assert ended.code == 2 and "base.jsonl" in ended.err and not Path("r.jsonl").exists()
