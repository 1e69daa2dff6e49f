"""What became of the batches that a dataset was sent."""

from collections.abc import Collection
from itertools import groupby
from typing import Any

import orjson
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.models.ingests import (
    DUPLICATE,
    REFUSED_REQUEST,
    Ingest,
    IngestHealth,
    QuarantinedBatch,
    RecentRejection,
    WaitingResults,
)
from signaldb_core.times import to_datetime
from signaldb_store.engines.database import Database
from signaldb_store.tables import ingests, quarantined, rejections, runs, waiting_results, within

_MAX_LISTED, _MAX_WAITING_RUNS = 200, 20


class Ingests:
    """Reads a batch's status, and a dataset's recent rejections and set-aside batches."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def status(self, dataset_key: DatasetKey, ingest_id: str) -> Ingest:
        """An id that the store has not seen is `pending`: it may be in any writer's log."""
        stored = ingests.select().where(within(ingests, dataset_key), ingests.c.ingest_id == ingest_id)
        held = quarantined.select().where(
            within(quarantined, dataset_key), quarantined.c.ingest_id == ingest_id
        )
        with self._database.read() as connection:
            if connection.execute(stored).first():
                return Ingest(ingest_id=ingest_id, status="stored")
            if row := connection.execute(held).first():
                return Ingest(ingest_id=ingest_id, status="quarantined", reason=row.reason)
        return Ingest(ingest_id=ingest_id, status="pending")

    def runs_set_aside(self, dataset_key: DatasetKey, run_ids: Collection[str]) -> set[str]:
        """Those of the runs that lack results because a batch could not be stored."""
        query = sa.select(quarantined.c.run_id).where(
            within(quarantined, dataset_key), quarantined.c.run_id.in_(run_ids)
        )
        return {row.run_id for row in self._database.rows(query)}

    def health(self, dataset_key: DatasetKey) -> IngestHealth:
        def total(value: sa.ColumnElement[Any], table: sa.Table, *more: sa.ColumnElement[bool]) -> int:
            return int(connection.scalar(sa.select(value).where(within(table, dataset_key), *more)) or 0)

        noted, is_copy = sa.func.sum(rejections.c["count"]), rejections.c.reason == DUPLICATE
        is_request = sa.func.strpos(rejections.c.detail, REFUSED_REQUEST) == 1
        with self._database.read() as connection:
            last_ns = max(
                total(sa.func.max(ingests.c.arrived_ns), ingests),
                total(sa.func.max(runs.c.last_arrival_ns), runs),
            )
            return IngestHealth(
                last_received_at=to_datetime(last_ns) if last_ns else None,
                waiting_results=total(sa.func.count(), waiting_results),
                waiting=_waiting(connection, dataset_key),
                duplicates=total(noted, rejections, is_copy),
                records_with_problems=total(noted, rejections, ~is_copy, ~is_request),
                refused_requests=total(noted, rejections, is_request),
                rejections=_rejections(connection, dataset_key),
                batches_set_aside=total(sa.func.count(quarantined.c.ingest_id.distinct()), quarantined),
                quarantined=_set_aside(connection, dataset_key),
            )


def _rejections(connection: sa.Connection, dataset_key: DatasetKey) -> list[RecentRejection]:
    alike = [rejections.c[name] for name in ("reason", "signal", "detail", "run_ids")]
    newest = sa.func.max(rejections.c.arrived_ns)
    query = sa.select(
        *alike, newest.label("newest"), sa.func.sum(rejections.c["count"]).label("total")
    ).group_by(*alike)
    query = query.where(within(rejections, dataset_key), rejections.c.reason != DUPLICATE)
    return [
        RecentRejection(
            time=to_datetime(row.newest),
            signal=row.signal,
            reason=row.reason,
            detail=row.detail,
            count=row.total,
            run_ids=orjson.loads(row.run_ids or "[]"),
        )
        for row in connection.execute(query.order_by(newest.desc(), *alike).limit(_MAX_LISTED))
    ]


def _waiting(connection: sa.Connection, dataset_key: DatasetKey) -> list[WaitingResults]:
    own, count = waiting_results.c, sa.func.count()
    query = sa.select(own.run_id, count, sa.func.min(own.arrived_ns), sa.func.min(own.trace_id))
    query = query.where(within(waiting_results, dataset_key)).group_by(own.run_id)
    return [
        WaitingResults(run_id=run_id, results=results, since=to_datetime(since_ns), trace_id=trace_id)
        for run_id, results, since_ns, trace_id in connection.execute(
            query.order_by(count.desc(), own.run_id).limit(_MAX_WAITING_RUNS)
        )
    ]


def _set_aside(connection: sa.Connection, dataset_key: DatasetKey) -> list[QuarantinedBatch]:
    query = quarantined.select().where(within(quarantined, dataset_key))
    query = query.order_by(quarantined.c.arrived_ns.desc(), *quarantined.primary_key).limit(_MAX_LISTED)
    return [
        QuarantinedBatch(
            time=to_datetime(arrived_ns),
            ingest_id=ingest_id,
            reason=reason,
            run_ids=[row.run_id for row in held if row.run_id],
        )
        for (arrived_ns, ingest_id, reason), held in groupby(
            connection.execute(query), lambda row: (row.arrived_ns, row.ingest_id, row.reason)
        )
    ]
