"""Editing a set's cases, where two people may be at it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from signaldb_core.models.eval_sets import EvalCase
from support.eval_sets import case, create, ids, version_of
from support.mcp_clients import over_http


def edit(tenant, version, **edits):
    return tenant.http.patch("/eval-sets/golden/cases", json={"version": version, **edits})


def test_the_cases_of_format_1_keep_their_version():
    full = case(" a ", reference="", expected_tools=["t"], category="c", tags=["x"])
    assert version_of([EvalCase(**full), EvalCase(id="b", input="")]) == "c63deda1c8edfae0"


def test_edits_make_one_version_and_keep_the_order(tenant):
    first = create(tenant, [case("a"), case("b"), case("c")])["version"]
    done = edit(tenant, first, add=[case("d")], change=[case("a", expected={"regex": "x"})], remove=["b"])
    now = tenant.get("/eval-sets/golden")
    assert (done.json()["version"], ids(now)) == (now["version"], ["a", "c", "d"])
    assert now["cases"][0]["expected"] == {"regex": "x"}
    assert edit(tenant, now["version"], change=[case("c")]).status_code == 200
    newest, _ = tenant.get("/eval-sets/golden/versions")["versions"]
    assert (newest["added"], newest["changed"], newest["removed"]) == (1, 1, 1)
    assert ids(tenant.get("/eval-sets/golden", version=first)) == ["a", "b", "c"]


def test_an_edit_is_refused_whole_if_one_of_its_cases_has_changed(tenant):
    first = create(tenant, [case("a"), case("b"), case("c")])["version"]
    second = edit(tenant, first, change=[case("a", reference="theirs")], remove=["b"]).json()["version"]
    for edits, status, cause in (
        ({"change": [case("a", reference="mine")], "add": [case("d")]}, 409, "'a' was changed after"),
        ({"remove": ["a"]}, 409, "'a' was changed after"),
        ({"change": [case("b")]}, 409, "'b' was removed after"),
        ({"add": [case("c")]}, 409, "already has a case 'c'"),
        ({"change": [case("z")]}, 404, "no case 'z'"),
        ({"change": [case("c")], "remove": ["c"]}, 422, "more than one"),
        ({"change": [case("c", expected={"must_contian": "x"})]}, 422, "unknown check"),
        ({}, 422, "give a case"),
    ):
        refused = edit(tenant, first, **edits)
        assert (refused.status_code, cause in refused.text) == (status, True), refused.text
    whole = {"name": "golden", "agent": "triage"}
    assert tenant.http.put("/eval-sets/golden", params={"if_version": first}, json=whole).status_code == 409
    assert tenant.get("/eval-sets/golden")["version"] == second
    with over_http(tenant.server.api_url, tenant.key) as agent:
        agent.call("edit_eval_cases", name="golden", version=first, change=[case("c", reference="mine")])
    assert [each["reference"] for each in tenant.get("/eval-sets/golden")["cases"]] == ["theirs", "mine"]


def test_of_several_edits_of_one_case_at_once_only_one_is_saved(tenant):
    first = create(tenant, [case("a")])["version"]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda n: edit(tenant, first, change=[case("a", reference=n)]), range(4)))
    statuses = [each.status_code for each in answers]
    assert sorted(statuses) == [200, 409, 409, 409]
    assert tenant.get("/eval-sets/golden")["cases"][0]["reference"] == statuses.index(200)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("[NaN]", "without NaN"),
        ("[" * 150 + "]" * 150, "100 levels"),
        (json.dumps(["x" * 2**20]), "1,048,576 bytes"),
    ],
    ids=["nan", "deep", "long"],
)
def test_a_value_that_could_not_be_read_back_is_refused(tenant, value, cause):
    create(tenant)
    refused = tenant.http.post("/eval-sets/golden/cases/import", content=f'{{"input": {value}}}')
    assert refused.status_code == 422 and cause in refused.text
