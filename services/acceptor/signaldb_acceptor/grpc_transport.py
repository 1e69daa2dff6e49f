"""OTLP over gRPC."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from signaldb_acceptor import receiver as shared
from signaldb_acceptor.receiver import Receiver, Submitted
from signaldb_acceptor.status import code_of, retry_info, status_of
from signaldb_core.access import Principal
from signaldb_core.errors import BadData, SignalDBError
from signaldb_ingest import admission
from signaldb_ingest.pipeline import Export
from signaldb_ingest.turns import Turns

_SERVICES = {
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}
# A call keeps its thread until it is durable, so a tenant's calls beyond its share are refused at once.
_THREADS, _THREADS_EACH = 256, 64


def grpc_server(receiver: Receiver) -> grpc.Server:
    """The caller binds and starts it."""
    # A few threads are left over, to do the refusing.
    turns = Turns(at_once=_THREADS - 8, each=_THREADS_EACH, wait_seconds=0, refusal=admission.busy)
    server = grpc.server(
        ThreadPoolExecutor(_THREADS, thread_name_prefix="otlp-grpc"),
        options=[
            # The library holds gzip and deflate to this limit too, as it inflates them.
            ("grpc.max_receive_message_length", receiver.admission.max_bytes),
            # A call that waits for a thread buffers 64 KiB, instead of a window that grows with the link.
            ("grpc.http2.bdp_probe", 0),
            # Otherwise a second server would share the port instead of failing to start.
            ("grpc.so_reuseport", 0),
        ],
    )
    # Export is a unary call. Served as a stream, which is the same on the wire, it is authenticated and
    # given memory before its message is read.
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(
                service,
                {"Export": grpc.stream_unary_rpc_method_handler(partial(_export, receiver, turns, signal))},
            )
            for signal, service in _SERVICES.items()
        ]
    )
    return server


def _export(
    receiver: Receiver, turns: Turns, signal: str, messages: Iterator[bytes], context: grpc.ServicerContext
) -> bytes:
    try:
        with receiver.serving(signal, "grpc"):
            headers = {key: value for key, value in context.invocation_metadata() if isinstance(value, str)}
            principal = receiver.authenticate(headers, signal)
            with receiver.admitting(principal, signal), turns.taken(principal.dataset_key.tenant):
                submitted = _submit(receiver, principal, signal, messages, context)
                try:
                    submitted.durable.result(shared.WRITE_TIMEOUT)
                except TimeoutError:
                    raise shared.not_durable() from None
                return submitted.acknowledge().SerializeToString()
    except SignalDBError as error:
        trailers = [("grpc-status-details-bin", status_of(error).SerializeToString())]
        if error.retry_after is not None:
            # The Python exporter reads its delay only from here.
            trailers.append(("google.rpc.retryinfo-bin", retry_info(error.retry_after).SerializeToString()))
        context.set_trailing_metadata(tuple(trailers))
        context.abort(code_of(error), str(error))


def _submit(
    receiver: Receiver,
    principal: Principal,
    signal: str,
    messages: Iterator[bytes],
    context: grpc.ServicerContext,
) -> Submitted:
    with receiver.admission.memory.lease(principal.dataset_key.tenant) as hold:
        # A message's size is known only once it is here.
        hold(receiver.admission.max_bytes, admission.TURN_TIMEOUT)
        body = _read(messages, context, receiver.admission.max_bytes)
        hold(len(body), 0)
        return receiver.submit(Export(principal=principal, signal=signal, body=body))


def _read(messages: Iterator[bytes], context: grpc.ServicerContext, limit: int) -> bytes:
    timer = threading.Timer(shared.BODY_TIMEOUT, context.cancel)
    if context.time_remaining() > shared.BODY_TIMEOUT:
        timer.start()
    try:
        return next(messages)
    except (grpc.RpcError, StopIteration):
        # The library has already answered, and does not tell us which it was.
        raise BadData(f"the message was over {limit:,} bytes, damaged, or never finished") from None
    finally:
        timer.cancel()
