"""What it takes for results to count: their runs and hours are brought up to date as they are added.

Writers share a database without deadlock because each takes its row locks table by table in one
order, and within a table by primary key.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import Insert, insert

from signaldb_core.records.columns import NO_ROWS
from signaldb_store import tables
from signaldb_store.engines.database import Database
from signaldb_store.write import rows


def add_results(
    database: Database,
    connection: sa.Connection,
    results: pa.Table,
    waiting: pa.Table,
    spans: pa.Table = NO_ROWS,
) -> None:
    """Call it once in a transaction.

    `spans`, and the results that start or stop `waiting`, are only counted, in the same pass over the hours.
    """
    hours = rows.hour_changes(rows.in_production(results, waiting), spans)
    if results.num_rows and "run_id" in results.column_names:
        results = _attach_runs(database, connection, results)
    count_hours(database, connection, hours)
    if results.num_rows:
        database.append(connection, tables.results, results)


def count_hours(database: Database, connection: sa.Connection, changes: pa.Table) -> None:
    merge(database, connection, tables.hours, changes, _add_to_hour)


def _attach_runs(database: Database, connection: sa.Connection, results: pa.Table) -> pa.Table:
    """Create or extend the results' runs, and swap each run id for the internal one."""
    changes = rows.run_changes(results)
    if changes.num_rows:
        changes = changes.append_column("run", [database.new_ids(connection, changes.num_rows)])
        wanted = [tables.runs.c[name] for name in ("dataset", "run_id", "run")]
        stored = merge(database, connection, tables.runs, changes, _extend_run, wanted)
        datasets, run_ids, runs = (pa.array(column) for column in zip(*stored, strict=True))
        found = pc.index_in(_run_keys(results["dataset"], results["run_id"]), _run_keys(datasets, run_ids))
        results = results.append_column("run", runs.take(found))
    return results.drop_columns("run_id")


def merge(
    database: Database,
    connection: sa.Connection,
    table: sa.Table,
    new: pa.Table,
    update: Callable[[Insert], dict[str, Any]] | None = None,
    returning: Sequence[sa.Column[Any]] = (),
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    if not new.num_rows:
        return []
    key = [column.name for column in table.primary_key]
    with database.staged(connection, new.sort_by([(name, "ascending") for name in key])) as source:
        statement = insert(table).from_select(new.column_names, source.select())
        if update:
            statement = statement.on_conflict_do_update(index_elements=key, set_=update(statement))
        else:
            statement = statement.on_conflict_do_nothing()
        if returning:
            return connection.execute(statement.returning(*returning)).all()
        connection.execute(statement)
        return []


def _run_keys(datasets: pa.Array, run_ids: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(datasets.cast(pa.string()), run_ids, " ")


def _extend_run(statement: Insert) -> dict[str, Any]:
    old, new = tables.runs.c, statement.excluded
    values: dict[str, Any] = {"results": old.results + new.results}
    values |= {name: sa.func.least(old[name], new[name]) for name in ("started_ns", "first_batch")}
    for name in ("last_result_ns", "last_arrival_ns", "last_batch"):
        values[name] = sa.func.greatest(old[name], new[name])
    for name in tables.RUN_IDENTITY:
        time = f"{name}_ns"
        # The value breaks a tie, so that the order of arrival never matters.
        earlier = (new[time] < old[time]) | ((new[time] == old[time]) & (new[name] < old[name]))
        values[name] = sa.case((old[name].is_(None) | earlier, new[name]), else_=old[name])
        values[time] = sa.func.least(old[time], new[time])
    return values


def _add_to_hour(statement: Insert) -> dict[str, Any]:
    return {
        name: tables.hours.c[name] + statement.excluded[name] for name in ("result_changes", "span_changes")
    }
