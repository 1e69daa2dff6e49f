"""The `signaldb-cli` command."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from signaldb_cli import exits
from signaldb_cli.flags import connection
from signaldb_cli.flags.repeated_flags import refuse_repeated_flags
from signaldb_core import __version__

# Listed here, because setting every command up takes longer than starting Python.
COMMANDS = {
    "evals": "Run, upload, compare and gate eval runs.",
    "eval-sets": "Read stored eval sets.",
    "processors": "List and try out processors, which rewrite records.",
    "alerts": "See what got worse in production, and accept a new level.",
    "monitors": "List, change and mute what watches production.",
    "webhooks": "Send alerts to Slack or your own service.",
    "admin": "Manage tenants, members, keys, eval sets and processors.",
    "personal-key": "Manage your own keys, as a member.",
    "trace": "Show a trace's spans, with the results that score them.",
    "query": "Run a Query IR document over logs, results or spans.",
    "mcp": "Offer the server's MCP tools on standard input and output.",
    "whoami": "Show the API key's tenant, datasets and scopes.",
    "doctor": "Check the URL, key and OTLP endpoints, and show rejections.",
}


class _Root(TyperGroup):
    def load(self) -> None:
        if not self.commands:
            from signaldb_cli.commands import tree

            self.commands = typer.main.get_group(tree.app).commands
            connection.add_unlisted_options(self.commands.values())

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        self.load()
        return super().get_command(ctx, cmd_name)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


app = typer.Typer(
    cls=_Root,
    rich_markup_mode=None,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"signaldb-cli {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Did the new version of your agent get worse, where, and is that more than noise?

    Exit codes: 0 fine, 1 a gate or --fail-if tripped, 2 usage, input, auth or server trouble, 3 inconclusive.
    """


def root() -> _Root:
    group = typer.main.get_group(app)
    assert isinstance(group, _Root)
    group.params += connection.options()
    return group


def run(args: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""

    def invoke() -> int | None:
        refuse_repeated_flags(command := root(), args)
        code: int | None = command.main(args, prog_name="signaldb-cli", standalone_mode=False)
        return code

    return exits.guarded(invoke)


def main() -> None:
    exits.leave(run(sys.argv[1:]))
