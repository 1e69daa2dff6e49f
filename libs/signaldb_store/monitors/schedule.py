"""Which datasets the monitors' job looks at, and when."""

import time
from collections.abc import Callable, Iterator

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.times import HOUR
from signaldb_store.derived.read_model import ReadModel
from signaldb_store.engines.database import Database
from signaldb_store.monitors.feed import HISTORY_NS
from signaldb_store.monitors.watching import MonitorLook
from signaldb_store.tables import datasets, hours, monitors, same_dataset

# Commits announce their datasets. A search finds silence, changed settings, and what other processes left.
_SEARCH_SECONDS = 30.0
# The share of the time for one dataset's looks, and the least rest between two.
_SHARE, _SHARE_IN_BURST, _REST_SECONDS = 0.1, 0.02, 1.0
# While senders are waiting, a look is put off for this long.
_BURST_PATIENCE_SECONDS = 60.0
# After a start, senders need time to find the server again before they count as silent.
_GRACE_SECONDS = 600.0


class MonitorSchedule:
    """For one thread. It remembers nothing that matters, so a process may die at any point."""

    def __init__(
        self,
        database: Database,
        model: ReadModel,
        in_burst: Callable[[], bool] = lambda: False,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._database, self._model, self._in_burst, self._clock = database, model, in_burst, clock
        self._search_at = self._started = clock()
        self._due_since: dict[DatasetKey, float] = {}
        self._last_looks: dict[DatasetKey, tuple[float, float]] = {}  # When each ended, and what it took.

    def datasets(self) -> list[DatasetKey]:
        """Those that may have work. It is cheap enough to ask every second."""
        if (now := self._clock()) >= self._search_at:
            recent = (hours.c.hour >= (time.time_ns() - HISTORY_NS) // HOUR) & (hours.c.result_changes > 0)
            for table, condition in ((hours, recent), (monitors, sa.true())):
                places = sa.select(table.c.tenant, table.c.dataset).where(condition).distinct().subquery()
                for row in self._database.rows(sa.select(places).where(same_dataset(places, datasets))):
                    self._due_since.setdefault(DatasetKey(*row), now)
            self._last_looks = {key: look for key, look in self._last_looks.items() if key in self._due_since}
            self._search_at = now + _SEARCH_SECONDS
        return [dataset_key for dataset_key in self._due_since if not self._rests(dataset_key)]

    def steps(self, dataset_key: DatasetKey) -> Iterator[None]:
        """Yields after each step. While anything is left, `datasets` names the dataset again."""
        due_since = self._due_since.setdefault(dataset_key, started := self._clock())
        if self._rests(dataset_key):
            return
        del self._due_since[dataset_key]  # If it fails, the runner tries it again.
        look, spent = MonitorLook(self._database, self._model, dataset_key, time.time_ns()), 0.0
        for is_saved in look.steps(with_new_silence=started - self._started >= _GRACE_SECONDS):
            if is_saved and self._in_burst():
                break
            spent += self._clock() - started
            yield
            started = self._clock()
        self._last_looks[dataset_key] = self._clock(), spent + self._clock() - started
        if not look.is_done:
            self._due_since[dataset_key] = due_since

    def _rests(self, dataset_key: DatasetKey) -> bool:
        now, in_burst = self._clock(), self._in_burst()
        if in_burst and now - self._due_since[dataset_key] < _BURST_PATIENCE_SECONDS:
            return True
        ended, spent = self._last_looks.get(dataset_key, (-_REST_SECONDS, 0.0))
        return now < ended + max(_REST_SECONDS, spent / (_SHARE_IN_BURST if in_burst else _SHARE))
