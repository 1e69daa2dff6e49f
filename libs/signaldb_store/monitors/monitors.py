"""Reading and changing monitors and alerts, as people do."""

from collections.abc import Callable
from datetime import datetime

import sqlalchemy as sa

from signaldb_core.access import Actor, DatasetKey
from signaldb_core.errors import Conflict, NotFound
from signaldb_core.models.alerts import Alert, AlertList, AlertState
from signaldb_core.models.monitors import MonitorChange, MonitorList
from signaldb_core.monitors import alerting
from signaldb_core.monitors.alerting import AlertRecord
from signaldb_core.monitors.describing import described
from signaldb_core.monitors.state import MAX_MONITORS, MonitorKey, MonitorState
from signaldb_core.present.alerts import subject
from signaldb_core.present.formatting import moment
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.monitors.board import MonitorBoard
from signaldb_store.tables import alerts, within

Chooser = Callable[[MonitorKey], bool]


class Monitors:
    """It gives them as the writer's job last left them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def chosen(self, dataset_key: DatasetKey, is_chosen: Chooser, now_ns: int) -> MonitorList:
        with self._database.snapshot() as connection:
            return _listed(MonitorBoard.load(connection, dataset_key), is_chosen, now_ns)

    def change(
        self,
        dataset_key: DatasetKey,
        is_chosen: Chooser,
        change: MonitorChange,
        muted_until: datetime | None,
        now_ns: int,
        by: Actor,
    ) -> MonitorList:
        """`muted_until` is the change's, as a time. Raises `NotFound` if no monitor is chosen."""
        values = change.model_dump(exclude_none=True, exclude={"muted_until", "relearn"})
        detail = [f"{name} {str(value).lower()}" for name, value in values.items()]
        detail += [f"muted until {moment(muted_until)} UTC"] * bool(muted_until) + [
            "relearn"
        ] * change.relearn
        if muted_until or change.muted is not None:
            values |= {"muted": change.muted is not False, "muted_until": muted_until}
        with self._database.write([dataset_key.tenant]) as connection:
            board = MonitorBoard.locked(connection, dataset_key)
            if not (keys := list(filter(is_chosen, board.rows))):
                raise NotFound(
                    "there is no such monitor: each appears soon after its first production result"
                )
            for key in keys:
                row = board.rows[key]
                row.settings = row.settings.model_copy(update=values)
                if change.relearn:
                    _rebase(board, key, alerting.relearn)
                    for record in list(board.firing.get(key, {}).values()):
                        _accept(connection, board, record, now_ns, by)
                audit.record(connection, dataset_key, by, "monitor.change", subject(*key), ", ".join(detail))
            for record in board.changed_alerts(now_ns, with_new_silence=False):
                if record.key in keys:
                    board.save_alert(connection, record)
            board.progress.seen = ""
            board.save(connection)
        return _listed(board, is_chosen, now_ns)

    def alerts(
        self,
        dataset_key: DatasetKey,
        *,
        state: AlertState | None = None,
        agent: str | None = None,
        evaluator: str | None = None,
        limit: int,
        offset: int = 0,
    ) -> AlertList:
        wanted = {"state": state, "agent": agent, "evaluator": evaluator}
        chosen = [within(alerts, dataset_key), *(alerts.c[name] == v for name, v in wanted.items() if v)]
        in_order = sa.select(alerts.c.body).order_by(alerts.c.state, alerts.c.fired_ns.desc(), alerts.c.id)
        by_state = sa.select(alerts.c.state, sa.func.count()).where(*chosen).group_by(alerts.c.state)
        with self._database.snapshot() as connection:
            bodies = connection.scalars(in_order.where(*chosen).limit(limit).offset(offset)).all()
            counts = dict(connection.execute(by_state).all())
        total, shown = sum(counts.values()), offset + len(bodies)
        return AlertList(
            alerts=[AlertRecord.model_validate_json(body).alert for body in bodies],
            total=total,
            firing=counts.get("firing", 0),
            next_offset=shown if shown < total else None,
        )

    def unmuted_firing(self, dataset_key: DatasetKey) -> int:
        loud = within(alerts, dataset_key) & (alerts.c.state == "firing") & ~alerts.c.muted
        return int(self._database.rows(sa.select(sa.func.count()).where(loud))[0][0])

    def accept(self, dataset_key: DatasetKey, alert_id: str, now_ns: int, by: Actor) -> Alert:
        """Accepting it again changes nothing. Raises `NotFound`, or `Conflict` if it ended otherwise."""
        own = sa.select(alerts.c.body).where(within(alerts, dataset_key), alerts.c.id == alert_id)
        with self._database.write([dataset_key.tenant]) as connection:
            board = MonitorBoard.locked(connection, dataset_key)
            if (body := connection.scalar(own)) is None:
                raise NotFound(f"there is no alert {alert_id[:40]!r}")
            record = AlertRecord.model_validate_json(body)
            if record.alert.resolution == "accepted":
                return record.alert
            if record.alert.state == "resolved":
                raise Conflict("this alert has resolved already, so there is no new level to accept")
            accepted = _accept(connection, board, record, now_ns, by)
            detail = f"{record.alert.figure} of {subject(*record.key)}"
            audit.record(connection, dataset_key, by, "alert.accept", alert_id, detail)
            board.save(connection)
        return accepted


def limit_warnings(monitors: int) -> list[str]:
    full = f"A dataset has at most {MAX_MONITORS} monitors, so further agents and evaluators are not watched."
    return [full] if monitors >= MAX_MONITORS else []


def _listed(board: MonitorBoard, is_chosen: Chooser, now_ns: int) -> MonitorList:
    posts = (post for post in board.posts() if is_chosen(post.key))
    return MonitorList(
        monitors=[described(post, bool(board.firing.get(post.key)), now_ns) for post in posts],
        warnings=limit_warnings(len(board.rows)),
    )


def _accept(
    connection: sa.Connection, board: MonitorBoard, record: AlertRecord, now_ns: int, by: Actor
) -> Alert:
    _rebase(board, record.key, lambda state: alerting.accept(state, record))
    accepted = record.resolved("accepted", now_ns, by.name)
    board.save_alert(connection, accepted)
    return accepted.alert


def _rebase(board: MonitorBoard, key: MonitorKey, change: Callable[[MonitorState], None]) -> None:
    """What a person has seen and accepted is settled, though its hours are open."""
    row = board.rows[key]
    change(state := MonitorState.decode(row.latest))
    row.settled = row.latest = state.encode()
