"""The HTTP API, and the reads and writes behind it that MCP tools and pages share."""

from signaldb_query.app import create_app

__all__ = ["create_app"]
