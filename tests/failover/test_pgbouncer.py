"""Through a real PgBouncer in transaction mode, to a server whose own settings would lose or bend data."""

import pytest

from signaldb_core.models.accounts import TenantChange
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from support import postgres, queries
from support.servers import eventually

pytestmark = pytest.mark.slow

HOSTILE = {"synchronous_commit": "off", "extra_float_digits": "-5", "jit": "on"}
EXACT = 0.1234567890123456


@pytest.fixture(scope="module")
def cluster():
    with postgres.Cluster(durable=True) as started:
        # With these, what a commit leaves unsynced is still only in memory at the crash.
        for name, value in (HOSTILE | {"wal_writer_delay": "10s", "autovacuum": "off"}).items():
            started.sql(f"ALTER SYSTEM SET {name} = '{value}'")
        started.stop()
        started.start()
        yield started


@pytest.fixture(scope="module")
def service(cluster, tmp_path_factory):
    ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0}
    with (
        postgres.pgbouncer(cluster) as url,
        Server(Settings(data_dir=tmp_path_factory.mktemp("data"), database_url=url, **ports)) as server,
    ):
        yield server


def test_every_transaction_has_its_own_settings_and_leaves_none_behind(service):
    database = service.store.database

    def settings(connection):
        return [connection.exec_driver_sql(f"SHOW {name}").scalar() for name in HOSTILE]

    for transaction in (database.write(), database.removing(1)):
        with transaction as connection:
            assert settings(connection) == ["on", "3", "off"]
    for transaction in (database.read(), database.snapshot(), database.write_cache()):
        with transaction as connection:
            assert settings(connection)[1:] == ["3", "off"]
    with database.engine.connect() as connection:
        assert settings(connection) == list(HOSTILE.values())


def test_a_lease_holds_while_other_transactions_come_and_go(service):
    database = service.store.database
    with database.lease("job") as first:
        service.store.ping()
        with database.lease("job") as second, database.lease("other") as other:
            assert (first, second, other) == (True, False, True)
    with database.lease("job") as again:
        assert again


def test_uploads_gates_and_deletions_work_and_scores_keep_every_digit(tenant, cluster):
    for run_id in ("old", "new"):
        tenant.upload(run_id, [{"case_id": "a", "name": "E", "score": EXACT}])
    assert tenant.get("/evals/run", id="new")["evaluators"][0]["mean"] == EXACT
    tenant.get("/evals/compare", baseline="old", candidate="new")
    tenant.http.delete("/evals/run", params={"id": "old"}).raise_for_status()
    assert queries.rows(tenant, queries.table()) == [[1]]
    tenant.server.store.accounts.delete_tenant(tenant.id)
    eventually(lambda: cluster.sql("SELECT count(*) FROM results") == [(0,)])


def test_what_was_committed_outlives_a_crash_of_postgres(tenant, cluster):
    tenant.server.store.accounts.change_tenant(tenant.id, TenantChange(name="kept"))
    cluster.stop("immediate")
    cluster.start()
    assert cluster.sql(f"SELECT name FROM tenants WHERE id = '{tenant.id}'") == [("kept",)]
