"""Bounds what requests take up at once: memory for their bodies, and turns to be decoded."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from signaldb_core.errors import Unavailable
from signaldb_ingest.codec import EncodedBatch
from signaldb_ingest.decode_pool import DecodePool, worker_count
from signaldb_ingest.otlp.compression import too_large
from signaldb_ingest.pipeline import Export, prepare_export

TURN_TIMEOUT = 5.0  # Seconds. Exporters give up after ten by default.
# Decoding a body this small takes less time than handing it to a thread.
INLINE_BYTES = 2048
ORDINARY_BODY_BYTES = 4 << 20
MIN_BUDGET_UNIT = 64 << 20


def _busy() -> Unavailable:
    return Unavailable("the server is busy with other large requests: send this one again")


class MemoryBudget:
    """Holds four of the largest bodies. One tenant may fill three quarters, so others are still served."""

    def __init__(self, largest_body: int) -> None:
        self._size, self._share = 4 * largest_body, 3 * largest_body
        self._used = 0
        self._by_tenant: Counter[int] = Counter()
        self._changed = threading.Condition()

    @contextmanager
    def lease(self, tenant: int) -> Iterator[Callable[[int, float], None]]:
        """Give `hold(size, wait)`. It sets the bytes held, or raises `Unavailable` after waiting."""
        held = 0

        def hold(size: int, wait: float) -> None:
            nonlocal held
            more = size - held
            with self._changed:
                if more > 0 and not self._changed.wait_for(lambda: self._fits(tenant, more), wait):
                    raise _busy()
                self._used += more
                self._by_tenant[tenant] += more
                held = size
                if more < 0:
                    self._changed.notify_all()

        try:
            yield hold
        finally:
            hold(0, 0)

    def _fits(self, tenant: int, more: int) -> bool:
        return self._used + more <= self._size and self._by_tenant[tenant] + more <= self._share


class _Lane:
    """Decodes exports of up to `max_bytes` on their callers' threads, so many at a time."""

    def __init__(self, at_once: int, max_bytes: int) -> None:
        self._turns, self._max_bytes = threading.Semaphore(at_once), max_bytes

    def prepare(self, export: Export) -> EncodedBatch | None:
        if not self._turns.acquire(timeout=TURN_TIMEOUT):
            raise _busy()
        try:
            return prepare_export(export, self._max_bytes)
        finally:
            self._turns.release()


class Admission:
    """Decides where and when each export goes through the pipeline, so that no kind holds up another."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes, ordinary_bytes = max_bytes, min(ORDINARY_BODY_BYTES, max_bytes)
        self.memory = MemoryBudget(max(max_bytes, MIN_BUDGET_UNIT))
        self.pool = DecodePool(worker_count(), ordinary_bytes)
        # Two decodes at once only fight over the interpreter. But processors may take any time.
        self._ordinary, self._processed = _Lane(1, ordinary_bytes), _Lane(2, ordinary_bytes)
        self._large = _Lane(1, max_bytes)

    def prepare(self, export: Export) -> EncodedBatch:
        """In the first lane that takes it. Raises `Unavailable` if its turn does not come in time."""
        if is_inline(export) and (batch := prepare_export(export, self.max_bytes)):
            return batch
        for lane in (
            self.pool,
            self._processed if export.principal.processors else self._ordinary,
            self._large,
        ):
            if batch := lane.prepare(export):
                return batch
        raise too_large(self.max_bytes)


def is_inline(export: Export) -> bool:
    """Whether it is so quick that it waits for no turn, and may be decoded on an event loop."""
    return len(export.body) <= INLINE_BYTES and not (export.encoding or export.principal.processors)
