"""The audit log: who changed what, and when. Entries are only ever added, until their tenant is deleted."""

import secrets
import time
from typing import Literal

import sqlalchemy as sa

from signaldb_core.access import Actor, DatasetKey
from signaldb_store.tables import audit_log, datasets, within

# Stands for the tenant in the server's own log, which tells of tenants that were made and deleted.
NO_TENANT = 0
MAX_DETAIL_CHARACTERS = 2000

Action = Literal[
    "api_key.change",
    "api_key.create",
    "api_key.revoke",
    "api_key.rotate",
    "backup.download",
    "dataset.create",
    "dataset.delete",
    "eval_set.append",
    "eval_set.create",
    "eval_set.delete",
    "eval_set.remove_cases",
    "eval_set.replace",
    "evaluator.change",
    "member.change",
    "member.invite",
    "member.join",
    "member.lapse",
    "member.remove",
    "member.restore",
    "policy.delete",
    "policy.set",
    "processor.create",
    "processor.delete",
    "processor.replace",
    "records.expire",
    "run.close",
    "run.delete",
    "run.expire",
    "run.pin",
    "run.unpin",
    "sign_in",
    "tenant.change",
    "tenant.create",
    "tenant.delete",
]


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
    connection.execute(
        audit_log.insert().values(
            tenant=tenant,
            time_ns=time.time_ns(),
            id=secrets.token_hex(8),
            actor=by.id,
            actor_name=by.name,
            key_id=by.key_id,
            action=action,
            target=target,
            dataset_id=dataset_id,
            detail=detail or None,
        )
    )
