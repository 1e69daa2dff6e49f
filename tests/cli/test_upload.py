"""`evals upload` as a CI job uses it."""

import io
import json
import sys

import pytest

from signaldb_core.errors import Unavailable
from signaldb_core.files import writing
from support.files import SAMPLES, jsonl, read, sample, scored
from support.mock_server import MockServer, Reply

RUN = ("--agent", "triage", "--version", "2", "--set", "golden")
# Mean 0.6 and pass rate 0.75 over four, with one error in five.
ROWS = [
    *({"case_id": f"c{n}", "name": "judge.v2", "score": score} for n, score in enumerate((1, 0.9, 0.5, 0))),
    {"case_id": "c4", "name": "judge.v2", "error": "timeout"},
    {"case_id": "c0", "name": "Tone of voice", "label": "warm"},
]


def test_an_upload_prints_its_run_id_summary_and_link(upload, tenant):
    ended = upload(ROWS)
    [run] = tenant.get("/evals/runs")["runs"]
    assert f"run id: {run['run_id']}" in ended.err
    assert "judge.v2 5 1 0.600 75.0%" in ended.words
    assert f"{tenant.server.api_url}/evals/runs" in ended.out


def test_json_is_the_answer_alone_and_a_rerun_stores_nothing_more(upload, tenant):
    for _ in range(2):
        answer = upload(ROWS, "--run-id", "ci-7", "--json", "--fail-if", "judge.v2.mean < 0").json
        assert (answer["run_id"], answer["rows"], "_links" in answer) == ("ci-7", 6, True)
    assert tenant.get("/evals/run", id="ci-7")["results"] == 6


@pytest.mark.parametrize(
    ("condition", "code"),
    [
        # With the error as a failure it would be 0.6, and as a pass 0.8.
        ("judge.v2.pass_rate < 0.6", 0),
        ("judge.v2.pass_rate < 0.75", 3),
        ("judge.v2.pass_rate<=0.75", 1),
        ("judge.v2.pass_rate > .75", 3),
        ("judge.v2.pass_rate > .8", 0),
        ("judge.v2.pass_rate >= 75e-2", 1),
        ("judge.v2.results == 5", 1),
        ("judge.v2.results != 5", 0),
        ("judge.v2.mean < 0.61", 1),
        ("judge.v2.mean < -1", 0),
        ("judge.v2.error_rate == 0.2", 1),
        (" Tone of voice.results < 1 ", 0),
        ("Tone of voice.pass_rate < 0", 1),  # It has none.
        ("Absent.mean < 0", 1),
    ],
)
def test_a_condition_that_holds_exits_1_and_the_run_is_stored_either_way(upload, tenant, condition, code):
    ended = upload(ROWS, "--fail-if", condition)
    assert ended.code == code
    assert (f"fail-if: {condition} (" in ended.err) == (code == 1)
    assert (f"fail-if cannot tell: {condition} (" in ended.err) == (code == 3)
    assert tenant.get("/evals/runs")["total_runs"] == 1


def test_every_condition_that_held_is_listed_with_the_crashes_that_it_counts(upload):
    crash = {"case_id": "c9", "task_error": "boom"}
    err = upload([*ROWS, crash], "--fail-if", "judge.v2.mean < 1", "--fail-if", "judge.v2.pass_rate < 90").err
    assert "fail-if: judge.v2.mean < 1 (mean is 0.48, with 1 crashed trial as failed)" in err
    assert "fail-if: judge.v2.pass_rate < 90 (pass_rate is 0.6, with 1 crashed trial as failed)" in err
    assert "runs from 0 to 1" in err


@pytest.mark.parametrize(
    "condition",
    [
        "",
        "a.mean",
        "a.mean = 1",
        "a.mean =< 1",
        "mean < 1",
        "a.median < 1",
        "a.mean <",
        "a.mean < nan",
        "a.mean < 9%",
    ],
)
def test_a_malformed_condition_exits_2_before_anything_is_uploaded(upload, tenant, condition):
    ended = upload(ROWS, "--fail-if", condition)
    assert (ended.code, ended.err.count("\n")) == (2, 1)
    assert tenant.get("/evals/runs")["total_runs"] == 0


def test_compare_to_prints_the_comparison_and_a_link_with_both_ids(upload, tenant):
    tenant.upload("old & good", [{"case_id": "c3", "name": "judge.v2", "score": 1}])
    words = upload(ROWS, "--run-id", "new", "--compare-to", "latest:1").words
    assert "1 case regressed" in words
    assert "/evals/compare?baseline=old+%26+good&candidate=new" in words


@pytest.mark.parametrize("baseline", ["latest:0", "latest:", "@previous", "@pinned"])
def test_a_first_run_with_no_baseline_only_warns(upload, baseline):
    ended = upload(ROWS, "--compare-to", baseline)
    assert (ended.code, "warning: nothing to compare with" in ended.err) == (0, True)


def test_a_write_only_key_links_to_a_run_id_but_cannot_find_the_latest(upload, tenant):
    key = ("--api-key", tenant.new_key("evals:write"))
    assert "baseline=old&candidate=" in upload(ROWS, *key, "--compare-to", "old").words
    assert upload(ROWS, *key, "--compare-to", "latest:1").code == 2
    assert upload(ROWS, *key, "--compare-to", "latest:1", "--fail-if", "judge.v2.mean < 1").code == 1


def test_a_rejected_file_lists_its_problems_by_line(upload):
    ended = upload(
        [{"name": "a", "score": 1}, *ROWS, {"case_id": "c", "name": "a", "score": "x"}], "--run-id", "r"
    )
    first, *problems = ended.err.splitlines()
    assert (ended.code, first.startswith("error: ")) == (2, True)
    assert [problem.split(":")[0] for problem in problems] == ["  line 1, case_id", "  line 8, score"]


def test_standard_input_can_be_uploaded(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"case_id,name,score\nc,a,1\n")))
    assert cli("evals", "upload", "-", *RUN, "--format", "csv", "--json").json["rows"] == 1


def test_a_file_that_cannot_be_sent_is_named(cli, tmp_path):
    with (tmp_path / "big.csv").open("wb") as big:
        big.truncate((4 << 30) + 1)
    for name, cause in (("none.csv", "No such file"), (".", "Is a directory"), ("big.csv", "limit of 4 GiB")):
        ended = cli("evals", "upload", tmp_path / name, *RUN)
        assert (ended.code, ended.err.count("\n")) == (2, 1)
        assert cause in ended.err


def test_server_trouble_is_never_taken_for_a_tripped_gate(upload):
    with MockServer(Reply(503, headers={"Retry-After": 0})) as server:
        ended = upload(ROWS, "--url", server.url, "--run-id", "ci-7", "--fail-if", "judge.v2.mean < 1")
        assert (ended.code, len(server.seen)) == (2, 4)
        assert "again with the run id ci-7" in ended.err
        assert (upload(ROWS, "--url", server.url, "--no-retry").code, len(server.seen)) == (2, 5)


@pytest.mark.parametrize(
    "name",
    [
        "inspect/baseline.eval",
        "inspect/candidate.json",
        "promptfoo/baseline.jsonl",
        "promptfoo/candidate.json",
        "pytest/candidate.xml",
        "beetle/candidate/report.json",
        "evalbeacon/synthetic-candidate.json",
        "pydantic-evals/candidate.json",
        "strands-evals/candidate.json",
    ],
)
def test_a_harness_file_is_stored_as_it_reads_locally_and_as_its_dry_run_says(cli, tenant, name):
    preview = cli("evals", "upload", SAMPLES / name, *RUN, "--dry-run", "--json").json
    assert tenant.get("/evals/runs")["total_runs"] == 0
    stored = cli("evals", "upload", SAMPLES / name, *RUN, "--json").json
    assert (stored["rows"], stored["evaluators"]) == (preview["rows"], preview["evaluators"])
    local = scored(read(sample(name))).figures().model_dump(mode="json")
    run = tenant.get("/evals/run", id=stored["run_id"])
    assert {key: run[key] for key in local} == local


def test_the_file_names_its_run_unless_flags_do(cli):
    stored = cli("evals", "upload", SAMPLES / "inspect/baseline.eval", "--set", "mine", "--json").json
    assert (stored["agent"], stored["version"], stored["set"]) == ("triage_6", "1.8.0", "mine")
    junit = ("evals", "upload", SAMPLES / "pytest/candidate.xml", "--agent", "triage")
    assert "Agent triage\nVersion give --version\nSet pytest" in cli(*junit, "--dry-run").words
    assert cli(*junit, "--dry-run", "--fail-if", "test.pass_rate < 0.9").code == 1
    ended = cli(*junit)
    assert (ended.code, "give --version" in ended.err) == (2, True)


def test_a_wide_table_in_another_encoding_is_read_by_its_flags(cli, tmp_path):
    (file := tmp_path / "sheet.txt").write_bytes("Frage;Güte;Ton\ngröße;0,5;1\nb;0,25;\n".encode("cp1252"))
    wide = ("--case-column", "Frage", "--score-column", "Güte", "--score-column", "Ton")
    assert "--encoding" in cli("evals", "upload", file, *RUN, *wide).err
    assert "Güte 2 0 0.375 50.0%" in cli("evals", "upload", file, *RUN, *wide, "--encoding", "cp1252").words


def test_a_file_of_several_systems_asks_which(cli, tmp_path):
    first = json.loads(sample("promptfoo/baseline.jsonl").splitlines()[0])
    (file := tmp_path / "both.jsonl").write_bytes(jsonl(first, first | {"provider": {"id": "other"}}))
    assert "--system, by name or number: 1 'echo', 2 'other'" in cli("evals", "upload", file, *RUN).err
    named = ("--agent", "triage", "--set", "golden", "--json")
    assert cli("evals", "upload", file, *named, "--system", "2").json["version"] == "other"


def test_an_upload_in_parts_that_breaks_off_is_completed_by_a_rerun(upload, tenant, monkeypatch):
    whole, cut = upload(ROWS, "--json").json, writing.upload_parts

    def breaking_off(results):
        yield next(cut(results, max_rows=2))
        raise Unavailable("lost the connection")

    flags = ("--run-id", "big", "--json")
    monkeypatch.setattr("signaldb_client.calls.uploads.MAX_FILE_BYTES", 1)
    monkeypatch.setattr(writing, "upload_parts", breaking_off)
    ended = upload(ROWS, *flags)
    assert (ended.code, "2 rows are stored so far" in ended.err) == (2, True)
    monkeypatch.setattr(writing, "upload_parts", lambda results: cut(results, max_rows=2))
    parts = upload(ROWS, *flags).json
    for key in ("name", "results", "errors", "mean", "pass_rate"):
        assert [each[key] for each in parts["evaluators"]] == [each[key] for each in whole["evaluators"]]
    assert (parts["cases"], tenant.get("/evals/run", id="big")["results"]) == (5, 6)
