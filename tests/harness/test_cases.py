import json
from pathlib import Path

import pytest

from signaldb_core.errors import BadData
from signaldb_core.files.eval_sets import read_cases, write_cases
from signaldb_harness import Case, Cases, load_cases, run
from support.eval_sets import version_of
from support.harness import echo, write

ROWS = [
    {"id": "en", "input": "hello", "expected": "hello"},
    {"id": 7, "input": {"q": 'a "[" ,'}, "expected": {"regex": "a"}, "metadata": {"category": "policy"}},
    {"input": "café", "expected": {"city": "Paris"}, "tags": None},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)),
        ("a.json", json.dumps(ROWS)),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.JSON", json.dumps({"description": "cases", "cases": ROWS, "name": "a"}, indent="\t")),
    ],
)
def test_every_shape_gives_the_same_cases_and_version(name, content):
    Path(name).write_bytes(content.encode())
    cases, clean = load_cases(name), load_cases(write("a clean.jsonl", *ROWS))
    assert (list(cases), cases.version, cases.name, clean.name) == (
        list(clean),
        clean.version,
        "a",
        "a-clean",
    )
    assert [(case.reference, case.category) for case in cases] == [
        ("hello", None),
        (None, "policy"),
        ({"city": "Paris"}, None),
    ]


def test_a_derived_id_never_changes():
    # The first 16 digits of `printf '{"a":1,"b":2}' | sha256sum`.
    assert Case({"b": 2, "a": 1}).id == Case({"a": 1, "b": 2}, "other").id == "43258cff783fe703"
    with pytest.raises(BadData, match="needs an `id`"):
        Case(object())


def test_the_version_follows_all_content_and_equals_the_servers():
    edits = [{}, {"expected": "b"}, {"expected": {"exact": "b"}}, {"metadata": {"k": 1}}, {"tags": ["t"]}]
    edits += [{"input": "1"}, {"input": 1}, {"category": "c"}, {"expected": ""}]
    assert len({Cases([Case(**{"input": "a", "id": "x", **edit})]).version for edit in edits}) == len(edits)
    row = {"id": "a", "input": "q", "reference": "r", "expected_tools": ["t"], "tags": ["x"], "category": "c"}
    stored = read_cases(write("set.jsonl", row, {"id": "b", "input": ""}).read_bytes())
    Path("export.jsonl").write_bytes(b"".join(write_cases(stored)))
    assert load_cases("export.jsonl").version == version_of(stored)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"input": "b", "expectd": "b"}, "unknown field 'expectd'"),
        ({"id": "first", "input": "b"}, "the id 'first' is also on line"),
        ({"id": "x" * 129, "input": "b"}, "`id` must be"),
        ({"id": "b"}, "`input` is required"),
        ({"input": "b", "tags": "one"}, "`tags` must be a list"),
        ("text", "not a JSON object"),
        *(
            ({"input": "b", "expected": expected}, cause)
            for expected, cause in [
                ({"must_contian": ["a"]}, "unknown check 'must_contian'"),
                ({"contains": ["a"]}, "unknown check 'contains'"),
                ({"exact": "a", "colour": 1}, "unknown check 'colour'"),
                ({"must_contain": ["a", " "]}, "must_contain must not be empty"),
                ({"must_not_contain": []}, "must_not_contain must not be empty"),
                ({"must_contain": [4]}, "takes text"),
                ({"error_contains": ""}, "must not be empty"),
                ({"error_contains": "a", "regex": "b"}, "leaves no output"),
                ({"regex": "("}, "not a valid pattern"),
                ({"similar_to": {"text": "a", "minimum": 1}}, "unknown field 'minimum'"),
                ({"similar_to": {"text": "a", "min": 0}}, "above 0"),
                ({"file_exists": "a/../../b"}, "leaves the workspace"),
                ({"file_contains": {"path": "/notes.txt", "text": "a"}}, "leaves the workspace"),
                ({"command": "make test"}, "list of arguments"),
                ({"judge": "Polite?"}, "needs a model"),
                ({"exact": None}, "nothing would judge"),
            ]
        ),
    ],
)
@pytest.mark.parametrize(("name", "line"), [("cases.jsonl", 2), ("cases.json", 8)])
def test_a_bad_case_is_named_by_line_and_cause(row, cause, name, line):
    rows = [{"id": "first", "input": "[{,", "expected": "a"}, row]
    write(name, *rows) if name.endswith("l") else Path(name).write_text(json.dumps({"cases": rows}, indent=1))
    with pytest.raises(BadData) as refused:
        run(name, echo)
    assert str(refused.value).startswith(f"{name}, line {line}: ") and cause in str(refused.value)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b"\n", "holds no case"),
        ("a.jsonl", b'{"input": "caf\xe9"}', "not valid UTF-8"),
        ("a.jsonl", b'{"input": "a"}\n{"input', "line 2: the JSON ends too early"),
        ("a.json", b'{"input": "a"}\n{"input": "b"}', "one case on each line .jsonl"),
        ("a.json", b'{"cases": [], "nmae": 1}', "unknown field 'nmae'"),
        ("a.json", b"3", "must be a list"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(BadData, match=cause):
        load_cases(name)
