"""What a query may cost, and what it may see."""

import json
import random

import pytest
import sqlalchemy as sa

from signaldb_store.query_ir.queries import QueryLimits
from support.otlp import CASE, EVENT, EXPLANATION, NAME, RUN, SCORE
from support.queries import document, rows, table, where
from support.scenario import put_both, trace_id
from support.tenant import Tenant


@pytest.fixture
def limit(tenant, monkeypatch):
    return lambda **limits: monkeypatch.setattr(tenant.server.store.queries, "limits", QueryLimits(**limits))


def refusal(tenant, asked):
    answer = tenant.http.post("/query", json=asked)
    return answer.status_code, answer.json().get("errorType")


@pytest.mark.lengthy
def test_a_query_that_runs_over_is_cancelled_in_the_database(tenant, engine, limit):
    rng = random.Random(1)
    texts = [f"{rng.getrandbits(160):b}" for _ in range(40_000)]
    tenant.put([{"name": "Tone", "score": 1.0, "explanation": text} for text in texts])
    # No engine can keep this pattern's states in its cache.
    slow = where(EXPLANATION, "regex", "1[01]{60}2")
    limit(seconds=0.2)
    assert refusal(tenant, table(slow)) == refusal(tenant, document(slow)) == (504, "timeout")
    limit(bytes=1000)
    assert refusal(tenant, document(fields=[EXPLANATION])) == (413, "payload_too_large")
    limit()
    # Enough to come round to the connections that were left in the middle of an answer.
    assert [rows(tenant, table()) for _ in range(10)] == [[[40_000]]] * 10
    if engine == "postgres":
        with tenant.server.store.database.read() as connection:
            busy = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'COPY%[01]%'"
            assert connection.scalar(sa.text(busy)) == 0
            assert connection.scalar(sa.text("SHOW statement_timeout")) == "0"


def test_an_answer_over_a_limit_is_refused_and_never_cut(tenant, limit):
    tenant.put([{"name": "Tone", "score": 1.0, "explanation": "x" * 1000}] * 11)
    limit(rows=10)
    assert refusal(tenant, document(fields=[NAME])) == (422, "resource_limit")
    assert len(rows(tenant, document({"limit": 10}, fields=[NAME]))) == 10
    limit(bytes=10_000)
    assert refusal(tenant, document(fields=[EXPLANATION])) == (413, "payload_too_large")
    assert rows(tenant, table()) == [[11]]


def test_a_sum_that_overflows_is_refused(tenant):
    tenant.put([{"name": "Tone", "score": 1e308}])
    for fn in ("sum", "stddev"):
        tenant.put([{"name": "Tone", "score": -1e308 if fn == "stddev" else 1e308}])
        asked = table(aggs=[{"fn": fn, "of": SCORE, "as": "figure"}])
        assert refusal(tenant, asked) == (422, "resource_limit")


@pytest.mark.lengthy
def test_the_longest_lists_match_as_short_ones_do(tenant):
    put_both(tenant)
    tenant.put(logs=[{"attributes": json.dumps({"n": value})} for value in (2**60, 2**60 + 1, 0.5, "1")])
    filler = [f"{n:032x}" for n in range(9_998)]

    def count(field, values, negated=False):
        listed = where(field, "in", values)
        return rows(tenant, table({"where": {"not": listed["where"]}} if negated else listed))[0][0]

    assert count(RUN, ["old", "NULL", *filler]) == 5
    assert count(CASE, ["a/b ü", '{"a",\\}', *filler], negated=True) == 7
    assert count("trace_id", [trace_id("new", "refund"), *filler]) == 1
    assert count("n", [2**60 + 1, *range(9_999)]) == 1
    assert count("n", [0.5, *range(99)], negated=True) == 2


def test_names_and_values_stay_text(tenant):
    odd = ["'; DROP TABLE results; --", '" OR 1=1', "$.a[0]", "%(x)s %s ? $1 :x {0}", "/etc/hosts", "\\"]
    tenant.put(logs=[{"attributes": json.dumps({each: each for each in odd})}, {"body": "other"}])
    for text in odd:
        counted = [{"fn": "count", "as": f"{text}!"}]
        asked = table(where(text, "eq", text), where(text, "contains", text), by=[text], aggs=counted)
        assert rows(tenant, asked) == [[text, 1]]


def test_a_query_sees_only_its_own_tenant_and_dataset(tenant):
    other = Tenant(tenant.server)
    for each, word in ((tenant, "ours"), (other, "theirs")):
        origins = [{"origin": 0, "service_name": word, "resource_attributes": json.dumps({"word": word})}]
        shared = {"origin": 0, "trace_id": "a" * 32, "span_id": "b" * 16}
        result = shared | {"run_id": "same", "name": "Tone", "score": 1.0}
        each.put([result], logs=[shared], spans=[shared], origins=origins)
    tenant.server.store.accounts.create_dataset(tenant.id, "staging")
    always = {"where": {"or": [where("word", "exists")["where"], {"not": where("word", "exists")["where"]}]}}
    by = ["service.name", "word"]
    for asked, count in [
        (table(always, by=by), 2),
        (table(where(RUN, "eq", "same"), by=by), 1),
        (table(where("trace_id", "eq", "a" * 32), by=by, source="traces"), 1),
    ]:
        assert rows(tenant, asked) == [["ours", "ours", count]]
        assert rows(other, asked) == [["theirs", "theirs", count]]
        assert rows(tenant, asked, **{"X-Dataset-ID": "staging"}) == []
    # The tables' own columns are no fields.
    assert rows(tenant, document(fields=["tenant", "dataset", "batch"], source="traces")) == [[None] * 3]


def test_each_source_needs_its_own_scope(tenant):
    for scope, allowed in (("logs:read", "logs"), ("traces:read", "traces"), ("evals:read", None)):
        headers = {"Authorization": f"Bearer {tenant.new_key(scope)}"}
        for source in ("logs", "traces"):
            answer = tenant.http.post("/query", json=document(source=source), headers=headers)
            assert answer.status_code == (200 if source == allowed else 403)


def test_a_log_that_could_not_be_read_as_a_result_is_still_found_beside_its_run(tenant):
    put_both(tenant)
    asked = table(where("event_name", "eq", EVENT), where(RUN, "eq", "new"))
    assert rows(tenant, asked) == [[4]]
    tenant.put(logs=[{"event_name": EVENT, "attributes": json.dumps({RUN: run})} for run in ("new", "old")])
    assert rows(tenant, asked) == [[5]]
