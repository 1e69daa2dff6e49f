"""The embedded engine: one file, one process."""

import os
import shutil
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.sql import FromClause

import signaldb_migrations
from signaldb_core.access import DatasetKey
from signaldb_core.errors import CannotStart
from signaldb_store import tables, versions
from signaldb_store.engines.database import Database, arrow_schema, driver_error
from signaldb_store.engines.duckdb_texts import SAFE_SETTINGS, LongTexts
from signaldb_store.engines.span_locator import SpanLocator
from signaldb_store.engines.statements import compiled
from signaldb_store.engines.tenant_locks import TenantLocks

FILE_NAME = "store.duckdb"
_STREAM_BYTES = 4 << 20
_FETCH_ROWS = 16_384
# A commit that fills a row group writes it once, and not also to DuckDB's own log. The default is 122,880.
_ROW_GROUP_ROWS = 16_384
# The least that DuckDB's guide allows a thread.
_BYTES_PER_THREAD = 125_000_000
_SETTINGS = {
    # Pinned, so that a newer DuckDB does not write a file that the last release cannot open.
    "storage_compatibility_version": "v2.0.0",
    "autoinstall_known_extensions": False,
    # Each checkpoint rewrites the last row group of every table, so they should be rare.
    "checkpoint_threshold": "128MB",
    **SAFE_SETTINGS,
}


def _engine(path: Path, *, read_only: bool = False, **settings: str) -> sa.Engine:
    """Only ATTACH takes a size of row group, so the file is attached to an empty database in memory."""
    engine = sa.create_engine(
        sa.URL.create("duckdb", database=f":memory:{uuid4().hex}"),
        connect_args={"config": _SETTINGS | settings | {"temp_directory": f"{path}.tmp"}},
        poolclass=sa.QueuePool,
        pool_size=8,
        max_overflow=56,
        hide_parameters=True,
        skip_autocommit_rollback=True,
    )
    file = duckdb.ConstantExpression(str(path))
    attach = f"ATTACH {file} AS store (TYPE duckdb, READ_ONLY {read_only}, ROW_GROUP_SIZE {_ROW_GROUP_ROWS})"
    attaching = threading.Lock()

    @sa.event.listens_for(engine, "connect")
    def use_file(connection: Any, _record: object) -> None:
        with attaching:
            # Connections share the database, which lasts until the last of them closes.
            connection.execute("SELECT current_setting('enable_external_access')")
            if connection.fetchone()[0]:
                _cap_threads(connection)
                connection.execute(f"{attach}; SET enable_external_access = false")
        connection.execute("USE store")

    return engine


def _cap_threads(connection: Any) -> None:
    """DuckDB starts a thread for each CPU that its container may use, however little memory it has."""
    connection.execute(
        "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
    )
    cores, memory = connection.fetchone()
    threads = max(1, min(cores, memory // _BYTES_PER_THREAD))
    # Its threads for I/O keep their default ratio.
    connection.execute(f"SET threads = {threads}; SET async_threads = {4 * threads}")


def _migrate_a_copy(path: Path) -> None:
    """Migrations may rebuild tables, so a crash must find either the old file or the new one."""
    copy = path.with_suffix(".migrating")
    for leftover in (copy, Path(f"{copy}.wal")):
        leftover.unlink(missing_ok=True)
    if path.exists():
        with _connected(path) as connection:
            connection.exec_driver_sql("CHECKPOINT")
        shutil.copyfile(path, copy)
    with _connected(copy) as connection:
        signaldb_migrations.upgrade(connection)
        connection.commit()
        connection.exec_driver_sql("CHECKPOINT")
    copy.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def _connected(path: Path, *, read_only: bool = False) -> Iterator[sa.Connection]:
    engine = _engine(path, read_only=read_only)
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def _is_current(path: Path) -> bool:
    if not path.exists():
        return False
    # Read-only, so that a store which needs a newer program is left untouched.
    with _connected(path, read_only=True) as connection:
        return versions.check(connection) == "current"


class DuckDatabase(Database):
    """A DuckDB file in the data folder. Opening it creates or migrates its tables."""

    def __init__(self, data_dir: Path, memory_limit: str) -> None:
        path = data_dir.resolve() / FILE_NAME
        if "?" in str(path):  # It takes the rest for a URL's query, and looks for its log elsewhere.
            raise CannotStart(f"DuckDB cannot use {path}, which holds a '?': choose another --data-dir")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not _is_current(path):
                _migrate_a_copy(path)
            self.engine = _engine(path, memory_limit=memory_limit)
            with self.engine.connect() as connection:
                self._texts = LongTexts(connection)
        except (OSError, sa.exc.DBAPIError, duckdb.Error) as error:
            cause = str(driver_error(error)).splitlines()[0]
            if "lock" in cause:
                cause = "another process has it open. Stop that one, or choose another --data-dir"
            raise CannotStart(f"cannot open {path}: {cause}") from error
        # DuckDB aborts one of two transactions that touch a row; taking turns avoids that.
        self._writing = threading.Lock()
        self._caching = threading.Lock()
        self._tenants = TenantLocks()
        self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._locator = SpanLocator(self)

    @contextmanager
    def lookup(self) -> Iterator[sa.Connection]:
        # Beginning and ending a transaction cost DuckDB about as much as a short statement does.
        with self._outages_as_unavailable(), self._autocommit.connect() as connection:
            yield connection

    def fetch(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> pa.Table:
        batches = list(_run(connection, query).to_arrow_reader(_FETCH_ROWS))
        return _table(batches, query) if batches else arrow_schema(query).empty_table()

    def stream(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> Iterator[pa.Table]:
        rows, batches, size = self._texts.rows_at_once(connection, query), [], 0
        for batch in _run(connection, query, on_one_thread=self._texts.are_stored).to_arrow_reader(rows):
            batches.append(batch)
            if (size := size + batch.get_total_buffer_size()) >= _STREAM_BYTES:
                yield _table(batches, query)
                batches, size = [], 0
        if batches:
            yield _table(batches, query)

    def commit_early(self, connection: sa.Connection) -> None:
        if self._texts.fill_a_group:
            connection.exec_driver_sql("COMMIT")
            self._texts.end_groups(connection)
            connection.exec_driver_sql("BEGIN")

    def append(self, connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
        if table is tables.spans and rows.num_rows:
            self._locator.before_adding(connection, pc.min(rows["batch"]).as_py(), rows.num_rows)
        self._texts.before_adding(connection, table, rows)
        with self.staged(connection, rows) as source:
            connection.execute(table.insert().from_select(rows.column_names, source.select()))

    @contextmanager
    def staged(self, connection: sa.Connection, rows: pa.Table) -> Iterator[FromClause]:
        # Each connection has views of its own. A name that is used again lets its statements be cached.
        taken = connection.info.setdefault("staged", set())
        name = next(name for name in map("staged_{}".format, count()) if name not in taken)
        _driver(connection).register(name, rows)
        taken.add(name)
        try:
            yield sa.table(name, *(sa.column(f.name, tables.SQL_TYPES[f.type]) for f in rows.schema))
        finally:
            taken.remove(name)
        # After a failure the rollback drops the view.
        _driver(connection).unregister(name)

    def spans_by_hash(self, dataset_key: DatasetKey, hashes: Collection[int]) -> FromClause:
        found = tables.within(tables.spans, dataset_key) & self._locator.where(hashes)
        return tables.spans.select().where(found).subquery()

    def index_spans(self) -> bool:
        return self._locator.extend()

    def refuses_data(self, error: BaseException) -> bool:
        return isinstance(error, duckdb.DataError | duckdb.IntegrityError | duckdb.InvalidInputException)

    def _begin_snapshot(self, connection: sa.Connection) -> None:
        connection.begin()

    def _is_outage(self, error: BaseException) -> bool:
        if isinstance(error, duckdb.FatalException):
            # After a failed write DuckDB refuses everything until the file is opened anew.
            self.engine.dispose()
            return True
        # A connection that is still in use is this program's mistake, which no retry mends.
        misused = isinstance(error, duckdb.ResourceInUseException)
        return isinstance(error, duckdb.OperationalError) and not misused

    @contextmanager
    def _write(self, tenants: list[int], alone: bool) -> Iterator[sa.Connection]:
        with self._tenants.shared(tenants), self._writing, self._caching if alone else nullcontext():
            with self.engine.begin() as connection:
                yield connection
            if self._texts.fill_a_group:
                with self.engine.connect() as connection:
                    self._texts.end_groups(connection)

    @contextmanager
    def _removing(self, tenant: int) -> Iterator[sa.Connection]:
        with self._tenants.alone(tenant), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def _write_cache(self, tenants: list[int]) -> Iterator[sa.Connection]:
        with self._tenants.shared(tenants, timeout=1), self._caching, self.engine.begin() as connection:
            yield connection


def _run(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], *, on_one_thread: bool = False
) -> Any:
    sql = compiled(connection, query)
    # Each thread would hold texts of its own. A limit this large leaves the last step to one.
    text = f"FROM ({sql.statement}) LIMIT {1 << 60}" if on_one_thread else sql.statement
    return _driver(connection).sql(text, params=list(sql.positional_parameters))


def _table(batches: list[pa.RecordBatch], query: sa.Select[*tuple[Any, ...]]) -> pa.Table:
    schema = arrow_schema(query)
    return pa.Table.from_batches(batches).rename_columns(schema.names).cast(schema)


def _driver(connection: sa.Connection) -> Any:
    if not connection.in_transaction():
        connection.begin()
    driver: Any = connection.connection.driver_connection
    driver.complete()  # It refuses other work while the last result has not been read to its end.
    return driver
