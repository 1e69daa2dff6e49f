"""`signaldb serve` and `signaldb migrate`. They import the server late, so that `--help` is quick."""

import gc
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli.flags.options import flag
from signaldb_core.errors import CannotStart, SignalDBError
from signaldb_server.commands.options import Config, DatabaseUrl, DataDir

if TYPE_CHECKING:
    from signaldb_server.process import Server

_log = logging.getLogger(__name__)
_LABELS = {"api": "API", "otlp_http": "OTLP/HTTP", "otlp_grpc": "OTLP/gRPC", "writer": "Writer"}
# The first commit would import it while senders wait.
_FOR_COMMITS = ("pyarrow.acero",)


def serve(
    config: Config = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    host: str | None = flag("ADDRESS", "Where every listener binds.", show_default="127.0.0.1"),
    port: int | None = flag("PORT", "The HTTP API.", show_default="3000"),
    otlp_http_port: int | None = flag("PORT", "OTLP over HTTP.", show_default="4318"),
    otlp_grpc_port: int | None = flag("PORT", "OTLP over gRPC.", show_default="4317"),
    roles: list[str] | None = flag(
        "ROLE", "acceptor, writer or query. Repeatable.", "--role", show_default="all"
    ),
    writer_port: int | None = flag(
        "PORT", "Where a writer takes other processes' batches.", show_default="4319"
    ),
    writer_urls: list[str] | None = flag("URL", "Writers, as grpc://host:port. Repeatable.", "--writer-url"),
) -> None:
    """Take eval results and answer questions about them, until stopped.

    Every setting also has a SIGNALDB_* variable: see docs/configuration.md.
    """
    flags = {name: value for name, value in locals().items() if name != "config"}  # Each names its setting.
    with ExitStack() as stack:
        with _kept_from_collection():
            from signaldb_ingest.pipeline import preload
            from signaldb_server.configuration import load_settings
            from signaldb_server.logs import configure_logs
            from signaldb_server.process import Server

            settings = load_settings(config, flags)
            configure_logs(settings)
            signals = catch_signals()
            preload(*_FOR_COMMITS if "writer" in settings.roles else ())
            server = stack.enter_context(Server(settings))
        _announce(server)
        while not signals and not server.failure:
            time.sleep(0.1)
        _log.info("draining")
    if server.failure:
        raise SignalDBError(server.failure)
    _log.info("stopped")


def migrate(
    config: Config = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    distribute: Annotated[
        bool, typer.Option("--distribute", help="Shard the data by tenant, on Citus.")
    ] = False,
) -> None:
    """Create the store's tables, or bring them up to this version."""
    from signaldb_server.configuration import load_store_settings
    from signaldb_server.logs import configure_logs
    from signaldb_server.process import open_store
    from signaldb_store.engines import citus

    settings = load_store_settings(config, data_dir=data_dir, database_url=database_url)
    configure_logs(settings)
    if distribute and settings.database_url is None:
        raise CannotStart("--distribute needs Postgres with Citus: give --database-url")
    with open_store(settings, migrate=True) as store:
        typer.echo(f"Store {store.uuid} is up to date.")
        if distribute:
            sharded = citus.distribute(store.database)
            typer.echo(f"Its data is sharded by tenant ({len(sharded)} tables newly).")


@contextmanager
def _kept_from_collection() -> Iterator[None]:
    """What a start makes lasts. Searching it for garbage would slow the start, and later stall requests."""
    gc.disable()
    try:
        yield
        gc.freeze()
        gc.set_threshold(20_000)  # The default, 700, is less than what the requests in flight hold.
    finally:
        gc.enable()


def catch_signals() -> list[int]:
    caught: list[int] = []  # Not an Event: a handler that takes a lock can deadlock its own thread.

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once, and loses nothing.
        caught.append(number)

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    return caught


def _announce(server: "Server") -> None:
    # The key goes to standard output alone, which is kept apart from the log.
    if server.first_key:
        typer.echo("This key for the tenant `default` is shown only once:\n")
        typer.echo(f"  export SIGNALDB_API_KEY={server.first_key}\n")
    for listener, address in sorted(server.addresses.items()):
        typer.echo(f"{_LABELS[listener]:<10} {address}")
    typer.echo("Ready.")
    _log.info("ready", extra={"roles": server.settings.roles, "listeners": list(server.addresses.values())})
