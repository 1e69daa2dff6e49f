"""Reads all that is stored of a run's results, or of production's, in parts of bounded size."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.sql import ColumnElement, FromClause

from signaldb_core.access import DatasetKey
from signaldb_core.errors import Conflict
from signaldb_core.records.columns import SCORING
from signaldb_core.times import HOUR, MAX_NS
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import ByteLength, among, number
from signaldb_store.read.production import counted
from signaldb_store.read.removed import not_removed
from signaldb_store.read.runs import StoredRun, of_run
from signaldb_store.tables import datasets, origins, results, within

PART_BYTES, PART_ROWS = 4 << 20, 16_384

_ORDER = ("time_ns", "batch", "position")
_IN_ORDER = [(name, "ascending") for name in _ORDER]
_INTERNAL = ("tenant", "dataset", "run", "trace_hash")
_STORED = [column.name for column in results.c if column.name not in _INTERNAL]
_ORIGIN = [column for column in origins.c if not column.primary_key]


def everything(database: Database, run: StoredRun) -> Iterator[pa.Table]:
    """The results with their resource and scope, earliest first.

    Only their keys are sorted, since a database sorts long texts in memory. Each part is then read by
    itself, so a slow reader holds no connection.

    Raises:
        Conflict: Some results were deleted meanwhile.
    """
    query = sa.select(*(results.c[name] for name in (*_ORDER, "origin")), _size(results))
    keys = database.table(query.where(of_run(run), not_removed(run.dataset_key, results.c.run)))
    if keys.num_rows < run.results:
        raise deleted_meanwhile(run)
    query = sa.select(*(results.c[name] for name in _STORED)).where(of_run(run))
    for own in _in_parts(database, run.dataset_key, keys):
        found = _part(database, run.dataset_key, own, query.where(_spanning(own)(results)))
        if found.num_rows < own.num_rows:
            raise deleted_meanwhile(run)
        yield found


def run_keys(database: Database, run: StoredRun) -> pa.Table:
    """The run's results as `columns.SCORING`, with their `position` and `record_id`, in no order."""
    query = sa.select(*(results.c[name] for name in (*SCORING.names, "position", "record_id")))
    return database.table(query.where(of_run(run)))


def production_keys(database: Database, dataset_key: DatasetKey, first_hour: int, last_hour: int) -> pa.Table:
    """These hours' production results as `columns.SCORING`, with all that `production_parts` needs."""
    window = first_hour * HOUR, min((last_hour + 1) * HOUR - 1, MAX_NS)
    found = counted(dataset_key, _STORED, lambda table: table.c.time_ns.between(*window))
    query = sa.select(*(found.c[name] for name in (*SCORING.names, "agent", "position", "origin")))
    return database.table(query.add_columns(_size(found)).where(found.c.run.is_(None)))


def production_parts(
    database: Database, dataset_key: DatasetKey, keys: pa.Table, equal_to: Mapping[str, str]
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Those of `production_keys` that have these values, earliest first: in full, and their rows of `keys`.

    A result that awaited a span may have joined a run since, and one may have expired. Those are left out.
    """
    for name, value in equal_to.items():
        keys = keys.filter(pc.field(name) == value)
    for own in _in_parts(database, dataset_key, keys):
        stored = counted(dataset_key, _STORED, _spanning(own))
        query = sa.select(*(stored.c[name] for name in _STORED)).where(
            stored.c.run.is_(None), *(stored.c[name] == value for name, value in equal_to.items())
        )
        found = _part(database, dataset_key, own, query)
        at = pc.index_in(keys_of(found), keys_of(own))  # Others have come since `keys` was read.
        yield found.filter(at.is_valid()), own.take(at.drop_null())


def confirm_dataset(database: Database, dataset_key: DatasetKey) -> None:
    """After an export of production, which would otherwise just end early.

    Raises:
        Conflict: The dataset was deleted meanwhile.
    """
    if not database.rows(sa.select(datasets.c.dataset).where(within(datasets, dataset_key))):
        raise Conflict("the dataset was deleted while it was being exported")


def keys_of(rows: pa.Table) -> pa.Array:
    """What tells a stored result from every other."""
    parts = (rows[column].cast(pa.string()) for column in ("batch", "position"))
    return pc.binary_join_element_wise(*parts, "/").combine_chunks()


def deleted_meanwhile(run: StoredRun) -> Conflict:
    return Conflict(f"results of the run {run.run_id!r} were deleted while it was being exported")


def cuts(sizes: Any, max_bytes: int, max_rows: int) -> Iterator[tuple[int, int]]:
    """The starts and ends of parts within both limits. A row that is larger is a part by itself."""
    ends, start = np.cumsum(sizes), 0
    while start < len(ends):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + max_bytes, "right"))
        end = min(max(fitting, start + 1), start + max_rows)
        yield start, end
        start = end


def _in_parts(database: Database, dataset_key: DatasetKey, keys: pa.Table) -> Iterator[pa.Table]:
    if not keys.num_rows:
        return
    keys = keys.sort_by(_IN_ORDER)
    query = sa.select(origins.c.origin, _size(origins)).where(_origins_of(dataset_key, keys))
    origin_bytes = _beside(keys, database.table(query))["size"].fill_null(0).to_numpy()
    for start, end in cuts(keys["size"].to_numpy() + origin_bytes, PART_BYTES, PART_ROWS):
        yield keys.slice(start, end - start)


def _spanning(keys: pa.Table) -> Callable[[sa.Table], ColumnElement[bool]]:
    """Whether a table's result lies between the first and the last of these."""
    first, last = (keys.select(_ORDER).slice(at, 1).to_pylist()[0].values() for at in (0, len(keys) - 1))
    # Each column's own range lets the engines skip the rest.
    ranges = {name: keys[name].to_numpy() for name in _ORDER}

    def condition(table: sa.Table) -> ColumnElement[bool]:
        key = sa.tuple_(*(table.c[name] for name in _ORDER))
        return sa.and_(
            *(table.c[name].between(number(each.min()), number(each.max())) for name, each in ranges.items()),
            key >= sa.tuple_(*map(number, first)),
            key <= sa.tuple_(*map(number, last)),
        )

    return condition


def _part(
    database: Database, dataset_key: DatasetKey, keys: pa.Table, query: sa.Select[*tuple[Any, ...]]
) -> pa.Table:
    # Before the results: an origin goes only after the last result that has it.
    known = database.table(sa.select(origins.c.origin, *_ORIGIN).where(_origins_of(dataset_key, keys)))
    found = database.table(query).sort_by(_IN_ORDER)
    own, theirs = found.drop_columns("origin"), _beside(found, known)
    return pa.table(own.columns + theirs.columns, names=own.column_names + theirs.column_names)


def _origins_of(dataset_key: DatasetKey, rows: pa.Table) -> ColumnElement[bool]:
    wanted = rows["origin"].unique().drop_null().to_pylist()
    return within(origins, dataset_key) & among(origins.c.origin, wanted)


def _beside(rows: pa.Table, by_origin: pa.Table) -> pa.Table:
    """For each of `rows`, what `by_origin` holds for its origin."""
    return by_origin.drop_columns("origin").take(
        pc.index_in(rows["origin"], by_origin["origin"].combine_chunks())
    )


def _size(table: FromClause) -> ColumnElement[Any]:
    texts = (column for column in table.c if isinstance(column.type, sa.Text))
    return reduce(add, map(ByteLength, texts)).label("size")
