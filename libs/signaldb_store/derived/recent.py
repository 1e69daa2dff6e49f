"""What a process has worked out lately, for the next tab, page or case of the same comparison."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from signaldb_store.derived.sharing import WorkClaims

_T = TypeVar("_T")


class Recent:
    """A key must hold all that its value depends on, the dataset included. The least lately used go first."""

    def __init__(self, most_bytes: int, most_entries: int) -> None:
        self._most_bytes, self._most_entries = most_bytes, most_entries
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock, self._claims = threading.Lock(), WorkClaims()

    def get(self, key: Hashable, make: Callable[[], _T], size: Callable[[_T], int]) -> _T:
        """Of readers who ask at once, one makes it. They share the value, so none may change it."""
        with self._claims.on(key, [0]):
            with self._lock:
                if key in self._entries:
                    self._entries.move_to_end(key)
                    found: _T = self._entries[key][0]
                    return found
            made = make()
            self.put(key, made, size(made))
            return made

    def put(self, key: Hashable, value: object, size: int) -> None:
        if size > self._most_bytes:
            return
        with self._lock:
            self._entries[key] = value, size
            self._entries.move_to_end(key)
            total = sum(size for _, size in self._entries.values())
            while total > self._most_bytes or len(self._entries) > self._most_entries:
                total -= self._entries.popitem(last=False)[1][1]
