"""A tenant's data is written under its lock: shared by commits, and held alone by a deletion."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from signaldb_core.errors import Unavailable

may_wait = ContextVar("may_wait", default=True)


class TenantsBusy(Unavailable):
    """Another transaction has these tenants to itself. Nothing was written."""

    def __init__(self, tenants: Collection[int]) -> None:
        super().__init__("the tenant's data is being deleted; try again shortly")
        self.tenants = tenants


@contextmanager
def without_waiting() -> Iterator[None]:
    """In this block, a write that would wait to share a tenant's lock raises `TenantsBusy`."""
    token = may_wait.set(False)
    try:
        yield
    finally:
        may_wait.reset(token)


class TenantLocks:
    """The locks within one process. Postgres has its own."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sharers = Counter[int]()
        self._taken: set[int] = set()

    @contextmanager
    def shared(self, tenants: Collection[int], timeout: float | None = None) -> Iterator[None]:
        with self._changed:
            if not self._changed.wait_for(
                lambda: self._taken.isdisjoint(tenants), timeout if may_wait.get() else 0
            ):
                raise TenantsBusy(self._taken.intersection(tenants))
            self._sharers += Counter(tenants)
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= Counter(tenants)
                self._changed.notify_all()

    @contextmanager
    def alone(self, tenant: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: tenant not in self._taken)
            self._taken.add(tenant)  # At once, so that new sharers cannot keep it waiting.
            self._changed.wait_for(lambda: tenant not in self._sharers)
        try:
            yield
        finally:
            with self._changed:
                self._taken.remove(tenant)
                self._changed.notify_all()
