"""Lists of cases that a process has worked out lately, so that a case's page can name its neighbours."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

_MOST_LISTS, _MOST_CHARACTERS = 256, 8_000_000


class RecentLists:
    """A key must hold all that its list depends on, the dataset included. The least lately used go first."""

    def __init__(self) -> None:
        self._lists: OrderedDict[Hashable, tuple[list[str], int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> list[str] | None:
        with self._lock:
            if key not in self._lists:
                return None
            self._lists.move_to_end(key)
            return self._lists[key][0]

    def put(self, key: Hashable, case_ids: list[str]) -> None:
        entry = case_ids, sum(map(len, case_ids))
        with self._lock:
            self._lists[key] = entry
            self._lists.move_to_end(key)
            while len(self._lists) > 1 and (
                len(self._lists) > _MOST_LISTS
                or sum(size for _, size in self._lists.values()) > _MOST_CHARACTERS
            ):
                self._lists.popitem(last=False)
