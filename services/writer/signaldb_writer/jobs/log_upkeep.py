"""Holds the store to what it has confirmed, and trims the log once the store cannot go back on that."""

import logging
import shutil
import threading
import time
from collections import deque
from pathlib import Path

from signaldb_core.times import SECOND
from signaldb_store import Store
from signaldb_writer import metrics
from signaldb_writer.backlog import Backlog
from signaldb_writer.jobs.job import LocalJob
from signaldb_writer.settings import WriterSettings
from signaldb_writer.wal.log import Wal

EVERY_SECONDS = 1.0

_log = logging.getLogger(__name__)


class LogUpkeep:
    """One writer's jobs on its own log. Only a database server can go back, by failing over to a replica."""

    def __init__(
        self, store: Store, wal: Wal, backlog: Backlog, data_dir: Path, settings: WriterSettings
    ) -> None:
        self._commits, self._wal, self._backlog = store.commits, wal, backlog
        self._data_dir, self._settings = data_dir, settings
        self._can_go_back = store.database.is_server
        self.keep_seconds = settings.keep_stored_log.total_seconds() if self._can_go_back else 0
        self._stored_at: deque[tuple[float, int]] = deque()  # When each sequence was first seen to be stored.
        self._is_short = False
        self._asking = threading.Semaphore(
            2
        )  # Readers ask too, and must not use up the writer's connections.

    def jobs(self) -> list[LocalJob]:
        return [
            LocalJob("trim_log", EVERY_SECONDS, self._trim),
            # A quiet writer would otherwise keep stored, and maybe since deleted, data for ever.
            LocalJob("close_segment", 60, self._wal.close_segment),
            LocalJob("announce_log", EVERY_SECONDS if self._can_go_back else 60, self._announce),
            LocalJob("forget_ingests", 300, self._forget_ingests),
        ]

    def check_store(self, timeout: float) -> bool:
        """Put the backlog in doubt if the store has gone back. False if it was not asked in time."""
        if not self._can_go_back:
            return True
        if not self._asking.acquire(timeout=timeout):
            return False
        try:
            confirmed = self._backlog.position  # First, as commits go on meanwhile.
            if not self._commits.position(self._wal.id).covers(confirmed):
                self._backlog.doubt()
        finally:
            self._asking.release()
        return True

    def _announce(self) -> None:
        """Undoes a `signaldb wal forget` that named a living writer, or a failover that lost its start."""
        if self._wal.id not in self._commits.open_wals():
            self._commits.open_wal(self._wal.id)

    def _trim(self) -> None:
        if not self.check_store(EVERY_SECONDS) or self._backlog.in_doubt:
            return
        stored, now = self._backlog.position.sequence, time.monotonic()
        seen = self._stored_at
        while seen and seen[-1][1] > stored:  # These are being stored anew.
            seen.pop()
        if not seen or seen[-1][1] < stored:
            seen.append((now, stored))
        while len(seen) > 1 and seen[1][0] <= now - self.keep_seconds:
            seen.popleft()
        self._wal.trim(seen[0][1] if seen[0][0] <= now - self.keep_seconds else 0)
        if self.keep_seconds:
            self._make_room(stored)

    def _make_room(self, stored: int) -> None:
        """What is stored gives way to new batches."""
        spare = shutil.disk_usage(self._data_dir).free - 4 * self._settings.min_free_disk_bytes
        kept = self._wal.bytes_through(stored)
        is_short = (
            self._wal.trim(stored, keep_bytes=min(self._settings.max_stored_log_bytes, kept + spare)) > 0
        )
        if is_short:
            metrics.EARLY_TRIMS.inc()
            if not self._is_short:
                _log.warning(
                    "stored batches leave the log before writer.keep_stored_log has passed: "
                    "raise writer.max_stored_log_bytes, or free some disk"
                )
        self._is_short |= is_short

    def _forget_ingests(self) -> None:
        # A resend that waits in any writer's log, however long, must still find the id of its first copy.
        until_ns = self._commits.all_stored_until(self._wal.id, self._backlog.stored_until_ns())
        window_ns = int(self._settings.ingest_dedup_window.total_seconds() * SECOND)
        self._commits.forget_ingests(max(until_ns - window_ns, 0))
