"""Holds each tenant to its records a second, within one process."""

import math
import threading
import time
from collections.abc import Callable

from signaldb_core.access import Principal
from signaldb_core.errors import RateLimited


class RateLimiter:
    """A tenant may save up one second's records, and run into debt, so that any one request can pass."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._balances: dict[int, tuple[float, float]] = {}  # By tenant: records, and when.

    def admit(self, principal: Principal, records: int) -> None:
        """Charge the principal's tenant for `records`, or raise `RateLimited` and charge nothing."""
        rate = principal.records_per_second
        if not rate:
            return
        with self._lock:
            now = self._clock()
            balance, then = self._balances.get(principal.dataset_key.tenant, (rate, now))
            balance = min(rate, balance + (now - then) * rate)
            if balance < 1:
                raise RateLimited(
                    f"tenant {principal.tenant_id} is over its limit of {rate:,} records a second",
                    retry_after=math.ceil((1 - balance) / rate),
                )
            self._balances[principal.dataset_key.tenant] = (balance - records, now)
