"""Writing and removing derived rows. Each belongs to a `subject`: a run's internal id, or an hour."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.errors import Unavailable
from signaldb_store import tables
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.tables import within

# The only `kind` whose subject is not a run.
HOURLY = "hour"
# With a dataset, the key of the Postgres lock under which its derived rows are written.
_LOCK_CLASS = 0x64657276


class NewRows(NamedTuple):
    """What some subjects are to have in one derived table, in place of what they have."""

    table: sa.Table
    rows: pa.Table
    kind: str | None = None
    subjects: Collection[int] | None = None  # If only some of those that are being saved.


def save(database: Database, dataset_key: DatasetKey, subjects: Mapping[int, int], *new: NewRows) -> None:
    """All or nothing. A read must not fail for want of saving, so an outage here is passed over."""
    with suppress(Unavailable), writing(database, dataset_key) as connection:
        replace(database, connection, dataset_key, subjects, *new)


@contextmanager
def writing(database: Database, dataset_key: DatasetKey) -> Iterator[sa.Connection]:
    """A transaction that takes turns with the dataset's other savers, and with deletions."""
    with database.write_cache([dataset_key.tenant]) as connection:
        if connection.dialect.name == "postgresql":
            key = (sa.literal(each, sa.Integer) for each in (_LOCK_CLASS, dataset_key.dataset % 2**31))
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(*key)))
        yield connection


def replace(
    database: Database,
    connection: sa.Connection,
    dataset_key: DatasetKey,
    subjects: Mapping[int, int],
    *new: NewRows,
) -> None:
    """Within `writing`. Each subject comes with the count of results in its stamp.

    Nothing is kept of one that was deleted, or lost results, while its rows were being made.
    """
    hours, runs = tables.hours.c, tables.runs.c
    key, count = (hours.hour, hours.result_changes) if new[0].kind == HOURLY else (runs.run, runs.results)
    query = sa.select(key, count).where(within(key.table, dataset_key), listed(key, subjects))
    found = zip(*database.fetch(connection, query).to_pydict().values(), strict=True)
    alive = pa.array([subject for subject, results in found if results >= subjects[subject]], pa.int64())
    for table, rows, kind, only in new:
        own = of_subjects(table, dataset_key, subjects if only is None else only, kind)
        connection.execute(table.delete().where(own))
        if rows.num_rows and (rows := rows.filter(pc.is_in(rows["subject"], alive))).num_rows:
            for name, value in tables.key_values(dataset_key).items():
                rows = rows.append_column(name, [np.full(rows.num_rows, value)])
            database.append(
                connection,
                table,
                rows.append_column("kind", pa.repeat(kind, rows.num_rows)) if kind else rows,
            )


def forget_runs(
    connection: sa.Connection,
    dataset_key: DatasetKey,
    runs: Sequence[int],
    derived: Sequence[sa.Table] = tables.DERIVED,
) -> None:
    """Call it once the runs' own rows are gone, or in the same transaction with the tenant to itself."""
    for table in derived:
        if "subject" in table.c:
            kinds = [table.c.kind != HOURLY] if "kind" in table.c else []
            connection.execute(table.delete().where(of_subjects(table, dataset_key, runs), *kinds))


def of_subjects(
    table: sa.Table, dataset_key: DatasetKey, subjects: Collection[int], kind: str | None = None
) -> Sql:
    own = within(table, dataset_key) & listed(table.c.subject, subjects)
    return own & (table.c.kind == kind) if kind else own


def listed(column: Sql, numbers: Collection[int]) -> Sql:
    """As `among`. Their range lets DuckDB skip the rest of the table."""
    if len(numbers) < 2:
        return among(column, list(numbers))
    return column.between(min(numbers), max(numbers)) & among(column, list(numbers))
