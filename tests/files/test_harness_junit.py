"""JUnit XML in which a failure is easy to miss."""

from collections import Counter
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.files import read, refused, rows, scored
from support.harness_runs import STRICT, fault, gate, gate_pair, outcomes, policy, public


def suite(*tests, name="s"):
    return f'<testsuite name="{name}">{"".join(tests)}</testsuite>'


def case(inner="", name="t", classname="c"):
    return f'<testcase classname="{classname}" name="{name}">{inner}</testcase>'


def properties(*pairs):
    listed = "".join(f'<property name="{name}" value="{value}"/>' for name, value in pairs)
    return f"<properties>{listed}</properties>"


def test_tests_of_one_name_in_two_suites_are_two_cases():
    found = outcomes(fault("junit-same-name-cand.xml").results)
    assert (len(found), [each for each in found if found[each] == "fail"]) == (12, ["german::chat::t0"])
    assert gate_pair("junit-same-name-*.xml", STRICT).exit_code == 1
    assert gate_pair("junit-same-name-*.xml", policy("must-pass-chat-t0.toml")).exit_code == 1


TESTS = st.tuples(st.sampled_from("abc"), st.sampled_from(["", "k", "a"]), st.sampled_from("xy"))


@given(st.lists(TESTS, min_size=1, max_size=8), TESTS)
def test_each_test_is_a_case_whose_id_outlives_a_new_test(tests, added):
    def ids(tests):
        suites = [suite(case(name=name, classname=classname), name=title) for title, classname, name in tests]
        return [row["case_id"] for row in rows(f"<testsuites>{''.join(suites)}</testsuites>")]

    assert len(set(ids(tests))) == len(tests)
    assert ids([*tests, added])[:-1] == ids(tests)
    assert ids([("new", *added[1:]), *tests])[1:] == ids(tests)


def test_skipping_a_test_does_not_hand_its_id_to_its_namesake():
    assert outcomes(read(suite(case("<skipped/>"), case())).results) == {"c::t #2": "pass"}


@pytest.mark.parametrize(("name", "cases"), [("junit-mocha.xml", 109), ("junit-pulsar.xml", 794)])
def test_other_teams_files_give_their_runners_totals(name, cases):
    theirs = ElementTree.fromstring(public(name)).attrib
    ours = Counter(outcomes(read(public(name)).results).values())
    assert ours.total() == cases == int(theirs["tests"]) - int(theirs["skipped"])
    assert (ours["fail"], ours["crash"]) == (int(theirs["failures"]), int(theirs["errors"]))


def test_each_numeric_property_is_an_evaluator_with_the_tests_verdict():
    said = properties(("score", 0.9), ("score", 0.2), ("toxicity", 0.1), ("owner", "ann"), ("tokens", 120))
    assert [(row["name"], row["score"], row["verdict"]) for row in rows(suite(case(said)))] == [
        ("test", 0.9, "pass"),
        ("score #2", 0.2, "pass"),
        ("toxicity", 0.1, "pass"),
    ]
    assert scored(read(suite(case(said)))).figures().tokens == 120


@pytest.mark.parametrize(("name", "before", "after"), [("recall", 0.9, 0.6), ("toxicity", 0.07, 0.87)])
def test_a_property_that_gets_worse_does_not_pass(name, before, after):
    def run(value):
        return read(suite(*(case(properties((name, value)), name=n) for n in range(20))))

    assert gate(run(before), run(before)).decision == "pass"
    assert gate(run(before), run(after)).decision != "pass"


def test_surefires_other_attempts_are_failed_trials():
    flaky = case('<flakyFailure message="no"/><flakyError message="reset"/>', name="flaky")
    broken = case('<failure message="no"/><rerunFailure message="no"/>', name="broken")
    assert [
        (row["case_id"], row["trial"], row.get("verdict") or row["task_error"])
        for row in rows(suite(flaky, broken))
    ] == [
        ("c::flaky", 0, "fail"),
        ("c::flaky", 1, "reset"),
        ("c::flaky", 2, "pass"),
        ("c::broken", 0, "fail"),
        ("c::broken", 1, "fail"),
    ]


@pytest.mark.parametrize(
    ("inner", "outcome"),
    [
        ('<failure/><skipped type="pytest.skip"/>', "fail"),
        ('<error message="failed on setup with &quot;ConnectionError&quot;">def answer():</error>', "crash"),
        ('<error message="failed on setup with &quot;ConnectionError&quot;">def judge():</error>', "error"),
        ('<error message="failed on teardown with &quot;assert 0&quot;"/>', "crash"),
    ],
)
def test_whatever_pytest_counts_against_a_test_keeps_it_from_passing(inner, outcome):
    assert outcomes(read(suite(case(inner), name="pytest")).results) == {"c::t": outcome}


def test_a_hook_that_fails_outside_any_test_is_a_crash():
    file = read(f"<testsuites>{suite(case(), '<error>no database</error>')}</testsuites>")
    assert outcomes(file.results) == {"s::c::t": "pass", "s": "crash"}


@pytest.mark.parametrize(
    "xml",
    [
        f'<testsuites errors="1">{suite(case())}</testsuites>',
        f'<testsuites><testsuite failures="1"/>{suite(case("<failure/>"))}</testsuites>',
        f"<testsuites>{suite(case())}<!-- suites 0 --><!-- fail 1 --></testsuites>",
    ],
)
def test_a_report_that_counts_a_failure_but_names_none_is_refused(xml):
    assert "failure" in str(refused(xml))


def test_a_node_test_that_fails_with_its_subtest_is_no_unnamed_failure():
    xml = f"<testsuites>{suite(case('<failure/>'))}<!-- suites 0 --><!-- fail 2 --></testsuites>"
    assert outcomes(read(xml).results) == {"s::c::t": "fail"}
