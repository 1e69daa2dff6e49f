"""The real pytest and Node test runner on untidy suites."""

import json
import re

import pytest

from support.files import read, refused, scored
from support.harness_installs import nodes, python_with, run, scenario
from support.harness_runs import STRICT, gate, outcomes

pytestmark = pytest.mark.slow


def test_our_failed_cases_are_pytests(tmp_path):
    programs = python_with("pytest==9.2.0", "pytest-rerunfailures==16.7")
    options, files = scenario("pytest", tmp_path), []
    for version, code in (("baseline", 0), ("candidate", 1)):
        flags = ["-p", "record", "--junitxml=report.xml", "chat.py"]
        run(programs / "python", "-m", "pytest", *flags, codes=(code,), **options(version))
        files.append(read((tmp_path / "report.xml").read_bytes()))

    def case_id(node_id):
        *classes, name = node_id.encode().decode("unicode_escape").split("::")[1:]
        return f"{'.'.join(['chat', *classes])}::{name}"

    recorded = json.loads((tmp_path / "theirs.json").read_bytes())
    theirs = {outcome: set(map(case_id, tests)) for outcome, tests in recorded.items()}
    ours = outcomes(files[1].results)
    assert {case for case in ours if ours[case] != "pass"} == theirs["failed"] | theirs["error"]
    assert {case for case in ours if ours[case] == "pass"} == theirs["passed"] - theirs["error"]
    assert [case for case in ours if ours[case] == "error"] == ["chat::test_judge_in_a_fixture"]
    assert (
        theirs["rerun"] & theirs["passed"] <= set(scored(files[1]).case_ids("flaky")) == {"chat::test_flaky"}
    )
    assert set(outcomes(files[0].results).values()) == {"pass"}
    assert gate(*files).decision == "fail"


def node_report(node, options, folder, version, name):
    """The XML, and Node's own summary."""
    reporters = ["--test-reporter=junit", "--test-reporter-destination=report.xml"]
    reporters += ["--test-reporter=tap", "--test-reporter-destination=stdout"]
    ended = run(node, "--test", *reporters, name, codes=(int(version == "candidate"),), **options(version))
    return (folder / "report.xml").read_bytes(), ended.stdout


def test_our_failed_cases_are_nodes(tmp_path):
    options = scenario("node", tmp_path)
    for node in nodes().values():
        before, _ = node_report(node, options, tmp_path, "baseline", "chat.test.mjs")
        after, summary = node_report(node, options, tmp_path, "candidate", "chat.test.mjs")
        totals = {what: int(count) for what, count in re.findall(r"^# (\w+) (\d+)$", summary, re.MULTILINE)}
        ours = outcomes(read(after).results)
        failed = [case for case in ours if ours[case] != "pass"]
        assert (len(failed), len(ours) - len(failed)) == (
            totals["fail"] + totals["cancelled"],
            totals["pass"],
        )
        # Releases differ in whether they name the file, and in the class that they give.
        assert {re.sub(r"^chat\.test\.mjs::|\btest::", "", case) for case in failed} == {
            "english::refunds #2",
            "german::greets",
            "french::greets",
            "throws",
        }
        answer = gate(read(before), read(after), STRICT)
        assert {each.case_id for each in answer.comparison.regressions} == set(failed)
        assert answer.decision == "fail"


def test_a_failure_that_node_leaves_out_of_its_report_is_not_a_pass(tmp_path):
    options = scenario("node", tmp_path)
    for node in nodes().values():
        before, _ = node_report(node, options, tmp_path, "baseline", "steps.test.mjs")
        after, _ = node_report(node, options, tmp_path, "candidate", "steps.test.mjs")
        assert list(outcomes(read(before).results).values()) == ["pass"]
        assert "Node counts a failure" in str(refused(after))
