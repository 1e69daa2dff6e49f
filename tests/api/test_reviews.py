"""Reviews: who may give them, which verdict counts, and that every answer follows."""

import json
import time

import pytest

from signaldb_client import Client
from signaldb_core.errors import BadData, Forbidden, NotFound
from signaldb_core.models.gate import Policy
from signaldb_core.models.reviews import NewReview
from signaldb_core.text import CUT_MARK
from signaldb_core.times import HOUR
from signaldb_store.derived.read_model import ReadModel
from support import eval_sets
from support.scenario import agent_spans
from support.scored import case, scores
from support.tenant import Tenant

NAME = "Correctness"


def answered(values, by, **columns):
    rows = scores(values, **columns)
    return [{"input": f"{row['case_id']}?", "output": f"{by} {row['case_id']}"} | row for row in rows]


def review(numbers, verdict, run="new", **more):
    return [NewReview(run=run, case=case(each), evaluator=NAME, verdict=verdict, **more) for each in numbers]


def connected(tenant, key=None):
    return Client(tenant.server.api_url, key or tenant.key)


@pytest.fixture
def client(tenant):
    tenant.upload("old", answered([0.9] * 40, "old"))
    tenant.upload("new", answered([0.2] * 6 + [0.9] * 34, "new"), version="2")
    with connected(tenant) as made:
        yield made


def figures(client, tenant, run="new"):
    """The pass rate and mean, which every view must agree on."""
    compared = client.compare("old", run).candidate
    listed = next(each for each in client.runs().runs if each.run_id == run)
    assert (listed.evaluators, listed.reviews) == (compared.evaluators, compared.reviews)
    stored, own = tenant.server.store.runs.get(tenant.dataset_key, run), compared.evaluators[0]
    # As another process would, which remembers nothing and finds the same saved rows.
    for model in (tenant.server.store.read_model, ReadModel(tenant.server.store.database, None)):
        tallies = model.tallies.of_runs(
            stored.dataset_key, [stored.stamp], model.settings(stored.dataset_key)
        )
        [tally] = [each for each in tallies.to_pylist() if each["name"]]
        assert (tally["passes"] / own.judged, tally["mean"]) == (own.pass_rate, own.mean)
    failing = tenant.get("/evals/cases", run=run, only="failing")["total_cases"]
    assert failing == round(own.judged * (1 - own.pass_rate))
    return own.pass_rate, round(own.mean, 4)


@pytest.mark.lengthy
def test_corrections_change_every_figure_and_the_decision_until_they_are_withdrawn(client, tenant):
    assert figures(client, tenant) == (0.85, 0.795)
    assert (held := client.gate("old", "new", strict=True)).decision == "fail"
    assert held.decision_without_reviews is None
    with connected(tenant, tenant.new_member("reviewer", "ann@example.com")[1]) as ann:
        given = ann.add_reviews(review(range(7), "pass", note="It is right."))
        assert ann.add_reviews(review(range(7), "pass", note="It is right.")) == given
        assert figures(client, tenant) == (1, 0.915)
        assert client.decisions("new").decisions[0].outdated
        gate = client.gate("old", "new", strict=True)
        assert (gate.decision, gate.decision_without_reviews) == ("pass", "fail")
        assert gate.notes[0].startswith("Reviews changed the decision")
        assert (
            gate.notes[1] == "In the candidate, 6 of 7 reviewed verdicts were corrected, by ann@example.com."
        )
        assert gate.comparison.counts.unchanged == 40

        shown = tenant.get("/evals/case", run="new", baseline="old", case=case(0))["candidate"]
        [result], [reviewed] = shown["results"], shown["reviewed"]
        assert (result["score"], result["verdict"], result["corrected_to"]) == (0.2, "fail", "pass")
        assert (shown["cells"][NAME]["verdict"], shown["cells"][NAME]["review"]) == ("pass", "corrected")
        assert reviewed["reviews"][0]["note"] == "It is right."
        ann.withdraw_review(given[0].id)
    assert figures(client, tenant) == (0.975, 0.895)
    assert client.gate("old", "new", strict=True).decision == "fail"
    assert (client.reviews("new").total, client.reviews("new", withdrawn=True).total) == (6, 7)
    logged = tenant.get("/audit", action="review")["entries"]
    assert [(each["action"], each["actor_name"]) for each in logged] == [
        (f"review.{action}", "ann@example.com") for action in ("withdraw", "add")
    ]
    with connected(Tenant(tenant.server)) as stranger, pytest.raises(NotFound):
        assert stranger.reviews().total == 0
        stranger.withdraw_review(given[1].id)


@pytest.mark.lengthy
def test_a_disagreement_counts_against_the_candidate_until_an_editor_settles_it(client, tenant):
    client.add_reviews(review(range(6), "pass"))
    with connected(tenant, tenant.new_member("reviewer")[1]) as other:
        other.add_reviews(review([0], "fail") + review([0], "fail", "old"))
        assert client.gate("old", "new", strict=True).decision == "pass"  # It failed before too.
        [own] = client.add_reviews(review([0], "pass", "old"))
        gate = client.gate("old", "new", strict=True)
        assert gate.decision == "fail" and any("Reviewers disagree" in note for note in gate.notes)
        assert own.state == "disputed" and client.reviews(disputed=True).total == 4
        with pytest.raises(Forbidden):
            other.add_reviews(review([0], "fail"), settle=True)
        with pytest.raises(Forbidden):
            other.withdraw_review(own.id)
    client.add_reviews(review([0], "pass"), settle=True)
    assert client.gate("old", "new", strict=True).decision == "pass"
    assert [each.state for each in client.reviews("new", case=case(0)).reviews] == [
        "counts",
        *["overruled"] * 2,
    ]


@pytest.mark.lengthy
def test_a_review_carries_over_only_to_the_same_whole_answer_and_outlives_its_run(tenant):
    first = answered([0] * 6, "same")
    first[1]["output"] += CUT_MARK
    del first[2]["output"]
    again = [dict(row) for row in first]
    again[3]["output"], again[4]["input"] = "another answer", "another question"
    eval_sets.create(tenant, [eval_sets.case(case(number)) for number in range(6)])
    tenant.upload("old", first)
    with connected(tenant) as client:
        given = client.add_reviews(review(range(6), "pass", "old", note="private"))
        assert [each.carries_over for each in given] == [True, False, False, True, True, True]
        cases = [eval_sets.case(case(number)) for number in range(5)] + [
            eval_sets.case(case(5), reference="new")
        ]
        tenant.http.put("/eval-sets/golden", json={"name": "golden", "agent": "triage", "cases": cases})
        tenant.upload("new", again)
        tenant.upload("elsewhere", first, set="other")
        assert client.run("elsewhere").reviews is None
        client.delete_run("old")
        run = client.run("new")
        assert (run.pass_rate, run.reviews.carried) == (1 / 6, 1)
        [kept] = client.reviews("new").reviews
        assert (kept.run, kept.case, kept.note, client.reviews().total) == ("old", case(0), None, 4)
        client.withdraw_review(kept.id)
        assert client.run("new").pass_rate == 0


@pytest.mark.lengthy
def test_an_answer_in_late_spans_carries_over_if_the_tool_calls_are_the_same(tenant):
    def spans(trace, tool):
        said = json.dumps({"gen_ai.input.messages": "Where?", "gen_ai.output.messages": "Here."})
        root = {"trace_id": trace * 32, "span_id": "1" * 16}
        call = root | {"span_id": "2" * 16, "parent_span_id": "1" * 16, "tool_name": tool}
        return [root | {"operation": "invoke_agent", "attributes": said}, call]

    for run in "abc":
        tenant.put(scores([0], run_id=run, trace_id=run * 32, span_id="1" * 16))
    tenant.put(spans=spans("a", "look_up"))
    with connected(tenant) as client:
        client.add_reviews(review([0], "pass", "a"))
        assert [client.run(run).pass_rate for run in "abc"] == [1, 0, 0]
        tenant.put(spans=spans("b", "look_up") + spans("c", "refund"))
        assert [client.run(run).pass_rate for run in "abc"] == [1, 1, 0]
    assert tenant.get(f"/traces/{'b' * 32}")["spans"][0]["results"][0]["corrected_to"] == "pass"


@pytest.mark.lengthy
def test_other_arguments_or_another_order_of_turns_are_another_answer(tenant):
    first = ({"amount": 10, "order": 7}, "Yes", "No")
    trials = {
        "1": first,
        "2": ({"order": 7, "amount": 10}, "Yes", "No"),
        "3": ({"amount": 1000, "order": 7}, "Yes", "No"),
        "4": (first[0], "No", "Yes"),
        "5": ({"to": "[REDACTED]"}, "Yes", "No"),
    }
    now = time.time_ns()
    for run, (arguments, *turns) in trials.items():
        root = {"trace_id": run * 32, "span_id": "a" * 16, "operation": "invoke_agent", "start_ns": now}
        steps = [
            {"tool_name": "refund", "attributes": json.dumps({"gen_ai.tool.call.arguments": arguments})},
            *({"attributes": json.dumps({"gen_ai.output.messages": each})} for each in turns),
        ]
        below = {"trace_id": run * 32, "parent_span_id": "a" * 16}
        spans = [below | {"span_id": f"{n}" * 16, "start_ns": now + n} | s for n, s in enumerate(steps, 1)]
        tenant.put(scores([0], run_id=run, trace_id=run * 32, span_id="a" * 16), spans=[root, *spans])
    with connected(tenant) as client:
        given = client.add_reviews(review([0], "pass", "1") + review([0], "fail", "5"))
        assert [each.carries_over for each in given] == [True, False]
        assert [client.run(run).pass_rate for run in trials] == [1, 1, 0, 0, 0]


@pytest.mark.lengthy
def test_trials_errors_and_scales(tenant):
    tenant.upload("old", scores([5, 5], trial=0))
    tenant.upload("new", scores([4, "timeout"], trial=0) + scores([2, 5], trial=1))
    tenant.http.put("/evals/evaluator", params={"name": NAME}, json={"pass_threshold": 3})
    with connected(tenant) as client:
        with pytest.raises(BadData, match=r"review 2 of 2: .* name the trial, one of 0, 1"):
            client.add_reviews(review([1], "pass", trial=0) + review([0], "pass"))
        with pytest.raises(NotFound, match="no case"):
            client.add_reviews(review([2], "pass"))
        assert client.reviews().total == 0
        client.add_reviews(review([1], "pass", trial=0) + review([0], "pass", trial=1))
        assert figures(client, tenant) == (1, 4.75) and client.run("new").errors == 0


@pytest.mark.lengthy
def test_history_and_reruns_do_not_hide_what_a_reviewer_failed(tenant):
    for run in ("1", "2", "3", "4", "5", "6", "7", "8", "9", "old", "new"):
        tenant.upload(run, answered([0 if run in ("3", "6") and n == 0 else 1 for n in range(100)], run))
    with connected(tenant) as client:
        client.add_reviews(review(range(3), "fail"))
        assert client.compare("old", "new").stability.broken == 0
        client.add_reviews(review([0], "pass", "3") + review([0], "pass", "6"))
        rerun = {"results": [row for trial in range(3) for row in scores([1] * 3, trial=trial)]}
        body = {"baseline": "old", "candidate": "new", "reruns": [rerun]}
        gate = tenant.http.post("/evals/gate", json=body).json()
        assert (gate["comparison"]["stability"]["broken"], gate["decision_without_reviews"]) == (3, "pass")
        assert client.gate("old", "new", Policy()).decision != "pass"


def test_a_production_result_is_reviewed_by_its_trace(tenant):
    now = time.time_ns()
    tenant.put(
        [{"agent": "a", "name": NAME, "score": 0.0, "trace_id": each * 32, "time_ns": now} for each in "ab"]
    )

    def pass_rate():
        return client.agents(agent="a", source="production").agents[0].pass_rate

    with connected(tenant) as client:
        assert pass_rate() == 0
        [given] = client.add_reviews([NewReview(trace="a" * 32, evaluator=NAME, verdict="pass")])
        assert pass_rate() == 0.5 and client.evaluators().evaluators[0].corrected == 1
        assert tenant.get(f"/traces/{'a' * 32}")["results"][0]["corrected_to"] == "pass"
        client.withdraw_review(given.id)
        assert pass_rate() == 0


@pytest.mark.lengthy
def test_a_trace_that_a_reviewer_passed_is_not_taken_for_a_failing_one(tenant):
    started_ns = time.time_ns() - HOUR
    for trace, score in (("a", 0.0), ("b", 0.0), ("c", 1.0)):
        [span, _] = agent_spans(trace * 32, started_ns, [])
        said = {"gen_ai.agent.name": "triage", "gen_ai.operation.name": "invoke_agent"}
        span["attributes"] = json.dumps(json.loads(span["attributes"]) | said)
        result = {"name": NAME, "score": score, "trace_id": trace * 32, "span_id": span["span_id"]}
        tenant.put([result], spans=[span])
    eval_sets.create(tenant, [])
    with connected(tenant) as client:
        verdicts = {"a": "pass", "c": "fail"}
        client.add_reviews(NewReview(trace=t * 32, evaluator=NAME, verdict=v) for t, v in verdicts.items())
        body = {"range": {"from": "now-1d", "to": "now"}, "failing_evaluator": NAME}
        tenant.http.post("/eval-sets/golden/cases/from-traces", json=body).raise_for_status()
        assert {each.id[-1] for each in client.eval_set("golden").cases} == {"b", "c"}
