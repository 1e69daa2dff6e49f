"""The run ids of uploads that were taken back. Each has a tombstone that is too old to drop anything."""

from sqlalchemy.dialects.postgresql import insert

from signaldb_core.access import DatasetKey
from signaldb_store.engines.database import Database
from signaldb_store.tables import deleted_runs, key_values, within


def mark(database: Database, dataset_key: DatasetKey, run_id: str) -> None:
    new = insert(deleted_runs).values(run_id=run_id, deleted_ns=0, **key_values(dataset_key))
    with database.removing(dataset_key.tenant) as connection:
        connection.execute(new.on_conflict_do_nothing())


def is_marked(database: Database, dataset_key: DatasetKey, run_id: str) -> bool:
    """Also true for a run that was deleted."""
    named = within(deleted_runs, dataset_key) & (deleted_runs.c.run_id == run_id)
    return bool(database.rows(deleted_runs.select().where(named)))
