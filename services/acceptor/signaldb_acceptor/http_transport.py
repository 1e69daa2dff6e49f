"""OTLP over HTTP: `POST /v1/logs`, `/v1/traces` and `/v1/metrics`.

It is plain ASGI, since a framework's layers would cost about as much as a small export does.
"""

import asyncio
import io
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from starlette.types import Receive, Scope, Send

from signaldb_acceptor import receiver as shared
from signaldb_acceptor.receiver import Receiver, Submitted
from signaldb_acceptor.status import UnsupportedType, status_of
from signaldb_core.access import Principal
from signaldb_core.errors import BadData, NotFound, RateLimited, SignalDBError, Unavailable
from signaldb_ingest.admission import INLINE_BYTES, TURN_TIMEOUT, busy, is_inline
from signaldb_ingest.limits import quoted
from signaldb_ingest.otlp.compression import read_encoding, too_large
from signaldb_ingest.pipeline import Export
from signaldb_ingest.turns import Turns

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
# Exporters take a redirect for success and lose the batch, so both forms are served.
_SIGNALS = {f"/v1/{signal}{slash}": signal for signal in shared.SIGNALS for slash in ("", "/")}
# Exports wait on these for their turn to be decoded, so one tenant must not take them all.
_THREADS, _THREADS_EACH = 48, 16
# Beyond its threads, a tenant's exports wait within its share of memory.
_MAX_WAITING = 1024

_Headers = dict[str, str]
_Answer = tuple[int, Message, _Headers]


class HttpApp:
    """The ASGI app of the OTLP port, for one event loop."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver, self._waiters = receiver, _Waiters()
        # Threads of its own, so that a flood of exports never holds up queries.
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="otlp-http")
        self._turns = Turns(
            at_once=_THREADS,
            each=_THREADS_EACH,
            wait_seconds=TURN_TIMEOUT,
            refusal=busy,
            max_open=_MAX_WAITING,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
            return
        # Of a header that is sent twice, the first counts.
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"][::-1]}
        media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if (signal := _SIGNALS.get(scope["path"])) and scope["method"] == "POST":
            status, message, more = await self._export(signal, headers, media_type, receive)
        else:
            message = status_of(NotFound("this port takes OTLP: POST to /v1/logs or /v1/traces"))
            status, more = (405, {"allow": "POST"}) if signal else (404, {})
            if scope["method"] == "POST":
                sent = headers.get("authorization"), scope["path"], "OTLP"
                await asyncio.wrap_future(
                    self._threads.submit(self._receiver.refusals.note_wrong_path, *sent)
                )
        body = (
            MessageToJson(message, indent=None).encode()
            if media_type == _JSON
            else message.SerializeToString()
        )
        more |= {
            "content-length": str(len(body)),
            "content-type": _JSON if media_type == _JSON else _PROTOBUF,
        }
        raw = [(name.encode(), value.encode()) for name, value in more.items()]
        await send({"type": "http.response.start", "status": status, "headers": raw})
        await send({"type": "http.response.body", "body": body})

    async def _export(self, signal: str, headers: _Headers, media_type: str, receive: Receive) -> _Answer:
        receiver, principal = self._receiver, None
        try:
            with receiver.serving(signal, "http"):
                principal = await self._authenticate(headers, signal)
                with receiver.admitting(principal, signal):
                    submitted = await self._submit(principal, signal, headers, media_type, receive)
                    await self._waiters.until_durable(submitted.durable)
                    return 200, submitted.acknowledge(), {}
        except SignalDBError as error:
            more = {} if error.retry_after is None else {"retry-after": str(math.ceil(error.retry_after))}
            if principal and isinstance(error, RateLimited):
                more |= dict.fromkeys(
                    ("x-ratelimit-limit", "x-ratelimit-burst"), str(principal.records_per_second)
                )
            return error.status, status_of(error), more

    async def _authenticate(self, headers: _Headers, signal: str) -> Principal:
        if principal := self._receiver.remembered(headers):
            return principal
        return await asyncio.wrap_future(self._threads.submit(self._receiver.authenticate, headers, signal))

    async def _submit(
        self, principal: Principal, signal: str, headers: _Headers, media_type: str, receive: Receive
    ) -> Submitted:
        receiver, tenant = self._receiver, principal.dataset_key.tenant
        if media_type not in (_JSON, _PROTOBUF, "application/protobuf", ""):
            raise UnsupportedType(
                f"Content-Type {quoted(media_type)} is not supported: use {_PROTOBUF} or {_JSON}"
            )
        encoding, limit = read_encoding(headers.get("content-encoding", "")), receiver.admission.max_bytes
        if int(headers.get("content-length", 0)) > limit:
            raise too_large(limit)
        with receiver.admission.memory.lease(tenant) as hold:
            body = await _read(receive, limit, hold)
            export = Export(
                principal=principal, signal=signal, body=body, is_json=media_type == _JSON, encoding=encoding
            )
            if is_inline(export):
                return receiver.submit(export)
            async with self._turns.awaited(tenant):
                return await asyncio.wrap_future(self._threads.submit(receiver.submit, export))


async def _read(receive: Receive, limit: int, hold: Callable[[int, float], None]) -> bytes:
    body, has_more = io.BytesIO(), True
    try:
        async with asyncio.timeout(shared.BODY_TIMEOUT):
            while has_more:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise BadData("the sender hung up before the body ended")
                chunk, has_more = message.get("body", b""), message.get("more_body", False)
                if (size := body.tell() + len(chunk)) > limit:
                    raise too_large(limit)
                # Memory is taken as bytes come, so a sender that stalls holds only what it has sent.
                if size > INLINE_BYTES:
                    hold(size, 0)
                body.write(chunk)
    except TimeoutError:
        raise Unavailable(f"the body did not arrive within {shared.BODY_TIMEOUT:g} seconds") from None
    return body.getvalue()


class _Waiters:
    """Wakes the event loop once for all the exports that one sync of the log made durable."""

    def __init__(self) -> None:
        self._done: deque[asyncio.Future[None]] = deque()
        self._is_waking = False

    async def until_durable(self, durable: Future[None]) -> None:
        """Giving up does not call the append off."""
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[None] = loop.create_future()
        timer = loop.call_later(shared.WRITE_TIMEOUT, _wake, waiter)
        durable.add_done_callback(lambda _: self._note_done(waiter))
        try:
            await waiter
        finally:
            timer.cancel()
        try:
            durable.result(0)
        except TimeoutError:
            raise shared.not_durable() from None

    def _note_done(self, waiter: asyncio.Future[None]) -> None:
        """On any thread."""
        self._done.append(waiter)
        if not self._is_waking and not (loop := waiter.get_loop()).is_closed():
            self._is_waking = True
            loop.call_soon_threadsafe(self._wake_all)

    def _wake_all(self) -> None:
        self._is_waking = False  # First, so that one which is noted from here on wakes the loop again.
        while self._done:
            _wake(self._done.popleft())


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
