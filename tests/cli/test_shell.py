"""What holds for every command: flags, exit codes, and text that stays text."""

import os
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signaldb_cli import output
from signaldb_client import Client
from signaldb_core.present import formatting

COMMAND = [sys.executable, "-m", "signaldb_cli"]
NASTY = "::error::[bold]x[/] :smile: \x1b[2J\x9b\u202e\n::warning::y ##[error]z ##vso[task.complete]"


@pytest.mark.parametrize("place", [0, 1, 2])
def test_connection_flags_work_at_every_level_and_beat_the_environment(bare_cli, tenant, monkeypatch, place):
    monkeypatch.setenv("SIGNALDB_API_KEY", "sk-stale")
    words = ["evals", "runs"]
    words[place:place] = ["--url", tenant.server.api_url, "--api-key", tenant.key, "--no-retry"]
    assert bare_cli(*words, "--tenant-id", tenant.id, "--json").json["runs"] == []
    assert bare_cli(*words, "--tenant-id", "other").code == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "Missing command"),
        ("evals rnus", "Did you mean 'runs'?"),
        ("evals runs --limit -1", "--limit"),
        ("evals runs --from yesterday", "'yesterday' is not a time"),
        ("evals runs --agent \udcff", "not valid UTF-8"),
        ("evals compare a b", "no run"),
        ("evals cases a --only some", "regressions"),
        ("trace xyz", "32 hex"),
        ("whoami --api-key=", "SIGNALDB_API_KEY"),
        ("whoami --api-key sk-unknown-to-it", "key"),
        ("whoami --url localhost:1", "not a server's URL"),
        ("whoami --dataset-id é", "dataset id"),
    ],
)
def test_a_mistake_is_one_line_and_exit_2(cli, words, cause):
    ended = cli(*words.split())
    assert (ended.code, ended.out, ended.err.count("\n")) == (2, "", 1)
    assert cause in ended.err


@pytest.mark.parametrize(
    ("failure", "code"), [(KeyError("x"), 2), (EOFError(), 2), (MemoryError(), 2), (KeyboardInterrupt(), 130)]
)
def test_an_unexpected_failure_is_never_exit_1_or_a_traceback(cli, monkeypatch, failure, code):
    def fail(_):
        raise failure

    monkeypatch.setattr(Client, "whoami", fail)
    ended = cli("whoami")
    assert (ended.code, "Traceback" in ended.err) == (code, False)


def test_a_closed_pipe_is_quiet_and_not_exit_1(tenant):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        ended = subprocess.run(
            [*COMMAND, "whoami"], env=os.environ | tenant.env, stdout=pipe, stderr=subprocess.PIPE
        )
    assert (ended.returncode, ended.stderr) == (2, b"")


def test_help_imports_nothing_heavy():
    script = "import sys, signaldb_cli.main as m; m.run(['evals', 'upload', '-h']); print(*sys.modules)"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "--fail-if" in printed
    assert not {"httpx", "numpy", "pyarrow", "rich", "scipy", "sqlalchemy"} & set(
        printed.splitlines()[-1].split()
    )


@pytest.fixture
def terminal(monkeypatch):
    """Lay the output out as for 80 columns."""
    monkeypatch.setattr(output, "width", lambda: 80)


def views(cli, tenant, text):
    for run_id, score in ((f"{text}1", 1), (f"{text}2", 0)):
        row = dict.fromkeys(("case_id", "name", "category", "label", "input", "output"), text)
        tenant.upload(
            run_id, [row | {"score": score, "explanation": f"{text} " * 5}], agent=text, version=text
        )
    return [
        ("runs",),
        ("agents",),
        ("evaluators",),
        ("compare", f"{text}1", f"{text}2"),
        ("cases", f"{text}2", "--baseline", f"{text}1"),
        ("case", f"{text}2", text, "--baseline", f"{text}1"),
    ]


@pytest.mark.lengthy
@pytest.mark.parametrize("width", [40, sys.maxsize])
def test_users_text_stays_text(cli, tenant, monkeypatch, width):
    monkeypatch.setattr(output, "width", lambda: width)
    for words in views(cli, tenant, NASTY):
        ended, as_json = cli("evals", *words), cli("evals", *words, "--json")
        assert "[bold]x[/]" in ended.words and ":smile:" in ended.words
        everything = ended.out + ended.err + as_json.out
        assert not re.search(r"[\x1b\x9b\u202e]|^\s*::|##\w*\[", everything, re.MULTILINE)
    assert as_json.json["case_id"] == NASTY


def test_a_long_id_is_never_cut_at_80_columns(cli, tenant, terminal):
    long_id = "tests/test_refunds.py::test_policy[" + "0123456789" * 8 + "]"
    for words in views(cli, tenant, long_id):
        assert long_id in cli("evals", *words).words, words


def test_runs_with_uuids_and_commits_fit_80_columns(cli, tenant, upload, terminal):
    rows = [{"case_id": f"c{n}", "name": "Correctness", "score": 1, "latency_ms": 900} for n in range(9)]
    ids = [upload(rows, "--json", version=digit * 40).json["run_id"] for digit in "ab"]
    for words in (("runs",), ("compare", *ids)):
        out = cli("evals", *words).out
        assert max(map(len, out.splitlines())) <= 80, out
        assert all(whole in out for whole in (*ids, "a" * 40, "b" * 40))


@given(st.text(st.sampled_from(":# [avso\n\r\t\x00\x1b\x85\xa0\u2028")))
def test_no_line_can_be_a_ci_command(text):
    line = output.harmless(text)
    assert len(line) == len(text) and len(line.splitlines()) <= 1
    assert not line.lstrip().startswith("::") and "##[" not in line and "##vso[" not in line


def test_rounding_never_hides_a_failure():
    assert [formatting.percent(share) for share in (0.9999, 1, 0.0001, 0, None)] == [
        "99.9%",
        "100.0%",
        "0.1%",
        "0.0%",
        "–",
    ]


def test_the_help_lists_every_command():
    from signaldb_cli.main import COMMANDS, root

    group = root()
    group.load()
    assert list(COMMANDS) == list(group.commands)
