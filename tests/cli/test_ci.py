"""The GitHub Action and the example pipelines. Their shell steps run for real, against a real server."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
import yaml

from support.programs import program
from support.scored import scores

ROOT = Path(__file__).parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
WORKFLOW = (ROOT / "examples/ci/github.yml").read_text()
SCRIPTS = sysconfig.get_path("scripts")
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
    misspelt = WORKFLOW.replace("baseline:", "basis:").replace("outputs.reports", "outputs.report")
    found = actionlint(tmp_path, misspelt).stdout
    assert 'input "basis" is not defined' in found and 'property "report" is not defined' in found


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
    """Runs the gate step as a runner would, and gives its exit code and outputs."""
    (tmp_path / "signaldb").mkdir()
    (tmp_path / "signaldb/bin").symlink_to(SCRIPTS)
    step = ACTION["runs"]["steps"][-1]

    def call(attempt=1, **given):
        inputs = {name: each.get("default", "") for name, each in ACTION["inputs"].items()} | {"version": "2"}
        inputs |= {name.replace("_", "-"): value for name, value in given.items()}
        variables = {
            name: inputs[re.search(r"inputs\.(\S+)", value)[1]] for name, value in step["env"].items()
        }
        runner = {
            "PATH": os.environ["PATH"],
            "RUNNER_TEMP": str(tmp_path),
            "GITHUB_OUTPUT": str(tmp_path / "outputs"),
            "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
            "GITHUB_JOB": "evals",
            "GITHUB_RUN_ID": "77",
            "GITHUB_RUN_ATTEMPT": str(attempt),
        }
        (tmp_path / "outputs").write_text("")
        ended = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]], env=runner | variables, cwd=tmp_path
        )
        outputs = (line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
        return ended.returncode, dict(outputs)

    return call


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


@pytest.mark.parametrize("given", [{}, {"results": "a.csv", "strict": "yes"}, {"run_id": "a\ndecision=pass"}])
def test_the_action_refuses_inputs_that_it_cannot_act_on(action, given):
    assert action(**given) == (2, {"decision": "error"})


@pytest.mark.slow
def test_the_gitlab_jobs_upload_a_baseline_and_block_a_worse_candidate(tenant, tmp_path):
    jobs = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())

    def job(name, number, rows):
        save(tmp_path / "results.jsonl", rows)
        runner = {"CI_PIPELINE_ID": "7", "CI_JOB_ID": str(number), "CI_COMMIT_SHA": "abc"}
        script = [f"RUN_ID={jobs['.evals']['variables']['RUN_ID']}", *jobs[name]["script"]]
        environment = tenant.env | runner | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
        return subprocess.run(["sh", "-ec", "\n".join(script)], env=environment, cwd=tmp_path).returncode

    assert job("eval-upload", 1, GOOD) == 0
    assert tenant.http.put("/evals/run/pin", params={"id": "triage-7-1"}).status_code == 200
    assert [job("eval-gate", 2, GOOD), job("eval-gate", 3, BAD)] == [0, 1]
    artifacts = jobs["eval-gate"]["artifacts"]
    assert all((tmp_path / name).exists() for name in (*artifacts["paths"], artifacts["reports"]["junit"]))
