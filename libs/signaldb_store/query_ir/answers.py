"""Turns the columns that the database returned into an answer."""

import difflib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from signaldb_core.models.query import Query
from signaldb_core.models.query_answers import QueryAnswer, QueryColumn, QueryWarning, QueryWindow, Series
from signaldb_store.engines.sql import out_of_range
from signaldb_store.query_ir.pipeline import Plan
from signaldb_store.query_ir.values import EXACT_FROM, UNTYPED, Value

_TYPE_NAMES = {"duration": "int64", "events": "string", "map": "map<string,string>"}
_TYPES_SEEN = {
    frozenset(kinds): name
    for kinds, name in [
        ((), "string"),
        ((str,), "string"),
        ((bool,), "bool"),
        ((int,), "int64"),
        ((float,), "float64"),
        ((int, float), "float64"),
    ]
}


def answer(
    query: Query,
    plan: Plan,
    window: tuple[int, int],
    parts: Iterator[list[Any]],
    moved: Sequence[str],
    known: Sequence[str],
) -> QueryAnswer:
    """`moved` are the attributes that a log's map has in columns, and `known` the names to suggest."""
    cells = [_cells(each.value, [next(parts) for _ in each.value.parts], moved) for each in plan.outputs]
    made = QueryAnswer(
        result=query.result,
        window=QueryWindow(start_ns=window[0], end_ns=window[1]),
        step_ns=plan.step_ns,
        warnings=[
            _never_seen(output.field, known)
            for output, column in zip(plan.outputs, cells, strict=True)
            if query.aggregate and output.field in query.aggregate.by and output.value.kind == "mixed"
            if column and all(cell is None for cell in column)
        ],
    )
    if plan.step_ns:
        made.series = _series([output.name for output in plan.outputs[:-2]], cells)
    else:
        made.columns = [
            QueryColumn(name=output.name, type=_type_name(output.value, column))
            for output, column in zip(plan.outputs, cells, strict=True)
        ]
        made.rows = list(map(list, zip(*cells, strict=True)))
    return made


def _cells(value: Value, parts: list[list[Any]], moved: Sequence[str]) -> list[Any]:
    match value.kind:
        case "json":
            return [None if text is None else _scalar(orjson.loads(text)) for text in parts[0]]
        case "mixed":
            return list(map(_from_lanes, *parts))
        case "map":
            return [
                orjson.loads(rest or "{}")
                | {key: each for key, each in zip(moved, held, strict=False) if each is not None}
                for rest, *held in zip(*parts, strict=True)
            ]
        case "bool":
            return [None if flag is None else bool(flag) for flag in parts[0]]
        # Postgres refuses to overflow, and DuckDB gives infinity.
        case "float64" if not all(map(math.isfinite, filter(None, parts[0]))):
            raise out_of_range()
    return parts[0]


def _scalar(value: object) -> object:
    return orjson.dumps(value).decode() if isinstance(value, list | dict) else value


def _from_lanes(text: str | None, number: float | None, exact: int | None, flag: int | None) -> object:
    if exact is not None:
        return exact
    if number is not None:
        return int(number) if number.is_integer() and abs(number) < EXACT_FROM else number
    return text if flag is None else bool(flag)


def _type_name(value: Value, cells: list[Any]) -> str:
    if value.kind in UNTYPED:
        return _TYPES_SEEN.get(frozenset(type(cell) for cell in cells if cell is not None), "mixed")
    return _TYPE_NAMES.get(value.kind, value.kind)


def _series(names: list[str], cells: list[list[Any]]) -> list[Series]:
    found: dict[bytes, Series] = {}
    for *keys, figure, start_ns in zip(*cells, strict=True):
        if (group := orjson.dumps(keys)) not in found:
            labels = {
                name: key if isinstance(key, str) else orjson.dumps(key).decode()
                for name, key in zip(names, keys, strict=True)
                if key is not None
            }
            found[group] = Series(labels=labels, points=[])
        found[group].points.append((start_ns, figure))
    for series in found.values():
        series.points.sort(key=lambda point: point[0])
    return list(found.values())


def _never_seen(field: str, known: Sequence[str]) -> QueryWarning:
    return QueryWarning(
        code="unknown_group_by_field",
        message=f"no group has a value for {field!r}",
        field=field,
        suggestions=difflib.get_close_matches(field, [name for name in known if name != field]),
    )
