"""Removes what is older than its tenant's `retention_days`. Age counts from arrival."""

from collections.abc import Iterator

import sqlalchemy as sa
from sqlalchemy.sql import ColumnElement

from signaldb_core.access import DatasetKey
from signaldb_core.times import DAY, HOUR
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import join_by_hash
from signaldb_store.read.runs import remove_runs
from signaldb_store.tables import (
    datasets,
    hours,
    logs,
    origins,
    results,
    runs,
    spans,
    tenants,
    waiting_results,
    within,
)

# A transaction holds up its tenant's ingest, so each stays short.
_RUNS_AT_ONCE = 200


def limited_datasets(database: Database) -> dict[DatasetKey, int]:
    """The datasets whose records expire, and after how many days."""
    limited = sa.select(datasets.c.tenant, datasets.c.dataset, tenants.c.retention_days).where(
        datasets.c.tenant == tenants.c.tenant, tenants.c.retention_days.is_not(None)
    )
    with database.read() as connection:
        return {DatasetKey(tenant, dataset): days for tenant, dataset, days in connection.execute(limited)}


def apply_retention(database: Database, now_ns: int) -> None:
    for dataset_key in limited_datasets(database):
        for _ in expire(database, dataset_key, now_ns):
            pass


def expire(database: Database, dataset_key: DatasetKey, now_ns: int) -> Iterator[None]:
    if (days := limited_datasets(database).get(dataset_key)) is None:
        return
    before_ns = now_ns - days * DAY
    while _expire_runs(database, dataset_key, before_ns):
        yield
    with database.write([dataset_key.tenant], alone=True) as connection:
        _expire_records(connection, dataset_key, before_ns)


def _expire_runs(database: Database, dataset_key: DatasetKey, before_ns: int) -> bool:
    """A run goes whole, once its last result is old enough."""
    old = sa.select(runs.c.run).where(
        within(runs, dataset_key), runs.c.last_arrival_ns < before_ns, runs.c.pinned_ns.is_(None)
    )
    with database.write([dataset_key.tenant], alone=True) as connection:
        if numbers := connection.scalars(old.limit(_RUNS_AT_ONCE)).all():
            remove_runs(connection, dataset_key, numbers)
    return bool(numbers)


def _expire_records(connection: sa.Connection, dataset_key: DatasetKey, before_ns: int) -> None:
    def own(table: sa.Table) -> ColumnElement[bool]:
        # Every record has a time. Saying so lets Postgres use that index, and pass over other tenants.
        return within(table, dataset_key) & table.c["start_ns" if table is spans else "time_ns"].is_not(None)

    def old(table: sa.Table) -> ColumnElement[bool]:
        return own(table) & (table.c.arrived_ns < before_ns)

    production = old(results) & results.c.run.is_(None)
    touched = sa.select(results.c.time_ns // HOUR).where(production)
    stale = hours.update().where(within(hours, dataset_key), hours.c.hour.in_(touched))
    connection.execute(stale.values(result_changes=hours.c.result_changes + 1))
    connection.execute(results.delete().where(production))
    connection.execute(logs.delete().where(old(logs)))
    # A trace stays for as long as a result refers to it.
    judged = sa.exists().where(within(results, dataset_key), results.c.trace_hash == spans.c.trace_hash)
    connection.execute(spans.delete().where(old(spans), ~judged))
    unused = (
        ~sa.exists().where(own(table), table.c.origin == origins.c.origin)
        for table in (results, waiting_results, logs, spans)
    )
    join_by_hash(connection)
    connection.execute(origins.delete().where(within(origins, dataset_key), *unused))
