"""Stored policies, recorded decisions, `@merge-base` and `--pin-if-pass`, from the command line."""

import json
import subprocess
from pathlib import Path

import pytest

from support.scored import case, scores

GOOD, ONE_WORSE = scores([1] * 40), scores([0] + [1] * 39)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    for name in ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME"):
        monkeypatch.delenv(name, raising=False)


def git(*arguments):
    who = ["-c", "user.name=T", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", *who, *arguments], capture_output=True, text=True, check=True
    ).stdout.strip()


def commit(message):
    git("commit", "--allow-empty", "-m", message)
    return git("rev-parse", "HEAD")


def said(ended):
    return " ".join((ended.out + ended.err).split())


def pinned(tenant):
    return [run["run_id"] for run in tenant.get("/evals/runs")["runs"] if run["pinned"]]


def test_a_stored_policy_decides_for_stored_runs_and_for_a_file_beside_one(cli, tenant):
    tenant.upload("old", GOOD)
    tenant.upload("new", ONE_WORSE)
    Path("new.jsonl").write_text("\n".join(map(json.dumps, ONE_WORSE)))
    Path("policy.toml").write_text(f'must_pass = ["{case(0)}"]')
    Path("lax.json").write_text("{}")
    assert cli("evals", "policy", "set", "triage", "policy.toml").code == 0
    assert cli("evals", "policy", "get", "triage").json == {"must_pass": [case(0)]}
    for candidate in ("new", "new.jsonl"):
        ended = cli("evals", "gate", "old", candidate, "--markdown", "gate.md")
        assert ended.code == 1 and "under the stored policy of triage" in said(ended)
        assert "under the stored policy of triage" in Path("gate.md").read_text()
        assert cli("evals", "gate", "old", candidate, "--policy", "lax.json", "--no-record").code == 0
    assert said(cli("evals", "decisions", "new")).count("against old, under") == 1
    assert " fail " in cli("evals", "runs").words
    assert cli("evals", "policy", "delete", "triage", "--yes").code == 0
    assert (cli("evals", "gate", "old", "new").code, cli("evals", "policy", "get", "triage").code) == (0, 2)


@pytest.mark.lengthy
def test_the_pin_moves_only_on_a_pass_and_only_forward(cli, upload, tenant):
    tenant.upload("first", GOOD)
    cli("evals", "pin", "first")
    flags = ("--compare-to", "@pinned", "--gate", "--pin-if-pass")
    assert upload(ONE_WORSE, "--run-id", "worse", *flags, "--strict").code == 1
    assert upload(ONE_WORSE, "--run-id", "held", *flags, "--fail-if", "Correctness.mean < 1").code == 1
    assert (pinned(tenant), tenant.get("/evals/run", id="held")["decision"]) == (["first"], "fail")
    assert "Pinned good." in said(upload(GOOD, "--run-id", "good", *flags))
    late = cli("evals", "gate", "first", "worse", "--pin-if-pass")
    assert (late.code, "a newer run is pinned" in said(late), pinned(tenant)) == (0, True, ["good"])


@pytest.mark.lengthy
def test_the_merge_base_is_the_run_of_the_commit_that_the_branch_left(cli, tenant, monkeypatch):
    def gate(baseline="@merge-base", candidate="new"):
        return cli("evals", "gate", baseline, candidate, "--json", "--no-record")

    tenant.upload("new", GOOD, version="dev")
    assert "not a git repository" in said(gate())
    git("init", "-b", "main")
    first, base = commit("first"), commit("base")
    git("branch", "change")
    tenant.upload("tip", GOOD, version=commit("later"))
    assert "the candidate's own commit" in said(gate(candidate="tip"))
    git("switch", "change")
    commit("change")
    assert "store a run for each commit" in said(gate())
    tenant.upload("ancestor", GOOD, version=first)
    tenant.upload("some", [row | {"case_subset": "--tag a"} for row in GOOD], version=base)
    tenant.upload("others", GOOD, version=base, agent="other")
    ended = gate()
    assert ended.code == 2 and "The nearest is 'ancestor', 1 commit before" in said(ended)
    tenant.upload("base", GOOD, version=base[:8])
    assert gate().json["comparison"]["baseline"]["run_id"] == "base"

    git("branch", "release", first)
    monkeypatch.setenv("GITHUB_BASE_REF", "release")
    found = [
        gate(name).json["comparison"]["baseline"]["run_id"] for name in ("@merge-base", "@merge-base:main")
    ]
    assert found == ["ancestor", "base"] and "git fetch origin gone" in said(gate("@merge-base:gone"))
    git("clone", "--depth", "1", Path.cwd().as_uri(), "shallow")
    monkeypatch.chdir("shallow")
    assert "this clone is shallow" in said(gate())
