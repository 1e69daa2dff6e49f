"""Moves batches from the log to the store, many to a transaction."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass

from signaldb_core.access import DatasetKey
from signaldb_core.errors import CannotStart, Unavailable
from signaldb_core.records.batch import Batch
from signaldb_core.times import SECOND
from signaldb_ingest.codec import NewerBatch, decode_all
from signaldb_store import Store, Unstorable, WalPosition
from signaldb_writer import metrics
from signaldb_writer.backlog import Backlog
from signaldb_writer.jobs import resolver
from signaldb_writer.jobs.job import LocalJob
from signaldb_writer.quarantine import Quarantine
from signaldb_writer.settings import WriterSettings
from signaldb_writer.wal.log import Record, Wal

# One transaction's limits. While the store is down, only the log files that hold it are kept in memory.
COMMIT_BYTES = 48 << 20
COMMIT_BATCHES = 4096

_FIRST_RETRY, _SLOWEST_RETRY = 0.05, 2.0
_LONE_FAILURES = 60  # About two minutes of holding up every other tenant.

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Entry:
    sequence: int
    size: int
    batch: Batch | None  # None where a salvage found the batch lost.


class Committer:
    def __init__(
        self,
        *,
        store: Store,
        wal: Wal,
        backlog: Backlog,
        quarantine: Quarantine,
        settings: WriterSettings,
        on_commit: Callable[[Collection[DatasetKey]], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._commits, self._ingests = store.commits, store.ingests
        self._wal, self._backlog, self._quarantine = wal, backlog, quarantine
        self._linger, self._on_failure = settings.commit_interval.total_seconds(), on_failure
        self._dedup_window_ns = int(settings.ingest_dedup_window.total_seconds() * SECOND)
        self._on_commit = on_commit
        self._reached_ns = 0  # When the last stored batch arrived.
        self._resolver = resolver.Resolver(store)
        self._groups: deque[list[_Entry]] = deque()  # Read from the log, in order, and not stored yet.
        self._lone_failures = 0
        metrics.QUARANTINED.set_function(lambda: len(quarantine.paths()))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="signaldb-commit", daemon=True)

    def jobs(self) -> list[LocalJob]:
        """The upkeep of this writer's log."""
        return [
            LocalJob("forget_ingests", 300, self._forget_ingests),
            LocalJob(
                "resolve_waiting",
                resolver.EVERY_SECONDS,
                lambda: self._resolver.on_timer(self._stored_until()),
            ),
            LocalJob("replay_set_aside", 1, self._replay_set_aside),
            # Undoes a `signaldb wal forget` that named a living writer.
            LocalJob("announce_log", 60, lambda: self._commits.open_wal(self._wal.id)),
            LocalJob("trim_log", 1, lambda: self._wal.trim(self._backlog.stored)),
            # A quiet writer would otherwise keep stored, and maybe since deleted, data for ever.
            LocalJob("close_segment", 60, lambda: self._wal.trim(self._backlog.stored, current_too=True)),
        ]

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._backlog.close()
        self._thread.join(timeout=10)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        delay = 0.0
        while not self._stopping.wait(delay):
            try:
                self._step()
            except (CannotStart, NewerBatch) as error:
                self._on_failure(str(error))
                return
            except Exception as error:
                # Whatever went wrong, the batches are still in the log, and committing twice is safe.
                metrics.COMMIT_FAILURES.inc()
                self._resolver.note_trouble()
                if not delay:
                    _log.warning("cannot commit; batches wait in the log", exc_info=error)
                delay = min(max(delay * 2, _FIRST_RETRY), _SLOWEST_RETRY)
            else:
                if delay:
                    _log.info("committing again")
                delay = 0.0

    def _step(self) -> None:
        if not self._groups:
            through = self._backlog.gather(timeout=60, linger=self._linger, enough=COMMIT_BYTES)
            if records := self._wal.read(through, COMMIT_BYTES, COMMIT_BATCHES):
                self._groups.append(self._decode(records))
        while self._groups:
            self._store_first_group()

    @staticmethod
    def _decode(records: list[Record]) -> list[_Entry]:
        try:
            batches = iter(decode_all([r.payload for r in records if r.payload]))
            return [_Entry(r.sequence, len(r.payload), next(batches) if r.payload else None) for r in records]
        except NewerBatch:
            raise
        except Exception as error:
            # The log has been read past these records, so carrying on would skip them.
            raise CannotStart(
                f"cannot decode batches {records[0].sequence} to {records[-1].sequence} of the log "
                f"({type(error).__name__}); they are kept: start again"
            ) from error

    def _store_first_group(self) -> None:
        group = self._groups[0]
        position = WalPosition(self._wal.id, group[-1].sequence)
        batches = [entry.batch for entry in group if entry.batch]
        try:
            self._commit(batches, position)
        except Unstorable as refusal:
            if self._halve_first_group():
                return
            self._set_aside(batches[0], str(refusal), position)
        except Unavailable as error:
            # It may be the size that the store cannot take, or something in one batch.
            if self._halve_first_group() or not batches or not self._is_hopeless():
                raise
            self._set_aside(batches[0], f"the store kept failing on this batch: {error}", position)
        self._lone_failures = 0
        self._groups.popleft()
        self._reached_ns = batches[-1].arrived_ns if batches else self._reached_ns
        self._backlog.note_stored(position.sequence, sum(entry.size for entry in group))

    def _halve_first_group(self) -> bool:
        group = self._groups[0]
        if half := len(group) // 2:
            self._groups[0] = group[half:]
            self._groups.appendleft(group[:half])
        return half > 0

    def _is_hopeless(self) -> bool:
        """Whether the first batch has failed for long enough while the store took other writes."""
        failures, self._lone_failures = self._lone_failures + 1, 0
        self._commits.commit([], WalPosition(self._wal.id, self._backlog.stored))
        self._lone_failures = failures
        return failures >= _LONE_FAILURES

    def _commit(self, batches: list[Batch], position: WalPosition | None) -> None:
        started = time.perf_counter()
        duplicates = self._commits.commit(batches, position)
        metrics.COMMIT_SECONDS.observe(time.perf_counter() - started)
        metrics.DUPLICATES.inc(duplicates)
        metrics.STORED.inc(len(batches) - duplicates)
        self._resolver.after_commit(batches)  # Before readers are told that the batches are stored.
        self._on_commit({batch.dataset_key for batch in batches})

    def _set_aside(self, batch: Batch, reason: str, position: WalPosition | None) -> None:
        self._quarantine.keep(batch)  # First, because once the position moves the log may be trimmed.
        self._commits.set_aside(batch, reason, position)
        # The reason may quote a value, so it goes to the tenant and not to the operator's log.
        _log.error("the store refused a batch, which was set aside", extra={"ingest_id": batch.ingest_id})

    def _stored_until(self) -> int:
        """All that arrived here before this time is in the store."""
        return time.time_ns() if self._backlog.stored == self._backlog.logged else self._reached_ns

    def _forget_ingests(self) -> None:
        # A resend that waits in any writer's log, however long, must still find the id of its first copy.
        until_ns = self._commits.all_stored_until(self._wal.id, self._stored_until())
        self._commits.forget_ingests(max(until_ns - self._dedup_window_ns, 0))

    def _replay_set_aside(self) -> None:
        for path in self._quarantine.to_replay():
            batch = self._quarantine.read(path)
            if batch is None:
                _log.error("a set-aside batch is damaged", extra={"file": str(path)})
                self._quarantine.put_back(path)
                continue
            try:
                # If a resend got through since, its ingest id may be forgotten by now.
                if self._ingests.status(batch.dataset_key, batch.ingest_id).status == "quarantined":
                    self._commit([batch], None)
                _log.info("replayed a set-aside batch", extra={"ingest_id": batch.ingest_id})
            except (Unstorable, Unavailable) as refusal:
                self._set_aside(batch, str(refusal), None)  # In an outage this raises, and the request stays.
            path.unlink()
