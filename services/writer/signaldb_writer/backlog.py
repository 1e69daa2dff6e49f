"""What has been accepted and is not stored yet. The one state that a writer's threads share."""

import threading

from signaldb_core.access import DatasetKey
from signaldb_writer import metrics


class Backlog:
    """`stored <= logged`, both being sequences of the log. Only one thread moves each."""

    def __init__(self, *, stored: int, logged: int, size: int, limit: int) -> None:
        self.stored, self.logged = stored, logged
        self._size, self._limit = size, limit
        self._replayed = logged  # Whose these batches are is not known until they are read.
        self._newest: dict[DatasetKey, int] = {}
        self._wanted = 0
        self._closing = False
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._progress = threading.Condition(self._lock)
        self._enough = limit
        metrics.BACKLOG_LIMIT.set(limit)
        metrics.BACKLOG_BYTES.set_function(lambda: self._size)
        metrics.BACKLOG_BATCHES.set_function(lambda: self.logged - self.stored)

    def reserve(self, size: int) -> bool:
        with self._lock:
            # An empty backlog takes any batch, so that none is refused for ever.
            if self._size and self._size + size > self._limit:
                return False
            self._size += size
            return True

    def release(self, size: int) -> None:
        with self._lock:
            self._size -= size

    def note_logged(self, sequence: int, places: set[DatasetKey]) -> None:
        with self._lock:
            if self.logged == self.stored or self._size >= self._enough:
                self._work.notify()
            self.logged = sequence
            self._newest.update(dict.fromkeys(places, sequence))

    def note_stored(self, sequence: int, size: int) -> None:
        with self._lock:
            self.stored = sequence
            self._size -= size
            self._newest = {
                dataset_key: last for dataset_key, last in self._newest.items() if last > sequence
            }
            self._progress.notify_all()

    def wait_until_stored(self, timeout: float, dataset_key: DatasetKey | None) -> bool:
        with self._lock:
            target = self.logged if dataset_key is None else self._newest.get(dataset_key, self._replayed)
            if target > max(self._wanted, self.stored):
                self._wanted = target
                self._work.notify()
            return self._progress.wait_for(lambda: self.stored >= target, timeout)

    def gather(self, *, timeout: float, linger: float, enough: int) -> int:
        """Wait until a commit is worth its cost, and return the sequence to commit through."""
        with self._lock:
            self._enough = min(enough, self._limit // 2)
            if self._work.wait_for(lambda: self.logged > self.stored or self._closing, timeout):
                self._work.wait_for(
                    lambda: self._wanted > self.stored or self._size >= self._enough or self._closing, linger
                )
            return self.logged

    def close(self) -> None:
        with self._lock:
            self._closing = True
            self._work.notify()
