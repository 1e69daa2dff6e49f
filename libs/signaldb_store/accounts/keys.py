"""API keys: a tenant's own, and its members' personal ones."""

import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from signaldb_core.access import MANAGE_SCOPE, SCOPES, SERVER, Actor
from signaldb_core.errors import Conflict, Forbidden, Invalid, NotFound
from signaldb_core.models import accounts as models
from signaldb_core.present.formatting import moment
from signaldb_core.times import MINUTE, SECOND, from_datetime, to_datetime
from signaldb_store import audit, tables
from signaldb_store.accounts.grants import WHOLE_ROLE, as_key, hash_key, issue_key, member_credential
from signaldb_store.accounts.tenants import Tenants, dataset_keys, find_tenant
from signaldb_store.engines.database import Database
from signaldb_store.engines.tenant_locks import TenantsBusy, without_waiting
from signaldb_store.tables import api_keys, members

MAX_PERSONAL_KEYS = 100  # For each member.
NO_INVITATION = dict.fromkeys(("invitation_hash", "invitation_expires_ns", "invited_by"))
# Noting every use would make each request a write.
_NOTE_AFTER_NS = MINUTE


class Keys(Tenants):
    """The part of `Accounts` that reads and changes keys.

    With `owner`, a member's id, a method concerns that member's personal keys alone.
    """

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # When this process last changed each key, by its hash: not even an outage revives what it allowed.
        self.keys_changed: dict[str, int] = {}
        # When each key was last used here, by its hash, until `save_uses` has stored that.
        self.keys_used: dict[str, int] = {}

    def first_key(self) -> str | None:
        """On a store's first start, create tenant and dataset `default` and return their key."""
        info = tables.store_info
        with self._database.write() as connection:
            claim = info.update().where(~info.c.first_key_issued).values(first_key_issued=True)
            if not connection.execute(claim.returning(info.c.uuid)).all():
                return None
            if connection.scalar(sa.select(tables.tenants.c.tenant).limit(1)):
                return None
            tenant = self._insert_tenant(connection, models.NewTenant(id="default", name="Default"), SERVER)
            new = models.NewApiKey(name="first key", scopes=list(SCOPES))
            return add_key(connection, tenant, new, SERVER).key

    def create_key(
        self,
        tenant_id: str,
        new: models.NewApiKey | models.NewPersonalKey,
        *,
        by: Actor = SERVER,
        owner: str | None = None,
    ) -> models.ApiKey:
        with self._changing(tenant_id) as (connection, tenant):
            return add_key(connection, tenant, new, by, owner)

    def keys(self, tenant_id: str, *, owner: str | None = None) -> list[models.ApiKey]:
        with self._database.read() as connection:
            tenant = find_tenant(connection, tenant_id)
            found = connection.execute(_keys_of(tenant, owner).order_by(api_keys.c.created_ns)).all()
            own = connection.execute(members.select().where(members.c.tenant == tenant.tenant))
            people = {row.id: row for row in own}
        keys = [as_key(row, people.get(row.member_id)) for row in found]
        for key, row in zip(keys, found, strict=True):
            if (used_ns := self.keys_used.get(row.key_hash, 0)) > (row.last_used_ns or 0):
                key.last_used_at = to_datetime(used_ns)
        return keys

    def change_key(
        self, tenant_id: str, key_id: str, change: models.ApiKeyChange, *, by: Actor = SERVER
    ) -> models.ApiKey:
        with self._changing(tenant_id) as (connection, tenant):
            row = _find_current(connection, tenant, key_id, None)
            wanted = change.model_dump(exclude_unset=True) | {"scopes": change.scopes or row.scopes.split()}
            values = _values(connection, tenant, as_key(row, None).model_copy(update=wanted))
            if change.expires_at:
                future_ns(change.expires_at)
            connection.execute(api_keys.update().where(api_keys.c.key_hash == row.key_hash).values(values))
            key = as_key(_find(connection, tenant, key_id, None), None)
            if MANAGE_SCOPE not in key.scopes:
                _void_invitations_of(connection, tenant, row)
            audit.record(connection, tenant.tenant, by, "api_key.change", key_id, _outline(key))
        self.keys_changed[row.key_hash] = time.monotonic_ns()
        return key

    def rotate_key(
        self,
        tenant_id: str,
        key_id: str,
        rotation: models.KeyRotation,
        *,
        by: Actor = SERVER,
        owner: str | None = None,
    ) -> models.ApiKey:
        """Make a key with the same rights, and have the old one expire after the grace."""
        with self._changing(tenant_id) as (connection, tenant):
            old, now_ns = _find_current(connection, tenant, key_id, owner), time.time_ns()
            renewed_ns = old.expires_ns and now_ns + old.expires_ns - old.created_ns
            values = {name: getattr(old, name) for name in ("name", "scopes", "dataset_ids", "member_id")}
            values["expires_ns"] = future_ns(rotation.expires_at) if rotation.expires_at else renewed_ns
            values["created_by"] = by.id
            new = _insert(connection, tenant, values)
            ends_ns = now_ns + rotation.grace_seconds * SECOND
            ending = {"expires_ns": min(ends_ns, old.expires_ns or ends_ns), "replaced_by": new.id}
            connection.execute(api_keys.update().where(api_keys.c.key_hash == old.key_hash).values(ending))
            if not rotation.grace_seconds:
                _void_invitations_of(connection, tenant, old)
            until = moment(to_datetime(min(ends_ns, old.expires_ns or ends_ns)))
            detail = f"{_outline(new)}; replaced by {new.id}, and works until {until} UTC"
            audit.record(connection, tenant.tenant, by, "api_key.rotate", key_id, detail)
        self.keys_changed[old.key_hash] = time.monotonic_ns()
        return new

    def revoke_key(
        self, tenant_id: str, key_id: str, *, by: Actor = SERVER, owner: str | None = None
    ) -> None:
        with self._changing(tenant_id) as (connection, tenant):
            row = _find(connection, tenant, key_id, owner)
            connection.execute(api_keys.delete().where(api_keys.c.key_hash == row.key_hash))
            _void_invitations_of(connection, tenant, row)
            audit.record(connection, tenant.tenant, by, "api_key.revoke", key_id, row.name)
        self.keys_changed[row.key_hash] = time.monotonic_ns()

    def save_uses(self) -> None:
        """Store `keys_used`, at most once a minute for each key. It waits for no tenant."""
        if not (used := dict(self.keys_used)):
            return
        stored = sa.select(api_keys.c.tenant, api_keys.c.key_hash, api_keys.c.last_used_ns)
        rows, now_ns = self._database.rows(stored.where(api_keys.c.key_hash.in_(used))), time.time_ns()
        done = used.keys() - {row.key_hash for row in rows}
        for tenant, key_hash, last_ns in rows:
            if now_ns - (last_ns or 0) >= _NOTE_AFTER_NS:
                latest = sa.func.greatest(api_keys.c.last_used_ns, used[key_hash])
                noted = api_keys.update().where(api_keys.c.key_hash == key_hash).values(last_used_ns=latest)
                with suppress(TenantsBusy), without_waiting(), self._database.write([tenant]) as connection:
                    connection.execute(noted)
                    done.add(key_hash)
        for key_hash in done:
            if self.keys_used.get(key_hash) == used[key_hash]:
                self.keys_used.pop(key_hash, None)


def future_ns(expires_at: datetime) -> int:
    if (expires_ns := from_datetime(expires_at)) <= time.time_ns():
        raise Invalid("`expires_at` must be in the future")
    return expires_ns


def void_invitations_by(connection: sa.Connection, tenant: Any, actor_id: str) -> None:
    """Else whoever loses their rights could come back by a link that they made beforehand."""
    theirs = members.update().where(members.c.tenant == tenant.tenant, members.c.invited_by == actor_id)
    connection.execute(theirs.values(NO_INVITATION))


def _void_invitations_of(connection: sa.Connection, tenant: Any, key: Any) -> None:
    """A link that a personal key made is known only as its member's."""
    if {WHOLE_ROLE, MANAGE_SCOPE} & set(key.scopes.split()):
        maker = member_credential(key.member_id) if key.member_id else f"key:{key.id}"
        void_invitations_by(connection, tenant, maker)


def add_key(
    connection: sa.Connection,
    tenant: Any,
    new: models.NewApiKey | models.NewPersonalKey,
    by: Actor,
    owner: str | None = None,
) -> models.ApiKey:
    if new.expires_at:
        future_ns(new.expires_at)
    values = _values(connection, tenant, new) | {"created_by": by.id, "member_id": owner}
    key = _insert(connection, tenant, values)
    audit.record(connection, tenant.tenant, by, "api_key.create", key.id, _outline(key))
    return key


def _insert(connection: sa.Connection, tenant: Any, values: Mapping[str, Any]) -> models.ApiKey:
    member = None
    if owner := values["member_id"]:
        present = members.select().where(members.c.id == owner, members.c.removed_ns.is_(None))
        if (member := connection.execute(present).first()) is None:
            raise Forbidden("this member was removed")
        if len(connection.execute(_keys_of(tenant, owner)).all()) >= MAX_PERSONAL_KEYS:
            raise Invalid(f"a member may have {MAX_PERSONAL_KEYS} personal keys: revoke one first")
    secret, key_id = issue_key(), secrets.token_hex(8)
    identity = {"key_hash": hash_key(secret), "tenant": tenant.tenant, "id": key_id}
    connection.execute(api_keys.insert().values(**values, **identity, created_ns=time.time_ns()))
    return as_key(_find(connection, tenant, key_id, None), member).model_copy(update={"key": secret})


def _values(
    connection: sa.Connection, tenant: Any, key: models.NewApiKey | models.NewPersonalKey | models.ApiKey
) -> dict[str, Any]:
    confined = sorted(set(key.dataset_ids or ()))
    if unknown := set(confined) - dataset_keys(connection, tenant).keys():
        raise Invalid(f"tenant {tenant.id} has no dataset {min(unknown)}")
    if confined and key.scopes is None:
        raise Invalid("a key that is confined to datasets must name its scopes")
    if confined and MANAGE_SCOPE in (key.scopes or ()):
        raise Invalid(f"a key that is confined to datasets cannot have {MANAGE_SCOPE}")
    return {
        "name": key.name,
        "scopes": " ".join(sorted(set(key.scopes or [WHOLE_ROLE]))),
        "dataset_ids": " ".join(confined) or None,
        "expires_ns": key.expires_at and from_datetime(key.expires_at),
    }


def _keys_of(tenant: Any, owner: str | None) -> sa.Select[*tuple[Any, ...]]:
    own = api_keys.select().where(api_keys.c.tenant == tenant.tenant)
    return own.where(api_keys.c.member_id == owner) if owner else own


def _find(connection: sa.Connection, tenant: Any, key_id: str, owner: str | None) -> Any:
    if (row := connection.execute(_keys_of(tenant, owner).where(api_keys.c.id == key_id)).first()) is None:
        holder = "you have no personal key" if owner else f"tenant {tenant.id} has no API key"
        raise NotFound(f"{holder} with the id {key_id[:64]}")
    return row


def _find_current(connection: sa.Connection, tenant: Any, key_id: str, owner: str | None) -> Any:
    """A key that may be changed or rotated."""
    row = _find(connection, tenant, key_id, owner)
    if row.member_id != owner:
        raise Forbidden(f"the key {key_id} is a member's personal key, which others can only revoke")
    if row.replaced_by:
        raise Conflict(f"the key {key_id} was rotated already: its successor is {row.replaced_by}")
    return row


def _outline(key: models.ApiKey) -> str:
    parts = (
        key.name,
        "personal" if key.member_id else None,
        "every scope" if len(key.scopes) == len(SCOPES) else " ".join(key.scopes),
        key.dataset_ids and f"only in {' '.join(key.dataset_ids)}",
        key.expires_at and f"expires {moment(key.expires_at)} UTC",
    )
    return ", ".join(str(part) for part in parts if part)
