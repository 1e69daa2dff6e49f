"""`signaldb wal`: look at a writer's log, and recover from what goes wrong with it."""

from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_core.errors import CannotStart, NotFound
from signaldb_core.present.formatting import count
from signaldb_core.times import to_datetime
from signaldb_server.commands.options import Config, DatabaseUrl, DataDir

if TYPE_CHECKING:
    from signaldb_server.settings import Settings

app = typer.Typer(help="Look at and repair a writer's log.", no_args_is_help=True)


def _settings_with_log(config: Config, **flags: object) -> "Settings":
    from signaldb_server.configuration import load_store_settings
    from signaldb_writer.wal.segment import segment_paths

    settings = load_store_settings(config, **flags)
    if not segment_paths(settings.data_dir / "wal"):
        raise CannotStart(f"there is no log in {settings.data_dir}: check --data-dir")
    return settings


@app.command()
def inspect(config: Config = None, data_dir: DataDir = None) -> None:
    """Check every byte of the log, and list set-aside batches. Changes nothing; exits 2 on damage."""
    from signaldb_writer.quarantine import Quarantine
    from signaldb_writer.wal.segment import first_sequence
    from signaldb_writer.wal.survey import survey

    folder = _settings_with_log(config, data_dir=data_dir).data_dir
    found = survey(folder / "wal")
    if found.identity:
        typer.echo(f"Log {found.identity.wal_id} of store {found.identity.store_id}")
    for segment in found.segments:
        numbers = f" ({first_sequence(segment.path)} to {segment.last_sequence})" if segment.records else ""
        typer.echo(f"{segment.path.name}  {segment.size:,} bytes, {count(segment.records, 'batch')}{numbers}")
        for fault in segment.faults:
            typer.echo(f"  DAMAGED: {fault}")
        if segment.torn_at is not None:
            typer.echo(f"  unfinished write at byte {segment.torn_at}: a start cuts it off")
    quarantine = Quarantine(folder)
    for path in quarantine.paths():
        if batch := quarantine.read(path):
            arrived = to_datetime(batch.arrived_ns).isoformat(timespec="seconds")
            typer.echo(
                f"Set aside: {batch.ingest_id}, {batch.signal}, {batch.rows:,} rows, arrived {arrived}"
            )
        else:
            typer.echo(f"Set aside: {path.name} is DAMAGED")
    if found.damaged:
        raise CannotStart("the log is damaged: `signaldb wal salvage` keeps every batch that survives")
    typer.echo("The log is sound.")


@app.command()
def salvage(config: Config = None, data_dir: DataDir = None, database_url: DatabaseUrl = None) -> None:
    """Make a damaged log usable, keeping every batch that survives. Stop the writer first."""
    from signaldb_server.process import open_store
    from signaldb_writer.wal.salvage import salvage

    settings = _settings_with_log(config, data_dir=data_dir, database_url=database_url)
    with open_store(settings, uses_log=True) as store:
        outcome = salvage(settings.data_dir / "wal", store)
    if outcome.copies:
        typer.echo(f"The damaged files are kept in {outcome.copies}.")
    if outcome.lost:
        numbers = ", ".join(f"{r[0]} to {r[-1]}" if len(r) > 1 else str(r[0]) for r in outcome.lost)
        typer.echo(f"Lost {count(sum(map(len, outcome.lost)), 'batch')}: {numbers}. Send recent runs again.")
    else:
        typer.echo("No batch was lost.")
    typer.echo("The log is sound: start the writer.")


@app.command()
def replay(config: Config = None, data_dir: DataDir = None) -> None:
    """Have the writer try its set-aside batches again: now if it runs, else when it starts."""
    from signaldb_writer.quarantine import Quarantine

    if n := Quarantine(_settings_with_log(config, data_dir=data_dir).data_dir).ask_replay():
        typer.echo(
            f"The writer will try {count(n, 'batch')} again. `signaldb wal inspect` lists any that stay."
        )
    else:
        typer.echo("No batch is set aside.")


@app.command()
def forget(
    wal_id: Annotated[str, typer.Argument(help="The log's id, which the query service's warning names.")],
    config: Config = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Stop waiting for a writer whose volume is lost for good, giving up what only it held."""
    from signaldb_server.configuration import load_store_settings
    from signaldb_server.process import open_store

    with open_store(load_store_settings(config, data_dir=data_dir, database_url=database_url)) as store:
        if wal_id not in (awaited := store.commits.open_wals()):
            raise NotFound(f"the store awaits no such log; it awaits {', '.join(sorted(awaited)) or 'none'}")
        store.commits.close_wal(wal_id)
    typer.echo(f"Comparisons no longer wait for the log {wal_id}.")
