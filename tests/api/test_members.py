"""Invitations, roles and removal."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest.mock import Mock

import httpx
import pytest

from signaldb_core.errors import Conflict, Unauthorized, Unavailable
from signaldb_store import Authenticator, tables
from signaldb_store.accounts.accounts import Accounts
from support.eval_sets import as_key
from support.tenant import ADMIN_KEY
from support.visitor import Visitor, words


def invite(tenant, email="ana@example.com", key=None, **fields):
    body = {"email": email, **fields}
    return tenant.http.post(f"/tenants/{tenant.id}/invitations", json=body, headers=as_key(key or tenant.key))


def token_in(invited):
    return httpx.URL(invited.raise_for_status().json()["link"]).params["token"]


def everything(tenant):
    with tenant.server.store.database.read() as connection:
        kept = (tables.members, tables.api_keys, tables.sign_ins, tables.audit_log)
        return repr([connection.execute(table.select()).all() for table in kept])


def test_a_link_survives_previews_works_once_and_is_stored_only_as_a_hash(tenant):
    token = token_in(invite(tenant, " Ana@Example.com", role="editor"))
    assert token not in everything(tenant)
    ana, thief = Visitor(tenant.server.api_url), Visitor(tenant.server.api_url)
    for method in ("HEAD", "GET", "GET"):
        assert thief.http.request(method, "/join", params={"token": token}).status_code == 200
    assert thief.http.post("/join", data={"token": token}).status_code == 403  # Not from our form.
    thief.get("/evals", 303)

    key = next(word for word in words(ana.submit("/join", token=token)).split() if word.startswith("sk-"))
    assert "ana@example.com · editor" in words(ana.get("/evals"))
    assert "already used" in words(thief.submit("/join", token=token)) and key not in everything(tenant)
    me = tenant.http.get("/whoami", headers=as_key(key)).json()
    assert (me["email"], me["role"], me["actor"]) == ("ana@example.com", "editor", f"member:{me['user_id']}")
    Visitor(tenant.server.api_url, key).get("/evals")


def test_a_link_that_many_open_at_once_lets_one_in(tenant):
    token = token_in(invite(tenant))
    with ThreadPoolExecutor(4) as pool:
        assert sum(map(bool, pool.map(tenant.server.store.accounts.join, [token] * 4))) == 1


def test_a_link_ends_when_it_expires_is_replaced_or_its_maker_loses_their_rights(tenant):
    accounts, members = tenant.server.store.accounts, tables.members
    replaced, expired = token_in(invite(tenant)), token_in(invite(tenant))
    with tenant.server.store.database.write() as connection:
        own = members.update().where(members.c.tenant == tenant.dataset_key.tenant)
        connection.execute(own.values(invitation_expires_ns=time.time_ns()))
    assert invite(tenant, expires_at="2099-01-01T00:00:00Z").status_code == 422

    (robbed, three), (removed, one), (demoted, two) = (
        tenant.new_member("admin", f"{n}@example.com") for n in "abc"
    )
    made = [
        token_in(invite(tenant, f"{n}@x.example", key)) for n, key in enumerate((one, two, three, tenant.key))
    ]
    assert all(map(accounts.invitation, made))
    accounts.remove_member(tenant.id, removed.id)
    accounts.change_role(tenant.id, demoted.id, "editor")
    accounts.revoke_key(tenant.id, tenant.caller.key_id)
    accounts.revoke_key(tenant.id, accounts.keys(tenant.id, owner=robbed.id)[0].id)
    assert [accounts.join(token) for token in (replaced, expired, *made)] == [None] * 6


def test_a_keys_links_end_when_it_can_no_longer_manage(tenant):
    token, path = token_in(invite(tenant)), f"/tenants/{tenant.id}/api-keys/{tenant.caller.key_id}"
    for scope, is_live in (("tenant:manage", True), ("evals:read", False)):
        tenant.http.patch(path, json={"scopes": [scope]}).raise_for_status()
        assert bool(tenant.server.store.accounts.invitation(token)) == is_live


def test_a_new_role_and_a_removal_hold_at_once_in_every_process(tenant, monkeypatch):
    member, key = tenant.new_member("editor")
    path, browser = f"/tenants/{tenant.id}/members/{member.id}", Visitor(tenant.server.api_url, key)
    elsewhere = Authenticator(accounts := Accounts(tenant.server.store.database), lambda: 0.0)
    assert elsewhere.authenticate(f"Bearer {key}", None, None).can("evals:write")

    accounts.change_role(tenant.id, member.id, "viewer")
    assert "Read-only" in words(browser.get("/evals"))
    refused = tenant.http.delete("/evals/run", params={"id": "r"}, headers=as_key(key))
    assert refused.status_code == 403 and "the role viewer" in refused.text

    tenant.http.delete(path).raise_for_status()
    with monkeypatch.context() as outage, pytest.raises(Unavailable):
        outage.setattr(accounts, "grants", Mock(side_effect=Unavailable("down")))
        elsewhere.authenticate(f"Bearer {key}", None, None)
    assert tenant.http.post(f"{path}/restore").json()["status"] == "invited"
    browser.get("/evals", 303)
    with pytest.raises(Unauthorized):
        elsewhere.authenticate(f"Bearer {key}", None, None)
    assert tenant.new_member("editor")[0].id == member.id


def test_the_last_admin_stays_even_when_two_remove_each_other(tenant):
    admins = [tenant.new_member("admin", f"{name}@example.com")[0].id for name in "ab"]
    invite(tenant, role="admin").raise_for_status()  # Who has yet to join does not count.

    def remove(member_id):
        with suppress(Conflict):
            return tenant.server.store.accounts.remove_member(tenant.id, member_id)
        return member_id

    with ThreadPoolExecutor(2) as pool:
        [last] = filter(None, pool.map(remove, admins))
    path = f"/tenants/{tenant.id}/members/{last}"
    assert "last admin" in tenant.http.patch(path, json={"role": "editor"}).json()["error"]
    assert tenant.http.delete(path, headers=as_key(ADMIN_KEY)).status_code == 204


@pytest.mark.parametrize("engine", ["duckdb"])
def test_an_invitation_needs_an_address_and_changes_no_members_role(tenant):
    for email in ("", "ana", "a@b@c", "a b@c", "a\0@c", "\u202ea@c", "a@" + "c" * 400):
        assert "e-mail address" in invite(tenant, email).json()["error"]
    member, _ = tenant.new_member("editor")
    assert invite(tenant, member.email, role="admin").status_code == 409
    assert invite(tenant, member.email).json()["member"]["role"] == "editor"
