"""Stored variants keep out of one another's history and references."""

import time

import pytest

from signaldb_client import Client
from signaldb_core.times import DAY
from signaldb_store.read.history import earlier_runs
from support.eval_sets import case, create
from support.visitor import Visitor, words

# `_` and `%` are wild in SQL.
VERSIONS = ["1", "1[m=a_b]", "1[m=axb]", "2[x]", "2[m=a_b]", "2[m=axb]", "3", "3[m=a_b]", "3[m=axb]"]


def put_runs(tenant, *runs):
    """Each is how many days ago it ran, its version, and the scores of the cases a and b."""
    for days_ago, version, *own in runs:
        about = {"run_id": version, "agent": "triage", "set": "golden", "version": version, "name": "E"}
        about["time_ns"] = time.time_ns() - int(days_ago * DAY)
        tenant.put([about | {"case_id": each, "score": score} for each, score in zip("ab", own, strict=True)])


@pytest.mark.lengthy
def test_previous_history_and_latest_stay_with_their_variant(tenant):
    put_runs(tenant, *((5 - at / 2, version, 1, 1) for at, version in enumerate(VERSIONS)))
    previous = {run["run_id"]: run.get("previous_run_id") for run in tenant.get("/evals/runs")["runs"]}
    assert [previous[each] for each in VERSIONS] == [None] * 3 + VERSIONS[:-3]

    store = tenant.server.store
    for at in (6, 7, 8):
        earlier = earlier_runs(store.database, store.runs.get(tenant.dataset_key, VERSIONS[at]), None)
        assert [run.run_id for run in earlier] == [VERSIONS[at - 3], VERSIONS[at - 6]]

    def baseline(reference, candidate):
        answer = tenant.http.get("/evals/compare", params={"baseline": reference, "candidate": candidate})
        return answer.json().get("baseline", {}).get("run_id") or answer.json()["error"]

    assert baseline("@previous", "3[m=a_b]") == "2[m=a_b]"
    assert "with the parameters [m=a_b]" in baseline("@previous", "1[m=a_b]")
    assert baseline("latest:1", "3[m=axb]") == "1"
    assert baseline("latest:2", "3[m=axb]") == "2[m=axb]"
    assert "has the version '2'" in baseline("latest:2", "3")


def test_the_merge_base_is_the_same_variant_or_else_none(tenant):
    put_runs(tenant, *((1, version, 1, 1) for version in ("abcdef0", "abcdef0[m=a]", "abcdef0[m=b]")))
    with Client(tenant.server.api_url, tenant.key) as client:
        found = [
            client.run_of_commits(["abcdef01"], like=like).run.run_id for like in ("x[m=a]", "[m=c]", None)
        ]
    assert found == ["abcdef0[m=a]", "abcdef0", "abcdef0"]


def test_a_case_breaks_only_between_runs_of_one_variant(tenant):
    create(tenant, [case("a"), case("b")])
    put_runs(tenant, (5, "1", 1, 1), (4, "1[m=big]", 1, 1), (3, "2", 1, 0), (2, "2[m=big]", 1, 1))
    put_runs(tenant, (1, "2[m=small]", 0, 0))
    for runs in (20, 3):
        found = tenant.get("/eval-sets/golden/history", runs=runs)["cases"]
        assert [(each.get("last_passed_in"), each["broke_in"]) for each in found] == [
            (None, None),
            ("1", "2"),
        ]


def test_trying_a_weak_variant_is_no_drop_of_the_agent_and_hides_none(tenant):
    def drop():
        return tenant.get("/evals/agents")["agents"][0]["evaluators"][0]["drop"]

    put_runs(tenant, (9, "1", 1, 1), (2, "2[m=small]", 0, 0))
    assert drop() == 1  # So far it has taken over.
    put_runs(tenant, (3, "2", 1, 0))
    assert drop() == 0.5
    page = words(Visitor(tenant.server.api_url, tenant.key).get("/evals"))
    assert "Newest run's pass rate 50.0%" in page
