"""Threads that carry jobs from step to step, and give up on a step that overruns.

A job is a generator that yields steps. It is suspended while a step runs, so when a thread is stuck in one,
a new thread takes the job over.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Generator, Iterator
from time import perf_counter
from typing import Any, Generic, TypeVar

from signaldb_harness.execution.steps import Step
from signaldb_harness.values import Described

_T = TypeVar("_T")

# What a step returned, or what it raised.
Outcome = tuple[Any, BaseException | None]
Job = Generator[Step, Outcome, _T]


class Overrun(Described):
    """A step took longer than its limit."""

    def __init__(self, limit: float | None) -> None:
        super().__init__(f"timed out after {limit:g} s")


class Workers(Generic[_T]):
    """Runs `count` jobs at a time, and gathers what they return."""

    def __init__(self, jobs: Iterator[Job[_T]], count: int) -> None:
        self._jobs, self._lock = jobs, threading.Lock()
        self._context = contextvars.copy_context()
        self._finished: deque[_T] = deque()
        # Whoever takes a step out of here owns its job: the worker, or the watch once time is up.
        self._running: dict[Step, tuple[Job[_T], float]] = {}
        self._slots, self._stopped = count, False
        self._idle = threading.Event()
        self._failure: BaseException | None = None

    def start(self) -> None:
        for _ in range(self._slots):
            self._spawn(None, None)

    def wait(self, seconds: float) -> bool:
        """Return whether all jobs are done. Call it often: it is what notices an overrun."""
        done = self._idle.wait(seconds)
        if self._failure:
            raise self._failure
        for step, (job, began) in self._running.copy().items():
            if step.limit and (seconds := step.worked(began)) > step.limit and self._claim(step):
                step.seconds = seconds
                step.cancel()
                self._spawn(job, (None, Overrun(step.limit)))
        return done

    def finished(self) -> list[_T]:
        return [self._finished.popleft() for _ in range(len(self._finished))]

    def stop(self) -> None:
        self._stopped = True
        for step in self._running.copy():
            if self._claim(step):
                step.cancel()

    def _claim(self, step: Step) -> bool:
        return self._running.pop(step, None) is not None

    def _spawn(self, job: Job[_T] | None, outcome: Outcome | None) -> None:
        # A daemon, so that one which is stuck cannot keep the program from ending.
        threading.Thread(target=self._work, args=(job, outcome), name="signaldb-trial", daemon=True).start()

    def _work(self, job: Job[_T] | None, outcome: Outcome | None) -> None:
        try:
            while job := job or self._take():
                if not self._carry(job, outcome):
                    return
                job = outcome = None
        except BaseException as error:  # Our own fault or the disk's: users' code cannot raise this far.
            self._failure = error
            self._idle.set()

    def _take(self) -> Job[_T] | None:
        with self._lock:
            job = next(self._jobs, None)
            if job is None:
                self._slots -= 1
                if not self._slots:
                    self._idle.set()
            return job

    def _carry(self, job: Job[_T], outcome: Outcome | None) -> bool:
        """Return False if the job was taken away."""
        while True:
            try:
                step = next(job) if outcome is None else job.send(outcome)
            except StopIteration as end:
                self._finished.append(end.value)
                return True
            began = perf_counter()
            self._running[step] = job, began
            if self._stopped:
                return False
            try:
                outcome = self._context.copy().run(step.call), None
            except BaseException as error:
                outcome = None, error
            seconds = step.worked(began)
            if not self._claim(step):
                return False
            step.seconds = seconds
            if step.limit and seconds > step.limit:
                outcome = None, Overrun(step.limit)
