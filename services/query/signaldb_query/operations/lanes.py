"""The turns that tenants take in a query process, whether they ask by HTTP, MCP or a page."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import anyio

from signaldb_core.access import Principal
from signaldb_core.errors import RateLimited, SignalDBError, Unavailable
from signaldb_ingest.turns import RequestTurn, Turns

_T = TypeVar("_T")

# Proxies commonly give up after a minute.
WAIT_SECONDS = 30.0
_RETRY_SECONDS = 2
# Stands for the tenant of whoever acts for none: the admin key, and a browser that is signing in.
NO_TENANT = -1

# The turn that this thread's request holds.
_held: ContextVar[tuple[Turns, RequestTurn] | None] = ContextVar("held", default=None)


def tenant_of(principal: Principal | None) -> int:
    return principal.dataset_key.tenant if principal else NO_TENANT


def refusal(what: str, is_over_share: bool) -> SignalDBError:
    if is_over_share:
        return RateLimited(
            f"this tenant has too many {what} under way: send this one again shortly",
            retry_after=_RETRY_SECONDS,
        )
    return Unavailable(f"the server is busy with other {what}: send this one again shortly")


class Lanes:
    """Every operation starts through `run`. Work that is slow by its nature moves to a lane of its own."""

    def __init__(self) -> None:
        def lane(what: str, **limits: Any) -> Turns:
            return Turns(refusal=partial(refusal, what), **{"wait_seconds": WAIT_SECONDS, **limits})

        # One interpreter runs them all, so more at once would only take more memory and slow each down.
        self.requests = lane("requests", at_once=8, each=2, flood=4)
        # These wait for the database, for up to a minute.
        self.queries = lane("queries", at_once=6, each=3)
        # Parsed JSON takes many times its size in memory.
        self.files = lane("uploads", at_once=2, each=1)
        # Held for as long as a download lasts, while each of its pieces takes a turn as a request.
        self.downloads = lane("downloads", at_once=16, each=4, wait_seconds=WAIT_SECONDS / 6)
        # These wait for a model's provider, for up to a minute.
        self.live_checks = lane("live checks", at_once=4, each=2, wait_seconds=WAIT_SECONDS / 6)
        # The turns bound the threads. Those of the framework stay free for checking keys.
        self._threads = anyio.CapacityLimiter(math.inf)

    async def run(
        self, principal: Principal | None, kind: str, work: Callable[[], _T], *, patient: bool = False
    ) -> _T:
        """Do `work` on a thread, in the tenant's turn. `kind` names the route, tool or page."""
        async with self.requests.awaited(tenant_of(principal), kind, patient=patient) as turn:
            token = _held.set((self.requests, turn))
            try:
                return await anyio.to_thread.run_sync(work, limiter=self._threads)
            finally:
                _held.reset(token)


def standing_aside() -> AbstractContextManager[None]:
    """Give up this request's turn while it only waits, as for the writer. Hold no lock meanwhile."""
    held = _held.get()
    return held[0].aside(held[1]) if held else nullcontext()


@contextmanager
def moved_to(lane: Turns, principal: Principal) -> Iterator[None]:
    """Swap this request's turn for one in another lane, which may refuse it."""
    with standing_aside(), lane.taken(tenant_of(principal)):
        yield
