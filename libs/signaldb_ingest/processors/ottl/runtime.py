"""What a statement works on, and what bounds its work."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from signaldb_core.errors import TooLarge
from signaldb_core.records.attributes import to_json
from signaldb_ingest.otlp.records import Origin

MAX_CPU_SECONDS = 20
MAX_ADDED_CHARACTERS = 64 << 20


class StatementFailure(Exception):
    """A statement cannot run on a record. The message never shows a value, since it gets logged."""


class Missing(StatementFailure):
    """A converter that needs a value was given nil."""


class Budget:
    """What the processors may spend on one request."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MAX_CPU_SECONDS
        self._characters_left, self._steps = MAX_ADDED_CHARACTERS, 0

    def step(self) -> None:
        """For small pieces of work, between which the clock would cost too much."""
        self._steps += 1
        if self._steps % 32 == 0:
            self.check_time()

    def check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise TooLarge(
                f"the processors took over {MAX_CPU_SECONDS} seconds: send less at once, or simplify them"
            )

    def replace(self, old: Any, new: Any) -> None:
        self._characters_left -= _size(new) - _size(old)
        if self._characters_left < 0:
            raise TooLarge(
                f"the processors added over {MAX_ADDED_CHARACTERS >> 20} MiB of text: send less at once"
            )


def _size(value: Any) -> int:
    return len(value) if isinstance(value, str) else 0 if value is None else len(to_json(value))


@dataclass(slots=True)
class Subject:
    """The record that a statement may change, with its resource and scope."""

    record: Any  # A Log or a Span.
    origin: Origin
    budget: Budget


Getter = Callable[[Subject], Any]

_TYPE_NAMES = {str: "text", bool: "a boolean", int: "a number", float: "a number", list: "a list"}


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "a map")
