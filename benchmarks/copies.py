"""Fills a DuckDB store far faster than ingest can, by copying its runs inside the database."""

import math
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from signaldb_core.times import DAY, HOUR
from signaldb_store import Store, tables
from signaldb_store.derived.backlog import ReadModelBacklog

# Each copy lies an hour before the last, and all before the time that lists and overviews cover by default.
_FIRST_SHIFT, _NEXT_SHIFT = 15 * DAY, HOUR
_LARGE = 1000  # Results. The smaller runs only mark the end of a sending.


def fill(data_dir: str, results: int) -> int:
    """Copy the runs that have no spans, each with its derived rows, until the store has so many results.

    The store's job must have caught up. Returns how many it has then.
    """
    with closing(Store.open(data_dir=Path(data_dir), duckdb_memory_limit="2GB")) as store:
        database = store.database
        with database.read() as connection:
            stored, top = _count(connection), database.new_ids(connection, 1)[0]
            untraced = connection.execute(
                sa.select(tables.runs.c.run, tables.runs.c.results).where(
                    tables.runs.c.results >= _LARGE,
                    tables.runs.c.run.not_in(sa.select(tables.trial_usage.c.subject)),
                )
            ).all()
        runs = ", ".join(str(run) for run, _ in untraced)
        copies = math.ceil((results - stored) / sum(size for _, size in untraced))
        for copy in range(1, copies + 1):
            with database.write() as connection:
                for statement in _copying(runs, copy, top):
                    connection.exec_driver_sql(statement)
        with database.write() as connection:
            connection.execute(sa.select(sa.func.setval(tables.ids.name, (copies + 1) * top)))
        if ReadModelBacklog(database, store.read_model).datasets():
            raise SystemExit("the copies' derived data is not as the job would leave it")
        with database.read() as connection:
            return _count(connection)


def _count(connection: sa.Connection) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(tables.results)).scalar_one()


def _copying(runs: str, copy: int, top: int) -> list[str]:
    """`top` is above every internal id of the originals."""

    def statement(table: sa.Table, key: str, numbered: str, *more: str, where: str = "true") -> str:
        shift = _FIRST_SHIFT + copy * _NEXT_SHIFT
        changed = [f"{name} + {copy * top} AS {name}" for name in (key, *numbered.split())]
        changed += [f"{each.name} - {shift} AS {each.name}" for each in table.c if each.name.endswith("_ns")]
        return (
            f"INSERT INTO {table.name} SELECT * REPLACE ({', '.join((*changed, *more))})"
            f" FROM {table.name} WHERE {table.name}.{key} IN ({runs}) AND {where}"
        )

    traces = (
        f"left(trace_id, 28) || '{copy:04x}' AS trace_id",
        f"trace_hash - CAST('0x' || right(trace_id, 4) AS BIGINT) + {copy} AS trace_hash",
        f"xor(record_id, {copy}) AS record_id",
    )
    # Of another set, or they would be the originals' history, and change their comparison.
    names = (f"run_id || '-copy-{copy}' AS run_id", "'copies' AS \"set\"")
    return [
        statement(tables.results, "run", "batch", *traces, where=f"results.batch < {top}"),
        statement(tables.runs, "run", "first_batch last_batch", *names),
        statement(tables.tallies, "subject", "", where="kind = 'run'"),
        statement(tables.rollups, "subject", "", where="kind IN ('summary', 'inputs')"),
    ]
