"""What every API route checks before it runs: the key, its permission, the request's size and its turn."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from functools import partial, wraps
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, Query, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from signaldb_core.errors import BadData
from signaldb_query.auth.api_keys import context_of, identify
from signaldb_query.auth.sessions import is_secure
from signaldb_query.http.bodies import MAX_JSON_BYTES, read_body, replaying
from signaldb_query.operations.context import Context, Permission, Service

_T = TypeVar("_T")

_request: ContextVar[Request] = ContextVar("request")


async def in_turn(work: Callable[..., _T], /, *arguments: Any, **named: Any) -> _T:
    """For an `async def` route's blocking work. A plain `def` route runs in its tenant's turn as a whole."""
    request = _request.get()
    return await service_of(request).lanes.run(
        request.state.principal, request.scope["route"].name, partial(work, *arguments, **named)
    )


def _taking_turns(endpoint: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(endpoint)
    async def waiting(**arguments: Any) -> Any:
        return await in_turn(endpoint, **arguments)

    return endpoint if inspect.iscoroutinefunction(endpoint) else waiting


class GuardedRoute(APIRoute):
    """Runs ahead of FastAPI, which would read and parse a stranger's body before asking for a key."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, _taking_turns(endpoint), **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            _request.set(request)
            request.state.principal = await identify(service_of(request), request.headers)
            if any(
                "\0" in value for value in (*request.query_params.values(), *request.path_params.values())
            ):
                raise BadData("a parameter holds a NUL character")
            return await handle(await _with_bounded_body(request) if self.body_field else request)

        return guarded


def api_router(tag: str) -> APIRouter:
    return APIRouter(
        tags=[tag], route_class=GuardedRoute, dependencies=[Security(HTTPBearer(auto_error=False))]
    )


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def base_url(request: Request) -> str:
    """The address of this server, for a link that a browser is to follow."""
    if public_url := service_of(request).public_url:
        return public_url
    return f"{'https' if is_secure(request) else 'http'}://{request.url.netloc}"


async def _with_bounded_body(request: Request) -> Request:
    body = await read_body(request, MAX_JSON_BYTES, request.state.principal, is_json=True)
    return Request(request.scope, replaying(body, request.receive))


def needs(permission: Permission | None = None) -> Callable[..., Awaitable[Context]]:
    """A dependency that gives the request's context, and refuses early what the operation would refuse."""

    # The headers are named only so that OpenAPI describes them.
    async def context(
        request: Request,
        x_tenant_id: Annotated[str | None, Header(description="If sent, it must own the key.")] = None,
        x_dataset_id: Annotated[str | None, Header(description="Else the tenant's default.")] = None,
    ) -> Context:
        found = context_of(service_of(request), request.state.principal)
        if permission:
            found.require(permission)
        return found

    return context


Reader = Annotated[Context, Depends(needs(Permission.READ_RESULTS))]
Gater = Annotated[Context, Depends(needs(Permission.GATE))]
Uploader = Annotated[Context, Depends(needs(Permission.UPLOAD))]
Editor = Annotated[Context, Depends(needs(Permission.WRITE_EVALS))]

Start = Annotated[str, Query(alias="from", description="RFC 3339, epoch nanoseconds, or like `now-7d`.")]
End = Annotated[str, Query(alias="to")]
Limit = Annotated[int, Query(ge=0, le=10_000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
