"""One handle on all derived data. The writer's job and the readers build it by the same calls."""

from collections.abc import Sequence

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_store.derived import arrivals
from signaldb_store.derived.activities import Activities
from signaldb_store.derived.inputs import Inputs
from signaldb_store.derived.recent import Recent
from signaldb_store.derived.reviewed import Reviewed
from signaldb_store.derived.rollups import Rollups
from signaldb_store.derived.run_records import RunRecords
from signaldb_store.derived.sharing import WorkClaims
from signaldb_store.derived.stamps import HourStamp, RunStamp, StoredSettings
from signaldb_store.derived.summaries import Summaries
from signaldb_store.derived.tallies import Tallies
from signaldb_store.engines.database import Database
from signaldb_store.tables import hours, within
from signaldb_store.write.waiting import Waiting


class ReadModel:
    """A reader takes stamps of what it needs, and asks `tallies`, `summaries` and the like for them."""

    def __init__(self, database: Database, waiting: Waiting) -> None:
        self._database, self._waiting, claims = database, waiting, WorkClaims()
        self.rollups = Rollups(database, claims)
        self.reviewed = Reviewed(database, claims)
        self.tallies = Tallies(database, claims, self.reviewed)
        self.summaries = Summaries(database, self.rollups, self.tallies, self.reviewed)
        self.inputs = Inputs(database, self.rollups)
        self.activities = Activities(self.rollups)
        self.lineups = Recent(most_bytes=128 << 20, most_entries=64)
        self.lists = Recent(most_bytes=16 << 20, most_entries=256)

    def settings(self, dataset_key: DatasetKey) -> StoredSettings:
        return StoredSettings.read(self._database, dataset_key)

    def with_spans(self, dataset_key: DatasetKey, runs: Sequence[RunStamp]) -> list[RunStamp]:
        """For a reader whose answer depends on the runs' spans."""
        return arrivals.with_marks(self._database, dataset_key, runs)

    def resolve_waiting(self, dataset_key: DatasetKey) -> None:
        """Resolve what a writer may have left, at a cost that the other waiting results do not add to."""
        arrivals.resolve(self._database, self._waiting, dataset_key)

    def follow_up(self, dataset_key: DatasetKey) -> bool:
        """One step of `arrivals`. True if there may be more."""
        return arrivals.follow_up(self._database, self._waiting, dataset_key)

    def hours(self, dataset_key: DatasetKey, first: int, last: int) -> list[HourStamp]:
        """The hours in this range that ever held production results, in order."""
        query = sa.select(hours.c.hour, hours.c.result_changes, hours.c.span_changes).where(
            within(hours, dataset_key), hours.c.hour.between(first, last), hours.c.result_changes > 0
        )
        return [HourStamp(*row) for row in self._database.rows(query.order_by(hours.c.hour))]

    def records(self, dataset_key: DatasetKey) -> RunRecords:
        """Take the stamps first."""
        return RunRecords(self._database, dataset_key)

    def build_runs(self, dataset_key: DatasetKey, runs: Sequence[RunStamp]) -> None:
        """All that is kept of a few runs, from one read of their records."""
        runs, settings = self.with_spans(dataset_key, runs), self.settings(dataset_key)
        runs, records = self.reviewed.runs(dataset_key, runs), self.records(dataset_key)
        self.summaries.of(dataset_key, runs, settings, records)
        self.inputs.of(records, runs)
        self.activities.of(records, runs)
        # Last, because the job goes by their stamps.
        self.tallies.of_runs(dataset_key, runs, settings, (), records)
