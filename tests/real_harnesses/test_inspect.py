"""The real Inspect on an untidy task, under its epoch reducers."""

import json

import pytest

from support.files import read, scored
from support.harness_installs import python_with, run, scenario
from support.harness_runs import outcomes

pytestmark = pytest.mark.slow

GRADES = {"C": 1, "P": 0.5, "I": 0}
BUILT_IN = "at_least_2,mean,max,min,median,mode,pass_at_2,pass_k_2"


@pytest.mark.parametrize(("reducers", "format"), [("mean", "eval"), ("lenient", "eval"), (BUILT_IN, "json")])
def test_our_failed_cases_are_inspects(tmp_path, reducers, format):
    options = scenario("inspect", tmp_path)
    run(python_with("inspect-ai==0.3.298") / "python", "triage.py", reducers, format, **options("candidate"))
    log, file = (
        json.loads((tmp_path / "theirs.json").read_bytes()),
        read((tmp_path / f"run.{format}").read_bytes()),
    )
    reductions = log.pop("reductions")
    assert len(reductions) == len(reducers.split(","))
    # Without them in the log, the built-in reducers are worked out to the same scores.
    for ours in map(scored, [file] if reducers == "lenient" else [file, read(log)]):
        for position, reduction in enumerate(reductions):
            name = f"graded/{reduction['reducer']}" if position else "graded"
            theirs = {
                each["sample_id"]: GRADES.get(each["value"], each["value"]) for each in reduction["samples"]
            }
            assert {case: ours.case_row(case).cells[name].mean for case in theirs} == pytest.approx(theirs)
            verdicts = {case: ours.case_row(case).cells[name].verdict for case in theirs}
            assert {case: verdicts[case] for case in theirs if theirs[case] in (0, 1)} == {
                case: "pass" if value else "fail" for case, value in theirs.items() if value in (0, 1)
            }
    found = outcomes(file.results)
    errored = {sample["id"] for sample in log["samples"] if sample.get("error")}
    assert {case: found[case] for case in errored} == {"crashes": "crash", "unjudged": "error"}
    assert scored(file).figures().tokens == 115  # With the cached ones, and without the judge's.

    edited = read((tmp_path / f"edited.{format}").read_bytes())
    assert (file.version, edited.version) == ("typo", "2")
    assert outcomes(edited.results) == found | {"always": "error"}
