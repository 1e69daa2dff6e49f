"""The `signaldb demo` command. It imports the server late, so that `--help` is quick."""

import sys
import tempfile
import time
from pathlib import Path

import typer

from signaldb_cli import exits, output
from signaldb_cli.flags.options import flag
from signaldb_core.errors import SignalDBError
from signaldb_server.commands.serve import catch_signals


def demo(
    serve: bool | None = flag(
        None, "Keep serving afterwards.", "--serve/--exit", show_default="on a terminal"
    ),
) -> None:
    """See an example agent's last two versions compared, on a scratch server."""
    from signaldb_client import Client
    from signaldb_query.auth.sign_ins import sign_in_link
    from signaldb_server.demo import tour
    from signaldb_server.demo.data import fill
    from signaldb_server.demo.variants import try_variants
    from signaldb_server.logs import configure_logs
    from signaldb_server.process import Server
    from signaldb_server.settings import Settings

    keep_serving = sys.stdout.isatty() if serve is None else serve
    exits.use_utf8()
    signals = catch_signals()

    def report(step: str) -> None:
        if signals:
            raise typer.Exit(128 + signals[0])
        output.line(("  ✓ ", output.GOOD), step)

    with tempfile.TemporaryDirectory(prefix="signaldb-demo-") as scratch:
        settings = Settings(
            data_dir=Path(scratch), port=0, otlp_http_port=0, otlp_grpc_port=0, log_level="warning"
        )
        configure_logs(settings)
        tour.introduce()
        with Server(settings) as server, Client(server.api_url, server.first_key) as client:
            key = server.first_key
            assert key, "a new store always has a first key"
            stored = fill(server.api_url, server.otlp_http_url, key, report=report)
            variants = try_variants(client)
            report(f"{len(variants)} simulated variants of a second agent stored")
            tour.show_findings(client, stored)
            tour.show_choice(client, variants, serving=keep_serving)
            tour.show_next_steps(server.api_url, key, stored, variants, serving=keep_serving)
            tour.show_verdict(client, stored, serving=keep_serving)
            if keep_serving:
                tour.show_pages(server.api_url + sign_in_link(server.store, key, "/evals/compare"))
                while not signals:
                    if server.failure:
                        raise SignalDBError(server.failure)
                    time.sleep(0.1)
