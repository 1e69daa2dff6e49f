"""Our pytest plugin under xdist, and in a process that is signalled."""

from pathlib import Path

import pytest

from support.harness import rows_in
from support.pytest_runs import in_another_process as session
from support.pytest_runs import outcomes, write_tests

pytestmark = pytest.mark.slow

XDIST = ("-p", "xdist.plugin", "-n", 2)
SUITE = """
import signal

@pytest.mark.xdist_group("one")
def test_grouped(evals): pass

@pytest.mark.parametrize("n", [*range(30), "a@b"])
def test_answer(evals, n):
    evals.output("größe \\ud800")
    evals.score("tone", 0.75)
    if n == 20 and "SIGNAL" in os.environ:
        signal.raise_signal(getattr(signal, os.environ["SIGNAL"]))
    assert n not in range(int(os.environ.get("BROKEN", 2))) or pytest.fail("wrong")
"""


@pytest.fixture(autouse=True)
def _suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    write_tests(SUITE)
    assert session("--signaldb-out", "base.jsonl", "--signaldb-repeat", 2).returncode == 1


def rows(file):
    return [{k: v for k, v in row.items() if k not in ("run_id", "latency_ms")} for row in rows_in(file)]


def test_workers_give_the_same_file_and_the_gate_s_exit_code():
    gate = ("--signaldb-out", "r.jsonl", "--signaldb-gate", "base.jsonl", "--signaldb-repeat", 2)
    ended = session(*XDIST, "--dist", "loadgroup", *gate)
    assert ended.returncode == 0, ended.stdout
    assert rows("r.jsonl") == rows("base.jsonl") and [p.name for p in Path().glob("r.*")] == ["r.jsonl"]
    assert session(*XDIST, *gate, BROKEN="20").returncode == 1
    assert session(*XDIST, *gate, "-k", "answer").returncode == 3
    assert {row["case_subset"] for row in rows_in("r.jsonl")} == {"1 test deselected"}


def test_a_worker_that_dies_is_a_crash_of_its_test():
    ended = session(*XDIST, "--signaldb-out", "r.jsonl", "--signaldb-gate", "base.jsonl", SIGNAL="SIGKILL")
    found = outcomes()
    assert (ended.returncode, len(found)) == (1, 32), ended.stdout
    assert found["test_answer[20]"] == ["crash: the test's process died"]


@pytest.mark.parametrize(("signal", "file"), [("SIGINT", "r.jsonl"), ("SIGKILL", "r.jsonl.partial")])
def test_a_signal_leaves_the_finished_tests_marked_as_a_subset(signal, file):
    assert session("--signaldb-out", "r.jsonl", "--signaldb-gate", "base.jsonl", SIGNAL=signal).returncode
    assert len(outcomes(file)) == 21 and all(row["case_subset"] for row in rows_in(file))
