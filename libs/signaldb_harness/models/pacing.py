"""Calls to a provider that limits their rate: wait as it asks, then try again."""

import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import lru_cache
from time import perf_counter
from typing import Any, TypeVar

from signaldb_harness.execution.steps import CURRENT, Step, waiting
from signaldb_harness.values import Described

_T = TypeVar("_T")

# Their pauses add up to more than a minute, which is what most limits are counted over.
DEFAULT_RETRIES = 8
# A provider that is down or mistyped should be reported soon.
MAX_OUTAGE_RETRIES = 3
FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 60.0
# For one call, in all.
MAX_WAIT_SECONDS = 900.0
# After so many calls in a row have given up, others are tried only once, until one succeeds.
_MAX_GIVEN_UP = 3
_WATCH_SECONDS = 0.2
_RATE_LIMITED = (429, 529)
_OUTAGES = (408, 500, 502, 503, 504)
_DICE = random.Random()  # A task may have seeded the shared one.


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusal:
    """A failure that may pass. A rate limit holds for all callers, and an outage only for this one."""

    is_rate_limit: bool
    retry_after: float = 0.0


def refusal_of(error: BaseException) -> Refusal | None:
    """Reads the errors of the providers' packages, httpx and requests, which all carry the response."""
    response = getattr(error, "response", None)
    status = getattr(response, "status_code", None) or getattr(error, "status_code", None)
    if status is None:
        # By name, so that no provider's package has to be imported. A timeout is one of these by descent.
        lost = isinstance(error, ConnectionError) or type(error).__name__ == "APIConnectionError"
        return Refusal(is_rate_limit=False) if lost else None
    if status not in (*_RATE_LIMITED, *_OUTAGES) or getattr(error, "code", None) == "insufficient_quota":
        return None
    asked = _retry_after(getattr(response, "headers", None) or {})
    return Refusal(is_rate_limit=status in _RATE_LIMITED or asked > 0, retry_after=asked)


def _retry_after(headers: Any) -> float:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        value = str(headers.get(name, ""))
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) * unit
        except (ValueError, OverflowError):
            continue
        if 0 < seconds < math.inf:
            return seconds
    return 0.0


class Pacer:
    """Shared by all who call one model, so that they wait together and do not all come back at once.

    Each refusal for rate halves the number of calls that may be under way, and each success adds one.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._under_way: list[Step | None] = []
        self._allowed = math.inf
        self._not_before = self._last_given_up = 0.0
        self._successes = self._given_up = 0

    def call(self, work: Callable[[], _T], retries: int = DEFAULT_RETRIES) -> _T:
        """Raises what the last try raised. Waiting and refused tries are not the step's time."""
        step, failures, successes = CURRENT.get(), 0, self._successes
        began = not_before = perf_counter()
        deadline, refused = began + MAX_WAIT_SECONDS, None
        while True:
            self._take_turn(step, not_before, deadline, refused)
            began = perf_counter()
            try:
                result = work()
            except BaseException as error:
                with self._changed:
                    if (refusal := refusal_of(error)) is None:
                        self._leave(step)
                        raise
                    # While others get through, the provider is only busy, and this call's turn will come.
                    if refusal.is_rate_limit and successes != self._successes:
                        failures, successes = 0, self._successes
                    not_before, failures = self._back_off(refusal, failures), failures + 1
                    self._leave(step)
                    if not_before > deadline or self._gives_up(refusal, failures, retries):
                        raise
                refused = began
            else:
                with self._changed:
                    self._allowed, self._successes, self._given_up = self._allowed + 1, self._successes + 1, 0
                    self._leave(step)
                return result

    def _take_turn(
        self, step: Step | None, not_before: float, deadline: float, refused: float | None
    ) -> None:
        with self._changed:
            if refused is not None or not self._is_open():
                with waiting(since=refused):
                    while (now := perf_counter()) < not_before or not self._is_open():
                        if step and step.cancelled:
                            raise Described("the call was given up on while it waited")
                        if (opens := max(not_before, self._not_before)) > deadline or now > deadline:
                            raise Described(
                                f"the provider's rate limit would take over {MAX_WAIT_SECONDS:g} s of waiting"
                            )
                        self._changed.wait(
                            min(opens - now, _WATCH_SECONDS) if opens > now else _WATCH_SECONDS
                        )
            self._under_way.append(step)

    def _is_open(self) -> bool:
        if perf_counter() < self._not_before:
            return False
        # A call that was given up on may never return.
        busy = self._under_way
        return len(busy) < self._allowed or sum(not (s and s.cancelled) for s in busy) < self._allowed

    def _leave(self, step: Step | None) -> None:
        self._under_way.remove(step)
        self._changed.notify(2)  # Its own place, and the one that a success adds.

    def _back_off(self, refusal: Refusal, failures: int) -> float:
        """Return when to try again. The jitter keeps apart the processes, which share no pacer."""
        backoff = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures, 30), MAX_BACKOFF_SECONDS)
        pause = max(backoff * _DICE.uniform(0.5, 1), refusal.retry_after * _DICE.uniform(1, 1.2))
        again = perf_counter() + pause
        if refusal.is_rate_limit:
            self._not_before = max(self._not_before, again)
            self._allowed = max(min(self._allowed, len(self._under_way)) // 2, 1)
        return again

    def _gives_up(self, refusal: Refusal, failures: int, retries: int) -> bool:
        now = perf_counter()
        is_down = self._given_up >= _MAX_GIVEN_UP and now - self._last_given_up < MAX_BACKOFF_SECONDS
        if is_down or failures > (retries if refusal.is_rate_limit else min(retries, MAX_OUTAGE_RETRIES)):
            self._given_up, self._last_given_up = self._given_up + 1, now
            return True
        return False


@lru_cache(maxsize=256)
def _pacer(name: tuple[str, ...]) -> Pacer:
    return Pacer()


_MAKING = threading.Lock()


def pacer_for(*name: str) -> Pacer:
    """The same one for the same name, throughout the process."""
    with _MAKING:
        return _pacer(name)
