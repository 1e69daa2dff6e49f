"""The terminal and the pull request comment open with what changed."""

import shlex

from support.planted import PROMPT, put_pair


def test_the_cause_comes_first_and_opens_its_cases(cli, tenant, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "of-this-very-job")
    key = "sk-proj-" + "a1B2" * 12
    put_pair(tenant, prompt=f"{PROMPT} Use {key} or of-this-very-job <img src=x> @all `x`.\x1b[2J")
    terminal = cli("evals", "compare", "old", "new").words
    cli("evals", "gate", "old", "new", "--markdown", tmp_path / "gate.md")
    markdown = (tmp_path / "gate.md").read_text()
    for text, figures in ((terminal, "Regressed cases"), (markdown, "### Reasons")):
        assert text.index("regressions no longer call `check_policy`") < text.index(figures)
        assert "System prompt: changed" in text and "[REDACTED" in text
        assert not any(secret in text for secret in (key, "of-this-very-job", "\x1b"))
    [added] = [line for line in markdown.splitlines() if "<img" in line]
    assert added.startswith("  - `` + Use ") and added.endswith(" ``")
    assert "&cause=tool_dropped-" in markdown
    [command] = [line for line in terminal.splitlines() if "--cause" in line]
    listed = cli(*shlex.split(command.partition("signaldb-cli")[2]), "--json").json
    assert f"{listed['total_cases']} of " in terminal and listed["total_cases"] >= 10


def test_it_says_when_there_is_no_cause(bare_cli, tmp_path):
    for name, score in (("old", 1), ("new", 0)):
        (tmp_path / f"{name}.csv").write_text(f"case_id,name,score\na,Tone,{score}\nb,Tone,1\n")
    assert (
        "No cause stands out"
        in bare_cli("evals", "compare", tmp_path / "old.csv", tmp_path / "new.csv").words
    )
