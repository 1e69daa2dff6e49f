"""The gate on stored runs, on both engines."""

import json

import pytest

from signaldb_client import Client
from signaldb_core.errors import NotFound
from signaldb_core.files.reading import read_results
from signaldb_core.models.gate import Policy
from signaldb_core.scoring.run_data import RunData
from support import eval_sets
from support.scenario import put_both
from support.scored import case, gate_files, scores

PAIR = {"baseline": "old", "candidate": "new"}
EASY, HARD = [1] * 90, [0] * 10
TONE = scores([1] * 100, "Tone")


def gate(tenant, **body):
    answer = tenant.http.post("/evals/gate", json=PAIR | body)
    assert answer.status_code == 200, answer.text
    return answer.json()


def outcome(answer):
    return answer["decision"], *dict.fromkeys(reason["gate"] for reason in answer["reasons"])


def crashes(numbers):
    return [{"case_id": case(number), "task_error": "KeyError"} for number in numbers]


def by_category(refunds):
    return scores([refunds] * 10, category="refunds") + scores([1 - refunds] * 10 + [1] * 80, first=10)


BASELINE = scores(EASY + HARD) + TONE
SCENARIOS = {
    "unchanged": (BASELINE, BASELINE, "pass"),
    "drops hard cases": (BASELINE, scores(EASY) + TONE[:90], "fail", "max_missing_cases"),
    "crashes under the limit": (
        BASELINE,
        scores([*EASY, 0]) + TONE[:91] + crashes(range(91, 100)),
        *("fail", "significant_drop", "lost_cases"),
    ),
    "errors under the limit": (BASELINE, scores([*EASY, 0] + ["timeout"] * 9) + TONE, "fail", "lost_cases"),
    "loses an evaluator on some": (BASELINE, scores(EASY) + TONE, "fail", "lost_cases"),
    "loses an evaluator": (BASELINE, TONE, "fail", "missing_evaluator"),
    "collapses in a category": (by_category(1), by_category(0), "fail", "slice_drop"),
    "falls from 5 to 1": (scores([5] * 10), scores([1] * 10), "fail", "significant_drop"),
}


@pytest.mark.lengthy
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_broken_candidate_fails_for_the_same_reasons_stored_or_as_files(tenant, scenario):
    before, after, *expected = SCENARIOS[scenario]
    tenant.upload("old", before)
    tenant.upload("new", after)
    answer = gate(tenant)
    assert list(outcome(answer)) == expected
    files = ("\n".join(map(json.dumps, rows)).encode() for rows in (before, after))
    local = gate_files(*(RunData.of_file("file", read_results(file).results) for file in files)).model_dump(
        mode="json"
    )
    assert (answer["reasons"], answer["notes"]) == (local["reasons"], local["notes"])
    assert answer["comparison"]["evaluators"] == local["comparison"]["evaluators"]


def test_the_answer_holds_the_comparison_with_explanations_tools_and_a_link(tenant):
    put_both(tenant)
    answer = gate(tenant, tools=True)
    assert (answer["decision"], answer["exit_code"], answer["schema_version"]) == ("fail", 1, "1.0")
    assert answer["comparison"] == tenant.get("/evals/compare", **PAIR, tools=True)
    assert answer["link"] == "/evals/compare?baseline=old&candidate=new"


def test_stored_settings_apply_and_a_policys_own_last_for_one_gate(tenant):
    tenant.upload("old", scores([0.1] * 10, "Toxicity"))
    tenant.upload("new", scores([0.9] * 10, "Toxicity"))
    lower = {"direction": "lower"}
    assert gate(tenant, policy={"evaluators": {"Toxicity": lower}})["decision"] == "fail"
    assert outcome(gate(tenant)) == ("inconclusive", "direction_unknown")
    assert tenant.http.put("/evals/evaluator", params={"name": "Toxicity"}, json=lower).status_code == 200
    assert gate(tenant)["decision"] == "fail"


def test_a_job_that_uploaded_twice_is_an_error_and_shards_are_not(tenant):
    tenant.upload("old", BASELINE)
    tenant.upload("new", BASELINE[:150])
    tenant.upload("new", BASELINE[150:])
    assert outcome(gate(tenant)) == ("pass",)
    assert outcome(gate(tenant, expect_cases=101)) == ("error", "expect_cases")
    tenant.upload("new", scores([1], first=99))
    assert outcome(gate(tenant)) == ("error", "duplicate_results")


def test_cases_that_left_the_stored_set_are_a_note(tenant):
    eval_sets.create(tenant, [eval_sets.case(case(number)) for number in range(12)])
    tenant.upload("old", scores([1] * 12))
    eval_sets.replace(tenant, [eval_sets.case(case(number)) for number in range(10)])
    tenant.upload("new", scores([1] * 10))
    answer = gate(tenant)
    assert answer["decision"] == "pass"
    assert any(note.endswith(f"no longer holds them: {case(10)}, {case(11)}.") for note in answer["notes"])


def test_a_bad_request_is_refused_with_its_cause(tenant):
    tenant.upload("old", TONE)
    tenant.upload("new", TONE)
    for body, status, cause in [
        ({"baseline": "gone"}, 404, "there is no run 'gone'"),
        ({"baseline": "@pinned"}, 404, "evals pin"),
        ({"baseline": "new"}, 400, "the same run"),
        ({"baseline": "nul\0"}, 404, "there is no run"),
        ({"policy": {"alfa": 1}}, 422, "the valid keys are alpha"),
        ({"policy": {"min_effect": -1}}, 422, "min_effect"),
        ({"from": "soon"}, 400, "soon"),
    ]:
        answer = tenant.http.post("/evals/gate", json=PAIR | body)
        assert (answer.status_code, cause in answer.text) == (status, True), answer.text


def test_the_client_sends_a_policy_and_links_to_its_own_dataset(tenant):
    tenant.upload("old", scores([1] * 50))
    tenant.upload("new", scores([0] + [1] * 49))
    with Client(tenant.server.api_url, tenant.key, dataset_id="default") as client:
        assert client.gate("@previous", "new").decision == "pass"
        answer = client.gate("old", "new", Policy().strict())
        assert (answer.exit_code, answer.reasons[0].cases) == (1, [case(0)])
        assert answer.link == f"{client.url}/evals/compare?baseline=old&candidate=new&dataset=default"
        with pytest.raises(NotFound):
            client.gate("gone", "new")
