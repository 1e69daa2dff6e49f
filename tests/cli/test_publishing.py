"""Nothing that a check prints or reports holds a secret."""

import json
from pathlib import Path

import pytest

from support.scored import case, scores

KEY = "sk-proj-" + "Zq7xT2mK9vB4" * 4
ADDRESS = "ana.lopez@example.com"
OWN = "correct-horse-battery"
REPORTS = ("--markdown", "gate.md", "--junit", "gate.xml", "--json-report", "gate.json")
SAID = f"401 for {KEY}, sent by {ADDRESS} with {OWN}"


@pytest.fixture(autouse=True)
def folder(bare_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.setenv("VENDOR_TOKEN", OWN)
    write("old.jsonl", scores([1] * 20))


def write(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return rows


def candidate(said):
    crashes = [{"case_id": case(n), "task_error": said} for n in range(3)]
    errors = scores([said] * 3, first=3)
    return write(
        "new.jsonl", crashes + errors + scores([0] * 14, first=6, explanation=said, category=ADDRESS)
    )


def published(ended):
    files = [Path(name) for name in (*REPORTS[1::2], "summary.md")]
    texts = [ended.out, ended.err, *(file.read_text() for file in files if file.exists())]
    # Markdown has escapes and word joiners inside an address.
    return "".join(texts).replace("&#8288;", "").replace("\\", "")


def leaks(text):
    return [part for part in (KEY[8:14], "lopez", OWN[:10]) if part in text]


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_gate_on_files_publishes_no_secret(bare_cli, flags):
    candidate(SAID)
    ended = bare_cli("evals", "gate", "old.jsonl", "new.jsonl", *REPORTS, *flags)
    assert (ended.code, leaks(published(ended))) == (1, [])
    assert "REDACTED:email" in Path("gate.md").read_text().replace("&#8288;", "")


def test_nor_do_checks_on_stored_runs_but_a_case_shows_its_text(cli, tenant, upload):
    tenant.upload("old", scores([1] * 20))
    assert not leaks(
        published(upload(candidate(SAID), "--run-id", "new", "--compare-to", "old", "--gate", *REPORTS))
    )
    for command in ("gate", "compare"):
        assert not leaks(published(cli("evals", command, "old", "new")))
    assert ADDRESS in cli("evals", "case", "new", case(6)).out


@pytest.mark.parametrize("limit", [80, 200, 300, 500])
@pytest.mark.parametrize("secret", [KEY, ADDRESS, OWN])
def test_shortening_a_text_leaves_no_part_of_a_secret(bare_cli, limit, secret):
    candidate(("word " * limit)[: limit - 17] + f" {secret} and more")
    assert not leaks(published(bare_cli("evals", "gate", "old.jsonl", "new.jsonl", *REPORTS)))


def test_a_refused_file_does_not_quote_a_secret(bare_cli):
    write("new.jsonl", [{"case_id": "a", "name": "Q", "score": KEY}])
    ended = bare_cli("evals", "gate", "old.jsonl", "new.jsonl", *REPORTS)
    assert (ended.code, leaks(published(ended))) == (2, [])
