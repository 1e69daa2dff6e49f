"""The shared engine: any number of processes."""

import copy
import secrets
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from typing import Any

import psycopg
import pyarrow as pa
import sqlalchemy as sa
from psycopg import sql
from pyarrow import csv
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.sql import FromClause

import signaldb_migrations
from signaldb_core.access import DatasetKey
from signaldb_core.errors import CannotStart
from signaldb_store import tables, versions
from signaldb_store.engines import postgres_tls
from signaldb_store.engines.database import Database, arrow_schema, driver_error
from signaldb_store.engines.sql import among
from signaldb_store.engines.statements import compiled
from signaldb_store.engines.tenant_locks import TenantsBusy, may_wait

_STREAM_BYTES = 8 << 20
_COPY_ROWS = 8192
# Tenants' locks use their ids, which start at 1.
_MIGRATION_LOCK = 0
# The URL may override these. Without them a database that vanishes holds a writer for minutes.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
    "application_name": "signaldb",
}
# Compiling costs these short queries more than it saves, and floats must read back exactly.
_SETTINGS = "SET LOCAL jit = off; SET LOCAL extra_float_digits = 3"
# Each statement must see what other writers have committed, whatever the server's default.
_WRITING = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_SETTINGS}"
# Senders and writers take a commit's word, so it has to be on disk by then. Stricter levels stay.
_DURABLE = (
    f"{_WRITING}; SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)
_CACHING = f"{_WRITING}; SET LOCAL synchronous_commit = off; SET LOCAL lock_timeout = '1s'"
_SHARERS = sa.text(
    "SELECT virtualtransaction FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    " AND objsubid = 1 AND CAST(classid AS bigint) = :high AND CAST(objid AS bigint) = :low"
)
# More ids than a replica can be behind by.
_ID_GAP = 1 << 24
_URL_FORM = "postgresql://USER:PASSWORD@HOST:5432/DATABASE"


def _parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise CannotStart(f"the database URL cannot be read: write it as {_URL_FORM}") from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise CannotStart(f"the database URL must look like {_URL_FORM}; leave it out to use DuckDB")
    if "@" in (url.host or ""):
        raise CannotStart("the database URL has an @ in its password: write that character as %40")
    options = _CONNECTION_DEFAULTS | dict(url.query) | postgres_tls.trusted_roots(url.query)
    return url.set(drivername="postgresql+psycopg", query=options)


def _engine(url: sa.URL) -> sa.Engine:
    return sa.create_engine(
        url,
        # Tenants differ too much in size for one prepared plan to suit them all.
        connect_args={"prepare_threshold": None, "client_encoding": "utf8"},
        pool_size=5,
        max_overflow=15,
        pool_timeout=10,
        pool_pre_ping=True,
        hide_parameters=True,
    )


class PostgresDatabase(Database):
    """It keeps nothing in a session, so a pooler may give each transaction another."""

    is_server = True

    def __init__(self, database_url: str, *, migrate: bool) -> None:
        url = _parse_url(database_url)
        self.engine = _engine(url)
        try:
            self._open(migrate)
        except sa.exc.DBAPIError as error:
            self.close()
            cause = str(driver_error(error)).splitlines()[0]
            raise CannotStart(
                f"cannot use the database {url.database}: {cause}. {postgres_tls.advice(cause)}"
            ) from None
        except CannotStart:
            self.close()
            raise

    def _open(self, migrate: bool) -> None:
        with self._transaction(_DURABLE) as connection:
            if (encoding := connection.scalar(sa.text("SHOW server_encoding"))) != "UTF8":
                raise CannotStart(f"the database's encoding is {encoding}: create it with ENCODING 'UTF8'")
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            state = versions.check(connection)
            if state == "older" and not migrate:
                raise CannotStart("the database is from an older release: run `signaldb migrate` first")
            if state != "current":
                signaldb_migrations.upgrade(connection)

    @contextmanager
    def with_own_connections(self) -> Iterator[Database]:
        other = copy.copy(self)
        other.engine = _engine(self.engine.url)
        with closing(other):
            yield other

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with super().read() as connection:
            connection.exec_driver_sql(_SETTINGS)
            yield connection

    def commits_under_way(self, tenant: int) -> set[str]:
        # A commit takes its tenant's lock before it draws any number, and keeps it until it is visible.
        with self.read() as connection:
            return set(connection.scalars(_SHARERS, {"high": tenant >> 32, "low": tenant & 0xFFFFFFFF}))

    def new_ids(self, connection: sa.Connection, count: int) -> list[int]:
        # A replica would give out again the ids of the commits that it lacks, and one tenant's batches could
        # reach another. So the first draw on each newly started server skips ahead.
        starts = tables.server_starts
        started = sa.cast(sa.extract("epoch", sa.func.pg_postmaster_start_time()) * 1_000_000, sa.BigInteger)
        if not connection.execute(starts.select().where(starts.c.started == started)).all():
            # Apart from the caller's transaction, whose locks another caller may be waiting for.
            with self._transaction(_DURABLE) as own:
                if own.execute(
                    insert(starts).values(started=started).on_conflict_do_nothing().returning(starts)
                ).all():
                    gap = _ID_GAP * (1 + secrets.randbelow(8))  # Two replicas may start from the same id.
                    own.execute(sa.select(sa.func.setval(tables.ids.name, tables.ids.next_value() + gap)))
        return super().new_ids(connection, count)

    @contextmanager
    def lease(self, name: str) -> Iterator[bool]:
        # A transaction's lock, unlike a session's, holds through a pooler. Tenants' keys are positive.
        key = -1 - int.from_bytes(blake2b(name.encode(), digest_size=7).digest())
        with self.read() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            yield bool(connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(key))))

    def stream(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> Iterator[pa.Table]:
        sql, schema = compiled(connection, query), arrow_schema(query)
        statement = f"COPY ({sql.statement}) TO STDOUT (FORMAT csv)".encode()
        with _driver(connection).cursor() as cursor, cursor.copy(statement, sql.parameters) as rows:
            lines = bytearray()
            for line in rows:
                lines += line
                if len(lines) >= _STREAM_BYTES:
                    yield _parse_csv(lines, schema)
                    lines = bytearray()
            if lines:
                yield _parse_csv(lines, schema)

    def append(self, connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
        statement = sql.SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(
            sql.Identifier(table.name), sql.SQL(", ").join(map(sql.Identifier, rows.column_names))
        )
        with _driver(connection).cursor() as cursor, cursor.copy(statement) as sink:
            for part in rows.to_batches(_COPY_ROWS):
                # Arrow quotes all text and leaves nulls bare, which is how COPY tells them apart.
                lines = pa.BufferOutputStream()
                csv.write_csv(part, lines, csv.WriteOptions(include_header=False))
                sink.write(memoryview(lines.getvalue()))

    @contextmanager
    def staged(self, connection: sa.Connection, rows: pa.Table) -> Iterator[FromClause]:
        kinds = {f.name: tables.SQL_TYPES[f.type] for f in rows.schema}
        arrays = (sa.literal(rows[name].to_pylist(), sa.ARRAY(kind)) for name, kind in kinds.items())
        named = (sa.column(name, kind) for name, kind in kinds.items())
        yield sa.func.unnest(*arrays).table_valued(*named).render_derived()

    def spans_by_hash(self, dataset_key: DatasetKey, hashes: Collection[int]) -> FromClause:
        spans = tables.spans
        return (
            spans.select()
            .where(tables.within(spans, dataset_key), among(spans.c.trace_hash, list(hashes)))
            .subquery()
        )

    def refuses_data(self, error: BaseException) -> bool:
        return isinstance(
            error, psycopg.DataError | psycopg.IntegrityError | psycopg.errors.ProgramLimitExceeded
        )

    def _begin_snapshot(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        # Citus takes a snapshot for each connection to a worker, and a tenant's rows are all on one.
        connection.exec_driver_sql("SET LOCAL citus.max_adaptive_executor_pool_size = 1")

    def _is_outage(self, error: BaseException) -> bool:
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            self.engine.dispose()  # After a switchover, only a new connection reaches the new primary.
        passing = psycopg.OperationalError | psycopg.InterfaceError | psycopg.errors.ReadOnlySqlTransaction
        return isinstance(error, passing) and not self.refuses_data(error)

    @contextmanager
    def _write(self, tenants: list[int], alone: bool) -> Iterator[sa.Connection]:
        with self._transaction(_DURABLE) as connection:
            _lock(connection, tenants, alone)
            yield connection

    @contextmanager
    def _write_cache(self, tenants: list[int]) -> Iterator[sa.Connection]:
        with self._transaction(_CACHING) as connection:
            _lock(connection, tenants, alone=False)
            yield connection

    @contextmanager
    def _transaction(self, settings: str) -> Iterator[sa.Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql(settings)
            yield connection


def _lock(connection: sa.Connection, tenants: list[int], alone: bool) -> None:
    if not tenants:
        return
    tenant = sa.func.unnest(sa.literal(tenants, sa.ARRAY(sa.BigInteger))).column_valued()
    if alone or may_wait.get():
        lock = sa.func.pg_advisory_xact_lock if alone else sa.func.pg_advisory_xact_lock_shared
        connection.execute(sa.select(lock(tenant)))
    elif busy := connection.scalars(
        sa.select(tenant).where(~sa.func.pg_try_advisory_xact_lock_shared(tenant))
    ).all():
        raise TenantsBusy(busy)


def _driver(connection: sa.Connection) -> psycopg.Connection[Any]:
    if not connection.in_transaction():
        connection.begin()
    driver: Any = connection.connection.driver_connection
    return driver  # type: ignore[no-any-return]


def _parse_csv(lines: bytearray, schema: pa.Schema) -> pa.Table:
    # A line to skip comes first, or Arrow would take a value's leading U+FEFF for a byte-order mark.
    text = b"-\n" + lines
    return csv.read_csv(
        pa.BufferReader(text),
        csv.ReadOptions(column_names=schema.names, skip_rows=1, block_size=len(text) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t"],
            false_values=["f"],
        ),
    )
