"""Every error becomes a status and a JSON body here."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from signaldb_core.errors import BadData, Invalid, Problem, SignalDBError
from signaldb_core.models.base import ErrorBody, ErrorDetail
from signaldb_core.text import clean
from signaldb_ingest.refusals import Refusals
from signaldb_query.operations import ingests
from signaldb_query.operations.processors import BadStatements

_MAX_DETAILS = 100


def install(app: FastAPI) -> None:
    @cache
    def exports() -> Refusals:
        return ingests.refusals_of(app.state.service)

    @app.exception_handler(SignalDBError)
    async def refused(_: Request, error: SignalDBError) -> Response:
        let_go(error)
        return _answer(error)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        let_go(error)
        return _answer(_explain(error))

    @app.exception_handler(ClientDisconnect)
    async def abandoned(_: Request, __: ClientDisconnect) -> Response:
        return _answer(BadData("the connection closed before the whole body had arrived"))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        if request.method == "POST" and request.url.path.rstrip("/").endswith(("/v1/logs", "/v1/traces")):
            sent = request.headers.get("authorization"), request.url.path, "API"
            await run_in_threadpool(exports().note_wrong_path, *sent)
        let_go(error)
        body = ErrorBody(
            error_type="not_found" if error.status_code == 404 else "bad_data",
            error=f"{request.method} {clean(request.url.path[:200])}: {error.detail}",
        )
        return _json(error.status_code, body, error.headers or {})

    @app.exception_handler(Exception)
    async def crashed(_: Request, __: Exception) -> Response:
        return _answer(SignalDBError("the server failed unexpectedly; its log has the details"))


def let_go(error: Exception) -> None:
    """Its frames hold the request's body and itself, so all would stay until a full garbage collection."""
    each: BaseException | None = error
    while each is not None:
        earlier = each.__context__
        each.__traceback__ = each.__context__ = each.__cause__ = None
        each = earlier


def _explain(error: RequestValidationError) -> SignalDBError:
    faults = error.errors()
    if faults[0]["type"] == "json_invalid":
        return BadData(
            f"the body is not JSON: {faults[0]['ctx']['error']} at character {faults[0]['loc'][-1]}"
        )
    if faults[0]["loc"][0] == "body" and isinstance(error.body, bytes):  # As `curl -d` sends it.
        return Invalid("the body was not read as JSON: send the header `Content-Type: application/json`")
    problems = [
        Problem(
            column=clean(".".join(map(str, fault["loc"][1:] or fault["loc"]))[:200]),
            reason=clean(fault["msg"].removeprefix("Value error, ")),
        )
        for fault in faults[:_MAX_DETAILS]
    ]
    message = f"`{problems[0].column}`: {problems[0].reason}"
    if faults[0]["loc"][0] != "body":
        return BadData(f"bad parameter {message}")
    return Invalid(message + (f" ({len(faults)} problems in all)" if faults[1:] else ""), details=problems)


def error_body(error: SignalDBError) -> ErrorBody:
    return ErrorBody(
        error_type=error.error_type,
        error=clean(str(error)),
        details=[ErrorDetail(**asdict(problem)) for problem in error.details],
        errors=error.errors if isinstance(error, BadStatements) else [],
        retry_after_ms=None if error.retry_after is None else math.ceil(error.retry_after * 1000),
    )


def _answer(error: SignalDBError) -> Response:
    body = error_body(error)
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
    return _json(error.status, body, headers | retry_headers(error))


def retry_headers(error: SignalDBError) -> dict[str, str]:
    return {} if error.retry_after is None else {"Retry-After": str(max(1, math.ceil(error.retry_after)))}


def _json(status: int, body: ErrorBody, headers: Mapping[str, str]) -> Response:
    return Response(body.model_dump_json(), status, headers, "application/json")
