"""What the store needs from an engine beyond portable SQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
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

    engine: sa.Engine
    is_server = False  # Other processes use it too, and it may fail over to a replica.
    # Called as each `write` ends. What it returns is called once the transaction is committed.
    before_commit: Callable[[sa.Connection], Callable[[], None]] | None = None

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self._outages_as_unavailable(), self.engine.connect() as connection:
            yield connection

    def lookup(self) -> AbstractContextManager[sa.Connection]:
        """As `read`, and quicker, for statements whose rows are all fetched and that stage nothing."""
        return self.read()

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """As `read`, with every statement seeing the same moment."""
        with self.read() as connection:
            self._begin_snapshot(connection)
            yield connection

    @contextmanager
    def write(self, tenants: Collection[int] = (), *, alone: bool = False) -> Iterator[sa.Connection]:
        """One durable transaction. With `alone`, no other writes to those tenants run meanwhile."""
        with self._outages_as_unavailable(), self._write(sorted(tenants), alone) as connection:
            yield connection
            afterwards = self.before_commit and self.before_commit(connection)
        if afterwards:
            afterwards()

    @contextmanager
    def removing(self, tenant: int) -> Iterator[sa.Connection]:
        """A durable transaction that has one tenant's data to itself and, however long, holds up no other."""
        with self._outages_as_unavailable(), self._removing(tenant) as connection:
            yield connection

    def removing_unseen(self, tenant: int) -> AbstractContextManager[sa.Connection]:
        """As `removing`, for rows that no read or commit heeds. It holds up only others of its kind."""
        return self.removing(-tenant)

    @contextmanager
    def write_cache(self, tenants: Collection[int] = ()) -> Iterator[sa.Connection]:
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

    def commits_under_way(self, tenant: int) -> set[str]:
        """Names the open transactions that may yet store a batch numbered below one that can be read."""
        return set()  # One writer commits its batches in the order of their numbers.

    def new_ids(self, connection: sa.Connection, count: int) -> list[int]:
        numbers = sa.func.generate_series(1, count).table_valued("n")
        return sorted(connection.scalars(sa.select(tables.ids.next_value()).select_from(numbers)))

    def fetch(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> pa.Table:
        """Run a query into Arrow columns, of the same types on every engine."""
        parts = list(self.stream(connection, query))
        return pa.concat_tables(parts) if parts else arrow_schema(query).empty_table()

    def table(self, query: sa.Select[*tuple[Any, ...]]) -> pa.Table:
        """As `fetch`, on a connection of its own."""
        with self.lookup() as connection:
            return self.fetch(connection, query)

    def rows(self, query: sa.Select[*tuple[Any, ...]]) -> Sequence[sa.Row[*tuple[Any, ...]]]:
        """Run a query on a connection of its own."""
        with self.lookup() as connection:
            return connection.execute(query).all()

    def commit_early(self, connection: sa.Connection) -> None:
        """Within a long `write`: commit what it has added so far, if the engine cannot hold more."""
        return

    def index_spans(self) -> bool:
        """One step of keeping `spans_by_hash` quick, where the engine needs that. True if more may be due."""
        return False

    def close(self) -> None:
        self.engine.dispose()

    def _removing(self, tenant: int) -> AbstractContextManager[sa.Connection]:
        return self._write([tenant], True)

    @contextmanager
    def _outages_as_unavailable(self) -> Iterator[None]:
        try:
            yield
        except PoolTimeout as error:
            raise Unavailable("the database is busy; try again shortly") from error
        except Exception as error:
            if self._is_outage(cause := driver_error(error)):
                if type(cause).__name__ == "OutOfMemoryException":
                    raise Unavailable(
                        "the store is out of memory: its operator can raise duckdb_memory_bytes"
                    ) from error
                raise Unavailable("the database is unavailable; try again shortly") from error
            raise

    @abstractmethod
    def stream(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> Iterator[pa.Table]:
        """As `fetch`, in parts of about 8 MiB. Do not order by, or sort, long texts: that takes them all."""

    @abstractmethod
    def append(self, connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
        """Insert in bulk. Columns that `rows` leaves out are null."""

    @abstractmethod
    def staged(self, connection: sa.Connection, rows: pa.Table) -> AbstractContextManager[FromClause]:
        """Offer `rows` to SQL as a table."""

    @abstractmethod
    def spans_by_hash(self, dataset_key: DatasetKey, hashes: Collection[int]) -> FromClause:
        """A dataset's spans with these trace hashes, found without reading the others."""

    @abstractmethod
    def refuses_data(self, error: BaseException) -> bool:
        """Whether a driver's error is about the rows, rather than the database's state."""

    @abstractmethod
    def _begin_snapshot(self, connection: sa.Connection) -> None: ...

    @abstractmethod
    def _is_outage(self, error: BaseException) -> bool: ...

    @abstractmethod
    def _write(self, tenants: list[int], alone: bool) -> AbstractContextManager[sa.Connection]: ...

    @abstractmethod
    def _write_cache(self, tenants: list[int]) -> AbstractContextManager[sa.Connection]: ...


def driver_error(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def arrow_schema(query: sa.Select[*tuple[Any, ...]]) -> pa.Schema:
    kinds = (
        (sa.BigInteger, pa.int64()),
        (sa.Integer, pa.int32()),
        (sa.Float, pa.float64()),
        (sa.Boolean, pa.bool_()),
    )
    return pa.schema(
        (name, next((arrow for sql, arrow in kinds if isinstance(column.type, sql)), pa.string()))
        for name, column in query.selected_columns.items()
    )
