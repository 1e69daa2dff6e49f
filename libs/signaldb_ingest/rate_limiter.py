"""Holds each tenant to its records a second, within one process."""

import math
import threading
import time
from collections.abc import Callable

from signaldb_core.access import Caller
from signaldb_core.errors import RateLimited


class RateLimiter:
    """A tenant may save up one second's records, and run into debt, so that any one request can pass."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._balances: dict[int, tuple[float, float]] = {}  # By tenant: records, and when.

    def admit(self, caller: Caller, records: int) -> None:
        """Charge the caller's tenant for `records`, or raise `RateLimited` and charge nothing."""
        rate = caller.records_per_second
        if not rate:
            return
        with self._lock:
            now = self._clock()
            balance, then = self._balances.get(caller.dataset_key.tenant, (rate, now))
            balance = min(rate, balance + (now - then) * rate)
            if balance < 1:
                raise RateLimited(
                    f"tenant {caller.tenant_id} is over its limit of {rate:,} records a second",
                    retry_after=math.ceil((1 - balance) / rate),
                )
            self._balances[caller.dataset_key.tenant] = (balance - records, now)
