"""Finds the changes to accounts and settings that a failover has undone.

Records are replayed from the writers' logs, which these changes never pass. So each leaves a note there, with
its entry in the audit log. A store that lacks the entry has lost the change.

Access that the change took away, a webhook receiver's too, is then taken away again. Nothing else is
repeated: a note may come days late, from a writer that was stopped, and must never widen access or overwrite
a later change.
"""

import time
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import ROLES, DatasetKey
from signaldb_store import audit
from signaldb_store.accounts.grants import WHOLE_ROLE, hash_key, member_credential
from signaldb_store.accounts.keys import NO_INVITATION
from signaldb_store.engines.database import Database
from signaldb_store.tables import (
    api_keys,
    audit_log,
    datasets,
    members,
    same_dataset,
    sign_ins,
    tenants,
    webhooks,
)
from signaldb_store.webhooks import outbox

# Losing these does no harm.
_UNNOTED = ("backup.download", "run.close", "sign_in", "webhook.retry", "webhook.test")
_LIMITS = {
    api_keys: ("scopes", "dataset_ids", "expires_ns"),
    members: ("role", "removed_ns", "vouched_until_ns", "invitation_expires_ns"),
}
_UNDONE = "A failover of the database undid this change by {actor_name}: repeat it."
_WITHDRAWN = (
    "A failover of the database undid this change by {actor_name}. Any access that it took away is gone"
    " again; repeat whatever else it did."
)

_Values = dict[str, Any]


class Change(BaseModel):
    """The note of one change."""

    entry: _Values  # Its row in the audit log.
    # If it may have taken access away: by table and id, the limits of the tenant's keys and members after it.
    access: dict[str, dict[str, _Values]] | None = None
    # If a webhook was changed or deleted: a hash of the URL that it then sent to, unless it sent to none.
    receivers: list[str] | None = None


def made_in(connection: sa.Connection) -> list[Change]:
    """The changes of a transaction that is about to commit."""
    return [
        _note(connection, each) for each in audit.recorded_in(connection) if each["action"] not in _UNNOTED
    ]


def _note(connection: sa.Connection, entry: _Values) -> Change:
    if entry["action"] in ("webhook.change", "webhook.delete"):
        return Change(entry=entry, receivers=list(_receivers(connection, entry)))
    return Change(
        entry=entry, access=_access(connection, entry) if _concerns_access(entry["action"]) else None
    )


def make_up_for(database: Database, change: Change) -> bool:
    """If the change was undone, say so in the audit log and take its access away again. True if it was."""
    entry = change.entry
    with database.read() as connection:
        kept = audit_log.select().where(*(column == entry[column.name] for column in audit_log.primary_key))
        if connection.execute(kept).all():
            return False
        tenant = _tenant_of(connection, entry)
    if tenant is None and entry["tenant"] != audit.NO_TENANT:  # Its audit log has gone with it.
        return False
    told = {"action": "failover.undo", "target": f"{entry['action']} {entry['target']}"}
    took_nothing = change.access is None and change.receivers is None
    told["detail"] = (_UNDONE if took_nothing else _WITHDRAWN).format_map(entry)
    with database.write([tenant] if tenant else [], alone=True) as connection:
        # Under the lost entry's key, so that only the first writer to find it does this.
        telling = insert(audit_log).values(entry | told).on_conflict_do_nothing().returning(audit_log.c.id)
        if not connection.execute(telling).all():
            return False
        if tenant and change.access is not None:
            _withdraw(connection, tenant, change.access, entry["time_ns"])
        if change.receivers is not None:
            for receiver, dataset_key in _receivers(connection, entry).items():
                if receiver not in change.receivers:
                    outbox.turn_off(connection, dataset_key, entry["target"])
    return True


def _receivers(connection: sa.Connection, entry: _Values) -> dict[str, DatasetKey]:
    """By its URL's hash: the entry's webhook, if that is on and has not been changed since."""
    query = sa.select(webhooks.c.url, webhooks.c.dataset).join(datasets, same_dataset(datasets, webhooks))
    query = query.where(
        webhooks.c.tenant == entry["tenant"],
        datasets.c.id == entry["dataset_id"],
        webhooks.c.name == entry["target"],
        webhooks.c.enabled,
        webhooks.c.updated_ns <= entry["time_ns"],
    )
    return {hash_key(url): DatasetKey(entry["tenant"], dataset) for url, dataset in connection.execute(query)}


def _concerns_access(action: str) -> bool:
    return action.startswith(("api_key.", "member.", "tenant.delete")) and action != "api_key.create"


def _tenant_of(connection: sa.Connection, entry: _Values) -> int | None:
    """The server's own log knows a tenant by its name."""
    is_own = entry["tenant"] != audit.NO_TENANT
    wanted = tenants.c.tenant == entry["tenant"] if is_own else tenants.c.id == entry["target"]
    tenant: int | None = connection.scalar(sa.select(tenants.c.tenant).where(wanted))
    return tenant


def _access(connection: sa.Connection, entry: _Values) -> dict[str, dict[str, _Values]]:
    return {
        table.name: dict(_limits(connection, table, table.c.tenant == entry["tenant"])) for table in _LIMITS
    }


def _limits(
    connection: sa.Connection, table: sa.Table, chosen: sa.ColumnElement[bool]
) -> Iterator[tuple[str, _Values]]:
    query = sa.select(table.c.id, *(table.c[name] for name in _LIMITS[table])).where(chosen)
    for row_id, *values in connection.execute(query).all():
        yield row_id, dict(zip(_LIMITS[table], values, strict=True))


def _withdraw(
    connection: sa.Connection, tenant: int, access: dict[str, dict[str, _Values]], time_ns: int
) -> None:
    """Leave each key and member of that time only what both the store and the note allow."""
    for table, narrowed in ((api_keys, _narrowed_key), (members, _narrowed_member)):
        older = (table.c.tenant == tenant) & (table.c.created_ns <= time_ns)
        for row_id, stored in _limits(connection, table, older):
            own, left = older & (table.c.id == row_id), narrowed(stored, access[table.name].get(row_id))
            if left is None:
                connection.execute(table.delete().where(own))
            elif left != stored:
                connection.execute(table.update().where(own).values(left))
    gone = (members.c.tenant == tenant) & (
        members.c.removed_ns.is_not(None) | (members.c.vouched_until_ns == 0)
    )
    theirs = sign_ins.c.key_hash.in_(sa.select(member_credential("") + members.c.id).where(gone))
    connection.execute(sign_ins.delete().where(sign_ins.c.tenant == tenant, theirs))


def _narrowed_key(stored: _Values, noted: _Values | None) -> _Values | None:
    if noted is None:
        return None
    left = {"expires_ns": min(filter(None, (stored["expires_ns"], noted["expires_ns"])), default=None)}
    for name, unlimited in (("scopes", WHOLE_ROLE), ("dataset_ids", None)):
        limits = [set(each[name].split()) for each in (stored, noted) if each[name] != unlimited]
        left[name] = " ".join(sorted(set.intersection(*limits))) if limits else unlimited
    return None if "" in left.values() else left


def _narrowed_member(stored: _Values, noted: _Values | None) -> _Values:
    noted = noted or stored | {"removed_ns": time.time_ns(), "invitation_expires_ns": None}
    left = stored | {
        "role": min(stored["role"], noted["role"], key=ROLES.index),
        "removed_ns": stored["removed_ns"] or noted["removed_ns"],
    }
    if noted["vouched_until_ns"] == 0:  # No rule of single sign-on fits them.
        left["vouched_until_ns"] = 0
    if stored["invitation_expires_ns"] != noted["invitation_expires_ns"]:  # Used, replaced or void.
        left |= NO_INVITATION
    return left
