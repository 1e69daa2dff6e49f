"""Odd values never crash a dialect, and neither cuts nor order change whose a result is."""

import json
import math
import random
from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signaldb_core.records import columns
from signaldb_core.records.columns import REJECTED
from signaldb_core.records.identity import FIELDS
from signaldb_ingest import dialects as ours
from signaldb_ingest.otlp import export as ingest
from signaldb_store.write.ancestry import Ancestry
from support import dialects, otlp
from support.dialects import result, span
from support.otlp import CASE, EVENT, NAME, RUN
from support.quick_forms import examples

DEEP = "[" * 100_000
ODD = [
    *(None, True, False, 0, -1, 2**63 - 1, 0.5, 1e308, math.nan, -math.inf, b"\xff", [], {}, [1, [None]]),
    *(
        "",
        " ",
        "a\0",
        "é" * 300,
        "NaN",
        "1e999",
        "{",
        "{}",
        "[]",
        "null",
        '"x"',
        "x [1/2]",
        "grader",
        "target",
    ),
    *({NAME: {"k": 1}}, {"event.name": [EVENT]}, {"x": {"value": [1]}}, EVENT, f'{{"{NAME}": {DEEP}}}'),
    *(
        f'{{"{NAME}": "\\ud83d\\u0000", "{otlp.SCORE}": {number}}}'
        for number in ("NaN", "9" * 30, "9" * 5000)
    ),
]
INNER = [None, True, -1, 10**30, 10**400, math.nan, "", "\ud83d\0", [], {}, [[[{"a": 1}]]], "é" * 300]
HARNESSES = [
    *("azure-ai-evaluation", "grafana-agento11y", "promptfoo", "strands-evals"),
    *("pydantic-evals-offline", "pydantic-evals-online"),
]


def spoiled(value, rng):
    """JSON with one value swapped, at any depth."""
    if isinstance(value, dict) and value and rng.random() < 0.85:
        key = rng.choice(list(value))
        return value | {key if rng.random() < 0.9 else "\0\udc00": spoiled(value[key], rng)}
    return rng.choice(INNER)


def spoil(record, rng):
    for attributes in (record.attributes, *(event.attributes for event in getattr(record, "events", ()))):
        for pair in attributes:
            if pair.value.string_value.startswith("{") and rng.random() < 0.5:
                with suppress(ValueError):
                    pair.value.string_value = json.dumps(spoiled(json.loads(pair.value.string_value), rng))
            elif rng.random() < 0.15:
                pair.value.CopyFrom(otlp.any_value(rng.choice(ODD)))
        if rng.random() < 0.3:
            attributes.extend(otlp.pairs({rng.choice(sorted(ours.KEYS)): rng.choice(ODD)}))
    if rng.random() < 0.3:
        if hasattr(record, "body"):
            record.body.CopyFrom(otlp.any_value(rng.choice(ODD)))
        else:
            record.status.code = 2


@pytest.mark.parametrize("harness", HARNESSES)
@settings(max_examples=examples(15))
@given(seed=st.integers(0, 2**32))
def test_odd_values_give_storable_results_and_cost_no_span(harness, seed):
    rng = random.Random(seed)
    export = rng.choice(list(dialects.exports(harness, "candidate")))
    for record in dialects.records(export):
        spoil(record, rng)
    with mock.patch.object(ingest, "MIN_COLUMNAR_RECORDS", math.inf):
        read = otlp.read(export)
    with mock.patch.object(ingest, "MIN_COLUMNAR_RECORDS", 1):
        assert otlp.read(export) == read
    batch = read.batch
    if batch.signal == "traces":
        assert batch.spans.num_rows == len(dialects.records(export))
    else:
        rows = batch.results.to_pylist()
        stand_ins = sum(REJECTED in (row.get("error"), row.get("task_error")) for row in rows)
        assert batch.rows - stand_ins + read.rejected == len(dialects.records(export))
    for row in batch.results.to_pylist():
        assert (row.get("name") is None) == (row["kind"] == columns.TASK_ERROR)
        assert all(math.isfinite(value) for value in row.values() if isinstance(value, float))
        assert all("\0" not in value for value in row.values() if isinstance(value, str))
        assert all(len(str(row.get(name)).encode()) <= 256 for name in (*FIELDS, "name"))


OURS = {"run_id": RUN, "case_id": CASE, "agent": "gen_ai.agent.name"}
THEIRS = {"run_id": "test.suite.run.id", "case_id": "test.case.name"}
ALL_KEYS = (*OURS.values(), *THEIRS.values())


@settings(max_examples=examples(40))
@given(seed=st.integers(0, 2**32))
def test_the_nearest_claim_wins_and_ours_first_in_any_order_of_arrival(seed):
    rng = random.Random(seed)

    def claims(where, keys=ALL_KEYS):
        return {key: f"{key} of {where}" for key in keys if rng.random() < 0.25}

    parents = {n: rng.choice([None, *range(1, n)]) for n in range(1, 9)}
    said = {n: claims(n) for n in parents}
    resource = claims("the resource") | {"service.name": "service"}
    # Without a case of their own or on the resource, they all look to their spans.
    resource = {key: value for key, value in resource.items() if "case" not in key}
    own = {n: claims(f"result {n}", (RUN, OURS["agent"], THEIRS["run_id"])) for n in parents}

    sent = otlp.logs(*(result(n, attributes) for n, attributes in own.items()), resource=resource)
    with mock.patch.object(ingest, "MIN_COLUMNAR_RECORDS", rng.choice([1, math.inf])):
        held = columns.complete(otlp.read(sent).batch.results, columns.SENT_RESULTS)
        spans = otlp.read(otlp.traces(*(span(n, parents[n], said[n]) for n in parents))).batch.spans
    spans = columns.complete(spans, columns.SPANS).take(rng.sample(range(8), 8))
    for arrived in sorted({8, *rng.sample(range(8), 3)}):
        held = Ancestry(spans.slice(0, arrived)).climb(held)

    for n, row in zip(own, held.to_pylist(), strict=True):
        chain, above = [own[n]], n
        while above:
            chain, above = [*chain, said[above]], parents[above]
        for name, key in OURS.items():
            found = (each[k] for k in (key, THEIRS.get(name)) for each in (*chain, resource) if k in each)
            assert row[name] == next(found, "service" if name == "agent" else None)
        assert row["awaited_span_id"] is None
