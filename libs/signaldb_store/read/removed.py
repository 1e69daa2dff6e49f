"""A deleted run's results outlast its row for a while. A read that names no run must leave them out."""

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_store.engines.sql import Sql, number
from signaldb_store.tables import deleted_runs, removed_runs, within


def not_removed(dataset_key: DatasetKey, run: Sql) -> Sql:
    """Whether a result with this value of `run` still counts."""
    return run.is_(None) | run.not_in(sa.select(removed_runs.c.run).where(within(removed_runs, dataset_key)))


def last_deletion(dataset_key: DatasetKey) -> sa.Select[int]:
    """Asks when a run of the dataset was last deleted. 0 if none was."""
    latest = sa.func.coalesce(sa.func.max(deleted_runs.c.deleted_ns), number(0))
    return sa.select(latest).where(within(deleted_runs, dataset_key))


def last_cutoff(connection: sa.Connection, dataset_key: DatasetKey) -> int | None:
    """None if nothing of the dataset awaits removal. Otherwise no batch above this number holds any of it."""
    query = sa.select(sa.func.max(removed_runs.c.cutoff)).where(within(removed_runs, dataset_key))
    cutoff: int | None = connection.execute(query).all()[0][0]
    return cutoff
