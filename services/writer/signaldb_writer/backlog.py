"""What has been accepted and is not stored yet, in a queue for each tenant, and whose turn it is."""

import math
import threading
import time
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from signaldb_core.access import DatasetKey
from signaldb_core.errors import Unavailable
from signaldb_store import WalPosition
from signaldb_writer import metrics
from signaldb_writer.wal.log import LogLocation

# One transaction's limits. The smaller holds while other tenants are active, who wait for it to end.
COMMIT_BYTES, SHARED_COMMIT_BYTES = 48 << 20, 8 << 20
COMMIT_BATCHES = 4096
# So much is committed without lingering, which lets a burst be stored while the rest of it is decoded.
_DUE_BYTES = 16 << 20
_ACTIVE_SECONDS = 60
# Tenants with no more than this share a transaction.
_SMALL_BYTES = 1 << 20
# A tenant may hold this many times what is still free: three quarters alone, and less beside others.
_SHARE = 3

# Owns the records that cannot be read, or that a salvage found lost. Every dataset waits for these.
NOBODY = DatasetKey(0, 0)


class OverShare(Unavailable):
    """One tenant has its fill of the backlog. Other tenants' batches are still taken."""


class Logged(NamedTuple):
    """One batch in the log."""

    dataset_key: DatasetKey
    location: LogLocation
    arrived_ns: int


@dataclass(frozen=True, slots=True)
class CommitTurn:
    """What one transaction is to store, and where the log then stands."""

    by_tenant: dict[int, list[LogLocation]]
    position: WalPosition

    @property
    def locations(self) -> list[LogLocation]:
        return sorted(location for own in self.by_tenant.values() for location in own)


@dataclass(slots=True)
class _Queue:
    """One tenant's batches, oldest first. An outage may leave millions, so each is just four numbers."""

    numbers: "array[int]" = field(default_factory=lambda: array("q"))
    size: int = 0
    newest: dict[int, int] = field(default_factory=dict)  # The last sequence of each dataset.
    since: float = field(default_factory=time.monotonic)
    wanted: int = 0  # A reader waits for this sequence.
    most: int | None = None  # After a failure: commit it alone, with at most so many batches.
    rest_until: float = 0.0

    def add(self, logged: Logged) -> None:
        self.numbers.extend((*logged.location, logged.arrived_ns))
        self.size += logged.location.size
        self.newest[logged.dataset_key.dataset] = logged.location.sequence

    def locations(self) -> Iterator[LogLocation]:
        return (LogLocation(*self.numbers[at : at + 3]) for at in range(0, len(self.numbers), 4))

    def sequence_after(self, count: int) -> float:
        return self.numbers[4 * count] if 4 * count < len(self.numbers) else math.inf

    def drop(self, count: int) -> int:
        size = sum(self.numbers[2 : 4 * count : 4])
        del self.numbers[: 4 * count]
        self.size -= size
        return size

    @property
    def is_small(self) -> bool:
        return self.size <= _SMALL_BYTES and self.most is None


class Backlog:
    """The one state that a writer's threads share. Only the commit loop takes turns and moves `position`."""

    def __init__(self, position: WalPosition, *, logged: int, limit: int) -> None:
        self.position, self.logged, self._limit = position, logged, limit
        self._queues: dict[int, _Queue] = {}  # The longest without a turn comes first.
        self._held = Counter[int]()  # By tenant, the bytes in its queue and on their way to the log.
        self._size = 0
        self._active: dict[int, float] = {}
        self._turn_began, self._logged_at_turn, self._small_went_last = 0.0, 0, False
        self.in_doubt = False  # True while the store may lack some of what `position` says it has.
        self._closing = False
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._progress = threading.Condition(self._lock)
        metrics.BACKLOG_LIMIT.set(limit)
        metrics.BACKLOG_BYTES.set_function(lambda: self._size)
        metrics.BACKLOG_BATCHES.set_function(lambda: self.batches)

    @property
    def batches(self) -> int:
        with self._lock:
            return sum(len(queue.numbers) for queue in self._queues.values()) // 4

    @property
    def is_nearly_full(self) -> bool:
        return self._size >= self._limit * 0.95

    def stored_until_ns(self) -> int:
        """All that was acknowledged before this time is in the store."""
        with self._lock:
            oldest = (queue.numbers[3] for queue in self._queues.values())
            return 0 if self.in_doubt else min(oldest, default=time.time_ns())

    def reserve(self, tenant: int, size: int) -> None:
        """Raises `Unavailable` if there is no room."""
        with self._lock:
            # An empty backlog takes any batch, so that none is refused for ever.
            if self._size and self._size + size > self._limit:
                raise Unavailable("the writer's backlog is full")
            if self._held[tenant] >= _SHARE * (self._limit - self._size):
                raise OverShare("this tenant has its share of the writer's backlog waiting to be stored")
            self._hold(tenant, size)

    def release(self, tenant: int, size: int) -> None:
        with self._lock:
            self._hold(tenant, -size)

    def note_logged(self, records: Iterable[Logged]) -> None:
        """Of batches that were reserved."""
        with self._lock:
            tenants, now = len(self._queues), time.monotonic()
            for logged in records:
                _queue_of(self._queues, logged.dataset_key.tenant).add(logged)
                self._active[logged.dataset_key.tenant] = now
                self.logged = logged.location.sequence
            if len(self._queues) > tenants or self._size >= self._enough:
                self._work.notify()

    def doubt(self) -> None:
        """Have readers wait, and the commit loop ask the store where it is."""
        with self._lock:
            self.in_doubt = True
            self._work.notify()

    def reset(self, position: WalPosition, unstored: Iterable[Logged], through: int) -> None:
        """Start from the store's word. `unstored` replace the batches up to sequence `through`."""
        queues: dict[int, _Queue] = {}
        for logged in unstored:
            _queue_of(queues, logged.dataset_key.tenant).add(logged)
        with self._lock:
            for tenant, queue in queues.items():
                self._hold(tenant, queue.size)
            for tenant, old in self._queues.items():
                self._hold(tenant, -old.drop(sum(at <= through for at in old.numbers[::4])))
                if old.numbers:
                    queue = _queue_of(queues, tenant)
                    queue.numbers += old.numbers
                    queue.size += old.size
                    queue.newest |= {dataset: at for dataset, at in old.newest.items() if at > through}
            for queue in queues.values():
                queue.wanted = self.logged
            self._queues, self.position, self.in_doubt = queues, position, False
            self._progress.notify_all()

    def wait_until_stored(self, timeout: float, dataset_key: DatasetKey | None) -> bool:
        def awaited() -> Iterator[tuple[_Queue, int]]:
            for tenant in list(self._queues) if dataset_key is None else (NOBODY.tenant, dataset_key.tenant):
                if queue := self._queues.get(tenant):
                    last = logged
                    if dataset_key and tenant == dataset_key.tenant:
                        last = min(last, queue.newest.get(dataset_key.dataset, 0))
                    if queue.sequence_after(0) <= last:
                        yield queue, last

        with self._lock:
            logged = self.logged
            for queue, last in awaited():
                queue.wanted = max(queue.wanted, last)
                self._work.notify()
            return self._progress.wait_for(lambda: not self.in_doubt and not any(awaited()), timeout)

    def next_turn(self, linger: float) -> CommitTurn | None:
        """Wait until a commit is worth its cost. None if the backlog is in doubt, or closing.

        The small queues go together. Every other turn, a large one goes alone, so none waits for more than
        one commit of each large queue, and a small one for only one in all.
        """
        with self._lock:
            while not (self.in_doubt or self._closing):
                now = self._turn_began = time.monotonic()
                due_at = {tenant: self._due_at(queue, linger) for tenant, queue in self._queues.items()}
                if due := [tenant for tenant, at in due_at.items() if at <= now]:
                    large = [tenant for tenant in due if not self._queues[tenant].is_small]
                    if large and (self._small_went_last or large == due):
                        self._small_went_last = False
                        return self._turn_of(large[:1])
                    self._small_went_last = True
                    return self._turn_of(
                        [t for t, queue in self._queues.items() if queue.is_small and queue.rest_until <= now]
                    )
                self._work.wait(min(due_at.values()) - now if due_at else None)
            return None

    def note_stored(self, turn: CommitTurn) -> None:
        with self._lock:
            self.position = WalPosition(turn.position.wal_id, turn.position.sequence, turn.position.ahead)
            for tenant, locations in turn.by_tenant.items():
                queue = self._queues.pop(tenant)
                self._hold(tenant, -queue.drop(len(locations)))
                if queue.numbers:
                    self._queues[tenant] = queue
                    queue.most = queue.most * 2 if queue.most and queue.most < COMMIT_BATCHES else None
                    if queue.sequence_after(0) > self._logged_at_turn:
                        queue.since = self._turn_began
            self._progress.notify_all()

    def split(self, turn: CommitTurn) -> None:
        """After a failure: its tenants go alone next, and one that was alone with half as many batches."""
        with self._lock:
            for tenant, locations in turn.by_tenant.items():
                self._queues[tenant].most = len(locations) // (2 if len(turn.by_tenant) == 1 else 1) or 1

    def rest(self, tenants: Iterable[int], seconds: float) -> None:
        """Pass over these tenants for a while."""
        with self._lock:
            for tenant in tenants:
                self._queues[tenant] = queue = self._queues.pop(tenant)
                queue.rest_until = time.monotonic() + seconds

    def close(self) -> None:
        with self._lock:
            self._closing = True
            self._work.notify()

    @property
    def _enough(self) -> int:
        return min(_DUE_BYTES, COMMIT_BYTES, self._limit // 2)

    def _hold(self, tenant: int, size: int) -> None:
        self._size += size
        self._held[tenant] += size
        if not self._held[tenant]:
            del self._held[tenant]

    def _due_at(self, queue: _Queue, linger: float) -> float:
        is_urgent = queue.wanted >= queue.sequence_after(0) or queue.most or self._size >= self._enough
        return queue.rest_until if is_urgent else max(queue.since + linger, queue.rest_until)

    def _turn_of(self, tenants: list[int]) -> CommitTurn:
        recently = time.monotonic() - _ACTIVE_SECONDS
        self._active = {tenant: at for tenant, at in self._active.items() if at > recently}
        is_shared = len(self._active.keys() | self._queues.keys()) > 1
        room, slots = min(COMMIT_BYTES, SHARED_COMMIT_BYTES) if is_shared else COMMIT_BYTES, COMMIT_BATCHES
        taken: dict[int, list[LogLocation]] = {}
        for tenant in tenants:
            queue = self._queues[tenant]
            for location in islice(queue.locations(), min(queue.most or slots, slots)):
                if room <= 0:
                    break
                taken.setdefault(tenant, []).append(location)
                room, slots = room - location.size, slots - 1
        left = (queue.sequence_after(len(taken.get(tenant, ()))) for tenant, queue in self._queues.items())
        sequence = int(min(*left, self.logged + 1)) - 1
        reached = {**self.position.ahead, **{tenant: own[-1].sequence for tenant, own in taken.items()}}
        ahead = {tenant: at for tenant, at in reached.items() if at > sequence}
        self._logged_at_turn = self.logged
        return CommitTurn(taken, WalPosition(self.position.wal_id, sequence, ahead, previous=self.position))


def _queue_of(queues: dict[int, _Queue], tenant: int) -> _Queue:
    if tenant not in queues:
        queues[tenant] = _Queue()
    return queues[tenant]
