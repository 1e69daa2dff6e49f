"""A backup is a ZIP of Parquet files with a manifest, which either engine writes and reads.

docs/operations.md gives the format.
"""

import io
import time
import uuid
import zipfile
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from pydantic import BaseModel, ValidationError

from signaldb_core import __version__
from signaldb_core.access import SERVER
from signaldb_core.errors import BadData, Conflict, Unavailable
from signaldb_core.models.base import Moment
from signaldb_core.present.formatting import moment
from signaldb_core.times import to_datetime
from signaldb_store import audit, tables
from signaldb_store.engines.database import Database, arrow_schema
from signaldb_store.engines.sql import among, is_owned
from signaldb_store.versions import STORE_FORMAT
from signaldb_store.write import backfill
from signaldb_store.write.counting import merge
from signaldb_store.write.deletions import Deletions

BACKUP_FORMAT = 1
_MANIFEST = "manifest.json"
_PART_BYTES = 16 << 20
# A restored store is a new one, with logs, derived data and sign-ins of its own.
_LEFT_OUT = (
    tables.store_info,
    tables.wal_positions,
    tables.server_starts,
    tables.deleted_datasets,
    tables.unused_origins,
    tables.sign_ins,
    *tables.DERIVED,
)


class Manifest(BaseModel):
    """What a backup holds, and which formats it was written in."""

    backup_format: int
    store_format: int
    program_version: str
    created_at: Moment
    # Above every internal id that the store has given out.
    next_id: int
    rows: dict[str, int]


class _Formats(BaseModel):
    """The part of a manifest that no release may change."""

    backup_format: int
    store_format: int


class _Outbox(io.RawIOBase):
    """Not seekable, so that zipfile writes each byte once and it can be sent at once."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: bytes) -> int:  # type: ignore[override]
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _backed_up() -> dict[str, sa.Table]:
    return {table.name: table for table in tables.metadata.sorted_tables if table not in _LEFT_OUT}


def write_backup(database: Database) -> Generator[bytes, None, None]:
    """One snapshot of the store, in pieces, while it goes on taking writes."""
    outbox, rows, started_ns = _Outbox(), dict.fromkeys(_backed_up(), 0), time.time_ns()
    with zipfile.ZipFile(outbox, "w") as archive, database.snapshot() as connection:
        # A Citus worker's snapshot starts when it is first asked, so ask them all now.
        connection.execute(sa.select(sa.func.count()).select_from(tables.evaluator_settings)).all()
        deleted = connection.scalars(sa.select(tables.deleted_datasets.c.dataset)).all()
        for name, table in _backed_up().items():
            alive = [is_owned(table), ~among(table.c.dataset, deleted)] if "dataset" in table.c else []
            for number, part in enumerate(database.stream(connection, table.select().where(*alive))):
                parquet = pa.BufferOutputStream()
                pq.write_table(part, parquet, compression="zstd")
                archive.writestr(f"{name}/{number:06}.parquet", memoryview(parquet.getvalue()))
                rows[name] += part.num_rows
                yield outbox.take()
        manifest = Manifest(
            backup_format=BACKUP_FORMAT,
            store_format=STORE_FORMAT,
            program_version=__version__,
            created_at=to_datetime(started_ns),
            next_id=database.new_ids(connection, 1)[0],
            rows=rows,
        )
        # Last, so that only a whole backup has one.
        archive.writestr(_MANIFEST, manifest.model_dump_json(indent=2))
    yield outbox.take()


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, Manifest]]:
    try:
        with zipfile.ZipFile(path) as archive:
            text = archive.read(_MANIFEST)
            formats = _Formats.model_validate_json(text)
            if formats.backup_format > BACKUP_FORMAT or formats.store_format > STORE_FORMAT:
                raise BadData(f"{path} was made by a newer release: upgrade signaldb-evals to restore it")
            yield archive, Manifest.model_validate_json(text)
    except (zipfile.BadZipFile, zlib.error, KeyError, ValidationError, pa.ArrowException, EOFError) as error:
        cause = str(error).splitlines()[0] if str(error) else "it ends early"
        raise BadData(f"{path} is not a whole backup: {cause}") from None
    except OSError as error:
        raise BadData(f"cannot read {path}: {error.strerror or error}") from None


def check_backup(path: Path) -> Manifest:
    """Verify every checksum. Raises `BadData` for a file that is cut short, damaged or too new."""
    with _opened(path) as (archive, manifest):
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} is damaged")
        return manifest


def restore(database: Database, path: Path) -> Manifest:
    """Load a backup into an empty store: all of it, or nothing."""
    try:
        with _opened(path) as (archive, manifest), database.write() as connection:
            _load(database, connection, archive, manifest)
    except Conflict:
        raise
    except Exception:
        deletions = Deletions(database)
        with suppress(Unavailable):  # Then a server's job does it, as after a kill.
            for dataset_key in deletions.unfinished():
                list(deletions.finish(dataset_key))
        raise
    backfill.run(database)
    return manifest


def _load(
    database: Database, connection: sa.Connection, archive: zipfile.ZipFile, manifest: Manifest
) -> None:
    """DuckDB commits long texts as they come, so their datasets count as deleted until the end."""
    # Changing the store's id first also makes a second restore wait, and then find it filled.
    connection.execute(tables.store_info.update().values(uuid=str(uuid.uuid4())))
    _require_empty(connection)
    # So that no tenant that is made after a failed restore gets the id of its rows.
    unused = max(manifest.next_id, *database.new_ids(connection, 1))
    connection.execute(sa.select(sa.func.setval(tables.ids.name, unused))).all()
    known, data, loaded = _backed_up(), tables.data_tables(), Counter[str]()
    for table in dict.fromkeys([*data, *known.values()]):  # Deleted tenants may have left rows.
        connection.execute(table.delete())
    members = [
        (name, known[name.partition("/")[0]]) for name in archive.namelist() if name.endswith(".parquet")
    ]
    for member, table in sorted(members, key=lambda each: each[1] not in data):
        for part in _parts(archive, member):
            wanted = arrow_schema(sa.select(*(table.c[name] for name in part.column_names)))
            database.append(connection, table, part.cast(wanted))
            loaded[table.name] += part.num_rows
            if table in data:
                owners = part.group_by(["tenant", "dataset"]).aggregate([])
                merge(database, connection, tables.deleted_datasets, owners)
                database.commit_early(connection)
    if loaded != Counter(manifest.rows):
        raise zipfile.BadZipFile("it holds other rows than its manifest lists")
    connection.execute(tables.store_info.update().values(first_key_issued=True))
    made, lost = f"backup of {moment(manifest.created_at)} UTC", "later changes and their entries are gone"
    for tenant in (audit.NO_TENANT, *connection.scalars(sa.select(tables.tenants.c.tenant)).all()):
        audit.record(connection, tenant, SERVER, "backup.restore", made, lost)
    for table in (tables.deleted_datasets, tables.wal_positions):
        connection.execute(table.delete())


def _parts(archive: zipfile.ZipFile, member: str) -> Iterator[pa.Table]:
    """A file of an older release holds 16,384 rows, whatever their size."""
    file = pq.ParquetFile(pa.BufferReader(archive.read(member)))
    size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
    rows = max(1, min(file.metadata.num_rows, file.metadata.num_rows * _PART_BYTES // max(size, 1)))
    return (pa.Table.from_batches([batch]) for batch in file.iter_batches(rows, use_threads=False))


def _require_empty(connection: sa.Connection) -> None:
    advice = "restore into a new data folder or database. Nothing was changed"
    if connection.execute(tables.tenants.select().limit(1)).first():
        raise Conflict(f"the store already has tenants: {advice}")
    if connection.execute(tables.wal_positions.select().where(tables.wal_positions.c.is_open)).first():
        raise Conflict(f"a writer is using the store: stop it, or {advice}")
