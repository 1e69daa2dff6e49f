"""Worker processes that decode exports under load, since one interpreter decodes on only one core."""

import logging
import os
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from signaldb_ingest.codec import EncodedBatch
from signaldb_ingest.decode_worker import DecodeWorker, WorkerLost
from signaldb_ingest.pipeline import Export

# A smaller export costs more to pass over than to decode.
MIN_BYTES = 32 << 10
# A worker takes as long to start as a hundred exports take to decode, so a short burst only loses by it.
START_AFTER_EXPORTS = 32
# With several, a worker's next export is there when it has done one.
EXPORTS_PER_WORKER = 4
IDLE_SECONDS = 60
ANSWER_SECONDS = 4  # Exporters give up after ten.
# Committing takes about a quarter of an export's time, so more workers would only wait for the writer.
MAX_WORKERS = 3
_CHECK_SECONDS = 0.1

_log = logging.getLogger("signaldb.acceptor")


def worker_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """One for each core but the server's own. In a container, also at most one for each GiB of memory."""

    def limit(*files: str) -> list[int]:
        with suppress(OSError, ValueError):  # No such file, or it says `max`.
            return [int(word) for name in files for word in (cgroup / name).read_text().split()]
        return []

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if (cpu := limit("cpu.max") or limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")) and cpu[0] > 0:
        cores = min(cores, -(-cpu[0] // cpu[1]))
    memory = limit("memory.max") or limit("memory/memory.limit_in_bytes")
    return min(cores - 1, MAX_WORKERS, *(size >> 30 for size in memory))


class DecodePool:
    """Starts under load, and ends when idle. Its workers keep nothing, so losing one loses no export."""

    def __init__(self, workers: int, max_bytes: int) -> None:
        self._size, self._max_bytes = workers, max_bytes
        self._slots = threading.Semaphore(workers * EXPORTS_PER_WORKER)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._supervisor = threading.Thread()
        self._ready: list[DecodeWorker] = []
        self._passed_over, self._offered_at = 0, 0.0

    def prepare(self, export: Export) -> EncodedBatch | None:
        """As `prepare_export`, or None if the caller has to do it. It never waits for a free worker."""
        is_worth_it = MIN_BYTES >> (3 if export.encoding else 0) <= len(export.body) <= self._max_bytes
        # Processors may take any time, and could not be told from a stalled worker.
        if export.principal.processors or not is_worth_it or not self._slots.acquire(blocking=False):
            return None
        try:
            with self._lock:
                self._offered_at = time.monotonic()
                if not self._ready:
                    self._start_if_due()
                    return None
                worker = min(self._ready, key=lambda each: each.load)
            return worker.prepare(export)
        except WorkerLost:
            return None
        finally:
            self._slots.release()

    def close(self) -> None:
        self._closing.set()
        if self._supervisor.is_alive():
            self._supervisor.join()

    def _start_if_due(self) -> None:
        self._passed_over += 1
        if self._passed_over >= START_AFTER_EXPORTS and not self._supervisor.is_alive():
            self._supervisor = threading.Thread(target=self._supervise, name="decode-pool", daemon=True)
            self._supervisor.start()

    def _supervise(self) -> None:
        """The workers' whole life, apart from any request. If one fails they all end, to start anew."""
        try:
            with ExitStack() as stack:
                stack.callback(self._forget_workers)
                for _ in range(self._size):
                    stack.callback((worker := DecodeWorker(self._max_bytes)).end)
                    while not worker.has_started(_CHECK_SECONDS):
                        if not self._is_wanted():
                            return
                    with self._lock:
                        self._ready = [*self._ready, worker]
                while self._is_wanted():
                    self._closing.wait(_CHECK_SECONDS)
        except (OSError, WorkerLost) as error:
            _log.warning("cannot start the decode pool, so exports are decoded on one core: %r", error)
            self._closing.wait(IDLE_SECONDS)

    def _is_wanted(self) -> bool:
        is_idle = time.monotonic() > self._offered_at + IDLE_SECONDS
        is_sound = all(worker.is_sound(ANSWER_SECONDS) for worker in self._ready)
        return is_sound and not is_idle and not self._closing.is_set()

    def _forget_workers(self) -> None:
        with self._lock:
            self._ready, self._passed_over = [], 0
