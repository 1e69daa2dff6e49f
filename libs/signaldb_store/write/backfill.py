"""Gives the records of format 1 their ids, as a commit would have: the second half of its migration.

Each step is one transaction over whole batches, so a start after a kill goes on from where it stopped.
"""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns, record_ids
from signaldb_store import tables
from signaldb_store.derived.saving import forget_runs
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among, join_by_hash
from signaldb_store.tables import logs, origins, results, runs, same_dataset, waiting_results, within
from signaldb_store.write import counting, duplicates, rows

ROWS_AT_ONCE = 100_000
_BATCHES_TOGETHER = 32  # Keeps the list of steps short, where each batch is one record.
_REPORT_SECONDS = 2.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Step:
    table: sa.Table
    dataset_key: DatasetKey
    batches: tuple[int, int]
    size: int

    @property
    def chosen(self) -> sa.ColumnElement[bool]:
        column = self.table.c
        return (
            within(self.table, self.dataset_key)
            & column.batch.between(*self.batches)
            & column.record_id.is_(None)
        )


def run(database: Database) -> None:
    """Costs next to nothing once every record has its id."""
    steps = [step for table in (results, waiting_results, logs) for step in _plan(database, table)]
    total, done, report_at = sum(step.size for step in steps), 0, 0.0
    for step in steps:
        if time.monotonic() >= report_at:
            _log.info(f"migrating the store: {done:,} of {total:,} records ({done / total:.0%})")
            report_at = time.monotonic() + _REPORT_SECONDS
        with database.write([step.dataset_key.tenant], alone=True) as connection:
            join_by_hash(connection)
            _identify(database, connection, step)
        done += step.size
    if steps:
        _log.info(f"migrated the store: {total:,} records")


def _plan(database: Database, table: sa.Table) -> Iterator[_Step]:
    column = table.c
    place = (
        column.tenant,
        column.dataset,
        column.batch // sa.literal_column(str(_BATCHES_TOGETHER), sa.Integer),
    )
    query = sa.select(*place[:2], sa.func.min(column.batch), sa.func.max(column.batch), sa.func.count())
    found = database.rows(query.where(column.record_id.is_(None)).group_by(*place).order_by(*place))
    for key, own in groupby(found, lambda row: DatasetKey(row[0], row[1])):
        first, last, size = np.array([row[2:] for row in own], np.int64).T
        steps = (np.cumsum(size) - size) // ROWS_AT_ONCE
        for part in np.split(np.arange(len(size)), np.flatnonzero(np.diff(steps)) + 1):
            yield _Step(table, key, (int(first[part[0]]), int(last[part[-1]])), int(size[part].sum()))


def _identify(database: Database, connection: sa.Connection, step: _Step) -> None:
    table = step.table
    # Format 1 hashed an origin's attributes in the order in which they were sent.
    used = origins.c.origin.in_(sa.select(table.c.origin).where(step.chosen))
    known = database.fetch(connection, origins.select().where(within(origins, step.dataset_key), used))
    hashes = rows.origin_hashes(known)

    def content_of(part: pa.Table) -> pa.Table:
        rehashed = hashes.take(pc.index_in(part["origin"], known["origin"]))
        return record_ids.content_of(part.drop_columns("origin").append_column("origin", rehashed))

    parts = [
        (content_of(part), columns.subset(part, [*rows.PLACE, "run", "run_id"]))
        for part in database.stream(connection, _with_run_ids(table).where(step.chosen))
    ]
    if not parts:  # Another process has taken this step.
        return
    contents, places = (pa.concat_tables(each) for each in zip(*parts, strict=True))
    found = record_ids.ids_and_times(contents)
    for source in (columns.subset(contents, ("batch", "position", "source")), places):
        for name in source.column_names:
            found = found.append_column(name, source[name])
    found = found.sort_by([("batch", "ascending"), ("position", "ascending")])

    # Format 1 counted equal records without a time from two requests, and they may be real repeats.
    copied = duplicates.copies(database, connection, table, found) & (
        found["sent_ns"].fill_null(1).to_numpy() != 0
    )
    changes = found.select(["batch", "position", "record_id", "sent_ns", "time_ns"])
    with database.staged(connection, changes.filter(~copied)) as new:
        same = (table.c.batch == new.c.batch) & (table.c.position == new.c.position)
        connection.execute(
            table.update().where(step.chosen, same).values({n: new.c[n] for n in changes.column_names[2:]})
        )
    if copied.any():
        connection.execute(table.delete().where(step.chosen))
    if table is logs:
        return
    if table is results:  # Their times and counts may change, and a writer of format 1 notes no arrivals.
        forget_runs(connection, step.dataset_key, found["run"].unique().drop_null().to_pylist())
    changed = found.filter(copied | (found["sent_ns"].fill_null(0).to_numpy() != 0))
    if table is results and (numbers := changed["run"].unique().drop_null().to_pylist()):
        _recount(database, connection, step.dataset_key, numbers)
    hours = rows.hour_changes(rows.in_production(changed if table is results else found), columns.NO_ROWS)
    counting.count_hours(database, connection, hours)


def _with_run_ids(table: sa.Table) -> sa.Select[*tuple[object, ...]]:
    if table is not results:
        return table.select()
    its_run = same_dataset(runs, table) & (runs.c.run == table.c.run)
    return sa.select(table, runs.c.run_id).outerjoin_from(table, runs, its_run)


def _recount(
    database: Database, connection: sa.Connection, dataset_key: DatasetKey, numbers: list[int]
) -> None:
    """Take the runs' sizes, times and identities from their results again."""
    names = (*rows.PLACE, *tables.RUN_IDENTITY, "time_ns", "arrived_ns", "batch")
    query = _with_run_ids(results).with_only_columns(*(results.c[name] for name in names), runs.c.run_id)
    own = database.fetch(connection, query.where(within(results, dataset_key), among(results.c.run, numbers)))
    for values in rows.run_changes(own.filter(pc.field("run_id").is_valid())).to_pylist():
        connection.execute(
            runs.update()
            .where(within(runs, dataset_key), runs.c.run_id == values.pop("run_id"))
            .values({name: value for name, value in values.items() if name not in rows.PLACE})
        )
