"""Finds the records that are stored already, so that a commit can leave them out.

A unique index would slow DuckDB's appends and fill its memory. But a copy has the time of its original, and
both engines find a stretch of time quickly. For a sender that is up to date, that stretch is nearly empty.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from numpy.typing import NDArray

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns, record_ids
from signaldb_core.records.arrays import Flags
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among
from signaldb_store.read.removed import last_cutoff, last_deletion, not_removed
from signaldb_store.tables import results, runs, spans, waiting_results, within

# A stretch is read whole unless it holds more records than this, and than are being added.
_FEW_RECORDS = 4096
_LOCK_SPACE, _LOCKS = 1, 256

_KEYS = pa.schema(
    [
        (name, pa.int64())
        for name in ("tenant", "dataset", "record_id", "time_ns", "sent_ns", "start_ns", "trace_hash")
    ]
    + [("run_id", pa.string()), ("awaited_span_id", pa.string())]
)

_Select = sa.Select[*tuple[Any, ...]]


def take_turns(connection: sa.Connection, *records: pa.Table) -> None:
    """Until the transaction ends, no other adds to these records' runs, or their datasets' production.

    So of two writers that hold a copy each, the later sees the other's. DuckDB has only one writer.
    """
    if connection.dialect.name != "postgresql":
        return
    locks = set()
    for each in filter(len, records):
        places = columns.subset(each, ("dataset", "run_id"))
        for row in places.group_by(places.column_names).aggregate([]).to_pylist():
            locks.add(zlib.crc32(f"{row['dataset']} {row.get('run_id')}".encode()) % _LOCKS)
    lock = sa.func.unnest(sa.literal(sorted(locks), sa.ARRAY(sa.Integer))).column_valued()
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.cast(_LOCK_SPACE, sa.Integer), lock)))


def copies(database: Database, connection: sa.Connection, table: sa.Table, records: pa.Table) -> Flags:
    """Which of the records the table holds, or also come earlier. An upload is known by its ingest id."""
    found = np.zeros(records.num_rows, np.bool_)
    if not records.num_rows:
        return found
    keys = columns.complete(records, _KEYS)
    if table is spans:
        keys = keys.drop_columns("record_id").append_column("record_id", [record_ids.of_spans(records)])
    datasets = keys["dataset"].to_numpy()
    if "source" in records.column_names:
        datasets = np.where(pc.equal(records["source"], "upload").fill_null(False), 0, datasets)
    for dataset in np.unique(datasets[datasets > 0]):
        rows = np.flatnonzero(datasets == dataset)
        own = keys if len(rows) == keys.num_rows else keys.take(rows)
        lookup = _Lookup(database, connection, DatasetKey(own["tenant"][0].as_py(), int(dataset)))
        found[rows] = _repeated(own["record_id"].to_numpy()) | lookup.stored(table, own)
    return found


def _repeated(ids: NDArray[np.int64]) -> Flags:
    later, ordered = np.zeros(len(ids), np.bool_), np.sort(ids)
    if (ordered[1:] == ordered[:-1]).any():
        later[:] = True
        later[np.unique(ids, return_index=True)[1]] = False
    return later


class _Lookup:
    """Looks for originals in one dataset. Each search gives, in parts, stored ids that include theirs."""

    def __init__(self, database: Database, connection: sa.Connection, dataset_key: DatasetKey) -> None:
        self._database, self._connection, self._dataset_key = database, connection, dataset_key
        self._cutoff: int | None = None
        if connection.dialect.name == "postgresql":
            # It would scan a whole table in the hope of meeting a LIMIT early.
            connection.exec_driver_sql("SET LOCAL enable_seqscan = off")

    def stored(self, table: sa.Table, keys: pa.Table) -> Flags:
        """What awaits removal is no original. That is seldom so, and is asked only once a copy is found."""
        if (found := self._search(table, keys)).any():
            self._cutoff = last_cutoff(self._connection, self._dataset_key)
        return self._search(table, keys) if self._cutoff else found

    def _search(self, table: sa.Table, keys: pa.Table) -> Flags:
        found = np.zeros(keys.num_rows, np.bool_)
        records = (part["record_id"].to_numpy() for part in self._records(table, keys))
        for stored in self._spans(keys) if table is spans else records:
            if len(stored):
                found |= np.asarray(pc.is_in(keys["record_id"], pa.array(stored)))
        return found

    def _spans(self, keys: pa.Table) -> Iterator[NDArray[np.int64]]:
        query = sa.select(spans.c.trace_id, spans.c.span_id)
        query = query.where(within(spans, self._dataset_key), _spanning(spans.c.start_ns, keys["start_ns"]))
        if self._cutoff:  # Any older one may be about to go. A span that is stored twice is read once.
            query = query.where(spans.c.batch > self._cutoff)
        found = self._if_few(query, keys) or self._with_any(query, spans.c.start_ns, keys["start_ns"])
        return map(record_ids.of_spans, found)

    def _records(self, table: sa.Table, keys: pa.Table) -> Iterator[pa.Table]:
        traces = keys["trace_hash"].filter(keys["awaited_span_id"].is_valid())
        if len(traces):
            # One that came before a run was deleted is dropped if it turns out to be that run's.
            since = waiting_results.c.arrived_ns > last_deletion(self._dataset_key).scalar_subquery()
            query = self._ids(waiting_results).where(since)
            yield from self._with_any(query, waiting_results.c.trace_hash, traces)

        # A record whose own time cannot be used is stored under another, which its copy does not have.
        query = self._ids(table).where(table.c.sent_ns.is_not(None))
        yield from self._if_few(query, keys) or self._with_any(query, table.c.record_id, keys["record_id"])

        if keys["sent_ns"].null_count < len(keys):  # Its time may have been possible when the original came.
            ahead = keys["sent_ns"].filter(pc.greater_equal(keys["sent_ns"], record_ids.EARLIEST_NS))
            yield from self._with_any(self._ids(table), table.c.time_ns, ahead)

        timed = keys.filter(keys["sent_ns"].is_null()) if keys["sent_ns"].null_count < len(keys) else keys
        if not timed.num_rows:
            return
        query = self._ids(table).where(_spanning(table.c.time_ns, timed["time_ns"]))
        if found := self._if_few(query, timed):
            yield from found
            return
        if table is not results:
            yield from self._with_any(query, table.c.time_ns, timed["time_ns"])
            return
        yield from self._with_any(query, table.c.time_ns, timed["time_ns"].filter(timed["run_id"].is_null()))
        if run_ids := timed["run_id"].unique().drop_null().to_pylist():
            theirs = sa.select(runs.c.run, runs.c.first_batch).where(
                within(runs, self._dataset_key), among(runs.c.run_id, run_ids)
            )
            if stored := self._connection.execute(theirs).all():
                numbers, firsts = zip(*stored, strict=True)
                yield from self._stream(
                    query.where(among(table.c.run, numbers), table.c.batch >= min(firsts))
                )

    def _ids(self, table: sa.Table) -> _Select:
        query = sa.select(table.c.record_id).where(
            within(table, self._dataset_key), table.c.record_id.is_not(None)
        )
        if self._cutoff and table is results:
            return query.where(not_removed(self._dataset_key, results.c.run))
        return query

    def _if_few(self, query: _Select, keys: pa.Table) -> list[pa.Table]:
        most = max(keys.num_rows, _FEW_RECORDS)
        found = self._database.fetch(self._connection, query.limit(most + 1))
        return [found] if found.num_rows <= most else []

    def _with_any(
        self, query: _Select, column: sa.Column[Any], values: pa.ChunkedArray
    ) -> Iterator[pa.Table]:
        if not len(values):
            return
        if self._connection.dialect.name == "postgresql":  # A list, unlike a join, is sure to use the index.
            yield from self._stream(query.where(among(column, values.unique().to_pylist())))
        else:
            with self._database.staged(self._connection, pa.table({"value": values.unique()})) as wanted:
                yield from self._stream(query.where(column.in_(wanted.select())))

    def _stream(self, query: _Select) -> Iterator[pa.Table]:
        return self._database.stream(self._connection, query)


def _spanning(column: sa.Column[Any], times: pa.ChunkedArray) -> sa.ColumnElement[bool]:
    return column.between(*pc.min_max(times).as_py().values())
