"""Cuts a dataset's rows of one table into stretches, so that removing them is linear and goes in steps."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_store import tables
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, number

# A step holds up its tenant's commits, so it is to take a fraction of a second.
ROWS_A_STEP = {"postgresql": 10_000, "duckdb": 100_000}


def rows_a_step(database: Database) -> int:
    return ROWS_A_STEP[database.engine.dialect.name]


def everything(database: Database, table: sa.Table, dataset_key: DatasetKey) -> Sql:
    """All the dataset's rows. Postgres uses an index on records' times only if told that each has one."""
    own = tables.within(table, dataset_key)
    return own & _ordering(database, table).is_not(None) if "batch" in table.c else own


def stretches(
    database: Database, table: sa.Table, dataset_key: DatasetKey, *conditions: Sql
) -> Iterator[Sql]:
    """Conditions that together select the matching rows. One read, which takes no lock, finds the cuts.

    Rows with the same time, or of the same batch, stay together.
    """
    column = _ordering(database, table)
    chosen = sa.and_(everything(database, table, dataset_key), *conditions)
    place = sa.func.row_number().over(order_by=column) - number(1)
    ranked = sa.select(column.label("value"), place.label("place")).where(chosen).subquery()
    firsts = sa.select(ranked.c.value).where(ranked.c.place % number(rows_a_step(database)) == number(0))
    with database.read() as connection:
        cuts = connection.scalars(firsts.distinct().order_by(ranked.c.value)).all()
    for first, after in pairwise([*cuts, None]):
        if first is not None:
            yield sa.and_(chosen, column >= first, *([] if after is None else [column < after]))


def _ordering(database: Database, table: sa.Table) -> sa.Column[Any]:
    """The column by which the engine finds a range of rows without reading the others."""
    names = [column.name for column in table.primary_key if column.name not in ("tenant", "dataset", "kind")]
    if table is tables.waiting_results and database.is_server:
        names = ["trace_hash"]
    elif "batch" in table.c and not database.is_server:
        names = ["batch"]
    usual = ("subject", "time_ns", "start_ns", "arrived_ns", "token", "dataset")
    return table.c[next(name for name in (*names, *usual) if name in table.c)]
