"""`/healthz`, `/readyz` and `/metrics` in front of any HTTP app, and the timing of its requests."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPMethod

import anyio
from anyio import to_thread
from prometheus_client import CONTENT_TYPE_LATEST, Histogram, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

Check = Callable[[], "Fault | None"]

_THREADS = 4
_READY_SECONDS = 3

_REQUEST_SECONDS = Histogram(
    "signaldb_api_request_seconds",
    "Time to answer a request to the API.",
    ["route", "method", "status"],
    buckets=(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)
_METHODS = frozenset(HTTPMethod)


@dataclass(frozen=True, slots=True)
class Fault:
    """What is wrong with a process. One that `is_usable` all the same is to be sent requests still."""

    text: str
    is_usable: bool = False


class Monitored:
    """Probes never queue: `health` must not block, and the other two have threads of their own."""

    def __init__(self, app: ASGIApp | None, *, health: Check, readiness: Check) -> None:
        checking, scraping = anyio.CapacityLimiter(_THREADS), anyio.CapacityLimiter(_THREADS)

        async def healthz(_: Request) -> Response:
            return _verdict(health())

        async def readyz(_: Request) -> Response:
            with anyio.move_on_after(_READY_SECONDS):
                return _verdict(await to_thread.run_sync(readiness, abandon_on_cancel=True, limiter=checking))
            return _verdict(Fault("the store is not answering"))

        async def metrics(_: Request) -> Response:
            text = await to_thread.run_sync(generate_latest, limiter=scraping)
            return Response(text, media_type=CONTENT_TYPE_LATEST)

        routes = [Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)]
        self._paths = {route.path for route in routes}
        self._own = Starlette(routes=routes)
        self._own.router.redirect_slashes = False
        self._app = app or self._own

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._own if scope.get("path") in self._paths else self._app)(scope, receive, send)


def timed(app: ASGIApp) -> ASGIApp:
    async def timed_app(scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
            await send(message)

        try:
            await app(scope, receive, note_status)
        finally:
            if scope["type"] == "http":
                # The route's template and never the path, so that callers cannot make up new series.
                route = getattr(scope.get("route"), "path", "other")
                method = scope["method"] if scope["method"] in _METHODS else "other"
                _REQUEST_SECONDS.labels(route, method, status).observe(time.perf_counter() - started)

    return timed_app


def _verdict(fault: Fault | None) -> Response:
    if fault is None:
        return JSONResponse({"status": "ok"})
    if fault.is_usable:
        return JSONResponse({"status": "degraded", "error": fault.text})
    return JSONResponse({"status": "error", "errorType": "unavailable", "error": fault.text}, 503)
