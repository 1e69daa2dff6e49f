"""An agent's stored policy, recorded decisions and the pin, through the API."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from signaldb_client import Client
from signaldb_core.errors import Conflict, Forbidden, NotFound
from signaldb_core.models.gate import Policy
from support.scored import case, scores
from support.tenant import Tenant

GOOD, ONE_WORSE = scores([1] * 40), scores([0] + [1] * 39)
CAREFUL = Policy(must_pass=[case(0)])


def client_of(tenant, *scopes):
    return Client(tenant.server.api_url, tenant.new_key(*scopes) if scopes else tenant.key)


@pytest.fixture
def client(tenant):
    tenant.upload("old", GOOD)
    tenant.upload("new", ONE_WORSE, version="2")
    with client_of(tenant) as made:
        yield made


@pytest.mark.lengthy
def test_a_stored_policy_decides_unless_the_request_brings_its_own(client, tenant):
    def decided(*policy, candidate="new", **more):
        answer = client.gate("old", candidate, *policy, record=False, **more)
        return answer.decision, answer.policy_source.kind

    assert decided() == ("pass", "default")
    stored = client.set_policy("triage", CAREFUL)
    assert (client.policy("triage"), client.policies().agents) == (stored, ["triage"])
    assert decided() == ("fail", "stored") and decided(Policy()) == ("pass", "request")
    strict = client.gate("old", "new", strict=True, record=False)
    assert {each.gate for each in strict.reasons} == {"must_pass", "max_regressions"}
    tenant.upload("misspelt", ONE_WORSE, agent="triag")
    assert decided(candidate="misspelt") == ("fail", "stored")
    with client_of(Tenant(tenant.server)) as stranger, pytest.raises(NotFound):
        stranger.policy("triage")
    with pytest.raises(Conflict):
        client.set_policy("triage", Policy(), replaces="none")
    client.set_policy("triage", Policy(alpha=0.01), replaces=stored.revision)
    client.delete_policy("triage")
    assert decided() == ("pass", "default") and client.decisions("new").decisions == []


def test_a_stored_policys_evaluator_settings_reach_the_comparison_and_its_cases(client):
    def seen():
        listed = client.cases("new", baseline="old", only="regressions").total_cases
        outcome = client.case("new", case(0), baseline="old").change.outcome
        return client.compare("old", "new").counts.regressions, listed, outcome

    assert seen() == (1, 1, "regression")
    client.set_policy("triage", Policy(evaluators={"Correctness": {"direction": "lower"}}))
    assert seen() == (0, 0, "improvement")


def test_only_a_key_that_writes_records_and_a_retry_counts_once(client, tenant):
    with client_of(tenant, "evals:read") as reader:
        assert not reader.gate("old", "new", CAREFUL).recorded and client.run("new").decision is None
        with pytest.raises(Forbidden):
            reader.set_policy("triage", Policy())
        assert all(client.gate("old", "new", policy).recorded for policy in (None, CAREFUL, CAREFUL))
        failed, passed = client.decisions("new").decisions
        assert (failed.decision, failed.baseline, failed.regressions, passed.decision) == (
            "fail",
            "old",
            1,
            "pass",
        )
        assert (failed.policy_source.kind, failed.reasons[0].gate) == ("request", "must_pass")
        # The gate's key could read spans, and this one cannot.
        assert failed.reasons[0].detail and reader.decisions("new").decisions[0].reasons[0].detail is None
    assert [run.decision for run in client.runs().runs] == ["fail", None]

    tenant.upload("new", scores([1], first=40), version="2")
    client.delete_run("old")
    tenant.upload("old", GOOD)
    assert {(each.baseline_deleted, each.outdated) for each in client.decisions("new").decisions} == {
        (True, True)
    }
    client.delete_run("new")
    tenant.upload("new", GOOD)
    assert client.decisions("new").decisions == []


def test_a_key_that_only_uploads_gates_under_the_stored_policy_but_changes_neither_it_nor_the_pin(
    client, tenant
):
    client.set_policy("triage", CAREFUL)
    tenant.upload("base", GOOD, version="abcdef0")
    with client_of(tenant, "evals:upload") as job:
        base = job.run_of_commits(["1" * 40, "abcdef0" + "1" * 33], agent="triage").run
        answer = job.gate(base.run_id, "new")
        assert (answer.decision, answer.recorded, job.policy("triage").policy) == ("fail", True, CAREFUL)
        for change in (lambda: job.delete_policy("triage"), lambda: job.pin_run("new", if_newer=True)):
            with pytest.raises(Forbidden):
                change()


def test_in_a_race_the_pin_ends_on_the_newest_run(client, tenant):
    tenant.upload("newest", GOOD)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda run_id: client.pin_run(run_id, if_newer=True), ("newest", "new", "old")))
    assert not client.pin_run("new", if_newer=True).pinned
    assert [run.run_id for run in client.runs().runs if run.pinned] == ["newest"]
    assert client.pin_run("old").pinned
