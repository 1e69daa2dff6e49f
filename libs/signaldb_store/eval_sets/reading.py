"""Reads eval sets. A set points at a revision, and a revision lists the numbers of its cases."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.sql import ColumnElement

from signaldb_core.access import DatasetKey
from signaldb_core.errors import NotFound
from signaldb_core.models.eval_sets import EvalCase, SourceKind
from signaldb_store.engines.database import Database
from signaldb_store.tables import eval_cases, eval_sets, within
from signaldb_store.tables import eval_set_revisions as revisions


@dataclass(frozen=True, slots=True, kw_only=True)
class Revision:
    """A set's cases after one change. Going back to earlier cases gives an earlier version again."""

    dataset_key: DatasetKey
    eval_set: int
    revision: int
    version: str
    created_ns: int
    from_trace: int
    from_upload: int
    hand_written: int
    added: int
    changed: int
    removed: int
    next_number: int

    @property
    def case_count(self) -> int:
        return self.from_trace + self.from_upload + self.hand_written


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredSet:
    """A set's row, with its current revision."""

    name: str
    agent: str
    description: str | None
    saved_from: str | None  # A `SavedFrom`, as JSON.
    hide_references: bool | None
    created_ns: int
    updated_ns: int
    current: Revision


class CaseOutline(NamedTuple):
    """A stored case without its long texts."""

    number: int
    case_id: str
    digest: str
    size: int
    source: SourceKind
    trace_id: str | None
    category: str | None
    tags: str | None  # JSON.


_REVISION = [revisions.c[field.name] for field in fields(Revision) if field.name != "dataset_key"]
_SET = [eval_sets.c[field.name] for field in fields(StoredSet) if field.name != "current"]


def replayed_revision(history: Sequence[Revision], set_version: str | None, started_ns: int) -> Revision:
    """The version that a run names, else the one at its start, else the first one with cases."""
    named = [each for each in history if each.version == set_version]
    choices = named or [each for each in history if each.case_count] or history
    return choices[max(bisect_right(choices, started_ns, key=lambda each: each.created_ns) - 1, 0)]


def no_such_set(name: str) -> NotFound:
    return NotFound(f"there is no eval set {name[:128]!r} in this dataset")


class EvalSets:
    """Finds a dataset's sets, and reads their revisions and cases."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self, dataset_key: DatasetKey, names: Collection[str] | None = None) -> list[StoredSet]:
        """By name."""
        with self._database.lookup() as connection:
            return read_sets(connection, dataset_key, names)

    def get(self, dataset_key: DatasetKey, name: str) -> StoredSet:
        if not (found := self.all(dataset_key, [name])):
            raise no_such_set(name)
        return found[0]

    def revisions(self, stored: StoredSet) -> list[Revision]:
        """Oldest first, up to the set's current one."""
        current = stored.current
        earlier = sa.select(*_REVISION).where(
            of_set(revisions, current), revisions.c.revision < current.revision
        )
        found = self._database.rows(earlier.order_by(revisions.c.revision))
        return [*(Revision(dataset_key=current.dataset_key, **row._mapping) for row in found), current]

    def outlines(self, revision: Revision) -> list[CaseOutline]:
        """In the set's order."""
        with self._database.read() as connection:
            return read_outlines(self._database, connection, revision)

    def outlines_of(self, revision: Revision, case_ids: Collection[str]) -> list[CaseOutline]:
        """Those of a few cases that the revision holds."""
        query = sa.select(*(eval_cases.c[name] for name in CaseOutline._fields))
        query = query.where(of_set(eval_cases, revision), eval_cases.c.case_id.in_(case_ids))
        with self._database.read() as connection:
            found = [CaseOutline(*row) for row in connection.execute(query)]
            held = _ranges(connection, revision) if found else []
        return [each for each in found if any(each.number in numbers for numbers in held)]

    def cases(self, revision: Revision, outlines: Sequence[CaseOutline]) -> list[EvalCase]:
        numbers = [outline.number for outline in outlines]
        with self._database.read() as connection:
            found = _numbered(self._database, connection, revision, numbers, ["body"])
        return [EvalCase.model_validate_json(body) for body in found["body"].to_pylist()]

    def edited(self, revision: Revision) -> dict[str, int]:
        """The cases whose content has changed up to this revision, each with the number of its newest."""
        query = (
            sa.select(eval_cases.c.case_id, sa.func.max(eval_cases.c.number))
            .where(of_set(eval_cases, revision), eval_cases.c.number < revision.next_number)
            .group_by(eval_cases.c.case_id)
            .having(sa.func.count(eval_cases.c.digest.distinct()) > 1)
        )
        return dict(self._database.rows(query))

    def ids_ever_held(self, revision: Revision) -> set[str]:
        """By this revision, or by any before it."""
        query = sa.select(eval_cases.c.case_id).where(
            of_set(eval_cases, revision), eval_cases.c.number < revision.next_number
        )
        return set(self._database.table(query.distinct())["case_id"].to_pylist())


def of_set(table: sa.Table, revision: Revision) -> ColumnElement[bool]:
    return within(table, revision.dataset_key) & (table.c.eval_set == revision.eval_set)


def read_sets(
    connection: sa.Connection, dataset_key: DatasetKey, names: Collection[str] | None
) -> list[StoredSet]:
    query = sa.select(*_SET, *(column.label(f"its_{column.name}") for column in _REVISION)).where(
        within(eval_sets, dataset_key),
        *(revisions.c[key] == eval_sets.c[key] for key in ("tenant", "dataset", "eval_set", "revision")),
    )
    if names is not None:
        query = query.where(eval_sets.c.name.in_(names))
    return [
        StoredSet(
            **{column.name: row[column.name] for column in _SET},
            current=Revision(
                dataset_key=dataset_key, **{column.name: row[f"its_{column.name}"] for column in _REVISION}
            ),
        )
        for row in connection.execute(query.order_by(eval_sets.c.name)).mappings()
    ]


def _ranges(connection: sa.Connection, revision: Revision) -> list[range]:
    listing = sa.select(revisions.c.numbers).where(
        of_set(revisions, revision), revisions.c.revision == revision.revision
    )
    # Not `scalar`, which leaves a result unfinished: DuckDB would refuse the Arrow read that follows.
    if (ranges := connection.scalars(listing).one_or_none()) is None:
        raise _deleted()
    return [range(*map(int, each.split(":"))) for each in ranges.split()]


def read_outlines(database: Database, connection: sa.Connection, revision: Revision) -> list[CaseOutline]:
    numbers = [number for numbers in _ranges(connection, revision) for number in numbers]
    found = _numbered(database, connection, revision, numbers, CaseOutline._fields)
    return list(map(CaseOutline, *(column.to_pylist() for column in found.columns)))


def as_ranges(numbers: Iterable[int]) -> str:
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return " ".join(f"{start}:{end}" for start, end in ranges)


def _numbered(
    database: Database,
    connection: sa.Connection,
    revision: Revision,
    numbers: Sequence[int],
    names: Sequence[str],
) -> pa.Table:
    """Columns of the cases with these numbers, in that order."""
    number, low, high = eval_cases.c.number, min(numbers, default=0), max(numbers, default=-1)
    # Reading a few rows too many is much quicker than naming 10,000.
    near = number.between(low, high) if high - low < 2 * len(numbers) else number.in_(numbers)
    columns = (eval_cases.c[name] for name in dict.fromkeys(("number", *names)))
    found = database.fetch(connection, sa.select(*columns).where(of_set(eval_cases, revision), near))
    rows = pc.index_in(pa.array(numbers, pa.int64()), found["number"].combine_chunks())
    if rows.null_count:
        raise _deleted()
    return found.take(rows).select(names)


def _deleted() -> NotFound:
    return NotFound("the eval set was deleted while it was being read")
