"""What people do with webhooks. No answer or audit entry holds more of a URL than its origin."""

import base64
import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import sqlalchemy as sa

from signaldb_core.access import SERVER, Actor, DatasetKey
from signaldb_core.errors import Conflict, Invalid, NotFound, RateLimited
from signaldb_core.models import webhooks as models
from signaldb_core.times import MINUTE, SECOND, to_datetime
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.tables import key_values, webhooks, within
from signaldb_store.tables import webhook_deliveries as deliveries
from signaldb_store.webhooks import outbox
from signaldb_store.webhooks.outbox import IS_PENDING, IS_TEST, named, sent_to

MAX_TESTS_A_MINUTE = 10  # For each webhook.


class Webhooks:
    """Makes, changes and lists a dataset's webhooks and their deliveries. It does not check who asks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def listed(self, dataset_key: DatasetKey) -> list[models.Webhook]:
        with self._database.snapshot() as connection:
            return _described(connection, dataset_key)

    def get(self, dataset_key: DatasetKey, name: str) -> models.Webhook:
        with self._database.snapshot() as connection:
            return _one(connection, dataset_key, name)

    def create(
        self, dataset_key: DatasetKey, new: models.NewWebhook, *, by: Actor = SERVER
    ) -> models.WebhookWithSecret:
        secret, now_ns = _new_secret(), time.time_ns()
        kind = new.format or ("slack" if urlsplit(new.url).hostname == "hooks.slack.com" else "standard")
        row = _stored(
            new.model_dump() | {"format": kind, "secret": secret, "enabled": True, "last_number": 0}
        )
        with self._database.write([dataset_key.tenant], alone=True) as connection:
            if connection.execute(webhooks.select().where(named(dataset_key, new.name))).all():
                raise Conflict(f"the webhook {new.name} already exists")
            others = sa.select(sa.func.count()).where(webhooks.c.tenant == dataset_key.tenant)
            if connection.execute(others).scalar_one() >= models.MAX_WEBHOOKS:
                raise Invalid(f"a tenant may have {models.MAX_WEBHOOKS} webhooks: delete one first")
            times = {"created_ns": now_ns, "updated_ns": now_ns}
            connection.execute(webhooks.insert().values(**key_values(dataset_key), **row, **times))
            detail = f"{kind} to {models.origin_of(new.url)}"
            audit.record(connection, dataset_key, by, "webhook.create", new.name, detail)
            return models.WebhookWithSecret(**dict(_one(connection, dataset_key, new.name)), secret=secret)

    def change(
        self, dataset_key: DatasetKey, name: str, change: models.WebhookChange, *, by: Actor = SERVER
    ) -> models.Webhook:
        wanted = _stored(change.model_dump(exclude_none=True))
        with self._changing(dataset_key, name) as (connection, row):
            if changed := {key: value for key, value in wanted.items() if value != getattr(row, key)}:
                now_ns = time.time_ns()
                own = webhooks.update().where(named(dataset_key, name))
                connection.execute(own.values(**changed, updated_ns=now_ns))
                if changed.get("enabled") is False:
                    outbox.turn_off(connection, dataset_key, name)
                outbox.hurry(connection, dataset_key, name, now_ns)
                audit.record(connection, dataset_key, by, "webhook.change", name, _told(changed))
            return _one(connection, dataset_key, name)

    def rotate_secret(
        self, dataset_key: DatasetKey, name: str, rotation: models.SecretRotation, *, by: Actor = SERVER
    ) -> models.WebhookWithSecret:
        secret, now_ns, grace = _new_secret(), time.time_ns(), rotation.grace_seconds
        with self._changing(dataset_key, name) as (connection, row):
            rotating = webhooks.update().where(named(dataset_key, name))
            connection.execute(
                rotating.values(
                    secret=secret,
                    old_secret=row.secret if grace else None,
                    old_secret_until_ns=now_ns + grace * SECOND if grace else None,
                    updated_ns=now_ns,
                )
            )
            detail = f"the old secret also signs for {grace:,} seconds"
            audit.record(connection, dataset_key, by, "webhook.rotate", name, detail)
            return models.WebhookWithSecret(**dict(_one(connection, dataset_key, name)), secret=secret)

    def delete(self, dataset_key: DatasetKey, name: str, *, by: Actor = SERVER) -> None:
        with self._changing(dataset_key, name) as (connection, row):
            connection.execute(webhooks.delete().where(named(dataset_key, name)))
            connection.execute(deliveries.delete().where(sent_to(dataset_key, name)))
            audit.record(connection, dataset_key, by, "webhook.delete", name, models.origin_of(row.url))

    def add_test(self, dataset_key: DatasetKey, name: str, *, by: Actor = SERVER) -> str:
        """Returns the id of its delivery."""
        recent = sa.select(sa.func.count()).where(sent_to(dataset_key, name), IS_TEST)
        recent = recent.where(IS_PENDING | (deliveries.c.created_ns > time.time_ns() - MINUTE))
        with self._changing(dataset_key, name) as (connection, _):
            if connection.execute(recent).scalar_one() >= MAX_TESTS_A_MINUTE:
                raise RateLimited(f"a webhook takes {MAX_TESTS_A_MINUTE} tests a minute", retry_after=60)
            audit.record(connection, dataset_key, by, "webhook.test", name)
            number = outbox.next_number(connection, dataset_key, name)
            return outbox.add(connection, dataset_key, name, number, models.TEST_EVENT, None)

    def retry(
        self, dataset_key: DatasetKey, name: str, delivery_id: str, *, by: Actor = SERVER
    ) -> models.Delivery:
        """A failed delivery starts anew, under its id. A pending one ends its webhook's wait."""
        now_ns = time.time_ns()
        with self._changing(dataset_key, name) as (connection, row):
            found = _delivery(connection, dataset_key, name, delivery_id)
            if found.event == models.TEST_EVENT:
                raise Conflict("a test is sent only once: send a new one")
            if found.state == "delivered":
                raise Conflict("that message has arrived already")
            if not row.enabled:
                raise Conflict(f"the webhook {name} is turned off: turn it on first")
            if found.state == "failed":
                again = deliveries.update().where(sent_to(dataset_key, name), deliveries.c.id == delivery_id)
                connection.execute(again.values(state="pending", attempts=0, queued_ns=now_ns))
            outbox.hurry(connection, dataset_key, name, now_ns)
            audit.record(connection, dataset_key, by, "webhook.retry", name, delivery_id)
            return _delivery(connection, dataset_key, name, delivery_id)

    def delivery(self, dataset_key: DatasetKey, name: str, delivery_id: str) -> models.Delivery:
        with self._database.read() as connection:
            return _delivery(connection, dataset_key, name, delivery_id)

    def deliveries(
        self, dataset_key: DatasetKey, name: str, state: models.DeliveryState | None, limit: int, offset: int
    ) -> models.DeliveryList:
        chosen = [sent_to(dataset_key, name), *([deliveries.c.state == state] if state else [])]
        newest_first = deliveries.select().where(*chosen).order_by(deliveries.c.number.desc())
        with self._database.snapshot() as connection:
            _find(connection, dataset_key, name)
            rows = connection.execute(newest_first.limit(limit).offset(offset)).all()
            total = connection.execute(sa.select(sa.func.count()).where(*chosen)).scalar_one()
        shown = offset + len(rows)
        return models.DeliveryList(
            deliveries=list(map(_as_delivery, rows)),
            total=total,
            next_offset=shown if shown < total else None,
        )

    @contextmanager
    def _changing(self, dataset_key: DatasetKey, name: str) -> Iterator[tuple[sa.Connection, Any]]:
        """A transaction and the webhook's row. No event is added, and no message claimed, meanwhile."""
        with self._database.write([dataset_key.tenant], alone=True) as connection:
            yield connection, _find(connection, dataset_key, name)


def _new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def _stored(fields: dict[str, Any]) -> dict[str, Any]:
    if "events" in fields:
        fields["events"] = " ".join(each for each in models.ALERT_EVENTS if each in fields["events"])
    if "agents" in fields:
        fields["agents"] = json.dumps(sorted(set(fields["agents"])), ensure_ascii=False)
    return fields


def _told(changed: dict[str, Any]) -> str:
    return "; ".join(
        f"a new URL at {models.origin_of(value)}"
        if key == "url"
        else f"turned {'on' if value else 'off'}"
        if key == "enabled"
        else f"{key} {value}"
        for key, value in changed.items()
    )


def _find(connection: sa.Connection, dataset_key: DatasetKey, name: str) -> Any:
    if (row := connection.execute(webhooks.select().where(named(dataset_key, name))).first()) is None:
        raise NotFound(f"there is no webhook {name[:64]!r}")
    return row


def _one(connection: sa.Connection, dataset_key: DatasetKey, name: str) -> models.Webhook:
    _find(connection, dataset_key, name)
    return next(each for each in _described(connection, dataset_key) if each.name == name)


def _described(connection: sa.Connection, dataset_key: DatasetKey) -> list[models.Webhook]:
    sent, own, now_ns = deliveries.c, within(deliveries, dataset_key), time.time_ns()
    counting = sa.select(sent.webhook, sent.state, sa.func.count()).where(own, ~IS_TEST)
    counted = connection.execute(counting.group_by(sent.webhook, sent.state)).all()
    counts = {(name, state): count for name, state, count in counted}
    place = sa.func.row_number().over(partition_by=sent.webhook, order_by=sent.attempted_ns.desc())
    tried = sa.select(sent.webhook, sent.attempted_ns, sent.error, place.label("place"))
    ranked = tried.where(own, sent.attempted_ns.is_not(None)).subquery()
    last = {each.webhook: each for each in connection.execute(ranked.select().where(ranked.c.place == 1))}
    by_name = webhooks.select().where(within(webhooks, dataset_key)).order_by(webhooks.c.name)
    return [
        models.Webhook(
            name=row.name,
            origin=models.origin_of(row.url),
            format=row.format,
            events=row.events.split(),
            agents=json.loads(row.agents),
            enabled=row.enabled,
            created_at=to_datetime(row.created_ns),
            updated_at=to_datetime(row.updated_ns),
            old_secret_expires_at=to_datetime(until)
            if (until := row.old_secret_until_ns or 0) > now_ns
            else None,
            pending=counts.get((row.name, "pending"), 0),
            failed=counts.get((row.name, "failed"), 0),
            last_attempt_at=to_datetime(last[row.name].attempted_ns) if row.name in last else None,
            last_error=last[row.name].error if row.name in last else None,
        )
        for row in connection.execute(by_name).all()
    ]


def _delivery(
    connection: sa.Connection, dataset_key: DatasetKey, name: str, delivery_id: str
) -> models.Delivery:
    wanted = deliveries.select().where(sent_to(dataset_key, name), deliveries.c.id == delivery_id)
    if (row := connection.execute(wanted).first()) is None:
        raise NotFound(f"the webhook {name} has no delivery {delivery_id[:64]!r}")
    return _as_delivery(row)


def _as_delivery(row: Any) -> models.Delivery:
    alert = json.loads(row.alert or "{}")
    return models.Delivery(
        id=row.id,
        event=row.event,
        alert_id=alert.get("id"),
        summary=alert.get("summary"),
        state=row.state,
        attempts=row.attempts,
        created_at=to_datetime(row.created_ns),
        last_attempt_at=row.attempted_ns and to_datetime(row.attempted_ns),
        next_attempt_at=to_datetime(row.due_ns) if row.state == "pending" else None,
        status=row.status,
        error=row.error,
    )
