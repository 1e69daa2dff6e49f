"""Members: how they come in, by an invitation or by single sign-on, and how they leave."""

import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from signaldb_core.access import ADMIN, SERVER, Actor, Role
from signaldb_core.errors import Conflict, Invalid, NotFound
from signaldb_core.models.accounts import ApiKey, NewPersonalKey, Tenant
from signaldb_core.models.members import Member, NewInvitation
from signaldb_core.times import DAY
from signaldb_store import audit
from signaldb_store.accounts.grants import actor_of, as_member, as_tenant, hash_key, member_credential
from signaldb_store.accounts.keys import NO_INVITATION, add_key, future_ns, void_invitations_by
from signaldb_store.accounts.tenants import Tenants, find_tenant
from signaldb_store.tables import api_keys, members, sign_ins, tenants

MAX_MEMBERS = 10_000  # For each tenant, without those who were removed.
INVITATION_DAYS, MAX_INVITATION_DAYS = 7, 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    """A person whom a provider of single sign-on vouches for. Only issuer and subject say who they are."""

    issuer: str
    subject: str
    email: str
    name: str | None = None
    groups: frozenset[str] = frozenset()


class Members(Tenants):
    """The part of `Accounts` that reads and changes members."""

    def members(self, tenant_id: str) -> list[Member]:
        with self._database.read() as connection:
            found = _all(connection, find_tenant(connection, tenant_id))
        return [as_member(row) for row in sorted(found, key=lambda row: (bool(row.removed_ns), row.email))]

    def invite(self, tenant_id: str, new: NewInvitation, *, by: Actor = SERVER) -> tuple[Member, str]:
        """The member, and the token for their link. It replaces any earlier one of theirs."""
        now_ns, token = time.time_ns(), f"inv-{secrets.token_urlsafe(32)}"
        expires_ns = future_ns(new.expires_at) if new.expires_at else now_ns + INVITATION_DAYS * DAY
        if expires_ns > now_ns + MAX_INVITATION_DAYS * DAY:
            raise Invalid(f"an invitation lasts for at most {MAX_INVITATION_DAYS} days")
        with self._changing(tenant_id) as (connection, tenant):
            namesakes = _all(connection, tenant, members.c.email == new.email)
            if any(row.issuer and not row.removed_ns for row in namesakes):
                raise Conflict(f"{new.email} is a member through single sign-on, and needs no link")
            known = next((row for row in namesakes if not row.issuer), None)
            is_present = known is not None and not known.removed_ns
            role = new.role or (known.role if known and is_present else "viewer")
            if known and is_present and known.signed_in_ns and role != known.role:
                raise Conflict(f"{new.email} is a member already, as {known.role}: change their role instead")
            values = {"role": role, "name": new.name or (known and known.name), "invited_by": by.id}
            values |= {"invitation_hash": hash_key(token), "invitation_expires_ns": expires_ns}
            if known is None:
                row = _insert(connection, tenant, values | {"email": new.email})
            else:
                row = _update(connection, known, values if is_present else values | _returning(known))
            _record(connection, by, "member.invite", row, role)
        return as_member(row), token

    def invitation(self, token: str) -> tuple[Tenant, Member] | None:
        """Whom a link is for, unless it was used or has expired. Asking does not use it."""
        with self._database.read() as connection:
            if (row := _invited(connection, token)) is None:
                return None
            tenant = connection.execute(tenants.select().where(tenants.c.tenant == row.tenant)).first()
        return (as_tenant(tenant), as_member(row)) if tenant else None

    def join(self, token: str) -> tuple[Member, ApiKey] | None:
        """Use a link up. The member gets a personal key, with which to sign in the next time."""
        if (found := self.invitation(token)) is None:
            return None
        with self._changing(found[0].id) as (connection, tenant):
            if (row := _invited(connection, token)) is None:
                return None
            row = _update(connection, row, {**NO_INVITATION, "signed_in_ns": time.time_ns()})
            _record(connection, by := actor_of(None, row), "member.join", row, row.role)
            return as_member(row), add_key(connection, tenant, NewPersonalKey(name="sign-in key"), by, row.id)

    def change_role(self, tenant_id: str, member_id: str, role: Role, *, by: Actor = SERVER) -> Member:
        with self._changing(tenant_id) as (connection, tenant):
            row = _find(connection, tenant, member_id)
            if row.issuer:
                raise Conflict(f"the role of {row.email} comes from the server's rules for single sign-on")
            if role != "admin":
                _keep_an_admin(connection, tenant, row, by)
            return as_member(_set_role(connection, tenant, row, role, by))

    def remove_member(self, tenant_id: str, member_id: str, *, by: Actor = SERVER) -> None:
        with self._changing(tenant_id) as (connection, tenant):
            row = _find(connection, tenant, member_id)
            _keep_an_admin(connection, tenant, row, by)
            _end_access(connection, tenant, row)
            _update(connection, row, {**NO_INVITATION, "removed_ns": time.time_ns()})
            _record(connection, by, "member.remove", row, row.role)

    def restore_member(self, tenant_id: str, member_id: str, *, by: Actor = SERVER) -> Member:
        """Let a removed member in again, by single sign-on or a new link. Their old keys stay revoked."""
        with self._changing(tenant_id) as (connection, tenant):
            row = _find(connection, tenant, member_id, removed=True)
            row = _update(connection, row, _returning(row))
            _record(connection, by, "member.restore", row, row.role)
        return as_member(row)

    def admit(self, person: Identity, roles: Mapping[str, Role], until_ns: int) -> list[Member]:
        """Give the person these roles, by tenant id, and no others. Returns where they may sign in."""
        theirs = sa.select(tenants.c.id).where(tenants.c.tenant == members.c.tenant, _is(person))
        admitted = []
        for tenant_id in sorted({*roles, *(row.id for row in self._database.rows(theirs))}):
            with suppress(NotFound), self._changing(tenant_id) as (connection, tenant):
                if row := _admit(connection, tenant, person, roles.get(tenant_id), until_ns):
                    admitted.append(as_member(row))
        return admitted


def _admit(connection: sa.Connection, tenant: Any, person: Identity, role: Role | None, until_ns: int) -> Any:
    row = next(iter(_all(connection, tenant, _is(person))), None)
    if row and row.removed_ns:
        return None
    if role is None:
        if row and row.vouched_until_ns:
            _end_access(connection, tenant, row)
            _update(connection, row, {"vouched_until_ns": 0})
            _record(connection, SERVER, "member.lapse", row, "no rule of single sign-on fits them any more")
        return None
    values = {"email": person.email, "name": person.name, "vouched_until_ns": until_ns}
    if row:
        row = _update(connection, row, values)
        return row if row.role == role else _set_role(connection, tenant, row, role, SERVER)
    # An address never lets anyone in as another member, but it does keep out someone who was removed.
    if _all(connection, tenant, members.c.email == person.email, members.c.removed_ns.is_not(None)):
        return None
    row = _insert(
        connection, tenant, values | {"role": role, "issuer": person.issuer, "subject": person.subject}
    )
    _record(connection, actor_of(None, row), "member.join", row, f"{role}, by single sign-on")
    return row


def _set_role(connection: sa.Connection, tenant: Any, row: Any, role: Role, by: Actor) -> Any:
    if role != "admin":
        void_invitations_by(connection, tenant, member_credential(row.id))
    _record(connection, by, "member.change", row, f"from {row.role} to {role}")
    return _update(connection, row, {"role": role})


def _keep_an_admin(connection: sa.Connection, tenant: Any, leaving: Any, by: Actor) -> None:
    """The server's admin key is let through, as it can always invite another."""
    admins = _all(connection, tenant, members.c.role == "admin")
    if by != ADMIN and [row.id for row in admins if as_member(row).status == "active"] == [leaving.id]:
        raise Conflict(f"{leaving.email} is the tenant's last admin: first make another member an admin")


def _end_access(connection: sa.Connection, tenant: Any, row: Any) -> None:
    personal = (api_keys.c.tenant == tenant.tenant) & (api_keys.c.member_id == row.id)
    key_hashes = connection.scalars(api_keys.delete().where(personal).returning(api_keys.c.key_hash)).all()
    theirs = sign_ins.c.key_hash.in_([member_credential(row.id), *key_hashes])
    connection.execute(sign_ins.delete().where(sign_ins.c.tenant == tenant.tenant, theirs))
    void_invitations_by(connection, tenant, member_credential(row.id))


def _returning(row: Any) -> dict[str, Any]:
    """A member who is let in again counts as active only once they have signed in."""
    return {"removed_ns": None, "signed_in_ns": None, "vouched_until_ns": 0 if row.issuer else None}


def _is(person: Identity) -> sa.ColumnElement[bool]:
    return (members.c.issuer == person.issuer) & (members.c.subject == person.subject)


def _all(connection: sa.Connection, tenant: Any, *conditions: sa.ColumnElement[bool]) -> list[Any]:
    return list(connection.execute(members.select().where(members.c.tenant == tenant.tenant, *conditions)))


def _find(connection: sa.Connection, tenant: Any, member_id: str, *, removed: bool = False) -> Any:
    for row in _all(connection, tenant, members.c.id == member_id):
        if bool(row.removed_ns) == removed:
            return row
    raise NotFound(f"tenant {tenant.id} has no {'removed ' * removed}member with the id {member_id[:64]}")


def _invited(connection: sa.Connection, token: str) -> Any:
    is_live = members.c.invitation_expires_ns > time.time_ns()
    found = members.select().where(members.c.invitation_hash == hash_key(token), is_live)
    return connection.execute(found).first()


def _insert(connection: sa.Connection, tenant: Any, values: Mapping[str, Any]) -> Any:
    present = sa.select(sa.func.count()).where(
        members.c.tenant == tenant.tenant, members.c.removed_ns.is_(None)
    )
    if connection.execute(present).scalar_one() >= MAX_MEMBERS:
        raise Invalid(f"a tenant may have {MAX_MEMBERS:,} members: remove one first")
    new = {**values, "id": secrets.token_hex(8), "tenant": tenant.tenant, "created_ns": time.time_ns()}
    return connection.execute(members.insert().values(new).returning(members)).one()


def _update(connection: sa.Connection, row: Any, values: Mapping[str, Any]) -> Any:
    own = members.c.id == row.id
    connection.execute(members.update().where(own).values(**values))
    return connection.execute(members.select().where(own)).one()


def _record(connection: sa.Connection, by: Actor, action: audit.Action, row: Any, detail: str) -> None:
    audit.record(connection, row.tenant, by, action, row.email, f"{detail}; {member_credential(row.id)}")
