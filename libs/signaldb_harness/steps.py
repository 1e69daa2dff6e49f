"""One call of users' code: an attempt at the task, or one evaluator."""

import contextvars
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from signaldb_harness.values import ToolCall

if TYPE_CHECKING:
    from signaldb_harness.tools import Recording

CURRENT: "contextvars.ContextVar[Step | None]" = contextvars.ContextVar("signaldb_step", default=None)


class Step:
    __slots__ = ("cancelled", "fault", "limit", "recording", "seconds", "stop", "tool_calls", "work")

    def __init__(
        self, work: Callable[[], Any], limit: float | None, recording: "Recording | None" = None
    ) -> None:
        self.work, self.limit, self.recording = work, limit, recording
        self.seconds = 0.0
        self.cancelled = False
        self.stop: Callable[[], object] | None = None
        self.tool_calls: list[ToolCall] = []
        # Makes the trial a task error, even if the agent catches what was raised.
        self.fault: Exception | None = None

    def call(self) -> Any:
        """Call it in a context of its own."""
        CURRENT.set(self)
        return self.work()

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


def cancelled() -> bool:
    """Whether the run has given up on this task or evaluator. A long loop can ask, and stop."""
    step = CURRENT.get()
    return step is not None and step.cancelled
