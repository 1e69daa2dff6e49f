"""The demo, through the real SDK, exporters and server."""

import os
import re
import shlex
import signal
import subprocess
import sys

import httpx
import pytest

from signaldb_cli.main import run
from signaldb_client import Client
from signaldb_core.errors import Conflict
from signaldb_server.demo import shop
from signaldb_server.demo.data import SET, SINCE, fill, golden_set
from support.tenant import Tenant

COMMAND = [sys.executable, "-m", "signaldb_server", "demo"]
pytestmark = pytest.mark.lengthy


@pytest.fixture(scope="module")
def filled(duckdb_service):
    key = Tenant(duckdb_service).key
    stored = fill(duckdb_service.api_url, duckdb_service.otlp_http_url, key)
    with Client(duckdb_service.api_url, key) as client:
        yield client, stored, key


def test_the_service_finds_exactly_the_refunds_that_skip_the_policy_check(filled):
    client, stored, _ = filled
    # Worked out from the shop alone: small refunds that the agent understands as such.
    orders = {
        case.id: shop.ORDERS[re.search(r"A-\d{4}", case.input.upper())[0]]
        for case in golden_set()
        if case.category == "refund"
    }
    small = {case_id for case_id, order in orders.items() if order.price < 120}
    comparison = client.compare(stored.baseline, stored.candidate, limit=200, tools=True)

    planted = [case for case in comparison.regressions if case.category == "refund"]
    assert {case.case_id for case in planted} == small
    assert {case.stability for case in planted} == {"broken", "unsure"} and planted[
        0
    ] == comparison.regressions[0]
    others = {case.stability for case in comparison.regressions if case.case_id not in small}
    assert "flaky" in others and "broken" not in others
    for case in planted:
        marks = {call.name: call.kind for call in case.tools}
        assert marks["check_refund_policy"] == "skipped"
        assert (marks.get("issue_refund") == "new") == (not orders[case.case_id].refundable)
    cause, [setting] = comparison.changes.causes[0], comparison.changes.settings
    assert (cause.kind, cause.subject, set(cause.cases)) == ("tool_dropped", "check_refund_policy", small)
    assert setting.diff[1] == "+ Check the returns policy before a refund of $120 or more."
    assert comparison.counts.improvements > 0 and comparison.counts.unjudged > 0
    assert comparison.candidate.latency_ms.p50 > 0 and comparison.candidate.cost_usd > 0


def test_two_weeks_of_runs_and_production_traffic_are_all_stored(filled):
    client, stored, _ = filled
    runs = client.runs(start=SINCE).runs
    assert [(found.run_id, found.cases) for found in runs] == [
        (run_id, 200) for run_id in stored.run_ids[::-1]
    ]
    assert (runs[0].started_at - runs[-1].started_at).days == 13
    [agent] = client.agents(source="both", start=SINCE).agents
    assert agent.results == stored.results > sum(found.results for found in runs)

    evaluators = {found.name: found for found in client.evaluators(start=SINCE).evaluators}
    assert evaluators["Privacy"].output == "label"
    assert evaluators["Verbosity"].direction == "lower"
    assert evaluators["ToolArguments"].span_types == ["execute_tool"]
    assert evaluators["Correctness"].errors > 0


def test_the_runs_are_as_untidy_as_real_ones(filled):
    client, stored, _ = filled
    newest = client.run(stored.candidate)
    assert newest.task_errors == 2 and newest.errors and any(each.pass_hat_k for each in newest.evaluators)
    [agent] = client.agents(source="production").agents
    canary, stable = agent.by_version[:2]
    assert canary.first_seen < stable.last_seen


def test_every_run_replays_the_whole_stored_set(filled):
    client, _, _ = filled
    stored = client.eval_set(SET)
    assert all(case.category and case.expected_tools for case in stored.cases)
    assert any(case.tags for case in stored.cases)
    coverages = [found.set_coverage for found in client.runs(start=SINCE).runs]
    assert {(each.version, each.assumed, each.covered) for each in coverages} == {
        (stored.version, False, 200)
    }


def test_its_reviews_say_that_they_are_simulated(filled):
    client, stored, _ = filled
    counts, reviews = client.run(stored.candidate).reviews, client.reviews().reviews
    assert (counts.corrected, counts.reviewers) == (2, ["simulated reviewer"])
    assert len(reviews) > 20 and all(each.note.startswith("Simulated") for each in reviews)
    [queue], report = client.queues().queues, client.judge_report("Correctness", run=stored.candidate)
    assert queue.name.startswith("Simulated") and queue.done < queue.total
    assert report.corrected.reviewed >= 20 and 0.6 < report.kappa < 1


def test_filling_twice_is_refused_rather_than_doubling_the_runs(filled, duckdb_service):
    with pytest.raises(Conflict):
        fill(duckdb_service.api_url, duckdb_service.otlp_http_url, filled[2])


def test_a_result_opens_on_the_span_that_it_scores(filled, duckdb_service, capsys):
    client, stored, key = filled
    worst = client.compare(stored.baseline, stored.candidate, limit=1).regressions[0]
    assert run(["trace", worst.candidate_trace_id, "--url", duckdb_service.api_url, "--api-key", key]) == 0
    assert re.search(r"execute_tool issue_refund .* ms\n +✓ ToolArguments", capsys.readouterr().out)


def test_without_a_terminal_it_exits_0_and_ignores_the_users_settings(tmp_path):
    settings = {
        "SIGNALDB_DATA_DIR": str(tmp_path / "mine"),
        "SIGNALDB_TENANT_ID": "acme",
        "TMPDIR": str(tmp_path),
    }
    otel = {"OTEL_TRACES_SAMPLER": "always_off", "OTEL_RESOURCE_ATTRIBUTES": "signaldb.eval.run_id=mine"}
    ended = subprocess.run(
        COMMAND, env=os.environ | settings | otel, cwd=tmp_path, capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")
    assert "Worse by more than noise: " in ended.stdout
    assert "check_refund_policy (skipped)" in ended.stdout
    assert "broken: passed 4 of 4 before" in ended.stdout and "flaky: passed" in ended.stdout
    assert re.search(r"Cheapest of the best +model=medium,prompt=examples", ended.stdout)
    assert re.findall(r"FIRING +(\w+) .* in\s+version\s+(\S+),", ended.stdout) == [
        ("ToolArguments", "v1.8.1")
    ]
    verdict = ended.stdout.rpartition("\n── ")[2]
    assert "Gate: FAIL" in verdict and "in the category refund" in verdict
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_while_it_serves_every_command_that_it_suggests_works(tmp_path, monkeypatch):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*COMMAND, "--serve"], env=environment, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = ""
            for line in demo.stdout:
                printed += line
                if line.startswith("Serving"):
                    break
            for name, value in re.findall(r"export (SIGNALDB_\w+)=(\S+)", printed):
                monkeypatch.setenv(name, value)
            [link] = re.findall(r"http\S+/sign-in/link\S+", printed)
            assert os.environ["SIGNALDB_API_KEY"] not in link
            assert "fails the gate" in httpx.get(link, follow_redirects=True).text
            commands = re.findall(r"signaldb-cli (.+)", printed)
            assert len(commands) > 5 and "export SIGNALDB_URL" in printed
            assert [command for command in commands if run(shlex.split(command))] == []
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    assert list(tmp_path.iterdir()) == []
