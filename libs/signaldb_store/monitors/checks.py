"""What the monitors say at the end of a time range, worked out at once and without saving anything."""

import time

from signaldb_core.access import DatasetKey
from signaldb_core.errors import TimedOut
from signaldb_core.models.monitors import MonitorCheck, MonitorSettings
from signaldb_core.monitors.alerting import Watchpost
from signaldb_core.monitors.describing import described
from signaldb_core.monitors.observing import Observer
from signaldb_core.monitors.state import MonitorKey, MonitorState
from signaldb_core.monitors.windows import previous_start
from signaldb_core.records.record_ids import MAX_AHEAD_NS
from signaldb_core.times import HOUR, MINUTE
from signaldb_store.derived.read_model import ReadModel
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import MAX_SECONDS
from signaldb_store.monitors.board import MonitorBoard
from signaldb_store.monitors.feed import HISTORY_NS, ProductionFeed
from signaldb_store.monitors.monitors import limit_warnings
from signaldb_store.monitors.watching import fresh_state, resumed, unread


def check(
    database: Database,
    model: ReadModel,
    dataset_key: DatasetKey,
    window: tuple[int, int],
    now_ns: int,
    *,
    agent: str | None = None,
    evaluator: str | None = None,
    min_change: float | None = None,
) -> MonitorCheck:
    """Up to now, it goes on from the monitors' own states, as the job will.

    For an earlier end or another `min_change`, new monitors learn from the 30 days before that end.
    """
    deadline = time.monotonic() + MAX_SECONDS
    with database.snapshot() as connection:
        board = MonitorBoard.load(connection, dataset_key)
    evaluators, is_now = model.settings(dataset_key).parsed, window[1] > now_ns - MINUTE
    end_ns = now_ns if is_now else window[1]
    feed = ProductionFeed(database, model, dataset_key, end_ns + is_now * MAX_AHEAD_NS, agent)

    def is_wanted(key: MonitorKey) -> bool:
        return agent in (None, key.agent) and (evaluator is None or key.evaluator in (evaluator, ""))

    def settings_of(key: MonitorKey) -> MonitorSettings:
        return board.rows[key].settings if key in board.rows else MonitorSettings()

    def new_state(key: MonitorKey) -> MonitorState | None:
        start_ns = MonitorState.decode(board.rows[key].settled).start_ns if key in board.rows else 0
        start_ns = start_ns if start_ns < end_ns else 0
        fresh = fresh_state(key, evaluators, min_change or settings_of(key).min_change, start_ns)
        fresh.through_ns = max(start_ns, (end_ns - HISTORY_NS) // HOUR * HOUR - 1)
        return fresh if is_wanted(key) else None

    observer, hours = Observer({}, new_state, window), feed.hours(end_ns - HISTORY_NS)
    own = [row.settings.min_change for key, row in board.rows.items() if is_wanted(key)]
    if goes_on := is_now and (min_change is None or set(own) == {min_change}):
        observer.states = {
            key: each for key, each in resumed(board, evaluators).states.items() if is_wanted(key)
        }
        hours = unread(board, hours)
    wanted = {each.hour: each for each in (*hours, *feed.hours(previous_start(window)))}
    for _, results in feed.parts(sorted(wanted.values())):
        if time.monotonic() > deadline:
            raise TimedOut(f"the check ran for over {MAX_SECONDS:g} seconds: narrow its range")
        observer.add(feed.counted(results))

    found = MonitorCheck(monitors=[], alerts=[], warnings=limit_warnings(len(observer.states)))
    for key, state in sorted(observer.states.items()):
        post = Watchpost(key, settings_of(key), state, observer.states.get(MonitorKey(key.agent, "")))
        stored = board.firing.get(key, {}) if goes_on else {}
        alerts = [each.alert for each in post.alerts(stored, end_ns) if each.alert.state == "firing"]
        raised = {each.alert.id for each in stored.values()}
        found.alerts += [each if each.id in raised else each.model_copy(update={"id": ""}) for each in alerts]
        found.monitors.append(described(post, bool(alerts), end_ns, observer.in_window))
    return found
