"""The MCP endpoint, for the stdio proxy."""

import json
from collections.abc import Mapping
from typing import Any

from signaldb_client.connection import MCP_PATH, Body, Connection
from signaldb_core.errors import BadData
from signaldb_core.models.base import Answer


class _Refusal(Answer):
    message: str


class _Reply(Answer):
    jsonrpc: str
    result: dict[str, Any] = {}  # noqa: RUF012
    error: _Refusal | None = None


class McpCalls(Connection):
    """The method of `Client` that passes on an MCP request."""

    def mcp_request(
        self, method: str, params: Mapping[str, object] | None = None, *, repeatable: bool = False
    ) -> dict[str, Any]:
        """Send one MCP request, such as `tools/call`, and return its result. `repeatable` allows retries."""
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": dict(params or {})}
        content = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        reply = self._call(_Reply, "POST", MCP_PATH, body=Body(content), repeatable=repeatable)
        if reply.error:
            raise BadData(reply.error.message)
        return reply.result
