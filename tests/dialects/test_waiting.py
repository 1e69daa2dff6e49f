"""A result that awaits a span counts nowhere until it is placed, and then exactly once."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from signaldb_core.times import DAY, MINUTE
from signaldb_ingest.pipeline import for_writer
from signaldb_store import Store, backups
from signaldb_store.read.exported import everything
from signaldb_writer.jobs import resolver
from support import otlp
from support.batches import new_caller
from support.dialects import ALL_TIME, production, result, results, runs, send, span, waiting
from support.otlp import CASE, RUN, logs, traces
from support.servers import eventually, stored_cases
from support.tenant import Tenant
from support.writers import apply_retention, writing

SET = "signaldb.eval.set"


def batch(dataset_key, export, arrived_ns=None):
    read = otlp.read(export, dataset_key=(dataset_key.tenant, dataset_key.dataset)).batch
    return replace(read, arrived_ns=arrived_ns or time.time_ns())


def commit(tenant, export, arrived_ns=None):
    """As a writer that dies before it resolves."""
    tenant.server.store.commits.commit([batch(tenant.dataset_key, export, arrived_ns)], None)


def gate(tenant, baseline, candidate):
    answer = tenant.http.post("/evals/gate", json={"baseline": baseline, "candidate": candidate}).json()
    return answer["decision"], [reason["gate"] for reason in answer["reasons"]]


@pytest.mark.lengthy
def test_a_result_waits_for_each_ancestor_in_turn(tenant):
    for export in (logs(result(3)), traces(span(3, 2, {CASE: "refund"})), traces(span(2, 1))):
        send(tenant, export)
        assert (waiting(tenant), runs(tenant), len(production(tenant))) == (1, {}, 1)
    send(tenant, traces(span(1, None, {RUN: "r", SET: "golden"})))
    [placed] = results(tenant, "r")
    assert production(tenant) == []
    assert (placed["case_id"], placed["set"], placed["source"]) == ("refund", "golden", "log")
    send(tenant, traces(span(1, None, {RUN: "r", "sent": "again"})))
    assert (waiting(tenant), runs(tenant)["r"]["results"]) == (0, 1)


def test_another_tenants_spans_place_nothing(tenant):
    other = Tenant(tenant.server)
    send(tenant, logs(result(1)))
    send(other, traces(span(1, None, {RUN: "theirs", CASE: "a"})))
    tenant.server.store.waiting.resolve(tenant.dataset_key)
    assert (waiting(tenant), runs(tenant), waiting(other), runs(other)) == (1, {}, 0, {})
    other.http.close()


def test_a_parent_in_another_process_is_awaited_only_for_the_run_or_case(tenant):
    placed, unplaced = span(2, 1, {RUN: "r", CASE: "a"}, flags=0x300), span(3, 1, {RUN: "r"}, flags=0x300)
    send(tenant, logs(result(2), result(3)), traces(placed, unplaced))
    assert ([each["case_id"] for each in results(tenant, "r")], waiting(tenant)) == (["a"], 1)


def test_ten_quiet_minutes_settle_a_result_and_any_span_of_its_trace_ends_the_quiet(store):
    dataset_key, now = new_caller(store)[1].dataset_key, time.time_ns()
    first = batch(dataset_key, logs(result(2), result(2, trace=2), result(2, {RUN: "r"}, trace=3)), now)
    later = batch(dataset_key, traces(span(2, 1, {"gen_ai.agent.name": "triage"})), now + 5 * MINUTE)
    store.commits.commit([first, later], None)

    def after(elapsed_ns):
        store.waiting.sweep(now + elapsed_ns)
        agents = store.records.production(dataset_key, 0, 2**21)["agent"].to_pylist()
        return (
            sorted(agents, key=str),
            store.runs.get(dataset_key, "r") is not None,
            store.ingests.health(dataset_key).waiting_results,
        )

    assert after(10 * MINUTE - 1) == ([None, None], False, 3)
    assert after(10 * MINUTE) == after(15 * MINUTE - 1) == ([None, None], True, 1)
    assert after(15 * MINUTE) == after(DAY) == ([None, "triage"], True, 0)


def test_a_run_with_waiting_results_cannot_pass_a_gate_until_it_is_closed(tenant):
    scored = [otlp.result({RUN: run, CASE: str(case)}) for run in ("old", "new") for case in range(30)]
    send(tenant, logs(*scored))
    assert gate(tenant, "old", "new") == ("pass", [])
    send(tenant, logs(result(1, {RUN: "new", otlp.SCORE: 0.0})))
    assert gate(tenant, "old", "new") == ("error", ["waiting_results"])
    assert "1 result of 'new' cannot count yet" in tenant.get("/evals/runs", **ALL_TIME)["note"]
    warnings = tenant.get("/evals/compare", baseline="old", candidate="new")["warnings"]
    assert any("cannot count yet" in warning for warning in warnings)
    closed = tenant.http.post("/evals/run/close", params={"id": "new"}).json()
    assert (closed["results"], closed["status"] != "running", waiting(tenant)) == (31, True, 0)
    assert "waiting_results" not in gate(tenant, "old", "new")[1]


def test_a_result_waits_on_while_a_writer_that_is_away_may_hold_its_span(store, monkeypatch):
    monkeypatch.setattr(resolver, "_GRACE_SECONDS", 0)
    dataset_key, now = new_caller(store)[1].dataset_key, time.time_ns()
    store.commits.commit([batch(dataset_key, logs(result(1)), now)], None)
    for wal_id in ("here", "away"):
        store.commits.open_wal(wal_id)
    job = resolver.Resolver(store).job("here", lambda: now + DAY)
    job.run()
    assert store.waiting.has_any(dataset_key)
    store.commits.all_stored_until("away", now + DAY)
    job.run()
    assert not store.waiting.has_any(dataset_key)


def test_a_run_whose_results_all_wait_says_so_and_can_be_closed(tenant):
    send(tenant, logs(result(1, {RUN: "r"}), result(2, {RUN: "other"})))
    answer = tenant.http.get("/evals/run", params={"id": "r"})
    assert (answer.status_code, "close the run" in answer.json()["error"]) == (404, True)
    assert tenant.http.post("/evals/run/close", params={"id": "r"}).json()["results"] == 1
    assert waiting(tenant) == 1


def test_a_comparison_resolves_what_a_writer_left(tenant):
    commit(tenant, logs(result(1), result(2)))
    commit(tenant, traces(span(1, None, {RUN: "old", CASE: "a"}), span(2, None, {RUN: "new", CASE: "a"})))
    assert tenant.get("/evals/compare", baseline="old", candidate="new")["counts"]["unchanged"] == 1


def test_a_deleted_run_is_not_brought_back_by_results_that_were_waiting(tenant):
    named = {RUN: "r", CASE: "a"}
    send(tenant, logs(result(1, named), result(5), result(1, {RUN: "r"}, trace=2), result(1, trace=3)))
    assert tenant.http.delete("/evals/run", params={"id": "r"}).status_code == 204
    assert waiting(tenant) == 1  # Nothing ties this one to the run yet.
    send(tenant, traces(span(1, None, named, trace=3)))
    assert (waiting(tenant), runs(tenant), production(tenant)) == (0, {}, [])
    [note] = tenant.get("/ingest-health")["rejections"]
    assert (note["reason"], note["count"]) == ("run_deleted", 1)
    send(tenant, logs(result(1, {otlp.NAME: "later"}, trace=3)))
    assert [each["name"] for each in results(tenant, "r")] == ["later"]


def test_an_ancestors_identity_is_never_cut(tenant):
    spans = span(1, None, {RUN: "r", CASE: "é" * 129}), span(2, None, {RUN: "r", CASE: "é" * 128})
    send(tenant, logs(result(1), result(2)), traces(*spans))
    found = {each.get("error"): (each["case_id"], each.get("score")) for each in results(tenant, "r")}
    assert found[None] == ("é" * 128, 1.0) and found["rejected_at_ingest"][1] is None
    assert runs(tenant)["r"]["status_reasons"] == ["1 result rejected at ingest"]
    [note] = tenant.get("/ingest-health")["rejections"]
    assert (note["reason"], note["count"]) == ("identity_too_long", 1)


def test_a_cycle_of_parents_ends_the_search(tenant):
    send(tenant, logs(result(1)), traces(span(1, 2, {CASE: "a"}), span(2, 1, {RUN: "r"})))
    assert [each["case_id"] for each in results(tenant, "r")] == ["a"]


def test_more_than_one_transaction_holds_is_all_moved(tenant, monkeypatch):
    monkeypatch.setattr("signaldb_store.write.waiting._BYTES_AT_ONCE", 50_000)
    monkeypatch.setattr("signaldb_store.write.waiting._TRACES_AT_ONCE", 20)
    long = [result(1, {CASE: str(n), otlp.EXPLANATION: "x" * 5000}, trace=n // 2 + 1) for n in range(60)]
    send(tenant, logs(*long), traces(*(span(1, None, {RUN: "r"}, trace=n + 1) for n in range(30))))
    assert sorted(int(each["case_id"]) for each in results(tenant, "r")) == list(range(60))


@pytest.mark.lengthy
def test_waiting_results_outlive_retention_a_backup_and_a_restart(store, tmp_path, monkeypatch):
    caller = new_caller(store)[1]
    dataset_key, old = caller.dataset_key, time.time_ns() - 11 * MINUTE
    sent = logs(result(1), result(1, trace=2), resource={"service.name": "triage"})
    late = traces(span(1, None, {RUN: "r", CASE: "a"}))
    store.commits.commit([batch(dataset_key, sent, old), batch(dataset_key, late)], None)
    with store.database.write() as connection:
        connection.exec_driver_sql("UPDATE tenants SET retention_days = 1")
    apply_retention(store.database, time.time_ns())
    (tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    restored = Store.open(data_dir=tmp_path / "restored")
    backups.restore(restored.database, tmp_path / "backup.zip")
    monkeypatch.setattr(resolver, "_GRACE_SECONDS", 0)
    with writing(restored, tmp_path / "restored"):
        eventually(lambda: restored.records.production(dataset_key, 0, 2**21).num_rows == 1)
    [placed] = next(everything(restored.database, restored.runs.get(dataset_key, "r"))).to_pylist()
    assert (placed["case_id"], placed["service_name"]) == ("a", "triage")
    restored.close()


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("count", [6, pytest.param(100, marks=pytest.mark.slow)])
def test_several_writers_place_each_result_once(store, tmp_path, count):
    dataset_key, cases = new_caller(store)[1].dataset_key, range(1, count + 1)
    exports = [
        export
        for n in cases
        for export in (
            logs(result(3, trace=n)),
            traces(span(3, 2, trace=n)),
            traces(span(2, 1, {CASE: f"{n:02}"}, trace=n)),
            traces(span(1, None, {RUN: f"run-{n % 2}"}, trace=n)),
        )
    ]
    # Each trace's parts go to different writers at about the same moment.
    chance = random.Random(1)
    order = sorted(range(len(exports)), key=lambda n: n + chance.uniform(0, 6))

    def write(number):
        with writing(store, tmp_path / str(number), commit_interval="0ms") as writer:
            for position in order[number::3]:
                writer.submit(for_writer(batch(dataset_key, exports[position]))).result()
                assert writer.wait_until_stored(30)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(3)))
    for parity in (0, 1):
        wanted = sorted(f"{n:02}" for n in cases if n % 2 == parity)
        assert stored_cases(store, dataset_key, f"run-{parity}") == wanted
        assert store.runs.get(dataset_key, f"run-{parity}").results == len(wanted)
