"""The door to the MCP server: it checks a request's origin and key before the SDK sees it."""

import re
from importlib import import_module

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from signaldb_core.access import Principal
from signaldb_core.errors import Forbidden
from signaldb_core.files import MAX_FILE_BYTES
from signaldb_query.http.bodies import MAX_JSON_BYTES, read_body, replaying
from signaldb_query.http.guard import identify, service_of
from signaldb_query.operations.context import Context
from signaldb_store.accounts.authenticator import bearer_key
from signaldb_store.accounts.tenants import hash_key

# A file travels in a JSON string, where an escaped character takes up to three times its bytes.
MAX_UPLOAD_BYTES = 3 * MAX_FILE_BYTES + (1 << 20)
# Any site can point its own name at this server, so matching `Host` proves nothing for other hosts.
_NO_DNS_NAME = re.compile(r"(?:localhost|[0-9.]+|\[[0-9a-f:.]+\])(?::[0-9]+)?")


class _Endpoint:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = routes[0]  # For the metrics, as FastAPI's own routes do.
        request = Request(scope, receive)
        _check_origin(request)
        service, header, principal = service_of(request), request.headers.get, await _principal(request)

        def authorize(tenant: str | None, dataset: str | None) -> Context:
            place = (tenant, (dataset or "").strip() or header("x-dataset-id"))
            return Context(service, service.authenticator.authenticate(header("authorization"), *place))

        limit = MAX_UPLOAD_BYTES if principal.can("evals:write") else MAX_JSON_BYTES
        receive = replaying(await read_body(request, limit, principal, is_json=True), receive)
        # The SDK would add a third to the server's start.
        server = await run_in_threadpool(import_module, "signaldb_query.mcp.server")
        await server.serve(principal, authorize, limit, scope, receive, send)


def _check_origin(request: Request) -> None:
    """Only browsers send `Origin`, and the MCP specification asks for 403 when it is not a trusted one."""
    trusted, host = service_of(request).mcp_allowed_origins, request.headers.get("host", "").lower()
    if _NO_DNS_NAME.fullmatch(host):
        trusted += (f"http://{host}", f"https://{host}")
    for origin in request.headers.getlist("origin"):
        if origin.lower() not in trusted:
            raise Forbidden(
                f"the origin {origin[:100]!r} may not call /mcp: to allow it, add it to the server's "
                "SIGNALDB_MCP_ALLOWED_ORIGINS"
            )


async def _principal(request: Request) -> Principal:
    try:
        principal = await identify(request)
    except Forbidden:
        if "x-dataset-id" in request.headers:
            raise
        return await run_in_threadpool(_in_a_dataset_of_its_own, request)
    if principal is None:
        raise Forbidden("the admin key only manages tenants: use one of a tenant's API keys here")
    return principal


def _in_a_dataset_of_its_own(request: Request) -> Principal:
    """A key that may not use the default dataset can still connect, and name one in each call."""
    service, header = service_of(request), request.headers.get
    key_hash = hash_key(bearer_key(header("authorization")))
    grant = service.store.accounts.grants([key_hash]).get(key_hash)
    own = [name for name in grant.key.dataset_ids or () if name in grant.dataset_keys] if grant else []
    return service.authenticator.authenticate_hash(key_hash, header("x-tenant-id"), next(iter(own), None))


routes = [Route(path, _Endpoint()) for path in ("/mcp", "/mcp/")]
