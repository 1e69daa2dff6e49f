"""When a failed request is sent again, and after how long."""

import random

MAX_ATTEMPTS = 4
# With three waits at most, this also holds their sum to 30 seconds.
MAX_WAIT_SECONDS = 10.0
REPEATABLE_METHODS = frozenset({"GET", "HEAD", "PUT", "DELETE"})

_FIRST_BACKOFF_SECONDS = 0.25
# After these, as after a lost connection, the request may or may not have taken effect.
_OUTCOME_UNKNOWN = frozenset({None, 502, 503, 504})


def wait_before_retry(
    attempts: int, status: int | None, retry_after: float | None, *, repeatable: bool
) -> float | None:
    """Return the seconds to wait, or None to give up. `status` is None when no answer came."""
    if attempts >= MAX_ATTEMPTS or not (status == 429 or (repeatable and status in _OUTCOME_UNKNOWN)):
        return None
    if retry_after is None:
        return random.uniform(0, _FIRST_BACKOFF_SECONDS * 2 ** (attempts - 1))
    return retry_after if retry_after <= MAX_WAIT_SECONDS else None
