"""A second process that decodes exports under load, since one interpreter decodes on only one core.

It keeps nothing, and whatever it fails at is decoded again in the server, so losing it loses no export.
"""

import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from signaldb_ingest.otlp import Export, read_export

# A smaller export costs more to pass over than to decode.
MIN_BYTES = 32 << 10
# A server that only ever sees a few exports should not pay for a second process.
START_AFTER_EXPORTS = 16
IDLE_SECONDS = 60
ANSWER_SECONDS = 5


class SpareDecoder:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._passed_over = 0
        self._ready = False
        self._pipe: Connection | None = None
        self.process: subprocess.Popen[bytes] | None = None

    def read(self, inflate: Callable[[], bytes | None], **arguments: Any) -> Export | None:
        """As `read_export`, or None if the caller has to do it. It never waits for a turn."""
        if not self._turn.acquire(blocking=False):
            return None
        try:
            pipe = self._ready_pipe()
            if pipe is None or (body := inflate()) is None:
                return None
            pipe.send(arguments)
            pipe.send_bytes(body)
            if not pipe.poll(ANSWER_SECONDS):
                raise TimeoutError
            export: Export | None = pipe.recv()
            return export
        except (OSError, EOFError):
            self._stop()
            return None
        finally:
            self._turn.release()

    def close(self) -> None:
        with self._turn:
            self._stop()

    def _ready_pipe(self) -> Connection | None:
        if self._pipe is None:
            self._passed_over += 1
            if self._passed_over >= START_AFTER_EXPORTS:
                self._start()
        elif not self._ready and self._pipe.poll():
            self._ready = self._pipe.recv()
        return self._pipe if self._ready else None

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
            # -P keeps the working folder off its import path. A session of its own keeps Ctrl-C from it.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            self._pipe = Connection(ours.detach())

    def _stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        if self._pipe:
            self._pipe.close()
        self.process, self._pipe, self._ready, self._passed_over = None, None, False, 0


def _serve(pipe: Connection) -> None:
    """Until the server has gone, or has had nothing for a while."""
    with suppress(OSError, EOFError):
        pipe.send(True)
        while pipe.poll(IDLE_SECONDS):
            arguments, body, export = pipe.recv(), pipe.recv_bytes(), None
            with suppress(Exception):  # The server meets it again, and answers or logs it.
                export = read_export(body, **arguments)
            pipe.send(export)


if __name__ == "__main__":
    _serve(Connection(0))
