"""`evals live`."""

import getpass
import io
import json
import sys

import pytest

from support import eval_sets
from support.mock_server import MockServer, Reply
from support.model_provider import KEY, usual


def keyed(seen):
    return usual(seen) if seen.headers["Authorization"] == f"Bearer {KEY}" else Reply(401, KEY.encode())


@pytest.fixture
def provider():
    with MockServer(keyed) as server:
        yield server


def test_a_file_or_a_stored_set_runs_with_the_environments_key(cli, tenant, provider, monkeypatch, tmp_path):
    monkeypatch.setenv("SIGNALDB_MODEL_KEY", KEY)
    flags = ["evals", "live", "--base-url", provider.url]
    assert cli(*flags, "--list-models").words == "Large\nsmall\ntext-embedding"
    assert "name a model with --model" in cli(*flags).err

    said = cli(*flags, "--model", "small").words
    assert "small passed 2 of 3 cases. 3,300 tokens, cost unknown." in said and 'lacks "42"' in said
    cases = [{"id": f"c{n}", "input": "?", "expected": {"must_contain": "Paris"}} for n in range(12)]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    eval_sets.create(tenant, cases)
    for source in (tmp_path / "cases.jsonl", "set:golden"):
        found = cli(*flags, source, "--model", "small", "--json").json
        assert (found["passed"], found["left_out"]) == (10, 2)
    assert tenant.get("/evals/runs")["runs"] == []


def test_at_a_terminal_the_key_and_the_model_are_asked_for(bare_cli, provider, monkeypatch):
    flags = ["evals", "live", "--base-url", provider.url, "--ask", "Capital?", "--expect", "Paris"]
    ended = bare_cli(*flags)
    assert ended.code == 2 and "set SIGNALDB_MODEL_KEY" in ended.err

    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO("9\n2\n"))
    terminal.isatty = lambda: True
    monkeypatch.setattr(getpass, "getpass", lambda prompt: KEY)
    ended = bare_cli(*flags)
    assert "small passed 1 of 1 case." in ended.words and KEY not in ended.out + ended.err


def test_a_providers_own_key_goes_only_where_that_provider_is_named(bare_cli, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    flags = ["evals", "live", "--base-url", provider.url, "--model", "small"]
    assert bare_cli(*flags).code == 2 and "Authorization" not in provider.seen[0].headers
    assert bare_cli(*flags, "--provider", "openai").code == 0
