"""A table saved as .xlsx gives the same results as its CSV, and a hostile one is refused."""

import dataclasses
import datetime
import io
import zipfile

import pytest

from signaldb_core.errors import BadData
from signaldb_core.files.eval_sets import read_cases, read_set_file
from signaldb_core.files.options import UPLOAD_LIMITS
from signaldb_core.records.columns import NO_SCORE
from support.files import problems, read, refused, rows, xlsx

HEADER = ["Case ID", "name", "score", "explanation"]
BODY = [["größe", "Tone", 0.125, 'a, "b"\nc'], [7, "Tone", True], ["007", "Tone", "85%"]]
CSV = 'case_id,name,score,explanation\ngröße,Tone,0.125,"a, ""b""\nc"\n7,Tone,1,\n007,Tone,0.85,\n'
SHEET = "xl/worksheets/sheet1.xml"


def rewritten(name, change, data=None):
    saved = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data or xlsx(HEADER, *BODY))) as old,
        zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return saved.getvalue()


def hide_the_first(book):
    book.worksheets[0].sheet_state = "hidden"


SAVED = {
    "plain": lambda: xlsx(HEADER, *BODY),
    "title and margin": lambda: xlsx(["Results"], [], *([None, *row] for row in [HEADER, [], *BODY])),
    "notes first": lambda: xlsx(Notes=[["Read me"]], Empty=[], Data=[HEADER, *BODY]),
    "hidden sheet": lambda: xlsx(Old=[HEADER, BODY[0]], Data=[HEADER, *BODY], edit=hide_the_first),
    "merged cells": lambda: xlsx(HEADER, *BODY, edit=lambda book: book.worksheets[0].merge_cells("B2:B4")),
    "wrong size": lambda: rewritten(SHEET, lambda xml: xml.replace(b'ref="A1:D4"', b'ref="A1:B2"')),
    "formula": lambda: rewritten(SHEET, lambda xml: xml.replace(b"<v>0.125", b"<f>1/8</f><v>0.125")),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_workbook_reads_like_its_csv(how):
    assert (read(SAVED[how]()).format, rows(SAVED[how]())) == ("xlsx", rows(CSV))


def test_a_formula_that_failed_or_never_ran_is_an_evaluator_error():
    found = rows(xlsx(HEADER, ["a", "n", "#DIV/0!"], ["b", "n", "=1/2"]))
    assert [row["error"] for row in found] == [NO_SCORE] * 2


def test_a_problem_is_named_by_the_sheets_own_row():
    # Excel makes a date of 1/2.
    [(row, column, reason)] = problems(xlsx(HEADER, BODY[0], [], ["b", "n", datetime.date(2026, 1, 2)]))
    assert (row, column, reason) == (4, "score", "'2026-01-02' is not a finite number")
    assert "the header has 'id', 'points'" in str(refused(xlsx(["id", "points"], ["a", 1])))
    assert "no results" in str(refused(xlsx()))


def test_sheets_of_results_are_systems_to_choose_from():
    book = xlsx(old=[HEADER, ["a", "n", 1]], new=[HEADER, ["a", "n", 0]])
    assert "choose one with --system, by name or number: 1 'old', 2 'new'" in str(refused(book))
    assert [rows(book, system=name)[0]["score"] for name in ("old", "2")] == [1, 0]


def rows_added(xml, more):
    return xml.replace(b"</sheetData>", more + b"</sheetData>")


def one_part_as_many_sheets():
    large = rewritten(SHEET, lambda xml: rows_added(xml, b" " * 100_000))
    again = b"".join(b'<sheet name="s%d" sheetId="%d" r:id="rId1"/>' % (n, n) for n in range(2, 100))
    namespace = b'<sheets xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships">'
    return rewritten("xl/workbook.xml", lambda xml: xml.replace(b"<sheets>", namespace + again), large)


HOSTILE = {
    "would inflate": lambda: rewritten(SHEET, lambda xml: rows_added(xml, b" " * (3 << 20))),
    "DOCTYPE": lambda: rewritten(SHEET, lambda xml: b'<!DOCTYPE a [<!ENTITY e "e">]>' + xml),
    "not UTF-8": lambda: rewritten(SHEET, lambda xml: xml.decode().encode("utf-16")),
    "holds over": lambda: rewritten(SHEET, lambda xml: rows_added(xml, b"<row/>" * 6000)),
    "styles and the like": lambda: rewritten("xl/styles.xml", lambda xml: b"<a>%s</a>" % (b"<xf/>" * 600)),
    "MiB of text": lambda: xlsx(HEADER, *[{"XFD": 1}] * 20),
    "would hold more than": lambda: rewritten(SHEET, lambda xml: rows_added(xml, b'<row r="999999999"/>')),
    "a tag or text of over": lambda: rewritten(
        SHEET, lambda xml: rows_added(xml, b"<row%s/>" % (b" " * 400_000))
    ),
    "too many comments": lambda: rewritten(
        SHEET, lambda xml: rows_added(xml, b"<!--%s-->" % (b"</ " * 200_000))
    ),
    "overlap": one_part_as_many_sheets,
    "damaged": lambda: rewritten(SHEET, lambda xml: xml[:-40]),
    "truncated": lambda: xlsx(HEADER, *BODY)[:-30],
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_a_bomb_or_a_broken_workbook_is_refused(cause):
    limits = dataclasses.replace(
        UPLOAD_LIMITS, inflated_bytes=2 << 20, text_bytes=1 << 20, json_values=20_000
    )
    assert cause in str(refused(HOSTILE[cause](), limits=limits))


def test_a_workbook_is_called_what_it_is_where_text_is_needed():
    book = xlsx(HEADER, *BODY)
    assert "workbook" in str(refused(book, format="csv"))
    for reading in (lambda: read_cases(book), lambda: read_set_file(book, "set.xlsx")):
        with pytest.raises(BadData, match="workbook"):
            reading()
