"""Worker processes that decode exports under load, since one interpreter decodes on only one core."""

import fcntl
import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from signaldb_ingest.codec import EncodedBatch
from signaldb_ingest.pipeline import Export, prepare_export

# A smaller export costs more to pass over than to decode.
MIN_BYTES = 32 << 10
# A server that only ever sees a few exports should not pay for more processes.
START_AFTER_EXPORTS = 16
# With several, a worker's next export is there when it has done one.
EXPORTS_PER_WORKER = 4
IDLE_SECONDS = 60
ANSWER_SECONDS = 4  # Exporters give up after ten.
# Committing takes about a quarter of an export's time, so more workers would only wait for the writer.
MAX_WORKERS = 3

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
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._supervisor = threading.Thread()
        self._executor: ProcessPoolExecutor | None = None
        self._started: Future[int] = Future()
        self._passed_over, self._offered_at = 0, 0.0

    def prepare(self, export: Export) -> EncodedBatch | None:
        """As `prepare_export`, or None if the caller has to do it. It never waits for a free worker."""
        is_worth_it = MIN_BYTES >> (3 if export.encoding else 0) <= len(export.body) <= self._max_bytes
        # Processors may take any time, and could not be told from a stalled worker.
        if export.principal.processors or not is_worth_it or not self._slots.acquire(blocking=False):
            return None
        stopping = self._stopping
        try:
            with self._lock:
                self._offered_at = time.monotonic()
                if self._executor is None or not self._started.done():
                    self._start_if_due()
                    return None
                answer = self._executor.submit(prepare_export, export, self._max_bytes)
            return answer.result(ANSWER_SECONDS)
        except (BrokenExecutor, TimeoutError, OSError):  # A worker died, stalled or could not start.
            stopping.set()
            return None
        finally:
            self._slots.release()

    def close(self) -> None:
        self._stopping.set()
        if self._supervisor.is_alive():
            self._supervisor.join()

    def _start_if_due(self) -> None:
        self._passed_over += 1
        if self._passed_over >= START_AFTER_EXPORTS and not self._supervisor.is_alive():
            self._stopping = threading.Event()
            self._supervisor = threading.Thread(target=self._supervise, name="decode-pool", daemon=True)
            self._supervisor.start()

    def _supervise(self) -> None:
        """One executor's whole life, apart from any request."""
        try:
            with _executor(self._size) as executor:
                self._started, self._executor = executor.submit(int), executor
                while (left := self._offered_at + IDLE_SECONDS - time.monotonic()) > 0:
                    if self._stopping.wait(left):
                        break
                with self._lock:
                    self._executor, self._passed_over = None, 0
        except (OSError, NotImplementedError) as error:
            _log.warning("cannot start the decode pool, so exports are decoded on one core: %s", error)
            self._stopping.wait(IDLE_SECONDS)


@contextmanager
def _executor(workers: int) -> Iterator[ProcessPoolExecutor]:
    """One with wide pipes, that ends at once whatever its workers are doing. Neither has a public way."""
    # Never a fork, which would copy the locks that other threads hold.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker) as executor:
        inside: Any = executor
        inside._call_queue.cancel_join_thread()  # Python before 3.11.5 keeps sending to a dead worker.
        for queue in (inside._call_queue, inside._result_queue):
            # Linux only. With the usual 64 KiB, a worker would wait for this busy process at every export.
            with suppress(AttributeError, OSError):
                fcntl.fcntl(queue._writer, fcntl.F_SETPIPE_SZ, 1 << 20)
        yield executor
        for worker in list(inside._processes.values()):
            worker.kill()
        inside._result_queue._writer.close()  # Or it would wait for the rest of a half-sent answer.


def _start_worker() -> None:
    """Keep Ctrl-C from this worker, and end it with the server even if that is killed."""

    def exit_with_server() -> None:
        if server := multiprocessing.parent_process():
            server.join()
            os._exit(0)

    os.setsid()
    threading.Thread(target=exit_with_server, daemon=True).start()
