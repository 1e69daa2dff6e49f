"""A bad document is refused with its position and what would do instead."""

import json

import pytest

from support.otlp import SCORE
from support.queries import document, table, where

COUNT = {"fn": "count", "as": "n"}


@pytest.fixture
def engine():
    return "duckdb"


def nested(depth):
    predicate = where("body", "exists")["where"]
    for _ in range(depth - 1):
        predicate = {"not": predicate}
    return {"where": predicate}


def series(step):
    return document({"aggregate": {"aggs": [COUNT], "step": step}}, result="series")


REFUSED = [
    ([], "document", "must be an object"),
    (document(source="metrics"), "from", "'logs' or 'traces'"),
    (document(irVersion=17), "irVersion", "16"),
    (document(range={"from": "yesterday", "to": "now"}), "range", "now-7d"),
    (document(range={"from": "now"}), "range.to", "is required"),
    (document(result="table"), "result", "must be 'rows'"),
    (document({"extract": {}}), "pipeline[0]", "where, aggregate, order, limit, topk or bottomk"),
    (document({"limit": 1, "topk": {"n": 1, "of": "a"}}), "pipeline[0]", "exactly one key"),
    (document({"limit": -1}), "pipeline[0].limit", "greater than or equal to 0"),
    (document(where("body", "like", "a")), "pipeline[0].where.op", "'contains', 'regex' or 'exists'"),
    (document(where("body", "between", ["a"])), "pipeline[0].where", "two values"),
    (document(where(SCORE, "gt", "high")), "pipeline[0].where.value", "holds a number"),
    (document(where(SCORE, "contains", "1")), "pipeline[0].where.op", "needs a string"),
    (document(where("any", "in", [1, "a"])), "pipeline[0].where.value", "all strings"),
    (document(where("body", "regex", "(a")), "pipeline[0].where.value", "cannot be read"),
    (document(where("body", "regex", r"a\pL")), "pipeline[0].where.value", "at character 2"),
    (document(where("log.attributes", "exists")), "pipeline[0].where.field", "`fields`"),
    (document(where("status.code", "eq", "bad"), source="traces"), "pipeline[0].where.value", "ok or error"),
    (table(aggs=[{"fn": "median", "as": "m"}]), "pipeline[0].aggregate.aggs[0].fn", "'quantile'"),
    (table(aggs=[{"fn": "avg", "as": "m", "of": "body"}]), "pipeline[0].aggregate.aggs[0].of", "a number"),
    (
        table(aggs=[{"fn": "last", "as": "m", "of": "body"}], irVersion=4),
        "pipeline[0].aggregate.aggs[0]",
        "irVersion 5",
    ),
    (table(by=["body"], fields=["m"]), "fields[0]", "use body or n"),
    (series("0s"), "pipeline[0].aggregate.step", "longer than zero"),
    (document(nested(17)), "pipeline[0].where", "more than 16 deep"),
    (document(*[{"limit": 1}] * 33), "pipeline", "at most 32"),
    (document(*[{"where": {"or": [nested(1)["where"]] * 200}}] * 2), "pipeline", "more than 256 conditions"),
    (document(where("a", "in", [1] * 10_001)), "pipeline[0].where.value", "10,000"),
    (document(*[{"topk": {"n": 1, "of": "a"}}] * 17), "pipeline", "more than 16 keys"),
]


def test_each_fault_is_named_with_its_position(tenant):
    for asked, position, advice in REFUSED:
        answer = tenant.http.post("/query", json=asked)
        assert answer.status_code == 400, (position, answer.text)
        assert answer.json()["details"][0]["column"] == position, answer.text
        assert f"`{position}`" in answer.json()["error"] and advice in answer.json()["error"], answer.text
    assert tenant.http.post("/query", json=document(nested(16))).status_code == 200


def test_json_that_python_reads_but_a_database_cannot_is_refused_or_mended(tenant):
    template = json.dumps(document(where("any", "eq", "VALUE")))
    deep = json.dumps(document({"where": "VALUE"}))
    for text, status in [
        (template.replace('"VALUE"', "NaN"), 400),
        (template.replace('"VALUE"', "1e999"), 400),
        (template.replace('"VALUE"', "9" * 5000), 400),
        (template.replace("VALUE", r"a\u0000\ud83d"), 200),
        (deep.replace('"VALUE"', '{"not":' * 500 + "{}" + "}" * 500), 400),
        (deep.replace('"VALUE"', "[" * 200_000), 400),
    ]:
        answer = tenant.http.post("/query", content=text, headers={"Content-Type": "application/json"})
        assert answer.status_code == status, (text[-80:], answer.text)
