"""The pytest plugin. tests/real_harnesses/test_pytest_workers.py has what needs other processes."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import EXAMPLES, rows_in
from support.pytest_runs import in_this_process as session
from support.pytest_runs import outcomes, write_tests

OUT = ("--signaldb-out", "r.jsonl")
SUITE = """
@pytest.mark.parametrize("n", range(40))
def test_answer(evals, n):
    assert n >= int(os.environ["BROKEN"])
"""


@pytest.fixture(autouse=True)
def _plain(monkeypatch):
    monkeypatch.setenv("BROKEN", "2")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A test file may change within a second.


@pytest.mark.lengthy
def test_the_readme_s_eval_passes_and_then_catches_a_worse_agent(capsys):
    readme = (EXAMPLES.parents[1] / "README.md").read_text()
    code, commands = re.search(r"```python\n(import pytest.*?)```.*?```sh\n(.*?)```", readme, re.S).groups()
    record, gate = (shlex.split(line, comments=True)[1:] for line in commands.splitlines())
    Path("test_agent.py").write_text(code)
    agent = "from test_agent import CASES\n    return 'Sure: ' + dict(CASES)[question]"
    Path("my_agent.py").write_text(f"def answer(question):\n    {agent}\ndef politeness(text): return 0.9")
    assert (session(), session(*record), session(*gate)) == (0, 0, 0), capsys.readouterr().out
    Path("my_agent.py").write_text("def answer(question): return 'No.'\ndef politeness(text): return 0.1")
    assert session(*gate) == 1 and "Gate: FAIL" in capsys.readouterr().out


def test_unasked_it_writes_nothing_and_imports_nothing_heavy():
    write_tests("""
        def test_it(evals):
            with evals.judging("tone"):
                assert evals.score("tone", 0.5) == 0.5 and evals.output("a") == "a"
    """)
    assert session("-p", "no:cacheprovider") == 0 and [p.name for p in Path().iterdir()] == ["test_agent.py"]
    code = "import sys, pytest; had = set(sys.modules); import signaldb_cli.pytest_plugin;"
    code += "print(*{name.partition('.')[0] for name in set(sys.modules) - had})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["signaldb_cli"]


def test_every_way_for_a_test_to_end():
    write_tests("""
        import json, unittest
        from signaldb_harness import Output, Score

        @pytest.fixture
        def broken(): raise OSError("no agent")
        @pytest.fixture
        def leaky():
            yield
            raise OSError("left open")
        @pytest.fixture
        def no_judge(evals):
            with evals.judging("tone"): raise TimeoutError

        def test_passes(): pass
        def test_fails(): assert False
        def test_crashes(evals):
            evals.score("early", 1)
            raise KeyError("x")
        def test_answer_does_not_parse(evals): json.loads(evals.output("Sorry"))
        def test_filtered(evals): evals.output(Output("", finish_reason="content_filter"))
        def test_setup(broken): pass
        def test_teardown(leaky): pass
        def test_fails_then_teardown(leaky): pytest.fail("wrong")
        def test_skips(): pytest.skip()
        @pytest.mark.skip
        def test_marked_skip(): pass
        @pytest.mark.xfail
        def test_xfail(): raise KeyError
        @pytest.mark.xfail
        def test_xpass(): pass
        @pytest.mark.xfail(strict=True)
        def test_strict_xpass(): pass
        def test_judge_raises(evals):
            with evals.judging("tone"): raise TimeoutError
        def test_judge_in_a_fixture(no_judge): pass
        def test_judge_is_caught(evals):
            with pytest.raises(TimeoutError), evals.judging("tone"): raise TimeoutError
        def test_judge_asserts(evals):
            with evals.judging("short"): assert True
            with evals.judging("tone"): assert False
        def test_scores(evals):
            for value in (0.25, True, "good", float("nan"), None, Score(0.9, passed=False)):
                evals.score("s", value)
            evals.score("s", None, passed=True)
        def test_bad_name(evals): evals.score("test", 1)
        def test_subtests(subtests):
            with subtests.test(): assert False
            with subtests.test(): pytest.skip()
        class Old(unittest.TestCase):
            def test_equal(self): self.assertEqual(1, 2)
            @unittest.expectedFailure
            def test_expected(self): self.fail()
            @unittest.skip("no")
            def test_skipped(self): pass
    """)
    assert session(*OUT) == 1
    failed = ("fails", "answer_does_not_parse", "fails_then_teardown", "xfail", "strict_xpass", "subtests")
    assert outcomes() == {
        **{f"test_{name}": ["test pass"] for name in ("passes", "xpass")},
        **{f"test_{name}": ["test fail"] for name in failed},
        **{f"Old::test_{name}": ["test fail"] for name in ("equal", "expected")},
        "test_crashes": ["crash: KeyError: 'x'"],
        "test_filtered": ["crash: the model's reply was cut short (content_filter)"],
        "test_setup": ["crash: in setup: OSError: no agent"],
        "test_teardown": ["crash: in teardown: OSError: left open"],
        "test_judge_raises": ["tone error", "test error"],
        "test_judge_in_a_fixture": ["tone error", "test error"],
        "test_judge_is_caught": ["tone error", "test pass"],
        "test_judge_asserts": ["short pass", "tone fail", "test fail"],
        "test_scores": ["s 0.25", "s pass", "s good", "s error", "s error", "s fail", "s pass", "test pass"],
        "test_bad_name": ["test error"],
    }
    assert not any("case_subset" in row for row in rows_in("r.jsonl"))


def test_a_trial_has_its_texts_redacted_its_usage_and_its_marks_as_tags(monkeypatch):
    monkeypatch.setattr("signaldb_cli.pytest_plugin.trial.perf_counter", lambda: float(Path("t").read_text()))
    Path("t").write_text("0")
    write_tests("""
        from pathlib import Path
        from signaldb_harness import Output

        LONG = [pytest.param("x", id="x" * n) for n in (200, 201)]

        @pytest.mark.filterwarnings("ignore")
        @pytest.mark.safety
        @pytest.mark.parametrize("q", ["ann@example.com", "bob@example.com", *LONG])
        def test_it(evals, q):
            os.chdir(Path(__file__).parent)
            Path("t").write_text("0")
            with evals.judging():
                Path("t").write_text("5")
            Path("t").write_text("7")
            for _ in range(2):
                evals.output(Output(f"To {q}", tokens_in=10, tokens_out=1, cost_usd=0.5))
            Path("t").write_text("0")
            evals.score("toxicity", 2, direction="lower", scale=(1, 5), version="2", explanation=q)
    """)
    assert session(*OUT, "-o", "markers=safety", "--signaldb-agent", "triage", "--signaldb-version", "7") == 0
    rows = [row for row in rows_in("r.jsonl") if row["name"] == "toxicity"]
    assert "example.com" not in Path("r.jsonl").read_text()
    assert len({row["case_id"] for row in rows}) == 4 and max(len(row["case_id"]) for row in rows) == 128
    wanted = {
        "input": '{"test_it": {"q": "[REDACTED:email]"}}',
        "output": "To [REDACTED:email]",
        "tags": "safety",
        "latency_ms": 2000,
        "tokens_in": 20,
        "cost_usd": 1,
        "agent": "triage",
        "version": "7",
        "direction": "lower",
        "scale_max": 5,
        "evaluator": "toxicity@2",
    }
    assert {name: rows[0][name] for name in wanted} == wanted


def test_repeats_are_trials_with_their_own_fixtures():
    write_tests("""
        import itertools, unittest
        COUNTER, SHARED = itertools.count(1), []

        def documented():
            '''
            >>> next(COUNTER) > 0
            True
            '''
        @pytest.fixture(scope="module")
        def shared(): SHARED.append(1)
        @pytest.fixture
        def own(): return next(COUNTER)

        def test_flaky(shared, own, tmp_path):
            (tmp_path / "new").mkdir()
            assert own % 3 and SHARED == [1]
        class TestNew:
            def test_self(self):
                assert not vars(self)
                self.used = True
        class Old(unittest.TestCase):
            def test_self(self):
                assert not hasattr(self, "used")
                self.used = True
    """)
    assert session(*OUT, "--signaldb-repeat", 3, "--doctest-modules", "--basetemp", "tmp") == 1
    found = outcomes()
    assert found.pop("test_flaky") == ["test pass", "test pass", "test fail"]
    assert list(found.values()) == [["test pass"] * 3] * 3
    assert [row["trial"] for row in rows_in("r.jsonl")] == [0, 1, 2] * 4


@pytest.mark.lengthy
def test_the_gate_gives_the_exit_code(monkeypatch, capsys):
    write_tests(SUITE)
    gate = ("--signaldb-gate", "r.jsonl")
    assert (session(*OUT), session(*gate)) == (1, 0)
    assert capsys.readouterr().out.splitlines()[-1].startswith("✓ Gate: PASS")
    monkeypatch.setenv("BROKEN", "20")
    assert session(*gate) == 1
    monkeypatch.setenv("BROKEN", "3")
    Path("p.toml").write_text("max_regressions = 0")
    assert (session(*gate), session(*gate, "--signaldb-policy", "p.toml")) == (0, 1)
    write_tests("def test_unit(): assert False", "test_units.py")
    assert session(*gate) == 1 and "[failed_tests]" in capsys.readouterr().out


def test_a_failure_that_another_plugin_reports_is_not_passed_over():
    write_tests(SUITE)
    session(*OUT)
    hook = "@pytest.hookimpl(wrapper=True)\ndef pytest_runtestloop(session):\n    yield"
    write_tests(hook + "\n    session.testsfailed += 1", "conftest.py")
    assert session("--signaldb-gate", "r.jsonl") == 1


@pytest.mark.lengthy
@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("args", "mark"),
    [
        (["-k", "not 39"], "1 test deselected"),
        (["--deselect", "test_agent.py::test_answer[9]", "-m", "not slow"], "1 test deselected"),
        (["test_agent.py::test_answer[9]"], "tests chosen by id"),
        (["--maxfail", 2], "stopped after 2 of 40 trials"),
        (["--lf"], "--last-failed"),
        (["--continue-on-collection-errors"], "some tests could not be collected"),
    ],
)
def test_a_session_that_leaves_tests_out_is_a_subset_and_never_passes(args, mark):
    write_tests(SUITE)
    session("--signaldb-out", "base.jsonl")
    if "collected" in mark:
        write_tests("import nowhere", "test_broken.py")
    assert session(*OUT, "--signaldb-gate", "base.jsonl", *args) == 3
    assert all(row["case_subset"].startswith(mark) for row in rows_in("r.jsonl"))


def test_paths_and_marks_name_the_set_and_ids_do_not_depend_on_them(tmp_path_factory):
    write_tests("@pytest.mark.smoke\ndef test_a(): pass\ndef test_b(): pass", "evals/test_agent.py")
    Path("pytest.ini").write_text("[pytest]\nmarkers = smoke")
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "r.jsonl"
    for args, name in (([], "pytest"), ([], "pytest"), (["./evals/", "-m", "smoke"], "evals-smoke")):
        assert session("--signaldb-out", elsewhere, *args) == 0
        row = rows_in(elsewhere)[0]
        assert (row["set"], row["case_id"]) == (
            name,
            "evals/test_agent.py::test_a",
        ) and "case_subset" not in row


def test_an_interrupt_saves_what_had_finished_and_is_not_gated(capsys):
    write_tests(SUITE)
    session("--signaldb-out", "base.jsonl")
    write_tests(SUITE + "    if n == 30: raise KeyboardInterrupt")
    assert session(*OUT, "--signaldb-gate", "base.jsonl") == 2 and "not gated" in capsys.readouterr().out
    assert [row["case_subset"] for row in rows_in("r.jsonl")] == ["stopped after 30 of 40 trials"] * 30


def test_a_session_without_results_never_succeeds_and_a_listing_writes_nothing():
    write_tests("def test_it(): pytest.skip()")
    Path("r.jsonl").write_text("earlier")
    assert (session(*OUT), session(*OUT, "--collect-only")) == (5, 0)
    assert [file.read_text() for file in Path().glob("r.jsonl*")] == ["earlier"]


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["--signaldb-gate", "none.jsonl"], "none.jsonl"),
        (["--signaldb-gate", "bad.jsonl"], "bad.jsonl"),
        (["--signaldb-gate", "bad.jsonl", "--signaldb-out", "bad.jsonl"], "would overwrite"),
        (["--signaldb-gate=@pinned"], "SIGNALDB_API_KEY is not set"),
        (["--signaldb-gate="], "is no baseline"),
        (["--signaldb-policy", "p.toml"], "--signaldb-gate"),
        (["--signaldb-repeat", 0], "from 1 to"),
        (["--signaldb-out", "."], "not a regular file"),
        ([*OUT, "--signaldb-version="], "version must be"),
    ],
)
def test_a_mistake_in_the_flags_stops_the_session_before_any_test(capsys, args, said):
    write_tests("def test_it(): open('ran', 'w').close()")
    Path("bad.jsonl").write_text("<<<<<<< HEAD\n")
    assert session(*args) == 4 and said in capsys.readouterr().err and not Path("ran").exists()


@pytest.mark.lengthy
def test_its_file_is_sent_and_a_later_session_is_gated_against_the_stored_run(cli, monkeypatch):
    write_tests(SUITE)
    session(*OUT)
    assert cli("evals", "pin", cli("evals", "send", "r.jsonl", "--json").json["run_id"]).code == 0
    assert (session("--signaldb-gate=@pinned"), session("--signaldb-gate", "nothing")) == (0, 2)
    monkeypatch.setenv("BROKEN", "20")
    assert session("--signaldb-gate=@pinned") == 1


@pytest.mark.lengthy
def test_with_history_a_few_broken_tests_fail_the_gate(monkeypatch, capsys):
    write_tests(SUITE.replace("40", "80"))
    session(*OUT)
    for n in range(6):  # With the same latencies, they could be taken for copies of one run.
        other = re.sub('"run_id":"|"latency_ms":', rf"\g<0>{n + 1}", Path("r.jsonl").read_text())
        Path(f"{n}.jsonl").write_text(other)
    monkeypatch.setenv("BROKEN", "5")
    history = [f"--signaldb-history={n}.jsonl" for n in range(6)]
    assert session("--signaldb-gate", "r.jsonl") != 1
    assert session("--signaldb-gate", "r.jsonl", *history) == 1 and "broken_cases" in capsys.readouterr().out
