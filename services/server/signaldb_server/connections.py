"""Uvicorn's HTTP protocol, with the bounds that it lacks on what comes before a key is checked."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 256 << 10


class BoundedProtocol(HttpToolsProtocol):
    """Ends a connection whose address and headers, or trailers, grow without end or never finish."""

    _head_bytes = 0
    _stalled: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._progressed()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's address and headers are over {MAX_HEAD_BYTES >> 10} KiB.")
        elif self.cycle is None or self.cycle.response_complete:  # Else the route keeps the time.
            self._watch()

    def on_headers_complete(self) -> None:
        self._progressed()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._progressed()
        super().on_body(body)

    def _watch(self) -> None:
        self._stalled = self._stalled or self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def _progressed(self) -> None:
        if self._stalled:
            self._stalled.cancel()
        self._head_bytes, self._stalled = 0, None
