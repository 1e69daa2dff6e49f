"""The GitHub Action's comment, on forks too, and its Python on self-hosted runners."""

import sys
from functools import partial
from pathlib import Path

import pytest

from support.github import BOT, REPOSITORY, ROOT, GitHub, Job, pull_request
from support.mock_server import HANG_UP, MockServer, Reply

RUN = {"agent": "triage", "set": "golden"}
FORK = pull_request(repository="visitor/agents")
PASSES = {"baseline": "old.csv", "results": "good.csv", **RUN}
FAILS = PASSES | {"results": "bad.csv"}
REFUSED = PASSES | {"strict": "maybe"}  # It ends before the CLI starts, which keeps tests quick.


@pytest.fixture
def github():
    with GitHub() as started:
        yield started


@pytest.fixture
def job(tmp_path, github):
    for name, failures in (("old.csv", 0), ("good.csv", 0), ("bad.csv", 10)):
        rows = (f"case-{n},correct,{int(n >= failures)}\n" for n in range(20))
        (tmp_path / name).write_text("case_id,name,score\n" + "".join(rows))
    return partial(Job, tmp_path, github)


@pytest.mark.lengthy
def test_each_push_rewrites_one_comment_and_an_error_replaces_a_pass(job, github):
    for commit, given, code, decision in (
        ("a1", FAILS, 1, "fail"),
        ("b2", PASSES, 0, "pass"),
        ("c3", REFUSED, 2, "error"),
    ):
        github.head = commit
        assert job(event=pull_request(commit))(**given).code == code
        (body,) = github.bodies
        assert f"Eval gate: {decision}" in body and f"commit {commit}" in body


def test_no_other_comment_is_edited_however_like_its_own_and_however_many(job, github):
    job()(**REFUSED)
    own = github.comments.pop()["body"]
    github.add("alice", own)
    github.add(BOT, f"All checks:\n{own}")
    github.add(BOT, f"{own}\nCoverage: 91%")
    for number in range(230):
        github.add(BOT, f"Preview {number} is ready")
    job()(**REFUSED)
    github.add(BOT, "Coverage: 92%")
    before = github.bodies
    assert len(before) == 235
    job(GITHUB_RUN_ID="78")(**REFUSED)
    assert github.bodies == [*before[:233], own.replace("runs/77", "runs/78"), before[234]]


@pytest.mark.lengthy
def test_each_workflow_job_agent_set_and_matrix_entry_has_a_comment_of_its_own(job, github):
    nightly = f"{REPOSITORY}/.github/workflows/nightly.yml@refs/pull/5/merge"
    for _ in range(2):
        for differs in ({}, {"agent": "billing"}, {"set": "hard"}, {"comment_key": '{\n"model": "small"\n}'}):
            job()(**REFUSED | differs)
        job(GITHUB_JOB="other")(**REFUSED)
        job(GITHUB_WORKFLOW_REF=nightly)(**REFUSED)
        assert len(github.comments) == 6


def test_a_jobs_second_gate_does_not_hide_its_first(job, github):
    for _ in range(2):
        action = job()
        action(**REFUSED)
        action(**RUN)
        first, second = github.bodies
        assert "true or false" in first and "Give results" in second


def test_a_slow_run_of_an_older_commit_leaves_the_comment_alone(job, github):
    job()(**REFUSED)
    before = github.bodies
    assert "newer commit" in job(event=pull_request("older"))(**REFUSED).log
    assert github.bodies == before


@pytest.mark.lengthy
def test_a_workflow_that_posts_the_report_over_the_last_comment_still_has_one(job, github):
    for _ in range(2):
        reports = job()(**PASSES).outputs["reports"]
        github.comments[-1]["body"] = Path(reports, "gate.md").read_text().replace("\n", "\r\n")
    assert len(github.comments) == 1


def test_github_is_not_asked_outside_a_pull_request_or_with_comments_off(job, github):
    for used in (job(event={"ref": "refs/heads/main"})(**REFUSED), job()(**REFUSED, comment="false")):
        assert "No comment" not in used.log
    assert github.requests == 0


@pytest.mark.parametrize("url", ["", "http://127.0.0.1:1"])
@pytest.mark.parametrize(
    "given", [{"results": "good.csv"}, {"results": "good.csv", "baseline": ""}, {"run_id": "sent"}]
)
def test_a_fork_without_its_secret_is_an_error_that_says_why(given, url, job, github):
    github.writable = False
    used = job(event=FORK)(**given, url=url, allow_inconclusive="true")
    assert (used.code, used.outputs["decision"]) == (2, "error")
    assert "::error::Nothing was gated" in used.log and "from forks" in used.summary


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("event", "given", "code", "said"),
    [
        (FORK, FAILS, 1, "::notice::No comment: a pull request from a fork"),
        (pull_request(repository=None), REFUSED, 2, "::notice::No comment: a pull request from a fork"),
        (pull_request(), PASSES, 0, "::warning::No comment: the token may not write one"),
    ],
)
def test_a_read_only_token_leaves_the_result_and_the_summary(event, given, code, said, job, github):
    github.writable = False
    used = job(event=event)(**given)
    assert (used.code, github.comments) == (code, [])
    assert said in used.log and used.summary.count("Eval gate:") == 1


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(502), "GitHub answered 502"),
        (HANG_UP, "no usable answer"),
        (Reply(200, b"<html>"), "no usable answer"),
        (Reply(200, {"errors": [{"type": "RATE_LIMITED", "message": "Too\nmany"}]}), "GitHub said: Too many"),
        (Reply(200, {"data": None}), "this step's log says why"),
    ],
)
def test_a_comment_that_fails_is_a_warning_and_the_gate_still_passes(reply, cause, job):
    with MockServer(reply) as broken:
        action = job(GITHUB_GRAPHQL_URL=broken.url)
        programs = action.temp / "signaldb/bin"
        programs.unlink()
        script(programs / "signaldb-cli", "exit 0")
        used = action(**PASSES)
    assert (used.code, used.outputs["decision"]) == (0, "pass")
    assert "::warning::No comment" in used.log and cause in used.log


def script(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/bash\n{text}\n")
    file.chmod(0o755)
    return file


def relocated_python(tools, pip):
    """Like setup-python's outside a hosted runner: neither it nor its venv starts without its libraries."""
    needs = f'[[ $LD_LIBRARY_PATH == "{tools}/lib:/the/jobs/own" ]] || exit 127'
    script(tools / "venv/bin/pip", f"{needs}\n{pip}")
    script(tools / "venv/bin/signaldb-cli", needs)
    venv = f'if [[ $* == *"-m venv"* ]]; then exec cp -r "{tools}/venv" "${{@: -1}}"; fi'
    return script(tools / "bin/python", f'{needs}\n{venv}\nexec "{sys.executable}" "$@"')


@pytest.mark.parametrize(("pip", "code", "decision"), [("exit 0", 0, "pass"), ("exit 1", 1, "error")])
def test_every_step_finds_pythons_libraries_and_a_failed_install_is_reported(
    pip, code, decision, job, github, tmp_path
):
    python = relocated_python(tmp_path / "my tools/x64", pip)
    used = job(python=python, installs=True, LD_LIBRARY_PATH="/the/jobs/own")(**PASSES)
    assert (used.code, used.outputs["decision"], len(github.comments)) == (code, decision, 1)


def test_the_runners_own_python_takes_the_place_of_setup_pythons(job, github):
    job(python="/no/such/bin/python")(**REFUSED, python=sys.executable)
    assert len(github.comments) == 1


def test_the_action_changes_nothing_for_the_jobs_later_steps():
    source = (ROOT / "action.yml").read_text() + (ROOT / "action/python.sh").read_text()
    assert (
        "update-environment: false" in source and "GITHUB_ENV" not in source and "GITHUB_PATH" not in source
    )
