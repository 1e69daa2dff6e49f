"""Keeps long texts from filling DuckDB's memory.

DuckDB reads and rewrites a column 2,048 rows at a time, whatever their size, but never across row groups.
So row groups of long texts are kept short: a checkpoint ends each one early, and DuckDB's merging of short
row groups is off while the store holds such texts. A merge that ran out of memory would stop the store.

An open reader, such as a backup, makes DuckDB refuse a checkpoint. Then a *gap* of 2,048 deleted rows is left
after the long texts instead, which parts them from the next just as well.
"""

import time
from typing import Any

import duckdb
import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.sql.util import find_tables

from signaldb_store import tables
from signaldb_store.engines.sql import is_owned

VECTOR_ROWS = 2048
# Rows count as long from this mean size.
LONG_ROW_BYTES = 16 << 10
# What DuckDB may have to hold of them at once, beyond one commit's.
GROUP_BYTES = 16 << 20
# Until `LongTexts` has looked at the store, and whenever the file is opened anew after a failure.
SAFE_SETTINGS = {"max_vacuum_tasks": 0}

_USUAL_VACUUM_TASKS = 100
_MIN_ROWS = 8


class LongTexts:
    """Counts the bytes in long rows. Its caller lets only one thread at a time change it."""

    def __init__(self, connection: sa.Connection) -> None:
        stored = {table: size for table in tables.data_tables() if (size := _long_bytes(connection, table))}
        for table in stored:  # A kill may have come while a gap was being left.
            connection.execute(table.delete().where(~is_owned(table)))
        connection.commit()
        self._stored = sum(stored.values())
        self._in_open_groups = 0
        self._grown: dict[sa.Table, int] = {}  # The tables that hold those, each with its last batch.
        if not self.are_stored:
            connection.exec_driver_sql(f"SET max_vacuum_tasks = {_USUAL_VACUUM_TASKS}")

    @property
    def are_stored(self) -> bool:
        return self._stored >= GROUP_BYTES

    @property
    def fill_a_group(self) -> bool:
        return self._in_open_groups >= GROUP_BYTES

    def before_adding(self, connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
        # The first is quicker, but counts all of a buffer that the rows are only a part of.
        most = rows.num_rows * LONG_ROW_BYTES
        if rows.get_total_buffer_size() > most and rows.nbytes > most:
            self._stored += rows.nbytes
            self._in_open_groups += rows.nbytes
            self._grown[table] = rows["batch"][-1].as_py() if "batch" in table.c else 0
            if self.are_stored:
                connection.exec_driver_sql("SET max_vacuum_tasks = 0")

    def end_groups(self, connection: sa.Connection) -> None:
        """Between transactions."""
        driver: Any = connection.connection.driver_connection
        grown, self._grown, self._in_open_groups = self._grown, {}, 0
        try:
            # On the driver, so that no transaction is begun which a refusal would spoil.
            driver.execute("CHECKPOINT").fetchall()
        except duckdb.TransactionException:
            for table, batch in grown.items():
                _leave_gap(driver, table, batch)

    def rows_at_once(self, connection: sa.Connection, query: sa.Select[*tuple[Any, ...]]) -> int:
        """How many of a query's rows may be taken from DuckDB before their size is known."""
        if not self.are_stored:
            return VECTOR_ROWS
        read = {each for each in find_tables(query) if isinstance(each, sa.Table)}
        longest = sum(_longest_row(connection, table) for table in read)
        return max(_MIN_ROWS, min(VECTOR_ROWS, GROUP_BYTES // max(longest, 1)))


def _leave_gap(driver: Any, table: sa.Table, batch: int) -> None:
    """It takes two transactions, between which the table has rows that no tenant owns."""
    # Each row has a key of its own. The last batch's number keeps the row group's range of batches narrow.
    values = {f'"{column.name}"': "0" for column in table.c if not column.nullable}
    values |= {'"dataset"': f"-range - {time.time_ns()}"} | (
        {'"batch"': str(batch)} if "batch" in table.c else {}
    )
    filler = f"SELECT {', '.join(values.values())} FROM range({VECTOR_ROWS})"
    driver.execute(f"INSERT INTO {table.name} ({', '.join(values)}) {filler}").fetchall()
    driver.execute(f"DELETE FROM {table.name} WHERE tenant = 0").fetchall()


def _longest_row(connection: sa.Connection, table: sa.Table) -> int:
    """An upper bound, from DuckDB's statistics."""
    if not (texts := [column for column in table.c if isinstance(column.type, sa.Text)]):
        return 0
    found = connection.execute(sa.select(*map(sa.func.stats, texts)).limit(1)).all()
    return sum(each.get("max_string_length") or 0 for row in found for each in row)


def _long_bytes(connection: sa.Connection, table: sa.Table) -> int:
    if _longest_row(connection, table) <= LONG_ROW_BYTES:
        return 0
    segments = sa.text(
        "SELECT sum(size) FROM ("
        " SELECT count, TRY_CAST(regexp_extract(stats, :size, 1) AS BIGINT) AS size,"
        " bool_or(column_name = 'tenant' AND regexp_matches(stats, :no_tenant))"
        " OVER (PARTITION BY row_group_id) AS has_gap"
        " FROM pragma_storage_info(:table)"
        ") WHERE size > count * :long OR has_gap"
    )
    values: dict[str, object] = {"size": r"'total_string_length': (\d+)", "no_tenant": r"'min': 0\b"}
    values |= {"table": table.name, "long": LONG_ROW_BYTES}
    return connection.execute(segments, values).all()[0][0] or 0
