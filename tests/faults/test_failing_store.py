"""A store that cannot commit says why, while the log goes on taking batches."""

import duckdb
import httpx
import psycopg
import pytest

from signaldb_query.operations.comparisons import comparisons
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_writer.trouble import cause_of
from support.servers import eventually, export, post, stored_cases
from support.tenant import Tenant
from support.writers import metric

PORTS = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}


def probe(server):
    answer = httpx.get(f"{server.api_url}/readyz", verify=False)
    return answer.status_code, answer.json()["status"], answer.json().get("error")


def send(tenant, case_id, explanation="fine"):
    return post(tenant.server.otlp_http_url, tenant.key, export("run", [case_id], explanation)).status_code


@pytest.mark.lengthy
def test_the_cause_reaches_probes_metrics_the_log_and_the_tenant(tmp_path, monkeypatch, caplog):
    def append(*_):
        raise duckdb.OutOfMemoryException("could not allocate a block for 'a secret'")

    monkeypatch.setattr(comparisons, "DECISION_WAIT_SECONDS", 0.05)
    why = "the store is out of memory"
    with Server(Settings(data_dir=tmp_path, **PORTS)) as server:
        tenant, neighbour = Tenant(server), Tenant(server)
        for run_id in ("old", "new"):
            tenant.upload(run_id, [{"case_id": "a", "name": "E", "score": 1}])
        with monkeypatch.context() as patch:
            patch.setattr(server.store.database, "append", append)
            assert send(tenant, "a") == 200
            server.writer.wait_until_stored(0)
            eventually(server.writer.trouble)
            gate = tenant.http.post("/evals/gate", json={"baseline": "old", "candidate": "new"}).json()
            assert gate["decision"] == "error" and why in gate["reasons"][0]["detail"]
            assert tenant.get("/ingest-health")["store_trouble"] == why
            assert "store_trouble" not in neighbour.get("/ingest-health")
            assert probe(server) == (200, "degraded", why)
            assert metric("commit_failing_seconds", cause="out_of_memory") > 0
            assert f"cannot commit, as {why}: raise duckdb_memory_bytes" in caplog.text
            assert send(tenant, "b") == 200
        tenant.settle()
        assert stored_cases(server.store, tenant.dataset_key, "run") == ["a", "b"]
        assert probe(server) == (200, "ok", None)
        assert metric("commit_failing_seconds", cause="out_of_memory") == 0


@pytest.mark.lengthy
@pytest.mark.parametrize("engine", ["postgres"])
def test_a_server_leaves_its_load_balancer_only_once_its_log_is_full(tmp_path, store, database_url):
    settings = Settings(
        data_dir=tmp_path, database_url=database_url, writer={"max_backlog_bytes": 50_000}, **PORTS
    )
    with Server(settings) as server, psycopg.connect(database_url, autocommit=True) as admin:
        tenant = Tenant(server)
        admin.execute(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
            "CREATE TRIGGER no_room BEFORE INSERT ON results EXECUTE FUNCTION no_room()"
        )
        assert send(tenant, "a", "x" * 30_000) == 200
        eventually(lambda: probe(server) == (200, "degraded", "the store's disk is full"))
        assert send(tenant, "b", "x" * (18_000 - (int(metric("wal_backlog_bytes")) - 30_000) * 2)) == 200
        assert probe(server) == (503, "error", "the store's disk is full, and the writer's backlog is full")
        admin.execute("DROP TRIGGER no_room ON results")
        tenant.settle()
        assert probe(server) == (200, "ok", None)


@pytest.mark.parametrize("engine", ["postgres"])
def test_commits_go_on_while_readers_hold_every_connection(tenant):
    engine = tenant.server.store.database.engine
    assert send(tenant, "a") == 200  # Its key is known from here on.
    held = [engine.connect() for _ in range(20)]
    try:
        assert send(tenant, "b") == 200
        assert tenant.server._local.wait_until_stored(5)
    finally:
        for connection in held:
            connection.close()
    assert stored_cases(tenant.server.store, tenant.dataset_key, "run") == ["a", "b"]


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (duckdb.IOException("Could not write file: No space left on device"), "disk_full"),
        (duckdb.IOException("Could not write file: File too large"), "disk_error"),
        (psycopg.errors.OutOfMemory(), "out_of_memory"),
        (psycopg.errors.ReadOnlySqlTransaction(), "read_only"),
        (psycopg.OperationalError("FATAL: sorry, too many clients already"), "no_connections"),
        (psycopg.OperationalError("Connection refused"), "unreachable"),
        (ZeroDivisionError(), "other"),
    ],
)
def test_each_drivers_error_has_its_cause(error, code):
    assert cause_of(error).code == code
