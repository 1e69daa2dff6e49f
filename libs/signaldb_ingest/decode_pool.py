"""A second process that decodes exports under load, since one interpreter decodes on only one core.

It keeps nothing, and whatever it fails at is decoded again in the server, so losing it loses no export.
"""

import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import chain
from multiprocessing.connection import Connection, wait
from typing import Any

from signaldb_core.records.batch import EncodedBatch
from signaldb_ingest.codec import encoded
from signaldb_ingest.otlp.export import read_export

# A smaller export costs more to pass over than to decode.
MIN_BYTES = 32 << 10
# A server that only ever sees a few exports should not pay for a second process.
START_AFTER_EXPORTS = 16
# Each carries one export at a time. With several, the next export is there when one is done.
PIPES = 4
IDLE_SECONDS = 60
ANSWER_SECONDS = 4  # For each send and receive. Exporters give up after ten.

Answer = tuple[EncodedBatch, int]  # With the number of records that were rejected.


class _Process:
    def __init__(self) -> None:
        with ExitStack() as stack:
            pairs = [tuple(map(stack.enter_context, socket.socketpair())) for _ in range(PIPES)]
            for end in chain(*pairs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            patience = struct.pack("ll", *divmod(int(ANSWER_SECONDS * 1e6), 10**6))
            for ours, _ in pairs:
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, patience)
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, patience)
            theirs = [end.fileno() for _, end in pairs]
            # -P keeps the working folder off its import path. A session of its own keeps Ctrl-C from it.
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=theirs,
                start_new_session=True,
            )
            # A pipe closes when it is dropped, which is after any thread that still waits on it is done.
            self.free = [Connection(end.detach()) for end, _ in pairs]
        self._ready = False

    def take_pipe(self) -> Connection | None:
        if not self._ready and self.free[0].poll():
            self._ready = self.free[0].recv()
        return self.free.pop() if self._ready and self.free else None


class DecodePool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passed_over = 0
        self.process: _Process | None = None

    def read(self, inflate: Callable[[], bytes | None], **arguments: Any) -> Answer | None:
        """As `read_export`, or None if the caller has to do it. It never waits for a pipe."""
        process = None
        try:
            with self._lock:
                process = self._started()
                if process is None or (pipe := process.take_pipe()) is None:
                    return None
            return self._ask(process, pipe, inflate, arguments)
        except (OSError, EOFError):
            self._stop(process)
            return None

    def close(self) -> None:
        self._stop(self.process)

    @staticmethod
    def _ask(
        process: _Process, pipe: Connection, inflate: Callable[[], bytes | None], arguments: dict[str, Any]
    ) -> Answer | None:
        answer: Answer | None = None
        try:
            body = inflate()
        except BaseException:
            process.free.append(pipe)
            raise
        if body is not None:
            pipe.send((body, arguments))
            answer = pipe.recv()
        # Never after a failure, when a late answer could reach the pipe's next user.
        process.free.append(pipe)
        return answer

    def _started(self) -> _Process | None:
        if self.process is None:
            self._passed_over += 1
            if self._passed_over >= START_AFTER_EXPORTS:
                self._passed_over = 0
                self.process = _Process()
        return self.process

    def _stop(self, process: _Process | None) -> None:
        with self._lock:
            if self.process is process:
                self.process = None
        if process:
            process.child.kill()
            process.child.wait()


def _serve(pipes: list[Connection]) -> None:
    """Until the server has gone, or has had nothing for a while."""
    with suppress(OSError, EOFError):
        pipes[0].send(True)
        while ready := wait(pipes, IDLE_SECONDS):
            for pipe in (each for each in pipes if each in ready):
                (body, arguments), answer = pipe.recv(), None
                with suppress(Exception):  # The server meets it again, and answers or logs it.
                    export = read_export(body, **arguments)
                    answer = encoded(export.batch), export.rejected
                pipe.send(answer)


if __name__ == "__main__":
    _serve([Connection(int(number)) for number in sys.argv[1:]])
