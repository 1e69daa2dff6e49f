"""Postgres fails over to a real replica that lacks the last commits."""

from contextlib import contextmanager

import pytest

from signaldb_core.access import SCOPES
from signaldb_core.errors import CannotStart
from signaldb_core.models.accounts import ApiKeyChange, NewApiKey
from signaldb_core.models.members import NewInvitation
from signaldb_core.models.webhooks import NewWebhook, WebhookChange
from signaldb_ingest.pipeline import for_writer
from signaldb_server.process import Server
from signaldb_server.settings import Settings
from signaldb_writer.jobs import log_upkeep
from signaldb_writer.wal.segment import segment_paths
from support import postgres
from support.servers import CLUSTER_KEY, eventually, export, post, stored_cases
from support.tenant import Tenant
from support.writers import batch_of, metric

pytestmark = pytest.mark.slow


class Pair:
    def __init__(self, primary, replica, folder):
        self.primary, self.replica, self._folder = primary, replica, folder
        hosts = f"host=127.0.0.1:{primary.port}&host=127.0.0.1:{replica.port}"
        self.url = f"postgresql://postgres@/postgres?{hosts}&target_session_attrs=read-write"

    def server(self, name="data", **settings):
        ports = {"port": 0, "otlp_http_port": 0, "otlp_grpc_port": 0, "writer_port": 0}
        return Server(Settings(data_dir=self._folder / name, database_url=self.url, **ports, **settings))

    def fail_over(self):
        self.primary.stop("immediate")
        self.replica.promote()


@pytest.fixture
def pair(tmp_path):
    with postgres.Cluster() as primary, postgres.Cluster(replica_of=primary) as replica:
        yield Pair(primary, replica, tmp_path)


def send(tenant, run_id, *case_ids):
    assert post(tenant.server.otlp_http_url, tenant.key, export(run_id, case_ids)).status_code == 200
    tenant.settle()


def cases(tenant, run_id):
    return stored_cases(tenant.server.store, tenant.dataset_key, run_id)


def test_the_first_read_after_a_failover_has_all_that_was_acknowledged(pair, monkeypatch):
    monkeypatch.setattr(log_upkeep, "EVERY_SECONDS", 3600)  # So that only the read can notice.
    went_back = metric("store_went_back_total")
    with pair.server() as server:
        acme, globex = Tenant(server), Tenant(server)
        send(acme, "run", "a")
        pair.replica.fall_behind()
        for case_id in "bc":
            send(acme, "run", case_id)
            send(globex, "run", case_id.upper())
        assert acme.get("/evals/run", id="run")["results"] == 3
        pair.fail_over()
        assert acme.get("/evals/run", id="run")["results"] == 3
        globex.settle()
        assert (cases(acme, "run"), cases(globex, "run")) == (["a", "b", "c"], ["B", "C"])
        assert acme.get("/ingest-health")["rejections"] == []
    assert metric("store_went_back_total") == went_back + 1


def test_an_idle_writer_notices_by_itself(pair):
    with pair.server() as server:
        tenant = Tenant(server)
        pair.replica.fall_behind()
        send(tenant, "run", "a")
        pair.fail_over()
        eventually(lambda: cases(tenant, "run") == ["a"])


def test_a_writer_that_had_drained_and_stopped_replays_at_its_start(pair):
    with pair.server() as server:
        tenant = Tenant(server)
        pair.replica.fall_behind()
        send(tenant, "run", "a")
    pair.fail_over()
    assert pair.replica.sql("SELECT count(*) FROM results") == [(0,)]
    with pair.server() as tenant.server:
        tenant.settle()
        assert cases(tenant, "run") == ["a"]


def test_a_new_tenant_never_gets_the_batches_of_one_that_the_replica_lacks(pair):
    with pair.server() as server:
        pair.replica.fall_behind()
        lost = [Tenant(server) for _ in range(25)]  # Postgres notes a sequence 32 ids ahead.
        for tenant in lost:
            server.writer.submit(for_writer(batch_of(tenant.dataset_key, "secret"))).result()
        lost[0].settle()
    pair.fail_over()
    with pair.server("other") as server:
        new = [Tenant(server) for _ in range(25)]
    with pair.server() as server:
        assert server.writer.wait_until_stored(30)
    assert {each.dataset_key.tenant for each in new}.isdisjoint(each.dataset_key.tenant for each in lost)
    assert pair.replica.sql("SELECT count(*) FROM results") == [(0,)]


@contextmanager
def two_writers(pair):
    with pair.server("first", cluster_key=CLUSTER_KEY) as first:
        urls = [f"grpc://{first.addresses['writer']}"]
        with pair.server("second", cluster_key=CLUSTER_KEY, writer_urls=urls) as second:
            yield first, second


def test_deleted_runs_stay_deleted_and_one_that_was_sent_anew_has_only_the_new_results(pair):
    with two_writers(pair) as (first, second):
        tenant = Tenant(second)
        send(tenant, "early", "a")
        send(tenant, "replaced", "old")
        pair.replica.fall_behind()
        send(tenant, "late", "a")
        for run_id in ("early", "late", "replaced"):
            tenant.http.delete("/evals/run", params={"id": run_id}).raise_for_status()
        first.writer.submit(for_writer(batch_of(tenant.dataset_key, "new", run_id="replaced"))).result()
        tenant.settle()
        pair.fail_over()
        tenant.settle()
        assert [cases(tenant, run_id) for run_id in ("early", "late", "replaced")] == [[], [], ["new"]]


def test_access_that_was_taken_away_stays_away_and_other_lost_changes_are_reported(pair, caplog):
    undone = metric("changes_undone_total")
    with two_writers(pair) as (_, server):
        accounts, tenant, deleted = server.store.accounts, Tenant(server), Tenant(server)
        revoked, narrowed, widened = (
            accounts.create_key(tenant.id, NewApiKey(scopes=["evals:read", "logs:write"])) for _ in range(3)
        )
        (removed, link), (demoted, _) = (
            accounts.invite(tenant.id, NewInvitation(email=f"{name}@example.com", role="editor"))
            for name in "ab"
        )
        pair.replica.fall_behind()
        accounts.revoke_key(tenant.id, revoked.id)
        accounts.change_key(tenant.id, narrowed.id, ApiKeyChange(scopes=["evals:read"]))
        accounts.change_key(tenant.id, widened.id, ApiKeyChange(scopes=list(SCOPES)))
        accounts.remove_member(tenant.id, removed.id)
        accounts.change_role(tenant.id, demoted.id, "viewer")
        accounts.delete_tenant(deleted.id)
        accounts.create_dataset(tenant.id, "staging")
        pair.fail_over()
        assert server.writer.wait_until_stored(30)

        scopes = {key.id: key.scopes for key in accounts.keys(tenant.id)}
        assert [scopes.get(key.id) for key in (revoked, narrowed, widened)] == [
            None,
            ["evals:read"],
            widened.scopes,
        ]
        assert tenant.get("/whoami")["scopes"] == sorted(SCOPES)
        for key in (revoked.key, deleted.key):
            assert post(server.otlp_http_url, key, export("run", "a")).status_code == 401
        assert accounts.invitation(link) is None
        assert pair.replica.sql("SELECT role, removed_ns > 0 FROM members ORDER BY email") == [
            ("editor", True),
            ("viewer", None),
        ]
    told = pair.replica.sql("SELECT target FROM audit_log WHERE action = 'failover.undo' ORDER BY time_ns")
    assert (len(told), told[-1]) == (7, ("dataset.create staging",))
    assert metric("changes_undone_total") - undone == caplog.text.count("a failover undid a change") == 7


def test_a_receiver_that_was_to_get_no_more_alerts_gets_none(pair):
    with pair.server() as server:
        tenant, hooks = Tenant(server), server.store.webhooks
        for name in ("deleted", "kept", "moved", "off"):
            hooks.create(tenant.dataset_key, NewWebhook(name=name, url="https://old.invalid/hook"))
        pair.replica.fall_behind()
        hooks.delete(tenant.dataset_key, "deleted")
        hooks.change(tenant.dataset_key, "kept", WebhookChange(format="slack"))
        hooks.change(tenant.dataset_key, "moved", WebhookChange(url="https://new.invalid/hook"))
        hooks.change(tenant.dataset_key, "off", WebhookChange(enabled=False))
        pair.fail_over()
        assert server.writer.wait_until_stored(30)
    states = pair.replica.sql("SELECT name, enabled FROM webhooks")
    assert dict(states) == {"deleted": False, "kept": True, "moved": False, "off": False}


def test_a_store_that_goes_back_further_than_the_log_stops_the_writer(pair, tmp_path):
    with pair.server(writer={"keep_stored_log": "0s"}) as server:
        tenant = Tenant(server)
        tenant.settle()
        pair.replica.fall_behind()
        send(tenant, "run", "a")
    lost = int(segment_paths(tmp_path / "data" / "wal")[0].stem) - 1
    pair.fail_over()
    with pytest.raises(CannotStart, match=f"the store lacks batches {lost} to {lost}"), pair.server():
        pass
