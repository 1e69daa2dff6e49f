"""Tables for analysts hold every result, and add up to the figures that the server shows."""

import csv
import io
import json
import random
import sys
import time
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from signaldb_client import Client
from signaldb_core.errors import BadData, Conflict, NotFound, SignalDBError
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.reviews import NewReview
from signaldb_core.records.columns import JUDGE
from signaldb_core.times import HOUR
from signaldb_query.operations.context import Context, Service
from signaldb_query.operations.runs import exported_trials, tables
from signaldb_store.read import exported
from support import eval_sets
from support.live_traffic import span_row, trace_id
from support.tenant import Tenant

START = (time.time_ns() // HOUR - 6) * HOUR


@pytest.fixture
def client(tenant):
    with Client(tenant.server.api_url, tenant.key) as made:
        yield made


def untidy(count, seed, **fields):
    """Scores, labels, stated verdicts, judge errors and crashes, over five hours."""
    chance, rows = random.Random(seed), []
    for n in range(count):
        trial = {"time_ns": START + chance.randrange(5 * HOUR), "trace_id": f"{seed:016x}{n:016x}"}
        trial |= {"agent": chance.choice(["bot", "other"]), **fields}
        trial |= {"case_id": f"c{n % 20}"} if "run_id" in fields else {}
        if chance.random() < 0.1:
            rows.append(trial | {"kind": 1, "task_error": "boom"})
        said = chance.choice([{"label": "Fail."}, {"verdict": "pass"}, {"error": "timeout"}, {}, {}])
        rows.append(trial | {"name": "Right", "score": chance.random(), **said})
        rows.append(trial | {"name": "Toxic", "score": chance.random(), "direction": "lower"})
    return rows


def figures(table, name):
    own = table.filter(pc.field("name") == name)
    return pytest.approx((own.num_rows, pc.mean(own["passed"]).as_py(), pc.mean(own["score"]).as_py()))


def test_a_runs_table_adds_up_to_its_figures(tenant, client, monkeypatch):
    monkeypatch.setattr(exported, "PART_ROWS", 50)
    rows = untidy(60, 1, run_id="a", agent="bot", version="1")
    reviewed = {"run_id": "a", "case_id": "seen", "name": "Right", "score": 0.1, "time_ns": START}
    tenant.put([*rows, reviewed])
    client.set_evaluator_settings("Right", EvaluatorSettings(pass_threshold=0.8))
    client.add_reviews([NewReview(run="a", case="seen", evaluator="Right", verdict="pass")])

    table = client.table("a")
    assert table.num_rows == len(rows) + 1 == len(table["id"].unique())
    for each in client.run("a").evaluators:
        assert (each.results, each.pass_rate, each.mean) == figures(table, each.name)
    [row] = table.filter(pc.field("corrected")).to_pylist()
    assert (row["verdict"], row["score"], row["sent_score"], row["agent"]) == ("pass", 1, 0.1, "bot")
    assert row["time"] == datetime.fromtimestamp(START // 10**9, UTC)
    crashed = {each["trace_id"] for each in rows if "task_error" in each}
    assert set(table.filter(pc.field("crashed"))["trace_id"].to_pylist()) == crashed != set()


def test_several_runs_stand_one_after_another_and_each_once(tenant, client):
    tenant.upload("a", [{"case_id": "x", "name": "E", "score": 1}, {"case_id": "x", "name": "F", "score": 1}])
    tenant.upload("b", [{"case_id": "x", "name": "E", "score": 0}], version="2")
    table = client.table(["b", "a"], "latest:1", evaluator="E").select(["run_id", "passed"])
    assert table.to_pydict() == {"run_id": ["b", "a"], "passed": [False, True]}
    with pytest.raises(NotFound):
        client.table("a", "gone")
    for runs, named in ([], {}), (["a"], {"production": True}), (["a"], {"start": "now-1d"}):
        with pytest.raises(BadData):
            client.table(*runs, **named)


def test_a_verdict_on_a_whole_trial_counts_through_its_checks(tenant, client):
    trial = {"run_id": "a", "case_id": "x", "trace_id": "a" * 32, "span_id": "b" * 16}
    whole = {"name": "trial", "evaluator": "whole-trial", "verdict": "fail"}
    tenant.put([trial | whole, trial | {"name": "E", "verdict": "pass"}])
    table = client.table("a").select(["verdict", "sent_verdict"])
    assert table.to_pydict() == {"verdict": [None, "fail"], "sent_verdict": ["fail", "pass"]}


@pytest.mark.lengthy
def test_production_adds_up_to_the_overview_however_it_is_cut(tenant, client, monkeypatch):
    rows = untidy(150, 2)
    for start in range(0, len(rows), 100):
        tenant.put(rows[start : start + 100])
    tenant.put(untidy(5, 3, run_id="offline"))
    Tenant(tenant.server).put(untidy(5, 4))
    crashed = {each["trace_id"] for each in rows if "task_error" in each}
    seen = next(each for each in rows if each.get("label") and each["trace_id"] not in crashed)
    client.add_reviews([NewReview(trace=seen["trace_id"], evaluator="Right", verdict="pass")])

    table = client.table(production=True)
    assert table["time_ns"].to_pylist() == sorted(each["time_ns"] for each in rows)
    assert table.filter(pc.field("corrected"))["trace_id"].to_pylist() == [seen["trace_id"]]
    for agent in client.agents(source="production", start="now-1d").agents:
        own = client.table(production=True, agent=agent.name)
        assert own == table.filter(pc.field("agent") == agent.name)
        for each in agent.evaluators:
            assert (each.results, each.pass_rate, each.mean) == figures(own, each.name)

    monkeypatch.setattr(exported, "PART_ROWS", 40)
    monkeypatch.setattr(tables, "RESULTS_AT_ONCE", 100)
    assert client.table(production=True) == table
    first, last = (table["time_ns"][at].as_py() for at in (70, 200))
    some = client.table(production=True, evaluator="Toxic", start=str(first), end=str(last))
    in_range = (pc.field("time_ns") >= first) & (pc.field("time_ns") <= last)
    assert some == table.filter(in_range & (pc.field("name") == "Toxic"))
    assert client.table(production=True, agent="nobody") == table.slice(0, 0)
    assert client.table(production=True, end="now-1d") == table.slice(0, 0)


def answered(number, output, **columns):
    """An agent's span of two seconds, which states its usage."""
    usage = {"tokens_in": 100 + number, "tokens_out": 7, "cost_usd": 0.5}
    return span_row(number, output, start_ns=START, end_ns=START + 2 * 10**9, **usage | columns)


def told(table):
    names = ["name", "input", "output", "latency_ms", "tokens_in", "cost_usd"]
    return sorted(tuple(row.values()) for row in table.select(names).to_pylist())


def test_each_of_a_trials_results_has_what_its_spans_say(tenant, client, monkeypatch):
    monkeypatch.setattr(exported_trials, "_KEPT_BYTES", 0)
    trial = {"run_id": "a", "case_id": "x", "trace_id": trace_id(1), "score": 1}
    tenant.put([trial | {"name": name} for name in "EF"], spans=[answered(1, "Soon.")])
    assert told(client.table("a")) == [(name, "When?", "Soon.", 2000, 101, 0.5) for name in "EF"]
    assert told(client.table("a", evaluator="F")) == [("F", "When?", "Soon.", 2000, 101, 0.5)]


@pytest.mark.lengthy
def test_a_runs_table_hides_the_words_that_quote_a_hidden_reference(tenant, client):
    eval_sets.create(tenant, [{"id": "x", "input": "Capital?", "reference": "Hush"}], hide_references=True)
    said = [{"name": "E", "score": 0, "explanation": "Not Hush"}, {"name": "F", "error": "No Hush"}]
    tenant.upload("a", [{"case_id": "x", **each} for each in said])
    with Client(tenant.server.api_url, tenant.new_key("evals:read")) as viewer:
        shown, whole = viewer.table("a"), client.table("a")
    assert [str(each.to_pylist()).count("Hush") for each in (shown, whole)] == [0, 2]
    assert shown["verdict"] == whole["verdict"] and shown["error"].null_count == 1


@pytest.mark.lengthy
def test_production_has_what_its_spans_say(tenant, client, monkeypatch):
    inner = span_row(2, "A step.", span=2, parent=1, start_ns=START + 1, end_ns=START + 2)
    judge = span_row(2, "Hush.", span=3, parent=1, role=JUDGE, tokens_in=999, cost_usd=9.0)
    results = [
        {"name": "a", "trace_id": trace_id(1)},
        {"name": "b", "trace_id": trace_id(1), "output": "Mine.", "latency_ms": 5.0},
        {"name": "c", "trace_id": trace_id(2), "span_id": inner["span_id"]},
        {"name": "d", "trace_id": trace_id(2), "span_id": judge["span_id"]},
        {"name": "e", "trace_id": trace_id(3)},
        {"name": "f"},
    ]
    spans = [answered(1, long := "One." * 600), answered(2, "Two."), inner, judge]
    tenant.put([each | {"score": n} for n, each in enumerate(results)], spans=spans)
    Tenant(tenant.server).put(spans=[answered(3, "Another tenant's.")])

    table = client.table(production=True)
    assert told(table) == [
        ("a", "When?", long, 2000, 101, 0.5),
        ("b", "When?", "Mine.", 5, 101, 0.5),
        ("c", "When?", "A step.", 2000, 102, 0.5),
        ("d", "When?", "Two.", 2000, 102, 0.5),
        *((name, *[None] * 5) for name in "ef"),
    ]
    assert client.table(production=True, evaluator="c") == table.filter(pc.field("name") == "c")
    with Client(tenant.server.api_url, tenant.new_key("evals:read")) as narrow:
        assert [each[1:3] for each in told(narrow.table(production=True))[:2]] == [
            (None, None),
            (None, "Mine."),
        ]
    monkeypatch.setattr(exported_trials, "_KEPT_BYTES", 0)
    monkeypatch.setattr(exported, "PART_BYTES", 2000)
    assert client.table(production=True) == table


def test_long_texts_come_in_parts_and_a_deleted_dataset_breaks_the_export_off(tenant, monkeypatch):
    monkeypatch.setattr(exported, "PART_BYTES", 10_000)
    tenant.put([{"name": "E", "score": 1, "explanation": str(n) * 4000} for n in range(10)])
    unused = dict.fromkeys(("authenticator", "limiter", "admin_key"))
    service = Service(store=tenant.server.store, writer=tenant.server.writer, **unused)
    pieces = tables.production_table(Context(service, tenant.caller), "jsonl")
    assert next(pieces).count(b"\n") == 2
    tenant.server.store.accounts.delete_tenant(tenant.id)
    with pytest.raises(Conflict):
        list(pieces)


def test_text_formats_have_rfc_3339_times_and_no_formulas(tenant, client):
    tenant.put([{"name": "=E", "score": 0.25, "time_ns": 1_700_000_000_123_456_789}])
    files = {format: io.BytesIO() for format in ("jsonl", "csv")}
    for format, file in files.items():
        client.export_production(file, format=format)
    line = json.loads(files["jsonl"].getvalue())
    [row] = csv.DictReader(io.StringIO(files["csv"].getvalue().decode()))
    assert line["time"] == row["time"] == "2023-11-14T22:13:20.123456Z"
    assert (line["name"], row["name"], line["passed"], row["passed"]) == ("=E", "'=E", False, "false")
    assert client.table(production=True).schema.field("time").type == pa.timestamp("us", "UTC")


def test_without_arrow_the_call_says_which_extra_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with Client() as client, pytest.raises(SignalDBError, match=r"install signaldb-evals-cli\[local\]"):
        client.table()
