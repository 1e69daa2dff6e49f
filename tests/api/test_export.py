"""An export carries all that is stored, and uploads again to the same figures."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from signaldb_core.files.writing import to_parquet
from signaldb_core.records.columns import ORIGINS, RESULTS
from signaldb_query.operations.runs import exported_trials
from signaldb_store.read import exported
from support.files import sample
from support.scenario import put_both

RUN = {"run_id": "a/b", "agent": "=triage", "version": "1", "set": "golden"}
FORMULAS = ["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", "\r=1", " =1", "'=1", "'", "＝1"]
# No file of one's own could hold most of these, but OTLP can send them.
ODD_ROWS = [
    {"name": "Tone", "score": -0.1},
    {"name": "Tone", "score": 1e-300, "case_id": "c" * 256},
    {"name": "Tone", "score": 0.1 + 0.2, "case_id": "a", "label": " pass ", "trial": 2},
    {"name": "Tone ", "case_id": "a ", "error": " ", "explanation": 'two\r\n"lines", 0,5'},
    {
        "name": "Tone",
        "case_id": "case_id",
        "verdict": "fail",
        "direction": "lower",
        "scale_min": 1,
        "scale_max": 5,
    },
    {
        "kind": 1,
        "task_error": "0",
        "case_id": "007",
        "latency_ms": 1.234,
        "tokens_in": 7,
        "cost_usd": 0.5,
    },
    *({"name": text, "case_id": text, "label": text, "output": text} for text in FORMULAS),
]
SAME = (
    "agent",
    "version",
    "set",
    "results",
    "cases",
    "errors",
    "task_errors",
    "unlinked",
    "pass_rate",
    "evaluators",
)
SAME += ("latency_ms", "tokens", "cost_usd")


def export(tenant, run_id, format):
    answer = tenant.http.get("/evals/run/export", params={"id": run_id, "format": format})
    assert answer.status_code == 200, answer.text
    return answer


def lines(tenant, run_id):
    return [json.loads(line) for line in export(tenant, run_id, "jsonl").content.splitlines()]


def assert_uploads_again(tenant, run_id, format):
    exported = export(tenant, run_id, format)
    answer = tenant.http.post(
        "/evals/results?run_id=copy",
        content=exported.content,
        headers={"Content-Type": exported.headers["content-type"]},
    )
    assert answer.status_code == 201, answer.text
    # Advice about a scale is for the scores themselves, and no fault of the file.
    assert [each for each in answer.json().get("warnings", []) if "outside its scale" not in each] == []
    first, second = (tenant.get("/evals/run", id=each) for each in (run_id, "copy"))
    assert [second[key] for key in SAME] == [first[key] for key in SAME]


@pytest.mark.lengthy
@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_what_only_otlp_accepts_uploads_again_unchanged(tenant, format):
    tenant.put([RUN | row for row in ODD_ROWS])
    assert_uploads_again(tenant, "a/b", format)
    assert all(copy.items() >= row.items() for row, copy in zip(ODD_ROWS, lines(tenant, "copy"), strict=True))


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["duckdb"])
@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_harness_run_uploads_again(tenant, format):
    tenant.http.post(
        "/evals/results?run_id=r&agent=a&version=1", content=sample("beetle/candidate/report.json")
    )
    assert_uploads_again(tenant, "r", format)


def test_a_spreadsheet_would_run_no_cell(tenant):
    tenant.put([RUN | row for row in ODD_ROWS])
    answer = export(tenant, "a/b", "csv")
    rows = list(csv.DictReader(io.StringIO(answer.text, newline="")))
    assert [row["output"] for row in rows[6:]] == ["'" + text for text in FORMULAS]
    assert (rows[0]["agent"], rows[0]["score"]) == ("'=triage", "-0.1")
    assert answer.headers["content-disposition"] == 'attachment; filename="a_b.csv"'


def test_every_format_carries_every_stored_column(tenant):
    filler = {pa.string(): "text", pa.int64(): 5, pa.int32(): 0, pa.float64(): 0.5}
    row, origin = (
        {
            field.name: '{"k":[1]}' if field.name.endswith("attributes") else filler[field.type]
            for field in schema
        }
        for schema in (RESULTS, ORIGINS)
    )
    row |= {"trace_id": "ab" * 16, "span_id": "cd" * 8}
    tenant.put([row], origins=[origin], arrived_ns=77)
    expected = row | origin | {"arrived_ns": 77, "signaldb_export": 1}
    expected["run_state"] = lines(tenant, "text")[0]["run_state"]
    assert json.loads(expected["run_state"])["set_version"] == "text"
    expected |= {"time_ns": 77, "sent_ns": 5, "id": lines(tenant, "text")[0]["id"]}
    del expected["origin"]
    parquet = pyarrow.parquet.read_table(pa.BufferReader(export(tenant, "text", "parquet").content))
    assert parquet.to_pylist() == [expected | {"review": None}]
    assert list(csv.DictReader(io.StringIO(export(tenant, "text", "csv").text))) == [
        {name: str(value) for name, value in expected.items()} | {"review": ""}
    ]
    assert lines(tenant, "text") == [
        {name: {"k": [1]} if name.endswith("attributes") else value for name, value in expected.items()}
    ]


def test_parquet_is_written_piece_by_piece():
    pieces = list(to_parquet(pa.table({"trial": [n] * 3}) for n in range(4)))
    assert len(pieces) == 5 and all(pieces)
    found = pyarrow.parquet.read_table(pa.BufferReader(b"".join(pieces)))
    assert found["trial"].to_pylist() == sorted([0, 1, 2, 3] * 3)


def test_an_export_in_small_parts_is_the_same_file(tenant, monkeypatch):
    put_both(tenant)
    whole = export(tenant, "new", "jsonl").content
    assert b'"output":' in whole  # From the spans.
    monkeypatch.setattr(exported, "PART_BYTES", 1)
    monkeypatch.setattr(exported_trials, "_KEPT_BYTES", 0)
    assert export(tenant, "new", "jsonl").content == whole


def test_an_unknown_run_or_format_is_refused(tenant):
    assert tenant.http.get("/evals/run/export?id=nothing").status_code == 404
    assert tenant.http.get("/evals/run/export?id=nothing&format=xml").status_code == 400
