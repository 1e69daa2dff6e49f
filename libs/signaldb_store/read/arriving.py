"""Follows a dataset's traces in the order in which they were stored, whatever their own times."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import sqlalchemy as sa

from signaldb_core import semconv
from signaldb_core.access import DatasetKey
from signaldb_core.scoring.usage import MODEL_CALLS
from signaldb_core.traces.answers import AGENT_CALL
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.read.production import counted
from signaldb_store.read.trace_owners import CLOCK_SKEW
from signaldb_store.tables import spans, within
from signaldb_store.write.rows import hashes_of

SPANS_AT_ONCE = 5000  # And the rest of the last one's batch.


@dataclass(frozen=True, slots=True)
class ArrivalPosition:
    """Batches up to `after` are read. A span counts if it starts in the window, or is beyond batch `head`."""

    after: int
    head: int
    start_ns: int
    end_ns: int


class Arriving:
    """Batches are numbered before their commit, so on Postgres a lower one can appear after a higher one."""

    def __init__(self, database: Database, dataset_key: DatasetKey) -> None:
        self._database, self._dataset_key = database, dataset_key
        self._announcing = within(spans, dataset_key) & spans.c.operation.in_((AGENT_CALL, *MODEL_CALLS))

    def head(self) -> int:
        """The last batch so far."""
        return self._number(sa.select(sa.func.max(spans.c.batch)).where(self._announcing)) or 0

    def before(self, start_ns: int, end_ns: int, head: int) -> int:
        """The batch after which all of this window lies."""
        # The sum keeps Postgres from walking all earlier batches in search of the first.
        query = sa.select(sa.func.min(spans.c.batch + 0))
        first = self._number(query.where(self._announcing, spans.c.start_ns.between(start_ns, end_ns)))
        return head if first is None else min(first - 1, head)

    def reach(self, position: ArrivalPosition) -> tuple[int, bool]:
        """The batch that the next page ends with, and whether more follow.

        Before `page`, wait for `Database.commits_under_way`: any of them may have a lower number.
        """
        ahead = sa.select(spans.c.batch).where(self._beyond(position))
        ahead = ahead.order_by(spans.c.batch).limit(SPANS_AT_ONCE)
        found = ahead.subquery()
        [(last, count)] = self._database.rows(sa.select(sa.func.max(found.c.batch), sa.func.count()))
        return last or position.after, count == SPANS_AT_ONCE

    def page(self, position: ArrivalPosition, last: int) -> tuple[list[str], ArrivalPosition]:
        query = sa.select(spans.c.trace_id).where(self._beyond(position), spans.c.batch <= last)
        query = query.group_by(spans.c.trace_id).order_by(sa.func.min(spans.c.start_ns), spans.c.trace_id)
        return self._database.table(query)["trace_id"].to_pylist(), replace(position, after=last)

    def arrival_times(self, trace_ids: Collection[str]) -> dict[str, tuple[int, int, bool]]:
        """When each trace's first and last span arrived, and whether an evaluator of the harness made any."""
        found = self._database.spans_by_hash(self._dataset_key, hashes_of(trace_ids)).c
        judging = sa.or_(
            sa.func.strpos(found.trace_state, "=".join(semconv.JUDGING_STATE)) > 0,
            sa.func.strpos(found.attributes, f'"{semconv.EVAL_JUDGING}":') > 0,
        )
        times = sa.func.min(found.arrived_ns), sa.func.max(found.arrived_ns)
        query = sa.select(found.trace_id, *times, sa.func.count().filter(judging))
        rows = self._database.rows(
            query.where(among(found.trace_id, list(trace_ids))).group_by(found.trace_id)
        )
        return {trace_id: (first, last, bool(judges)) for trace_id, first, last, judges in rows}

    def evaluators(self, trace_ids: Collection[str], since_ns: int) -> dict[str, dict[str, bool]]:
        """Those with a result on each trace, settled or not, and whether any is more than an error.

        No trace began or arrived before `since_ns`.
        """

        def on_the_traces(table: sa.Table) -> Sql:
            found = among(table.c.trace_hash, hashes_of(trace_ids))
            # DuckDB has no index of results by trace, but skips what is older.
            return found if self._database.is_server else found & (table.c.time_ns >= since_ns - CLOCK_SKEW)

        results = counted(self._dataset_key, ("trace_id", "name", "error"), on_the_traces).c
        query = sa.select(results.trace_id, results.name, sa.func.count().filter(results.error.is_(None)))
        query = query.where(results.name.is_not(None)).group_by(results.trace_id, results.name)
        names: dict[str, dict[str, bool]] = {}
        for trace_id, name, judgements in sorted(map(tuple, self._database.rows(query))):
            names.setdefault(trace_id, {})[name] = bool(judgements)
        return names

    def _beyond(self, position: ArrivalPosition) -> Sql:
        counts = spans.c.start_ns.between(position.start_ns, position.end_ns) | (
            spans.c.batch > position.head
        )
        return self._announcing & (spans.c.batch > position.after) & counts

    def _number(self, query: sa.Select[int]) -> int | None:
        found: int | None = self._database.rows(query)[0][0]
        return found
