"""`doctor`: why results are not showing up."""

import os

import typer

from signaldb_cli import exits, output, views
from signaldb_cli.flags.connection import connect, find_key
from signaldb_cli.flags.options import flag, switch

commands = typer.Typer()


@commands.command()
def doctor(
    ctx: typer.Context,
    otlp_http: str | None = flag("URL", "Such as http://host:4318."),
    otlp_grpc: str | None = flag("URL", "Such as http://host:4317."),
    as_json: bool = switch("--json", "Print the findings as JSON."),
) -> None:
    """Check the URL, key, scopes and OTLP endpoints, and show what was lately rejected.

    It also tries the OTEL_EXPORTER_OTLP_* settings. It stores nothing, and exits 2 on a problem.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC would also log each failure, in its own words.
    from signaldb_cli.doctor import api, otlp
    from signaldb_cli.doctor.findings import Checkup

    client, key, health = connect(ctx, needs_key=False), find_key(ctx), None
    who, findings = api.check_access(client, has_key=key is not None)
    if who and key:
        # Before the probes, so that a refused one is not taken for the user's own.
        health, received = api.check_ingest(client)
        flags: dict[otlp.Transport, str | None] = {"http": otlp_http, "grpc": otlp_grpc}
        given = {transport: url for transport, url in flags.items() if url}
        findings += [*otlp.check_endpoints(client.url, who, key, given, os.environ), *received]
    checkup = Checkup(ok=all(each.status != "problem" for each in findings), findings=findings, ingest=health)
    output.show(checkup, views.doctor.show_checkup, as_json)
    raise typer.Exit(exits.OK if checkup.ok else exits.TROUBLE)
