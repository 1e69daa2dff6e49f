"""What became of the batches that a dataset was sent."""

from collections.abc import Collection
from itertools import groupby

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.models.ingests import DUPLICATE, Ingest, IngestHealth, QuarantinedBatch, RecentRejection
from signaldb_core.times import to_datetime
from signaldb_store.engines.database import Database
from signaldb_store.tables import ingests, quarantined, rejections, waiting_results, within

_MAX_LISTED = 200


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
        with self._database.read() as connection:
            return set(connection.scalars(query))

    def health(self, dataset_key: DatasetKey) -> IngestHealth:
        newest = sa.select(sa.func.max(ingests.c.arrived_ns)).where(within(ingests, dataset_key))
        refused = rejections.select().where(within(rejections, dataset_key), rejections.c.reason != DUPLICATE)
        copies = sa.select(sa.func.sum(rejections.c["count"])).where(
            within(rejections, dataset_key), rejections.c.reason == DUPLICATE
        )
        refused = refused.order_by(rejections.c.arrived_ns.desc(), rejections.c.reason).limit(_MAX_LISTED)
        held = quarantined.select().where(within(quarantined, dataset_key))
        held = held.order_by(quarantined.c.arrived_ns.desc(), *quarantined.primary_key).limit(_MAX_LISTED)
        with self._database.read() as connection:
            last_ns, duplicates = connection.scalar(newest), connection.scalar(copies)
            waiting = connection.scalar(
                sa.select(sa.func.count()).where(within(waiting_results, dataset_key))
            )
            refusals, batches = connection.execute(refused).all(), connection.execute(held).all()
        return IngestHealth(
            last_received_at=None if last_ns is None else to_datetime(last_ns),
            waiting_results=waiting or 0,
            duplicates=duplicates or 0,
            rejections=[
                RecentRejection.model_validate({**row._mapping, "time": to_datetime(row.arrived_ns)})
                for row in refusals
            ],
            quarantined=[
                QuarantinedBatch(
                    time=to_datetime(arrived_ns),
                    ingest_id=ingest_id,
                    reason=reason,
                    run_ids=[row.run_id for row in runs if row.run_id],
                )
                for (arrived_ns, ingest_id, reason), runs in groupby(
                    batches, lambda row: (row.arrived_ns, row.ingest_id, row.reason)
                )
            ],
        )
