"""Results that await a span for their identity, and the resolver that moves them to where they count.

A result moves in one transaction, under its dataset's lock, so any number of processes may resolve at any
time. Each writer resolves after its own commit: of two that hold a result and its span, the later sees both.
"""

import random
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.sql import ColumnElement

from signaldb_core.access import DatasetKey
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.records import columns, identity, record_ids
from signaldb_core.records.arrays import Flags
from signaldb_core.records.batch import Batch
from signaldb_core.records.stand_ins import stand_ins
from signaldb_core.times import MINUTE
from signaldb_core.traces.owners import TraceOwner
from signaldb_store import tables
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among, is_owned
from signaldb_store.read.removed import last_deletion
from signaldb_store.read.trace_owners import trace_owners
from signaldb_store.tables import datasets, deleted_runs, spans, within
from signaldb_store.tables import waiting_results as waiting
from signaldb_store.write import ancestry, attaching, counting, duplicates, notices, rows

QUIET_NS = 10 * MINUTE

# What one statement names, and one transaction holds in memory.
_TRACES_AT_ONCE, _ROWS_AT_ONCE, _BYTES_AT_ONCE = 2000, 8000, 16 << 20
_BOOKKEEPING = ["id", "size", *columns.SEARCH.names]


class Waiting:
    """Counts the results that await a span, and resolves those whose span has come."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def by_run(self, dataset_key: DatasetKey) -> dict[str, int]:
        """How many wait, for each run that waiting results name so far."""
        query = sa.select(waiting.c.run_id, sa.func.count()).group_by(waiting.c.run_id)
        query = query.where(within(waiting, dataset_key), waiting.c.run_id.is_not(None))
        return {row[0]: row[1] for row in self._database.rows(query)}

    def resolve_after(self, batches: Sequence[Batch]) -> None:
        """Resolve what these batches, now committed, may have completed."""
        touched: dict[DatasetKey, list[pa.Table]] = {}
        for batch in batches:
            if batch.spans.num_rows:
                touched.setdefault(batch.dataset_key, []).append(batch.spans.select(["trace_id"]))
            if batch.results.schema.get_field_index("awaited_span_id") >= 0:
                touched.setdefault(batch.dataset_key, []).append(batch.results.select(["trace_id"]))
        for dataset_key, traces in touched.items():
            if self.has_any(dataset_key):
                hashes = rows.trace_hashes(columns.stack(traces)["trace_id"].unique().drop_null())
                self.resolve_traces(dataset_key, hashes.to_pylist())

    def resolve_traces(self, dataset_key: DatasetKey, hashes: list[int]) -> None:
        # With many, one scan costs less than looking each up.
        self._resolve(
            dataset_key, self._due(dataset_key, hashes) if len(hashes) > _TRACES_AT_ONCE else hashes
        )

    def resolve(self, dataset_key: DatasetKey) -> None:
        """Resolve all that the stored spans allow."""
        self._resolve(dataset_key, self._due(dataset_key, self._traces(dataset_key, sa.true())))

    def release(self, dataset_key: DatasetKey, run_id: str) -> None:
        """Stop waiting for a run's spans: the results that name it count with what they have."""
        self.resolve(dataset_key)
        named = waiting.c.run_id == run_id
        for hashes in _parts(self._traces(dataset_key, named)):
            self._move(
                dataset_key,
                self._index(dataset_key, hashes, named),
                self._spans(dataset_key, hashes),
                give_up=True,
            )

    def sweep(self, now_ns: int, seconds: float = 60) -> None:
        """Settle results as they are once nothing of their trace has arrived for ten minutes.

        What `seconds` are not enough for is left to the next sweep.
        """
        deadline, before_ns = time.monotonic() + seconds, now_ns - QUIET_NS
        dataset_keys = self.overdue(now_ns)
        random.shuffle(dataset_keys)  # So that a busy dataset cannot use up every sweep.
        for dataset_key in dataset_keys:
            for hashes in _parts(self._traces(dataset_key, waiting.c.arrived_ns <= before_ns)):
                index, found = self._index(dataset_key, hashes), self._spans(dataset_key, hashes)
                arrivals = columns.stack(t.select(["trace_id", "arrived_ns"]) for t in (index, found))
                if arrivals.num_rows:
                    lively = arrivals.filter(pc.field("arrived_ns") > before_ns)["trace_id"].combine_chunks()
                    self._move(
                        dataset_key, index.filter(~pc.field("trace_id").isin(lively)), found, give_up=True
                    )
                if time.monotonic() > deadline:
                    return

    def overdue(self, now_ns: int) -> list[DatasetKey]:
        """The datasets in which results have waited for ten minutes."""
        return self.dataset_keys(waiting.c.arrived_ns <= now_ns - QUIET_NS)

    def dataset_keys(self, *conditions: ColumnElement[bool]) -> list[DatasetKey]:
        """The datasets in which results wait."""
        query = (
            sa.select(waiting.c.tenant, waiting.c.dataset).where(is_owned(waiting), *conditions).distinct()
        )
        return [DatasetKey(*row) for row in self._database.rows(query)]

    def has_any(self, dataset_key: DatasetKey) -> bool:
        return bool(self._database.rows(sa.select(waiting.c.id).where(within(waiting, dataset_key)).limit(1)))

    def _resolve(self, dataset_key: DatasetKey, trace_hashes: list[int]) -> None:
        for hashes in _parts(trace_hashes):
            index = self._index(dataset_key, hashes)
            if index.num_rows:
                found = self._spans(dataset_key, index["trace_hash"].unique().to_pylist())
                due = pc.is_in(_span_keys(index, "awaited_span_id"), _span_keys(found, "span_id"))
                due = pc.or_(due, pc.equal(index["awaited_span_id"], identity.WHOLE_TRACE))
                # A commit lets a copy in if a run was deleted since its original came. Moving both drops one.
                [(deleted_ns,)] = self._database.rows(last_deletion(dataset_key))
                older = index.filter(pc.field("arrived_ns") <= deleted_ns)["trace_hash"].combine_chunks()
                due = pc.or_(due, pc.is_in(index["trace_hash"], older))
                self._move(dataset_key, index.filter(due), found, give_up=False)

    def _due(self, dataset_key: DatasetKey, trace_hashes: list[int]) -> list[int]:
        """Those of the traces in which an awaited span is stored, or a score awaits whatever is known."""
        scored = self._traces(dataset_key, waiting.c.awaited_span_id == identity.WHOLE_TRACE)
        due = set(scored).intersection(trace_hashes)
        for hashes in _parts(trace_hashes, 25 * _TRACES_AT_ONCE):
            # No join or subquery: this table fills faster than Postgres updates its statistics, and a
            # plan made for an empty one took minutes.
            met = sa.intersect(
                *(
                    sa.select(table.c.trace_hash, table.c[name]).where(
                        within(table, dataset_key), among(table.c.trace_hash, hashes)
                    )
                    for table, name in ((waiting, "awaited_span_id"), (spans, "span_id"))
                )
            ).subquery()
            due.update(self._database.table(sa.select(met.c.trace_hash).distinct())["trace_hash"].to_pylist())
        return sorted(due)

    def _traces(self, dataset_key: DatasetKey, condition: ColumnElement[bool]) -> list[int]:
        query = sa.select(waiting.c.trace_hash).where(within(waiting, dataset_key), condition).distinct()
        return list(self._database.table(query)["trace_hash"].to_pylist())

    def _index(
        self, dataset_key: DatasetKey, hashes: list[int], *conditions: ColumnElement[bool]
    ) -> pa.Table:
        names = ("id", "size", "arrived_ns", "trace_hash", "trace_id", "awaited_span_id")
        query = sa.select(*(waiting.c[name] for name in names)).order_by(waiting.c.id)
        return self._database.table(
            query.where(within(waiting, dataset_key), among(waiting.c.trace_hash, hashes), *conditions)
        )

    def _spans(self, dataset_key: DatasetKey, hashes: Collection[int]) -> pa.Table:
        found = self._database.spans_by_hash(dataset_key, hashes)
        query = sa.select(*(found.c[name] for name in (*ancestry.SPAN_COLUMNS, "arrived_ns")))
        return self._database.table(query.order_by(found.c.batch, found.c.position))

    def _move(self, dataset_key: DatasetKey, index: pa.Table, found: pa.Table, *, give_up: bool) -> None:
        if not index.num_rows:
            return
        above = ancestry.Ancestry(found)
        scored = index.filter(pc.field("awaited_span_id") == identity.WHOLE_TRACE)["trace_id"].to_pylist()
        owners = trace_owners(self._database, dataset_key, set(scored)) if scored else {}
        sizes = np.maximum(index["size"].to_numpy(), _BYTES_AT_ONCE // _ROWS_AT_ONCE)
        cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _BYTES_AT_ONCE)) + 1
        for numbers in np.split(np.arange(index.num_rows), cuts):
            part = index.take(numbers)
            ids = part["id"].to_pylist()
            chosen = (
                within(waiting, dataset_key)
                & among(waiting.c.trace_hash, part["trace_hash"].unique().to_pylist())
                & waiting.c.id.between(ids[0], ids[-1])
                & among(waiting.c.id, ids)
                & waiting.c.record_id.is_not(None)
            )
            with self._database.write([dataset_key.tenant]) as connection:
                # Changes nothing, and locks the row: a dataset's resolvers take turns, while ingest goes on.
                connection.execute(
                    datasets.update().where(within(datasets, dataset_key)).values(dataset=dataset_key.dataset)
                )
                # Read anew, as another resolver may have moved them since.
                held = self._database.fetch(connection, waiting.select().where(chosen))
                if held.num_rows:
                    # Of two copies the first here stays, and only the later may outlast a run's deletion.
                    held = held.sort_by([("arrived_ns", "descending")])
                    connection.execute(waiting.delete().where(chosen))
                    self._place(connection, dataset_key, held, above.climb(held), owners, give_up)

    def _place(
        self,
        connection: sa.Connection,
        dataset_key: DatasetKey,
        held: pa.Table,
        climbed: pa.Table,
        owners: Mapping[str, TraceOwner],
        give_up: bool,
    ) -> None:
        """`held` have left the waiting results, and `climbed` are the same with what their spans say."""
        database, noted = self._database, []

        def without(results: pa.Table, refused: Flags, reason: str, detail: str) -> pa.Table:
            noted.extend(notices.of_records(results, refused, "logs", reason, detail))
            return results.filter(~refused)

        moved = record_ids.following(held, climbed, identity.FIELDS)
        if owners:
            moved = without(*attaching.attached(moved, owners), *notices.TRACE_OF_RUN)
        duplicates.take_turns(connection, moved)
        moved = without(
            moved, duplicates.copies(database, connection, tables.results, moved), *notices.DUPLICATE
        )
        settled = pc.scalar(True) if give_up else pc.field("awaited_span_id").is_null()
        if (left := moved.filter(~settled)).num_rows:
            database.append(connection, waiting, left)
        done = moved.filter(settled & pc.field("only_in_trial").is_null()).drop_columns(_BOOKKEEPING)
        if (refused := _too_long(done)).any():
            left_behind = [row for each in done.filter(refused).to_pylist() for row in stand_ins(each)]
            done = without(done, refused, "identity_too_long", _TOO_LONG)
            done = pa.concat_tables([done, pa.Table.from_pylist(left_behind, done.schema)])
        done = without(done, _deleted(connection, dataset_key, done), *notices.RUN_DELETED)
        counting.add_results(database, connection, done, held)
        notices.save(database, connection, noted)


_TOO_LONG = f"a result was refused: a span above it gives an identity over {MAX_IDENTITY_BYTES} bytes"


def _too_long(results: pa.Table) -> Flags:
    refused = np.zeros(results.num_rows, np.bool_)
    for name in identity.FIELDS:
        if results[name].type == pa.string():
            refused |= pc.binary_length(results[name]).fill_null(0).to_numpy() > MAX_IDENTITY_BYTES
    return refused


def _deleted(connection: sa.Connection, dataset_key: DatasetKey, results: pa.Table) -> Flags:
    """Which results arrived before the run that they turn out to belong to was deleted."""
    run_ids, arrivals = results["run_id"].to_pylist(), results["arrived_ns"].to_pylist()
    query = sa.select(deleted_runs.c.run_id, deleted_runs.c.deleted_ns).where(
        within(deleted_runs, dataset_key), deleted_runs.c.deleted_ns >= min(arrivals, default=0)
    )
    graves = dict(connection.execute(query).all())
    return np.array([graves.get(run, -1) >= at for run, at in zip(run_ids, arrivals, strict=True)], np.bool_)


def _span_keys(table: pa.Table, column: str) -> pa.Array:
    return pc.binary_join_element_wise(table["trace_id"], table[column], "").combine_chunks()


def _parts(hashes: list[int], size: int | None = None) -> Iterator[list[int]]:
    size = size or _TRACES_AT_ONCE
    return (hashes[start : start + size] for start in range(0, len(hashes), size))
