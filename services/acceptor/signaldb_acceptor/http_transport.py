"""OTLP over HTTP: `POST /v1/logs`, `/v1/traces` and `/v1/metrics`."""

import asyncio
import io
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from signaldb_acceptor import receiver as shared
from signaldb_acceptor.receiver import Receiver, Submitted
from signaldb_acceptor.status import UnsupportedType, status_of
from signaldb_core.access import Principal
from signaldb_core.errors import BadData, NotFound, RateLimited, SignalDBError, Unavailable
from signaldb_ingest.admission import TURN_TIMEOUT, busy, is_inline
from signaldb_ingest.limits import quoted
from signaldb_ingest.otlp.compression import read_encoding, too_large
from signaldb_ingest.pipeline import Export
from signaldb_ingest.turns import Turns

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
# Exports wait on these for their turn to be decoded, so one tenant must not take them all.
_THREADS, _THREADS_EACH = 48, 16
# Beyond its threads, a tenant's exports wait within its share of memory.
_MAX_WAITING = 1024


def http_app(receiver: Receiver) -> Starlette:
    # Threads of its own, so that a flood of exports never holds up queries.
    threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="otlp-http")
    turns = Turns(
        at_once=_THREADS, each=_THREADS_EACH, wait_seconds=TURN_TIMEOUT, refusal=busy, max_open=_MAX_WAITING
    )
    routes = [
        Route(f"/v1/{signal}{slash}", _Endpoint(receiver, threads, turns, signal).export, methods=["POST"])
        for signal in shared.SIGNALS
        for slash in ("", "/")
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
    # Exporters take a redirect for success, and lose the batch.
    app.router.redirect_slashes = False
    return app


class _Endpoint:
    def __init__(self, receiver: Receiver, threads: ThreadPoolExecutor, turns: Turns, signal: str) -> None:
        self._receiver, self._threads, self._turns, self._signal = receiver, threads, turns, signal

    async def export(self, request: Request) -> Response:
        principal = None
        try:
            with self._receiver.serving(self._signal, "http"):
                principal = await self._authenticate(request)
                with self._receiver.admitting(principal, self._signal):
                    submitted = await self._submit(request, principal)
                    await _durable(submitted)
                    return _answer(request, submitted.acknowledge())
        except SignalDBError as error:
            response = _answer(request, status_of(error), error.status)
            if error.retry_after is not None:
                response.headers["Retry-After"] = str(math.ceil(error.retry_after))
            if principal and isinstance(error, RateLimited):
                rate = str(principal.records_per_second)
                response.headers.update({"X-RateLimit-Limit": rate, "X-RateLimit-Burst": rate})
            return response

    async def _authenticate(self, request: Request) -> Principal:
        authenticator, credentials = self._receiver.authenticator, shared.credentials(request.headers)
        return authenticator.remembered(*credentials) or await asyncio.get_running_loop().run_in_executor(
            self._threads, authenticator.authenticate, *credentials
        )

    async def _submit(self, request: Request, principal: Principal) -> Submitted:
        receiver, media_type = self._receiver, _media_type(request)
        if media_type not in (_JSON, _PROTOBUF, "application/protobuf", ""):
            raise UnsupportedType(
                f"Content-Type {quoted(media_type)} is not supported: use {_PROTOBUF} or {_JSON}"
            )
        is_json, encoding = media_type == _JSON, read_encoding(request.headers.get("content-encoding", ""))
        with receiver.admission.memory.lease(principal.dataset_key.tenant) as hold:
            body = await self._read(request, hold)
            export = Export(
                principal=principal, signal=self._signal, body=body, is_json=is_json, encoding=encoding
            )
            if is_inline(export):
                return receiver.submit(export)
            async with self._turns.awaited(principal.dataset_key.tenant):
                return await asyncio.get_running_loop().run_in_executor(
                    self._threads, receiver.submit, export
                )

    async def _read(self, request: Request, hold: Callable[[int, float], None]) -> bytes:
        limit = self._receiver.admission.max_bytes
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large(limit)
        body = io.BytesIO()
        try:
            async with asyncio.timeout(shared.BODY_TIMEOUT):
                async for chunk in request.stream():
                    if (size := body.tell() + len(chunk)) > limit:
                        raise too_large(limit)
                    # Memory is taken as bytes come, so a sender that stalls holds only what it has sent.
                    hold(size, 0)
                    body.write(chunk)
        except TimeoutError:
            raise Unavailable(f"the body did not arrive within {shared.BODY_TIMEOUT:g} seconds") from None
        except ClientDisconnect:
            raise BadData("the sender hung up before the body ended") from None
        return body.getvalue()


async def _durable(submitted: Submitted) -> None:
    # The writer's future is already running, so giving up on it does not call the append off.
    try:
        async with asyncio.timeout(shared.WRITE_TIMEOUT):
            await asyncio.wrap_future(submitted.durable)
    except TimeoutError:
        raise shared.not_durable() from None


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _answer(request: Request, message: Message, status: int = 200) -> Response:
    if _media_type(request) == _JSON:
        return Response(MessageToJson(message, indent=None), status, media_type=_JSON)
    return Response(message.SerializeToString(), status, media_type=_PROTOBUF)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    status = status_of(NotFound("this port takes OTLP: POST to /v1/logs or /v1/traces"))
    response = _answer(request, status, error.status_code)
    response.headers.update(error.headers or {})
    return response
