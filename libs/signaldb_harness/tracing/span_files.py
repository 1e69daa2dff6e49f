"""A run's spans wait in a file beside its results, where no queue can fill up and no outage loses them.

After the first line come OTLP export requests, each behind its length in four bytes, big-endian.
"""

import threading
from collections.abc import Iterator
from pathlib import Path

from signaldb_core.errors import BadData

_FIRST_LINE = b"signaldb spans 1\n"


def spans_beside(results: Path) -> Path:
    return results.with_name(results.name + ".spans")


class SpanFile:
    """Appends export requests to a new file. Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        self._file, self._lock = path.open("wb"), threading.Lock()
        self._file.write(_FIRST_LINE)

    def add(self, request: bytes) -> None:
        with self._lock:
            if not self._file.closed:  # A task that was given up on may outlive its run.
                self._file.write(len(request).to_bytes(4) + request)
                self._file.flush()

    def close(self) -> None:
        with self._lock:
            self._file.close()


def requests_in(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        if file.readline(len(_FIRST_LINE)) != _FIRST_LINE:
            raise BadData(f"{path} is not a file of spans that this release can read")
        while length := file.read(4):
            request = file.read(size := int.from_bytes(length))
            if len(length) < 4 or len(request) < size:
                raise BadData(f"{path} ends too early")
            yield request
