"""The one export path: authorize, run the pipeline, charge the tenant, hand to the writer, answer."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from signaldb_acceptor import metrics
from signaldb_core.access import Principal
from signaldb_core.errors import BadData, Forbidden, SignalDBError, Unavailable
from signaldb_core.records.batch import Rejection
from signaldb_ingest.admission import Admission
from signaldb_ingest.pipeline import Export
from signaldb_ingest.rate_limiter import RateLimiter
from signaldb_ingest.refusals import Refusals
from signaldb_ingest.writer import Writer

# Seconds. Exporters give up after ten by default.
BODY_TIMEOUT = 30.0
WRITE_TIMEOUT = 30.0

_RESPONSES: dict[str, tuple[Callable[..., Message], str]] = {
    "logs": (ExportLogsServiceResponse, "rejected_log_records"),
    "traces": (ExportTraceServiceResponse, "rejected_spans"),
    "metrics": (ExportMetricsServiceResponse, "rejected_data_points"),
}
SIGNALS = tuple(_RESPONSES)

# Finding a series takes longer than counting in it.
_accepted, _request_seconds = cache(metrics.ACCEPTED.labels), cache(metrics.REQUEST_SECONDS.labels)

_log = logging.getLogger("signaldb.acceptor")


class KeyChecker(Protocol):
    """Turns a request's credentials into a principal, as the store's `Authenticator` does."""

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
                _accepted(table.removesuffix("s")).inc(count)
        for rejection in self.rejections:
            metrics.REJECTED.labels(self.signal, rejection.reason).inc(rejection.count)
        response, rejected_field = _RESPONSES[self.signal]
        if not self.rejections:
            return response()
        message = "; ".join(f"{r.reason} ({r.count}): {r.detail}" for r in self.rejections)
        return response(partial_success={rejected_field: self.rejected, "error_message": message})


class Receiver:
    """What the HTTP and gRPC transports share: all of an export's handling but reading and answering."""

    def __init__(
        self, writer: Writer, authenticator: KeyChecker, limiter: RateLimiter, max_bytes: int
    ) -> None:
        self.authenticator = authenticator
        self.admission = Admission(max_bytes)
        self._writer, self._limiter = writer, limiter
        self.refusals = Refusals(writer, authenticator.authenticate)

    def remembered(self, headers: Mapping[str, str]) -> Principal | None:
        """Never blocks. None means that `authenticate` must decide."""
        try:
            return self.authenticator.remembered(*credentials(headers))
        except BadData:
            return None

    def authenticate(self, headers: Mapping[str, str], signal: str) -> Principal:
        """May block on the database. A valid key's wrong dataset or tenant is noted for its owner."""
        authorization, tenant_id, dataset_id = credentials(headers)
        try:
            return self.authenticator.authenticate(authorization, tenant_id, dataset_id)
        except (BadData, Forbidden) as error:
            self.refusals.note_misdirected(authorization, signal, error)
            raise

    @contextmanager
    def serving(self, signal: str, transport: str) -> Iterator[None]:
        """Time and count one request. Only a `SignalDBError` comes out."""
        started = time.perf_counter()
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
        finally:
            _request_seconds(signal, transport).observe(time.perf_counter() - started)

    @contextmanager
    def admitting(self, principal: Principal, signal: str) -> Iterator[None]:
        """Check the principal before its body is read, and note for its dataset any refusal from here on."""
        try:
            principal.require(f"{signal}:write")
            self._limiter.admit(principal, 0)
            yield
        except SignalDBError as error:
            self.refusals.note(principal, signal, error)
            raise

    def submit(self, export: Export) -> Submitted:
        """Make the export a batch, which may wait for a turn, and hand that to the writer."""
        batch, signal = self.admission.prepare(export), export.signal
        self._limiter.admit(export.principal, rows := sum(batch.counts.values()))
        # Metrics come every minute from every process, and would crowd out the rejections that matter.
        if rows or (batch.rejections and signal != "metrics"):
            durable = self._writer.submit(batch)
        else:
            durable = Future()
            durable.set_result(None)
        return Submitted(durable, signal, batch.counts, batch.rejected, batch.rejections)
