"""The official MCP client, for tests that are not async."""

import json
import sys
from contextlib import contextmanager

import httpx2
import jsonschema
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

DEFAULT_BYTES = 20_000
# The client would list the tools and check their schemas anew in each session, which is slow.
_OUTPUT_SCHEMAS = {}


class Session:
    def __init__(self, portal, client):
        self._portal, self.client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self.client.list_tools).tools}

    def result(self, tool, /, **arguments):
        return self._portal.call(self.client.call_tool, tool, arguments)

    def call(self, tool, /, **arguments):
        """The answer, which has kept to its size and its output schema."""
        result = self.result(tool, **arguments)
        [block] = result.content
        assert not result.is_error, block.text
        assert json.loads(block.text) == result.structured_content
        assert len(block.text.encode()) <= arguments.get("max_bytes", DEFAULT_BYTES), tool
        if tool not in _OUTPUT_SCHEMAS:
            _OUTPUT_SCHEMAS.update({name: each.output_schema for name, each in self.tools().items()})
        jsonschema.Draft202012Validator(_OUTPUT_SCHEMAS[tool]).validate(result.structured_content)
        return result.structured_content

    def pages(self, tool, /, **arguments):
        found = [self.call(tool, **arguments)]
        while "next_offset" in found[-1]:
            found.append(self.call(tool, **arguments, offset=found[-1]["next_offset"]))
            assert len(found) < 200
        return found

    def refusal(self, tool, /, **arguments):
        result = self.result(tool, **arguments)
        assert result.is_error, (tool, result.content)
        return json.loads(result.content[0].text)


@contextmanager
def over_http(url, key, *, mode="auto", headers=None):
    headers = {"Authorization": f"Bearer {key}", **(headers or {})}
    http = httpx2.AsyncClient(headers=headers, timeout=120, verify=False, trust_env=False)
    client = Client(
        streamable_http_client(f"{url}/mcp", http_client=http), mode=mode, validate_tool_results=False
    )
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(http),
        portal.wrap_async_context_manager(client),
    ):
        yield Session(portal, client)


@contextmanager
def over_stdio(url, key, *, mode="auto"):
    env = {"SIGNALDB_URL": url, "SIGNALDB_API_KEY": key}
    command = StdioServerParameters(command=sys.executable, args=["-m", "signaldb_cli", "mcp"], env=env)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(command, mode=mode)) as client,
    ):
        yield Session(portal, client)
