"""The shapes of the HTTP API, shared by server, client, CLI and MCP. One module per subject."""
