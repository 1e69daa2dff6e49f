"""Stores batches exactly once. `counting` says how writers share a database without deadlock."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.errors import Unavailable
from signaldb_core.records.batch import Batch, Rejection
from signaldb_store import tables
from signaldb_store.derived.arrivals import note_traces
from signaldb_store.engines.database import Database, Unstorable, driver_error
from signaldb_store.engines.sql import among
from signaldb_store.write import duplicates, misspellings, notices, rows
from signaldb_store.write.counting import add_results, merge
from signaldb_store.write.positions import WalPosition, advance, read_position
from signaldb_store.write.retention import keep_origins

# DuckDB holds their ids in memory.
MAX_EXPORTS_KNOWN = 250_000
_BURST_RECORDS, _BURST_SECONDS = 10_000, 2.0

_INGESTS = pa.schema(
    [
        ("tenant", pa.int64()),
        ("dataset", pa.int64()),
        ("ingest_id", pa.string()),
        ("arrived_ns", pa.int64()),
        ("upload_run_id", pa.string()),
    ]
)


class Commits:
    """Writes batches to the store, and keeps track of how far each writer's log is stored."""

    def __init__(self, database: Database) -> None:
        self._database, self._burst_until = database, 0.0

    def in_burst(self) -> bool:
        """Whether this process has just made a large commit."""
        return time.monotonic() < self._burst_until

    def commit(self, batches: Sequence[Batch], position: WalPosition | None) -> int:
        """Store the rows, their ingest ids and the WAL position in one transaction.

        Committing a batch again changes nothing, so replay is always safe. Returns how many batches
        had been stored before.

        Raises:
            Unavailable: Outcome unknown; try the same batches again.
            Unstorable: One of them will never fit, and nothing was stored.
        """
        try:
            with self._database.write({batch.dataset_key.tenant for batch in batches}) as connection:
                wanted = _without_deleted(connection, batches) if batches else []
                fresh, resent = self._claim(connection, wanted) if wanted else ([], [])
                self._insert(connection, fresh, resent)
                advance(connection, position)
        except Unavailable:
            raise
        except Exception as error:
            # Only the kind of error is passed on: its text may quote the data.
            cause = driver_error(error)
            if self._database.refuses_data(cause) or isinstance(cause, ValueError | KeyError | TypeError):
                raise Unstorable(f"the store refused the batch ({type(cause).__name__})") from error
            raise Unavailable(f"the store cannot be written to ({type(cause).__name__})") from error
        if sum(batch.results.num_rows + batch.spans.num_rows for batch in fresh) >= _BURST_RECORDS:
            self._burst_until = time.monotonic() + _BURST_SECONDS
        return len(resent)

    def set_aside(self, batch: Batch, reason: str, position: WalPosition | None) -> None:
        """Record that a batch could not be stored, so that reads of its runs can say so."""
        row = tables.key_values(batch.dataset_key) | {"arrived_ns": batch.arrived_ns}
        with self._database.write([batch.dataset_key.tenant]) as connection:
            connection.execute(
                insert(tables.quarantined).on_conflict_do_nothing(),
                [
                    row | {"ingest_id": batch.ingest_id, "reason": reason, "run_id": _storable(run_id)}
                    for run_id in sorted(_run_ids(batch)) or [""]
                ],
            )
            advance(connection, position)

    def position(self, wal_id: str) -> WalPosition:
        """How far this log is stored."""
        with self._database.lookup() as connection:
            return read_position(connection, wal_id)

    def open_wal(self, wal_id: str) -> None:
        """Note that this log may hold acknowledged batches from now on."""
        statement = insert(tables.wal_positions).values(
            wal_id=wal_id, sequence=0, is_open=True, stored_until_ns=time.time_ns()
        )
        with self._database.write() as connection:
            connection.execute(
                statement.on_conflict_do_update(index_elements=["wal_id"], set_={"is_open": True})
            )

    def close_wal(self, wal_id: str) -> None:
        positions = tables.wal_positions
        with self._database.write() as connection:
            connection.execute(positions.update().where(positions.c.wal_id == wal_id).values(is_open=False))

    def open_wals(self) -> set[str]:
        positions = tables.wal_positions
        with self._database.read() as connection:
            return set(connection.scalars(sa.select(positions.c.wal_id).where(positions.c.is_open)))

    def all_stored_until(self, wal_id: str, own_ns: int) -> int:
        """Note that this log has stored what arrived before `own_ns`. Return how far every open log has."""
        positions, until = tables.wal_positions, tables.wal_positions.c.stored_until_ns
        noted = positions.update().values(stored_until_ns=sa.func.greatest(until, own_ns))
        with self._database.write() as connection:
            connection.execute(noted.where(positions.c.wal_id == wal_id))
            slowest = connection.scalar(sa.select(sa.func.min(until)).where(positions.c.is_open))
        return own_ns if slowest is None else min(own_ns, int(slowest))

    def forget_ingests(self, before_ns: int) -> None:
        """Forget older OTLP requests, and the rejections of that age. Their records still count once."""
        ingests, rejections = tables.ingests, tables.rejections
        is_export = ingests.c.upload_run_id.is_(None)
        newest = sa.select(ingests.c.arrived_ns).where(is_export).order_by(ingests.c.arrived_ns.desc())
        with self._database.write() as connection:
            last_kept_ns = connection.scalar(newest.offset(MAX_EXPORTS_KNOWN - 1).limit(1)) or 0
            is_old = ingests.c.arrived_ns < max(before_ns, last_kept_ns)
            _keep_last_arrivals(connection, is_old & is_export)
            connection.execute(ingests.delete().where(is_old, is_export))
            connection.execute(rejections.delete().where(rejections.c.arrived_ns < before_ns))

    def _claim(self, connection: sa.Connection, batches: Sequence[Batch]) -> tuple[list[Batch], list[Batch]]:
        """The batches that no writer has stored yet, and the rest. The primary key decides."""
        by_id: dict[tuple[Any, ...], Batch] = {}
        for batch in batches:
            by_id.setdefault((batch.dataset_key.tenant, batch.dataset_key.dataset, batch.ingest_id), batch)
        values = [(*key, batch.arrived_ns, batch.upload_run_id) for key, batch in by_id.items()]
        claims = pa.table(list(map(list, zip(*values, strict=True))), schema=_INGESTS)
        key = list(tables.ingests.primary_key)
        won = merge(self._database, connection, tables.ingests, claims, returning=key)
        _clear_quarantine(connection, by_id)
        claimed = {tuple(row) for row in won}
        fresh = {id(batch): batch for key, batch in by_id.items() if key in claimed}
        return list(fresh.values()), [batch for batch in batches if fresh.pop(id(batch), None) is None]

    def _insert(self, connection: sa.Connection, fresh: list[Batch], resent: list[Batch]) -> None:
        database = self._database
        again, dropped = _part_by_deletions(connection, resent)
        noted = [notices.of_batches(fresh), notices.of_resent(dropped)]
        if batches := fresh + again:
            laid_out = rows.BatchRows(batches, database.new_ids(connection, len(batches)))
            merge(database, connection, tables.origins, laid_out.origins)
            keep_origins(connection, laid_out.origins)
            noted.append(misspellings.of_logs(laid_out.logs, laid_out.results))
            noted.append(misspellings.of_results(laid_out.results, laid_out.origins))
            duplicates.take_turns(connection, laid_out.results, laid_out.logs)

            def new(table: sa.Table, records: pa.Table, signal: str) -> pa.Table:
                if (copied := duplicates.copies(database, connection, table, records)).any():
                    noted.append(notices.of_records(records, copied, signal, *notices.DUPLICATE))
                    records = records.filter(~copied)
                noted.append(notices.of_impossible_times(records))
                return records

            results, waiting = rows.part_waiting(new(tables.results, laid_out.results, "logs"))
            logs, spans = new(tables.logs, laid_out.logs, "logs"), new(tables.spans, laid_out.spans, "traces")
            add_results(database, connection, results, waiting, spans)
            note_traces(database, connection, waiting, spans)
            for table, records in (
                (tables.waiting_results, waiting),
                (tables.logs, logs),
                (tables.spans, spans),
            ):
                if records.num_rows:
                    database.append(connection, table, records)
        notices.save(database, connection, *noted)


def _keep_last_arrivals(connection: sa.Connection, forgotten: sa.ColumnElement[bool]) -> None:
    """One row of each dataset, with an empty id and run, goes on telling when it last received anything."""
    ingests, empty = tables.ingests, sa.literal_column("''", sa.Text)
    place = ingests.c.tenant, ingests.c.dataset
    last = sa.select(*place, empty.label("id"), sa.func.max(ingests.c.arrived_ns), empty.label("run"))
    statement = insert(ingests).from_select(
        _INGESTS.names, last.where(forgotten).group_by(*place).order_by(*place)
    )
    later = {"arrived_ns": sa.func.greatest(ingests.c.arrived_ns, statement.excluded.arrived_ns)}
    connection.execute(statement.on_conflict_do_update(index_elements=ingests.primary_key, set_=later))


def _part_by_deletions(connection: sa.Connection, resent: list[Batch]) -> tuple[list[Batch], list[Batch]]:
    """The resent exports whose first copy may have lost records to a run's deletion, and the rest."""
    ingests, deleted = tables.ingests, tables.deleted_runs
    exports = [batch for batch in resent if batch.upload_run_id is None]
    doubted = set()
    for key in {batch.dataset_key for batch in exports}:
        last_ns = connection.scalar(
            sa.select(sa.func.max(deleted.c.deleted_ns)).where(tables.within(deleted, key))
        )
        if last_ns is not None:
            own = among(
                ingests.c.ingest_id, [batch.ingest_id for batch in exports if batch.dataset_key == key]
            )
            older = sa.select(ingests.c.ingest_id).where(
                tables.within(ingests, key), own, ingests.c.arrived_ns <= last_ns
            )
            doubted |= {(key, ingest_id) for ingest_id in connection.scalars(older)}
    again = [batch for batch in resent if (batch.dataset_key, batch.ingest_id) in doubted]
    return again, [batch for batch in resent if (batch.dataset_key, batch.ingest_id) not in doubted]


def _clear_quarantine(connection: sa.Connection, stored: dict[tuple[Any, ...], Batch]) -> None:
    held = tables.quarantined
    tenants = {key[0] for key in stored}
    query = sa.select(held.c.tenant, held.c.dataset, held.c.ingest_id).where(held.c.tenant.in_(tenants))
    for key in sorted({tuple(row) for row in connection.execute(query.distinct())} & stored.keys()):
        batch = stored[key]
        connection.execute(
            held.delete().where(tables.within(held, batch.dataset_key), held.c.ingest_id == key[2])
        )


def _without_deleted(connection: sa.Connection, batches: Sequence[Batch]) -> list[Batch]:
    """Drop what was on its way when its dataset or run was deleted."""
    datasets, deleted = tables.datasets, tables.deleted_runs
    tenants = {batch.dataset_key.tenant for batch in batches}
    alive = set(connection.scalars(sa.select(datasets.c.dataset).where(datasets.c.tenant.in_(tenants))))
    oldest = min(batch.arrived_ns for batch in batches)
    recent = deleted.select().where(deleted.c.tenant.in_(tenants), deleted.c.deleted_ns >= oldest)
    tombstones = connection.execute(recent).all()
    kept = []
    for batch in batches:
        if batch.dataset_key.dataset not in alive:
            continue
        gone = {
            row.run_id
            for row in tombstones
            if row.dataset == batch.dataset_key.dataset and row.deleted_ns >= batch.arrived_ns
        }
        # An upload leaves no ingest id behind, so that the same file can be uploaded anew.
        if batch.upload_run_id not in gone:
            kept.append(_without_runs(batch, gone) if gone and gone & _run_ids(batch) else batch)
    return kept


def _without_runs(batch: Batch, run_ids: set[str]) -> Batch:
    left = batch.results.filter(pc.invert(pc.is_in(batch.results["run_id"], pa.array(list(run_ids)))))
    reason, detail = notices.RUN_DELETED
    dropped = Rejection(reason=reason, detail=detail, count=batch.results.num_rows - left.num_rows)
    return replace(batch, results=left, rejections=(*batch.rejections, dropped))


def _run_ids(batch: Batch) -> set[str]:
    if "run_id" not in batch.results.column_names:
        return set()
    return set(batch.results["run_id"].unique().drop_null().to_pylist())


def _storable(run_id: str) -> str:
    """A batch that is set aside may hold anything, and recording it must not fail in turn."""
    return run_id.replace("\0", "\ufffd")[:256]
