"""What the agent's own spans give a run, whether or not it keeps them."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest
from opentelemetry.trace import get_tracer

from signaldb_client import Client
from signaldb_harness import Case, NotContains, Output, ToolCall, ToolsCalled, cancelled, run, send
from signaldb_harness.tracing import traces
from support.harness import (
    echo,
    eventually,
    in_a_thread,
    model_call,
    numbered,
    rows_in,
    tool_span,
    with_a_framework,
    write,
)

BOTH_ENGINES = pytest.mark.parametrize("engine", ["duckdb", "postgres"])
tracer = get_tracer("agent")


@pytest.mark.lengthy
@BOTH_ENGINES
def test_a_lost_cache_fails_the_gate_on_every_route(cli):
    write("cases.jsonl", *({"input": str(n), "expected": str(n)} for n in range(20)))
    Path("policy.toml").write_text("max_cost_increase_pct = 20\nmax_p95_latency_increase_pct = 1e9")

    def gate(baseline, *flags):
        command = ["evals", "run", "cases.jsonl", "--agent", "a", *flags, "--task"]
        first = cli(*command, "support.harness:cached", "--out", "v1.jsonl", "--json").json
        assert first["cost_usd"] == pytest.approx(0.01475)
        gating = ["--gate", "--policy", "policy.toml", "--json-report", "gate.json"]
        ended = cli(
            *command, "support.harness:uncached", "--compare-to", baseline or first["run_id"], *gating
        )
        return ended.code, json.loads(Path("gate.json").read_text())["reasons"]

    code, reasons = as_files = gate("v1.jsonl", "--no-upload")
    assert (code, [reason["gate"] for reason in reasons]) == (1, ["max_cost_increase_pct"])
    assert gate("v1.jsonl", "--no-upload", "--trace") == gate(None) == gate(None, "--no-trace") == as_files


@BOTH_ENGINES
def test_each_trial_has_the_same_usage_in_its_file_and_on_a_server(tenant):
    stragglers, release = [], threading.Event()

    def task(case):
        match case.input:
            case "crash":
                model_call(1000)
                raise OSError
            case "unpriced":
                model_call(1000)
                model_call(1000, **{"gen_ai.request.model": "our-own"})
            case "streamed":
                model_call(1000)
                model_call("", "")
            case "half":
                return Output("a", model="gpt-4o", tokens_in=10)
            case "late":
                call = tracer.start_span("chat", attributes={"gen_ai.usage.input_tokens": 1000})
                stragglers.append(ThreadPoolExecutor().submit(lambda: release.wait(20) and call.end()))
            case "unpriced thread":
                model_call(1000)
                in_a_thread(lambda: model_call(1000, **{"gen_ai.request.model": "our-own"}))
            case "stray":
                model_call(1000)
                older.apply(model_call, (1000,))
                return Output("a", model="gpt-4o", tokens_in=1000, tokens_out=100)
            case "last of two":
                release.set()
                stragglers[0].result()
                model_call(3000)
                model_call(1000)
                return Output("a", model="gpt-4o", tokens_in=1000, tokens_out=100)
        return "a"

    expected = {
        "crash": (1100, 0.0035),
        "unpriced": (2200, None),
        "streamed": (None, None),
        "half": (10, None),
        "late": (None, None),
        "unpriced thread": (2200, None),
        "stray": (None, None),
        "last of two": (4200, 0.012),
    }
    with ThreadPool(1) as older:
        report = run([Case(name, "a", id=name) for name in expected], task, trace=True)
    with Client(tenant.server.api_url, tenant.key) as client:
        send(report.file, client, otlp_url=tenant.server.otlp_http_url)
        stored = client.run(report.run_id)
    for trial in report.trials:
        tokens = (trial.tokens_in or 0) + (trial.tokens_out or 0) or None
        assert (tokens, trial.cost_usd) == pytest.approx(expected[trial.case_id]), trial.case_id
    assert (stored.tokens, stored.cost_usd) == (report.figures.tokens, report.figures.cost_usd)
    assert stored.cost_usd == pytest.approx(0.00775)


@pytest.mark.lengthy
@pytest.mark.parametrize("trace", [False, True])
@pytest.mark.parametrize("isolation", ["thread", "process"])
def test_the_agents_own_tool_spans_are_its_calls(isolation, trace):
    seen = []

    def noting(case, output, tool_calls):
        seen.append(tool_calls)
        return True

    checks = [ToolsCalled(["search", "look_up", "look_up"]), noting]
    report = run([Case("q")], with_a_framework, checks, repeat=2, isolation=isolation, trace=trace)
    words = [ToolCall("look_up", {"word": word}) for word in ("wrapped", "bare")]
    assert seen == [(ToolCall("search", {"query": "lamp"}), *words)] * 2
    assert (report.unresolved, report.warnings, report.figures.tokens) == ([], [], 1100)
    assert Path(f"{report.file}.spans").exists() == ("trace_id" in rows_in(report.file)[0]) == trace


def test_trials_at_once_each_have_their_own_calls():
    async def task(case):
        with tool_span(case.id):
            await asyncio.sleep(0.01)
            await asyncio.get_running_loop().run_in_executor(None, model_call, int(case.input) + 1)

    cases = [Case(str(n), id=f"c{n}", expected_tools=[f"c{n}"]) for n in range(16)]
    plain_submit = ThreadPoolExecutor.submit
    report = run(cases, task, concurrency=8)
    assert report.unresolved == [] and [trial.tokens_in for trial in report.trials] == list(range(1, 17))
    assert ThreadPoolExecutor.submit is plain_submit


@pytest.mark.lengthy
def test_all_attempts_are_paid_for_but_only_the_last_ones_calls_are_judged():
    attempts, second_began, first_ended = [], threading.Event(), threading.Event()

    def task(case):
        model_call(1000)
        attempts.append(case)
        if len(attempts) == 1:
            eventually(cancelled)
            second_began.wait(20)
            with tool_span("too late"):
                pass
            return first_ended.set()
        second_began.set()
        with tool_span("search"):
            return first_ended.wait(20)

    (trial,) = run([Case("q")], task, [ToolsCalled(["search"])], timeout=1, retries=1).trials
    assert (trial.attempts, trial.tokens_in, trial.scores["tool_calls"].passed) == (2, 2000, True)


def test_an_evaluators_calls_are_not_the_agents():
    def judge(case, output):
        model_call(1000)
        in_a_thread(lambda: model_call(1000))
        return True

    report = run(numbered(2), echo, [judge])
    assert (report.figures.tokens, report.warnings) == (None, [])


def test_texts_that_only_the_spans_have_are_written_redacted():
    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    def task(case):
        for answer in ("thinking", "Ask ann@example.com"):
            messages = {"input": said("user", "Who?"), "output": said("assistant", answer)}
            model_call(5, **{f"gen_ai.{side}.messages": text for side, text in messages.items()})

    (row,) = rows_in(run([Case("", id="c")], task, [ToolsCalled([])]).file)
    assert (row["input"], row["output"]) == ("Who?", "Ask [REDACTED:email]")
    (row,) = rows_in(run([Case("q")], task, [ToolsCalled([])], redact_fields=["gen_ai.output.messages"]).file)
    assert (row["input"], row["output"]) == ("q", None)


@pytest.mark.parametrize(("answer", "is_error"), [("", True), ("I cannot help with that.", False)])
def test_an_empty_answer_after_a_filtered_reply_is_a_task_error(answer, is_error):
    def task(case):
        model_call(5, **{"gen_ai.response.finish_reasons": ["content_filter"]})
        return answer

    (trial,) = run([Case("q")], task, [NotContains("secret")]).trials
    assert (trial.task_error == "the model's reply was cut short (content_filter)") == is_error
    assert bool(trial.scores) != is_error


def test_a_trial_with_too_many_spans_is_a_task_error(monkeypatch):
    monkeypatch.setattr(traces, "_MAX_TRIAL_SPANS", 3)
    cases = [Case(count, id=str(count)) for count in (3, 4)]
    report = run(cases, lambda case: [model_call(1) for _ in range(case.input)], [ToolsCalled([])])
    assert [trial.task_error for trial in report.trials] == [None, "the trial made more than 3 spans"]
