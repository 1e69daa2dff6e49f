"""Bounds the memory that request bodies take up at once."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from signaldb_core.errors import Unavailable


def busy() -> Unavailable:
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
                    raise busy()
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
