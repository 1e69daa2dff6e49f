"""`mcp`."""

import typer

from signaldb_cli.flags.connection import connect

commands = typer.Typer()


@commands.command()
def mcp(ctx: typer.Context) -> None:
    """Offer the server's MCP tools on standard input and output. An AI agent's program starts this."""
    client = connect(ctx)

    from signaldb_cli.mcp_proxy import serve

    serve(client)
