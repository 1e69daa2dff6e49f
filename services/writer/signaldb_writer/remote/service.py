"""Offers this process's writer to acceptors and query services."""

import hmac
import struct
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import pyarrow as pa

from signaldb_core.errors import Unavailable
from signaldb_ingest.codec import NewerBatch, decode
from signaldb_writer.backlog import OverShare
from signaldb_writer.local import LocalWriter
from signaldb_writer.remote import protocol
from signaldb_writer.remote.protocol import Membership, WaitAnswer, WaitRequest

# A call holds its thread until the fsync, so this is also the largest group that shares one.
_THREADS = 96
_WAITING_THREADS = 32
_LONGEST_WAIT = 60


def writer_service(writer: LocalWriter, membership: Membership) -> grpc.Server:
    """An unbound, unstarted server."""
    return grpc.server(
        ThreadPoolExecutor(_THREADS, thread_name_prefix="signaldb-writer"),
        handlers=[_Service(writer, membership)],
        maximum_concurrent_rpcs=4 * _THREADS,
        options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", protocol.MAX_BATCH_BYTES)],
    )


class _Service(grpc.GenericRpcHandler):
    def __init__(self, writer: LocalWriter, membership: Membership) -> None:
        self._writer, self._expected = writer, membership.headers
        self._waiting = threading.Semaphore(_WAITING_THREADS)
        self._methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            protocol.SUBMIT: grpc.unary_unary_rpc_method_handler(self._submit),
            protocol.WAIT: grpc.unary_unary_rpc_method_handler(self._wait),
        }

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        headers = dict(details.invocation_metadata)
        key = str(headers.get(protocol.KEY_HEADER, ""))
        if not hmac.compare_digest(key.encode(), self._expected[protocol.KEY_HEADER].encode()):
            return _refusal(grpc.StatusCode.UNAUTHENTICATED, "give every process the same cluster_key")
        if headers.get(protocol.STORE_HEADER) != self._expected[protocol.STORE_HEADER]:
            return _refusal(grpc.StatusCode.FAILED_PRECONDITION, "give every process the same database_url")
        return self._methods.get(details.method)

    def _submit(self, payload: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            # What the commit loop could not read must not reach the log.
            dataset_key = decode(payload).dataset_key
        except NewerBatch as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        except (struct.error, ValueError, LookupError, TypeError, OSError, pa.ArrowException):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the message is not a batch")
        try:
            self._writer.submit_encoded(dataset_key, payload).result()
        except OverShare as error:
            context.abort(protocol.OVER_SHARE, str(error))
        except Unavailable as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return b""

    def _wait(self, message: bytes, context: grpc.ServicerContext) -> bytes:
        request = WaitRequest.model_validate_json(message)
        # Waiters must leave threads for batches. One that finds no room is told "not yet", and asks again.
        has_room = self._waiting.acquire(blocking=False)
        try:
            timeout = min(request.timeout, _LONGEST_WAIT) if has_room else 0
            stored = self._writer.wait_until_stored(timeout, request.dataset_key)
        finally:
            if has_room:
                self._waiting.release()
        trouble = self._writer.trouble(request.dataset_key)
        return (
            WaitAnswer(wal_id=self._writer.wal_id, stored=stored, trouble=trouble).model_dump_json().encode()
        )


def _refusal(code: grpc.StatusCode, advice: str) -> "grpc.RpcMethodHandler[Any, Any]":
    # As a streaming method, so that it answers without taking in a stranger's message.
    def refuse(_: Iterator[bytes], context: grpc.ServicerContext) -> None:
        context.abort(code, advice)

    return grpc.stream_unary_rpc_method_handler(refuse)
