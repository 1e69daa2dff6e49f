"""The recipes of docs/harness-files.md, run with the real harnesses, from first command to gate."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.harness_runs import assert_passes_on_any_machine

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "harness-files.md"


@pytest.fixture
def engine():
    return "duckdb"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    home = tmp_path_factory.mktemp("harnesses")
    subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
    install = [home / "venv/bin/pip", "install", "--quiet", "--no-compile", "inspect-ai", "pydantic-evals"]
    installed = subprocess.run(install, capture_output=True, text=True)
    assert installed.returncode == 0, installed.stderr
    # The harnesses' Python comes first, and signaldb-cli from ours.
    path = os.pathsep.join([str(home / "venv/bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"PATH": path, "HOME": str(home), "LANG": "C.UTF-8"}


@pytest.mark.parametrize("harness", ["Inspect", "Pydantic Evals"])
def test_a_recipe_blocks_the_worse_candidate_and_passes_the_better(harness, environment, tenant, tmp_path):
    section = PAGE.read_text(encoding="utf-8").split(f"\n## {harness}\n")[1]
    program, commands = re.findall(r"```(?:python|sh)\n(.*?)```", section, re.DOTALL)[:2]
    (tmp_path / program.split()[1]).write_text(program)

    def run(command):
        return subprocess.run(
            command, shell=True, cwd=tmp_path, env=environment | tenant.env, capture_output=True, text=True
        )

    *evaluations, gate = commands.splitlines()
    for command in evaluations:
        ended = run(command)
        assert ended.returncode == 0, ended.stdout + ended.stderr
    blocked = run(gate)
    assert blocked.returncode == 1, blocked.stdout + blocked.stderr
    assert "20 cases regressed" in blocked.stdout
    *command, baseline, candidate = gate.split()
    assert_passes_on_any_machine(run(" ".join([*command, candidate, baseline, "--json"])))

    # The same on a server, with agent, version and set as the files say them.
    stored = run(f"signaldb-cli evals upload {baseline}")
    assert stored.returncode == 0, stored.stderr
    blocked = run(f"signaldb-cli evals upload {candidate} --compare-to @previous --gate")
    assert blocked.returncode == 1, blocked.stdout + blocked.stderr
    runs = tenant.get("/evals/runs")["runs"]
    assert [(each["agent"], each["cases"], each["pass_rate"]) for each in runs] == [
        ("triage", 20, 0),
        ("triage", 20, 1),
    ]
