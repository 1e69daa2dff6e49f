"""Ragas's table, and what it shares with other wide tables."""

import csv
import io
from statistics import fmean

import pytest

from signaldb_core.records.columns import NO_SCORE
from support.files import FAULTS, figures, jsonl, public, read, refused, rows, rows_of, xlsx

HEADER = ["user_input", "retrieved_contexts", "response", "reference", "faithfulness", "polite", "note"]
TABLE = [["Where?", "['a']", "Here", "Paris", 0.5, 1, "7"], ["When?", "['b']", "", "May", None, 0, "late"]]
TABLE += [["Who?", "[]", "Me", "Ana", 1, 1, "fine"]]


def as_csv(*table):
    text = io.StringIO()
    csv.writer(text).writerows(table)
    return text.getvalue()


def cells(content, **options):
    return [(r["case_id"], r["name"], r.get("score", r.get("error"))) for r in rows(content, **options)]


@pytest.mark.parametrize(
    "content",
    [
        as_csv(HEADER, *TABLE),
        as_csv(["", *HEADER], *([at, *row] for at, row in enumerate(TABLE))),
        as_csv(["Faithfulness"], [], HEADER, *TABLE, [""] * 7),
        jsonl(*(dict(zip(HEADER, row, strict=True)) for row in TABLE)),
        xlsx(HEADER, *TABLE),
    ],
    ids=["csv", "index", "title", "jsonl", "xlsx"],
)
def test_it_needs_no_flags_however_it_was_saved(content):
    file = read(content)
    assert (file.format, rows(content, format="ragas")) == ("ragas", rows_of(file))
    assert cells(content) == [
        *(("Where?", "faithfulness", 0.5), ("Where?", "polite", 1), ("When?", "faithfulness", NO_SCORE)),
        *(("When?", "polite", 0), ("Who?", "faithfulness", 1), ("Who?", "polite", 1)),
    ]
    assert (rows_of(file)[0]["input"], rows_of(file)[0]["output"]) == ("Where?", "Here")


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("name", "case_column", "cases", "mean", "errors"),
    [
        ("wide-empty-cells.csv", "question", 10, 1, 8),
        ("wide-nan.jsonl", "q", 2, 1, 1),
        ("wide-long-question.csv", "user_input", 2, 0.75, 0),
        ("wide-no-id-column.csv", None, 2, 0.75, 0),
    ],
)
def test_no_cell_of_a_wide_table_vanishes(name, case_column, cases, mean, errors, named):
    flags = {"case_column": case_column, "score_columns": ("faithfulness",)} if named else {}
    file = read((FAULTS / name).read_bytes(), **flags)
    found = figures(file)["faithfulness"]
    assert (len(file.results["case_id"].unique()), found.mean, found.errors) == (cases, mean, errors)


@pytest.mark.parametrize(
    "name", ["ragas-ask-docs-2.csv", "ragas-ask-my-docs.csv", "ragas-long-questions.csv"]
)
def test_other_teams_tables_give_ragass_own_means(name):
    data = public(f"harness-files/{name}").read_bytes()
    table = list(csv.DictReader(io.StringIO(data.decode(), newline="")))
    expected = {}
    for metric in table[0].keys() & {
        "faithfulness",
        "answer_relevancy",
        "context_precision",
        "context_recall",
    }:
        scores = [float(row[metric]) for row in table if row[metric]]  # Ragas's mean skips NaN.
        expected[metric] = (pytest.approx(fmean(scores)) if scores else None, len(table) - len(scores))
    file = read(data)
    assert {name: (each.mean, each.errors) for name, each in figures(file).items()} == expected
    assert len(file.results["case_id"].unique()) == len(table)


def test_ragass_metrics_carry_their_direction():
    found = rows("user_input,noise_sensitivity(mode=relevant),harmfulness,context_recall,mine\nq,0.9,1,1,1\n")
    assert [row.get("direction") for row in found] == ["lower", "lower", "higher", None]
    assert "direction" not in rows("case_id,harmfulness\nq,1\n", score_columns=("harmfulness",))[0]


def test_a_long_question_keeps_its_id_and_its_whole_text():
    questions = ["why " * 40 + end for end in "ab"]
    first = rows(as_csv(["user_input", "faithfulness"], *([q, 1] for q in questions)))
    later = rows(as_csv(["user_input", "faithfulness"], ["new", 1], *([q, 0] for q in questions)))
    assert [row["case_id"] for row in first] == [row["case_id"] for row in later[1:]]
    assert first[0]["case_id"] != first[1]["case_id"]
    assert [row["input"] for row in first] == questions
    assert rows(f"q,name,score\n{questions[0]},n,1\n", case_column="q")[0]["case_id"] == first[0]["case_id"]


def test_one_question_is_two_cases_only_if_their_references_differ():
    table = "user_input,reference,faithfulness\nq,a,1\nq,b,0\nq,a,1\n"
    first, second, third = (row["case_id"] for row in rows(table))
    assert first == third != second


def test_a_conversation_is_known_by_its_first_message():
    turns = [{"content": "Book it", "type": "human"}, {"content": "Done", "type": "ai"}]
    for content in (
        jsonl({"user_input": turns, "tool_call_accuracy": 1}),
        as_csv(["user_input", "tool_call_accuracy"], [turns, 1]),
    ):
        assert cells(content) == [("Book it", "tool_call_accuracy", 1)]


def test_a_row_that_nothing_scored_keeps_the_places_of_those_below():
    table = [["faithfulness", "context_recall"], [1, 1], [None, None], [0, 0]]
    for content in (as_csv(*table), xlsx(*table)):
        assert cells(content)[::2] == [
            ("0", "faithfulness", 1),
            ("1", "faithfulness", NO_SCORE),
            ("2", "faithfulness", 0),
        ]


def test_a_numbered_case_carries_what_shows_that_it_moved():
    [row] = rows(",response,reference,bleu_score\n4,Lyon,Paris,0\n")
    assert (row["case_id"], row["input"]) == ("4", "Paris")
    assert rows("id,question,a\n7,Where?,1\n", score_columns=("a",))[0]["input"] == "Where?"


def test_a_metric_that_the_first_line_lacks_is_still_read():
    lines = jsonl({"question": "a", "faithfulness": 1}, {"question": "b", "faithfulness": 1, "mine": 0})
    assert figures(read(lines))["mine"].results == 2


def test_a_first_column_that_repeats_is_no_case_id():
    assert [case for case, *_ in cells("model,faithfulness\ngpt,1\ngpt,0\n")] == ["0", "1"]


@pytest.mark.parametrize(
    "table",
    [
        "test,metric,value\nq1,faithfulness,0.9\nq2,faithfulness,0.1\n",
        "test,metric,value\nq1,faithfulness,pass\nq2,faithfulness,fail\n",
        "user_input,response,metric,score\nq,a,tone,1\nq,a,safety,0\n",
    ],
)
def test_a_long_table_with_other_headings_is_not_taken_for_it(table):
    assert "required column is missing" in str(refused(table))
