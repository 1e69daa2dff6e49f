"""The cache of summaries, and the counters that say when one is stale."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import DatasetKey
from signaldb_core.errors import Unavailable
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among
from signaldb_store.tables import hours, rollups, within

# The subject of every kind but `hour` is a run.
Kind = Literal["run", "hour", "coverage", "outcomes", "pairing"]


@dataclass(frozen=True, slots=True)
class HourChanges:
    """One hour's change counters."""

    hour: int
    results: int
    spans: int


class Rollups:
    def __init__(self, database: Database) -> None:
        self._database = database

    def hours(self, dataset_key: DatasetKey, first: int, last: int) -> list[HourChanges]:
        """The hours in this range that hold production results or spans, in order."""
        query = sa.select(hours.c.hour, hours.c.result_changes, hours.c.span_changes)
        query = query.where(within(hours, dataset_key), hours.c.hour.between(first, last)).order_by(
            hours.c.hour
        )
        with self._database.read() as connection:
            return [HourChanges(*row) for row in connection.execute(query)]

    def load(self, dataset_key: DatasetKey, kind: Kind, subjects: Collection[int]) -> dict[int, str]:
        query = sa.select(rollups.c.subject, rollups.c.body).where(
            within(rollups, dataset_key), rollups.c.kind == kind, among(rollups.c.subject, list(subjects))
        )
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def save(self, dataset_key: DatasetKey, kind: Kind, bodies: Mapping[int, str]) -> None:
        """A read must not fail for its cache's sake, so an outage here is passed over."""
        subjects = sorted(bodies)
        constants = {"tenant": dataset_key.tenant, "dataset": dataset_key.dataset, "kind": kind}
        new = pa.table(
            {name: [value] * len(subjects) for name, value in constants.items()}
            | {"subject": subjects, "body": [bodies[subject] for subject in subjects]}
        )
        with (
            suppress(Unavailable),
            self._database.write_cache() as connection,
            self._database.staged(connection, new) as source,
        ):
            statement = insert(rollups).from_select(new.column_names, source.select())
            key = list(rollups.primary_key)
            connection.execute(
                statement.on_conflict_do_update(index_elements=key, set_={"body": statement.excluded.body})
            )
