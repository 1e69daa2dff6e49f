"""Seeded documents over seeded OTLP records: each engine must answer as the plain reference does."""

import json
import random

import pytest

from support import otlp, plain_query

START = 1_700_000_000 * 10**9
TEXTS = [
    "a",
    "A",
    "ab",
    "b c",
    "é",
    "Z",
    "日本",
    "1",
    "true",
    "null",
    "it's",
    'q"\\',
    "50%_",
    "x\ny",
    "😀",
    "\ufeffa",
]
# Sums of these are exact in any order, so that sorting by one leaves nothing to chance.
NUMBERS = [0, 1, 2, -3, 7, 0.5, -0.25, 1.0, 2.75]
HUGE = [2**53, 2**53 + 1, -(2**62), 2**63 - 1, 1]
ANYTHING = [*TEXTS[:9], "", *NUMBERS, True, False, None, ["a", 1], {"k": "é"}]
PATTERNS = [
    "^a",
    "b$",
    "(?i)^a",
    r"\d",
    r"^\w+$",
    "^.$",
    "a|Z",
    r"[^a-z]{2,}",
    r"\bc",
    r"x.y",
    r"\\",
    "%_",
    "",
]
ODD_KEY = 'it\'s $."odd"[0] %s ? :é'
ATTRIBUTES = {"word": TEXTS, "amount": NUMBERS, "any": ANYTHING, ODD_KEY: ANYTHING, "huge": HUGE}
OF_RESULTS = {
    otlp.NAME: ["Tone", "Safety"],
    otlp.LABEL: ["pass", "fail"],
    otlp.RUN: ["r1", "r2", "r3"],
    "error.type": ["timeout"],
    "signaldb.eval.trial": [0, 1, 2],
}
TRACES = [f"{n:032x}" for n in range(1, 5)]
TIMES = [START + n for n in range(0, 60, 2)]
SHARED = {"service.name": ["shop", "bank"], "scope.name": ["lib"], "trace_id": [*TRACES, ""], "never": TEXTS}
SHARED |= ATTRIBUTES | {"resource.any": ANYTHING, "scope.word": TEXTS}
FIELDS = {
    "logs": SHARED
    | OF_RESULTS
    | {
        otlp.SCORE: NUMBERS,
        "timestamp": TIMES,
        "body": TEXTS,
        "severity_number": [9, 17],
        "log.any": ANYTHING,
    }
    | {"event_name": [otlp.EVENT, "click"]},
    "traces": SHARED
    | {"start_time_unix_nano": TIMES, "duration": [0, 5, 9], "span.name": TEXTS, "is_root": [True, False]}
    | {"span.any": ANYTHING},
}
ADDABLE = ["amount", "any", "never", otlp.SCORE, "signaldb.eval.trial", "severity_number", "duration"]
ADDING = ["sum", "avg", "quantile", "stddev", "stdvar"]


def some(rng, choices, share=0.7):
    return {key: rng.choice(values) for key, values in choices.items() if rng.random() < share}


def new_log(rng, fields):
    attributes = some(rng, ATTRIBUTES) | some(rng, OF_RESULTS)
    given = some(
        rng, {"body": TEXTS, "severity_number": [9, 17], "event_name": ["click"], "trace_id": TRACES}
    )
    if rng.random() < 0.6:
        given["event_name"] = otlp.EVENT
        attributes |= {otlp.NAME: rng.choice(OF_RESULTS[otlp.NAME]), otlp.SCORE: rng.choice(NUMBERS)}
    fields |= {"trace_id": "", "timestamp": rng.choice(TIMES)} | given
    given |= {"trace_id": bytes.fromhex(fields["trace_id"]), "time_unix_nano": fields["timestamp"]}
    return otlp.log(attributes, **given), attributes, fields["timestamp"]


def new_span(rng, fields):
    attributes = some(rng, ATTRIBUTES)
    names = ("start_time_unix_nano", "duration", "span.name", "is_root")
    fields |= some(rng, {name: FIELDS["traces"][name] for name in names} | {"trace_id": TRACES}, 1)
    start = fields["start_time_unix_nano"]
    span = otlp.span(
        attributes,
        trace_id=bytes.fromhex(fields["trace_id"]),
        span_id=rng.randbytes(8),
        parent_span_id=b"" if fields["is_root"] else otlp.SPAN_ID,
        name=fields["span.name"],
        start_time_unix_nano=start,
        end_time_unix_nano=start + fields["duration"],
    )
    return span, attributes, start


def send_records(rng, tenant, source):
    records = []
    for batch in range(4):
        resource = some(rng, ATTRIBUTES | {"service.name": SHARED["service.name"]})
        scope, sent = some(rng, ATTRIBUTES, 0.3), []
        for position in range(20):
            fields = {"scope.name": "lib"}
            record, attributes, time = (new_log if source == "logs" else new_span)(rng, fields)
            arrival = (time, batch, fields.get("event_name") != otlp.EVENT, position)
            records.append({"fields": fields, "levels": [attributes, scope, resource], "arrival": arrival})
            sent.append(record)
        export = getattr(otlp, source)(*sent, resource=resource)
        [held] = (
            export.resource_logs[0].scope_logs if source == "logs" else export.resource_spans[0].scope_spans
        )
        held.scope.name = "lib"
        held.scope.attributes.extend(otlp.pairs(scope))
        otlp.post(tenant.server, export.SerializeToString(), tenant.headers, source).raise_for_status()
        tenant.settle()
    return records


def new_where(rng, fields, depth=2):
    if depth and (join := rng.choice(["and", "or", "not", None, None])):
        parts = [new_where(rng, fields, depth - 1) for _ in range(rng.choice([0, 1, 2, 2, 2, 3]))]
        return {join: new_where(rng, fields, depth - 1) if join == "not" else parts}
    field = rng.choice(list(fields))
    value = rng.choice([each for each in fields[field] if isinstance(each, str | int | float)])
    alike = [v for v in fields[field] if isinstance(v, str | int | float) and rank(v) == rank(value)]
    ops = ["eq", "ne", "gt", "gte", "lt", "lte", "in", "between", "exists"]
    op = rng.choice(ops + ["contains", "regex"] * isinstance(value, str))
    values = {
        "in": rng.choices(alike, k=rng.randrange(4)),
        "between": sorted(rng.choices(alike, k=2)),
        "regex": rng.choice(PATTERNS),
    }
    return {"field": field, "op": op} | ({} if op == "exists" else {"value": values.get(op, value)})


def rank(value):
    return plain_query.ranked(value)[0]


def new_stages(rng, fields):
    stages = []
    for _ in range(rng.randrange(3) if fields else 0):
        names = rng.choices(list(fields), k=2)
        ranking = {"n": rng.randrange(1, 30), "of": names[0]}
        options = {
            "where": new_where(rng, fields),
            "limit": rng.randrange(40),
            "topk": ranking,
            "bottomk": ranking,
        }
        options["order"] = [{"of": name, "dir": rng.choice(["asc", "desc"])} for name in names]
        stage = rng.choice(["where", "where", "order", *options])
        stages.append({stage: options[stage]})
    return stages


def new_aggregation(rng, fields, name):
    fn = rng.choice(["count", "count_distinct", "min", "max", "first", "last", *ADDING])
    made = {"fn": fn, "as": name} | some(
        rng, {"divisor": [4, 0.5], "where": [new_where(rng, fields, 1)]}, 0.25
    )
    numeric = fn in ADDING or "divisor" in made
    if fn != "count" or rng.random() < 0.5:
        made["of"] = rng.choice([field for field in fields if field in ADDABLE or not numeric])
    return made | ({"arg": rng.choice([0, 0.25, 0.5, 1])} if fn == "quantile" else {})


def new_document(rng, source):
    fields, result = FIELDS[source], rng.choice(["rows", "table", "table", "series"])
    window = {"from": str(rng.choice(TIMES[:4])), "to": str(rng.choice(TIMES[-4:]))}
    document = {"irVersion": 9, "from": source, "range": window, "result": result}
    pipeline = new_stages(rng, fields)
    if result == "rows":
        return document | {"fields": rng.sample(list(fields), 4), "pipeline": pipeline}
    by = rng.sample([name for name in fields if name != otlp.SCORE or result == "table"], rng.randrange(3))
    aggs = [new_aggregation(rng, fields, f"a{n}") for n in range(1 if result == "series" else 3)]
    pipeline.append(
        {"aggregate": {"by": by, "aggs": aggs} | ({"step": "16ns"} if result == "series" else {})}
    )
    # The engines round spreads differently, so their order is not promised.
    exact = [each for each in aggs if each["fn"] not in ("stddev", "stdvar")]
    columns = {name: fields[name] for name in by}
    for each in exact:
        keeps_type = each["fn"] in ("min", "max", "first", "last") and "divisor" not in each
        columns[each["as"]] = fields[each["of"]] if keeps_type else NUMBERS
    return document | {"pipeline": pipeline + new_stages(rng, columns)}


def same(left, right):
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    if float in (type(left), type(right)) and {type(left), type(right)} <= {int, float}:
        return left == pytest.approx(right, rel=1e-12, abs=1e-12)
    return type(left) is type(right) and left == right


@pytest.mark.lengthy
@pytest.mark.parametrize("source", ["logs", "traces"])
@pytest.mark.parametrize(("seed", "count"), [(1, 30), pytest.param(2, 1500, marks=pytest.mark.slow)])
def test_generated_documents_get_the_answer_of_the_plain_reference(tenant, source, seed, count):
    rng, filled = random.Random(seed), 0
    records = send_records(rng, tenant, source)
    for _ in range(count):
        document = new_document(rng, source)
        answer = tenant.http.post("/query", json=document)
        assert answer.status_code == 200, (answer.text, json.dumps(document))
        found = answer.json().get("rows") or [
            [s["labels"], s["points"]] for s in answer.json().get("series", [])
        ]
        expected = plain_query.answer(document, records)
        assert same(found, expected), f"{json.dumps(document)}\n{found}\n{expected}"
        filled += bool(expected)
    assert filled > count / 2
