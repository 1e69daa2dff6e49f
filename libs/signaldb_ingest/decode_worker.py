"""One process of the decode pool, as the server sees it, and what that process runs."""

import fcntl
import multiprocessing
import os
import pickle
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from signaldb_core.errors import SignalDBError
from signaldb_ingest.codec import EncodedBatch
from signaldb_ingest.pipeline import Export, preload, prepare_export

_PIPE_BYTES = 1 << 20


class WorkerLost(Exception):
    """The process died, or was ended, before it had answered."""


class DecodeWorker:
    """Takes exports from many threads, and answers in the order in which they were sent.

    The standard process pool cannot end a worker that hangs, nor widen its pipes.
    """

    def __init__(self, max_bytes: int) -> None:
        # Never a fork, which would copy the locks that other threads hold.
        context = multiprocessing.get_context("spawn")
        (requests, self._requests), (self._answers, answers) = context.Pipe(False), context.Pipe(False)
        # Only the worker keeps these ends, so that its death wakes every thread that waits for it.
        with requests, answers:
            for pipe in (requests, answers):
                # Linux only. With the usual 64 KiB, it would wait for this busy process at every export.
                with suppress(AttributeError, OSError):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            self._process = context.Process(target=_work, args=(requests, answers, max_bytes), daemon=True)
            self._process.start()
        self._sending = threading.Lock()
        self._sent_at: deque[float] = deque()  # Of each export that is not answered yet.
        self._last_answered = threading.Lock()  # Held until the export that was sent last is answered.
        self._is_lost = False

    def has_started(self, wait: float) -> bool:
        """Ask until it says so, and before the first `prepare`. Raises `WorkerLost`."""
        try:
            return self._answers.poll(wait) and self._answers.recv_bytes() == b""
        except (EOFError, OSError):
            raise WorkerLost from None

    @property
    def load(self) -> int:
        return len(self._sent_at)

    def is_sound(self, answer_seconds: float) -> bool:
        try:
            is_late = time.monotonic() - self._sent_at[0] > answer_seconds
        except IndexError:
            is_late = False
        return self._process.is_alive() and not (is_late or self._is_lost)

    def prepare(self, export: Export) -> EncodedBatch | None:
        """As `prepare_export`. Raises `WorkerLost`."""
        request, answered = pickle.dumps(export), threading.Lock()
        with answered:
            with self._sending, self._lost_on_failure():
                earlier, self._last_answered = self._last_answered, answered
                self._sent_at.append(time.monotonic())
                self._requests.send_bytes(request)
            with earlier, self._lost_on_failure():
                answer = self._answers.recv_bytes()
                self._sent_at.popleft()
        batch: EncodedBatch | SignalDBError | None = pickle.loads(answer)
        if isinstance(batch, SignalDBError):
            raise batch
        return batch

    def end(self) -> None:
        """At once, whatever it is doing. Its pipes close when the last thread has let go of it."""
        self._process.kill()
        self._process.join()

    @contextmanager
    def _lost_on_failure(self) -> Iterator[None]:
        """A failure may leave an answer unread, which the next thread would take for its own."""
        if self._is_lost:
            raise WorkerLost
        try:
            yield
        except Exception as error:
            self._is_lost = True
            raise WorkerLost from error


def _work(requests: Connection, answers: Connection, max_bytes: int) -> None:
    """Ends when the server does, even by a kill, as its pipes then close."""
    os.setsid()  # Keeps Ctrl-C away.
    preload()
    with suppress(EOFError, OSError):
        answers.send_bytes(b"")
        while True:
            export = requests.recv()
            answer: EncodedBatch | SignalDBError | None
            try:
                answer = prepare_export(export, max_bytes)
            except SignalDBError as refusal:
                answer = refusal
            except Exception:
                answer = None  # The server meets the same fault, and logs it without the sender's text.
            answers.send(answer)
