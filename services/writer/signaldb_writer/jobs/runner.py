"""Runs each job on a thread of its own, so that a slow one holds up neither commits nor the others."""

import logging
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from signaldb_core.access import DatasetKey
from signaldb_store.engines.database import Database
from signaldb_writer import metrics
from signaldb_writer.jobs.job import Job, LocalJob

_RETRY_SECONDS = 10.0
_LEASE_RETRY_SECONDS = 0.5
_STOP_SECONDS = 10.0
_FINISHED = object()

_log = logging.getLogger(__name__)


class JobRunner:
    """Starts the jobs at once. `stop` lets each finish the step that it is in."""

    def __init__(self, database: Database, jobs: Sequence[Job | LocalJob]) -> None:
        self._workers = [
            _SharedWorker(job, database) if isinstance(job, Job) else _LocalWorker(job) for job in jobs
        ]
        for worker in self._workers:
            worker.start()

    def after_commit(self, dataset_keys: Collection[DatasetKey]) -> None:
        for worker in self._workers:
            if isinstance(worker, _SharedWorker):
                worker.after_commit(dataset_keys)

    def stop(self) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        for worker in self._workers:
            worker.stopping.set()
            worker.woken.set()
        for worker in self._workers:
            worker.join(max(deadline - time.monotonic(), 0))


class _Worker(threading.Thread):
    def __init__(self, job_name: str) -> None:
        super().__init__(name=f"signaldb-job-{job_name}", daemon=True)
        self.stopping, self.woken = threading.Event(), threading.Event()
        self._job_name, self._quiet_until = job_name, 0.0

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            with metrics.JOB_STEP_SECONDS.labels(self._job_name).time():
                yield
        except Exception as error:
            metrics.JOB_FAILURES.labels(self._job_name).inc()
            if time.monotonic() >= self._quiet_until:  # An outage fails every step.
                _log.warning("a job failed", exc_info=error, extra={"chore": self._job_name})
                self._quiet_until = time.monotonic() + 60


class _LocalWorker(_Worker):
    def __init__(self, job: LocalJob) -> None:
        super().__init__(job.name)
        self._job = job

    def run(self) -> None:
        delay = 0.0 if self._job.at_start else self._job.every_seconds
        while not (delay and self.stopping.wait(delay)):
            with self._reporting_failure():
                self._job.run()
            delay = self._job.every_seconds


class _SharedWorker(_Worker):
    def __init__(self, job: Job, database: Database) -> None:
        super().__init__(job.name)
        self._job, self._database = job, database
        self._search_at = 0.0
        self._lock = threading.Lock()  # For `_due`, which commits add to.
        self._due: dict[DatasetKey, float] = {}  # When each dataset's work starts, or starts again.
        self._begun: dict[DatasetKey, Iterator[object]] = {}  # The longest without a step comes first.

    def after_commit(self, dataset_keys: Collection[DatasetKey]) -> None:
        if self._job.seconds_after_commit is not None:
            self._schedule(dataset_keys, self._job.seconds_after_commit)
            self.woken.set()

    def run(self) -> None:
        while not self.stopping.is_set():
            if time.monotonic() >= self._search_at:
                self._search()
            self._begin_due()
            if not self._take_round():
                self.woken.wait(self._idle_seconds())
                self.woken.clear()

    def _schedule(self, dataset_keys: Collection[DatasetKey], delay: float) -> None:
        at = time.monotonic() + delay
        with self._lock:
            for dataset_key in dataset_keys:
                self._due[dataset_key] = min(self._due.get(dataset_key, at), at)

    def _search(self) -> None:
        delay = min(self._job.every_seconds, _RETRY_SECONDS)
        with self._reporting_failure():
            self._schedule(list(self._job.datasets()), 0)
            delay = self._job.every_seconds
        self._search_at = time.monotonic() + delay

    def _begin_due(self) -> None:
        now = time.monotonic()
        with self._lock:
            for dataset_key in [key for key, at in self._due.items() if at <= now and key not in self._begun]:
                del self._due[dataset_key]
                self._begun[dataset_key] = self._steps(dataset_key)

    def _steps(self, dataset_key: DatasetKey) -> Iterator[object]:
        yield from self._job.steps(dataset_key)  # So that none of the job's code runs before its first step.

    def _take_round(self) -> bool:
        """One step for each tenant. False if there was none to take."""
        firsts: dict[int, DatasetKey] = {}
        for dataset_key in self._begun:
            firsts.setdefault(dataset_key.tenant, dataset_key)
        taken = False
        for dataset_key in firsts.values():
            if self.stopping.wait(self._job.pause_seconds):
                break
            taken |= self._take_step(dataset_key)
        return taken

    def _take_step(self, dataset_key: DatasetKey) -> bool:
        steps = self._begun.pop(dataset_key)
        with self._reporting_failure():
            with self._database.lease(f"{self._job.name} {dataset_key.tenant}") as held:
                if not held or next(steps, _FINISHED) is not _FINISHED:
                    self._begun[dataset_key] = steps
            return held
        self._begun.pop(dataset_key, None)
        self._schedule([dataset_key], _RETRY_SECONDS)
        return True

    def _idle_seconds(self) -> float:
        now = time.monotonic()
        with self._lock:
            starts = [at for key, at in self._due.items() if key not in self._begun]
        retry = [now + _LEASE_RETRY_SECONDS] if self._begun else []
        return max(min([self._search_at, *starts, *retry]) - now, 0)
