import pytest

from signaldb_core.errors import Unauthorized, Unavailable
from signaldb_core.models.accounts import ApiKeyChange
from signaldb_store import Authenticator
from signaldb_store.accounts.accounts import Accounts
from support.batches import new_caller


class Elsewhere:
    """Another process's view of the accounts, with a clock to move and a database to take away."""

    def __init__(self, store):
        self.accounts, self.now, self.is_down = Accounts(store.database), 0.0, False
        self.changes, self.processors_changed, self.keys_changed = 0, {}, {}
        self.keys_used, self.save_uses = self.accounts.keys_used, self.accounts.save_uses
        self.authenticator = Authenticator(self, lambda: self.now)

    def grants(self, key_hashes):
        if self.is_down:
            raise Unavailable("down")
        return self.accounts.grants(key_hashes)

    def tenant_of(self, key, after=0):
        self.now += after
        return self.authenticator.authenticate(f"Bearer {key}", None, None).tenant_id


def test_a_key_revoked_in_another_process_stops_within_thirty_seconds(service):
    (key, caller), elsewhere = new_caller(service.store), Elsewhere(service.store)
    assert elsewhere.tenant_of(key) == caller.tenant_id
    service.store.accounts.revoke_key(caller.tenant_id, caller.key_id)
    with pytest.raises(Unauthorized):
        elsewhere.tenant_of(key, after=30)


def test_only_verified_keys_outlast_an_outage_and_only_for_an_hour(service):
    (key, caller), (revoked, gone), (unseen, _) = (new_caller(service.store) for _ in range(3))
    elsewhere = Elsewhere(service.store)
    assert [elsewhere.tenant_of(each) for each in (key, revoked)] == [caller.tenant_id, gone.tenant_id]
    service.store.accounts.revoke_key(gone.tenant_id, gone.key_id)
    elsewhere.authenticator.refresh()

    elsewhere.is_down = True
    assert elsewhere.tenant_of(key, after=3500) == caller.tenant_id
    for other, after in ((revoked, 0), (unseen, 0), (key, 101)):
        with pytest.raises(Unavailable):
            elsewhere.tenant_of(other, after)


@pytest.mark.parametrize("change", ["revoke", "narrow"])
def test_an_outage_does_not_undo_this_processs_change_to_a_key(service, monkeypatch, change):
    def down(_):
        raise Unavailable("down")

    (key, caller), accounts = new_caller(service.store), Accounts(service.store.database)
    authenticator = Authenticator(accounts)
    authenticator.authenticate(f"Bearer {key}", None, None)
    if change == "revoke":
        accounts.revoke_key(caller.tenant_id, caller.key_id)
    else:
        accounts.change_key(caller.tenant_id, caller.key_id, ApiKeyChange(scopes=["evals:read"]))
    monkeypatch.setattr(accounts, "grants", down)
    with pytest.raises(Unavailable):
        authenticator.authenticate(f"Bearer {key}", None, None)
