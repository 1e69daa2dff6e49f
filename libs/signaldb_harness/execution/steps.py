"""One call of users' code: an attempt at the task, or one evaluator."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any

from signaldb_harness.values import ToolCall

if TYPE_CHECKING:
    from signaldb_harness.tools import Recording

CURRENT: "contextvars.ContextVar[Step | None]" = contextvars.ContextVar("signaldb_step", default=None)


class Waits:
    """The time that a step spent waiting for a provider. Waits that overlap count once."""

    def __init__(self) -> None:
        self._lock, self._waiters = threading.Lock(), 0
        self._total = self._since = self._ended = 0.0

    def begin(self, seconds_ago: float) -> None:
        with self._lock:
            if not self._waiters:
                self._since = max(perf_counter() - seconds_ago, self._ended)
            self._waiters += 1

    def end(self) -> None:
        with self._lock:
            if self._waiters == 1:
                self._ended = perf_counter()
                self._total += self._ended - self._since
            self._waiters = max(self._waiters - 1, 0)

    def until(self, now: float) -> float:
        with self._lock:
            return self._total + (now - self._since if self._waiters else 0.0)


class Step:
    """Work that is timed against `limit`, in seconds, and that another thread can cancel."""

    __slots__ = ("cancelled", "fault", "limit", "recording", "seconds", "stop", "tool_calls", "waits", "work")

    def __init__(
        self, work: Callable[[], Any], limit: float | None, recording: "Recording | None" = None
    ) -> None:
        self.work, self.limit, self.recording = work, limit, recording
        self.seconds = 0.0
        self.waits = Waits()
        self.cancelled = False
        self.stop: Callable[[], object] | None = None
        self.tool_calls: list[ToolCall] = []
        # Makes the trial a task error, even if the agent catches what was raised.
        self.fault: Exception | None = None

    def call(self) -> Any:
        """Call it in a context of its own."""
        CURRENT.set(self)
        return self.work()

    def worked(self, began: float) -> float:
        """The seconds since then that count as its latency, and against its limit."""
        now = perf_counter()
        return max(now - began - self.waits.until(now), 0.0)

    def cancel(self) -> None:
        self.cancelled = True
        if self.stop:
            with suppress(OSError):
                self.stop()


def on_cancel(stop: Callable[[], object] | None) -> None:
    """Say how to end the current step's work from another thread."""
    if step := CURRENT.get():
        step.stop = stop
        if step.cancelled:
            step.cancel()


@contextmanager
def waiting(since: float | None = None) -> Iterator[None]:
    """Stop the current step's clock, from now or from an earlier `perf_counter()`."""
    waits = step.waits if (step := CURRENT.get()) else Waits()
    waits.begin(0.0 if since is None else perf_counter() - since)
    try:
        yield
    finally:
        waits.end()


def cancelled() -> bool:
    """Whether the run has given up on this task or evaluator. A long loop can ask, and stop."""
    step = CURRENT.get()
    return step is not None and step.cancelled
