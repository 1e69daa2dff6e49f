"""The GitHub Action and the example pipelines. Their shell steps run for real, against a real server."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from support.github import ACTION, ROOT, SCRIPTS, GitHub, Job
from support.programs import program
from support.scored import scores

WORKFLOW = (ROOT / "examples/ci/github.yml").read_text()
GITLAB = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())
GOOD, BAD = scores([1] * 20), scores([0] * 10 + [1] * 10)
RUN = {"agent": "triage", "set": "golden"}


def save(file, rows):
    file.write_text("\n".join(map(json.dumps, rows)))
    return file.name


def actionlint(folder, workflow):
    """With the action in the same repository, actionlint also checks its inputs and outputs."""
    (folder / ".git").mkdir(exist_ok=True)
    (folder / ".github/workflows").mkdir(parents=True, exist_ok=True)
    (folder / ".github/workflows/evals.yml").write_text(
        workflow.replace("your-org/signaldb-evals@main", "./")
    )
    shutil.copy(ROOT / "action.yml", folder)
    return subprocess.run([program("actionlint")], cwd=folder, capture_output=True, text=True)


def test_actionlint_accepts_the_example_workflow_and_would_notice_a_wrong_name(tmp_path):
    linted = actionlint(tmp_path, WORKFLOW)
    assert (linted.returncode, linted.stdout) == (0, "")
    misspelt = WORKFLOW.replace("baseline:", "basis:").replace(
        "- uses: your", "- id: gate\n        uses: your"
    )
    misspelt += "      - run: echo ${{ steps.gate.outputs.report }}\n"
    found = actionlint(tmp_path, misspelt).stdout
    assert 'input "basis" is not defined' in found and 'property "report" is not defined' in found


def test_actionlint_accepts_the_steps_in_the_manual(tmp_path):
    snippets = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(), re.DOTALL)
    jobs = {f"j{n}": {"runs-on": "ubuntu-latest", "steps": yaml.safe_load(s)} for n, s in enumerate(snippets)}
    linted = actionlint(tmp_path, yaml.dump({"on": "pull_request", "jobs": jobs}))
    assert (len(jobs), linted.returncode, linted.stdout) == (3, 0, "")


def test_actionlint_accepts_the_actions_own_steps(tmp_path):
    # It reads steps only in workflows, so they are put into one with the same inputs.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    linted = actionlint(
        tmp_path, yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}})
    )
    assert (linted.returncode, linted.stdout) == (0, "")
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


@pytest.fixture
def action(tmp_path):
    """Runs the action on a push, and gives its exit code and outputs."""

    def call(attempt=1, **given):
        used = Job(tmp_path, github, event={}, GITHUB_RUN_ATTEMPT=str(attempt))(**given)
        (tmp_path / "summary").write_text(used.summary)
        return used.code, used.outputs

    with GitHub() as github:
        yield call


@pytest.mark.lengthy
def test_the_action_uploads_and_gates_and_each_attempt_is_a_run_of_its_own(action, tenant, tmp_path):
    server = {"url": tenant.server.api_url, "api_key": tenant.key, **RUN}
    code, outputs = action(results=save(tmp_path / "a.jsonl", GOOD), baseline="", **server)
    assert (code, outputs["decision"], outputs["run-id"]) == (0, "none", "triage-golden-evals-77-1")
    results = save(tmp_path / "-my $(results).jsonl", BAD)
    code, outputs = action(attempt=2, results=results, baseline="@previous", **server)
    assert (code, outputs["decision"], outputs["run-id"]) == (1, "fail", "triage-golden-evals-77-2")
    assert sorted(file.name for file in Path(outputs["reports"]).iterdir()) == [
        "gate.json",
        "gate.md",
        "gate.xml",
    ]
    assert "Eval gate: fail" in (tmp_path / "summary").read_text()


@pytest.mark.slow
def test_the_action_gates_two_files_and_may_let_an_inconclusive_gate_through(action, tmp_path):
    files = {"baseline": save(tmp_path / "a.jsonl", GOOD[:3]), "results": save(tmp_path / "b.jsonl", BAD[:3])}
    for given, expected in (
        ({}, (3, "inconclusive")),
        ({"allow_inconclusive": "true"}, (0, "inconclusive")),
        ({"allow_inconclusive": "true", "strict": "true"}, (1, "fail")),
        ({"policy": "none.toml"}, (2, "error")),
    ):
        code, outputs = action(**files, **given)
        assert (code, outputs["decision"]) == expected


@pytest.mark.slow
def test_the_action_gates_a_run_that_is_already_stored(action, tenant):
    for run_id in ("old", "new"):
        tenant.upload(run_id, GOOD)
    given = {
        "url": tenant.server.api_url,
        "api_key": tenant.key,
        "baseline": "old",
        "run_id": "new",
        "wait": "0",
    }
    assert [action(**given, expect_cases=cases)[1]["decision"] for cases in ("20", "21")] == ["pass", "error"]


@pytest.mark.slow
def test_the_action_moves_the_pin_on_a_pass_under_the_stored_policy(action, tenant, tmp_path):
    tenant.upload("first", GOOD)
    tenant.http.put("/evals/run/pin", params={"id": "first"}).raise_for_status()
    tenant.http.put(
        "/evals/policy", params={"agent": "triage"}, json={"max_regressions": 0}
    ).raise_for_status()
    given = {"url": tenant.server.api_url, "api_key": tenant.key, "pin_if_pass": "true", **RUN}
    for run_id, rows, code, pinned in (
        ("worse", scores([0] + [1] * 19), 1, "first"),
        ("good", GOOD, 0, "good"),
    ):
        assert action(results=save(tmp_path / "a.jsonl", rows), run_id=run_id, **given)[0] == code
        assert tenant.get("/evals/run", id="@pinned")["run_id"] == pinned


@pytest.mark.parametrize("given", [{}, {"results": "a.csv", "strict": "yes"}, {"run_id": "a\ndecision=pass"}])
def test_the_action_refuses_inputs_that_it_cannot_act_on(action, given):
    assert action(**given, api_key="key") == (2, {"decision": "error", "run-id": "", "reports": ""})


@pytest.mark.lengthy
def test_an_upload_with_no_baseline_leaves_no_comment(tenant, tmp_path):
    given = {"url": tenant.server.api_url, "api_key": tenant.key, "baseline": "", **RUN}
    with GitHub() as github:
        used = Job(tmp_path, github)(results=save(tmp_path / "a.jsonl", GOOD), **given)
    assert (used.outputs["decision"], github.requests) == ("none", 0)


@pytest.fixture
def gitlab(tmp_path):
    """Runs a job's lines, with this environment's CLI in place of an install."""
    (tmp_path / ".signaldb").mkdir()
    (tmp_path / ".signaldb/bin").symlink_to(SCRIPTS)

    def job(name, number, variables, harness):
        (tmp_path / "run-evals").write_text(f"#!/bin/sh\n{harness}\n")
        (tmp_path / "run-evals").chmod(0o755)
        before = [line for line in GITLAB[".evals"]["before_script"] if ".signaldb" not in line]
        script = [f"RUN_ID={GITLAB['.evals']['variables']['RUN_ID']}", *before, *GITLAB[name]["script"]]
        runner = {"CI_PIPELINE_ID": "7", "CI_JOB_ID": str(number), "CI_COMMIT_SHA": "abc"}
        environment = variables | runner | {"PATH": os.environ["PATH"]}
        command = ["sh", "-ec", "\n".join(script)]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    return job


@pytest.mark.slow
def test_the_gitlab_jobs_upload_a_baseline_and_block_a_worse_candidate(gitlab, tenant, tmp_path):
    def job(name, number, rows):
        return gitlab(name, number, tenant.env, f'cp {save(tmp_path / "rows", rows)} "$2"').returncode

    assert job("eval-upload", 1, GOOD) == 0
    assert tenant.http.put("/evals/run/pin", params={"id": "triage-7-1"}).status_code == 200
    assert [job("eval-gate", 2, GOOD), job("eval-gate", 3, BAD)] == [0, 1]
    artifacts = GITLAB["eval-gate"]["artifacts"]
    assert all((tmp_path / name).exists() for name in (*artifacts["paths"], artifacts["reports"]["junit"]))


def test_a_gitlab_job_says_what_a_fork_lacks_and_never_takes_a_crash_for_an_inconclusive_gate(gitlab):
    fork = gitlab("eval-gate", 1, {}, "exit 0")
    assert fork.returncode == 2 and "fork's pipeline" in fork.stderr
    variables = {"SIGNALDB_URL": "http://127.0.0.1:1", "SIGNALDB_API_KEY": "key"}
    assert gitlab("eval-gate", 2, variables, "exit 3").returncode == 2
