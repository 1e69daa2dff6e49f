"""Limits how often one address may fail to sign in.

A right key or link gets in whatever its address has done, or a stranger behind the same proxy could lock
everyone out. That gives a guesser nothing, since each holds 256 random bits.
"""

import ipaddress
import logging
import time
from collections.abc import Callable

from starlette.requests import Request

from signaldb_core.errors import RateLimited

MAX_FAILURES, WINDOW_SECONDS = 10, 60
_MAX_ADDRESSES = 10_000

_log = logging.getLogger(__name__)


class Failures:
    """One process's count. Use it from the event loop alone."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._counts: dict[str, tuple[float, int]] = {}  # When each address's window began, and its count.

    def add(self, address: str) -> None:
        """Count a failure. Raises `RateLimited` once the address is over the limit."""
        now = self._clock()
        began, count = self._counts.pop(address, (now, 0))
        began, count = (began, count + 1) if now - began < WINDOW_SECONDS else (now, 1)
        self._counts[address] = began, count
        if len(self._counts) > _MAX_ADDRESSES:
            del self._counts[next(iter(self._counts))]
        if count == MAX_FAILURES + 1:
            _log.warning("an address keeps failing to sign in", extra={"address": address})
        if count > MAX_FAILURES:
            raise RateLimited(
                "Too many sign-ins from your address have failed. Wait a minute, and try again.",
                retry_after=began + WINDOW_SECONDS - now,
            )


def address_of(request: Request) -> str:
    """A peer on a private network may be a proxy, which adds its client's address. IPv6 counts by /64."""
    peer = _parsed(request.client.host if request.client else "")
    if peer is None or peer.is_private:
        forwarded = ",".join(request.headers.getlist("x-forwarded-for"))
        peer = _parsed(forwarded.rpartition(",")[2]) or peer
    if isinstance(peer, ipaddress.IPv6Address):
        return str(ipaddress.ip_network((int(peer), 64), strict=False))
    return str(peer)


def _parsed(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        found = ipaddress.ip_address(text.strip())
    except ValueError:
        return None
    return getattr(found, "ipv4_mapped", None) or found
