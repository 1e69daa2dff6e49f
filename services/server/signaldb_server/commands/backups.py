"""`signaldb backup` and `signaldb restore`. They import the store late, so that `--help` is quick."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from signaldb_cli.flags.options import flag
from signaldb_cli.output import transfer_bar
from signaldb_core.errors import BadData
from signaldb_core.present.formatting import count
from signaldb_core.remedies import reworded
from signaldb_server.commands.options import Config, DatabaseUrl, DataDir

if TYPE_CHECKING:
    from signaldb_store.backups import Manifest


def backup(
    file: Annotated[str, typer.Argument(help="A file or s3://BUCKET/KEY. Replaced only by a whole backup.")],
    url: str = flag(None, "The running server.", default="http://localhost:3000", envvar="SIGNALDB_URL"),
    admin_key: Annotated[str | None, typer.Option(envvar="SIGNALDB_ADMIN_KEY", metavar="KEY")] = None,
) -> None:
    """Save a snapshot of a running server: every tenant, key and result."""
    from signaldb_client import Client, s3
    from signaldb_store.backups import check_backup

    if not admin_key:
        raise BadData("a backup needs the server's admin key: set SIGNALDB_ADMIN_KEY")
    target = s3.Location(file, needs_key=True) if s3.is_url(file) else Path(file)
    beside = target.parent if isinstance(target, Path) else None
    try:
        with Client(url, admin_key) as client, tempfile.TemporaryDirectory(dir=beside) as folder:
            partial = Path(folder, "backup.zip")
            partial.touch(0o600)  # It holds every tenant's data.
            with partial.open("wb") as into, transfer_bar("Backing up") as progress:
                client.backup(into, progress=progress)
                into.flush()
                os.fsync(into.fileno())
            manifest = check_backup(partial)
            if isinstance(target, Path):
                partial.replace(target)
            else:
                target.upload(partial)
    except OSError as error:
        raise BadData(f"cannot write {file}: {error.strerror}") from None
    typer.echo(f"Saved {_contents(manifest)} to {file}.")


def restore(
    file: Annotated[str, typer.Argument(help="A file or s3://BUCKET/KEY from `signaldb backup`.")],
    config: Config = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
) -> None:
    """Load a backup into an empty store, on either engine."""
    from signaldb_server.configuration import load_store_settings
    from signaldb_server.logs import configure_logs
    from signaldb_server.process import open_store
    from signaldb_store import backups

    settings = load_store_settings(config, data_dir=data_dir, database_url=database_url)
    configure_logs(settings)
    with _on_disk(file) as path:
        backups.check_backup(path)
        with open_store(settings) as store:
            manifest = backups.restore(store.database, path)
    typer.echo(f"Restored {_contents(manifest)}, as of {manifest.created_at:%Y-%m-%d %H:%M:%S} UTC.")


@contextmanager
def _on_disk(file: str) -> Iterator[Path]:
    """A backup is read twice, and out of order, so one in a bucket is downloaded first."""
    from signaldb_client import s3

    if not s3.is_url(file):
        yield Path(file)
        return
    with tempfile.TemporaryDirectory() as folder:
        s3.Location(file, needs_key=True).download(path := Path(folder, "backup.zip"))
        try:
            yield path
        except BadData as error:
            raise reworded(error, {str(path): file}) from None


def _contents(manifest: "Manifest") -> str:
    return ", ".join(count(manifest.rows[f"{noun}s"], noun) for noun in ("tenant", "run", "result", "span"))
