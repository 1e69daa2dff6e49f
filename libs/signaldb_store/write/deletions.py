"""Deleting runs, datasets and tenants. A deletion holds up its own tenant's commits, and no other's.

A run goes in one transaction, so no read and no search for duplicates ever sees a part of it, and a kill
leaves it whole. A dataset is cut off from its name at once, and a job then removes its rows in steps.
"""

import time
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import DatasetKey
from signaldb_core.times import HOUR
from signaldb_store import tables
from signaldb_store.derived.saving import forget_runs
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.read.runs import StoredRun
from signaldb_store.tables import deleted_datasets, deleted_runs, hours, results, runs, spans, within
from signaldb_store.tables import waiting_results as waiting
from signaldb_store.write.stretches import everything, rows_a_step, stretches


class Deletions:
    """Deletes runs, and empties the datasets that were deleted."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def delete_run(self, run: StoredRun) -> int:
        """Returns the time of its tombstone, which drops earlier batches that are not stored yet."""
        with self._database.removing(run.dataset_key.tenant) as connection:
            deleted_ns = time.time_ns()
            remove_runs(self._database, connection, run.dataset_key, [run.run])
            _leave_tombstone(connection, run.dataset_key, run.run_id, deleted_ns)
        return deleted_ns

    def delete_run_again(self, dataset_key: DatasetKey, run_id: str, deleted_ns: int) -> None:
        """Make up for a deletion if a failover has undone it. A run that has since gained results stays."""
        done = deleted_runs.select().where(
            within(deleted_runs, dataset_key),
            deleted_runs.c.run_id == run_id,
            deleted_runs.c.deleted_ns >= deleted_ns,
        )
        alive = tables.datasets.select().where(within(tables.datasets, dataset_key))
        with self._database.read() as connection:
            if connection.execute(done).all() or not connection.execute(alive).all():
                return
        with self._database.removing(dataset_key.tenant) as connection:
            older = sa.select(runs.c.run).where(
                _named(dataset_key, run_id), runs.c.last_arrival_ns <= deleted_ns
            )
            remove_runs(self._database, connection, dataset_key, connection.scalars(older).all())
            _leave_tombstone(connection, dataset_key, run_id, deleted_ns)

    def deleted_datasets(self) -> list[DatasetKey]:
        """Those whose rows are not all gone yet."""
        return [DatasetKey(*row) for row in self._database.rows(deleted_datasets.select())]

    def empty_dataset(self, dataset_key: DatasetKey) -> Iterator[None]:
        """Remove a deleted dataset's rows, yielding after each step."""
        database = self._database
        if dataset_key not in self.deleted_datasets():
            return
        # First what other jobs make further rows from.
        in_order = list(dict.fromkeys([waiting, runs, hours, *tables.data_tables()]))
        for table in in_order:
            for stretch in stretches(database, table, dataset_key):
                with database.removing(dataset_key.tenant) as connection:
                    connection.execute(table.delete().where(stretch))
                yield
        with database.removing(dataset_key.tenant) as connection:
            for table in (*in_order, deleted_datasets):
                connection.execute(table.delete().where(everything(database, table, dataset_key)))


def remove_runs(
    database: Database, connection: sa.Connection, dataset_key: DatasetKey, numbers: Sequence[int]
) -> None:
    """Remove runs with their results, and the traces that no other result refers to. Within `removing`."""
    chosen = within(runs, dataset_key) & runs.c.run.in_(numbers)
    found = connection.execute(
        sa.select(runs.c.run_id, runs.c.first_batch, runs.c.last_batch).where(chosen)
    ).all()
    if not found:
        return
    run_ids, firsts, lasts = zip(*found, strict=True)
    theirs = results.c.run.in_(numbers) & results.c.batch.between(min(firsts), max(lasts))
    referred = sa.select(results.c.trace_hash, results.c.trace_id).where(within(results, dataset_key), theirs)
    traces = database.fetch(connection, referred.distinct()).drop_null()
    ingests, held = tables.ingests, tables.quarantined
    for table, condition in (
        (results, theirs),
        (waiting, waiting.c.run_id.in_(run_ids)),
        (ingests, ingests.c.upload_run_id.in_(run_ids)),
        (held, held.c.run_id.in_(run_ids)),
        (tables.decisions, tables.decisions.c.run.in_(numbers)),
        (runs, chosen),
    ):
        connection.execute(table.delete().where(within(table, dataset_key), condition))
    forget_runs(connection, dataset_key, numbers)
    for start in range(0, traces.num_rows, size := rows_a_step(database)):
        _remove_traces(database, connection, dataset_key, traces.slice(start, size))


def _remove_traces(
    database: Database, connection: sa.Connection, dataset_key: DatasetKey, traces: pa.Table
) -> None:
    """Those of them that nothing refers to. In a join, each result might reread its trace's others."""
    for table, conditions in ((results, []), (waiting, [waiting.c.run_id.is_not(None)])):
        if traces.num_rows:
            referred = sa.select(table.c.trace_id).where(_in_traces(table, dataset_key, traces), *conditions)
            kept = database.fetch(connection, referred.distinct())["trace_id"].combine_chunks()
            traces = traces.filter(~pc.field("trace_id").isin(kept))
    if not traces.num_rows:
        return
    # A waiting result that names no run yet would lose its ancestors, and stay among the production results.
    remove_production(connection, dataset_key, waiting, _in_traces(waiting, dataset_key, traces))
    doomed = _in_traces(spans, dataset_key, traces)
    if not database.is_server:  # Their range of batches lets DuckDB skip the rest of the table.
        batch = database.spans_by_hash(dataset_key, traces["trace_hash"].to_pylist()).c.batch
        first, last = connection.execute(sa.select(sa.func.min(batch), sa.func.max(batch))).one()
        doomed &= spans.c.batch.between(first or 0, last or 0)
    connection.execute(spans.delete().where(doomed))


def remove_production(
    connection: sa.Connection, dataset_key: DatasetKey, table: sa.Table, chosen: Sql
) -> None:
    """Remove results that are in no run, and mark their hours as changed."""
    if touched := connection.scalars(sa.select(table.c.time_ns // HOUR).where(chosen).distinct()).all():
        stale = hours.update().where(within(hours, dataset_key), among(hours.c.hour, touched))
        connection.execute(stale.values(result_changes=hours.c.result_changes + 1))
        connection.execute(table.delete().where(chosen))


def _in_traces(table: sa.Table, dataset_key: DatasetKey, traces: pa.Table) -> Sql:
    listed = (among(table.c[name], traces[name].to_pylist()) for name in ("trace_hash", "trace_id"))
    return sa.and_(within(table, dataset_key), *listed)


def _named(dataset_key: DatasetKey, run_id: str) -> Sql:
    return within(runs, dataset_key) & (runs.c.run_id == run_id)


def _leave_tombstone(
    connection: sa.Connection, dataset_key: DatasetKey, run_id: str, deleted_ns: int
) -> None:
    new = insert(deleted_runs).values(
        run_id=run_id, deleted_ns=deleted_ns, **tables.place_values(dataset_key)
    )
    later = {"deleted_ns": sa.func.greatest(deleted_runs.c.deleted_ns, new.excluded.deleted_ns)}
    connection.execute(new.on_conflict_do_update(index_elements=deleted_runs.primary_key, set_=later))
