"""A stored gate finds its own history, and takes reruns with the request."""

import pytest

from signaldb_client import Client
from signaldb_core.models.eval_sets import EvalCase, EvalSetSpec
from signaldb_core.models.gate import OwnReason, Policy
from support.histories import CASES, FLAKY, gated_with, ids, marks, past, rerun, run
from support.scored import case, outcome
from support.tenant import Tenant

CANDIDATE = run(FLAKY, 70, 80, 90)


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key) as opened:
        yield opened


def store(tenant, runs, first=0, **columns):
    about = {"agent": "triage", "set": "golden", "source": "upload"} | columns
    tenant.put(
        [
            {"run_id": run_id, "time_ns": (first + at + 1) * 10**12, **about, **row}
            for at, (run_id, rows) in enumerate(runs.items())
            for row in rows
        ]
    )


def story(earlier, baseline=None, candidate=CANDIDATE):
    return {f"run-{at}": rows for at, rows in enumerate(earlier)} | {
        "old": baseline or run(),
        "new": candidate,
    }


@pytest.mark.lengthy
def test_stored_runs_decide_as_the_same_runs_in_memory_do_on_every_route(tenant, client):
    store(tenant, story(past()))
    answer, local = client.gate("old", "new", record=False), gated_with(past(), run(), CANDIDATE)
    assert outcome(answer) == ("fail", "broken_cases") and answer.reasons == local.reasons
    assert (answer.reruns, answer.comparison.stability) == (local.reruns, local.comparison.stability)
    expected = [(each.case_id, each.stability, each.record) for each in local.comparison.regressions]
    listed = [row.change for row in client.cases("new", baseline="old", only="regressions").cases]
    alone = [client.case("new", case_id, baseline="old").change for case_id, _, _ in expected]
    for changes in (answer.comparison.regressions, client.compare("old", "new").regressions, listed, alone):
        assert [(each.case_id, each.stability, each.record) for each in changes] == expected


@pytest.mark.lengthy
def test_history_is_the_baselines_own_whole_and_unfailed_past(tenant, client):
    store(tenant, {"other agent": run()}, agent="billing")
    store(tenant, {"other set": run()}, set="smoke")
    store(tenant, {"subset": run(cases=9)}, case_subset="9 of 100 cases")
    store(Tenant(tenant.server), {"theirs": run()})
    runs = {"first": run(), "branch": run(1), "second": run(), "old": run(), "later": run(), "new": CANDIDATE}
    store(tenant, runs, first=1)

    def history():
        found = client.compare("old", "new").stability
        return found.history if found else []

    assert history() == ["second", "branch", "first"]
    assert client.gate("first", "branch", Policy(must_pass=ids(1))).decision == "fail"
    assert history() == ["second", "first"]
    client.gate("branch", "second")  # So it was accepted, and what came before is another agent's.
    assert history() == ["second"]
    assert client.gate("second", "old", reasons=[OwnReason(gate="x", decision="fail", detail="x")]).recorded
    assert history() == []


def test_a_case_whose_input_or_reference_was_edited_has_no_history(tenant, client):
    def cases(*edited):
        return [EvalCase(id=case(at), input="?", reference=str(at in edited)) for at in range(CASES)]

    def asking(rows, *edited):
        return [row | {"input": f"question {at}" + "!" * (at in edited)} for at, row in enumerate(rows)]

    before = client.create_eval_set(EvalSetSpec(name="golden", agent="triage", cases=cases())).version
    after = client.replace_eval_set(EvalSetSpec(name="golden", agent="triage", cases=cases(1))).version
    runs = story([asking(each) for each in past()], asking(run()))
    store(tenant, {run_id: rows for run_id, rows in runs.items() if run_id != "new"}, set_version=before)
    store(tenant, {"new": asking(run(1, 2, 3, 4, 5), 2)}, first=20, set_version=after)
    answer = client.gate("old", "new")
    assert marks(answer) == {3: "broken", 4: "broken", 5: "broken", 1: "unsure", 2: "unsure"}
    assert answer.comparison.regressions[-1].record == "passed 1 of 1 before"


def test_reruns_come_with_the_request_and_are_not_kept(tenant, client):
    store(tenant, story(past(), candidate=run(1)))
    first = client.gate("old", "new", record=False)
    [wanted] = first.reruns.cases
    answer = client.gate("old", "new", reruns=[rerun({1: [0] * wanted.candidate})], record=False)
    assert (first.decision, outcome(answer), marks(answer)) == (
        "pass",
        ("fail", "broken_cases"),
        {1: "broken"},
    )
    assert client.gate("old", "new", record=False) == first
    body = {"baseline": "old", "candidate": "new", "reruns": [rerun({500: [0]}).model_dump()]}
    refused = tenant.http.post("/evals/gate", json=body)
    assert refused.status_code == 400 and "none of these runs' cases" in refused.text


@pytest.mark.lengthy
def test_a_failure_by_reruns_stands_when_they_are_left_out_or_replaced(tenant, client):
    store(tenant, story(past(), candidate=run(1)))
    other = Tenant(tenant.server)
    store(other, story(past(), candidate=run(1)))
    assert outcome(client.gate("old", "new", reruns=[rerun({1: [0] * 5})])) == ("fail", "broken_cases")
    for reruns in ([], [rerun({1: [1]})]):
        again = client.gate("old", "new", reruns=reruns)
        assert outcome(again) == ("fail", "found_broken") and again.reasons[0].cases == ids(1)
    assert client.gate("old", "new", Policy(max_broken_cases=1)).decision == "pass"
    assert client.gate("run-7", "new").decision == "pass"
    assert (
        other.http.post("/evals/gate", json={"baseline": "old", "candidate": "new"}).json()["exit_code"] == 0
    )


def test_only_more_reruns_settle_what_reruns_left_open(tenant, client):
    store(tenant, story(past(9, 2), run(2), run(1)))
    broke = rerun({1: [0] * 5})
    assert outcome(client.gate("old", "new", reruns=[broke])) == ("inconclusive", "broken_cases")
    assert outcome(client.gate("old", "new")) == ("inconclusive", "found_broken")
    assert client.gate("old", "new", reruns=[broke, rerun({2: [1] * 5})]).decision == "pass"
