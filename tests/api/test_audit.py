"""What the audit log holds, and how it is read. `test_access.py` checks that every change writes to it."""

import time
from contextlib import closing

import pytest

from signaldb_core.errors import NotFound
from signaldb_core.models.accounts import TenantChange
from signaldb_core.models.members import NewInvitation
from signaldb_core.times import DAY
from signaldb_store import Authenticator, Store, audit, backups, tables
from signaldb_store.write import retention
from support import eval_sets
from support.batches import new_caller
from support.eval_sets import as_key
from support.scenario import put_both
from support.tenant import ADMIN_KEY, Tenant
from support.visitor import Visitor


def actions(tenant, **filters):
    return [(each["action"], each["target"]) for each in tenant.get("/audit", **filters)["entries"]]


def test_the_log_names_who_did_what_newest_first_and_in_pages(tenant):
    put_both(tenant)
    member, key = tenant.new_member("editor")
    Visitor(tenant.server.api_url, key).submit("/evals/run/pin?id=old")
    tenant.http.put("/evals/run/pin", params={"id": "new"}).raise_for_status()

    by_key, by_member, sign_in = tenant.get("/audit", limit=3)["entries"]
    assert (by_key["actor"], by_key["detail"]) == (f"key:{tenant.caller.key_id}", "in place of old")
    assert [by_member[name] for name in ("actor", "actor_name", "action", "target", "dataset")] == [
        f"member:{member.id}",
        member.email,
        "run.pin",
        "old",
        "default",
    ]
    assert sign_in["action"] == "sign_in" and by_key["time"] >= by_member["time"] >= sign_in["time"]

    whole, first = tenant.get("/audit"), tenant.get("/audit", limit=4)
    rest = tenant.get("/audit", offset=first["next_offset"])
    assert first["entries"] + rest["entries"] == whole["entries"] and "next_offset" not in rest
    assert (
        actions(tenant, action="run", actor=member.email)
        == actions(tenant, target="old")
        == [("run.pin", "old")]
    )
    assert actions(tenant, to="now-1h") == []
    assert "run.delete" in tenant.http.get("/audit", params={"action": "runs"}).json()["error"]


def test_no_change_is_stored_without_its_entry(tenant, monkeypatch):
    def fail(*_):
        raise RuntimeError

    put_both(tenant)
    eval_sets.create(tenant)
    with monkeypatch.context() as patch:
        patch.setattr(audit, "record", fail)
        for path in (
            "/evals/run?id=old",
            "/eval-sets/golden",
            f"/tenants/{tenant.id}/api-keys/{tenant.caller.key_id}",
        ):
            assert tenant.http.delete(path, headers={"Connection": "close"}).status_code == 500
    assert tenant.get("/evals/run", id="old")["results"] == 5 and tenant.get("/eval-sets/golden")
    assert len(tenant.get(f"/tenants/{tenant.id}/api-keys")["api_keys"]) == 1


@pytest.mark.parametrize("engine", ["duckdb"])
def test_the_log_holds_no_secret_and_no_text_of_a_case_or_processor(tenant):
    own = f"/tenants/{tenant.id}"
    made = tenant.http.post(f"{own}/api-keys", json={"scopes": ["evals:read"]}).json()
    rotated = tenant.http.post(f"{own}/api-keys/{made['id']}/rotate").json()
    link = tenant.http.post(f"{own}/invitations", json={"email": "a@example.com"}).json()["link"]
    processor = {"name": "p", "signal": "logs", "statements": ['set(body, "hush")'], "description": "hush"}
    tenant.http.post("/processors", json=processor).raise_for_status()
    tenant.http.put("/evals/evaluator?name=E", json={"pass_labels": ["hush"]}).raise_for_status()
    eval_sets.create(tenant, [eval_sets.case("hush")], description="hush")
    log = tenant.http.get("/audit")
    assert log.json()["total"] == 7
    assert [each for each in (made["key"], rotated["key"], link[-30:], "hush") if each in log.text] == []


def test_entries_outlive_their_dataset_and_go_with_their_tenant(tenant):
    store, own, admin = tenant.server.store, f"/tenants/{tenant.id}", as_key(ADMIN_KEY)
    put_both(tenant)
    tenant.put(logs=[{"body": "old"}])
    tenant.http.put("/evals/run/pin?id=old").raise_for_status()
    store.accounts.change_tenant(tenant.id, TenantChange(retention_days=1))
    for _ in range(2):
        list(retention.expire(store.database, tenant.dataset_key, time.time_ns() + 2 * DAY))
    assert actions(tenant, actor="server", limit=3) == [
        ("records.expire", "logs"),
        ("run.expire", "new"),
        ("tenant.change", tenant.id),
    ]
    tenant.http.post(f"{own}/datasets", json={"name": "qa"}).raise_for_status()
    tenant.http.delete(f"{own}/datasets/qa").raise_for_status()
    assert [action for action, _ in actions(tenant, target="qa")] == ["dataset.delete", "dataset.create"]
    assert actions(Tenant(tenant.server), target="qa") == []
    assert tenant.http.get("/audit", headers=admin | {"X-Tenant-ID": tenant.id}).json() == tenant.get(
        "/audit"
    )

    tenant.new_member("viewer")
    tenant.http.delete(own, headers=admin).raise_for_status()
    for table in (tables.audit_log, tables.members):
        assert not store.database.rows(table.select().where(table.c.tenant == tenant.dataset_key.tenant))
    left = tenant.http.get("/audit", params={"target": tenant.id}, headers=admin).json()["entries"]
    assert [(each["action"], each["actor"]) for each in left] == [
        ("tenant.delete", "admin"),
        ("tenant.create", "server"),
    ]


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_run_that_is_stored_while_its_upload_is_cancelled_is_deleted_in_the_callers_name(
    tenant, monkeypatch
):
    def arrive_late(*_):
        tenant.put([{"run_id": "late", "name": "E", "score": 1.0}])
        raise NotFound("not yet")

    monkeypatch.setattr("signaldb_query.operations.runs.catalog.delete_run", arrive_late)
    Visitor(tenant.server.api_url, tenant.key).submit("/evals/upload/undo", run_id="late").raise_for_status()
    [entry] = tenant.get("/audit", action="run.delete")["entries"]
    assert (entry["actor"], entry["target"]) == (tenant.caller.actor.id, "late")


def test_a_backup_holds_the_members_their_keys_and_the_log(store, tmp_path):
    def log_of(each):
        return each.audit.page(caller.dataset_key.tenant, audit.AuditFilter(window=(0, 2**62)), 50, 0)

    _, caller = new_caller(store)
    _, token = store.accounts.invite(caller.tenant_id, NewInvitation(email="ana@example.com", role="editor"))
    _, key = store.accounts.join(token)
    (file := tmp_path / "backup.zip").write_bytes(b"".join(backups.write_backup(store.database)))
    with closing(Store.open(data_dir=tmp_path / "restored")) as restored:
        backups.restore(restored.database, file)
        assert Authenticator(restored.accounts).authenticate(f"Bearer {key.key}", None, None).role == "editor"
        newest, *earlier = log_of(restored).entries
        assert newest.action == "backup.restore" and earlier == log_of(store).entries and len(earlier) == 4
