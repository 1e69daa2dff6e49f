"""Recognises the admin key. It is the one secret that a person chooses, so it may be possible to guess."""

import hmac
import logging
import time
from collections.abc import Callable

from signaldb_core.errors import RateLimited
from signaldb_store.accounts.grants import hash_key, is_issued_key

# A key of this length is taken to be random. It has no limit, so no stranger can lock its holder out.
LONG_KEY_CHARACTERS = 32
MAX_GUESSES, WINDOW_SECONDS = 10, 60

_log = logging.getLogger(__name__)


class AdminKeyCheck:
    """Limits the guesses at a short admin key in one process. Use it from the event loop alone.

    Guesses count together from all addresses, which a guesser can vary. A wrong key counts once, however
    often a client repeats it. Keys that the server issued are no guesses, and are never held up.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, 0.0
        self._wrong: set[str] = set()

    def matches(self, given: str, admin_key: str) -> bool:
        """Over the limit it raises `RateLimited`, for the right key too: else a guesser could go on."""
        is_right = hmac.compare_digest(given.encode(), admin_key.encode())
        if len(admin_key) >= LONG_KEY_CHARACTERS or is_issued_key(given):
            return is_right
        now = self._clock()
        if not self._wrong or now - self._began >= WINDOW_SECONDS:
            self._began, self._wrong = now, set()
        if len(self._wrong) >= MAX_GUESSES:
            raise RateLimited(
                "too many wrong keys were tried on this server: check yours, and try again in a minute",
                retry_after=self._began + WINDOW_SECONDS - now,
            )
        if not is_right:
            self._wrong.add(hash_key(given))
            if len(self._wrong) == MAX_GUESSES:
                _log.warning(
                    "someone may be guessing the admin key, so it is refused for up to a minute:"
                    f" set a random one of {LONG_KEY_CHARACTERS} characters or more"
                )
        return is_right
