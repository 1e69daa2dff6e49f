"""Tells a dataset's ingest health of requests that were refused whole, which exporters seldom show."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from signaldb_core.access import DatasetKey, Principal
from signaldb_core.errors import NotFound, SignalDBError
from signaldb_core.models.ingests import REFUSED_REQUEST
from signaldb_core.records.batch import Batch, Rejection
from signaldb_core.text import clean
from signaldb_ingest.limits import quoted
from signaldb_ingest.pipeline import for_writer
from signaldb_ingest.writer import Writer

# Seconds between notes of one kind. The pause doubles for as long as refusals go on.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0

_Kind = tuple[DatasetKey, str, str]
# Takes the Authorization header, a tenant id and a dataset id.
Authenticate = Callable[[str | None, str | None, str | None], Principal]


class Refusals:
    """The first of a kind is noted at once, and those that follow are added up. Nobody waits for a note."""

    def __init__(self, writer: Writer, authenticate: Authenticate) -> None:
        self._writer, self._authenticate = writer, authenticate
        self._lock = threading.Lock()
        self._unnoted: dict[_Kind, tuple[int, str]] = {}  # How many, and the last one's words.

    def note(self, principal: Principal, signal: str, error: SignalDBError) -> None:
        kind = (principal.dataset_key, signal, error.error_type)
        with self._lock:
            is_first = kind not in self._unnoted
            self._unnoted[kind] = (self._unnoted.get(kind, (0, ""))[0] + 1, str(error))
        if is_first:
            self._flush(kind, _FIRST_PAUSE)

    def note_misdirected(self, authorization: str | None, signal: str, error: SignalDBError) -> None:
        """For a request that reached no dataset: in its key's default one, if the key is valid. May block."""
        with suppress(SignalDBError):
            self.note(self._authenticate(authorization, None, None), signal, error)

    def note_wrong_path(self, authorization: str | None, path: str, port: str) -> None:
        if "metric" not in path:  # Those are not stored on any path.
            error = NotFound(f"it went to {quoted(path)} on the {port} port")
            self.note_misdirected(authorization, "traces" if "trace" in path else "logs", error)

    def _flush(self, kind: _Kind, pause: float) -> None:
        with self._lock:
            count, words = self._unnoted.pop(kind)
            if not count:
                return
            self._unnoted[kind] = (0, "")
        timer = threading.Timer(pause, self._flush, (kind, min(2 * pause, _LONGEST_PAUSE)))
        timer.daemon = True
        timer.start()
        dataset_key, signal, reason = kind
        note = Batch(
            dataset_key=dataset_key,
            ingest_id=uuid.uuid4().hex,
            signal=signal,
            arrived_ns=time.time_ns(),
            rejections=(Rejection(reason=reason, detail=clean(f"{REFUSED_REQUEST}: {words}"), count=count),),
        )
        with suppress(SignalDBError):  # The writer may be full, or have stopped.
            self._writer.submit(for_writer(note))
