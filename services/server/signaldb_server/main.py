"""The `signaldb` command."""

import os
import sys

import typer

from signaldb_cli.flags.repeated_flags import refuse_repeated_flags
from signaldb_core.errors import SignalDBError
from signaldb_server.commands import wal
from signaldb_server.commands.backups import backup, restore
from signaldb_server.commands.serve import migrate, serve
from signaldb_server.demo.command import demo

app = typer.Typer(
    help="Stores LLM and agent eval results, and says whether the new version got worse.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(serve)
app.command()(demo)
app.command()(migrate)
app.command()(backup)
app.command()(restore)
app.add_typer(wal.app, name="wal")


def main() -> None:
    os.environ["PYTHONSAFEPATH"] = "1"  # Or decode workers would import from the working folder.
    try:
        refuse_repeated_flags(typer.main.get_command(app), sys.argv[1:])
        app(prog_name="signaldb")
    except SignalDBError as error:
        typer.echo(f"error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(2)
