"""Any bytes give results or a refusal, and the quick ways of reading agree with the careful ones."""

import copy
import csv
import io
import json
import math
import re

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from signaldb_core.errors import BadData
from signaldb_core.files.options import FORMATS, UPLOAD_LIMITS, ReadOptions
from signaldb_core.files.tables import delimited, jsonl
from signaldb_core.files.tables.cells import KINDS, BadCell
from signaldb_core.files.tables.table import check
from signaldb_core.files.writing import upload_parts
from signaldb_core.records.columns import RESULTS
from support import files
from support.quick_forms import examples

TEXTS = [
    *(
        "",
        " ",
        "a",
        " b ",
        "größe",
        "\x1c",
        "\u00a0x\u3000",
        "\0",
        "a,b",
        'say "hi"',
        "two\nlines",
        "\r",
        "\ufeffa",
    ),
    *(
        "pass",
        "FAIL",
        "lower",
        "true",
        "0",
        "7",
        "007",
        "-0",
        "-1",
        "+1",
        "1.0",
        ".5",
        "5.",
        "1e3",
        "1e999",
        "nan",
    ),
    *("inf", "0x10", "1_0", "１", "9" * 19, "ab" * 16, "AB" * 16, "0" * 32, "cd" * 8, "x" * 129, "case_id"),
]
SCALARS = [
    *TEXTS,
    "\ud83d",
    None,
    True,
    False,
    0,
    1,
    -1,
    2**53 + 1,
    2**63,
    10**400,
    0.5,
    1.0,
    -0.0,
    1e300,
    math.nan,
]
VALUES = [*SCALARS, [], [1], {}, {"a": "b"}, [{}], [[]]]
GOOD = {"case_id": "c", "name": "n", "score": 0.5}


def outcome(cells_of):
    try:
        cells = cells_of()
        if cells is None:
            return None
        file = check(cells, "any", UPLOAD_LIMITS)
    except BadData as error:
        # By column, a whole number is read as a float, so a refusal quotes -1 as '-1.0'.
        return re.sub(r"(?<=\d)\.0'", "'", repr((str(error), error.details)))
    return repr(file.results.to_pylist()), file.results.schema, file.warnings


@pytest.mark.parametrize("column", KINDS)
def test_a_whole_column_reads_as_its_cells_do(column):
    kind, answered = KINDS[column], 0
    for value in SCALARS:
        if (
            value not in (None, "\ud83d", 2**63, 10**400)
            and (whole := kind.whole(pa.array([value, None]))) is not None
        ):
            try:
                expected = kind.one(value)
            except BadCell as fault:
                expected = fault
            assert (whole.to_pylist(), whole.type) == ([expected, None], RESULTS.field(column).type), value
            answered += 1
    assert answered >= 3


def tables(values):
    changes = st.dictionaries(st.sampled_from([*KINDS, "other"]), st.sampled_from(values), max_size=2)
    return st.lists(changes.map(lambda change: GOOD | change), min_size=1, max_size=3)


@settings(max_examples=examples(300))
@given(tables(VALUES), st.sampled_from(["\n", "\r\n", "\n\n", " \n", " ", "\r"]))
@example([GOOD, GOOD], "\n")
def test_both_ways_of_reading_jsonl_agree(rows, ending):
    data, keys = "".join(json.dumps(row) + ending for row in rows).encode(), {name: name for name in KINDS}
    quick = outcome(lambda: jsonl.by_column(data, keys, rows[0], UPLOAD_LIMITS))
    assert quick is not None or (rows, ending) != ([GOOD, GOOD], "\n")
    assert quick in (None, outcome(lambda: jsonl.by_row(data, keys, UPLOAD_LIMITS)))


@settings(max_examples=examples(300))
@given(
    tables(TEXTS),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["", "", "", '"', ",", " ", "\n"]),
    st.integers(0, 30),
)
@example([GOOD, GOOD], ",", "\n", "", 0)
def test_both_ways_of_reading_csv_agree(rows, separator, ending, stray, back):
    text = io.StringIO()
    names = list({name: None for row in rows for name in row})
    csv.DictWriter(text, names, delimiter=separator, lineterminator=ending).writerows(rows)
    body, at = text.getvalue(), max(0, len(text.getvalue()) - back)
    data = (separator.join(names) + ending + body[:at] + stray + body[at:]).encode()
    header = delimited.find_header(data, ReadOptions())
    quick = outcome(lambda: delimited.by_column(data, header, UPLOAD_LIMITS))
    assert quick is not None or (rows, stray) != ([GOOD, GOOD], "")
    assert quick in (None, outcome(lambda: delimited.by_row(data, header, UPLOAD_LIMITS)))


def small(name):
    """A sample with its long lists cut short, so that a change is likely to hit what is read."""

    def shorten(value):
        if isinstance(value, dict):
            return {
                key: shorten(item)
                for key, item in value.items()
                if key not in ("traces", "events", "messages")
            }
        return [shorten(item) for item in value[:2]] if isinstance(value, list) else value

    return shorten(json.loads(files.sample(name)))


DOCUMENTS = {
    "inspect": small("inspect/candidate.json"),
    "promptfoo": small("promptfoo/candidate.json"),
    "beetle": small("beetle/candidate/report.json"),
    "evalbeacon": small("evalbeacon/synthetic-candidate.json"),
    "pydantic-evals": small("pydantic-evals/candidate.json"),
    "strands": small("strands-evals/candidate.json"),
    "deepeval": small("deepeval/candidate.json"),
    "lm-eval": json.loads(files.sample("lm-eval/samples.jsonl").splitlines()[0]),
    "swe-bench": small("swe-bench/report.json"),
    "ragas": {"user_input": "q", "reference": "r", "faithfulness": 0.5, "mine": 1, "error": None, "id": 1},
    "jsonl": GOOD | dict.fromkeys(["agent", "input", "trial", "signaldb_export"], 1),
}
SEEDS = {
    **{format: json.dumps(document).encode() for format, document in DOCUMENTS.items()},
    "eval": files.sample("inspect/baseline.eval"),
    "junit": files.sample("pytest/candidate.xml"),
    "xlsx": files.xlsx(["case_id", "name", "score"], ["c", "n", 0.5]),
    "ragas.csv": b",user_input,faithfulness,mine\n0,q,,1\n1,r,0.5,x\nTotal,,0.5,1\n",
    "csv": b'Title\ncase_id;name;score;tokens_in;signaldb_export\nc;"n";0,5;1.200;1\n',
}


def assert_results_or_refusal(data, **options):
    try:
        file = files.read(data, **options)
    except BadData as error:
        assert str(error).encode() and "\n" not in str(error)
        assert all((found.reason + (found.column or "")).encode() for found in error.details)
        return
    file.results.validate(full=True)
    assert all(field == RESULTS.field(field.name) for field in file.results.schema)
    assert "\\u0000" not in json.dumps([file.results.to_pylist(), file.agent, file.version, file.set])
    assert repr((file.agent, file.version, file.set, file.warnings)).encode()
    [(part, _)] = upload_parts(file.results)
    assert sorted(map(repr, files.rows(part))) == sorted(map(repr, files.rows_of(file)))


@pytest.mark.lengthy
@pytest.mark.parametrize("seed", SEEDS)
@settings(max_examples=examples(60))
@given(st.data())
def test_damaged_bytes_give_results_or_a_refusal(seed, data):
    original = SEEDS[seed]
    # Counted from the end, where an archive keeps its directory.
    at = len(original) - data.draw(st.integers(0, min(len(original), 4000)))
    damaged = (
        original[:at]
        + data.draw(st.binary(max_size=4))
        + original[at + data.draw(st.sampled_from([0, 1, 4, 10**6])) :]
    )
    assert_results_or_refusal(damaged, format=data.draw(st.sampled_from([None] * 20 + list(FORMATS))))


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def changed(document, path, value):
    document = holder = copy.deepcopy(document)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return document


@pytest.mark.lengthy
@pytest.mark.parametrize("format", DOCUMENTS)
@settings(max_examples=examples(80))
@given(st.data())
def test_any_value_anywhere_gives_results_or_a_refusal(format, data):
    path = data.draw(st.sampled_from(PLACES[format]))
    assert_results_or_refusal(changed(DOCUMENTS[format], path, data.draw(st.sampled_from(VALUES))))


PLACES = {format: list(places(document)) for format, document in DOCUMENTS.items()}


@given(st.binary(max_size=40), st.sampled_from([None, *FORMATS]), st.sampled_from([None, "utf-16", "utf-7"]))
def test_any_bytes_give_results_or_a_refusal(data, format, encoding):
    assert_results_or_refusal(data, format=format, encoding=encoding)


@given(
    st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=30), st.integers(1, 12), st.integers(100, 900)
)
def test_parts_hold_every_row_once_and_keep_cases_together(cases, max_rows, max_bytes):
    results = files.read(files.jsonl(*(GOOD | {"case_id": case} for case in cases))).results
    parts = list(upload_parts(results, max_rows=max_rows, max_bytes=max_bytes))
    held = [[row["case_id"] for row in files.rows(part)] for part, _ in parts]
    assert sorted(case for part in held for case in part) == sorted(cases)
    assert [len(part) for part in held] == [count for _, count in parts]
    assert len({part for part, _ in parts}) == len(parts)
    assert all(len(part) <= max_bytes and count <= max_rows for part, count in parts)
    for case in set(cases):
        if cases.count(case) <= min(max_rows, max_bytes // 80):
            assert sum(case in part for part in held) == 1
