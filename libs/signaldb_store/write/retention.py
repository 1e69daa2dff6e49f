"""Removes what is older than its tenant's `retention_days`, in steps. Age counts from arrival."""

import secrets
from collections.abc import Iterator

import pyarrow as pa
import sqlalchemy as sa

from signaldb_core.access import SERVER, DatasetKey
from signaldb_core.present.formatting import moment
from signaldb_core.times import DAY, to_datetime
from signaldb_store import audit
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among, join_by_hash
from signaldb_store.monitors.board import expire_alerts
from signaldb_store.reviews import expire_production
from signaldb_store.tables import (
    datasets,
    logs,
    origins,
    results,
    runs,
    spans,
    tenants,
    unused_origins,
    waiting_results,
    within,
)
from signaldb_store.write.deletions import cut_off, remove_production, remove_rows
from signaldb_store.write.stretches import everything, rows_a_step, stretches

_RUNS_AT_ONCE = 200


def limited_datasets(database: Database, *conditions: Sql) -> dict[DatasetKey, int]:
    """The datasets whose records expire, and after how many days."""
    limited = sa.select(datasets.c.tenant, datasets.c.dataset, tenants.c.retention_days).where(
        datasets.c.tenant == tenants.c.tenant, tenants.c.retention_days.is_not(None), *conditions
    )
    return {DatasetKey(tenant, dataset): days for tenant, dataset, days in database.rows(limited)}


def expire(database: Database, dataset_key: DatasetKey, now_ns: int) -> Iterator[None]:
    """Yields after each step. It stops once the tenant's limit is changed."""

    def limit() -> int | None:
        return limited_datasets(database, within(datasets, dataset_key)).get(dataset_key)

    if (days := limit()) is not None:
        for part in (_expire_runs, _expire_records, _expire_origins):
            for _ in part(database, dataset_key, now_ns - days * DAY):
                yield
                if limit() != days:
                    return


def keep_origins(connection: sa.Connection, used: pa.Table) -> None:
    """Each commit calls this with its origins, which retention may be about to remove."""
    if used.num_rows:
        listed = (
            among(unused_origins.c[name], used[name].unique().to_pylist()) for name in ("tenant", "origin")
        )
        marked = sa.and_(*listed)
        # Asked first, as on Citus a delete for several tenants would make the writers take turns.
        for tenant in connection.scalars(sa.select(unused_origins.c.tenant).where(marked).distinct()).all():
            connection.execute(unused_origins.delete().where(marked, unused_origins.c.tenant == tenant))


def _expire_runs(database: Database, dataset_key: DatasetKey, before_ns: int) -> Iterator[None]:
    """A run goes whole, once its last result is old enough."""
    old = within(runs, dataset_key) & (runs.c.last_arrival_ns < before_ns) & runs.c.pinned_ns.is_(None)
    found = database.rows(sa.select(runs.c.run_id, runs.c.results).where(old).order_by(runs.c.run.desc()))
    left = list(found)
    while left:
        group = [left.pop()]
        room = rows_a_step(database) - group[0].results
        while left and len(group) < _RUNS_AT_ONCE and (room := room - left[-1].results) >= 0:
            group.append(left.pop())
        with database.removing(dataset_key.tenant) as connection:
            still = old & among(runs.c.run_id, [run.run_id for run in group])
            for run_id in connection.scalars(sa.select(runs.c.run_id).where(still)).all():
                audit.record(connection, dataset_key, SERVER, "run.expire", run_id)
            cutoff = cut_off(database, connection, dataset_key, still)
        yield
        if cutoff:
            yield from remove_rows(database, dataset_key, cutoff)


def _expire_records(database: Database, dataset_key: DatasetKey, before_ns: int) -> Iterator[None]:
    for table, conditions in ((results, [results.c.run.is_(None)]), (logs, []), (spans, [])):
        is_noted = False
        for stretch in stretches(database, table, dataset_key, table.c.arrived_ns < before_ns, *conditions):
            with database.removing(dataset_key.tenant) as connection:
                removed = True
                if table is results:
                    remove_production(connection, dataset_key, results, stretch)
                elif table is spans:
                    removed = _remove_unjudged(database, connection, dataset_key, stretch)
                else:
                    connection.execute(table.delete().where(stretch))
                if removed and not is_noted:  # Once for each pass.
                    detail, is_noted = f"those from before {moment(to_datetime(before_ns))} UTC", True
                    audit.record(connection, dataset_key, SERVER, "records.expire", table.name, detail)
            yield
    expire_production(database, dataset_key, before_ns)
    expire_alerts(database, dataset_key, before_ns)


def _remove_unjudged(
    database: Database, connection: sa.Connection, dataset_key: DatasetKey, old: Sql
) -> bool:
    """A trace stays for as long as a result refers to it. False if all do."""
    hashes = set(
        database.fetch(connection, sa.select(spans.c.trace_hash).where(old).distinct())[0].to_pylist()
    )
    for table in (results, waiting_results):
        if hashes:
            judged = sa.select(table.c.trace_hash).where(
                within(table, dataset_key), among(table.c.trace_hash, list(hashes))
            )
            hashes -= set(database.fetch(connection, judged.distinct())[0].to_pylist())
    if hashes:
        connection.execute(spans.delete().where(old, among(spans.c.trace_hash, list(hashes))))
    return bool(hashes)


def _expire_origins(database: Database, dataset_key: DatasetKey, _before_ns: int) -> Iterator[None]:
    """Finding the unused ones reads every record. Commits go on meanwhile, and unmark those they use."""
    own, marked = within(origins, dataset_key), within(unused_origins, dataset_key)
    if not (suspects := _unused(database, dataset_key)):
        return
    yield
    # A mark of this pass's own, as another writer's pass may mark an origin that was used in between.
    mark = secrets.randbits(62)
    with database.removing(dataset_key.tenant) as connection:
        connection.execute(unused_origins.delete().where(marked))
        rows = {"tenant": dataset_key.tenant, "dataset": dataset_key.dataset, "mark": mark}
        marks = {name: [value] * len(suspects) for name, value in rows.items()} | {"origin": suspects}
        database.append(connection, unused_origins, pa.table(marks))
    yield
    unused = set(_unused(database, dataset_key))
    yield
    with database.removing(dataset_key.tenant) as connection:
        mine = marked & (unused_origins.c.mark == mark)
        if unused := unused & set(connection.scalars(sa.select(unused_origins.c.origin).where(mine))):
            connection.execute(origins.delete().where(own, among(origins.c.origin, list(unused))))
        connection.execute(unused_origins.delete().where(mine))


def _unused(database: Database, dataset_key: DatasetKey) -> list[int]:
    unused = (
        ~sa.exists().where(everything(database, table, dataset_key), table.c.origin == origins.c.origin)
        for table in (results, waiting_results, logs, spans)
    )
    with database.read() as connection:
        join_by_hash(connection)
        return list(
            connection.scalars(sa.select(origins.c.origin).where(within(origins, dataset_key), *unused))
        )
