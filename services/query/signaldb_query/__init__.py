"""The HTTP API, and the reads and writes behind it that MCP tools and pages share."""
