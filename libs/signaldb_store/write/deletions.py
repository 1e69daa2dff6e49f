"""Deleting runs, datasets and tenants.

Each is first cut off from its name, in one small transaction, after which no read finds it. Its rows are then
removed in steps, between which its tenant's commits go on. A job finishes what is left, also after a kill.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import SERVER, Actor, DatasetKey
from signaldb_core.errors import Conflict, Unavailable
from signaldb_core.times import HOUR
from signaldb_store import audit, reviews, tables
from signaldb_store.derived.saving import forget_runs
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Quotient, Sql, among, number
from signaldb_store.read.removed import not_removed
from signaldb_store.read.runs import StoredRun
from signaldb_store.tables import (
    deleted_datasets,
    deleted_runs,
    hours,
    removed_runs,
    results,
    runs,
    spans,
    within,
)
from signaldb_store.tables import review_queues as queues
from signaldb_store.tables import waiting_results as waiting
from signaldb_store.write.stretches import everything, rows_a_step, stretches

_ROWS_IN_A_TRACE = 10  # A guess, by which steps are cut. A trace always goes whole.


class Deletions:
    """Deletes runs, and removes the rows of the runs and datasets that were deleted."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def delete_run(self, run: StoredRun, *, force: bool = False, by: Actor = SERVER) -> int:
        """Returns the time of its tombstone, which drops earlier batches that are not stored yet."""
        database, dataset_key = self._database, run.dataset_key
        with database.removing(dataset_key.tenant) as connection:
            pinned = sa.select(runs.c.pinned_ns).where(within(runs, dataset_key), runs.c.run == run.run)
            if (is_pinned := connection.scalar(pinned) is not None) and not force:
                raise Conflict(
                    f"the run {run.run_id!r} is the pinned baseline, which gates compare with:"
                    " pin another run first, or force the deletion"
                )
            detail = "it was the pinned baseline" if is_pinned else None
            audit.record(connection, dataset_key, by, "run.delete", run.run_id, detail)
            deleted_ns = time.time_ns()
            cutoff = cut_off(database, connection, dataset_key, runs.c.run == run.run)
            _leave_tombstone(connection, dataset_key, run.run_id, deleted_ns)
        if cutoff and run.results <= rows_a_step(database):
            with suppress(Unavailable):  # The run is deleted all the same.
                list(remove_rows(database, dataset_key, cutoff))
        return deleted_ns

    def delete_run_again(
        self,
        dataset_key: DatasetKey,
        run_id: str,
        deleted_ns: int,
        *,
        by: Actor = SERVER,
        why: str = "again, after a failover",
    ) -> None:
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
            older = (runs.c.run_id == run_id) & (runs.c.last_arrival_ns <= deleted_ns)
            if cut_off(self._database, connection, dataset_key, older):
                audit.record(connection, dataset_key, by, "run.delete", run_id, why)
            _leave_tombstone(connection, dataset_key, run_id, deleted_ns)

    def unfinished(self) -> set[DatasetKey]:
        """The datasets in which rows await removal."""
        found = (
            self._database.rows(sa.select(table.c.tenant, table.c.dataset).distinct())
            for table in (deleted_datasets, removed_runs)
        )
        return {DatasetKey(*row) for rows in found for row in rows}

    def finish(self, dataset_key: DatasetKey) -> Iterator[None]:
        """Remove those rows, yielding after each step."""
        database = self._database
        if database.rows(deleted_datasets.select().where(within(deleted_datasets, dataset_key))):
            yield from self._empty(dataset_key)
        cutoffs = sa.select(removed_runs.c.cutoff).where(within(removed_runs, dataset_key)).distinct()
        for (cutoff,) in database.rows(cutoffs):
            yield from remove_rows(database, dataset_key, cutoff)

    def _empty(self, dataset_key: DatasetKey) -> Iterator[None]:
        database = self._database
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


def cut_off(
    database: Database, connection: sa.Connection, dataset_key: DatasetKey, chosen: Sql
) -> int | None:
    """Within `removing`: take runs out of every read. Returns what `remove_rows` needs, if there were any."""
    chosen = within(runs, dataset_key) & chosen
    kept = ("tenant", "dataset", "run", "first_batch", "last_batch")
    found = database.fetch(
        connection, sa.select(runs.c.run_id, *(runs.c[name] for name in kept)).where(chosen)
    )
    if not found.num_rows:
        return None
    [cutoff], run_ids = database.new_ids(connection, 1), found["run_id"].to_pylist()
    database.append(
        connection, removed_runs, found.select(kept).append_column("cutoff", [[cutoff] * len(found)])
    )
    ingests, held, numbers = tables.ingests, tables.quarantined, found["run"].to_pylist()
    for table, condition in (
        (ingests, ingests.c.upload_run_id.in_(run_ids)),
        (held, held.c.run_id.in_(run_ids)),
        (tables.decisions, tables.decisions.c.run.in_(numbers)),
        (queues, queues.c.run.in_(numbers) | queues.c.baseline.in_(numbers)),
        (runs, chosen),
    ):
        connection.execute(table.delete().where(within(table, dataset_key), condition))
    forget_runs(connection, dataset_key, numbers, [tables.tallies])
    reviews.forget_runs(connection, dataset_key, numbers)
    return cutoff


def remove_rows(database: Database, dataset_key: DatasetKey, cutoff: int) -> Iterator[None]:
    """Remove the results of runs that were cut off, and the traces that no other result refers to."""
    noted = within(removed_runs, dataset_key) & (removed_runs.c.cutoff == cutoff)
    extents = sa.select(removed_runs.c.run, removed_runs.c.first_batch, removed_runs.c.last_batch)
    if not (found := database.rows(extents.where(noted))):
        return
    numbers, firsts, lasts = zip(*found, strict=True)
    theirs = within(results, dataset_key) & results.c.run.in_(numbers)
    theirs &= results.c.batch.between(min(firsts), max(lasts))
    # Traces first, as only the results tell which they are.
    traces = database.table(sa.select(results.c.trace_hash, results.c.trace_id).where(theirs).distinct())
    traces, size = traces.drop_null(), -(-rows_a_step(database) // _ROWS_IN_A_TRACE)
    for start in range(0, traces.num_rows, size):
        with database.removing(dataset_key.tenant) as connection:
            _remove_traces(database, connection, dataset_key, traces.slice(start, size), cutoff)
        yield
    # In one statement, so that a reader who found the run just before gets all of its results or none.
    with database.removing_unseen(dataset_key.tenant) as connection:
        connection.execute(results.delete().where(theirs))
        forget_runs(connection, dataset_key, numbers)
    with database.removing(dataset_key.tenant) as connection:  # Not while a commit looks for duplicates.
        connection.execute(removed_runs.delete().where(noted))
    yield


def _remove_traces(
    database: Database, connection: sa.Connection, dataset_key: DatasetKey, traces: pa.Table, cutoff: int
) -> None:
    """Those of them that nothing refers to. In a join, each result might reread its trace's others."""
    for table, counts in (
        (results, not_removed(dataset_key, results.c.run)),
        (waiting, waiting.c.run_id.is_not(None) | (waiting.c.batch > cutoff)),
    ):
        if traces.num_rows:
            referred = sa.select(table.c.trace_id).where(_in_traces(table, dataset_key, traces), counts)
            kept = database.fetch(connection, referred.distinct())["trace_id"].combine_chunks()
            traces = traces.filter(~pc.field("trace_id").isin(kept))
    if not traces.num_rows:
        return
    # A waiting result that names no run yet would lose its ancestors, and stay among the production results.
    remove_production(connection, dataset_key, waiting, _in_traces(waiting, dataset_key, traces))
    doomed = _in_traces(spans, dataset_key, traces) & (spans.c.batch < cutoff)
    if not database.is_server:  # Their range of batches lets DuckDB skip the rest of the table.
        batch = database.spans_by_hash(dataset_key, traces["trace_hash"].to_pylist()).c.batch
        first, last = connection.execute(sa.select(sa.func.min(batch), sa.func.max(batch))).one()
        doomed &= spans.c.batch.between(first or 0, last or 0)
    connection.execute(spans.delete().where(doomed))


def remove_production(
    connection: sa.Connection, dataset_key: DatasetKey, table: sa.Table, chosen: Sql
) -> None:
    """Remove results that are in no run, and mark their hours as changed."""
    hour = Quotient(table.c.time_ns, number(HOUR))
    if touched := connection.scalars(sa.select(hour).where(chosen).distinct()).all():
        stale = hours.update().where(within(hours, dataset_key), among(hours.c.hour, touched))
        connection.execute(stale.values(result_changes=hours.c.result_changes + 1))
        connection.execute(table.delete().where(chosen))


def _in_traces(table: sa.Table, dataset_key: DatasetKey, traces: pa.Table) -> Sql:
    listed = (among(table.c[name], traces[name].to_pylist()) for name in ("trace_hash", "trace_id"))
    return sa.and_(within(table, dataset_key), *listed)


def _leave_tombstone(
    connection: sa.Connection, dataset_key: DatasetKey, run_id: str, deleted_ns: int
) -> None:
    """Also drops what was on its way to the run, and is stored apart from it."""
    for table in (waiting, tables.quarantined):
        earlier = (table.c.run_id == run_id) & (table.c.arrived_ns <= deleted_ns)
        connection.execute(table.delete().where(within(table, dataset_key), earlier))
    new = insert(deleted_runs).values(run_id=run_id, deleted_ns=deleted_ns, **tables.key_values(dataset_key))
    later = {"deleted_ns": sa.func.greatest(deleted_runs.c.deleted_ns, new.excluded.deleted_ns)}
    connection.execute(new.on_conflict_do_update(index_elements=deleted_runs.primary_key, set_=later))
