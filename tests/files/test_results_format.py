"""Our own CSV and JSONL."""

import dataclasses

import pytest

from signaldb_core.files.options import UPLOAD_LIMITS, format_of_name
from signaldb_core.records.columns import NO_SCORE
from support.files import FAULTS, jsonl, problems, read, refused, rows, rows_of, scored

ROW = {"case_id": "c", "name": "Correct", "score": 1}
TRACE, SPAN = "ab" * 16, "cd" * 8


def test_every_column_is_read_alike_from_both_formats():
    row = {
        "case_id": "c", "name": "n", "score": -0.25, "label": "Odd", "error": "Timeout", "explanation": "why",
        "trace_id": TRACE, "span_id": SPAN, "evaluator": "judge@2", "trial": 3, "latency_ms": 12.5,
        "tokens_in": 100, "tokens_out": 20, "cost_usd": 0.01, "category": "billing", "input": "q",
        "output": "a", "task_error": "late crash", "verdict": "fail", "direction": "lower", "scale_min": -1.0,
        "scale_max": 5.0, "set_version": "v3",
    }  # fmt: skip
    csv = ",".join(row) + ",other\n" + ",".join(map(str, row.values())) + ",ignored\n"
    assert rows(csv) == rows(jsonl({**row, "other": [1], "agent": "ignored"})) == [row]
    assert read(jsonl({**row, "agent": "ignored"})).agent is None


def test_text_is_trimmed_and_json_scalars_become_text():
    given = {"case_id": 7, "name": " n\u00a0", "label": True, "explanation": " ", "evaluator": 1.5}
    given |= {"score": " 0.5 ", "trial": "2", "trace_id": TRACE.upper(), "error": None, "Score": 9}
    assert rows(jsonl(given)) == [
        {
            "case_id": "7",
            "name": "n",
            "score": 0.5,
            "label": "true",
            "trace_id": TRACE,
            "evaluator": "1.5",
            "trial": 2,
        }
    ]


@pytest.mark.parametrize(
    ("change", "column", "reason"),
    [
        ({"case_id": " "}, "case_id", "required"),
        ({"name": None}, "name", "required"),
        ({"case_id": "é" * 65}, "case_id", "longer than 128 bytes"),
        ({"name": "n" * 257}, "name", "longer than 256 bytes"),
        ({"name": ["n"]}, "name", "not an array"),
        ({"label": {}}, "label", "not an object"),
        ({"score": "good"}, "score", "'good' is not a finite number"),
        ({"score": float("inf")}, "score", "not a finite number"),
        ({"score": "1e999"}, "score", "not a finite number"),
        ({"score": 10**400}, "score", "not a finite number"),
        ({"score": "1_0"}, "score", "not a finite number"),
        ({"verdict": "maybe"}, "verdict", "not pass or fail"),
        ({"direction": "down"}, "direction", "not higher or lower"),
        ({"latency_ms": "slow"}, "latency_ms", "not a finite number"),
        ({"cost_usd": -1}, "cost_usd", "negative"),
        ({"tokens_in": 1.5}, "tokens_in", "not a non-negative integer"),
        ({"scale_max": "five"}, "scale_max", "not a finite number"),
        ({"category": ["safety"]}, "category", "not an array"),
        ({"trial": 1.5}, "trial", "not a non-negative integer"),
        ({"trial": -1}, "trial", "not a non-negative integer"),
        ({"trial": 2**63}, "trial", "not a non-negative integer"),
        ({"trace_id": "ab"}, "trace_id", "not 32 hex"),
        ({"trace_id": "0" * 32}, "trace_id", "all zeros"),
        ({"trace_id": TRACE, "span_id": "g" * 16}, "span_id", "not 16 hex"),
        ({"span_id": SPAN}, "span_id", "needs a trace_id"),
    ],
)
def test_a_bad_cell_is_named_by_line_and_column(change, column, reason):
    [(row, found, why)] = problems(jsonl(ROW) + b"\n" + jsonl(ROW | change))
    assert (row, found) == (3, column)
    assert reason in why


def test_ids_of_exactly_the_limit_are_kept():
    [row] = rows(jsonl(ROW | {"case_id": "é" * 64, "name": "n" * 256}))
    assert (row["case_id"], row["name"]) == ("é" * 64, "n" * 256)


def test_problems_come_in_file_order_with_their_total():
    error = refused(b'{"score": "x"}\n[1]\n{"case_id": \n' + jsonl(*[{"case_id": "c", "score": 1}] * 200))
    assert [(found.row, found.column) for found in error.details[:6]] == [
        (1, "score"), (1, "case_id"), (1, "name"), (2, None), (3, None), (4, "name"),
    ]  # fmt: skip
    assert (len(error.details), error.details[-1].row) == (100, 98)
    assert str(error).endswith("(205 problems in all)")
    assert (
        str(refused(jsonl({"case_id": "c", "score": 1}))) == "invalid results file: row 1, `name`: required"
    )


def test_a_csv_problem_is_on_the_line_that_its_row_starts_on():
    csv = 'case_id,name,score,explanation\na,n,1,"two\nlines"\n\nb,n,oops,"x\ny"\n'
    assert [(row, column) for row, column, _ in problems(csv)] == [(5, "score")]
    assert problems(csv + "c,n,1\n")[1] == (7, None, "has 3 fields, but the header has 4")


def test_a_stray_quote_cannot_swallow_rows():
    for rest in ("b,n,0,fine\n", 'b,n,0,"fine"\n'):
        assert problems('case_id,name,score,explanation\na,n,1,"oops\n' + rest)[0][:2] == (2, None)


@pytest.mark.parametrize("lines", [b'{"case_id":"c",\n"name":"n","score":1}', jsonl(ROW).strip() * 2])
def test_a_line_holds_exactly_one_object(lines):
    assert problems(jsonl(ROW) + lines)[0][:2] == (2, None)


@pytest.mark.parametrize(
    ("content", "column", "reason"),
    [
        ("", None, "no results"),
        ("case_id,name,score\n", None, "no results"),
        ("case_id,score\na,1\nb,1\n", "name", "missing"),
        ("case_id,name,score,SCORE\na,n,1,1\n", "score", "more than once"),
    ],
)
def test_a_fault_of_the_whole_file_has_no_row(content, column, reason):
    [(row, found, why)] = problems(content)
    assert (row, found) == (None, column)
    assert reason in why


@pytest.mark.parametrize(("header", "line"), [(b"", jsonl(ROW)), (b"case_id,name,score\n", b"c,n,1\n")])
def test_the_row_limit_is_exact(header, line):
    limits = dataclasses.replace(UPLOAD_LIMITS, rows=50)
    assert len(rows(header + line * 50, limits=limits)) == 50
    assert "more than 50 rows" in problems(header + line * 51, limits=limits)[0][2]


def test_a_task_error_needs_only_a_case():
    crash = {"case_id": "c", "task_error": "boom"}
    assert rows(jsonl(crash, crash | {"name": "n"})) == [{"kind": 1, **crash}] * 2
    assert rows(jsonl(ROW | {"task_error": False})) == [ROW]
    assert problems(jsonl(crash | {"score": 0})) == [(1, "name", "required")]


def test_booleans_mean_the_same_in_a_spreadsheet_as_in_json():
    table = b"case_id,name,score,verdict,task_error\na,n,0,TRUE,False\nb,n,1,failed,FALSE\n"
    scored = {"name": "n", "task_error": False}
    lines = jsonl(
        scored | {"case_id": "a", "score": 0, "verdict": True},
        scored | {"case_id": "b", "score": 1, "verdict": False},
    )
    assert rows(table) == rows(lines)
    assert [(row["verdict"], row.get("task_error")) for row in rows(table)] == [
        ("pass", None),
        ("fail", None),
    ]
    wide = read(b"case_id,n,task_error\na,1,False\nb,,FALSE\nc,,True\n", score_columns=("n",))
    assert wide.results["task_error"].to_pylist() == [None, None, "True"]
    crash = b'<testsuite><testcase name="a"><error message="False"/></testcase></testsuite>'
    assert rows_of(read(crash))[0]["task_error"] == "the task failed"


def test_an_error_of_false_is_no_error():
    assert rows(jsonl(ROW | {"error": False})) == [ROW]
    table = b"case_id,name,score,error\na,n,0,False\nb,n,,True\n"
    assert [row.get("error") for row in rows(table)] == [None, "True"]


def test_a_placeholder_for_a_measure_is_no_value():
    unknown = {"latency_ms": "N/A", "cost_usd": float("nan"), "tokens_in": "None", "verdict": "-"}
    file = read(jsonl(ROW, ROW | unknown | {"tokens_out": 20.0, "input": {"q": 1}}))
    assert (rows_of(file)[1], file.warnings) == (ROW | {"tokens_out": 20, "input": '{"q": 1}'}, ())


@pytest.mark.parametrize(
    ("name", "mean", "results"),
    [("error-placeholders.csv", 0.25, 4), ("score-boolean.jsonl", 0.5, 2), ("trial-float.csv", 0.5, 2)],
)
def test_what_a_data_frame_writes_is_read_as_it_was_meant(name, mean, results):
    [found] = scored(read((FAULTS / name).read_bytes())).figures().evaluators
    assert (found.mean, found.results, found.errors) == (mean, results, 0)


@pytest.mark.parametrize("nothing", ["", "NaN", "N/A", "#DIV/0!", "None"])
def test_an_empty_score_is_an_evaluator_error(nothing):
    expected = [ROW, {"case_id": "d", "name": "Correct", "error": NO_SCORE}]
    assert rows(f"case_id,name,score\nc,Correct,1\nd,Correct,{nothing}\n") == expected
    for value in (nothing, None, float("nan")):
        assert rows(jsonl(ROW, ROW | {"case_id": "d", "score": value})) == expected


def test_a_row_without_a_place_for_a_score_is_refused():
    reason = "needs a score, a label or an error"
    assert problems(jsonl(ROW, {"case_id": "d", "name": "n"})) == [(2, None, reason)]
    assert problems("case_id,name,points\nc,n,1\n") == [(2, None, reason)]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(("verdcit", "verdict"), ("verdicts", "verdict"), ("taskError", "task_error"), ("eror", "error")),
        *(("lable", "label"), ("Cost (USD)", "cost_usd"), ("catagory", "category"), ("trail", "trial")),
    ],
)
def test_a_misspelt_column_that_could_change_a_decision_is_refused(written, meant):
    for content in (f"case_id,name,score,{written}\nc,n,1,fail\n", jsonl(ROW, ROW | {written: "fail"})):
        [(_, column, reason)] = problems(content)
        assert (column, f"is this `{meant}`?" in reason) == (written, True)


def test_other_columns_are_not_taken_for_misspellings():
    others = dict.fromkeys(["scorer", "labels", "trials", "tokens", "latency", "store", "version"], 1)
    assert rows(jsonl({"case_id": "c", "name": "n", "label": "pass"} | others))[0]["label"] == "pass"
    assert rows("case_id,name,verdict,verdict2\nc,n,pass,fail\n")[0]["verdict"] == "pass"


def test_a_verdict_is_read_under_any_of_its_names_on_any_line():
    assert rows("case_id,name,score,Passed\nc,Correct,1,0\n") == [ROW | {"verdict": "fail"}]
    for failed in ({"passed": False}, {"signaldb.eval.verdict": "fail"}):
        assert rows(jsonl(ROW, ROW | failed)) == [ROW, ROW | {"verdict": "fail"}]


def test_an_exports_errors_are_never_placeholders():
    assert rows(jsonl(ROW | {"error": "None", "signaldb_export": 1}))[0]["error"] == "None"


def test_text_that_no_store_could_hold_is_repaired():
    for text, stored in (("a\0b", "a\ufffdb"), ("half \ud83d", "half \ufffd")):
        assert rows(jsonl(ROW | {"explanation": text}))[0]["explanation"] == stored
    file = read(jsonl(ROW | {"explanation": "x" * (2**20 + 1)}))
    assert rows_of(file)[0]["explanation"].endswith("[cut at 1 MiB]")
    assert "1 value cut" in file.warnings[0]


def test_jsonl_takes_a_byte_order_mark_and_attribute_names():
    named = {
        "signaldb.eval.case_id": "c",
        "gen_ai.evaluation.name": "Correct",
        "gen_ai.evaluation.score.value": 1,
    }
    assert rows(b"\xef\xbb\xbf" + jsonl(named).replace(b"\n", b"\r\n")) == [ROW]


def test_a_name_suggests_a_format():
    names = ["a.CSV", "a.tsv", "a.jsonl", "a.ndjson", "a.json", "csv"]
    assert [format_of_name(name) for name in names] == ["csv", "csv", "jsonl", "jsonl", None, None]
