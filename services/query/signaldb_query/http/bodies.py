"""Reads request bodies within bounds: on each one's size, values and pace, and on all of them at once."""

import asyncio
import io
import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signaldb_core.access import Principal
from signaldb_core.errors import TooLarge, Unavailable
from signaldb_core.files.json_text import count_marks
from signaldb_ingest.admission import MemoryBudget
from signaldb_query.operations.lanes import refusal, tenant_of

MAX_JSON_BYTES = 32 << 20
MAX_JSON_VALUES = 500_000
# A sender has this long for each part of this size.
PART_SECONDS, PART_BYTES = 30.0, 256 << 10

# One tenant's share is three times this: three of the largest files, or one as the argument of an MCP tool.
_BUDGET_UNIT = 36 << 20
# What a parsed value is taken to cost, and the size up to which a body's values are not worth counting.
_VALUE_BYTES, _SMALL_BYTES = 128, 16 << 10


class BodyBudget:
    """Middleware that charges a body to a memory budget until it is answered, as its values live as long."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._budget = app, MemoryBudget(_BUDGET_UNIT, partial(refusal, "large requests"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as leases:
            scope["signaldb.lease"] = lambda tenant: leases.enter_context(self._budget.lease(tenant))
            await self._app(scope, receive, send)


async def read_body(
    request: Request, limit: int, principal: Principal | None, *, is_json: bool = False
) -> bytes:
    """Stops reading as soon as the body passes the limit. All who act for no tenant count as one."""
    too_large = TooLarge(f"the request's body is over the limit of {limit >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    hold: Callable[[int, float], None] = request.scope["signaldb.lease"](tenant_of(principal))
    request.state.hold_memory = hold
    body, now = io.BytesIO(), asyncio.get_running_loop().time
    try:
        async with asyncio.timeout(PART_SECONDS) as deadline:
            async for chunk in request.stream():
                if (size := body.tell() + len(chunk)) > limit:
                    raise too_large
                if size > _SMALL_BYTES:  # So that questions are answered however full the budget is.
                    hold(size, 0)
                if size // PART_BYTES > body.tell() // PART_BYTES:
                    deadline.reschedule(now() + PART_SECONDS)
                body.write(chunk)
    except TimeoutError:
        raise Unavailable(
            f"the body came too slowly: under {PART_BYTES >> 10} KiB in {PART_SECONDS:g} seconds"
        ) from None
    data = body.getvalue()
    if is_json:
        await check_json(request, data)
    return data


async def check_json(request: Request, data: bytes, *, beside: int = 0) -> None:
    """Count the values of a body from `read_body`, and hold memory for them and for `beside` more bytes."""
    if len(data) > _SMALL_BYTES:
        if (values := await run_in_threadpool(_count_values, data)) > MAX_JSON_VALUES:
            raise TooLarge(f"the body holds over {MAX_JSON_VALUES:,} JSON values: send less at once")
        request.state.hold_memory(min(len(data) + beside + values * _VALUE_BYTES, 3 * _BUDGET_UNIT), 0)


def _count_values(data: bytes) -> int:
    encoding = json.detect_encoding(data)  # As the parser will.
    return sum(count_marks(data if encoding == "utf-8" else data.decode(encoding, "replace").encode()))


def replaying(body: bytes, then: Receive) -> Receive:
    """Offer a body that has been read to its next reader."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return unread.pop() if unread else await then()

    return receive
