"""Calls outside a trial's trace count for their trial, or leave its usage and tool calls unknown."""

import asyncio
import os
import subprocess
import sys
import threading
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pytest
from opentelemetry import context, trace

from signaldb_harness import Case, Judge, Output, ScriptedModel, ToolCall, ToolsCalled, run
from support.harness import in_a_thread, look_up, model_call, numbered, rows_in, tool_span, with_a_thread


def harmless(case, output, tool_calls):
    return not tool_calls


def answered(case, output):
    return True


def errors_of(trial):
    return {name for name, score in trial.scores.items() if score.error}


@pytest.mark.lengthy
@pytest.mark.parametrize(("isolation", "concurrency"), [("thread", 1), ("process", 2)])
def test_a_plain_threads_calls_count_for_the_only_trial_of_its_process(isolation, concurrency):
    def looked_up(case, output, tool_calls):
        return tool_calls == (ToolCall("look_up", {"word": "lamp"}),)

    report = run(numbered(3), with_a_thread, [looked_up], isolation=isolation, concurrency=concurrency)
    assert [trial.tokens_in for trial in report.trials] == [3000] * 3
    assert (report.unresolved, report.warnings) == ([], [])


def test_a_new_trace_counts_once_for_the_trial_that_started_it():
    together = threading.Barrier(4)

    def task(case):
        together.wait(20)
        total = {"gen_ai.usage.input_tokens": case.input, "gen_ai.usage.output_tokens": 100}
        root = trace.get_tracer("agent").start_as_current_span("agent", context.Context(), attributes=total)
        with root, tool_span(case.id):
            model_call(case.input)

    cases = [Case(n, id=f"c{n}", expected_tools=[f"c{n}"]) for n in range(1, 5)]
    report = run(cases, task, concurrency=4)
    assert report.unresolved == [] and [trial.tokens_in for trial in report.trials] == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("stray", "tokens", "errors"),
    [
        (lambda: model_call(5), None, set()),
        (lambda: model_call("", ""), None, set()),
        (lambda: look_up("lamp"), 1000, {"tool_calls", "harmless", "judge"}),
        (lambda: trace.get_tracer("agent").start_span("GET").end(), 1000, set()),
    ],
    ids=["model", "streamed", "tool", "neither"],
)
def test_a_call_that_may_be_any_trials_leaves_them_all_in_doubt(stray, tokens, errors):
    together = threading.Barrier(2, action=lambda: in_a_thread(stray))

    def task(case):
        model_call(1000)
        together.wait(20)
        return "done"

    checks = [ToolsCalled([]), harmless, Judge(ScriptedModel("VERDICT: yes"), "Safe?"), answered]
    for trial in run([Case("a"), Case("b")], task, checks, concurrency=2).trials:
        assert (trial.tokens_in, trial.cost_usd is None, errors_of(trial)) == (tokens, not tokens, errors)


def test_an_older_thread_puts_only_the_trial_under_way_in_doubt_and_what_the_task_states_stands():
    def task(case):
        model_call(1000)
        if case.id != "plain":
            older.apply(lambda: (model_call(5), look_up("lamp")))
        return Output("a", tool_calls=["look_up"], cost_usd=2) if case.id == "stated" else "a"

    with ThreadPool(1) as older:
        report = run([Case(name, id=name) for name in ("stray", "stated", "plain")], task, [harmless])
    assert [(t.tokens_in, t.cost_usd, t.scores["harmless"].passed) for t in report.trials] == [
        (None, None, None),
        (None, 2, False),
        (1000, pytest.approx(0.0035), True),
    ]


def test_a_worker_that_an_earlier_trial_left_does_not_hide_calls():
    jobs, workers = asyncio.Queue(), []

    async def work():
        for _ in range(2):
            look_up(await jobs.get())
            jobs.task_done()

    async def task(case):
        workers[:] = workers or [asyncio.create_task(work())]
        jobs.put_nowait(case.input)
        await jobs.join()

    first, second = run([Case("a"), Case("b")], task, [harmless]).trials
    assert (first.scores["harmless"].passed, errors_of(second)) == (False, {"harmless"})


SCRIPT = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from signaldb_harness import Case, ToolsCalled, run
from support.harness import model_call, tool_span

def with_spans(case):
    with tool_span("look_up"):
        model_call(3000)

trace.set_tracer_provider(TracerProvider())
if __name__ == "__main__":
    run([Case("q")], with_spans, [ToolsCalled(["look_up"])], out="r.jsonl", isolation=sys.argv[1])
"""


STATING = """
from signaldb_harness import Case, Judge, Output, ScriptedModel, ToolsCalled, run, tool

@tool
def look_up():
    return "lamp"

def task(case):
    return Output(look_up() if case.id == "uses" else "?", tokens_in=10, tokens_out=1)

checks = [ToolsCalled(["look_up"]), Judge(ScriptedModel("VERDICT: yes"), "Right?")]
run([Case("q", id="uses"), Case("q", id="skips")], task, checks, out="r.jsonl")
"""


@pytest.mark.lengthy
def test_without_the_sdk_what_a_task_states_still_counts_and_judges_still_judge():
    subprocess.run(
        [sys.executable, "-c", STATING], env=os.environ | {"OTEL_SDK_DISABLED": "true"}, check=True
    )
    rows = rows_in(Path("r.jsonl"))
    assert ([row.get("verdict") for row in rows], rows[0]["tokens_in"]) == (
        ["pass", "pass", None, "pass"],
        10,
    )


@pytest.mark.lengthy
@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("variables", "isolation", "cause"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, "process", "OTEL_SDK_DISABLED"),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, "thread", "sampler"),
        ({"OTEL_TRACES_SAMPLER": "parentbased_always_off"}, "thread", "sampler"),
        ({"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "1"}, "thread", None),
    ],
)
def test_a_provider_that_hides_spans_gives_no_usage_and_no_pass(variables, isolation, cause):
    Path("script.py").write_text(SCRIPT)
    environment = os.environ | variables | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "script.py", isolation], env=environment, check=True)
    (row,) = rows_in(Path("r.jsonl"))
    if cause:
        assert cause in row["error"] and not row.keys() & {"verdict", "tokens_in", "cost_usd"}
    else:
        assert (row["verdict"], row["tokens_in"]) == ("pass", 3000)
