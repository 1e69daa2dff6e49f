"""The audit log: who changed what, and when. Entries are only ever added, until their tenant is deleted."""

import secrets
import time
from dataclasses import dataclass
from typing import Any, Literal, get_args
from weakref import WeakKeyDictionary

import sqlalchemy as sa

from signaldb_core.access import Actor, DatasetKey
from signaldb_core.errors import BadData
from signaldb_core.models.audit import AuditEntry, AuditLog
from signaldb_core.times import to_datetime
from signaldb_store.engines.database import Database
from signaldb_store.tables import audit_log, datasets, within

# Stands for the tenant in the server's own log, which tells of tenants that were made and deleted.
NO_TENANT = 0
MAX_DETAIL_CHARACTERS = 2000

Action = Literal[
    "alert.accept",
    "api_key.change",
    "api_key.create",
    "api_key.revoke",
    "api_key.rotate",
    "backup.download",
    "backup.restore",
    "dataset.create",
    "dataset.delete",
    "eval_set.append",
    "eval_set.create",
    "eval_set.delete",
    "eval_set.remove_cases",
    "eval_set.show_references",
    "eval_set.hide_references",
    "eval_set.edit_cases",
    "eval_set.replace",
    "evaluator.change",
    "failover.undo",
    "member.change",
    "member.invite",
    "member.join",
    "member.lapse",
    "member.remove",
    "member.restore",
    "monitor.change",
    "policy.delete",
    "policy.set",
    "processor.create",
    "processor.delete",
    "processor.replace",
    "queue.create",
    "queue.delete",
    "records.expire",
    "review.add",
    "review.settle",
    "review.withdraw",
    "run.close",
    "run.delete",
    "run.expire",
    "run.pin",
    "run.unpin",
    "sign_in",
    "tenant.change",
    "tenant.create",
    "tenant.delete",
    "webhook.change",
    "webhook.create",
    "webhook.delete",
    "webhook.retry",
    "webhook.rotate",
    "webhook.test",
]


KINDS = tuple(dict.fromkeys(action.partition(".")[0] for action in get_args(Action)))

_recorded = WeakKeyDictionary[sa.Connection, list[dict[str, Any]]]()


def record(
    connection: sa.Connection,
    place: DatasetKey | int,
    by: Actor,
    action: Action,
    target: str,
    detail: str | None = None,
) -> None:
    """Call it in the change's own transaction, so that neither is stored without the other.

    `place` is the dataset, or the tenant's internal id. `target` is the name or id of what changed.
    No secret, and no text of a case, result or processor, belongs in `detail`.
    """
    tenant, dataset_id = place, None
    if isinstance(place, DatasetKey):
        tenant = place.tenant
        dataset_id = connection.scalar(sa.select(datasets.c.id).where(within(datasets, place)))
    if detail and len(detail) > MAX_DETAIL_CHARACTERS:
        detail = detail[: MAX_DETAIL_CHARACTERS - 1] + "…"
    entry = {
        "tenant": tenant,
        "time_ns": time.time_ns(),
        "id": secrets.token_hex(8),
        "actor": by.id,
        "actor_name": by.name,
        "key_id": by.key_id,
        "action": action,
        "target": target,
        "dataset_id": dataset_id,
        "detail": detail or None,
    }
    connection.execute(audit_log.insert().values(entry))
    _recorded.setdefault(connection, []).append(entry)


def recorded_in(connection: sa.Connection) -> list[dict[str, Any]]:
    """The entries of this transaction."""
    return _recorded.get(connection, [])


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditFilter:
    """Which entries to read. None allows any."""

    window: tuple[int, int]
    actor: str | None = None  # An actor's id or name, or a key's id.
    action: str | None = None  # An action, or its first word.
    target: str | None = None


class AuditEntries:
    """Reads the log. It does not check who asks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, tenant: int, wanted: AuditFilter, limit: int, offset: int) -> AuditLog:
        log = audit_log.c
        chosen = [log.tenant == tenant, log.time_ns.between(*wanted.window)]
        if wanted.actor:
            chosen.append(sa.or_(*(each == wanted.actor for each in (log.actor, log.actor_name, log.key_id))))
        if wanted.action:
            chosen.append(log.action.in_(_actions_named(wanted.action)))
        if wanted.target:
            chosen.append(log.target == wanted.target)
        newest_first = audit_log.select().where(*chosen).order_by(log.time_ns.desc(), log.id)
        with self._database.snapshot() as connection:
            rows = connection.execute(newest_first.limit(limit).offset(offset)).all()
            total = connection.execute(sa.select(sa.func.count()).where(*chosen)).scalar_one()
        entries = [
            AuditEntry(**row._asdict(), time=to_datetime(row.time_ns), dataset=row.dataset_id) for row in rows
        ]
        shown = offset + len(rows)
        return AuditLog(entries=entries, total=total, next_offset=shown if shown < total else None)

    def note_backup(self, by: Actor) -> None:
        with self._database.write() as connection:
            record(connection, NO_TENANT, by, "backup.download", "every tenant")


def _actions_named(name: str) -> list[str]:
    if found := [each for each in get_args(Action) if name in (each, each.partition(".")[0])]:
        return found
    raise BadData(f"there is no action {name[:40]!r}: give one like run.delete, or one of {', '.join(KINDS)}")
