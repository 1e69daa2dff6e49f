"""`processors` and `admin processors`. Both take a tenant's key, not the admin key."""

from pathlib import Path
from typing import Annotated

import typer

from signaldb_cli import exits, output, views
from signaldb_cli.flags import options, results_files
from signaldb_cli.flags.connection import connect
from signaldb_cli.flags.options import flag
from signaldb_core.errors import BadData, Conflict, NotFound
from signaldb_core.redaction.patterns import KINDS

commands = typer.Typer(help="List and try out processors, which rewrite records before they are stored.")
edits = typer.Typer(help="Create and change processors. Needs an API key with processors:write.")

_FILE = typer.Option("--file", "-f", metavar="FILE", help="A processor as YAML or JSON; - for stdin.")
Name = Annotated[str, typer.Argument(metavar="NAME", help="The processor's name.")]


@commands.command("list")
def list_processors(ctx: typer.Context, as_json: options.Json = False) -> None:
    """List processors, in the order in which they run."""
    output.show(connect(ctx).processors(), views.processors.show_processors, as_json)


@commands.command()
def get(ctx: typer.Context, name: Name, as_json: options.Json = False) -> None:
    """Show a processor. With --json, `admin processors replace` reads it back."""
    output.show(connect(ctx).processor(name), views.processors.show_processor, as_json)


@commands.command()
def validate(
    ctx: typer.Context,
    statements: Annotated[list[str] | None, typer.Argument(metavar="[STATEMENT]...")] = None,
    signal: str | None = flag("NAME", "traces or logs."),
    file: Annotated[Path | None, _FILE] = None,
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Check a processor's file, or statements with their --signal. Exits with 2 if any is wrong."""
    from signaldb_cli.processor_files import read_spec

    if file and not (statements or signal):
        spec = read_spec(file, name="unnamed", encoding=encoding)
        signal, statements = "logs" if spec.redact else spec.signal, spec.statements
    elif file or not (statements and signal):
        raise BadData("give either --file, or --signal and one or more statements")
    validation = connect(ctx).validate_processor(signal, statements)
    output.show(validation, lambda found: views.processors.show_validation(found, statements), as_json)
    raise typer.Exit(exits.TROUBLE if validation.errors else exits.OK)


@commands.command()
def test(
    ctx: typer.Context,
    payload: Annotated[Path, typer.Argument(metavar="EXPORT", help="An OTLP/JSON file; - for stdin.")],
    files: list[Path] | None = flag(
        "FILE", "Run this instead of the stored ones. Repeatable.", "--file", "-f"
    ),
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Print what processors make of an export, and on standard error what matched. Nothing is stored."""
    from signaldb_cli.processor_files import read_object, read_spec

    export = read_object(payload, is_json=True, encoding=encoding)
    signal = "traces" if export.keys() & {"resourceSpans", "resource_spans"} else "logs"
    specs = [read_spec(file, name="unnamed", encoding=encoding) for file in files] if files else None
    result = connect(ctx).test_processors(signal, export, processors=specs)
    output.show(result, views.processors.show_test, as_json)


@edits.command()
def create(
    ctx: typer.Context,
    file: Annotated[Path, _FILE],
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Create a processor from a file."""
    from signaldb_cli.processor_files import read_spec

    output.show(
        connect(ctx).create_processor(read_spec(file, encoding=encoding)),
        views.processors.show_saved,
        as_json,
    )


@edits.command()
def replace(
    ctx: typer.Context,
    name: Name,
    file: Annotated[Path, _FILE],
    encoding: results_files.Encoding = None,
    as_json: options.Json = False,
) -> None:
    """Replace a processor with a file."""
    from signaldb_cli.processor_files import read_spec

    spec = read_spec(file, name=name, encoding=encoding)
    if spec.name != name:
        raise BadData(f"{file} holds the processor {spec.name}, not {name}")
    output.show(connect(ctx).replace_processor(spec), views.processors.show_saved, as_json)


@edits.command()
def redact(
    ctx: typer.Context,
    fields: list[str] | None = flag("KEY", "Also remove the value under this key. Repeatable.", "--field"),
    kinds: list[str] | None = flag("KIND", f"Repeatable. By default all: {', '.join(KINDS)}.", "--kind"),
    as_json: options.Json = False,
) -> None:
    """Turn on the ready-made processor `redact` for every dataset. Run again, it only adds to it."""
    from signaldb_core.files.eval_sets import checked
    from signaldb_core.models.processors import ProcessorSpec

    client = connect(ctx)
    try:
        stored = client.processor("redact").model_dump(mode="json")
    except NotFound:
        stored = {}
    if stored and ("redact" not in stored or "dataset" in stored):
        raise Conflict("another processor is named redact: change it with `admin processors replace`")
    old = stored.get("redact", {"kinds": [] if kinds else KINDS, "fields": []})
    wanted = {"kinds": [*old["kinds"], *(kinds or ())], "fields": [*old["fields"], *(fields or ())]}
    distinct = {key: list(dict.fromkeys(values)) for key, values in wanted.items()}
    spec = checked(ProcessorSpec, stored | {"name": "redact", "enabled": True, "redact": distinct})
    output.show(
        (client.replace_processor if stored else client.create_processor)(spec),
        views.processors.show_saved,
        as_json,
    )


@edits.command()
def delete(ctx: typer.Context, name: Name) -> None:
    """Delete a processor. What it has rewritten stays so."""
    connect(ctx).delete_processor(name)
    output.line(f"Deleted the processor {name}.")
