import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from signaldb_core.errors import BadData
from signaldb_core.files.reading import read_results
from signaldb_harness import SKIP, Case, Contains, Interrupted, Output, Score, ToolsCalled, cancelled, run
from support.harness import echo, eventually, has_ended, numbered, rows_in, score_of, spans_of, unruly, write
from support.quick_forms import examples


def test_results_keep_the_order_of_the_cases_whatever_finishes_first():
    together = threading.Barrier(6, timeout=20)

    def task(case):
        together.wait()
        time.sleep((3 - int(case.input)) / 100)
        return case.input

    report = run(numbered(3), task, repeat=2, concurrency=6)
    order = [(f"c{n}", trial) for n in range(3) for trial in range(2)]
    assert [(trial.case_id, trial.trial) for trial in report.trials] == order
    assert [(row["case_id"], row["trial"]) for row in rows_in(report.file)] == order
    assert report.figures.pass_rate == 1 and report.file.parent == Path("eval-results")


def test_async_tasks_share_one_loop_and_keep_to_the_concurrency():
    loops, running, most = set(), set(), []

    async def task(case):
        loops.add(asyncio.get_running_loop())
        running.add(case.id)
        await asyncio.sleep(0.03)
        most.append(len(running))
        running.remove(case.id)
        return case.input

    async def within_a_notebook():
        return run(numbered(9), task, concurrency=3)

    assert run(numbered(9), task, concurrency=3).unresolved == []
    assert asyncio.run(within_a_notebook()).unresolved == []
    assert (len(loops), max(most)) == (1, 3)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("error", [ValueError("no"), SystemExit("no"), asyncio.CancelledError("no")])
def test_a_task_that_raises_is_one_task_error_and_is_not_retried(error, is_async):
    calls = []

    def task(case):
        calls.append(case.id)
        if case.id == "c0":
            raise error
        return case.input

    async def async_task(case):
        return task(case)

    report = run(numbered(2), async_task if is_async else task)
    assert [trial.task_error for trial in report.trials] == [f"{type(error).__name__}: no", None]
    assert calls == ["c0", "c1"]
    assert (report.figures.task_errors, report.figures.results, report.unresolved) == (1, 1, ["c0"])


@pytest.mark.lengthy
def test_retries_follow_an_error_or_timeout_but_never_a_wrong_answer():
    tries = {"c0": ["raise", "hang", "0"], "c1": ["wrong", "1"], "c2": ["raise"] * 4}

    def task(case):
        step = tries[case.id].pop(0)
        if step == "raise":
            raise OSError
        return eventually(cancelled) if step == "hang" else step

    trials = run(numbered(3), task, retries=2, timeout=1).trials
    assert [(t.attempts, t.output, t.task_error) for t in trials] == [
        (3, "0", None),
        (1, "wrong", None),
        (3, None, "OSError"),
    ]


@pytest.mark.lengthy
@pytest.mark.parametrize("kind", ["thread", "coroutine", "coroutine that blocks"])
def test_a_task_that_hangs_gives_up_its_place(kind):
    release, noticed = threading.Event(), []

    def task(case):
        if case.id == "c0":
            release.wait(20)
            noticed.append(cancelled())
        return case.input

    async def async_task(case):
        if case.id == "c0" and kind == "coroutine":
            try:
                await asyncio.sleep(20)
            finally:
                noticed.append(True)
        return task(case)

    report = run(numbered(3), task if kind == "thread" else async_task, timeout=1)
    release.set()
    assert eventually(lambda: noticed == [True])
    assert [trial.task_error for trial in report.trials] == ["timed out after 1 s", None, None]
    assert len(rows_in(report.file)) == 3


@pytest.mark.lengthy
def test_in_a_process_a_hung_task_really_ends_with_all_it_started():
    cases = [Case(word, id=word) for word in ("spin", "die", "raise", "fine")]
    report = run(cases, unruly, [ToolsCalled(["look_up"])], timeout=3, isolation="process", trace=True)
    assert [trial.task_error for trial in report.trials] == [
        "timed out after 3 s",
        "the task's process exited with 7",
        "KeyError: 'gone'",
        None,
    ]
    assert report.trials[3].scores["tool_calls"].passed
    assert eventually(lambda: all(has_ended(int(pid)) for pid in Path("pids").read_text().split()))
    below = {
        t.case_id: [s.name for s in spans_of(report) if s.parent_span_id.hex() == t.span_id]
        for t in report.trials
    }
    assert (below["spin"], below["fine"]) == (["think"], ["think", "execute_tool look_up"])


@pytest.mark.lengthy
def test_an_evaluator_that_raises_or_hangs_is_an_error_never_a_zero():
    def shaky(case, output):
        return eventually(cancelled) if case.id == "c0" else 1 / (int(output) - 1)

    report = run(numbered(3), echo, [shaky, Contains("2")], timeout=1)
    errors = [trial.scores["shaky"].error for trial in report.trials]
    assert errors == ["timed out after 1 s", "ZeroDivisionError: division by zero", None]
    figures = {each.name: (each.results, each.errors, each.mean) for each in report.figures.evaluators}
    assert figures == {"shaky": (3, 2, 1.0), "must_contain": (3, 0, 1 / 3)}


@pytest.mark.parametrize(
    ("returned", "score"),
    [
        (True, Score(1.0, passed=True)),
        (np.False_, Score(0.0, passed=False)),
        (np.float32(0.25), Score(0.25)),
        ("unsafe", Score(label="unsafe")),
        (Score(np.int64(3), passed=np.True_), Score(3.0, passed=True)),
        (float("nan"), Score(error="the score is nan")),
        (Score(0.0, error="judge down"), Score(error="judge down")),
        (Score(), Score(error="gave no value, label or verdict")),
        (None, Score(error="returned NoneType, not a bool, number, label, Score or SKIP")),
        (SKIP, Score(error="every evaluator skipped this case")),
    ],
)
def test_what_an_evaluator_may_return(returned, score):
    assert score_of(lambda case, output: returned, "a") == score


def test_evaluators_may_be_async_objects_or_ask_for_details():
    class Toxicity:
        direction, scale, version = "lower", (0, 10), 2

        async def evaluate(self, case, output):
            return 0.1

    def thrifty(case, output, tool_calls, workspace):
        return (output, tool_calls, workspace) == ("a", ("search",), "here")

    output = Output("a", tool_calls=["search"], workspace="here")
    report = run([Case("q")], lambda _: output, [Toxicity(), thrifty])
    first = rows_in(report.file)[0]
    assert (first["evaluator"], first["direction"], first["scale_max"]) == ("Toxicity@2", "lower", 10)
    assert report.figures.pass_rate == 1


def test_a_task_cannot_change_the_input_of_later_trials():
    def task(case):
        case.input.append("reply")
        return len(case.input)

    assert run([Case(["hello"], 2)], task, repeat=3).unresolved == []


def test_usage_is_priced_and_unknown_is_never_zero():
    outputs = [
        Output("0", model="gpt-4o-mini", tokens_in=1_000_000, tokens_out=0),
        Output("1", model="gpt-4o-mini", tokens_in=10),
        Output("2", model="our-own", tokens_in=10, tokens_out=5),
        Output("3", model="gpt-4o-mini", tokens_in=10, tokens_out=5, cost_usd=2),
    ]
    trials = run(numbered(4), lambda case: outputs[int(case.input)]).trials
    assert [trial.cost_usd for trial in trials] == [pytest.approx(0.15), None, None, 2]


def test_secrets_go_after_judging_from_results_and_spans(monkeypatch):
    from opentelemetry import trace

    monkeypatch.setenv("SHOP_TOKEN", "tulip-meadow-river")

    def task(case):
        attributes = {"to": ["ann@example.com"], "db.password": "hunter2", "member": "m-77"}
        with trace.get_tracer("agent").start_as_current_span("mail ann@example.com", attributes=attributes):
            if case.id == "crash":
                raise OSError("tulip-meadow-river was refused")
        return "Write to ann@example.com"

    cases = [Case({"member": "m-77"}, id=name) for name in ("fine", "crash")]
    checks = [Contains("ann@example.com"), lambda case, output: Score(1, explanation=output, label=output)]
    report = run(cases, task, checks, trace=True, redact_fields=["member"], out="out/r.jsonl")
    assert report.trials[0].scores["must_contain"].passed
    assert report.trials[0].output == "Write to [REDACTED:email]"
    written = b"".join(file.read_bytes() for file in Path("out").iterdir())
    assert len(spans_of(report)) == 4
    assert [secret for secret in (b"ann@", b"hunter2", b"tulip", b"m-77") if secret in written] == []
    assert run(cases[:1], task, checks, redact=False).trials[0].output == "Write to ann@example.com"


_ANYTHING = st.recursive(
    st.none()
    | st.floats()
    | st.integers()
    | st.binary()
    | st.text(st.characters(codec=None) | st.just("\ud83d")),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=4,
)


@settings(max_examples=examples(40), suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(_ANYTHING, st.text() | st.just("a\0\ud83d"))
def test_any_input_and_output_give_a_file_that_uploads(value, words):
    checks = [lambda case, output: Score(1, explanation=words, label=words)]
    report = run(
        [Case(value, id="c", category=words)], lambda case: value, checks, out="any.jsonl", trace=True
    )
    file = read_results(report.file.read_bytes())
    assert (file.results.num_rows, file.warnings, file.version, report.warnings) == (1, (), "dev", [])


def test_ctrl_c_keeps_what_has_finished_even_behind_a_slow_case():

    def task(case):
        if case.id == "c3":
            os.kill(os.getpid(), signal.SIGINT)
        return eventually(cancelled) if case.id in ("c0", "c3") else case.input

    with pytest.raises(Interrupted) as stopped:
        run(numbered(9), task, concurrency=2, out="r.jsonl")
    assert [row["case_id"] for row in rows_in("r.jsonl")] == ["c1", "c2"]
    assert len(stopped.value.report.trials) == 2
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
@pytest.mark.parametrize(("how", "code", "kept"), [("TERM", 130, "r.jsonl"), ("KILL", -9, "r.jsonl.partial")])
def test_a_cancelled_job_keeps_its_trials_and_leaves_no_process(how, code, kept):
    write("cases.jsonl", *({"input": word, "expected": word} for word in ("a", "b", "spin", "c")))
    command = [sys.executable, "-m", "signaldb_cli", "evals", "run", "cases.jsonl", "--out", "r.jsonl"]
    command += ["--task", f"{sys.modules[unruly.__module__].__file__}:unruly", "--isolation", "process"]
    with subprocess.Popen(command) as process:
        try:
            assert eventually(lambda: Path("pids").exists() and len(rows_in("r.jsonl.partial")) == 2, 60)
        finally:
            process.send_signal(getattr(signal, f"SIG{how}"))
    assert process.returncode == code
    assert [row["output"] for row in rows_in(kept)] == ["a", "b"]
    assert eventually(lambda: all(has_ended(int(pid)) for pid in Path("pids").read_text().split()))


@pytest.mark.slow
def test_a_hung_thread_pool_cannot_keep_the_command_from_ending():
    Path("stuck.py").write_text(
        "import asyncio, time\ntask = lambda case: asyncio.to_thread(time.sleep, 600)"
    )
    write("cases.jsonl", {"input": "a", "expected": "a"})
    command = [
        "-m",
        "signaldb_cli",
        "evals",
        "run",
        "cases.jsonl",
        "--task",
        "stuck:task",
        "--timeout",
        "0.2",
    ]
    ended = subprocess.run([sys.executable, *command], timeout=120, capture_output=True, text=True)
    assert ended.returncode == 2 and "timed out" in ended.stdout


def test_a_task_may_change_the_working_directory():
    Path("elsewhere").mkdir()
    report = run(numbered(1), lambda case: os.chdir("elsewhere") or "0", out="r.jsonl")
    assert report.figures.pass_rate == 1 and not list(Path().iterdir())


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"repeat": 0}, "repeat must be"),
        ({"concurrency": 1025}, "from 1 to 1,024"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"retries": -1}, "retries must be"),
        ({"isolation": "process"}, "top of a module"),
        ({"set": "No Good"}, "set 'No Good' must be"),
        ({"version": " "}, "version must be"),
        ({"out": "."}, "not a regular file"),
        ({"cases": []}, "no case"),
        ({"cases": ["text"]}, "must be a Case"),
        ({"cases": [Case("a", 1), Case("a", 2)]}, "same input need ids"),
        ({"cases": [Case("a")]}, "nothing would judge"),
        ({"task": lambda: 1}, "takes one argument"),
        ({"evaluators": [Contains("a"), Contains("b")]}, "two evaluators are named 'must_contain'"),
        ({"evaluators": [Contains]}, "is a class"),
        ({"evaluators": [lambda output: 1]}, "must take a case and an output"),
        ({"record": "a", "replay": "b"}, "either records or replays"),
    ],
)
def test_a_bad_setting_stops_the_run_before_it_starts(given, cause):
    calls = []
    with pytest.raises(BadData, match=cause):
        run(**{"cases": numbered(1), "task": lambda case: calls.append(case), **given})
    assert not calls and not list(Path().iterdir())


def test_a_trial_is_on_disk_at_once_even_behind_a_slow_case():
    def task(case):
        others_are_saved = lambda: Path("r.jsonl.partial").read_text().count("\n") == 3  # noqa: E731
        return case.input if case.id != "c0" or eventually(others_are_saved, 5) else "they waited"

    report = run(numbered(4), task, concurrency=2, out="r.jsonl")
    assert [row["output"] for row in rows_in("r.jsonl")] == [t.output for t in report.trials] == list("0123")
    assert list(Path().glob("r.jsonl*")) == [Path("r.jsonl")]


def test_two_runs_at_once_with_one_file_name_both_keep_all_they_have():
    together = threading.Barrier(2, timeout=20)

    def run_as(agent):
        def task(case):
            together.wait()
            return agent

        return run(numbered(5), task, agent=agent, out="r.jsonl", trace=True)

    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(run_as, "ab"))
    for report in reports:
        rows = rows_in(report.file)
        assert [row["output"] for row in rows] == [report.agent] * 5 and report.figures.cases == 5
        assert {span.trace_id.hex() for span in spans_of(report)} == {row["trace_id"] for row in rows}
    assert sorted(len(report.warnings) for report in reports) == [0, 1]
    assert sorted(map(str, Path().iterdir())) == ["r.2.jsonl", "r.2.jsonl.spans", "r.jsonl", "r.jsonl.spans"]
