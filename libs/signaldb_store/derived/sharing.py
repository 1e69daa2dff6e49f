"""Lets a process's readers, and its job, share the work of bringing derived data up to date."""

import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

_T = TypeVar("_T")


class WorkClaims:
    """Whoever holds a claim looks again at what is stored, since the last holder has often made it."""

    def __init__(self) -> None:
        self._held: set[Hashable] = set()
        self._released = threading.Condition()

    @contextmanager
    def on(self, scope: Hashable, subjects: Iterable[int]) -> Iterator[None]:
        """Waits only for those who hold some of the same subjects."""
        wanted = {(scope, subject) for subject in subjects}
        with self._released:
            self._released.wait_for(lambda: self._held.isdisjoint(wanted))
            self._held |= wanted
        try:
            yield
        finally:
            with self._released:
                self._held -= wanted
                self._released.notify_all()


def steps(items: Sequence[_T], sizes: Iterable[int], most_items: int, most_size: int) -> Iterator[list[_T]]:
    """The items in order, as many at a time as both limits allow, and at least one."""
    step: list[_T] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if step and (len(step) == most_items or total + size > most_size):
            yield step
            step, total = [], 0
        step.append(item)
        total += size
    if step:
        yield step
