"""Shares a scarce thing among tenants, so that one with much to do delays only itself."""

import asyncio
import math
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from signaldb_core.errors import SignalDBError

# Makes the error for a request that gets no turn. It is told whether the tenant's own requests are why.
Refusal = Callable[[bool], SignalDBError]


@dataclass(eq=False, slots=True)
class RequestTurn:
    """One request's place, from when it asks until it ends."""

    tenant: int
    kind: str
    # Done while the request has its turn. None while it stands aside, and once it has ended.
    granted: Future[None] | None = None
    has_ended: bool = False


@dataclass(slots=True)
class _Tenant:
    served_at: float
    running: Counter[str] = field(default_factory=Counter)  # By kind.
    open: Counter[str] = field(default_factory=Counter)  # Waiting, running or standing aside.
    waiting: dict[str, deque[RequestTurn]] = field(default_factory=dict)  # The first kind is served next.


class Turns:
    """At most `at_once` requests run, and at most `each` of one tenant. Threads and coroutines may share it.

    A free turn goes to the tenant that has the fewest, and then to the one that was served longest ago.
    Half of the turns are kept for tenants that have none. A tenant's own requests take turns by their
    `kind`, so that its sixty gates do not hold up its pages. A kind of which it has more than `flood` open
    runs one at a time.

    A request is refused after waiting `wait_seconds`, or at once if its tenant already has `max_open` of
    that kind, or twice as many in all.
    """

    def __init__(
        self,
        *,
        at_once: int,
        each: int,
        wait_seconds: float,
        refusal: Refusal,
        max_open: int = 64,
        flood: float = math.inf,
    ) -> None:
        self.at_once, self.each, self.wait_seconds, self.max_open = at_once, each, wait_seconds, max_open
        self._refusal, self._flood = refusal, flood
        self._lock = threading.Lock()
        self._tenants: dict[int, _Tenant] = {}
        self._running = self._served = 0

    @contextmanager
    def taken(self, tenant: int, kind: str = "") -> Iterator[RequestTurn]:
        """Hold a turn, blocking this thread until it comes."""
        turn, granted = self._open(tenant, kind)
        try:
            try:
                granted.result(self.wait_seconds)
            except TimeoutError:
                raise self._late(turn) from None
            yield turn
        finally:
            self._end(turn)

    @asynccontextmanager
    async def awaited(
        self, tenant: int, kind: str = "", *, patient: bool = False
    ) -> AsyncIterator[RequestTurn]:
        """As `taken`, without a thread. `patient` is for work that has begun, and is never refused."""
        turn, granted = self._open(tenant, kind, patient)
        try:
            if not granted.done():
                try:
                    async with asyncio.timeout(None if patient else self.wait_seconds):
                        await asyncio.wrap_future(granted)
                except TimeoutError:
                    raise self._late(turn) from None
            yield turn
        finally:
            self._end(turn)

    @contextmanager
    def aside(self, turn: RequestTurn) -> Iterator[None]:
        """Let others run while this request only waits. It then goes on ahead of those not yet begun."""
        with self._lock:
            was_running = self._leave(turn)
        try:
            yield
        finally:
            with self._lock:
                granted = self._queue(turn, ahead=True) if was_running and not turn.has_ended else None
            if granted:
                granted.result()

    def _open(self, tenant: int, kind: str, patient: bool = False) -> tuple[RequestTurn, Future[None]]:
        with self._lock:
            # A newcomer goes behind those that wait, but ahead of the one that was served last.
            own = self._tenants.get(tenant) or _Tenant(served_at=self._served - 0.5)
            if not patient and (own.open[kind] >= self.max_open or own.open.total() >= 2 * self.max_open):
                raise self._refusal(True)
            self._tenants[tenant] = own
            own.open[kind] += 1
            turn = RequestTurn(tenant, kind)
            return turn, self._queue(turn)

    def _late(self, turn: RequestTurn) -> SignalDBError:
        with self._lock:
            return self._refusal(self._tenants[turn.tenant].open.total() > 1)

    def _end(self, turn: RequestTurn) -> None:
        with self._lock:
            self._leave(turn)
            turn.has_ended = True
            own = self._tenants[turn.tenant]
            own.open[turn.kind] -= 1
            if not own.open.total():
                del self._tenants[turn.tenant]
            elif own.open[turn.kind] == self._flood:
                self._grant()

    def _queue(self, turn: RequestTurn, *, ahead: bool = False) -> Future[None]:
        granted = turn.granted = Future[None]()
        granted.set_running_or_notify_cancel()  # So that a cancelled coroutine cannot change it.
        own = self._tenants[turn.tenant]
        line = own.waiting.setdefault(turn.kind, deque())
        if ahead:
            line.appendleft(turn)
            own.waiting = {turn.kind: line} | own.waiting
        else:
            line.append(turn)
        self._grant()
        return granted

    def _leave(self, turn: RequestTurn) -> bool:
        """Give up the turn or the place in line. False if the request had neither."""
        granted, turn.granted = turn.granted, None
        if granted is None:
            return False
        own = self._tenants[turn.tenant]
        if granted.done():
            own.running[turn.kind] -= 1
            self._running -= 1
            self._grant()
        else:
            own.waiting[turn.kind].remove(turn)
            if not own.waiting[turn.kind]:
                del own.waiting[turn.kind]
            granted.set_result(None)  # Or a thread whose request was cancelled would wait for ever.
        return True

    def _grant(self) -> None:
        while self._running < self.at_once:
            most = self.each if 2 * self._running < self.at_once else 1
            ready = [
                (own, kind)
                for own in self._tenants.values()
                if own.waiting and own.running.total() < most
                for kind in own.waiting
                if not own.running[kind] or own.open[kind] <= self._flood
            ]
            if not ready:
                return
            own, kind = min(ready, key=lambda each: (each[0].running.total(), each[0].served_at))
            line = own.waiting.pop(kind)
            turn = line.popleft()
            if line:
                own.waiting[kind] = line
            self._served += 1
            self._running += 1
            own.running[kind] += 1
            own.served_at = self._served
            assert turn.granted
            turn.granted.set_result(None)
