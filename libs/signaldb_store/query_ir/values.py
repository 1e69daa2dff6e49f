"""A field as SQL, whether it has one type or each record chooses its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa
from sqlalchemy.types import TypeEngine

from signaldb_store.engines.sql import Sql, Unquoted, number

# Of one type: the first six, with a bool held as 0 or 1. `json` is an attribute's JSON text, and `mixed`
# the same split into lanes. `map` is a level's attributes and `events` a span's, which can only be shown.
Kind = Literal[
    "string", "int64", "float64", "bool", "timestamp_ns", "duration", "json", "mixed", "map", "events"
]
INTEGERS = ("int64", "timestamp_ns", "duration")
UNTYPED = ("json", "mixed")

# From here on a float cannot tell neighbouring integers apart.
EXACT_FROM = 2**53


class ValueLanes(NamedTuple):
    """A value is in the lane of its type, and the others are null. A huge integer is also in `exact`."""

    text: Sql
    number: Sql
    exact: Sql
    flag: Sql


@dataclass(frozen=True, slots=True)
class Value:
    """The SQL for one field. Most kinds take one expression, and some take several parts."""

    kind: Kind
    parts: tuple[Sql, ...]
    # For a string that stands for an OTLP code: the names, by code.
    names: tuple[str, ...] = ()

    @property
    def sql(self) -> Sql:
        return self.parts[0]

    def lanes(self) -> ValueLanes:
        return split(self.sql) if self.kind == "json" else ValueLanes(*self.parts)

    def comparable(self) -> "Value":
        """The form to group and sort by: by its parts in turn, booleans come before numbers, then text."""
        return Value("mixed", self.lanes()) if self.kind == "json" else self

    def types(self) -> list[TypeEngine[Any]]:
        """What each part is read back as, which SQLAlchemy cannot tell for most functions."""
        if self.kind == "mixed":
            return [sa.Text(), sa.Double(), sa.BigInteger(), sa.BigInteger()]
        if self.kind == "map":
            return [part.type for part in self.parts]
        if self.kind in (*INTEGERS, "bool"):
            return [sa.BigInteger()]
        return [sa.Double() if self.kind == "float64" else sa.Text()]

    def present(self) -> Sql:
        return sa.or_(*(part.is_not(None) for part in self.parts))

    def map(self, change: Callable[[Sql], Sql]) -> "Value":
        return replace(self, parts=tuple(map(change, self.parts)))


# Gives the field with this name, or refuses it at this position in the document.
Resolver = Callable[[str, str], Value]


def typed(kind: Kind, sql: Sql) -> Value:
    return Value(kind, (sql,))


def split(json: Sql) -> ValueLanes:
    """A JSON value's first character tells its type. Arrays and objects count as their text."""

    def starts(characters: str) -> Sql:
        return sa.func.ascii(json).in_([number(ord(each)) for each in characters])

    as_float = sa.cast(json, sa.Double)
    numeric = starts("-0123456789")
    digits_only = sa.func.ltrim(json, sa.literal_column("'-0123456789'")) == sa.literal_column("''")
    huge = sa.case((sa.func.abs(as_float) >= number(EXACT_FROM), sa.cast(json, sa.BigInteger)))
    return ValueLanes(
        text=sa.case((starts('"[{'), Unquoted(json))),
        number=sa.case((numeric, as_float)),
        exact=sa.case((digits_only, huge)),
        flag=sa.case((number(ord("t")), number(1)), (number(ord("f")), number(0)), value=sa.func.ascii(json)),
    )
