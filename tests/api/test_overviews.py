import time

import pytest

from signaldb_core.times import DAY, HOUR
from signaldb_store import tables
from support.moved_runs import crash, crashing, crashing_trials, put_pair, result
from support.scenario import agent_spans, put_both, span_id
from support.servers import eventually

WEEK = {"from": "now-7d"}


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


@pytest.mark.lengthy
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
    correct, tone, toxic = agent["evaluators"]
    assert (correct["mean"], correct["drop"]) == (0.75, 0.25)
    assert [(point["run_id"], point["mean"]) for point in correct["points"]] == [("first", 1), ("second", 0)]
    assert tone["top_label"] == {"label": "warm", "share": 2 / 3}
    assert (toxic["direction_in_doubt"], toxic["drop"], correct["direction_in_doubt"]) == (True, None, False)

    tenant.http.put(
        "/evals/evaluator", params={"name": "Toxic"}, json={"direction": "lower"}
    ).raise_for_status()
    [agent] = tenant.get("/evals/agents")["agents"]
    assert (agent["biggest_drop"], agent["pass_rate"], agent["previous_pass_rate"]) == ("Toxic", 0.6, 1)
    assert not agent["evaluators"][0]["direction_in_doubt"]


@pytest.mark.lengthy
def test_a_crash_is_a_failed_trial_in_an_agents_figures(tenant):
    put_pair(tenant, crashing())
    [agent] = tenant.get("/evals/agents")["agents"]
    assert (agent["previous_pass_rate"], agent["pass_rate"], agent["task_errors"]) == (0.8, 0.3, 7)
    [correct] = agent["evaluators"]
    assert (agent["biggest_drop"], correct["drop"], correct["drop_unit"]) == ("Correct", 0.5, "pass_rate")
    for own in (correct, *correct["points"], *tenant.get("/evals/evaluators", **WEEK)["evaluators"]):
        assert (own["pass_rate"], own["task_errors"], own["trial_pass_rate"]) == (1, 7, 0.3)


def test_the_agent_of_one_run_has_that_runs_figures(tenant):
    put_pair(tenant, crashing_trials())
    run, [agent] = tenant.get("/evals/run", id="new"), tenant.get("/evals/agents")["agents"]
    assert agent["pass_rate"] == run["pass_rate"] == 16 / 30
    for ours, its in zip(agent["evaluators"], run["evaluators"], strict=True):
        assert all(
            ours[name] == its[name] for name in ("mean", "pass_rate", "task_errors", "trial_pass_rate")
        )
        assert ours["drop"] == pytest.approx(0.8 - 16 / 30)


def test_a_run_of_nothing_but_crashes_counts_against_the_evaluators_of_its_set(tenant):
    put_pair(tenant, (crashing_trials()[0], [crash(case) for case in range(10)]))
    put_scores(tenant, "of-another-set", 9 * DAY, Other=["warm"])
    [agent] = tenant.get("/evals/agents")["agents"]
    assert (agent["runs"], agent["pass_rate"], agent["task_errors"]) == (1, 0, 10)
    assert [
        (each["name"], each["drop"], each["points"][0]["task_errors"]) for each in agent["evaluators"]
    ] == [
        ("Correct", 0.8, 10),
        ("Helpful", 0.8, 10),
    ]
    [agent] = tenant.get("/evals/agents", **{"from": "now-30d"})["agents"]
    assert agent["pass_rate"] == 24 / 40

    [alone] = tenant.get("/evals/agents", **{"from": "now-2d"})["agents"]
    assert (alone["pass_rate"], alone["evaluators"], alone["biggest_drop"]) == (0, [], None)


def test_one_crash_does_not_hide_the_fall_of_a_graded_mean(tenant):
    old, new = ([result(case, "Helpful", score=score) for case in range(99)] for score in (0.9, 0.6))
    put_pair(tenant, (old, [*new, crash(99)]))
    [helpful] = tenant.get("/evals/agents")["agents"][0]["evaluators"]
    assert (helpful["drop"], helpful["drop_unit"], helpful["task_errors"]) == (0.3, "score", 1)


def test_in_production_a_trace_is_a_trial(tenant):
    def sent(trace, hours_ago, row):
        shared = {"agent": "triage", "trace_id": f"{trace:032x}", "case_id": "same", "trial": 1}
        return row | shared | {"time_ns": (time.time_ns() // HOUR - hours_ago) * HOUR + next(ticks)}

    ticks = iter(range(100))
    steps = {1: [1.0, 1.0], 2: [1.0, 0.0], 3: [1.0, 1.0]}
    rows = [
        sent(trace, 2, result(0, "E", score=score)) for trace, scores in steps.items() for score in scores
    ]
    tenant.put([*rows, sent(3, 2, crash(0)), sent(3, 2, crash(0)), sent(4, 5, crash(0))])
    [agent] = tenant.get("/evals/agents", source="production")["agents"]
    [found] = agent["evaluators"]
    assert (agent["task_errors"], agent["pass_rate"]) == (2, 3 / 8)
    assert (found["task_errors"], found["pass_rate"], found["trial_pass_rate"]) == (2, 5 / 6, 1 / 4)


@pytest.mark.skipif("not config.getoption('full')", reason="only with --full do shared servers run the job")
def test_the_writers_job_builds_the_read_model_unasked(tenant):
    tenant.upload("r", [{"case_id": "a", "name": "Correct", "score": 1}])
    tallies = tables.tallies

    def built():
        with tenant.server.store.database.read() as connection:
            return connection.execute(
                tallies.select().where(tables.within(tallies, tenant.dataset_key))
            ).all()

    assert {row.name for row in eventually(built)} == {None, "Correct"}


def test_a_line_has_its_newest_runs_and_the_figures_are_of_all(tenant):
    for hours in range(1, 5):
        put_scores(
            tenant,
            f"run-{hours}",
            hours * HOUR,
            Correct=[float(hours < 4)],
            **{"Old": [1.0]} if hours > 3 else {},
        )
    put_scores(tenant, None, 9 * HOUR, Correct=[1.0])
    [agent] = tenant.get("/evals/agents", source="both", points=2)["agents"]
    correct, old = agent["evaluators"]
    assert [point.get("run_id") for point in correct["points"]] == [None, "run-2", "run-1"]
    assert (agent["runs"], correct["total_points"], correct["mean"], len(old["points"])) == (4, 5, 0.8, 1)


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
