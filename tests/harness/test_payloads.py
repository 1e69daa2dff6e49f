"""Whole inputs and outputs in a folder. tests/s3 has the same in a bucket."""

import shutil
from hashlib import sha256
from pathlib import Path

import pytest

from signaldb_core.errors import BadData, NotFound, SignalDBError
from signaldb_harness import Case, Contains, Payloads, run, tool
from support.harness import echo, numbered, rows_in, write

KEY = "sk-proj-" + "a1B2c3D4" * 6


def objects(folder):
    return {file.name: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_what_the_results_cut_is_kept_whole_and_redacted_under_its_hash():
    long = "lamp " * 300_000 + KEY + " the end"
    report = run([Case("Mail ann@example.com")], lambda _: long, [Contains("end")], repeat=2, payloads="p")
    first, second = rows_in(report.file)
    whole = Payloads("p").get(first["output_ref"])
    assert len(first["output"]) < len(whole) and whole.startswith("lamp " * 300_000 + "[REDACTED")
    assert whole.endswith(" the end") and Payloads("p").get(first["input_ref"]) == "Mail [REDACTED:email]"
    assert second["output_ref"] == first["output_ref"] == report.trials[0].output_ref
    kept = objects("p")
    assert all(name == sha256(data).hexdigest() and KEY.encode() not in data for name, data in kept.items())
    assert len([data for data in kept.values() if data]) == 2


def test_a_stored_run_keeps_its_references_even_through_a_redacting_processor(cli):
    assert cli("admin", "processors", "redact").code == 0
    write("cases.jsonl", {"input": "größe\n2", "expected": "größe\n2"})
    command = ["evals", "run", "cases.jsonl", "--task", "support.harness:echo", "--no-trace"]
    assert cli(*command, "--run-id", "r", "--payloads", "p").code == 0
    assert cli("evals", "export", "r", "--output", "r.jsonl").code == 0
    assert cli("evals", "payload", rows_in("r.jsonl")[0]["output_ref"], "--payloads", "p").out == "größe\n2"


def test_a_replay_reads_recorded_results_from_the_payloads():
    calls = []

    @tool
    def search(query):
        calls.append(query)
        return {"hits": [query], "owner": "ann@example.com"}

    def task(case):
        return search(case.input)["hits"][0]

    run(numbered(2), task, record="calls.jsonl", payloads="p")
    assert "hits" not in Path("calls.jsonl").read_text() and b"ann@" not in b"".join(objects("p").values())
    run(numbered(2), task, record="calls.jsonl", payloads="p")
    assert len(rows_in("calls.jsonl")) == 2
    calls.clear()
    assert run(numbered(2), task, replay="calls.jsonl", payloads="p").figures.pass_rate == 1 and not calls
    with pytest.raises(BadData, match=r"line 1: .* give --payloads"):
        run(numbered(2), task, replay="calls.jsonl")

    missing, damaged = (next(Path("p").rglob(row["result_ref"][7:])) for row in rows_in("calls.jsonl"))
    missing.unlink()
    damaged.write_text('{"hits": ["1"]}')
    errors = [each.task_error for each in run(numbered(2), task, replay="calls.jsonl", payloads="p").trials]
    assert "has no payload" in errors[0] and "is damaged" in errors[1] and not calls


def test_an_outage_in_the_middle_of_a_run_loses_no_trial_and_no_payload():
    def task(case):
        if case.id == "c2":
            shutil.move("p", "earlier")
            Path("p").touch()
        return case.input

    report = run(numbered(8), task, payloads="p", out="r.jsonl")
    assert report.figures.pass_rate == 1 and "r.jsonl.payloads instead" in report.warnings[0]
    shutil.copytree("r.jsonl.payloads", "earlier", dirs_exist_ok=True)
    assert [Payloads("earlier").get(trial.output_ref) for trial in report.trials] == list("01234567")


@pytest.mark.parametrize(
    ("place", "said"),
    [
        ("file", "cannot write to"),
        (" ", "need a folder"),
        ("gs://bucket/x", "must be like s3://"),
        ("s3://id:hunter2@bucket/x", "must be like s3://"),
        ("s3://bucket/x?secret=hunter2", "must be like s3://"),
        ("s3://bucket/a/../b", "`..`"),
    ],
)
def test_a_store_that_cannot_be_used_stops_the_run_before_it_starts(place, said, monkeypatch):
    monkeypatch.setattr("signaldb_client.s3._file_system", None)  # None of these may get that far.
    Path("file").touch()
    with pytest.raises(SignalDBError, match=said) as refused:
        run(numbered(1), echo, payloads=place, out="r.jsonl")
    assert "hunter2" not in str(refused.value) and not list(Path().glob("r.jsonl*"))


def test_a_reference_cannot_lead_out_of_the_store():
    with pytest.raises(BadData, match="not a payload's reference"):
        Payloads("p").get("sha256:../../secret")
    with pytest.raises(NotFound):
        Payloads("p").get("sha256:" + "0" * 64)
