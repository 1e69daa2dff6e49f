"""Inputs that once broke a parser."""

import gc
import io
import zipfile
from dataclasses import replace

import pytest

from signaldb_core.errors import BadData, Invalid
from signaldb_core.files.content import Content
from signaldb_core.files.eval_sets import read_cases
from signaldb_core.files.options import UPLOAD_LIMITS
from signaldb_core.files.reading import read_results
from support import otlp


@pytest.fixture
def engine():
    return "duckdb"


@pytest.mark.parametrize("scopes", [b"[null]", b'[{"scope": null}, null]'])
def test_a_null_scope_is_an_empty_one(scopes):
    export = otlp.read(b'{"resourceLogs": [null, {"scopeLogs": %s}]}' % scopes, is_json=True)
    assert (export.batch.rows, export.rejected) == (0, 0)


@pytest.mark.parametrize("span", [b"null", b'{"name": 1, "events": [null]}', b'{"events": [1, null]}'])
def test_a_null_in_a_span_that_is_refused_spares_its_neighbour(span):
    sound = b'{"traceId": "%s", "spanId": "%s", "name": "sound"}' % (b"a" * 32, b"b" * 16)
    body = b'{"resourceSpans": [{"scopeSpans": [{"spans": [%s, %s]}]}]}' % (span, sound)
    export = otlp.read(body, "traces", is_json=True)
    assert (export.batch.spans["name"].to_pylist(), export.rejected) == (["sound"], 1)


def test_every_route_documents_its_errors_as_json(tenant):
    paths = tenant.http.get(f"{tenant.server.api_url}/openapi.json").json()["paths"]
    kinds = {
        kind
        for routes in paths.values()
        for route in routes.values()
        for status, answer in route["responses"].items()
        if not status.startswith("2")
        for kind in answer.get("content", ())
    }
    assert kinds == {"application/json"}


def test_an_uploads_json_values_are_counted_before_they_are_parsed():
    limits, row = replace(UPLOAD_LIMITS, json_values=4), b'{"case_id": "a,b,[c]", "name": "n", "score": 1'
    assert read_results(b"[%s}]" % row, limits=limits).results.num_rows == 1
    too_many = b'[%s, "label": "pass"}]' % row
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writing:
        writing.writestr("header.json", too_many)
    for data in (too_many, archive.getvalue()):
        with pytest.raises(BadData, match="over 4 values"):
            read_results(data, limits=limits)


@pytest.mark.parametrize(("names", "end"), [(10_001, b"/>"), (500_000, b"")])
def test_a_flood_of_xml_attributes_is_refused_before_its_element_ends(names, end):
    data = b"<testsuite %s%s" % (b" ".join(b'a%x=""' % number for number in range(names)), end)
    with pytest.raises(BadData, match="too many attributes"):
        read_results(data, limits=UPLOAD_LIMITS)


def test_a_cases_file_is_not_read_on_once_its_problems_would_fill_the_memory(monkeypatch):
    monkeypatch.setattr("signaldb_core.files.eval_sets._MAX_PROBLEMS", 3)
    with pytest.raises(Invalid) as refusal:
        read_cases(b'{"id": ""}\n' * 50)
    assert {problem.row for problem in refusal.value.details} == {1, 2}


def test_a_flood_of_unknown_fields_is_one_problem(tenant):
    answer = tenant.http.post("/eval-sets", json=dict.fromkeys(map(str, range(101)), 1))
    assert [each["reason"] for each in answer.json()["details"]] == [
        "has 101 fields, nearly all of them unknown"
    ]


def test_a_refused_upload_is_freed_without_a_garbage_collection(tenant):
    gc.disable()
    try:
        assert tenant.http.post("/evals/results", content=b'{"never freed": 1}').status_code == 400
        assert not [
            each for each in gc.get_objects() if type(each) is Content and b"never freed" in each.data
        ]
    finally:
        gc.enable()
