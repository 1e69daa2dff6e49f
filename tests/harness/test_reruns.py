"""`evals run --gate` runs flipped cases again, on files and against a server."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.harness import rows_in, write

# Of 60 cases, 6 answer wrongly in half their tries. Each command draws from its own seed.
AGENT = """
import os, random, signal
from pathlib import Path
from signaldb_harness import tool
from broken_cases import BROKEN

@tool
def note(case_id):
    with open("calls", "a") as calls:
        print(case_id, file=calls)

def answer(case):
    note(case.id)
    calls = Path("calls").read_text().split()
    if len(calls) == int(os.environ.get("STOP_AT", 0)):
        signal.raise_signal(signal.SIGINT)
    print("thinking")
    dice = random.Random(f"{os.environ['SEED']} {case.id} {calls.count(case.id)}")
    is_wrong = case.id in BROKEN() or (int(case.input) < 6 and dice.random() < 0.5)
    return "wrong" if is_wrong else case.input
"""
ANN = "ann@example.com-e\u0301"  # An id that reports redact, and that the gate spells another way.


class Project:
    def __init__(self, cli, monkeypatch):
        self._cli, self._monkeypatch, self._seed = cli, monkeypatch, 0
        ids = [*(f"c{n}" for n in range(59)), ANN]
        write("cases.jsonl", *({"id": id, "input": str(n), "expected": str(n)} for n, id in enumerate(ids)))
        for folder, broken in (("new", "os.environ['BROKEN'].split()"), ("old", "[]")):
            Path(folder).mkdir()
            Path(folder, "toy.py").write_text(AGENT)
            Path(folder, "broken_cases.py").write_text(f"import os\ndef BROKEN(): return {broken}")

    def run(self, *more, broken=()):
        self._seed += 1
        self._monkeypatch.setenv("SEED", str(self._seed))
        self._monkeypatch.setenv("BROKEN", " ".join(broken))
        Path("calls").unlink(missing_ok=True)
        return self._cli("evals", "run", "cases.jsonl", "--task", "new/toy.py:answer", "--no-trace", *more)

    def gate(self, baseline, *more, broken=()):
        gate = ["--gate", "--compare-to", baseline, "--json-report", "g.json", "--out", "r.jsonl"]
        self.ended = self.run(*gate, *more, broken=broken)
        self.answer = json.loads(Path("g.json").read_text())
        return self.ended.code

    def past(self, runs):
        """The flags for so many earlier runs, after which `base.jsonl` is made."""
        for name in (*range(runs), "base"):
            assert self.run("--out", f"{name}.jsonl").code == 0
        return [part for n in range(runs) for part in ("--history", f"{n}.jsonl")]

    @property
    def reruns(self):
        return Counter(Path("calls").read_text().split()[60:])

    @property
    def stability(self):
        return {each["case_id"]: each.get("stability") for each in self.answer["comparison"]["regressions"]}

    @property
    def reasons(self):
        return [(each["gate"], each["cases"]) for each in self.answer["reasons"]]


@pytest.fixture
def project(bare_cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Project(bare_cli, monkeypatch)
    for name in ("toy", "broken_cases"):
        sys.modules.pop(name, None)


@pytest.mark.lengthy
def test_one_broken_case_among_flaky_ones_fails_only_with_reruns(project, bare_cli):
    history = project.past(8)
    assert project.gate("base.jsonl", *history, "--no-confirm", broken=["c30"]) != 1 and not project.reruns
    assert project.gate("base.jsonl", *history, "--json", "--record", "tools.jsonl", broken=["c30"]) == 1
    assert project.reasons[0] == ("broken_cases", ["c30"]) and project.stability["c30"] == "broken"
    assert set(project.stability.values()) == {"broken", "flaky"}
    assert 3 <= project.reruns["c30"] <= project.reruns.total() == project.answer["reruns"]["used"] <= 30
    assert project.reruns.keys() <= {"c30", *(f"c{n}" for n in range(6))}

    rows = rows_in("r.jsonl")
    first_rate = sum(row["verdict"] == "pass" for row in rows) / 60
    assert len(rows) == 60 and json.loads(project.ended.out)["pass_rate"] == pytest.approx(first_rate)
    assert project.answer["comparison"]["candidate"]["pass_rate"] == pytest.approx(first_rate)
    saved = [part for file in Path("r.jsonl.reruns").iterdir() for part in ("--reruns", file)]
    assert bare_cli("evals", "gate", "base.jsonl", "r.jsonl", *history, *saved).code == 1

    assert project.gate("base.jsonl", *history) == 0 and "broken" not in project.stability.values()
    assert len(list(Path("r.jsonl.reruns").iterdir())) == project.ended.err.count("again")
    assert project.gate("base.jsonl", *history, broken=[ANN]) == 1 and project.reruns[ANN] >= 3


def test_reruns_keep_to_their_budget_and_none_is_made_for_a_candidate_that_fails_anyway(project, monkeypatch):
    project.past(0)
    Path("p.toml").write_text("min_effect = 0.5\nreview_drop = 0.5")
    project.gate("base.jsonl", "--policy", "p.toml", broken=[f"c{n}" for n in range(10, 18)])
    assert project.reruns.total() == 30, project.reasons
    monkeypatch.setattr("signaldb_cli.checks.confirming._MAX_RESULTS", 10)
    project.gate("base.jsonl", "--policy", "p.toml", broken=[f"c{n}" for n in range(10, 18)])
    assert project.reruns.total() == 10
    assert project.gate("base.jsonl", "--strict", broken=["c30"]) == 1 and not project.reruns


def test_an_interrupt_during_reruns_leaves_the_run_whole_and_no_pass(project, monkeypatch):
    project.past(0)
    monkeypatch.setenv("STOP_AT", "61")
    assert project.gate("base.jsonl", broken=["c30"]) == 130 and project.answer["decision"] == "error"
    assert "was not gated" in project.ended.err and "case_subset" not in Path("r.jsonl").read_text()


@pytest.mark.slow
def test_on_a_server_reruns_are_not_stored_and_only_the_last_decision_counts(cli, project, tenant):
    for n in range(7):
        assert project.run("--run-id", f"r{n}").code == 0
    assert cli("evals", "pin", "r6").code == 0
    assert project.gate("@pinned", "--run-id", "bad", "--pin-if-pass", broken=["c30"]) == 1
    assert project.reasons[0] == ("broken_cases", ["c30"])
    runs = {run["run_id"]: run for run in tenant.get("/evals/runs")["runs"]}
    assert (len(runs), runs["bad"]["results"], runs["r6"]["pinned"]) == (8, 60, True)
    assert [each["decision"] for each in tenant.get("/evals/run/decisions", id="bad")["decisions"]] == [
        "fail"
    ]
    assert project.gate("@pinned", "--no-upload", broken=["c30"]) == 1
    assert project.gate("@pinned", "--run-id", "good", "--pin-if-pass") == 0
    assert tenant.get("/evals/run", id="@pinned")["run_id"] == "good"


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (["--history", "none.jsonl"], "none.jsonl"),
        (["--history", "base.jsonl"], "given twice"),
        (["--baseline-task", "old/toy.py:answer", "--no-confirm"], "is for reruns"),
    ],
)
def test_a_mistake_in_the_flags_stops_the_run_before_it_starts(project, more, said):
    project.past(0)
    assert project.gate("base.jsonl", *more) == 2 and said in project.ended.err and not Path("calls").exists()


@pytest.mark.slow
def test_without_history_the_baseline_s_own_code_settles_a_case(project):
    project.past(0)
    assert project.gate("base.jsonl", broken=["c30"]) != 1 and project.stability["c30"] == "unsure"
    assert project.gate("base.jsonl", "--baseline-task", "old/toy.py:answer", broken=["c30"]) == 1
    assert project.reasons[0] == ("broken_cases", ["c30"])

    Path("old/crashing.py").write_text("def answer(case): raise KeyError('OLD_URL')")
    assert project.gate("base.jsonl", "--baseline-task", "old/crashing.py:answer", broken=["c30"]) != 1
    assert "only crashes" in project.ended.err and project.stability["c30"] == "unsure"
    assert (
        project.gate("base.jsonl", "--baseline-task", "old/toy.py:none") == 2 and not Path("calls").exists()
    )
