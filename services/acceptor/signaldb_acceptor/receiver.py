"""The one export path: authorize, inflate, decode, charge the tenant, hand to the writer, answer."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from signaldb_acceptor import metrics
from signaldb_core.access import DatasetKey, Principal
from signaldb_core.errors import SignalDBError, Unavailable
from signaldb_core.records.batch import AnyBatch, Batch, Rejection
from signaldb_core.text import clean
from signaldb_ingest import RateLimiter, Writer, decode_pool, read_export
from signaldb_ingest.admission import MemoryBudget, busy
from signaldb_ingest.otlp.compression import inflate, too_large
from signaldb_ingest.otlp.export import SMALL_EXPORT_BYTES, read_small_export
from signaldb_ingest.processors import Processing, load

# Seconds. Exporters give up after ten by default.
BODY_TIMEOUT = 30.0
WRITE_TIMEOUT = 30.0
TURN_TIMEOUT = 5.0
# A dataset's refused requests are noted at most this often for each reason.
NOTE_INTERVAL = 10.0
# Larger exports are decoded one at a time, apart from the others.
ORDINARY_BODY_BYTES = 4 << 20
MIN_BUDGET_UNIT = 64 << 20

_RESPONSES: dict[str, tuple[Callable[..., Message], str]] = {
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "metrics": (ExportMetricsServiceResponse, "rejected_data_points"),
}
SIGNALS = tuple(_RESPONSES)

_log = logging.getLogger("signaldb.acceptor")


class Authenticator(Protocol):
    def authenticate(
        self, authorization: str | None, tenant_id: str | None, dataset_id: str | None, /
    ) -> Principal:
        """May block on the database."""

    def remembered(
        self, authorization: str | None, tenant_id: str | None, dataset_id: str | None, /
    ) -> Principal | None:
        """Never blocks."""


def credentials(headers: Mapping[str, str]) -> tuple[str | None, str | None, str | None]:
    return headers.get("authorization"), headers.get("x-tenant-id"), headers.get("x-dataset-id")


def not_durable() -> Unavailable:
    return Unavailable("the export was not made durable in time: send it again")


@contextmanager
def _taking(turn: threading.Semaphore) -> Iterator[None]:
    if not turn.acquire(timeout=TURN_TIMEOUT):
        raise busy()
    try:
        yield
    finally:
        turn.release()


@dataclass(frozen=True, slots=True)
class Submitted:
    """An export on its way to the writer. It holds no rows, so waiting for it takes no memory."""

    durable: Future[None]
    signal: str
    counts: dict[str, int]
    rejected: int
    rejections: tuple[Rejection, ...]

    def acknowledge(self) -> Message:
        """Count the export, which is now durable, and return its answer."""
        for table, count in self.counts.items():
            if count:
                metrics.ACCEPTED.labels(table.removesuffix("s")).inc(count)
        for rejection in self.rejections:
            metrics.REJECTED.labels(self.signal, rejection.reason).inc(rejection.count)
        response, rejected_field = _RESPONSES[self.signal]
        if not self.rejections:
            return response()
        message = "; ".join(f"{r.reason} ({r.count}): {r.detail}" for r in self.rejections)
        return response(partial_success={rejected_field: self.rejected, "error_message": message})


class Receiver:
    def __init__(
        self, writer: Writer, authenticator: Authenticator, limiter: RateLimiter, max_bytes: int
    ) -> None:
        self.authenticator = authenticator
        self.max_bytes = max_bytes
        self.memory = MemoryBudget(max(max_bytes, MIN_BUDGET_UNIT))
        self._writer, self._limiter = writer, limiter
        # Two decodes at once only fight over the interpreter. But processors may take any time.
        self._plain_turn, self._processed_turn = threading.Semaphore(1), threading.Semaphore(2)
        self._large_turn = threading.Semaphore(1)
        self.pool = decode_pool.DecodePool()
        self._notes_lock = threading.Lock()
        # When each kind of refusal was last noted, and how many have gone unnoted since.
        self._notes: dict[tuple[DatasetKey, str, str], tuple[float, int]] = {}

    @contextmanager
    def serving(self, signal: str, transport: str) -> Iterator[None]:
        """Time and count one request. Only a `SignalDBError` comes out."""
        with metrics.REQUEST_SECONDS.labels(signal, transport).time():
            try:
                yield
            except SignalDBError as error:
                metrics.REFUSED.labels(signal, error.error_type).inc()
                raise
            except Exception as error:
                _log.exception("an OTLP %s export failed", signal)
                metrics.REFUSED.labels(signal, "internal").inc()
                # Exporters drop a batch on 500, and keep it on 503.
                raise Unavailable("the server failed on this export; its log says why") from error

    @contextmanager
    def admitting(self, principal: Principal, signal: str) -> Iterator[None]:
        """Check the principal before its body is read, and note for its dataset any refusal from here on."""
        try:
            principal.require(f"{signal}:write")
            self._limiter.admit(principal, 0)
            yield
        except SignalDBError as error:
            self._note(principal, signal, error)
            raise

    def submit(
        self, principal: Principal, signal: str, body: bytes, *, is_json: bool, encoding: str | None
    ) -> Submitted:
        """Wait for a turn to inflate and decode the body, then hand it to the writer."""

        def here(turn: threading.Semaphore, limit: int) -> Submitted | None:
            with _taking(turn):
                plain = inflate(body, encoding, limit)
                return None if plain is None else self.submit_plain(principal, signal, plain, is_json=is_json)

        ordinary = min(ORDINARY_BODY_BYTES, self.max_bytes)
        if not principal.processors and len(body) >= decode_pool.MIN_BYTES >> (3 if encoding else 0):
            whose = {"dataset_key": principal.dataset_key, "arrived_ns": time.time_ns()}
            inflated = partial(inflate, body, encoding, ordinary)
            if answer := self.pool.read(inflated, signal=signal, is_json=is_json, **whose):
                return self._hand_over(principal, *answer)
        usual_turn = self._processed_turn if principal.processors else self._plain_turn
        if submitted := here(usual_turn, ordinary) or here(self._large_turn, self.max_bytes):
            return submitted
        raise too_large(self.max_bytes)

    def submit_plain(self, principal: Principal, signal: str, body: bytes, *, is_json: bool) -> Submitted:
        """Like `submit`, for a body that is not compressed. It never waits for a turn."""
        dataset_key, now = principal.dataset_key, time.time_ns()
        if len(body) <= SMALL_EXPORT_BYTES and not (is_json or principal.processors or signal == "metrics"):
            return self._hand_over(
                principal, *read_small_export(body, signal=signal, dataset_key=dataset_key, arrived_ns=now)
            )
        read = partial(
            read_export, body, signal=signal, is_json=is_json, dataset_key=dataset_key, arrived_ns=now
        )
        if principal.processors:
            processing = Processing(load(principal.processors))
            with processing.discreetly(principal.tenant_id):
                export = read(processing=processing)
        else:
            export = read()
        return self._hand_over(principal, export.batch, export.rejected)

    def _hand_over(self, principal: Principal, batch: AnyBatch, rejected: int) -> Submitted:
        counts, signal = batch.counts, batch.signal
        self._limiter.admit(principal, rows := sum(counts.values()))
        # Metrics come every minute from every process, and would crowd out the rejections that matter.
        if rows or (batch.rejections and signal != "metrics"):
            durable = self._writer.submit(batch)
        else:
            durable = Future()
            durable.set_result(None)
        return Submitted(durable, signal, counts, rejected, batch.rejections)

    def _note(self, principal: Principal, signal: str, error: SignalDBError) -> None:
        """Best effort: nobody waits for the note to be stored."""
        kind, now = (principal.dataset_key, signal, error.error_type), time.monotonic()
        with self._notes_lock:
            last, unnoted = self._notes.get(kind, (now - NOTE_INTERVAL, 0))
            due = now >= last + NOTE_INTERVAL or kind not in self._notes
            self._notes[kind] = (now, 0) if due else (last, unnoted + 1)
        if due:
            detail = clean(f"a whole request was refused: {error}")
            self._writer.submit(
                Batch(
                    dataset_key=principal.dataset_key,
                    ingest_id=uuid.uuid4().hex,
                    signal=signal,
                    arrived_ns=time.time_ns(),
                    rejections=(Rejection(reason=error.error_type, detail=detail, count=unnoted + 1),),
                )
            )
