"""The aggregate functions."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from signaldb_core.models.query import Aggregation, fault
from signaldb_store.engines.sql import Sql, number
from signaldb_store.query_ir.values import INTEGERS, UNTYPED, Value, ValueLanes, typed

_SPREADS = {"stddev": "stddev_pop", "stdvar": "var_pop"}


def operand(wanted: Aggregation, at: str, value: Value | None, condition: Sql | None) -> Value:
    """What the function reads from each record: null where the record does not count."""
    value = typed("int64", number(1)) if value is None else value
    counts = wanted.fn in ("count", "count_distinct")
    adds = wanted.fn in ("sum", "avg", "quantile", *_SPREADS)
    if not counts and (adds or wanted.divisor):
        if value.kind in ("string", "bool") or (value.kind, wanted.fn) == ("timestamp_ns", "sum"):
            what = wanted.fn if adds else "divisor"
            raise fault(f"{at}.of", f"{what} needs a number, and {wanted.of!r} is {value.kind}")
        if value.kind in UNTYPED:
            value = typed("float64", value.lanes().number)
    if wanted.fn != "count":
        value = value.comparable()
    return value if condition is None else value.map(lambda part: sa.case((condition, part)))


def place_in_time(wanted: Aggregation, value: Value, groups: Sequence[Sql], time: Sequence[Sql]) -> Sql:
    """1 for the record that `first` or `last` takes from each group."""
    in_turn = time if wanted.fn == "first" else [key.desc() for key in time]
    return sa.func.row_number().over(partition_by=groups, order_by=[value.present().desc(), *in_turn])


def aggregated(wanted: Aggregation, value: Value, place: Sql | None) -> Value:
    """`place` is `place_in_time`, for the functions that need it."""
    if place is not None:
        result = value.map(lambda part: sa.func.max(sa.case((place == number(1), part))))
    else:
        result = _apply(wanted, value)
    if wanted.divisor is None:
        return result
    return typed("float64", _divided(result.sql, sa.literal(wanted.divisor, sa.Double)))


def _apply(wanted: Aggregation, value: Value) -> Value:
    sql = value.sql
    match wanted.fn:
        case "count":
            return typed("int64", sa.func.count(sql))
        case "count_distinct":
            return typed("int64", _count_distinct(value))
        case "min" | "max":
            extreme = getattr(sa.func, wanted.fn)
            return _extreme(value.lanes(), extreme) if value.kind == "mixed" else value.map(extreme)
        case "sum" if value.kind in INTEGERS:
            return typed(value.kind, sa.cast(sa.func.sum(sql), sa.BigInteger))
        case "sum":
            return typed("float64", sa.func.sum(sql))
        case "avg":
            # Postgres's own avg also sums the squares, which overflow far sooner.
            return typed("float64", _divided(sa.func.sum(sql), sa.func.nullif(sa.func.count(sql), number(0))))
        case "quantile":
            share = sa.literal(wanted.arg, sa.Double)
            return typed("float64", sa.func.percentile_cont(share).within_group(sa.cast(sql, sa.Double)))
    return typed("float64", getattr(sa.func, _SPREADS[wanted.fn])(sa.cast(sql, sa.Double)))


def _divided(left: Sql, right: Sql) -> Sql:
    return sa.cast(left, sa.Double).op("/")(sa.cast(right, sa.Double))


def _count_distinct(value: Value) -> Sql:
    parts = list(value.parts)
    if value.kind == "mixed":
        lanes = value.lanes()
        parts = list(lanes._replace(number=sa.case((lanes.exact.is_(None), lanes.number))))
    first, *others = (sa.func.count(part.distinct()) for part in parts)
    return sum(others, first)


def _extreme(lanes: ValueLanes, extreme: Callable[[Sql], Sql]) -> Value:
    """Of a group's numbers if it has any, else of its text, else of its booleans."""
    text, amount, exact, flag = map(extreme, lanes)
    return Value(
        "mixed",
        ValueLanes(
            text=sa.case((amount.is_(None), text)),
            number=amount,
            exact=sa.case((sa.cast(exact, sa.Double) == amount, exact)),
            flag=sa.case((amount.is_(None) & text.is_(None), flag)),
        ),
    )
