"""Brings a dataset's monitors up to date.

Each monitor has a *settled* state, after the hours that have *closed*. The hours since are read anew at each
look, into its *latest* state. So while an hour is open, its results may come late and in any order.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.monitors import MonitorSettings
from signaldb_core.monitors.observing import Observer
from signaldb_core.monitors.state import MonitorKey, MonitorState
from signaldb_core.records import arrays
from signaldb_core.records.record_ids import MAX_AHEAD_NS
from signaldb_core.times import DAY, HOUR, MINUTE
from signaldb_store.derived.read_model import ReadModel
from signaldb_store.derived.stamps import HourStamp
from signaldb_store.engines.database import Database
from signaldb_store.monitors.board import MonitorBoard, MonitorRow
from signaldb_store.monitors.feed import HISTORY_NS, ProductionFeed
from signaldb_store.tables import wal_positions

# An hour closes this long after its end, once it has been quiet or has kept the later ones open for long.
_LATE_NS, _QUIET_NS, _PATIENCE_NS = HOUR, 30 * MINUTE, 6 * HOUR
# Where results are few, late ones matter more and cost little to read again, so their hours stay open longer.
_LATEST_NS, _FEW_RESULTS = 12 * HOUR, 20_000
_LONGEST_OUTAGE_NS = DAY  # Of a writer whose log may still hold results.
_FORGOTTEN_NS = 90 * DAY


def fresh_state(
    key: MonitorKey, evaluators: Mapping[str, EvaluatorSettings], min_change: float, start_ns: int = 0
) -> MonitorState:
    # An evaluator's own `min_change` is about single cases, so a change of it must not restart its monitors.
    settings = evaluators.get(key.evaluator, EvaluatorSettings()).model_copy(update={"min_change": None})
    return MonitorState(min_change, settings, start_ns=start_ns, through_ns=start_ns)


def resumed(board: MonitorBoard, evaluators: Mapping[str, EvaluatorSettings]) -> Observer:
    """At the settled states. A monitor whose settings have changed starts again, and the board is told."""
    states = {}
    for key, row in board.rows.items():
        state = MonitorState.decode(row.settled)
        fresh = fresh_state(key, evaluators, row.settings.min_change, state.start_ns)
        if (state.settings, state.min_change) != (fresh.settings, fresh.min_change):
            state, row.settled, progress = fresh, fresh.encode(), board.progress
            progress.folded = {at: n for at, n in progress.folded.items() if at < state.start_ns // HOUR}
        states[key] = state
    return Observer(states, lambda key: fresh_state(key, evaluators, MonitorSettings().min_change))


def unread(board: MonitorBoard, hours: Sequence[HourStamp]) -> list[HourStamp]:
    return [each for each in hours if board.progress.folded.get(each.hour) != each.results]


class MonitorLook:
    """One look at a dataset. It may be dropped at any point, and gives up if anyone else saves the board."""

    def __init__(self, database: Database, model: ReadModel, dataset_key: DatasetKey, now_ns: int) -> None:
        self._database, self._model, self._now_ns = database, model, now_ns
        with database.snapshot() as connection:
            self._board = MonitorBoard.load(connection, dataset_key)
        self._feed = ProductionFeed(database, model, dataset_key, now_ns + 2 * MAX_AHEAD_NS)
        self._evaluators = model.settings(dataset_key)
        self.is_done = False

    def steps(self, *, with_new_silence: bool = True) -> Iterator[bool]:
        """Yields after each step, True if all its work so far is saved."""
        board, now_ns = self._board, self._now_ns
        hours = self._feed.hours(now_ns - HISTORY_NS)
        made_from = (
            [(each.hour, each.results) for each in hours],
            sorted(self._evaluators.texts.items()),
            self._model.reviewed.last_change(board.dataset_key),
            self._feed.expects_spans,
        )
        stamp, due_ns = hashlib.sha256(repr(made_from).encode()).hexdigest()[:16], board.progress.look_at_ns
        is_behind = bool(hours or board.rows) and (
            stamp != board.progress.seen or (due_ns is not None and due_ns <= now_ns)
        )
        if is_behind:
            for is_saved in self._read(hours):
                if is_saved and not self._save():
                    return
                yield is_saved
            board.progress.seen = stamp
        changed = board.changed_alerts(now_ns, with_new_silence=with_new_silence)
        if is_behind or changed:
            with self._database.write([board.dataset_key.tenant]) as connection:
                if not board.claim(connection):
                    return
                for record in changed:
                    board.save_alert(connection, record)
                self._forget()
                board.save(connection)
        self.is_done = True

    def _read(self, hours: list[HourStamp]) -> Iterator[bool]:
        """Yields True when the settled states have moved, and are to be saved."""
        board, progress = self._board, self._board.progress
        observer, closed_by = resumed(board, self._evaluators.parsed), self._closed_by(hours)
        progress.folded = {
            each.hour: progress.folded[each.hour] for each in hours if each.hour in progress.folded
        }
        progress.seen, progress.look_at_ns = "", None
        for step, results in self._feed.parts(unread(board, hours)):
            time_ns, closed = arrays.ints(results, "time_ns", 0), []
            if progress.look_at_ns is None:
                first_open = min(closed_by, self._first_unquiet(observer, results))
                closed = [each for each in step if each.hour < first_open]
            cut = int(np.searchsorted(time_ns, (closed[-1].hour + 1) * HOUR)) if closed else 0
            if closed:
                observer.add(self._feed.counted(results[:cut]))
                progress.folded |= {each.hour: each.results for each in closed}
                self._keep(observer, settled=True)
            if len(closed) < len(step):
                observer.add(self._feed.counted(results[cut:]))
                progress.look_at_ns = self._now_ns + _QUIET_NS
            yield progress.look_at_ns is None
        self._keep(observer, settled=False)

    def _keep(self, observer: Observer, *, settled: bool) -> None:
        for key, state in observer.states.items():
            blank = fresh_state(key, self._evaluators.parsed, state.min_change).encode()
            row = self._board.rows.setdefault(key, MonitorRow(MonitorSettings(), blank, blank))
            if settled:
                row.settled = state.encode()
            else:
                row.latest = state.encode()

    def _closed_by(self, hours: Sequence[HourStamp]) -> int:
        """The first hour that is too recent to close."""
        slowest = sa.select(sa.func.min(wal_positions.c.stored_until_ns)).where(wal_positions.c.is_open)
        stored_ns = min(self._database.rows(slowest)[0][0] or self._now_ns, self._now_ns)
        stored_ns = int(max(stored_ns, self._now_ns - _LONGEST_OUTAGE_NS))
        since = zip(reversed(hours), accumulate(each.results for each in reversed(hours)), strict=True)
        few_from = next((each.hour + 1 for each, results in since if results > _FEW_RESULTS), 0)
        return min(max(few_from, (stored_ns - _LATEST_NS) // HOUR), (stored_ns - _LATE_NS) // HOUR)

    def _first_unquiet(self, observer: Observer, results: pa.Table) -> int:
        """The first hour that is still getting results which count, as in a backfill."""
        new = observer.are_new(results)
        hour, arrived_ns = (arrays.ints(results, name, 0)[new] for name in ("time_ns", "arrived_ns"))
        hour //= HOUR
        unquiet = (arrived_ns > self._now_ns - _QUIET_NS) | (arrays.ints(results, "waits", 0)[new] > 0)
        overdue = hour[arrived_ns < self._now_ns - _PATIENCE_NS]
        return int(np.setdiff1d(hour[unquiet], overdue).min(initial=self._now_ns // HOUR))

    def _save(self) -> bool:
        with self._database.write([self._board.dataset_key.tenant]) as connection:
            if is_ours := self._board.claim(connection):
                self._board.save(connection)
        return is_ours

    def _forget(self) -> None:
        """Monitors that have long had no result make room for others, unless someone has set them."""
        for post in list(self._board.posts()):
            is_unused = max(post.state.pulse.last_ns, post.state.start_ns) < self._now_ns - _FORGOTTEN_NS
            if is_unused and post.settings == MonitorSettings() and not self._board.firing.get(post.key):
                del self._board.rows[post.key]
