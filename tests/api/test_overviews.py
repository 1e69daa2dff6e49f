import time

import pytest

from signaldb_core.times import DAY, HOUR
from support.scenario import agent_spans, put_both, span_id


def put_scores(tenant, run_id, age, **by_evaluator):
    shared = {
        "run_id": run_id,
        "agent": "triage",
        "version": f"v{age // DAY}",
        "time_ns": time.time_ns() - age,
    }
    tenant.put(
        [
            shared | {"name": name, "label" if isinstance(value, str) else "score": value}
            for name, values in by_evaluator.items()
            for value in values
        ]
    )


def test_an_agent_is_compared_with_the_window_before(tenant):
    put_scores(tenant, "before", 9 * DAY, Correct=[1.0, 1.0], Toxic=[0.1, 0.1])
    put_scores(tenant, "first", 2 * DAY, Correct=[1.0, 1.0, 1.0], Toxic=[0.7], Tone=["warm", "warm", "curt"])
    put_scores(tenant, "second", DAY, Correct=[0.0])
    [agent] = tenant.get("/evals/agents")["agents"]
    assert (agent["runs"], agent["pass_rate"], agent["previous_pass_rate"]) == (2, 0.8, 0.5)
    assert (agent["biggest_drop"], [each["version"] for each in agent["versions"]]) == (
        "Correct",
        ["v2", "v1"],
    )
    correct, _, tone = agent["evaluators"]
    assert (correct["mean"], correct["drop"]) == (0.75, 0.25)
    assert [(point["run_id"], point["mean"]) for point in correct["points"]] == [("first", 1), ("second", 0)]
    assert tone["top_label"] == {"label": "warm", "share": 2 / 3}

    tenant.http.put(
        "/evals/evaluator", params={"name": "Toxic"}, json={"direction": "lower"}
    ).raise_for_status()
    [agent] = tenant.get("/evals/agents")["agents"]
    assert (agent["biggest_drop"], agent["pass_rate"], agent["previous_pass_rate"]) == ("Toxic", 0.6, 1)


def test_production_results_are_counted_apart_and_follow_late_arrivals(tenant):
    def results(source):
        return [
            (each["results"], each["pass_rate"])
            for each in tenant.get("/evals/agents", source=source)["agents"]
        ]

    put_scores(tenant, "run", DAY, E=[1.0])
    put_scores(tenant, None, 3 * HOUR, E=[0.0, 1.0])
    assert [results(source) for source in ("offline", "production")] == [[(1, 1)], [(2, 0.5)]]
    put_scores(tenant, None, 3 * HOUR, E=[0.0])
    assert results("both") == [(4, 0.5)]
    assert tenant.get("/evals/agents", source="both", agent="nobody")["agents"] == []


def test_evaluators_say_what_they_score_and_where_they_ran(tenant):
    put_both(tenant)
    live = {"name": "Correctness", "label": "pass", "evaluator": "judge@2", "trace_id": "ab" * 16}
    tenant.put([live | {"span_id": span_id(2)}], spans=agent_spans("ab" * 16, time.time_ns(), []))
    tenant.http.put(
        "/evals/evaluator", params={"name": "a/b"}, json={"direction": "lower"}
    ).raise_for_status()
    used, unused = tenant.get("/evals/evaluators")["evaluators"]
    assert (used["results"], used["errors"], used["source"], used["output"]) == (
        10,
        1,
        "both",
        "score and label",
    )
    assert (used["span_types"], used["versions"]) == (["chat", "invoke_agent"], ["judge@2"])
    assert (unused["name"], unused["source"], unused["direction"]) == ("a/b", None, "lower")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"direction": "up"}', 422, "`direction`"),
        ('{"treshold": 1}', 422, "`treshold`"),
        ('{"scale": [5, 1]}', 422, "lower number"),
        ('{"pass_threshold": NaN}', 422, "finite"),
        ('{"\\ud83d": 1}', 422, "`"),
        ('{"scale": ', 400, "not JSON"),
        ("[" * 100_000, 400, "body"),
    ],
    ids=range(7),
)
def test_bad_settings_are_refused_with_the_cause(tenant, body, status, cause):
    answer = tenant.http.put("/evals/evaluator", params={"name": "E"}, content=body)
    assert (answer.status_code, cause in answer.json()["error"]) == (status, True), answer.text
    assert tenant.get("/evals/evaluators")["evaluators"] == []


def test_text_that_a_database_cannot_hold_is_replaced_in_settings(tenant):
    tenant.http.put("/evals/evaluator", params={"name": "E"}, content='{"pass_labels": ["a\\u0000\\ud83d"]}')
    assert tenant.get("/evals/evaluator", name="E")["pass_labels"] == ["a\ufffd\ufffd"]
