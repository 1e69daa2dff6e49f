"""A file that is streamed from the store, within bounds on how many there are and how long each takes."""

import asyncio
from collections.abc import AsyncIterator, Generator
from functools import partial

from anyio import CancelScope
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from signaldb_core.access import Principal
from signaldb_query.operations.lanes import Lanes, tenant_of

# A receiver has this long for each part of this size.
PART_SECONDS, PART_BYTES = 60.0, 256 << 10
# And a tenant's download this long in all. A backup has no such limit, as a store may be of any size.
WHOLE_SECONDS = 3600.0


class Download(StreamingResponse):
    """An answer that a browser saves as a file. Each piece is made in a turn of the tenant's.

    One that fails or runs out of time is broken off, so that no client takes it for a whole file.
    """

    def __init__(
        self,
        pieces: Generator[bytes, None, None],
        *,
        lanes: Lanes,
        principal: Principal | None,
        media_type: str,
        file_name: str,
    ) -> None:
        headers = {
            "Content-Disposition": f'attachment; filename="{file_name}"',
            "X-Content-Type-Options": "nosniff",
        }
        super().__init__(self._parts(), media_type=media_type, headers=headers)
        self._pieces, self._lanes, self._principal = pieces, lanes, principal
        self._piece: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._lanes.downloads.awaited(tenant_of(self._principal)):
            try:
                # Before the headers go out, so that an early failure is answered as one.
                await self._make_piece(patient=False)
                await self._send_in_time(scope, receive, send)
            finally:
                # A backup's client that hangs up must not keep a database connection.
                with CancelScope(shield=True):
                    await run_in_threadpool(self._pieces.close)

    async def _send_in_time(self, scope: Scope, receive: Receive, send: Send) -> None:
        now = asyncio.get_running_loop().time
        ends_at = now() + WHOLE_SECONDS if self._principal else float("inf")

        async def send_part(message: Message) -> None:
            if now() > ends_at:
                raise _TooSlow
            try:
                async with asyncio.timeout(PART_SECONDS):
                    await send(message)
            except TimeoutError:
                raise _TooSlow from None

        try:
            await super().__call__(scope, receive, send_part)
        except* _TooSlow:
            pass  # The server closes the connection of an answer that is left unfinished.

    async def _make_piece(self, *, patient: bool) -> None:
        self._piece = None
        work = partial(next, self._pieces, None)
        self._piece = await self._lanes.run(self._principal, "download", work, patient=patient)

    async def _parts(self) -> AsyncIterator[bytes]:
        while self._piece is not None:
            for start in range(0, len(self._piece), PART_BYTES):
                yield self._piece[start : start + PART_BYTES]
            await self._make_piece(patient=True)


class _TooSlow(Exception):
    pass
