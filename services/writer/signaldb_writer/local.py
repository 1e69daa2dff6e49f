"""The writer in this process: acknowledges a batch once it is in the log, and stores it soon after."""

import errno
import logging
import shutil
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from signaldb_core.access import DatasetKey
from signaldb_core.errors import CannotStart, Unavailable
from signaldb_core.records.batch import Batch
from signaldb_ingest.codec import EncodedBatch, encode
from signaldb_store import Store
from signaldb_writer import metrics
from signaldb_writer.backlog import Backlog
from signaldb_writer.committer import Committer
from signaldb_writer.jobs.job import Job, LocalJob
from signaldb_writer.jobs.runner import JobRunner
from signaldb_writer.quarantine import Quarantine
from signaldb_writer.settings import WriterSettings
from signaldb_writer.wal.log import Wal, WalFailed

# What may wait in memory for a slow disk.
_MAX_QUEUED_BYTES = 64 << 20
_FREE_SPACE_STEP = 1 << 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Append:
    dataset_key: DatasetKey
    payload: bytes
    durable: Future[None]


class LocalWriter:
    """Implements `signaldb_ingest.Writer`. The caller holds `lock_folder(data_dir)` until it is closed."""

    def __init__(
        self, store: Store, data_dir: Path, settings: WriterSettings, jobs: Sequence[Job | LocalJob] = ()
    ) -> None:
        self._store, self._data_dir, self._settings = store, data_dir, settings
        try:
            self._wal = Wal.open(data_dir / "wal", UUID(store.uuid), store.commits.position)
        except OSError as error:
            raise CannotStart(
                f"cannot open the log in {data_dir} ({error.strerror}): "
                "give --data-dir a folder that this user can write, on a disk with free space"
            ) from None
        except WalFailed as error:
            raise CannotStart(str(error)) from None
        store.commits.open_wal(self.wal_id)
        self.failure: str | None = None  # Once set, nothing is acknowledged until a restart.
        self._backlog = Backlog(
            stored=store.commits.position(self.wal_id),
            logged=self._wal.last_sequence,
            size=self._wal.unread_bytes(),
            limit=settings.max_backlog_bytes,
        )
        self._queue: list[_Append] = []
        self._queued_bytes = 0
        self._closed = False
        self._arrived = threading.Condition()
        self._unchecked_bytes = _FREE_SPACE_STEP
        self._disk_trouble = False
        self._flusher = threading.Thread(target=self._flush, name="signaldb-wal", daemon=True)
        self._flusher.start()
        self._committer = Committer(
            store=store,
            wal=self._wal,
            backlog=self._backlog,
            quarantine=Quarantine(data_dir),
            settings=settings,
            on_commit=lambda dataset_keys: self._jobs.after_commit(dataset_keys),
            on_failure=self._fail,
        )
        self._jobs: JobRunner = JobRunner(store.database, [*self._committer.jobs(), *jobs])
        self._committer.start()

    @property
    def wal_id(self) -> str:
        return self._wal.id

    def submit(self, batch: Batch | EncodedBatch) -> Future[None]:
        return self.submit_encoded(batch.dataset_key, encode(batch))

    def submit_encoded(self, dataset_key: DatasetKey, payload: bytes) -> Future[None]:
        durable: Future[None] = Future()
        durable.set_running_or_notify_cancel()  # A sender that hangs up cannot call the append off.
        with self._arrived:
            if self.failure:
                _refuse(durable, "failed", "the writer's log has failed")
            elif self._closed:
                _refuse(durable, "stopping", "the writer is stopping")
            elif self._queued_bytes >= _MAX_QUEUED_BYTES:
                _refuse(durable, "slow_disk", "the writer's disk is not keeping up")
            elif not self._backlog.reserve(len(payload)):
                _refuse(durable, "backlog_full", "the writer's backlog is full")
            else:
                self._queue.append(_Append(dataset_key, payload, durable))
                self._queued_bytes += len(payload)
                self._arrived.notify()
        return durable

    def wait_until_stored(self, timeout: float, dataset_key: DatasetKey | None = None) -> bool:
        return self._backlog.wait_until_stored(timeout, dataset_key)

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
            left = self._backlog.logged - self._backlog.stored
            _log.warning("batches stay in the log until the next start", extra={"batches": left})
        elif not self._committer.running:
            try:
                self._store.commits.close_wal(self.wal_id)
                self._wal.trim(self._backlog.stored, current_too=True)
            except (Unavailable, OSError, WalFailed) as error:
                _log.warning("all is stored, but the log could not be closed", exc_info=error)
        self._wal.close()
        return drained

    def _flush(self) -> None:
        """Group commit: all that arrives during one fsync shares the next."""
        while self._flush_group():
            pass

    def _flush_group(self) -> bool:
        with self._arrived:
            self._arrived.wait_for(lambda: self._queue or self._closed)
            group, size = self._queue, self._queued_bytes
            self._queue, self._queued_bytes = [], 0
        if group and (refusal := self._append(group, size)):
            self._backlog.release(size)
            for append in group:
                _refuse(append.durable, *refusal)
        else:
            for append in group:
                append.durable.set_result(None)
        return bool(group)

    def _append(self, group: list[_Append], size: int) -> tuple[str, str] | None:
        try:
            self._keep_space_free(size)
            sequence = self._wal.append([append.payload for append in group])
        except OSError as error:
            if not self._disk_trouble:
                _log.error("refusing batches until the disk takes them", exc_info=error)
            self._disk_trouble = True
            return "disk", f"the writer cannot write to its disk ({error.strerror})"
        except Exception as error:
            self._fail(str(error) if isinstance(error, WalFailed) else f"the log has failed: {error!r}")
            return "failed", "the writer's log has failed"
        self._disk_trouble = False
        self._backlog.note_logged(sequence, {append.dataset_key for append in group})
        return None

    def _keep_space_free(self, size: int) -> None:
        # The embedded store shares the disk, and needs room to commit before the log can shrink.
        self._unchecked_bytes += size
        if self._unchecked_bytes >= _FREE_SPACE_STEP:
            if shutil.disk_usage(self._data_dir).free - size < self._settings.min_free_disk_bytes:
                raise OSError(errno.ENOSPC, "it has less free space than writer.min_free_disk_bytes")
            self._unchecked_bytes = 0

    def _fail(self, reason: str) -> None:
        if not self.failure:
            self.failure = reason
            _log.critical(reason)


def _refuse(durable: Future[None], reason: str, message: str) -> None:
    metrics.REFUSED.labels(reason).inc()
    durable.set_exception(Unavailable(f"{message}: send the request again"))
