"""The writer in this process: acknowledges a batch once it is in the log, and stores it soon after."""

import errno
import logging
import shutil
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from signaldb_core.access import DatasetKey
from signaldb_core.errors import CannotStart, Unavailable
from signaldb_ingest.codec import EncodedBatch
from signaldb_ingest.pipeline import for_writer
from signaldb_store import Store
from signaldb_writer import metrics
from signaldb_writer.backlog import Backlog, Logged, OverShare
from signaldb_writer.committer import Committer
from signaldb_writer.jobs.job import Job, LocalJob
from signaldb_writer.jobs.log_upkeep import LogUpkeep
from signaldb_writer.jobs.resolver import Resolver
from signaldb_writer.jobs.runner import JobRunner
from signaldb_writer.quarantine import Quarantine
from signaldb_writer.settings import WriterSettings
from signaldb_writer.wal.log import Wal, WalFailed

# What may wait in memory for a slow disk. Tenants with little there may add as much again.
_MAX_QUEUED_BYTES = 64 << 20
_FREE_SPACE_STEP = 1 << 20
_CHECK_SECONDS = 0.5
# An OpenTelemetry exporter gives up after 10 seconds, so a second writer must get its turn well before.
SUBMIT_SECONDS = 4

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Append:
    dataset_key: DatasetKey
    payload: bytes
    durable: Future[None]


class LocalWriter:
    """Implements ingest's `Writer`. The caller holds `lock_folder(data_dir)` until it is closed."""

    def __init__(
        self, store: Store, data_dir: Path, settings: WriterSettings, jobs: Sequence[Job | LocalJob] = ()
    ) -> None:
        self._store, self._data_dir, self._settings = store, data_dir, settings
        commits = store.commits
        try:
            self._wal = Wal.open(data_dir / "wal", UUID(store.uuid), lambda id: commits.position(id).sequence)
            position = commits.position(self.wal_id)
            if (missing := position.furthest - self._wal.last_sequence) > 0:
                # An old copy of the log. Numbers that the store has seen must not be given out again.
                self._wal.append([b""] * missing)
        except OSError as error:
            raise CannotStart(
                f"cannot open the log in {data_dir} ({error.strerror}): "
                "give --data-dir a folder that this user can write, on a disk with free space"
            ) from None
        except WalFailed as error:
            raise CannotStart(str(error)) from None
        commits.open_wal(self.wal_id)
        self.failure: str | None = None  # Once set, nothing is acknowledged until a restart.
        self._backlog = Backlog(position, logged=self._wal.last_sequence, limit=settings.max_backlog_bytes)
        self._queue: list[_Append] = []
        self._queued = Counter[int]()  # Its bytes, by tenant.
        self._queued_bytes = 0
        self._closed = False
        self._arrived = threading.Condition()
        self._unchecked_bytes = _FREE_SPACE_STEP
        self._disk_trouble: str | None = None
        quarantine, resolver = Quarantine(data_dir), Resolver(store)
        metrics.QUARANTINED.set_function(lambda: len(quarantine.paths()))
        self._upkeep = LogUpkeep(store, self._wal, self._backlog, data_dir, settings)
        self._committer = Committer(
            store=store,
            wal=self._wal,
            backlog=self._backlog,
            quarantine=quarantine,
            resolver=resolver,
            linger=settings.commit_interval.total_seconds(),
            on_commit=lambda dataset_keys: self._jobs.after_commit(dataset_keys),
            on_failure=self._fail,
        )
        own_jobs = [
            *self._upkeep.jobs(),
            resolver.job(self.wal_id, self._backlog.stored_until_ns),
            LocalJob("replay_set_aside", 1, lambda: self._replay_set_aside(quarantine)),
        ]
        self._flusher = threading.Thread(target=self._flush, name="signaldb-wal", daemon=True)
        self._flusher.start()
        self._jobs: JobRunner = JobRunner(store.database, [*own_jobs, *jobs])
        self._committer.start()

    @property
    def wal_id(self) -> str:
        return self._wal.id

    def submit(self, batch: EncodedBatch) -> Future[None]:
        return self.submit_encoded(batch.dataset_key, batch.payload)

    def submit_to_all(self, batch: EncodedBatch) -> None:
        wait([self.submit(batch)], SUBMIT_SECONDS)

    def submit_encoded(self, dataset_key: DatasetKey, payload: bytes) -> Future[None]:
        durable: Future[None] = Future()
        durable.set_running_or_notify_cancel()  # A sender that hangs up cannot call the append off.
        tenant, size = dataset_key.tenant, len(payload)
        with self._arrived:
            if self.failure:
                _refuse(durable, "failed", "the writer's log has failed")
            elif self._closed:
                _refuse(durable, "stopping", "the writer is stopping")
            elif self._queued_bytes >= 2 * _MAX_QUEUED_BYTES:
                _refuse(durable, "slow_disk", "the writer's disk is not keeping up")
            elif self._queued_bytes >= _MAX_QUEUED_BYTES and self._queued[tenant] >= _MAX_QUEUED_BYTES // 16:
                _refuse(durable, "slow_disk", "the writer's disk is not keeping up", OverShare)
            else:
                try:
                    self._backlog.reserve(tenant, size)
                except Unavailable as error:
                    reason = "over_share" if isinstance(error, OverShare) else "backlog_full"
                    _refuse(durable, reason, str(error), type(error))
                else:
                    self._queue.append(_Append(dataset_key, payload, durable))
                    self._queued[tenant] += size
                    self._queued_bytes += size
                    self._arrived.notify()
        return durable

    def wait_until_stored(self, timeout: float, dataset_key: DatasetKey | None = None) -> bool:
        deadline = time.monotonic() + timeout
        try:
            if not self._upkeep.check_store(max(timeout, _CHECK_SECONDS)):
                return False
        except Unavailable:
            self._backlog.doubt()  # It may be failing over.
        return self._backlog.wait_until_stored(max(deadline - time.monotonic(), 0), dataset_key)

    def trouble(self, dataset_key: DatasetKey | None = None) -> str | None:
        return self._committer.troubles.text(dataset_key.tenant if dataset_key else None)

    @property
    def refusal(self) -> str | None:
        """Why no tenant's batches are being taken, if none are."""
        if self._disk_trouble and not self._has_space():
            return self._disk_trouble
        return "the writer's backlog is full" if self._backlog.is_nearly_full and self.trouble() else None

    def close(self, timeout: float) -> bool:
        """Take no more, and say whether all was stored in time. The rest is replayed at the next start."""
        with self._arrived:
            self._closed = True
            self._arrived.notify()
        self._flusher.join()
        drained = self.wait_until_stored(timeout if self._committer.running else 0)
        self._committer.stop()
        self._jobs.stop()
        if not drained:
            _log.warning(
                "batches stay in the log until the next start", extra={"batches": self._backlog.batches}
            )
        elif not self._committer.running:
            try:
                self._store.commits.close_wal(self.wal_id)
                if not self._upkeep.keep_seconds:
                    self._wal.close_segment()
                    self._wal.trim(self._backlog.position.sequence)
            except (Unavailable, OSError, WalFailed) as error:
                _log.warning("all is stored, but the log could not be closed", exc_info=error)
        self._wal.close()
        return drained

    def _replay_set_aside(self, quarantine: Quarantine) -> None:
        """They go through the log again, which keeps them for a failover like any other batch."""
        for path in quarantine.to_replay():
            batch = quarantine.read(path)
            if batch is None:
                _log.error("a set-aside batch is damaged", extra={"file": str(path)})
                quarantine.put_back(path)
                continue
            # If a resend got through since, its ingest id may be forgotten by now.
            if self._store.ingests.status(batch.dataset_key, batch.ingest_id).status == "quarantined":
                self.submit(for_writer(batch)).result()
            path.unlink()
            _log.info("trying a set-aside batch again", extra={"ingest_id": batch.ingest_id})

    def _flush(self) -> None:
        """Group commit: all that arrives during one fsync shares the next."""
        while self._flush_group():
            pass

    def _flush_group(self) -> bool:
        with self._arrived:
            self._arrived.wait_for(lambda: self._queue or self._closed)
            group, size = self._queue, self._queued_bytes
            self._queue, self._queued, self._queued_bytes = [], Counter(), 0
        if group and (refusal := self._append(group, size)):
            for append in group:
                self._backlog.release(append.dataset_key.tenant, len(append.payload))
                _refuse(append.durable, *refusal)
        else:
            for append in group:
                append.durable.set_result(None)
        return bool(group)

    def _append(self, group: list[_Append], size: int) -> tuple[str, str] | None:
        try:
            self._keep_space_free(size)
            locations = self._wal.append([append.payload for append in group])
        except OSError as error:
            if not self._disk_trouble:
                _log.error("refusing batches until the disk takes them", exc_info=error)
            self._disk_trouble = f"the writer cannot write to its disk ({error.strerror})"
            return "disk", self._disk_trouble
        except Exception as error:
            self._fail(str(error) if isinstance(error, WalFailed) else f"the log has failed: {error!r}")
            return "failed", "the writer's log has failed"
        self._disk_trouble, now_ns = None, time.time_ns()
        self._backlog.note_logged(
            Logged(append.dataset_key, location, now_ns)
            for append, location in zip(group, locations, strict=True)
        )
        return None

    def _keep_space_free(self, size: int) -> None:
        # The embedded store shares the disk, and needs room to commit before the log can shrink.
        self._unchecked_bytes += size
        if self._unchecked_bytes >= _FREE_SPACE_STEP:
            if not self._has_space(size):
                raise OSError(errno.ENOSPC, "it has less free space than writer.min_free_disk_bytes")
            self._unchecked_bytes = 0

    def _has_space(self, size: int = _FREE_SPACE_STEP) -> bool:
        return shutil.disk_usage(self._data_dir).free - size >= self._settings.min_free_disk_bytes

    def _fail(self, reason: str) -> None:
        if not self.failure:
            self.failure = reason
            _log.critical(reason)


def _refuse(durable: Future[None], reason: str, message: str, kind: type[Unavailable] = Unavailable) -> None:
    metrics.REFUSED.labels(reason).inc()
    durable.set_exception(kind(f"{message}: send the request again"))
