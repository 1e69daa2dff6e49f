"""The `signaldb-cli` command."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from signaldb_cli import connection, exits
from signaldb_cli.commands import (
    accounts,
    cases,
    compare,
    doctor,
    drift,
    eval_set_edits,
    eval_sets,
    gate,
    harness,
    mcp,
    overviews,
    processors,
    query,
    runs,
    upload,
)
from signaldb_core import __version__

evals = typer.Typer(help="Run, upload, list and compare eval runs.")
evals.add_typer(harness.commands)
evals.add_typer(upload.commands)
evals.add_typer(compare.commands)
evals.add_typer(gate.commands)
evals.add_typer(drift.commands)
evals.add_typer(cases.commands)
evals.add_typer(runs.commands)
evals.add_typer(overviews.commands)

admin = typer.Typer(help="Manage tenants, datasets and API keys.")
admin.add_typer(accounts.tenants, name="tenant")
admin.add_typer(accounts.datasets, name="dataset")
admin.add_typer(accounts.api_keys, name="api-key")
admin.add_typer(processors.edits, name="processors")
admin.add_typer(eval_set_edits.commands, name="eval-sets")

app = typer.Typer(
    rich_markup_mode=None, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
)
app.add_typer(evals, name="evals")
app.add_typer(eval_sets.commands, name="eval-sets")
app.add_typer(processors.commands, name="processors")
app.add_typer(admin, name="admin")
app.add_typer(cases.traces)
app.add_typer(query.commands)
app.add_typer(mcp.commands)
app.add_typer(accounts.commands)
app.add_typer(doctor.commands)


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


def run(args: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""

    def invoke() -> int | None:
        command = typer.main.get_group(app)
        connection.add_options(command)
        code: int | None = command.main(args, prog_name="signaldb-cli", standalone_mode=False)
        return code

    return exits.guarded(invoke)


def main() -> None:
    exits.leave(run(sys.argv[1:]))
