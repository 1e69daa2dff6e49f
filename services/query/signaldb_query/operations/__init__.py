"""Every read and write that a user can ask for. HTTP, MCP and the pages are thin over these."""
