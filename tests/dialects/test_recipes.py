"""The recipes of docs/harness-otlp.md, run with the real harnesses against a real server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.dialects import runs, waiting
from support.harness_runs import assert_passes_on_any_machine

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "harness-otlp.md"
PACKAGES = ["pydantic-evals", "logfire", "strands-agents-evals"]


@pytest.fixture(scope="module")
def harnesses(tmp_path_factory):
    home = tmp_path_factory.mktemp("harnesses")
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    subprocess.run([home / "bin/pip", "install", "--quiet", "--no-compile", *PACKAGES], check=True)
    return home


def blocks(text):
    return re.findall(r"```(?:python|sh)\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize("harness", ["Pydantic Evals", "Strands Evals"])
def test_a_recipe_blocks_the_worse_version_and_passes_the_better(harness, harnesses, tenant, tmp_path):
    page = PAGE.read_text(encoding="utf-8")
    setup = blocks(page)[0].replace("http://localhost:4318", tenant.server.otlp_http_url)
    program, commands = blocks(page.split(f"\n## {harness}\n")[1])[:2]
    (tmp_path / program.split()[1]).write_text(program)
    path = os.pathsep.join([str(harnesses / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = tenant.env | {"PATH": path, "HOME": str(tmp_path), "LANG": "C.UTF-8"}

    def run(command):
        return subprocess.run(
            setup + command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    *evaluations, gate = commands.splitlines()
    for command in evaluations:
        ended = run(command)
        assert ended.returncode == 0, ended.stdout + ended.stderr
    blocked = run(gate)
    assert blocked.returncode == 1, blocked.stdout + blocked.stderr
    assert "20 cases regressed" in blocked.stdout
    words = gate.split()
    words[3:5] = words[4], words[3]
    assert_passes_on_any_machine(run(" ".join([*words, "--json"])))
    stored = {(each["agent"], each["version"], each["results"]) for each in runs(tenant).values()}
    assert (stored, waiting(tenant)) == ({("triage", "1", 20), ("triage", "2", 20)}, 0)
