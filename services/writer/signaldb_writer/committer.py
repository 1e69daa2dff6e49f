"""Moves batches from the log to the store, many to a transaction, with the tenants taking turns."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from signaldb_core.access import DatasetKey
from signaldb_core.errors import CannotStart, Unavailable
from signaldb_core.records.batch import Batch
from signaldb_ingest.codec import NewerBatch, decode_all, owner_and_arrival
from signaldb_store import PositionMoved, Store, TenantsBusy, Unstorable, WalPosition, without_waiting
from signaldb_store.write import changes
from signaldb_writer import metrics
from signaldb_writer.backlog import NOBODY, Backlog, CommitTurn, Logged
from signaldb_writer.jobs.resolver import Resolver
from signaldb_writer.quarantine import Quarantine
from signaldb_writer.trouble import DISK_FULL, Troubles
from signaldb_writer.wal.log import Wal

_FIRST_RETRY, _SLOWEST_RETRY = 0.05, 2.0
_LONE_FAILURES = 60  # About two minutes of holding up the tenant's later batches.
_BUSY_RETRY = 0.02

_log = logging.getLogger(__name__)


class Committer:
    """The commit loop. It starts from the position that the store gives, and again whenever that moves."""

    def __init__(
        self,
        *,
        store: Store,
        wal: Wal,
        backlog: Backlog,
        quarantine: Quarantine,
        resolver: Resolver,
        linger: float,
        on_commit: Callable[[Collection[DatasetKey]], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._commits, self._deletions, self._database = store.commits, store.deletions, store.database
        self._wal, self._backlog, self._quarantine, self._resolver = wal, backlog, quarantine, resolver
        self._linger, self._on_commit, self._on_failure = linger, on_commit, on_failure
        self.troubles = Troubles()
        self._lone_failures = Counter[
            int
        ]()  # Of each tenant's first batch, while the store took other writes.
        self._start_from(backlog.position)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="signaldb-commit", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._backlog.close()
        self._thread.join(timeout=10)

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        delay = 0.0
        while not self._stopping.wait(delay):
            try:
                with without_waiting():
                    self._step()
            except PositionMoved:
                self._backlog.doubt()
            except (CannotStart, NewerBatch) as error:
                self._on_failure(str(error))
                return
            except Exception as error:
                # Whatever went wrong, the batches are still in the log, and committing twice is safe.
                self.troubles.note(None, error)
                self._resolver.note_trouble()
                delay = min(max(delay * 2, _FIRST_RETRY), _SLOWEST_RETRY)
                continue
            delay = 0.0

    def _step(self) -> None:
        if self._backlog.in_doubt:
            self._follow_store()
        elif turn := self._backlog.next_turn(self._linger):
            try:
                self._take(turn)
            except TenantsBusy as busy:  # One of them is deleting something.
                self._backlog.rest(busy.tenants, _BUSY_RETRY)

    def _follow_store(self) -> None:
        self._commits.open_wal(self._wal.id)
        position, believed, waiting = (
            self._commits.position(self._wal.id),
            self._backlog.position,
            self._backlog.batches,
        )
        self._start_from(position)
        self._resolver.note_trouble()
        self.troubles.clear(self._lone_failures)
        self._lone_failures.clear()
        if not position.covers(believed):
            metrics.STORE_WENT_BACK.inc()
            lost = self._backlog.batches - waiting
            _log.warning(
                "the store has gone back, as after a failover: replaying the log", extra={"batches": lost}
            )

    def _start_from(self, position: WalPosition) -> None:
        through = self._backlog.logged
        self._backlog.reset(position, self._unstored(position, through), through)

    def _unstored(self, position: WalPosition, through: int) -> Iterator[Logged]:
        for location, payload in self._wal.records(position.sequence, through):
            try:
                dataset_key, arrived_ns = owner_and_arrival(payload)
            except Exception:  # Its turn will say what is wrong with it.
                dataset_key, arrived_ns = NOBODY, 0
            if location.sequence > position.of(dataset_key.tenant):
                yield Logged(dataset_key, location, arrived_ns)

    def _take(self, turn: CommitTurn) -> None:
        batches = self._read(turn)
        for batch in batches:
            if batch.deleted_run_id is not None:
                self._deletions.delete_run_again(batch.dataset_key, batch.deleted_run_id, batch.arrived_ns)
            elif batch.change is not None:
                self._check(changes.Change.model_validate_json(batch.change))
        batches = [batch for batch in batches if batch.deleted_run_id is None and batch.change is None]
        try:
            self._commit(batches, turn.position)
        except (PositionMoved, TenantsBusy):
            raise
        except (Unstorable, Unavailable) as error:
            if isinstance(error, Unavailable) and not self._takes_commits():
                raise
            if not self._is_hopeless(turn, error) or not batches:
                return
            self._set_aside(batches[0], self._reason(turn, error), turn.position)
        for tenant in turn.by_tenant:
            del self._lone_failures[tenant]
        self.troubles.clear(turn.by_tenant)
        self._backlog.note_stored(turn)

    def _check(self, change: changes.Change) -> None:
        if changes.make_up_for(self._database, change):
            metrics.CHANGES_UNDONE.inc()
            _log.error(
                "a failover undid a change: any access that it took away is gone again, and the rest must be"
                " repeated. See `failover.undo` in the audit log",
                extra={name: change.entry[name] for name in ("action", "tenant")},
            )

    def _read(self, turn: CommitTurn) -> list[Batch]:
        locations = turn.locations
        payloads = self._wal.read(locations)
        try:
            return decode_all([payload for payload in payloads if payload])  # A salvage leaves empty ones.
        except NewerBatch:
            raise
        except Exception as error:
            raise CannotStart(
                f"cannot decode batches {locations[0].sequence} to {locations[-1].sequence} of the log "
                f"({type(error).__name__}); they are kept: start again"
            ) from error

    def _is_hopeless(self, turn: CommitTurn, error: Exception) -> bool:
        """Whether the turn is one batch that will never be stored. If not, it arranges the next try."""
        # It may be the size that the store cannot take, or something in one batch.
        self._backlog.split(turn)
        if len(turn.locations) > 1 or isinstance(error, Unstorable):
            return len(turn.locations) == 1
        [tenant] = turn.by_tenant
        self._resolver.note_trouble()
        cause = self.troubles.note(tenant, error)
        self._lone_failures[tenant] = failures = min(self._lone_failures[tenant] + 1, _LONE_FAILURES)
        self._backlog.rest([tenant], min(_FIRST_RETRY * 2 ** (failures - 1), _SLOWEST_RETRY))
        return failures == _LONE_FAILURES and cause is not DISK_FULL

    def _takes_commits(self) -> bool:
        """Whether the store takes one without batches, so that an outage is blamed on no batch."""
        position = self._backlog.position
        try:
            self._commits.commit([], replace(position, previous=position))
        except PositionMoved:
            raise
        except Unavailable:
            self._lone_failures = Counter(dict.fromkeys(self._lone_failures, 0))
            return False
        return True

    def _reason(self, turn: CommitTurn, error: Exception) -> str:
        if isinstance(error, Unstorable):
            return str(error)
        return f"the store kept failing on this batch: {self.troubles.text(*turn.by_tenant)}"

    def _commit(self, batches: list[Batch], position: WalPosition) -> None:
        started = time.perf_counter()
        duplicates = self._commits.commit(batches, position)
        metrics.COMMIT_SECONDS.observe(time.perf_counter() - started)
        metrics.DUPLICATES.inc(duplicates)
        metrics.STORED.inc(len(batches) - duplicates)
        self._resolver.after_commit(batches)  # Before readers are told that the batches are stored.
        self._on_commit({batch.dataset_key for batch in batches})

    def _set_aside(self, batch: Batch, reason: str, position: WalPosition) -> None:
        self._quarantine.keep(batch)  # First, because once the position moves the log may be trimmed.
        self._commits.set_aside(batch, reason, position)
        # The reason may quote a value, so it goes to the tenant and not to the operator's log.
        _log.error("the store refused a batch, which was set aside", extra={"ingest_id": batch.ingest_id})
