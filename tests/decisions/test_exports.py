"""Exports decide as their stored runs do, by what the server knows beside the results."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from support import otlp
from support.decisions import telemetry
from support.decisions.formats import FORMATS
from support.decisions.routes import Copies, Outcome, cli_gate
from support.decisions.runs import CORRECT, good_run

pytestmark = pytest.mark.parametrize("engine", ["duckdb", pytest.param("postgres", marks=pytest.mark.slow)])


def results(cases=30, **columns):
    return [{"case_id": f"c{n}", "name": "Grade", "score": 0.9} | columns for n in range(cases)]


def exported(user, run_id, *scopes):
    files = [Path(f"{run_id}.{ending}") for ending in ("jsonl", "csv")]
    headers = {"Authorization": f"Bearer {user.tenant.new_key(*scopes)}"} if scopes else {}
    for file in files:
        query = {"id": run_id, "format": file.suffix[1:]}
        file.write_bytes(user.tenant.http.get("/evals/run/export", params=query, headers=headers).content)
    return Copies(run_id, *files, None, ())


def outcome(user):
    return user.outcome(exported(user, "old"), exported(user, "new"))


@pytest.mark.lengthy
def test_a_stored_threshold_and_labels_count(user):
    user.tenant.upload("old", results() + results(name="Tone", score=None, label="warm"))
    user.tenant.upload("new", results(score=0.895) + results(name="Tone", score=None, label="curt"))
    user.do("evaluators", "set", "Tone", "--pass-label", "warm", "--pass-label", "curt")
    assert outcome(user) == Outcome("pass")
    user.do("evaluators", "set", "Grade", "--pass-threshold", "0.9")
    assert outcome(user) == Outcome("fail", ("significant_drop",))
    Path("gate.toml").write_text("[evaluators.Grade]\npass_threshold = 0.5")
    assert cli_gate(user.cli, "old.csv", "new.csv", "--policy", "gate.toml")["decision"] == "pass"


@pytest.mark.lengthy
def test_a_run_that_was_uploaded_twice_is_an_error(user):
    user.tenant.upload("old", results())
    user.tenant.upload("new", results())
    user.tenant.upload("new", results(3, score=0.8))
    assert outcome(user) == Outcome("error", ("duplicate_results",))


@pytest.mark.lengthy
def test_a_run_that_is_open_or_waiting_does_not_pass(user):
    user.tenant.upload("old", [row for trial in range(3) for row in results(trial=trial)])
    first = {otlp.NAME: "Grade", otlp.SCORE: 0.9, otlp.RUN: "new", "signaldb.eval.trial": 0}
    telemetry.send(
        user.tenant, otlp.logs(*(otlp.result(first | {otlp.CASE: f"c{n}"}) for n in range(30))), "json"
    )
    assert outcome(user) == Outcome("inconclusive", ("still_open",))
    waiting = otlp.result(first, trace_id=otlp.TRACE_ID, span_id=otlp.SPAN_ID)
    telemetry.send(user.tenant, otlp.logs(waiting), "json")
    assert outcome(user) == Outcome("error", ("still_open", "waiting_results"))


@pytest.mark.lengthy
def test_a_case_that_left_the_set_is_not_missing_and_a_narrow_key_never_passes(user):
    Path("cases.jsonl").write_text(
        "".join(f'{{"id": "c{n}", "input": "q{n}", "category": "safety"}}\n' for n in range(30))
    )
    assert user.cli("admin", "eval-sets", "create", "golden", "--agent", "a", "-f", "cases.jsonl").code == 0
    user.tenant.upload("old", results())
    assert user.cli("admin", "eval-sets", "remove", "golden", "c29").code == 0
    user.tenant.upload("new", results(29))
    assert outcome(user) == Outcome("pass")
    Path("strict.toml").write_text("require_same_versions = true")
    for sides in (("old", "new"), ("old.csv", "new.jsonl")):
        answer = cli_gate(user.cli, *sides, "--policy", "strict.toml")
        assert Outcome.of(answer) == Outcome("error", ("require_same_versions",))

    narrow = exported(user, "new", "logs:read").jsonl
    assert "safety" not in narrow.read_text()
    assert "c29" not in narrow.read_text()
    assert "withheld" in Outcome.of(cli_gate(user.cli, "old.csv", narrow)).gates


@pytest.mark.lengthy
def test_exports_without_the_inputs_that_pair_their_cases_do_not_pass(user):
    run = good_run(random.Random(1), evaluators=[CORRECT])
    for name in ("old", "new"):
        FORMATS["logs-protobuf"].store(replace(run, name=name), user)
    old, new = (exported(user, name, "evals:read") for name in ("old", "new"))
    assert Outcome.of(cli_gate(user.cli, old.csv, new.jsonl)) == Outcome("inconclusive", ("withheld",) * 2)
    assert outcome(user) == Outcome("pass")


def test_a_damaged_state_is_refused(user):
    user.tenant.upload("old", results())
    copies = exported(user, "old")
    copies.jsonl.write_text(copies.jsonl.read_text().replace("started_at", "waiting"))
    assert "`run_state` is damaged" in cli_gate(user.cli, copies.csv, copies.jsonl)["reasons"][0]["detail"]
