"""Conditions as SQL. A missing value, or one of another type than the literal, makes a comparison null."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from signaldb_core.errors import BadData
from signaldb_core.models.query import Predicate, Scalar, choices, fault
from signaldb_core.times import MAX_NS, parse_duration, parse_time
from signaldb_store.engines.sql import Matches, Sql, among, bound, number
from signaldb_store.query_ir.patterns import portable
from signaldb_store.query_ir.values import EXACT_FROM, INTEGERS, UNTYPED, Resolver, Value

_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_TYPE_NAMES = {str: "a string", bool: "a boolean", int: "a number", float: "a number"}


def condition(predicate: Predicate, at: str, resolve: Resolver, now_ns: int) -> Sql:
    def each(key: str, parts: list[Predicate]) -> list[Sql]:
        return [condition(part, f"{at}.{key}[{n}]", resolve, now_ns) for n, part in enumerate(parts)]

    if predicate.negated:
        return sa.not_(condition(predicate.negated, f"{at}.not", resolve, now_ns))
    if predicate.all_of is not None:
        return sa.and_(sa.true(), *each("and", predicate.all_of))
    if predicate.any_of is not None:
        return sa.or_(sa.false(), *each("or", predicate.any_of))
    assert predicate.field and predicate.op
    value = resolve(predicate.field, f"{at}.field")
    if predicate.op == "exists":
        return value.present()
    if predicate.op in ("contains", "regex"):
        if value.kind not in ("string", *UNTYPED):
            raise fault(f"{at}.op", f"{predicate.op} needs a string, and {predicate.field!r} is {value.kind}")
        text = value.sql if value.kind == "string" else value.lanes().text
        if predicate.op == "contains":
            return sa.func.strpos(text, bound(predicate.value)) > number(0)
    try:
        if predicate.op == "regex":
            return Matches(text, *map(bound, portable(predicate.value)))
        given = predicate.value if isinstance(predicate.value, list) else [predicate.value]
        return _compare(value, predicate.op, [_literal(value, each, now_ns) for each in given])
    except (ValueError, BadData) as error:
        raise fault(f"{at}.value", str(error)) from None


def _literal(value: Value, given: Scalar, now_ns: int) -> Scalar:
    """Read a literal as the field's type."""
    if value.names:
        name = given.lower() if isinstance(given, str) else None
        if type(given) is int and 0 <= given < len(value.names):
            name = value.names[given]
        if name is None or name not in value.names:
            raise ValueError(f"must be {choices(value.names)}")
        return name
    if isinstance(given, str) and value.kind == "timestamp_ns":
        return parse_time(given, now_ns)
    if isinstance(given, str) and value.kind == "duration":
        return min(parse_duration(given), MAX_NS)
    wanted = {"string": "a string", "bool": "a boolean"}.get(value.kind, "a number")
    if value.kind not in UNTYPED and _TYPE_NAMES[type(given)] != wanted:
        raise ValueError(f"the field holds {wanted}, and {given!r:.60} is {_TYPE_NAMES[type(given)]}")
    return given


def _compare(value: Value, op: str, literals: Sequence[Scalar]) -> Sql:
    if not literals:
        return sa.case((value.present(), sa.false()))
    if len({_TYPE_NAMES[type(each)] for each in literals}) > 1:
        raise ValueError("the values must be all strings, all numbers or all booleans: join others with `or`")
    lanes = value.lanes() if value.kind in UNTYPED else None
    if isinstance(literals[0], str):
        return _apply(lanes.text if lanes else value.sql, op, literals)
    if isinstance(literals[0], bool):
        return _apply(lanes.flag if lanes else value.sql, op, [int(each) for each in literals])
    whole = all(isinstance(each, int) for each in literals)
    floats = [float(each) for each in literals]
    if lanes is None:
        if whole and value.kind in INTEGERS:
            return _apply(value.sql, op, literals)
        return _apply(sa.cast(value.sql, sa.Double), op, floats)
    rounded = _apply(lanes.number, op, floats)
    if whole and max(map(abs, floats)) >= EXACT_FROM:
        return sa.func.coalesce(_apply(lanes.exact, op, literals), rounded, type_=sa.Boolean)
    return rounded


def _apply(sql: Sql, op: str, literals: Sequence[Scalar]) -> Sql:
    if op == "in":
        return among(sql, literals)
    first, last = bound(literals[0]), bound(literals[-1])
    compared: Sql = sql.between(first, last) if op == "between" else _COMPARE[op](sql, first)
    return compared
