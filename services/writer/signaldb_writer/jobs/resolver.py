"""When a writer resolves waiting results: after each commit, and on a timer."""

import logging
import time
from collections.abc import Callable, Sequence

from signaldb_core.records.batch import Batch
from signaldb_store import Store, TenantsBusy
from signaldb_writer import metrics
from signaldb_writer.jobs.job import LocalJob

_EVERY_SECONDS = 5.0
# One turn must not hold up a stop for long.
_TURN_SECONDS = 2.0
# After a start or an outage, the awaited spans may still be in another writer's log.
_GRACE_SECONDS = 60.0

_log = logging.getLogger(__name__)


class Resolver:
    """The job that gives waiting results the identity that their spans have brought."""

    def __init__(self, store: Store) -> None:
        self._waiting, self._commits = store.waiting, store.commits
        self.note_trouble()  # A crash may have come between a commit and its resolving.

    def note_trouble(self) -> None:
        self._behind, self._calm_from = True, time.monotonic() + _GRACE_SECONDS

    def after_commit(self, batches: Sequence[Batch]) -> None:
        """Never raises: the batches are stored, and the timer makes up for a failure here."""
        try:
            self._waiting.resolve_after(batches)
        except TenantsBusy:
            self._behind = True
        except Exception as error:
            metrics.JOB_FAILURES.labels("resolve_waiting").inc()
            _log.warning("cannot resolve waiting results; they stay stored", exc_info=error)
            self._behind = True

    def job(self, wal_id: str, stored_until_ns: Callable[[], int]) -> LocalJob:
        return LocalJob("resolve_waiting", _EVERY_SECONDS, lambda: self._on_timer(wal_id, stored_until_ns()))

    def _on_timer(self, wal_id: str, stored_until_ns: int) -> None:
        """Quiet is measured only as far as every log is stored: one that is behind may hold the span."""
        if self._behind:
            self._behind = False  # First, as the commit loop may set it again meanwhile.
            try:
                for dataset_key in self._waiting.dataset_keys():
                    self._waiting.resolve(dataset_key)
            except Exception:
                self._behind = True
                raise
        # All writers see the same overdue results, so all of them say how far they are.
        if time.monotonic() >= self._calm_from and self._waiting.overdue(stored_until_ns):
            self._waiting.sweep(self._commits.all_stored_until(wal_id, stored_until_ns), _TURN_SECONDS)
