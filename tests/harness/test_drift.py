import json
import random
import time
from pathlib import Path

import pytest
from scipy import stats

from signaldb_core.files.reading import read_results
from signaldb_core.records.columns import TASK_ERROR
from signaldb_core.times import HOUR
from signaldb_harness import Case, Contains, run
from signaldb_harness.drift.outputs import output_drift
from support.harness import EXAMPLES, echo, numbered, write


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


def crashes(count):
    return [{"kind": TASK_ERROR, "name": None, "task_error": "timed out"}] * count


def scores(passes, fails):
    return [{"score": 1.0}] * passes + [{"score": 0.0}] * fails


@pytest.mark.parametrize(
    ("before", "after", "fields", "code"),
    [
        (scores(90, 10), scores(88, 12), {}, 0),
        (scores(90, 10), scores(60, 40), {}, 1),
        (scores(60, 40), scores(90, 10), {}, 0),
        (scores(60, 40), scores(90, 10), {"direction": "lower"}, 1),
        (scores(90, 10), scores(81, 19), {}, 3),
        (scores(90, 10), scores(0, 10), {}, 3),
        (scores(90, 10), [], {}, 3),
        ([], [], {}, 3),
        (scores(10, 90), scores(80, 20), {"name": "Toxicity"}, 3),
        (scores(10, 90), scores(11, 89), {"name": "Toxicity"}, 0),
        (scores(10, 90), scores(80, 20), {"name": "Toxicity", "direction": "lower"}, 1),
        (scores(90, 10), scores(45, 5) + crashes(50), {}, 1),
        (scores(90, 10) + crashes(2), scores(90, 10) + crashes(3), {}, 0),
        (scores(90, 10), scores(90, 10) + [{"score": 0.0, "error": "timeout"}] * 40, {}, 1),
        (scores(90, 10), scores(90, 10) + [{"score": 0.0, "run_id": "offline"}] * 90, {}, 0),
        ([{"label": "safe"}] * 50, [{"label": "safe"}, {"label": "unsafe", "score": 1.0}] * 25, {}, 1),
    ],
)
def test_production_scores_against_the_window_before(cli, tenant, before, after, fields, code):
    windows(tenant, before, after, **fields)
    ended = cli("evals", "drift")
    assert ended.code == code, ended.out + ended.err


@pytest.mark.parametrize("engine", ["duckdb", pytest.param("postgres", marks=pytest.mark.slow)])
def test_the_figures_follow_the_evaluators_settings(cli, tenant):
    dice = random.Random(1)
    before, after = ([dice.uniform(low, 5) for _ in range(400)] for low in (2, 1.6))
    windows(tenant, *([{"score": score} for score in side] for side in (before, after)))
    windows(tenant, scores(50, 0), scores(0, 50), agent="other")
    assert cli("evals", "evaluators", "set", "Judge", "--pass-threshold", 3, "--scale", 1, 5).code == 0
    rate, mean, _ = json.loads(cli("evals", "drift", "--agent", "triage", "--json").out)["scores"]
    assert [rate["before"], rate["after"]] == [
        sum(score >= 3 for score in side) / 400 for side in (before, after)
    ]
    assert mean["after"] == pytest.approx(sum(after) / 400)
    plain = stats.ttest_ind(before, after, equal_var=False).pvalue
    assert plain < mean["p_adjusted"] < 5 * plain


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
