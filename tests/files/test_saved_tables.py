"""A table as people save it gives the same results as a clean one."""

import gzip
import json

import pytest

from signaldb_core.files.writing import to_parquet
from signaldb_core.records.columns import NO_SCORE
from support.files import jsonl, problems, read, refused, rows, rows_of, sample

CLEAN = 'case_id,name,score,explanation\ngröße,Tone,0.5,"a, b; c"\n007,Tone,0.25,\n'
RESULTS = [
    {"case_id": "größe", "name": "Tone", "score": 0.5, "explanation": "a, b; c"},
    {"case_id": "007", "name": "Tone", "score": 0.25},
]
BODY = CLEAN.partition("\n")[2]
SAVED = {
    "clean": CLEAN,
    "semicolons": 'case_id;name;score;explanation\ngröße;Tone;0,5;"a, b; c"\n007;Tone;0,25;\n',
    "tabs": "case_id\tname\tscore\texplanation\ngröße\tTone\t0.5\ta, b; c\n007\tTone\t0,25\t\n",
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("0.25", '"0,25"'),
    "percentages": CLEAN.replace("0.5", "50%").replace("0.25", "25.0 %"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "header case and spaces": " Case ID , NAME,Score ,Explanation\n" + BODY,
    "attribute names": "signaldb.eval.case_id,gen_ai.evaluation.name,gen_ai.evaluation.score.value,"
    "gen_ai.evaluation.explanation\n" + BODY,
    "title": 'sep=,\nResults; by name; "final\n,,,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "spaces after commas": "case_id, name, score, explanation\n"
    'größe, Tone, 0.5, "a, b; c"\n007, Tone, 0.25,\n',
    "unnamed columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "two files joined": CLEAN.replace("007", "case_id,name,score,explanation\n007"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_saved_table_reads_like_a_clean_one(how):
    assert rows(SAVED[how]) == RESULTS


def test_a_long_cell_is_kept_whole():
    long = "line\n" * 40_000 + "end"
    for ending in ("", ",,,\n"):
        assert rows(f'case_id,name,score,explanation\nc,n,1,"{long}"\n{ending}')[0]["explanation"] == long


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "mac-roman"])
def test_another_encoding_is_read_only_when_named(encoding):
    assert rows(CLEAN.encode(encoding), encoding=encoding) == RESULTS
    error = refused(CLEAN.encode(encoding))
    assert "not valid UTF-8" in str(error)
    assert "--encoding" in str(error)
    assert not error.details


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "punycode", "a\0"])
def test_only_a_charset_is_an_encoding(encoding):
    assert "unknown encoding" in str(refused(CLEAN, encoding=encoding))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "2"], [1.234, 2]),
        (["1.234,5", "1 000", "−0,125", "1,5E-03"], [1234.5, 1000, -0.125, 0.0015]),
        (["1,234.5", "1,000,000"], [1234.5, 10**6]),
    ],
)
def test_a_files_other_numbers_settle_its_decimal_mark(cells, numbers):
    found = rows("case_id;name;score\n" + "".join(f"c;n;{cell}\n" for cell in cells))
    assert [row["score"] for row in found] == numbers


@pytest.mark.parametrize("cells", [["1,234", "2"], ["1.234", "0,5"], ["1,234", "0,5", "0.5"]])
def test_an_ambiguous_number_is_never_guessed(cells):
    [(row, column, reason)] = problems("case_id;name;score\n" + "".join(f"c;n;{cell}\n" for cell in cells))
    assert (row, column) == (2, "score")
    assert f"'{cells[0]}' could mean" in reason


def test_an_unquoted_decimal_comma_is_not_read_as_two_cells():
    assert problems("case_id,name,score,label\nc,n,0,5,\n") == [
        (2, None, "has 5 fields, but the header has 4")
    ]


WIDE = {"case_column": "Question ID", "score_columns": ("Tone", "input"), "hint": "csv"}


def test_a_wide_table_gives_a_result_for_each_cell():
    table = "question id;tone;input;latency_ms;task_error;name\n"
    table += "q1;0,5;pass;12;;x\nq2;;FAIL;;;\nq3;;;;boom;\nq4;N/A;none;;;\n"
    file = read(table, **WIDE)
    assert rows_of(file) == [
        {"case_id": "q1", "name": "Tone", "score": 0.5, "latency_ms": 12},
        {"case_id": "q1", "name": "input", "label": "pass", "latency_ms": 12},
        {"case_id": "q2", "name": "Tone", "error": NO_SCORE},
        {"case_id": "q2", "name": "input", "label": "FAIL"},
        {"kind": 1, "case_id": "q3", "task_error": "boom"},
        {"case_id": "q4", "name": "Tone", "error": NO_SCORE},
        {"case_id": "q4", "name": "input", "label": "none"},
    ]


def test_a_wide_rows_error_explains_its_empty_cells_or_else_all():
    found = rows("Question ID,Tone,input,error\nq1,,0,Timeout\nq2,0,0,Timeout\nq3,1,1,None\n", **WIDE)
    assert [row.get("error") for row in found] == ["Timeout", None, "Timeout", "Timeout", None, None]


def test_a_measure_may_bear_its_unit():
    [row] = rows('case_id,name,score,cost_usd,latency_ms\nc,n,0.5,$0.02,"1,200 ms"\n')
    assert (row["cost_usd"], row["latency_ms"]) == (0.02, 1200)


def test_wide_jsonl_is_read_too():
    found = rows(
        jsonl({"id": 1, "f1": 1, "ok": True}, {"id": 2, "f1": 0.5}),
        case_column="id",
        score_columns=("f1", "ok"),
    )
    assert found == [
        {"case_id": "1", "name": "f1", "score": 1},
        {"case_id": "1", "name": "ok", "label": "true"},
        {"case_id": "2", "name": "f1", "score": 0.5},
        {"case_id": "2", "name": "ok", "error": NO_SCORE},
    ]


def test_a_wide_table_names_its_own_columns_in_problems():
    assert problems("Question ID,Tone,input\nq1,1,1\nq2,good,1\n", **WIDE) == [
        (3, "Tone", "'good' is not a finite number")
    ]
    assert problems("Question ID,Tone\nq1,1\n", **WIDE)[0][:2] == (None, "input")
    assert problems(jsonl({"case_id": "c", "a": 1}), score_columns=("b",))[0][:2] == (None, "b")
    assert "--score-column" in str(refused(sample("promptfoo/candidate.csv")))


def test_the_case_column_of_a_long_table_can_be_named():
    assert rows("id,case_id,name,score\na,b,n,1\n", case_column="id") == [
        {"case_id": "a", "name": "n", "score": 1}
    ]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("0,5;1.250;15.300", (1250, 15300)),
        ("0.5;1.250;1,200", (1.25, 1200)),
        ("1;2;15.000", (2, 15000)),
        ("1;2;1,200", (2, 1200)),
        ("0.5;2;120.000", (2, 120)),
    ],
)
def test_thousands_in_a_measure_follow_the_files_decimal_mark(cells, values):
    [row] = rows(f"case_id;name;score;latency_ms;tokens_in\nc;n;{cells}\n")
    assert (row["latency_ms"], row["tokens_in"]) == values


@pytest.mark.parametrize(
    ("last", "cases", "warning"),
    [
        ("Total;1,4;2", 3, "sum up the others: 'Total'"),
        ("TOTAL:;1,4;\nAverage;0,47;67%", 3, "sum up the others: 'TOTAL:', 'Average'"),
        ("mean;0,47;0,67", 3, "sum up the others: 'mean'"),
    ],
)
def test_a_row_of_totals_is_not_a_case(last, cases, warning):
    file = read(f"Question ID;Tone;input\nq1;0,5;1\nq2;0,4;0\nq3;0,5;1\n{last}\n", **WIDE)
    assert len({row["case_id"] for row in rows_of(file)}) == cases
    assert warning in file.warnings[0]


def test_a_last_row_that_only_looks_like_a_total_is_never_guessed():
    table = "Question ID;Tone;input\nq1;0,5;1\nq2;0,4;0\n"
    [(row, _, reason)] = problems(table + "Average;0,9;0\n", **WIDE)
    assert (row, "delete the row, or move it up" in reason) == (4, True)
    assert rows(table + "sum;1;0\n", **WIDE)[-1]["case_id"] == "sum"


def test_a_long_table_may_end_in_totals_too():
    assert rows(CLEAN + "Average,Tone,0.38,\nTotal,,0.75,\n") == RESULTS
    assert "looks like a total" in str(refused(CLEAN + "Total,Tone,7,\n"))
    assert rows(CLEAN + "sum,Tone,0.75,\n")[-1]["case_id"] == "sum"


@pytest.mark.parametrize("typed", ["TONE", "Tone.", "Ｔｏｎｅ"])
def test_an_evaluator_typed_another_way_is_the_same_unless_a_case_has_both(typed):
    assert {row["name"] for row in rows(CLEAN + f"c,{typed},0,\n")} == {"Tone"}
    assert {row["name"] for row in rows(CLEAN + f"007,{typed},0,\n")} == {"Tone", typed}
    results = [{"case_id": n, "name": name, "score": 1} for n, name in enumerate(["Tone", "Tone", typed, 7])]
    assert [row["name"] for row in rows(jsonl(*results))] == ["Tone", "Tone", "Tone", "7"]


def test_a_column_is_found_however_its_accents_are_encoded():
    assert rows("Pru\u0308fung,name,score\na,n,1\n", case_column="Pr\xfcfung")[0]["case_id"] == "a"


@pytest.mark.parametrize("hint", [None, "jsonl"])
def test_json_rows_may_end_in_cr_or_stand_in_an_array(hint):
    assert rows(jsonl(*RESULTS).replace(b"\n", b"\r"), hint=hint) == RESULTS
    for indent in (None, 2):
        assert rows(json.dumps(RESULTS, indent=indent), hint=hint) == RESULTS
    assert problems(json.dumps([*RESULTS, 7], indent=2), hint=hint) == [(3, None, "not a JSON object")]
    lines = sample("promptfoo/baseline.jsonl")
    assert rows(b"[" + b",".join(lines.splitlines()) + b"]", hint=hint) == rows(lines)


def test_a_packed_or_binary_table_is_called_what_it_is():
    assert "gzip" in str(refused(gzip.compress(CLEAN.encode()), hint="csv"))
    assert "Parquet" in str(refused(b"".join(to_parquet([read(CLEAN).results]))))
