"""What every API route checks before it runs: the key, its scopes, and the request's size."""

import hmac
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response, Security
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from signaldb_core.access import READ_RESULTS, Principal
from signaldb_core.errors import BadData, Forbidden
from signaldb_query.http.bodies import MAX_JSON_BYTES, read_body, replaying
from signaldb_query.operations.context import Context, Service
from signaldb_store.accounts.authenticator import bearer_key


class _GuardedRoute(APIRoute):
    """Runs ahead of FastAPI, which would read and parse a stranger's body before asking for a key."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            request.state.principal = await identify(request)
            if any(
                "\0" in value for value in (*request.query_params.values(), *request.path_params.values())
            ):
                raise BadData("a parameter holds a NUL character")
            return await handle(await _with_bounded_body(request) if self.body_field else request)

        return guarded


def api_router(tag: str) -> APIRouter:
    return APIRouter(
        tags=[tag], route_class=_GuardedRoute, dependencies=[Security(HTTPBearer(auto_error=False))]
    )


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def identify(request: Request) -> Principal | None:
    """None stands for the admin key."""
    service = service_of(request)
    authorization, *rest = (
        request.headers.get(name) for name in ("authorization", "x-tenant-id", "x-dataset-id")
    )
    key = bearer_key(authorization)
    if service.admin_key and hmac.compare_digest(key.encode(), service.admin_key.encode()):
        return None
    return service.authenticator.remembered(authorization, *rest) or await run_in_threadpool(
        service.authenticator.authenticate, authorization, *rest
    )


async def _with_bounded_body(request: Request) -> Request:
    body = await read_body(request, MAX_JSON_BYTES, request.state.principal, is_json=True)
    return Request(request.scope, replaying(body, request.receive))


def needs(*any_of: str) -> Callable[..., Awaitable[Context]]:
    """A dependency that gives the request's context, if its key has one of the scopes."""

    # The headers are named only so that OpenAPI describes them.
    async def context(
        request: Request,
        x_tenant_id: Annotated[str | None, Header(description="If sent, it must own the key.")] = None,
        x_dataset_id: Annotated[str | None, Header(description="Else the tenant's default.")] = None,
    ) -> Context:
        principal: Principal | None = request.state.principal
        if principal is None:
            raise Forbidden("the admin key only manages tenants: use one of a tenant's API keys here")
        if any_of:
            principal.require(*any_of)
        return Context(service_of(request), principal)

    return context


Reader = Annotated[Context, Depends(needs(*READ_RESULTS))]
Editor = Annotated[Context, Depends(needs("evals:write"))]

Start = Annotated[str, Query(alias="from", description="RFC 3339, epoch nanoseconds, or like `now-7d`.")]
End = Annotated[str, Query(alias="to")]
Limit = Annotated[int, Query(ge=0, le=10_000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
