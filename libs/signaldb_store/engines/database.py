"""What the store needs from an engine beyond portable SQL."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pyarrow as pa
from sqlalchemy import BigInteger, Boolean, Connection, Engine, Float, Integer, Select, Table, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.sql import FromClause

from signaldb_core.access import DatasetKey
from signaldb_core.errors import Unavailable
from signaldb_store import tables


class Unstorable(Exception):
    """The database refuses the data itself, so trying again will not help."""


class Database(ABC):
    """One engine, with its transactions and its bulk reads and writes."""

    engine: Engine
    is_server = False  # Other processes use it too, and it may fail over to a replica.

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._outages_as_unavailable(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """As `read`, with every statement seeing the same moment."""
        with self.read() as connection:
            self._begin_snapshot(connection)
            yield connection

    @contextmanager
    def write(self, tenants: Collection[int] = (), *, alone: bool = False) -> Iterator[Connection]:
        """One durable transaction. With `alone`, no other writes to those tenants run meanwhile."""
        with self._outages_as_unavailable(), self._write(sorted(tenants), alone) as connection:
            yield connection

    @contextmanager
    def removing(self, tenant: int) -> Iterator[Connection]:
        """A durable transaction that has one tenant's data to itself and, however long, holds up no other."""
        with self._outages_as_unavailable(), self._removing(tenant) as connection:
            yield connection

    @contextmanager
    def write_cache(self, tenants: Collection[int] = ()) -> Iterator[Connection]:
        """A transaction on derived data. It never queues behind ingest, nor for long behind `removing`."""
        with self._outages_as_unavailable(), self._write_cache(sorted(tenants)) as connection:
            yield connection

    def with_own_connections(self) -> "AbstractContextManager[Database]":
        """The same database, through connections that this one's users cannot use up."""
        return nullcontext(self)

    @contextmanager
    def lease(self, name: str) -> Iterator[bool]:
        """Whether this process has the name to itself until the block ends. It never waits."""
        yield True  # An embedded store has only one process.

    def new_ids(self, connection: Connection, count: int) -> list[int]:
        numbers = func.generate_series(1, count).table_valued("n")
        return sorted(connection.scalars(select(tables.ids.next_value()).select_from(numbers)))

    def fetch(self, connection: Connection, query: Select[*tuple[Any, ...]]) -> pa.Table:
        """Run a query into Arrow columns, of the same types on every engine."""
        parts = list(self.stream(connection, query))
        return pa.concat_tables(parts) if parts else arrow_schema(query).empty_table()

    def commit_early(self, connection: Connection) -> None:
        """Within a long `write`: commit what it has added so far, if the engine cannot hold more."""
        return

    def index_spans(self) -> bool:
        """One step of keeping `spans_by_hash` quick, where the engine needs that. True if more may be due."""
        return False

    def close(self) -> None:
        self.engine.dispose()

    def _removing(self, tenant: int) -> AbstractContextManager[Connection]:
        return self._write([tenant], True)

    @contextmanager
    def _outages_as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except PoolTimeout as error:
            raise Unavailable("the database is busy; try again shortly") from error
        except Exception as error:
            if self._is_outage(driver_error(error)):
                raise Unavailable("the database is unavailable; try again shortly") from error
            raise

    @abstractmethod
    def stream(self, connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[pa.Table]:
        """As `fetch`, in parts of about 8 MiB. Do not order by, or sort, long texts: that takes them all."""

    @abstractmethod
    def append(self, connection: Connection, table: Table, rows: pa.Table) -> None:
        """Insert in bulk. Columns that `rows` leaves out are null."""

    @abstractmethod
    def staged(self, connection: Connection, rows: pa.Table) -> AbstractContextManager[FromClause]:
        """Offer `rows` to SQL as a table."""

    @abstractmethod
    def spans_by_hash(self, dataset_key: DatasetKey, hashes: Collection[int]) -> FromClause:
        """A dataset's spans with these trace hashes, found without reading the others."""

    @abstractmethod
    def refuses_data(self, error: BaseException) -> bool:
        """Whether a driver's error is about the rows, rather than the database's state."""

    @abstractmethod
    def _begin_snapshot(self, connection: Connection) -> None: ...

    @abstractmethod
    def _is_outage(self, error: BaseException) -> bool: ...

    @abstractmethod
    def _write(self, tenants: list[int], alone: bool) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def _write_cache(self, tenants: list[int]) -> AbstractContextManager[Connection]: ...


def driver_error(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def arrow_schema(query: Select[*tuple[Any, ...]]) -> pa.Schema:
    kinds = ((BigInteger, pa.int64()), (Integer, pa.int32()), (Float, pa.float64()), (Boolean, pa.bool_()))
    return pa.schema(
        (name, next((arrow for sql, arrow in kinds if isinstance(column.type, sql)), pa.string()))
        for name, column in query.selected_columns.items()
    )
