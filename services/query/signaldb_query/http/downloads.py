"""A file that is streamed from the store."""

from collections.abc import Generator

from anyio import CancelScope
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send


class Download(StreamingResponse):
    """An answer that a browser saves as a file, sent piece by piece."""

    def __init__(self, pieces: Generator[bytes, None, None], media_type: str, file_name: str) -> None:
        headers = {
            "Content-Disposition": f'attachment; filename="{file_name}"',
            "X-Content-Type-Options": "nosniff",
        }
        super().__init__(pieces, media_type=media_type, headers=headers)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # A client that hangs up must not keep a database connection.
            with CancelScope(shield=True):
                await run_in_threadpool(self._pieces.close)
