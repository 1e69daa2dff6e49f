"""Narrow keys: what they may give, when they end, and what one that only uploads can reach."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from signaldb_client import Client
from signaldb_core.access import SCOPES
from signaldb_core.errors import Conflict, Forbidden, Invalid, Unauthorized
from signaldb_core.times import DAY
from signaldb_store import Authenticator, tables
from signaldb_store.accounts.accounts import Accounts
from support.scenario import put_both


@pytest.fixture
def connect(tenant):
    opened = []
    yield lambda key=tenant.key: opened.append(Client(tenant.server.api_url, key, retry=False)) or opened[-1]
    for client in opened:
        client.close()


def in_days(days):
    return (datetime.now(UTC) + timedelta(days=days)).replace(microsecond=0)


def rewrite(tenant, table, chosen, **values):
    with tenant.server.store.database.write() as connection:
        own = table.c.tenant == tenant.dataset_key.tenant
        connection.execute(table.update().where(own, chosen).values(values))


def listed(client, tenant, key_id):
    return next(each for each in client.api_keys(tenant.id).api_keys if each.id == key_id)


def test_a_key_ends_at_its_time_even_where_it_is_remembered(tenant, connect, monkeypatch):
    made = connect().create_api_key(tenant.id, scopes=["evals:read"], expires_at=(end := in_days(1)))
    elsewhere = Authenticator(Accounts(tenant.server.store.database), lambda: 0.0)
    assert made.expires_at == end and elsewhere.authenticate(f"Bearer {made.key}", None, None)
    later = time.time_ns() + DAY
    monkeypatch.setattr("signaldb_store.accounts.grants.time", type("Clock", (), {"time_ns": lambda: later}))
    assert elsewhere.remembered(f"Bearer {made.key}", None, None) is None
    with pytest.raises(Unauthorized, match=f"expired at {end:%Y-%m-%d %H:%M}"):
        elsewhere.authenticate(f"Bearer {made.key}", None, None)


@pytest.mark.parametrize("engine", ["duckdb"])
def test_an_expiry_is_a_future_time_with_a_zone(tenant):
    for moment in (
        "2020-01-01T00:00:00Z",
        "0001-01-01T00:00:00+05:00",
        "9999-12-31T23:59:59Z",
        "2099-01-01T00:00",
    ):
        answer = tenant.http.post(
            f"/tenants/{tenant.id}/api-keys", json={"scopes": SCOPES, "expires_at": moment}
        )
        assert answer.status_code in (400, 422) and "expires_at" in answer.json()["error"], moment


def test_a_keys_last_use_is_shown_at_once_and_stored_at_most_once_a_minute(tenant, connect):
    made = connect().create_api_key(tenant.id, scopes=["evals:read"])
    assert listed(connect(), tenant, made.id).last_used_at is None
    elsewhere = Authenticator(accounts := Accounts(tenant.server.store.database))
    seen = []
    for _ in range(2):
        elsewhere.authenticate(f"Bearer {made.key}", None, None)
        elsewhere.refresh()
        seen.append(listed(connect(), tenant, made.id).last_used_at)
    assert made.created_at <= seen[0] == seen[1] < accounts.keys(tenant.id)[-1].last_used_at


def test_rotation_leaves_no_gap_and_keeps_the_rights(tenant, connect):
    admin = connect()
    rights = {"name": "ci", "scopes": ["evals:upload"], "dataset_ids": ["default"]}
    old = admin.create_api_key(tenant.id, **rights, expires_at=in_days(90))
    new = admin.rotate_api_key(tenant.id, old.id, grace_seconds=3600)
    assert new.model_dump(include=set(rights)) == rights and in_days(89) < new.expires_at < in_days(91)
    assert [connect(each.key).whoami().key_id for each in (old, new)] == [old.id, new.id]
    ending = listed(admin, tenant, old.id)
    assert ending.replaced_by == new.id and in_days(0) < ending.expires_at < in_days(1 / 23)
    for revive in (admin.rotate_api_key, lambda *named: admin.change_api_key(*named, expires_at=None)):
        with pytest.raises(Conflict, match=new.id):
            revive(tenant.id, old.id)

    soon = admin.change_api_key(tenant.id, new.id, expires_at=in_days(2)).expires_at
    third = admin.rotate_api_key(tenant.id, new.id, grace_seconds=30 * 86_400)
    assert listed(admin, tenant, new.id).expires_at == soon
    admin.rotate_api_key(tenant.id, third.id, grace_seconds=0)
    with pytest.raises(Unauthorized, match="expired"):
        connect(third.key).whoami()


def test_a_key_that_only_manages_gives_any_scope_or_role_and_is_named_for_it(tenant, connect):
    manager = connect(tenant.new_key("tenant:manage"))
    made = manager.create_api_key(tenant.id, scopes=["evals:write"])
    manager.change_api_key(tenant.id, made.id, scopes=["evals:read"])
    successor = manager.rotate_api_key(tenant.id, made.id)
    assert connect(successor.key).whoami().scopes == ["evals:read"]
    assert manager.invite(tenant.id, "boss@example.com", role="admin").member.role == "admin"
    actors = {entry.actor for entry in manager.audit_log(limit=4).entries}
    assert actors == {successor.created_by} == {manager.whoami().actor}


def test_a_key_that_another_process_revoked_cannot_make_its_successor(tenant, connect):
    client = connect()
    client.whoami()
    Accounts(tenant.server.store.database).revoke_key(tenant.id, tenant.caller.key_id)
    with pytest.raises(Unauthorized):
        client.create_api_key(tenant.id, scopes=["evals:read"])


def test_a_personal_key_is_its_members_alone_and_a_limited_one_makes_no_other(tenant, connect):
    (_, key), (_, colleague) = tenant.new_member("reviewer"), tenant.new_member("admin")
    own = connect(key)
    with pytest.raises(Forbidden, match="your role, which lacks evals:write"):
        own.create_personal_key(scopes=["evals:write"])
    with pytest.raises(Invalid, match="name its scopes"):
        own.create_personal_key(dataset_ids=["default"])
    for limit in ({"scopes": ["evals:read"]}, {"expires_at": in_days(1)}):
        limited = own.create_personal_key(**limit)
        with pytest.raises(Forbidden, match="only a member"):
            connect(limited.key).create_personal_key()
    admin = connect(colleague)
    assert len(admin.personal_keys().api_keys) == 1
    for attempt in (admin.rotate_api_key, lambda *named: admin.change_api_key(*named, expires_at=None)):
        with pytest.raises(Forbidden, match="others can only revoke"):
            attempt(tenant.id, limited.id)
    assert (
        tenant.http.post(
            f"/personal-keys/{limited.id}/rotate", headers={"Authorization": f"Bearer {colleague}"}
        ).status_code
        == 404
    )
    admin.revoke_api_key(tenant.id, limited.id)
    assert limited.id not in [each.id for each in own.personal_keys().api_keys]


@pytest.mark.lengthy
def test_a_key_that_only_uploads_adds_to_no_run_that_is_done(tenant, connect):
    uploader, run = connect(tenant.new_key("evals:upload")), {"agent": "a", "version": "1", "set": "s"}

    def send(run_id, case_id):
        return uploader.upload(
            json.dumps({"case_id": case_id, "name": "E", "score": 1}).encode(), run_id=run_id, **run
        )

    for run_id in ("pinned", "closed", "old"):
        send(run_id, "first")
        send(run_id, "second shard")
    connect().pin_run("pinned")
    uploader.close_run("closed")
    rewrite(tenant, tables.runs, tables.runs.c.run_id == "old", last_arrival_ns=time.time_ns() - DAY - 1)
    for run_id, why in (("pinned", "is pinned"), ("closed", "was closed"), ("old", "for a day")):
        with pytest.raises(Forbidden, match=why):
            send(run_id, "poison")
        send(run_id, "first")  # A retry.
        assert uploader.run(run_id).results == 2
    tenant.upload("closed", [{"case_id": "late", "name": "E", "score": 1}])


def test_a_key_that_only_uploads_gets_the_gates_whole_decision(tenant, connect):
    put_both(tenant)
    cases = [{"id": name, "input": "?", "tags": ["critical"]} for name in ("refund", "never-run")]
    tenant.http.post(
        "/eval-sets", json={"name": "golden", "agent": "triage", "cases": cases}
    ).raise_for_status()
    narrow, wide = (connect(tenant.new_key(s)).gate("old", "new") for s in ("evals:upload", "evals:read"))
    assert narrow.decision != "pass" and narrow.reasons == wide.reasons


def test_the_pinned_run_is_deleted_only_when_forced(tenant, connect):
    put_both(tenant)
    client = connect()
    client.pin_run("old")
    with pytest.raises(Conflict, match="pinned baseline"):
        client.delete_run("old")
    assert client.run("@pinned").results == 5
    client.delete_run("old", force=True)
    newest = client.audit_log().entries[0]
    assert (newest.action, newest.target, newest.detail) == (
        "run.delete",
        "old",
        "it was the pinned baseline",
    )
