"""What a harness's run comes to here: case by case, and through the gate."""

import json
from pathlib import Path

import pytest

from signaldb_core.gate.policy import read_policy
from signaldb_core.models.gate import Policy
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.scored_run import ScoredRun
from support.files import read
from support.scored import gate_files

FAULTS = Path(__file__).parents[1] / "samples" / "faults"
PUBLIC = Path(__file__).parents[3] / "shared" / "samples" / "public" / "harness-files"
STRICT = Policy(max_regressions=0)


def fault(name):
    return read((FAULTS / name).read_bytes())


def policy(name):
    return read_policy((FAULTS / name).read_bytes())


def public(name):
    if not (PUBLIC / name).exists():
        pytest.skip("other teams' files are not beside this checkout")
    return (PUBLIC / name).read_bytes()


def gate(baseline, candidate, policy=None):
    return gate_files(
        RunData.of_file("baseline", baseline.results), RunData.of_file("candidate", candidate.results), policy
    )


def gate_pair(pattern, policy=None):
    """Gates the two samples whose names have `base` and `cand` in place of the star."""
    return gate(fault(pattern.replace("*", "base")), fault(pattern.replace("*", "cand")), policy)


def assert_passes_on_any_machine(ended):
    """Of a finished `evals gate --json`. A busy machine slows a real harness, and may trip that one limit."""
    assert ended.returncode in (0, 1, 3), ended.stdout + ended.stderr
    tripped = {reason["gate"] for reason in json.loads(ended.stdout)["reasons"]}
    assert tripped == (set() if ended.returncode == 0 else {"max_p95_latency_increase_pct"}), ended.stdout


def outcomes(results):
    """For each case: `crash`, else `fail`, else `error` if an evaluator had one, else `pass`."""
    run = ScoredRun.alone(results)
    found = {}
    for row in map(run.case_row, run.case_ids()):
        errored = row.verdict != "fail" and any(cell.errors for cell in row.cells.values())
        found[row.case_id] = "crash" if row.task_error else "error" if errored else row.verdict
    return found
