"""The real DeepEval on an untidy suite."""

import json

import pytest

from support.files import read, rows_of
from support.harness_installs import python_with, run, scenario
from support.harness_runs import STRICT, gate, outcomes

pytestmark = pytest.mark.slow

OFFLINE = {
    "DEEPEVAL_TELEMETRY_OPT_OUT": "1",
    "DEEPEVAL_UPDATE_WARNING_OPT_IN": "0",
    "DEEPEVAL_DISABLE_DOTENV": "1",
    "DEEPEVAL_NO_INSPECT_PROMPT": "1",
    "ERROR_REPORTING": "0",
}


def test_our_failed_cases_are_deepevals(tmp_path):
    python, files = python_with("deepeval==4.3.1") / "python", []
    for version in ("baseline", "candidate"):
        folder = tmp_path / version
        run(python, "support.py", **scenario("deepeval", folder)(version, **OFFLINE))
        file = read((folder / ".deepeval/.latest_test_run.json").read_bytes())
        [saved] = (folder / "runs").glob("test_run_*.json")
        assert rows_of(read(saved.read_bytes())) == rows_of(file)

        theirs = json.loads((folder / "theirs.json").read_bytes())
        inputs = {row["case_id"]: row["input"] for row in rows_of(file) if "input" in row}
        ours = {inputs[case]: outcome for case, outcome in outcomes(file.results).items()}
        assert {question: outcome == "pass" for question, outcome in ours.items()} == {
            question.strip(): passed for question, passed in theirs.items()
        }
        files.append(file)

    assert sorted(ours.values()) == ["error", "fail", "fail", "fail", "pass", "pass", "pass"]
    assert ours["Unjudged?"] == "error"
    assert {row["name"]: row["direction"] for row in rows_of(file)} == {
        "Toxicity": "higher",
        "Exact Match": "higher",
        "Length": "lower",
        "Exact Match (flaky)": "neutral",
    }
    answer = gate(*files, STRICT)
    regressed = {inputs[each.case_id] for each in answer.comparison.regressions}
    assert (answer.decision, regressed) == (
        "fail",
        {question for question in ours if ours[question] == "fail"},
    )
