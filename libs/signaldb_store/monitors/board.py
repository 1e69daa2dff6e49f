"""A dataset's monitors and firing alerts, loaded together and saved together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import DatasetKey
from signaldb_core.models.monitors import MonitorSettings
from signaldb_core.monitors.alerting import AlertRecord, Watchpost
from signaldb_core.monitors.incidents import IncidentKind, kind_of
from signaldb_core.monitors.state import MonitorKey, MonitorState
from signaldb_core.times import from_datetime
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among
from signaldb_store.tables import alerts, datasets, key_values, monitor_progress, monitors, within
from signaldb_store.webhooks import outbox

MAX_RESOLVED_ALERTS = 1000  # For each dataset.


class MonitorProgress(BaseModel):
    """How far the monitors have read."""

    folded: dict[int, int] = {}  # The count of changes at which each closed hour was read.
    seen: str = ""  # The stamp of all that the latest states were made from,
    look_at_ns: int | None = None  # and when they must be made again even so.


@dataclass(slots=True)
class MonitorRow:
    """One monitor. Its states are kept as JSON, and so each use gets a copy of its own."""

    settings: MonitorSettings
    settled: str
    latest: str


@dataclass(slots=True)
class MonitorBoard:
    """Change `rows` and `progress`, and `save` writes what differs."""

    dataset_key: DatasetKey
    revision: int
    progress: MonitorProgress
    rows: dict[MonitorKey, MonitorRow]
    firing: dict[MonitorKey, dict[IncidentKind, AlertRecord]]
    _stored: dict[MonitorKey, dict[str, str]]

    @classmethod
    def load(cls, connection: sa.Connection, dataset_key: DatasetKey) -> Self:
        head = connection.execute(
            monitor_progress.select().where(within(monitor_progress, dataset_key))
        ).first()
        progress = MonitorProgress.model_validate_json(head.body if head else "{}")
        board = cls(dataset_key, head.revision if head else 0, progress, {}, {}, {})
        for row in connection.execute(monitors.select().where(within(monitors, dataset_key))).all():
            key, settings = (
                MonitorKey(row.agent, row.evaluator),
                MonitorSettings.model_validate_json(row.settings),
            )
            board.rows[key] = MonitorRow(settings, row.settled, row.latest)
            board._stored[key] = _values(board.rows[key])
        firing = sa.select(alerts.c.body).where(within(alerts, dataset_key), alerts.c.state == "firing")
        for record in map(AlertRecord.model_validate_json, connection.scalars(firing).all()):
            board.firing.setdefault(record.key, {})[kind_of(record.alert.figure)] = record
        return board

    @classmethod
    def locked(cls, connection: sa.Connection, dataset_key: DatasetKey) -> Self:
        """For a person's change. A job that loaded the board before it will fail to `claim` it."""
        connection.execute(_raising(dataset_key))
        return cls.load(connection, dataset_key)

    def claim(self, connection: sa.Connection) -> bool:
        """Lock it for this transaction. False if it has changed since its load, or its dataset is gone."""
        if not connection.execute(datasets.select().where(within(datasets, self.dataset_key))).first():
            return False
        first = insert(monitor_progress).values(**key_values(self.dataset_key), revision=0, body="{}")
        if not self.revision:
            connection.execute(first.on_conflict_do_nothing())
        unchanged = _raising(self.dataset_key).where(monitor_progress.c.revision == self.revision)
        self.revision += 1
        return bool(connection.execute(unchanged.returning(monitor_progress.c.revision)).all())

    def posts(self) -> Iterator[Watchpost]:
        states = {key: MonitorState.decode(self.rows[key].latest) for key in sorted(self.rows)}
        for key, state in states.items():
            yield Watchpost(key, self.rows[key].settings, state, states.get(MonitorKey(key.agent, "")))

    def changed_alerts(self, now_ns: int, *, with_new_silence: bool = True) -> list[AlertRecord]:
        """The alerts that the latest states make fire, change or resolve."""
        changed = []
        for post in self.posts():
            firing = self.firing.get(post.key, {})
            for record in post.alerts(firing, now_ns):
                old = firing.get(kind_of(record.alert.figure))
                if record != old and (old or with_new_silence or record.alert.figure != "silence"):
                    changed.append(record)
        return changed

    def save_alert(self, connection: sa.Connection, record: AlertRecord) -> None:
        """With the event that webhooks are owed."""
        record, event = record.announced()
        alert, firing = record.alert, self.firing.setdefault(record.key, {})
        values = {
            "figure": alert.figure,
            "state": alert.state,
            "muted": alert.muted,
            "body": record.model_dump_json(),
        }
        new = insert(alerts).values(
            **key_values(self.dataset_key),
            **record.key._asdict(),
            **values,
            id=alert.id,
            fired_ns=from_datetime(alert.fired_at),
        )
        connection.execute(new.on_conflict_do_update(index_elements=alerts.primary_key, set_=values))
        if event:
            outbox.enqueue(connection, self.dataset_key, event, alert)
        firing[kind_of(alert.figure)] = record
        if alert.state == "resolved":
            del firing[kind_of(alert.figure)]
            self._trim(connection)

    def save(self, connection: sa.Connection) -> None:
        def own(key: MonitorKey) -> sa.ColumnElement[bool]:
            named = (monitors.c.agent == key.agent) & (monitors.c.evaluator == key.evaluator)
            return within(monitors, self.dataset_key) & named

        for key in self._stored.keys() - self.rows.keys():
            connection.execute(monitors.delete().where(own(key)))
        wanted = {key: _values(row) for key, row in self.rows.items()}
        for key, values in wanted.items():
            if key not in self._stored:
                place = key_values(self.dataset_key) | key._asdict()
                connection.execute(monitors.insert().values(place | values))
            elif changed := {name: text for name, text in values.items() if text != self._stored[key][name]}:
                connection.execute(monitors.update().where(own(key)).values(changed))
        self._stored = wanted
        head = monitor_progress.update().where(within(monitor_progress, self.dataset_key))
        connection.execute(head.values(body=self.progress.model_dump_json()))

    def _trim(self, connection: sa.Connection) -> None:
        resolved = within(alerts, self.dataset_key) & (alerts.c.state == "resolved")
        newest = sa.select(alerts.c.id).where(resolved).order_by(alerts.c.fired_ns.desc(), alerts.c.id)
        if oldest := connection.scalars(newest.offset(MAX_RESOLVED_ALERTS)).all():
            connection.execute(alerts.delete().where(resolved, among(alerts.c.id, oldest)))


def expire_alerts(database: Database, dataset_key: DatasetKey, before_ns: int) -> None:
    """The resolved ones that fired before this time."""
    old = within(alerts, dataset_key) & (alerts.c.state == "resolved") & (alerts.c.fired_ns < before_ns)
    with database.write([dataset_key.tenant]) as connection:
        connection.execute(alerts.delete().where(old))


def _values(row: MonitorRow) -> dict[str, str]:
    settings = row.settings.model_dump_json(exclude_defaults=True)
    return {"settings": settings, "settled": row.settled, "latest": row.latest}


def _raising(dataset_key: DatasetKey) -> sa.Update:
    head = monitor_progress.update().where(within(monitor_progress, dataset_key))
    return head.values(revision=monitor_progress.c.revision + 1)
