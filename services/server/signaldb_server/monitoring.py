"""`/healthz`, `/readyz` and `/metrics` in front of any HTTP app, and the timing of its requests."""

import time
from collections.abc import Callable
from http import HTTPMethod

from prometheus_client import CONTENT_TYPE_LATEST, Histogram, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Says what is wrong, or None.
Check = Callable[[], str | None]

_REQUEST_SECONDS = Histogram(
    "signaldb_api_request_seconds",
    "Time to answer a request to the API.",
    ["route", "method", "status"],
    buckets=(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
)
_METHODS = frozenset(HTTPMethod)


class Monitored:
    def __init__(self, app: ASGIApp | None, *, health: Check, readiness: Check) -> None:
        routes = [
            Route("/healthz", lambda _: _verdict(health())),
            Route("/readyz", lambda _: _verdict(readiness())),
            Route("/metrics", _metrics),
        ]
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


def _verdict(trouble: str | None) -> Response:
    if trouble:
        return JSONResponse({"status": "error", "errorType": "unavailable", "error": trouble}, 503)
    return JSONResponse({"status": "ok"})


def _metrics(_: Request) -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
