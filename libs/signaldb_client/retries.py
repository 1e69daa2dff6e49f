"""When a failed request is sent again, and after how long."""

import random
from time import monotonic

MAX_ATTEMPTS = 4
# With three waits at most, this also holds their sum to 30 seconds.
MAX_WAIT_SECONDS = 10.0
# A tenant over its share is told when to come back, and nothing is wrong. So that is heeded for longer.
THROTTLED_SECONDS, THROTTLED_ATTEMPTS = 600.0, 300
REPEATABLE_METHODS = frozenset({"GET", "HEAD", "PUT", "DELETE"})

_FIRST_BACKOFF_SECONDS = 0.25
# After these, as after a lost connection, the request may or may not have taken effect.
_OUTCOME_UNKNOWN = frozenset({None, 502, 503, 504})


class Retries:
    """Counts one request's failures. `repeatable` says that it is safe to send twice."""

    def __init__(self, *, repeatable: bool) -> None:
        self._repeatable, self._started = repeatable, monotonic()
        self._failed = self._throttled = 0

    def wait_after(self, status: int | None, retry_after: float | None) -> float | None:
        """Return the seconds to wait, or None to give up. `status` is None when no answer came."""
        if retry_after is not None and retry_after > MAX_WAIT_SECONDS:
            return None
        if status == 429 and retry_after is not None:
            self._throttled += 1
            is_late = monotonic() - self._started + retry_after > THROTTLED_SECONDS
            return None if is_late or self._throttled >= THROTTLED_ATTEMPTS else retry_after
        self._failed += 1
        may_repeat = status == 429 or (self._repeatable and status in _OUTCOME_UNKNOWN)
        if self._failed >= MAX_ATTEMPTS or not may_repeat:
            return None
        if retry_after is None:
            return random.uniform(0, _FIRST_BACKOFF_SECONDS * 2 ** (self._failed - 1))
        return retry_after
