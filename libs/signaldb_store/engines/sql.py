"""The little that the two engines spell differently."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import ColumnElement
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from signaldb_core.errors import ResourceLimit, TimedOut
from signaldb_core.models.query import Scalar
from signaldb_store.engines.database import driver_error

Sql = ColumnElement[Any]

MAX_SECONDS = 60.0
_SHORT_LIST = 16
_BOUND_AS: dict[type, Any] = {str: sa.Text, int: sa.BigInteger, float: sa.Double}


class _Spelt(FunctionElement[Any]):
    """Its arguments are SQL expressions, so users' text only ever reaches it as a bound value."""

    inherit_cache = True
    duckdb: str
    postgresql: str


@compiles(_Spelt)
def _spell(element: _Spelt, compiler: SQLCompiler, **options: Any) -> str:
    template = element.duckdb if compiler.dialect.name == "duckdb" else element.postgresql
    # An argument that this engine does not use must not be compiled, or its value would be bound.
    used = (
        compiler.process(each, **options) if f"{{{at}}}" in template else ""
        for at, each in enumerate(element.clauses)
    )
    return template.format(*used)


class JsonMember(_Spelt):
    """The JSON text of an object's member. The key is a plain value on both engines, never a path."""

    inherit_cache, type = True, sa.Text()
    duckdb = "CAST(map_extract_value(CAST(CAST({0} AS JSON) AS MAP(VARCHAR, JSON)), {1}) AS VARCHAR)"
    postgresql = "CAST(json_object_field(CAST({0} AS json), {1}) AS text)"


class Unquoted(_Spelt):
    """What a JSON string says. Any other JSON value stays as it is written."""

    inherit_cache, type = True, sa.Text()
    duckdb = "json_extract_string({0}, '$')"
    postgresql = """((CAST({0} AS json) #>> '{{}}') COLLATE "C")"""


class Matches(_Spelt):
    """Takes the text, then the pattern as each engine spells it."""

    inherit_cache, type = True, sa.Boolean()
    duckdb = "regexp_matches({0}, {1})"
    postgresql = '(({0}) COLLATE "C" ~ {2})'


class FirstGroup(_Spelt):
    """What a pattern's first group matches in a text, or null. Both engines must read the pattern alike."""

    inherit_cache, type = True, sa.Text()
    duckdb = "nullif(regexp_extract({0}, {1}, 1), '')"
    postgresql = "substring({0}, {1})"


class ByteLength(_Spelt):
    """A text's size in UTF-8, and 0 for null."""

    inherit_cache, type = True, sa.BigInteger()
    duckdb = "coalesce(strlen({0}), 0)"
    postgresql = "CAST(coalesce(octet_length({0}), 0) AS bigint)"


class Unindexed(_Spelt):
    """A whole-number column, in a form that no Postgres index serves."""

    inherit_cache, type = True, sa.BigInteger()
    duckdb = "{0}"
    postgresql = "greatest({0})"


class Quotient(_Spelt):
    """Of two whole numbers. On DuckDB, SQLAlchemy's `//` goes by floats, which cannot hold a time."""

    inherit_cache, type = True, sa.BigInteger()
    duckdb = "({0} // {1})"
    postgresql = "({0} / {1})"


class _InArray(_Spelt):
    inherit_cache, type = True, sa.Boolean()
    duckdb = "(({0}) IN (SELECT unnest({1})))"
    postgresql = "(({0}) = ANY({1}))"


class _InNumbers(_Spelt):
    """Takes them as one text, which DuckDB reads many times faster than a list, and then as the list."""

    inherit_cache, type = True, sa.Boolean()
    duckdb = "(({0}) IN (SELECT CAST(unnest(string_split({1}, ',')) AS BIGINT)))"
    postgresql = "(({0}) = ANY({2}))"


def bound(literal: Scalar) -> Sql:
    return sa.literal(literal, _BOUND_AS[type(literal)])


def among(sql: Sql, literals: Sequence[Scalar]) -> Sql:
    """A long list is bound as one value, or DuckDB would plan for minutes and heed no interrupt."""
    if len(literals) <= _SHORT_LIST:
        return sql.in_(list(map(bound, literals)))
    array = sa.literal(list(literals), sa.ARRAY(_BOUND_AS[type(literals[0])]))
    if set(map(type, literals)) == {int}:
        return _InNumbers(sql, bound(",".join(map(str, literals))), array)
    return _InArray(sql, array)


def number(constant: int) -> Sql:
    """One of our own constants. Each bound value adds to DuckDB's planning time."""
    return sa.literal_column(str(int(constant)), sa.BigInteger)


def is_owned(table: sa.Table) -> Sql:
    """For a read across tenants. It leaves out the rows with which `duckdb_texts` makes its gaps."""
    return table.c.tenant > number(0)


def join_by_hash(connection: sa.Connection) -> None:
    """For the rest of the transaction. Postgres would read a new tenant's origins or runs for each record."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL enable_nestloop = off")


@contextmanager
def bounded(connection: sa.Connection, seconds: float = MAX_SECONDS) -> Iterator[None]:
    """Have the database stop a statement that runs over, and say which limit a statement met."""
    stopping = _interrupting if connection.dialect.name == "duckdb" else _timing_out
    try:
        with stopping(connection, seconds):
            yield
    except Exception as error:
        # By name, so that neither driver has to be imported.
        kinds = {kind.__name__ for kind in type(driver_error(error)).__mro__}
        if kinds & {"InterruptException", "QueryCanceled"}:
            raise TimedOut(
                f"the query ran for more than {seconds:g} seconds and was cancelled: narrow its range"
            ) from None
        if kinds & {
            "OutOfMemoryException",
            "OutOfMemory",
            "ProgramLimitExceeded",
            "InvalidRegularExpression",
        }:
            raise ResourceLimit(
                "the query needs more memory than the database allows: narrow its range or simplify it"
            ) from None
        if kinds & {"OutOfRangeException", "ConversionException", "NumericValueOutOfRange"}:
            raise out_of_range() from None
        raise


def out_of_range() -> ResourceLimit:
    return ResourceLimit("an aggregate does not fit in 64 bits: filter out the extreme values")


@contextmanager
def _timing_out(connection: sa.Connection, seconds: float) -> Iterator[None]:
    milliseconds = str(max(1, round(seconds * 1000)))
    connection.execute(sa.select(sa.func.set_config("statement_timeout", milliseconds, True)))
    yield


@contextmanager
def _interrupting(connection: sa.Connection, seconds: float) -> Iterator[None]:
    driver: Any = connection.connection.driver_connection
    interrupt, done = driver.interrupt, threading.Event()

    def watch() -> None:
        wait = seconds
        while not done.wait(wait):
            interrupt()
            wait = 0.02  # DuckDB forgets an interrupt that comes between two statements.

    watcher = threading.Thread(target=watch, name="query-deadline", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
