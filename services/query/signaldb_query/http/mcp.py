"""The door to the MCP server: it checks a request's origin and key before the SDK sees it."""

import re
from functools import partial
from importlib import import_module

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from signaldb_core.errors import Forbidden, TooLarge
from signaldb_core.files.options import MAX_FILE_BYTES
from signaldb_query.auth import api_keys
from signaldb_query.http import mcp_files
from signaldb_query.http.bodies import MAX_JSON_BYTES, check_json, read_body, replaying
from signaldb_query.http.guard import service_of
from signaldb_query.operations.context import Context, Permission

# A file travels in a JSON string, where an escaped character takes up to three times its bytes.
MAX_UPLOAD_BYTES = 3 * MAX_FILE_BYTES + (1 << 20)
# Any site can point its own name at this server, so matching `Host` proves nothing for other hosts.
_NO_DNS_NAME = re.compile(r"(?:localhost|[0-9.]+|\[[0-9a-f:.]+\])(?::[0-9]+)?")


class _Endpoint:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["route"] = routes[0]  # For the metrics, as FastAPI's own routes do.
        request = Request(scope, receive)
        _check_origin(request)
        service = service_of(request)
        context = await api_keys.context_in_any_dataset(service, request.headers)
        body, file = await _read(request, context)
        authorize = partial(api_keys.context_in, service, request.headers)
        # The SDK would add a third to the server's start.
        server = await run_in_threadpool(import_module, "signaldb_query.mcp.server")
        await server.serve(context, authorize, file, scope, replaying(body, receive), send)


async def _read(request: Request, context: Context) -> tuple[bytes, bytes | None]:
    """The request, and apart from it the file of a large upload."""
    may_upload, file = context.can(Permission.UPLOAD), None
    body = await read_body(request, MAX_UPLOAD_BYTES if may_upload else MAX_JSON_BYTES, context.principal)
    if may_upload and len(body) >= mcp_files.MIN_BYTES:
        split = partial(mcp_files.split_file, body)
        body, file = await context.service.lanes.run(context.principal, "mcp", split)
    if len(body) > MAX_JSON_BYTES:
        raise TooLarge(
            f"the request's body is over the limit of {MAX_JSON_BYTES >> 20} MiB, which only the `content` of"
            f" a well-formed call to {mcp_files.UPLOAD_TOOL} may pass"
        )
    await check_json(request, body, beside=len(file or b""))
    return body, file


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


routes = [Route(path, _Endpoint()) for path in ("/mcp", "/mcp/")]
