"""What only spans hold, ids that moved or changed form, and uploads in parts: alike by every route."""

import csv
import io
import json
import random
import unicodedata
from dataclasses import replace
from functools import partial

import pytest

from signaldb_core.files import writing
from support.decisions import spoilings
from support.decisions.formats import FORMATS
from support.decisions.routes import Outcome, cli_gate
from support.decisions.runs import CORRECT, LATENCY_MS, TOKENS_IN, TOKENS_OUT, good_run

ON_RESULTS, IN_SPANS = FORMATS["results.jsonl"], FORMATS["logs-protobuf"]


@pytest.fixture
def baseline():
    return good_run(random.Random(1), evaluators=[CORRECT])


def costing(run, name, cost):
    return replace(run.changed(lambda trial: replace(trial, stated_cost=cost)), name=name)


def with_ids(run, ids):
    return run.changed(lambda trial: replace(trial, case=ids[trial.case]))


def worse(baseline):
    """The candidate, and the questions that it has begun to get wrong."""
    candidate = replace(spoilings.wrong_answers(baseline, random.Random(2)), name="candidate")
    pairs = zip(baseline.trials, candidate.trials, strict=True)
    return candidate, {old.question for old, new in pairs if old.passed and not new.passed}


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize(("name", "engine"), [("span-events-json", "postgres"), ("evals-run", "duckdb")])
def test_a_cost_that_only_spans_hold_fails_by_every_route(user, baseline, name):
    old = user.send(costing(baseline, "cheap", 0.003), FORMATS[name])
    new = user.send(costing(baseline, "dear", 0.05), FORMATS[name])
    for route, answer in user.answers(old, new).items():
        assert Outcome.of(answer) == Outcome("fail", ("max_cost_increase_pct",)), route
        assert "rose by 1,566.7% from $0.003 to $0.05" in answer["reasons"][0]["detail"], route


def test_exports_carry_what_spans_hold_but_their_texts_take_the_scope_for_traces(user, baseline):
    IN_SPANS.store(costing(baseline, "run", 0.05), user)

    def exported(format, *scopes):
        headers = {"Authorization": f"Bearer {user.tenant.new_key(*scopes)}"}
        text = user.tenant.http.get(f"/evals/run/export?id=run&format={format}", headers=headers).text
        rows = csv.DictReader(io.StringIO(text)) if format == "csv" else map(json.loads, text.splitlines())
        return {row["case_id"]: row for row in rows}

    usage = {"latency_ms": LATENCY_MS, "tokens_in": TOKENS_IN, "tokens_out": TOKENS_OUT, "cost_usd": 0.05}
    for format in ("jsonl", "csv"):
        whole, narrow = exported(format, "evals:read", "traces:read"), exported(format, "evals:read")
        for trial in baseline.trials:
            for row in (whole[trial.case], narrow[trial.case]):
                assert {column: float(row[column]) for column in usage} == usage
            assert (whole[trial.case]["input"], whole[trial.case]["output"]) == (trial.question, trial.answer)
        assert not any(row.get("input") or row.get("output") for row in narrow.values())


@pytest.mark.lengthy
@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("format", "engine"),
    [
        pytest.param(ON_RESULTS, "duckdb", id="on-results-duckdb"),
        pytest.param(IN_SPANS, "postgres", id="in-spans-postgres"),
        pytest.param(ON_RESULTS, "postgres", id="on-results-postgres", marks=pytest.mark.slow),
        pytest.param(IN_SPANS, "duckdb", id="in-spans-duckdb", marks=pytest.mark.slow),
    ],
)
def test_shuffled_ids_are_paired_by_their_inputs(user, baseline, format):
    candidate, broken = worse(baseline)
    ids = dict(zip(baseline.cases, random.Random(3).sample(baseline.cases, len(baseline.cases)), strict=True))
    candidate = with_ids(candidate, ids)
    regressed = {trial.case for trial in candidate.trials if trial.question in broken}
    for route, answer in user.answers(user.send(baseline, format), user.send(candidate, format)).items():
        counts = answer["comparison"]["counts"]
        found = Outcome.of(answer), counts["regressions"], counts["improvements"]
        assert found == (Outcome("fail", ("significant_drop",)), len(broken), 0), route

    sides = {"run": "candidate", "baseline": "baseline"}
    listed = user.tenant.get("/evals/cases", **sides)["cases"]
    assert {row["case_id"]: row["baseline_cells"][CORRECT]["mean"] for row in listed} == {
        ids[trial.case]: trial.scores[CORRECT] for trial in baseline.trials
    }
    assert {row["case_id"] for row in listed if row["change"]["outcome"] == "regression"} == regressed

    was = next(each for each in baseline.trials if each.question in broken and ids[each.case] != each.case)
    case = user.tenant.get("/evals/case", case=ids[was.case], **sides)
    assert (case["baseline"]["input"], case["candidate"]["input"]) == (was.question, was.question)
    assert (case["baseline"]["output"], case["change"]["outcome"]) == (was.answer, "regression")


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", [pytest.param("duckdb", marks=pytest.mark.slow), "postgres"])
def test_ids_that_differ_in_unicode_form_are_one_case(user, baseline):
    def written(run, form):
        return with_ids(run, {case: unicodedata.normalize(form, f"Größe-é-{case}") for case in run.cases})

    candidate, broken = worse(baseline)
    baseline, candidate = written(baseline, "NFD"), written(candidate, "NFC")
    for route, answer in user.answers(
        user.send(baseline, IN_SPANS), user.send(candidate, ON_RESULTS)
    ).items():
        found = Outcome.of(answer), answer["comparison"]["counts"]["regressions"]
        assert found == (Outcome("fail", ("significant_drop",)), len(broken)), route

    sides = {"run": "candidate", "baseline": "baseline"}
    assert user.tenant.get("/evals/cases", **sides)["total_cases"] == len(baseline.cases)
    was = next(trial for trial in baseline.trials if trial.question in broken)
    for form in ("NFC", "NFD"):
        case = user.tenant.get("/evals/case", case=unicodedata.normalize(form, was.case), **sides)
        assert [case[side]["results"][0]["score"] for side in ("baseline", "candidate")] == [1, 0]
        assert (case["baseline"]["output"], case["change"]["outcome"]) == (was.answer, "regression")


@pytest.mark.lengthy
@pytest.mark.parametrize(("engine", "max_rows"), [("duckdb", 25), ("postgres", 40)])
def test_an_upload_in_parts_decides_as_its_file_does(user, monkeypatch, max_rows):
    monkeypatch.setattr("signaldb_client.calls.uploads.MAX_FILE_BYTES", 1)
    parts, cut = [], partial(writing.upload_parts, max_rows=max_rows)
    monkeypatch.setattr(writing, "upload_parts", lambda results: (parts.append(p) or p for p in cut(results)))
    chance, format = random.Random(4), FORMATS["beetle.json"]
    baseline = good_run(chance, repeats=3)
    candidate = spoilings.dropped_repeats(worse(baseline)[0], chance)
    files = format.store(baseline, user), format.store(candidate, user)
    assert len(parts) >= 6

    local, stored = cli_gate(user.cli, *files), user.http_gate("baseline", "candidate")
    assert Outcome.of(local) == Outcome("fail", Outcome.of(stored).gates)
    assert local["reasons"] == stored["reasons"]
    for part in ("counts", "evaluators"):
        assert local["comparison"][part] == stored["comparison"][part]
