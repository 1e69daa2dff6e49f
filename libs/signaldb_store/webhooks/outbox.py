"""Puts events in the outbox, from which a writer's job sends them."""

import json
import secrets
import time
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel

from signaldb_core.access import DatasetKey
from signaldb_store.tables import place_values, webhook_deliveries, webhooks, within


def enqueue(
    connection: sa.Connection,
    dataset_key: DatasetKey,
    event: Literal["alert.firing", "alert.resolved", "alert.accepted"],
    alert: BaseModel,
) -> None:
    """Call it in the `Database.write` that changes the alert, so that neither is stored without the other."""
    own, now_ns = within(webhooks, dataset_key), time.time_ns()
    enabled = sa.select(webhooks.c.name).where(own, webhooks.c.enabled).order_by(webhooks.c.name)
    for name in connection.scalars(enabled).all():
        # The row's lock makes the numbers follow the order of commits.
        counting = webhooks.update().where(own, webhooks.c.name == name)
        counting = counting.values(last_number=webhooks.c.last_number + 1)
        for row in connection.execute(counting.returning(webhooks)).all():
            agents = json.loads(row.agents)
            if event in row.events.split() and (not agents or alert.model_dump()["agent"] in agents):
                delivery = {"webhook": row.name, "number": row.last_number, "event": event}
                connection.execute(
                    webhook_deliveries.insert().values(
                        **place_values(dataset_key),
                        **delivery,
                        id=f"msg_{secrets.token_hex(16)}",
                        alert=alert.model_dump_json(),
                        state="pending",
                        attempts=0,
                        created_ns=now_ns,
                        queued_ns=now_ns,
                        due_ns=now_ns,
                    )
                )
