"""The MCP server and its tools. Slow to import, so it is loaded by the first request to `/mcp`."""
