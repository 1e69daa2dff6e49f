"""What a key, or a member's own sign-in, allows at this moment."""

import re
import secrets
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from signaldb_core.access import ROLE_SCOPES, SCOPES, Actor, DatasetKey
from signaldb_core.models.accounts import ApiKey, Tenant
from signaldb_core.models.members import Member
from signaldb_core.present.formatting import moment
from signaldb_core.times import to_datetime
from signaldb_store.processors import StoredProcessor, read_processors
from signaldb_store.tables import api_keys, datasets, members, tenants

# In place of a personal key's scopes: whatever its member's role allows.
WHOLE_ROLE = "*"
_MEMBER = "member:"


def issue_key() -> str:
    return f"sk-sdb-{secrets.token_hex(32)}"


def is_issued_key(key: str) -> bool:
    """Whether it has the form that `issue_key` gives."""
    return re.fullmatch("sk-sdb-[0-9a-f]{64}", key) is not None


def hash_key(key: str) -> str:
    """Keys hold 256 random bits, so a fast hash is enough: there is nothing to guess."""
    return sha256(key.encode(errors="replace")).hexdigest()


def member_credential(member_id: str) -> str:
    """Stands where a key's hash would, for a member who has signed in without a key. No hash looks so."""
    return _MEMBER + member_id


@dataclass(frozen=True, slots=True, kw_only=True)
class Grant:
    """All that a credential allows. It has a key, a member, or for a personal key both."""

    key: ApiKey | None
    member: Member | None
    actor: Actor
    scopes: frozenset[str]
    is_whole_member: bool
    expires_ns: int | None
    tenant: Tenant
    dataset_keys: Mapping[str, DatasetKey]
    processors: Collection[StoredProcessor]
    internal_tenant_id: int

    @property
    def dataset_ids(self) -> list[str] | None:
        return self.key.dataset_ids if self.key else None

    def why_ended(self) -> str | None:
        if self.expires_ns is not None and self.expires_ns <= time.time_ns():
            return f"the API key expired at {moment(to_datetime(self.expires_ns))} UTC"
        if self.member and self.member.status == "lapsed":
            return "this personal key works again once its member has signed in through single sign-on"
        return None


def read_grants(connection: sa.Connection, credentials: Collection[str]) -> dict[str, Grant]:
    """By credential: a key's hash or a `member_credential`. Unknown and revoked ones are left out."""
    found = connection.execute(api_keys.select().where(api_keys.c.key_hash.in_(credentials)))
    keys = {row.key_hash: row for row in found}
    member_ids = {each: each.removeprefix(_MEMBER) for each in credentials if each.startswith(_MEMBER)}
    member_ids |= {key_hash: row.member_id for key_hash, row in keys.items() if row.member_id}
    present = members.select().where(members.c.id.in_(member_ids.values()), members.c.removed_ns.is_(None))
    people = {row.id: row for row in connection.execute(present)} if member_ids else {}
    if not (wanted := {row.tenant for row in (*keys.values(), *people.values())}):
        return {}
    found = connection.execute(tenants.select().where(tenants.c.tenant.in_(wanted)))
    owners = {row.tenant: as_tenant(row) for row in found}
    dataset_keys: dict[int, dict[str, DatasetKey]] = {tenant: {} for tenant in wanted}
    for row in connection.execute(datasets.select().where(datasets.c.tenant.in_(wanted))):
        dataset_keys[row.tenant][row.id] = DatasetKey(row.tenant, row.dataset)
    processors, grants = read_processors(connection, wanted), {}
    for credential in credentials:
        key, member = keys.get(credential), people.get(member_ids.get(credential))
        holder = member if credential in member_ids else key
        if holder is None or holder.tenant not in owners:
            continue
        grants[credential] = Grant(
            key=as_key(key, member) if key else None,
            member=as_member(member) if member else None,
            actor=actor_of(key, member),
            scopes=scopes_of(key, member),
            is_whole_member=key is None
            or (key.scopes == WHOLE_ROLE and key.dataset_ids is None and key.expires_ns is None),
            expires_ns=key.expires_ns if key else None,
            tenant=owners[holder.tenant],
            dataset_keys=dataset_keys[holder.tenant],
            processors=processors[holder.tenant],
            internal_tenant_id=holder.tenant,
        )
    return grants


# The functions below take rows of `api_keys` and `members`, of which either may be None.


def scopes_of(key: Any, member: Any) -> frozenset[str]:
    """A personal key has no more than its member's present role."""
    own = frozenset(SCOPES if key is None or key.scopes == WHOLE_ROLE else key.scopes.split())
    return own & ROLE_SCOPES[member.role] if member else own


def actor_of(key: Any, member: Any) -> Actor:
    if member:
        return Actor(id=member_credential(member.id), name=member.email, key_id=key.id if key else None)
    return Actor(id=f"key:{key.id}", name=key.name or key.id, key_id=key.id)


def as_tenant(row: Any) -> Tenant:
    return Tenant.model_validate({**row._mapping, "slug": row.id})


def as_key(key: Any, member: Any) -> ApiKey:
    return ApiKey(
        id=key.id,
        name=key.name,
        scopes=sorted(scopes_of(key, member)),
        dataset_ids=key.dataset_ids.split() if key.dataset_ids else None,
        created_at=to_datetime(key.created_ns),
        created_by=key.created_by,
        expires_at=key.expires_ns and to_datetime(key.expires_ns),
        last_used_at=key.last_used_ns and to_datetime(key.last_used_ns),
        replaced_by=key.replaced_by,
        member_id=key.member_id,
        member_email=member.email if member else None,
    )


def as_member(row: Any) -> Member:
    has_lapsed = row.vouched_until_ns is not None and row.vouched_until_ns <= time.time_ns()
    status = "lapsed" if has_lapsed else "active" if row.signed_in_ns or row.issuer else "invited"
    return Member.model_validate(
        {
            **row._mapping,
            "status": "removed" if row.removed_ns else status,
            "single_sign_on": row.issuer is not None,
            "created_at": to_datetime(row.created_ns),
            "signed_in_at": row.signed_in_ns and to_datetime(row.signed_in_ns),
            "invitation_expires_at": row.invitation_expires_ns and to_datetime(row.invitation_expires_ns),
        }
    )
