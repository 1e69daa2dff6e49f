"""Finds a trace's spans on DuckDB, whose own indexes must fit in memory and are never evicted.

`trace_batches` says which batches hold each trace. It is written in stretches that are sorted by the trace's
hash, so DuckDB's zone maps lead to one row group in each; and they lead from a batch to its spans likewise.
The newest spans, which no stretch covers yet, are scanned.
"""

from collections.abc import Collection

import numpy as np
import sqlalchemy as sa

from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among, number
from signaldb_store.tables import spans

# A longer stretch makes fewer to look in, and more new spans to scan.
SPANS_IN_A_STRETCH = 500_000
_MAX_RANGES = 16

_hints = sa.table("trace_batches", sa.column("trace_hash", sa.BigInteger), sa.column("batch", sa.BigInteger))


class SpanLocator:
    """DuckDB has one writer, so batches are committed in the order of their numbers."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._new_spans = SPANS_IN_A_STRETCH  # An estimate, which spares an idle store the counting.
        with database.read() as connection:
            self._covered: int = connection.scalar(sa.select(sa.func.max(_hints.c.batch))) or 0

    def where(self, hashes: Collection[int]) -> sa.ColumnElement[bool]:
        """Selects the spans with these trace hashes, in any dataset."""
        covered, wanted = self._covered, among(spans.c.trace_hash, list(hashes))
        if not covered:
            return wanted
        query = sa.select(_hints.c.batch).where(among(_hints.c.trace_hash, list(hashes))).distinct()
        batches = np.sort(self._database.table(query)["batch"].to_numpy())
        widest_gaps = np.sort(np.argsort(-np.diff(batches))[: _MAX_RANGES - 1]) + 1
        ranges = (
            spans.c.batch.between(number(part[0]), number(part[-1]))
            for part in np.split(batches, widest_gaps)
            if len(part)
        )
        return sa.or_(*ranges, spans.c.batch > number(covered)) & wanted

    def extend(self) -> bool:
        """Write one more stretch, if there are enough new spans. Says whether it did."""
        if self._new_spans < SPANS_IN_A_STRETCH:
            return False
        new = (
            sa.select(spans.c.batch).where(spans.c.batch > self._covered).limit(SPANS_IN_A_STRETCH).subquery()
        )
        with self._database.read() as connection:
            count, last = connection.execute(sa.select(sa.func.count(), sa.func.max(new.c.batch))).one()
        if count < SPANS_IN_A_STRETCH:
            self._new_spans = count
            return False
        stretch = sa.select(spans.c.trace_hash, spans.c.batch).where(
            spans.c.batch.between(self._covered + 1, last)
        )
        with self._database.write_cache() as connection:
            oldest = connection.scalar(sa.select(sa.func.min(spans.c.batch)))
            connection.execute(_hints.delete().where(_hints.c.batch < oldest))
            connection.execute(
                _hints.insert().from_select(list(_hints.c), stretch.distinct().order_by(spans.c.trace_hash))
            )
        self._covered = last
        return True

    def before_adding(self, connection: sa.Connection, first_batch: int, count: int) -> None:
        """A restored backup brings batch numbers of its own, which may be below those that are covered."""
        self._new_spans += count
        if first_batch <= self._covered:
            connection.execute(_hints.delete())
            self._covered, self._new_spans = 0, SPANS_IN_A_STRETCH
