"""An MCP server on stdio that passes each request on. It knows no tools, so it suits any server's release."""

import uuid
from functools import partial
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from signaldb_client import Client
from signaldb_core import __version__
from signaldb_core.errors import SignalDBError, TimedOut, Unavailable
from signaldb_core.models.base import ErrorBody

_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "signaldb-cli", "version": __version__},
}


def serve(client: Client) -> None:
    """Returns when standard input closes. A wrong URL or key raises at once, where a person will see it."""
    remote = types.InitializeResult.model_validate(client.mcp_request("initialize", _HELLO, repeatable=True))

    async def ask(method: str, params: dict[str, Any], *, repeatable: bool) -> dict[str, Any]:
        request = partial(client.mcp_request, method, params, repeatable=repeatable)
        return await anyio.to_thread.run_sync(request, abandon_on_cancel=True)

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        try:
            return types.ListToolsResult.model_validate(await ask("tools/list", {}, repeatable=True))
        except SignalDBError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    async def call_tool(
        _: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        arguments, uploads = dict(call.arguments or {}), call.name == "upload_eval_results"
        if uploads and not str(arguments.get("run_id") or "").strip():
            # Chosen here, since an id that the server chose would be lost with its answer.
            arguments["run_id"] = str(uuid.uuid4())
        try:
            result = await ask("tools/call", {"name": call.name, "arguments": arguments}, repeatable=uploads)
            return types.CallToolResult.model_validate(result)
        except SignalDBError as error:
            body = ErrorBody(error_type=error.error_type, error=str(error))
            if uploads and isinstance(error, Unavailable | TimedOut):
                body.error += f"; it is safe to send it again with the run_id {arguments['run_id']!r}"
            text = types.TextContent(type="text", text=body.model_dump_json())
            return types.CallToolResult(content=[text], is_error=True)

    server: Server[Any] = Server(
        remote.server_info.name,
        version=remote.server_info.version,
        instructions=remote.instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)
