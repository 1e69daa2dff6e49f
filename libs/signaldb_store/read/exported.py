"""Reads all that is stored of a run's results, in parts of bounded size."""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.sql import ColumnElement, FromClause

from signaldb_core.errors import Conflict
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import ByteLength, among, number
from signaldb_store.read.removed import not_removed
from signaldb_store.read.runs import StoredRun, of_run
from signaldb_store.tables import origins, results, within

PART_BYTES, PART_ROWS = 8 << 20, 16_384

_ORDER = ("time_ns", "batch", "position")
_IN_ORDER = [(name, "ascending") for name in _ORDER]
_INTERNAL = ("tenant", "dataset", "run", "trace_hash")
_ORIGIN = [column for column in origins.c if not column.primary_key]


def everything(database: Database, run: StoredRun) -> Iterator[pa.Table]:
    """The results with their resource and scope, earliest first.

    Only their keys are sorted, since a database sorts long texts in memory. Each part is then read by
    itself, so a slow reader holds no connection.

    Raises:
        Conflict: Some results were deleted meanwhile.
    """
    query = sa.select(*(results.c[name] for name in (*_ORDER, "origin")), _size(results))
    keys = database.table(query.where(of_run(run), not_removed(run.dataset_key, results.c.run))).sort_by(
        _IN_ORDER
    )
    if keys.num_rows < run.results:
        raise deleted_meanwhile(run)
    sizes = database.table(sa.select(origins.c.origin, _size(origins)).where(_origins_of(run, keys)))
    origin_bytes = _beside(keys, sizes)["size"].fill_null(0).to_numpy()
    for start, end in cuts(keys["size"].to_numpy() + origin_bytes, PART_BYTES, PART_ROWS):
        yield _part(database, run, keys.slice(start, end - start))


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


def _part(database: Database, run: StoredRun, keys: pa.Table) -> pa.Table:
    first, last = (keys.select(_ORDER).slice(at, 1).to_pylist()[0].values() for at in (0, len(keys) - 1))
    key = sa.tuple_(*(results.c[name] for name in _ORDER))
    # Each column's own range lets the engines skip the rest.
    ranges = {name: keys[name].to_numpy() for name in _ORDER}
    query = sa.select(*(column for column in results.c if column.name not in _INTERNAL)).where(
        of_run(run),
        *(results.c[name].between(number(each.min()), number(each.max())) for name, each in ranges.items()),
        key >= sa.tuple_(*map(number, first)),
        key <= sa.tuple_(*map(number, last)),
    )
    # Before the results: an origin goes only after the last result that has it.
    known = database.table(sa.select(origins.c.origin, *_ORIGIN).where(_origins_of(run, keys)))
    found = database.table(query).sort_by(_IN_ORDER)
    if found.num_rows < keys.num_rows:
        raise deleted_meanwhile(run)
    own, theirs = found.drop_columns("origin"), _beside(found, known)
    return pa.table(own.columns + theirs.columns, names=own.column_names + theirs.column_names)


def _origins_of(run: StoredRun, rows: pa.Table) -> ColumnElement[bool]:
    wanted = rows["origin"].unique().drop_null().to_pylist()
    return within(origins, run.dataset_key) & among(origins.c.origin, wanted)


def _beside(rows: pa.Table, by_origin: pa.Table) -> pa.Table:
    """For each of `rows`, what `by_origin` holds for its origin."""
    return by_origin.drop_columns("origin").take(
        pc.index_in(rows["origin"], by_origin["origin"].combine_chunks())
    )


def _size(table: FromClause) -> ColumnElement[Any]:
    texts = (column for column in table.c if isinstance(column.type, sa.Text))
    return reduce(add, map(ByteLength, texts)).label("size")
