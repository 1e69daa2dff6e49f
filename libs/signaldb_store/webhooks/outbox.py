"""The outbox: events go in with the change that they tell of, and writers take them out in order.

No transaction is open while a message is sent. An attempt holds a *claim* instead, which runs out if its
writer dies.
"""

import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import sqlalchemy as sa

from signaldb_core.access import SERVER, DatasetKey
from signaldb_core.models.alerts import Alert
from signaldb_core.models.webhooks import TEST_EVENT, AlertEvent, DeliveryState
from signaldb_core.times import DAY
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, is_owned
from signaldb_store.tables import datasets, key_values, tenants, webhooks, within
from signaldb_store.tables import webhook_deliveries as deliveries

KEEP_NS = 30 * DAY
KEEP_FINISHED = 1_000  # For each webhook.

# Literals, so that Postgres uses its partial index and DuckDB sees one expression in each place.
IS_PENDING = deliveries.c.state == sa.literal_column("'pending'")
IS_TEST = deliveries.c.event == sa.literal_column(f"'{TEST_EVENT}'")


def enqueue(connection: sa.Connection, dataset_key: DatasetKey, event: AlertEvent, alert: Alert) -> None:
    """Call it in the `Database.write` that changes the alert, so that neither is stored without the other."""
    enabled = webhooks.select().where(within(webhooks, dataset_key), webhooks.c.enabled)
    for row in connection.execute(enabled.order_by(webhooks.c.name)).all():
        # Also for one that does not want it, so that all transactions lock the rows in one order.
        number, agents = next_number(connection, dataset_key, row.name), json.loads(row.agents)
        if event in row.events.split() and (not agents or alert.agent in agents):
            add(connection, dataset_key, row.name, number, event, alert.model_dump_json())


def next_number(connection: sa.Connection, dataset_key: DatasetKey, name: str) -> int:
    """The lock on the webhook's row makes its numbers follow the order of commits."""
    counting = (
        webhooks.update().where(named(dataset_key, name)).values(last_number=webhooks.c.last_number + 1)
    )
    return int(connection.execute(counting.returning(webhooks.c.last_number)).scalar_one())


def add(
    connection: sa.Connection, dataset_key: DatasetKey, name: str, number: int, event: str, alert: str | None
) -> str:
    row = {"id": f"msg_{secrets.token_hex(16)}", "webhook": name, "number": number, "event": event}
    times = dict.fromkeys(("created_ns", "queued_ns", "due_ns"), time.time_ns())
    fresh = {"alert": alert, "state": "pending", "attempts": 0}
    connection.execute(deliveries.insert().values(**key_values(dataset_key), **row, **times, **fresh))
    return str(row["id"])


def hurry(connection: sa.Connection, dataset_key: DatasetKey, name: str, now_ns: int) -> None:
    """End the wait for the next attempt, as the receiver may work again."""
    waiting = (sent_to(dataset_key, name), IS_PENDING, deliveries.c.claim.is_(None))
    connection.execute(
        deliveries.update().where(*waiting, deliveries.c.due_ns > now_ns).values(due_ns=now_ns)
    )


def turn_off(connection: sa.Connection, dataset_key: DatasetKey, name: str) -> None:
    """Or old news would be sent whenever it is turned on again."""
    connection.execute(webhooks.update().where(named(dataset_key, name)).values(enabled=False))
    dropped = deliveries.update().where(sent_to(dataset_key, name), IS_PENDING, ~IS_TEST)
    why = sa.func.coalesce(deliveries.c.error, "the webhook was turned off")
    connection.execute(dropped.values(state="failed", error=why))


def named(dataset_key: DatasetKey, name: str) -> Sql:
    return within(webhooks, dataset_key) & (webhooks.c.name == name)


def sent_to(dataset_key: DatasetKey, name: str) -> Sql:
    return within(deliveries, dataset_key) & (deliveries.c.webhook == name)


@dataclass(frozen=True, slots=True)
class DeliveryLine:
    """Messages that are sent one after the other: a webhook's alerts, or its tests, which do not wait."""

    dataset_key: DatasetKey
    webhook: str
    is_test: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class FirstInLine:
    """When a line's next message is due, and how many it holds."""

    line: DeliveryLine
    due_ns: int
    attempts: int
    pending: int


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimedMessage:
    """All that one attempt needs."""

    line: DeliveryLine
    id: str
    claim: str
    event: str
    alert: Alert | None
    attempts: int  # With this one.
    created_ns: int
    queued_ns: int  # Later than `created_ns` if someone had it sent again.
    tenant_id: str
    dataset_id: str
    format: str
    url: str = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptResult:
    """What an attempt leaves of its delivery."""

    state: DeliveryState
    status: int | None = None
    error: str | None = None
    wait_ns: int = 0  # Before the next attempt.
    is_gone: bool = False  # The receiver wants no more messages.


class Outbox:
    """The writers' side of the outbox."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def lines(self) -> list[FirstInLine]:
        """Of all tenants."""
        row = deliveries.c
        line = (row.tenant, row.dataset, row.webhook, IS_TEST)
        ranked = sa.select(
            *line[:3],
            IS_TEST.label("is_test"),
            row.due_ns,
            row.attempts,
            sa.func.row_number().over(partition_by=line, order_by=row.number).label("place"),
            sa.func.count().over(partition_by=line).label("pending"),
        )
        pending = ranked.where(is_owned(deliveries), IS_PENDING).subquery()
        return [
            FirstInLine(
                line=DeliveryLine(DatasetKey(each.tenant, each.dataset), each.webhook, each.is_test),
                due_ns=each.due_ns,
                attempts=each.attempts,
                pending=each.pending,
            )
            for each in self._database.rows(pending.select().where(pending.c.place == 1))
        ]

    def claim(self, line: DeliveryLine, now_ns: int, until_ns: int) -> ClaimedMessage | None:
        """The line's first message, unless it is not due, or another writer has it."""
        dataset_key, row = line.dataset_key, deliveries.c
        own = (sent_to(dataset_key, line.webhook), IS_PENDING, IS_TEST if line.is_test else ~IS_TEST)
        names = sa.select(tenants.c.id, datasets.c.id).join(datasets, datasets.c.tenant == tenants.c.tenant)
        with self._database.write([dataset_key.tenant]) as connection:
            place = connection.execute(names.where(within(datasets, dataset_key))).first()
            hook = connection.execute(webhooks.select().where(named(dataset_key, line.webhook))).first()
            first = connection.scalar(sa.select(row.id).where(*own).order_by(row.number).limit(1))
            if not (place and hook and first):  # A deleted dataset's rows stay for a while.
                return None
            taking = deliveries.update().where(*own, row.id == first, row.due_ns <= now_ns)
            taking = taking.values(claim=secrets.token_hex(8), due_ns=until_ns, attempts=row.attempts + 1)
            if (taken := connection.execute(taking.returning(deliveries)).first()) is None:
                return None
        old = [hook.old_secret] if (hook.old_secret_until_ns or 0) > now_ns else []
        return ClaimedMessage(
            line=line,
            id=taken.id,
            claim=taken.claim,
            event=taken.event,
            alert=taken.alert and Alert.model_validate_json(taken.alert),
            attempts=taken.attempts,
            created_ns=taken.created_ns,
            queued_ns=taken.queued_ns,
            tenant_id=place[0],
            dataset_id=place[1],
            format=hook.format,
            url=hook.url,
            secrets=(hook.secret, *old),
        )

    def finish(self, message: ClaimedMessage, result: AttemptResult, now_ns: int) -> None:
        """Does nothing if the claim has run out and another writer has taken over."""
        dataset_key, name, row = message.line.dataset_key, message.line.webhook, deliveries.c
        ours = deliveries.update().where(
            sent_to(dataset_key, name), row.id == message.id, row.claim == message.claim
        )
        told = {"status": result.status, "error": result.error, "attempted_ns": now_ns}
        # One that was turned off meanwhile stays failed, unless it has arrived after all.
        state = {} if result.state == "pending" else {"state": result.state}
        ours = ours.values(**told, **state, claim=None, due_ns=now_ns + result.wait_ns)
        with self._database.write([dataset_key.tenant], alone=result.is_gone) as connection:
            if not connection.execute(ours.returning(row.id)).all():
                return
            if message.line.is_test and result.state == "delivered":
                hurry(connection, dataset_key, name, now_ns)
            same = webhooks.select().where(named(dataset_key, name), webhooks.c.url == message.url)
            if result.is_gone and connection.execute(same.where(webhooks.c.enabled)).all():
                turn_off(connection, dataset_key, name)
                why = "turned off, as its receiver answered 410 Gone"
                audit.record(connection, dataset_key, SERVER, "webhook.change", name, why)

    def datasets(self) -> list[DatasetKey]:
        """Those that have deliveries."""
        found = sa.select(deliveries.c.tenant, deliveries.c.dataset).where(is_owned(deliveries)).distinct()
        return [DatasetKey(*row) for row in self._database.rows(found)]

    def prune(self, dataset_key: DatasetKey, now_ns: int) -> Iterator[None]:
        """Yields after each webhook."""
        row = deliveries.c
        for (name,) in self._database.rows(
            sa.select(row.webhook).where(within(deliveries, dataset_key)).distinct()
        ):
            own, doomed = sent_to(dataset_key, name), row.queued_ns < now_ns - KEEP_NS
            finished = sa.select(row.number).where(own, ~IS_PENDING).order_by(row.number.desc())
            with self._database.write([dataset_key.tenant]) as connection:
                if cut := connection.scalar(finished.offset(KEEP_FINISHED).limit(1)):
                    doomed |= ~IS_PENDING & (row.number <= cut)
                connection.execute(deliveries.delete().where(own, doomed))
            yield
