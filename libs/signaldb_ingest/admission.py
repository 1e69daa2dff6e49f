"""Bounds what requests take up at once: memory for their bodies, and turns to be decoded."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from signaldb_core.errors import SignalDBError, Unavailable
from signaldb_ingest.codec import EncodedBatch
from signaldb_ingest.decode_pool import DecodePool, worker_count
from signaldb_ingest.otlp.compression import too_large
from signaldb_ingest.pipeline import Export, prepare_export
from signaldb_ingest.turns import Refusal, Turns

TURN_TIMEOUT = 5.0  # Seconds. Exporters give up after ten by default.
# Decoding a body this small takes less time than handing it to a thread.
INLINE_BYTES = 2048
ORDINARY_BODY_BYTES = 4 << 20
MIN_BUDGET_UNIT = 64 << 20


def busy(is_over_share: bool) -> SignalDBError:
    """Never a 429, on which some exporters drop their batch."""
    whose = "this tenant's other" if is_over_share else "other"
    return Unavailable(f"the server is busy with {whose} large requests: send this one again")


class MemoryBudget:
    """Holds six of the largest bodies, and three of one tenant.

    The last two are kept for tenants that hold less than one, so that several busy ones leave room too.
    """

    def __init__(self, largest_body: int, refusal: Refusal = busy) -> None:
        self._unit, self._refusal = largest_body, refusal
        self._used = 0
        self._by_tenant: Counter[int] = Counter()
        self._changed = threading.Condition()

    @contextmanager
    def lease(self, tenant: int) -> Iterator[Callable[[int, float], None]]:
        """Give `hold(size, wait)`. It sets the bytes held, or raises the refusal after waiting."""
        held = 0

        def hold(size: int, wait: float) -> None:
            nonlocal held
            if not (more := size - held):
                return
            with self._changed:
                if more > 0 and not self._changed.wait_for(lambda: self._fits(tenant, more), wait):
                    raise self._refusal(self._by_tenant[tenant] + more > self._unit)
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
        own, used = self._by_tenant[tenant] + more, self._used + more
        if own <= self._unit:
            return used <= 6 * self._unit
        return own <= 3 * self._unit and used <= 4 * self._unit


class _Lane:
    """Decodes exports of up to `max_bytes` on their callers' threads, so many at a time."""

    def __init__(self, at_once: int, max_bytes: int) -> None:
        self._turns = Turns(at_once=at_once, each=1, wait_seconds=TURN_TIMEOUT, refusal=busy)
        self._max_bytes = max_bytes

    def prepare(self, export: Export) -> EncodedBatch | None:
        with self._turns.taken(export.principal.dataset_key.tenant):
            return prepare_export(export, self._max_bytes)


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
