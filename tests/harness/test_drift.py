import json
import random
import time
from pathlib import Path

import pytest

from signaldb_core.files.reading import read_results
from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.times import HOUR
from signaldb_harness import Case, Contains, run
from signaldb_harness.drift.outputs import output_drift
from support.harness import EXAMPLES, echo, numbered, write
from support.monitors import ago, look, traffic


def golden(cases):
    run([Case({"n": n, "to": "x"}, "", id=f"c{n}") for n in range(cases)], answer, out="golden.jsonl")


def answer(case):
    return "mail ann@example.com"


@pytest.mark.parametrize(
    ("cases", "changed", "status", "code"),
    [(20, 2, "stable", 0), (20, 3, "inconclusive", 3), (20, 6, "drift", 1), (4, 0, "inconclusive", 3)],
)
def test_outputs_against_a_golden_run(bare_cli, cases, changed, status, code):
    golden(cases)
    rows = [{"output": "" if n < changed else "Mail bob@example.com", "user": 1} for n in range(cases)]
    keys = [{"id": f"c{n}"} if n % 2 else {"id": "log-1", "input": {"to": "x", "n": n}} for n in range(cases)]
    write(
        "prod.jsonl",
        *map(dict.__or__, rows, keys),
        {"id": "new", "output": "a"},
    )
    ended = bare_cli("evals", "drift", "--golden", "golden.jsonl", "--current", "prod.jsonl", "--json")
    found = json.loads(ended.out)
    assert (ended.code, found["status"]) == (code, status)
    assert (found["outputs"]["cases"], found["outputs"]["unmatched"]) == (cases, 1)
    assert [each["case_id"] for each in found["outputs"]["drifted"]] == [f"c{n}" for n in range(changed)]


@pytest.mark.parametrize("silence", [{"output": None}, {}, {"task_error": "down", "signaldb_export": 1}])
def test_a_request_without_an_answer_has_drifted(bare_cli, silence):
    golden(20)
    rows = [{"id": f"c{n}", **({"output": answer(None)} if n < 6 else silence)} for n in range(20)]
    ended = bare_cli("evals", "drift", "--golden", "golden.jsonl", "--current", write("prod.jsonl", *rows))
    assert ended.code == 1 and "14 of 20 cases" in ended.out


def test_a_results_file_has_not_drifted_from_itself(bare_cli):
    run(numbered(6), echo, [Contains("1"), Contains("2", name="other")], out="r.jsonl")
    assert bare_cli("evals", "drift", "--golden", "r.jsonl", "--current", "r.jsonl").code == 0


def test_the_example_drifts_from_a_stored_run(cli):
    cli(
        "evals",
        "run",
        EXAMPLES / "support.jsonl",
        "--task",
        f"{EXAMPLES}/agents.py:healthy",
        "--version",
        "v1",
    )
    ended = cli("evals", "drift", "--golden", "latest:v1", "--current", EXAMPLES / "production.jsonl")
    assert ended.code == 1 and "6 of 12 cases" in ended.out and "warranty-3" in ended.out


@pytest.mark.parametrize(
    ("rows", "flags", "cause"),
    [
        ([{"id": "c0", "output": "a"}, {"output": "a"}], [], "prod.jsonl, line 2: a row needs"),
        ([{"id": "c0", "answer": "a"}], [], "no row has an `output`"),
        ([], ["--threshold", 2], "--threshold must be"),
        ([], ["--from", "now-2d"], "--from does not go with"),
    ],
)
def test_bad_input_exits_2(bare_cli, rows, flags, cause):
    golden(1)
    ended = bare_cli(
        "evals", "drift", "--golden", "golden.jsonl", "--current", write("prod.jsonl", *rows), *flags
    )
    assert ended.code == 2 and cause in ended.err


def windows(tenant, before, after, **fields):
    now = time.time_ns()
    sides = ((before, now - 30 * HOUR), (after, now - HOUR))
    shared = {"agent": "triage", "name": "Judge", **fields}
    tenant.put([{"time_ns": at + n, **shared, **row} for rows, at in sides for n, row in enumerate(rows)])


CRASH = {"kind": TASK_ERROR, "name": None, "task_error": "timed out"}


def scores(passes, fails, *others, times=30):
    return [*[{"score": 1.0}] * passes, *[{"score": 0.0}] * fails, *others] * times


@pytest.mark.parametrize(
    ("before", "after", "fields", "code"),
    [
        (scores(9, 1), scores(22, 3, times=12), {}, 0),
        (scores(9, 1), scores(6, 4), {}, 1),
        (scores(6, 4), scores(9, 1), {}, 0),
        (scores(6, 4), scores(9, 1), {"direction": "lower"}, 1),
        (scores(9, 1), scores(7, 3, times=10), {}, 3),
        (scores(9, 1), scores(0, 10, times=1), {}, 3),
        (scores(10, 0), scores(19, 1), {}, 3),  # Too small a fall for an alert,
        (scores(9, 1, times=10), scores(8, 2), {}, 3),  # and too young a reference.
        (scores(0, 10), scores(0, 10), {}, 3),
        (scores(9, 1, {"name": "B", "score": 1.0}), [*scores(9, 1), {"name": "B", "score": 1.0}], {}, 3),
        (scores(9, 1), [], {}, 3),
        ([], scores(9, 1), {}, 3),
        ([], [], {}, 3),
        (scores(1, 9), scores(8, 2), {"name": "Toxicity"}, 3),
        (scores(1, 9), scores(1, 8), {"name": "Toxicity"}, 0),
        (scores(1, 9), scores(8, 2), {"name": "Toxicity", "direction": "lower"}, 1),
        (scores(9, 1), scores(9, 1, *[CRASH] * 5), {}, 1),
        (scores(45, 5, CRASH, times=6), scores(27, 3, CRASH, times=10), {}, 0),
        (scores(9, 1), scores(9, 1, *[{"score": 0.0, "error": "timeout"}] * 4), {}, 1),
        (scores(9, 1), scores(9, 1, *[{"score": 0.0, "run_id": "offline"}] * 9), {}, 0),
        ([{"label": "safe"}] * 100, [{"label": "safe"}, {"label": "unsafe", "score": 1.0}] * 100, {}, 1),
    ],
)
def test_production_scores_against_their_reference(cli, tenant, before, after, fields, code):
    windows(tenant, before, after, **fields)
    ended = cli("evals", "drift")
    assert ended.code == code, ended.out + ended.err


@pytest.mark.parametrize("engine", ["duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def test_the_figures_follow_the_evaluators_settings(cli, tenant):
    dice = random.Random(1)
    before, after = ([dice.uniform(low, high) for _ in range(400)] for low, high in ((2, 5), (1, 4)))
    windows(tenant, *([{"score": score} for score in side] for side in (before, after)))
    windows(tenant, scores(5, 0), scores(0, 5), agent="other")
    assert cli("evals", "evaluators", "set", "Judge", "--pass-threshold", 3, "--scale", 1, 5).code == 0
    rate, mean, errors = json.loads(cli("evals", "drift", "--agent", "triage", "--json").out)["scores"]
    learnt = before[: rate["results_before"]]
    assert [rate["before"], rate["after"]] == [
        sum(score >= 3 for score in side) / len(side) for side in (learnt, after)
    ]
    assert mean["after"] == pytest.approx(sum(after) / 400)
    assert [each["status"] for each in (rate, mean, errors)] == ["drift", "drift", "stable"]


def test_drift_is_what_the_alerts_say_on_an_incidents_second_day_and_once_it_is_accepted(cli, tenant):
    tenant.put(traffic(400, 0.9, ago(80)) + traffic(300, 0.6, ago(40)) + traffic(300, 0.6, ago(2)))
    before_the_job = cli("evals", "drift")
    look(tenant)
    [alert] = tenant.get("/alerts")["alerts"]
    assert before_the_job.code == 1
    assert json.loads(cli("evals", "drift", "--json").out)["alerts"] == [alert]
    assert cli("evals", "drift", "--min-change", 0.4).code == 0
    assert cli("evals", "drift", "--from", "now-79h58m", "--to", "now-50h").code == 0
    assert cli("alerts", "accept", alert["id"]).code == 0
    assert cli("evals", "drift").code == 0
    assert cli("evals", "drift", "--from", "now-50h", "--to", "now-30h").code == 1


def test_each_text_is_embedded_once():
    asked = []

    async def embed(text):
        asked.append(text)
        return [1, len(text)]

    golden(6)
    current = write("prod.jsonl", *({"id": f"c{n}", "output": "other"} for n in range(6)))
    results = read_results(Path("golden.jsonl").read_bytes()).results
    found = output_drift(results, current, threshold=0.6, max_share=0.1, embedder=embed)
    assert (found.status, len(asked)) == ("stable", 2)
