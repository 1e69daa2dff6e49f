"""Runs the task in child processes, which can really be ended. Each serves until it overruns or dies."""

import contextvars
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_harness.evaluators.workspace import end_group
from signaldb_harness.execution import targets
from signaldb_harness.execution.event_loop import settled
from signaldb_harness.execution.steps import CURRENT, Step, Waits, on_cancel
from signaldb_harness.execution.thread_pools import passing_on_context
from signaldb_harness.models.pacing import Pacer
from signaldb_harness.privacy import Privacy
from signaldb_harness.report import RunIdentity
from signaldb_harness.tools import Recording
from signaldb_harness.tracing.heard import Doubt, HeardSpan
from signaldb_harness.tracing.traces import Tracing, TrialTrace
from signaldb_harness.values import Described, ToolCall, as_text, describe

START_SECONDS = 300.0
_SPAN_SECONDS = 0.1


class Raised(Described):
    """The task raised this in a child."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What a child process needs before it can run the task."""

    task: Any  # Or its name.
    identity: RunIdentity
    privacy: Privacy
    recording: Recording | None
    traced: bool


@dataclass(frozen=True, slots=True)
class _Wait:
    """The task began to wait for a provider so many seconds ago, or with None, it has stopped."""

    seconds_ago: float | None


class _ToldWaits(Waits):
    """The run's process keeps the step's time."""

    def __init__(self, send: Callable[[object], None]) -> None:
        super().__init__()
        self._send = send

    def begin(self, seconds_ago: float) -> None:
        self._send(_Wait(seconds_ago))

    def end(self) -> None:
        self._send(_Wait(None))


class Children:
    """The child processes of a run, each lent to one attempt at a time."""

    def __init__(self, setup: Setup) -> None:
        try:
            self._setup = pickle.dumps(setup)
        except Exception as error:
            raise BadData(
                f"in a process of its own, the task must be defined at the top of a module: {describe(error)}"
            ) from None
        self._idle: list[Child] = []
        self._all: set[Child] = set()
        self._lock, self._closed = threading.Lock(), False

    def take(self) -> "Child":
        with self._lock:
            if self._closed:
                raise Described("the run has ended")
            while self._idle:
                if (child := self._idle.pop()).is_alive:
                    return child
            self._all = {child for child in self._all if child.is_alive}
            self._all.add(child := Child(self._setup))
        child.wait_until_ready()
        return child

    def put_back(self, child: "Child") -> None:
        self._idle.append(child)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for child in self._all:
                child.end()


class Child:
    """One child process, as its parent sees it."""

    def __init__(self, setup: bytes) -> None:
        # Not forked: a copy of a process with threads may hold their locks for ever.
        spawning = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawning.Pipe()
        arguments = (theirs, setup, sys.stdout is sys.stderr)
        self._process = spawning.Process(target=_serve, args=arguments, name="signaldb-task")
        self._process.start()
        theirs.close()
        self.is_alive, self._ending = True, threading.Lock()

    def wait_until_ready(self) -> None:
        on_cancel(self.end)
        if problem := self._receive():
            self.end()
            raise Described(problem)

    def call(self, case: Case, parent: tuple[int, int], tracing: Tracing) -> Any:
        on_cancel(self.end)
        with suppress(OSError):  # Receiving then says how it ended.
            self._pipe.send((case, parent))
        step = CURRENT.get()
        assert step
        while not isinstance(message := self._receive(), tuple):
            match message:
                case bytes() if tracing.keep:
                    tracing.keep(message)
                case HeardSpan() | Doubt():
                    tracing.hear(message)
                case _Wait(None):
                    step.waits.end()
                case _Wait(float(seconds_ago)):
                    step.waits.begin(seconds_ago)
        value, error, fault, calls = message
        step.tool_calls, step.fault = calls, Described(fault) if fault else None
        if error is not None:
            raise Raised(error)
        return pickle.loads(value)

    def _receive(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, OSError):
            self.end()
            code = self._process.exitcode or 0
            how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
            raise Described(f"the task's process {how}") from None

    def end(self) -> None:
        with self._ending:
            if self.is_alive and self._process.pid:
                self.is_alive = False
                end_group(self._process.pid)
                self._process.kill()  # It has no group until it has started.
                self._process.join()


def _serve(pipe: Connection, pickled: bytes, prints_to_stderr: bool) -> None:
    if prints_to_stderr:
        os.dup2(2, 1)
    if hasattr(os, "setsid"):
        os.setsid()  # A group of its own, so that what the task starts ends with it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sending = threading.RLock()  # A span may end in a finalizer, in the middle of a send.

    def send(message: object) -> None:
        with sending:
            pipe.send(message)

    try:
        setup: Setup = pickle.loads(pickled)
        task = targets.load_task(setup.task)
    except BaseException as error:
        send(f"the task cannot be loaded in a process of its own: {describe(error)}")
        return
    with sending:  # The first message says that it is ready, whatever the task's module has started.
        keep = send if setup.traced else None
        tracing = Tracing(setup.identity, setup.privacy, keep, hear=send, one_at_a_time=True)
        pipe.send(None)
    threading.Thread(target=_watch, args=(tracing,), daemon=True).start()
    pacer = Pacer()
    with (
        setup.recording.active() if setup.recording else nullcontext(),
        passing_on_context(),
        suppress(EOFError),
    ):
        while True:
            case, parent = pipe.recv()
            trace = tracing.join(*parent)
            step = Step(partial(call_task, task, case, trace, pacer), None, setup.recording)
            step.waits = _ToldWaits(send)
            answer = contextvars.copy_context().run(_attempt, step, setup)
            tracing.stop_listening(trace)
            tracing.flush()
            send(answer)


def call_task(task: Callable[[Case], Any], case: Case, trace: TrialTrace, pacer: Pacer) -> Any:
    """A task that fails on a rate limit is not repeated here, but the attempts after it hold off."""
    trace.enter()
    return pacer.call(lambda: settled(task(case)), retries=0)


def _attempt(step: Step, setup: Setup) -> tuple[bytes | None, str | None, str | None, list[ToolCall]]:
    faults = len(setup.recording.stray_faults) if setup.recording else 0
    value = error = None
    try:
        value = pickle.dumps(step.call())
    except BaseException as raised:
        error = describe(raised)
    if setup.recording:
        setup.recording.blame(step, faults)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()  # The process is killed, not asked to exit.
    return value, error, describe(step.fault) if step.fault else None, list(map(_portable, step.tool_calls))


def _portable(call: ToolCall) -> ToolCall:
    try:
        pickle.dumps(call)
    except Exception:
        return replace(call, arguments={name: as_text(value) for name, value in call.arguments.items()})
    return call


def _watch(tracing: Tracing) -> None:
    """Pass on spans, which show where a task hung, and never outlive the run's process."""
    parent = multiprocessing.parent_process()
    with suppress(OSError):
        while parent and parent.is_alive():
            parent.join(_SPAN_SECONDS if tracing.keep else None)
            tracing.flush()
    end_group(os.getpid())
