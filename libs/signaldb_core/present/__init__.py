"""How figures and changes are shown, alike in the terminal, the reports, the pages and MCP."""
