"""A pipeline part of the way through: named values, in an order that leaves no ties."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from signaldb_store.engines.sql import Sql
from signaldb_store.query_ir.values import Value

Select = sa.Select[*tuple[Any, ...]]


class SortKey(NamedTuple):
    """One value to sort rows by."""

    value: Value
    descending: bool = False
    nulls_first: bool = True

    def clauses(self) -> Iterator[Sql]:
        parts = self.value.comparable().parts
        if len(parts) == 1:
            directed = parts[0].desc() if self.descending else parts[0].asc()
            yield directed.nulls_first() if self.nulls_first else directed.nulls_last()
            return
        present = self.value.present()
        yield present.asc() if self.nulls_first else present.desc()
        for part in parts:
            yield part.desc().nulls_last() if self.descending else part.asc().nulls_first()


def labelled(parts: Iterable[Sql]) -> list[sa.Label[Any]]:
    """Users' names never become SQL, so columns are numbered."""
    return [part.label(f"c{at}") for at, part in enumerate(parts)]


def parts_of(values: Iterable[Value]) -> list[Sql]:
    return [part for value in values for part in value.parts]


def moved(values: Iterable[Value], columns: Iterable[Sql]) -> list[Value]:
    """The same values, as read from a subquery that selected their parts."""
    remaining = iter(columns)
    return [value.map(lambda _: next(remaining)) for value in values]


@dataclass(frozen=True, slots=True, kw_only=True)
class Relation:
    """The rows so far. Each stage makes a new one, and `select` gives its SQL."""

    rows: Select  # It has no columns yet.
    values: dict[str, Value]
    # Sets every row apart, and decides where `order` does not: record time and arrival, or the group.
    identity: Sequence[Value]
    order: Sequence[SortKey] = ()
    limit: int | None = None

    def where(self, condition: Sql) -> "Relation":
        return replace(self, rows=self.rows.where(condition))

    def sorted_by(self, keys: Sequence[SortKey]) -> "Relation":
        return replace(self, order=(*keys, *self.order))

    def first(self, count: int) -> "Relation":
        return replace(self, limit=count if self.limit is None else min(count, self.limit))

    def select(self, parts: Iterable[Sql]) -> Select:
        query = self.rows.add_columns(*labelled(parts))
        if self.limit is None:
            return query
        keys = (*self.order, *map(SortKey, self.identity))
        return query.order_by(*(clause for key in keys for clause in key.clauses())).limit(self.limit)

    def past_limit(self) -> "Relation":
        """The same rows, ready for a stage that must only see those that the limit kept."""
        if self.limit is None:
            return self
        carried = [*self.values.values(), *self.identity, *(key.value for key in self.order)]
        inner = self.select(parts_of(carried)).subquery()
        outer = iter(moved(carried, inner.c))
        return Relation(
            rows=sa.select().select_from(inner),
            values={name: next(outer) for name in self.values},
            identity=[next(outer) for _ in self.identity],
            order=[key._replace(value=next(outer)) for key in self.order],
        )
