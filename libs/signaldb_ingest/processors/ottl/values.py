"""How OTTL compares values and writes them as text, which follows Go where Python would differ."""

import math
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import orjson

from signaldb_core.text import cut

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def compare(a: Any, sign: str, b: Any) -> bool:
    if {type(a), type(b)} == {int, float}:
        a, b = float(a), float(b)
    if type(a) is not type(b):
        return sign == "!="
    if a is None:
        return sign in ("==", "<=", ">=")
    if isinstance(a, list | dict):
        return sign == ("==" if _same(a, b) else "!=")
    return _COMPARISONS[sign](a, b)


def _same(a: Any, b: Any) -> bool:
    """Within a list or a map, 1, 1.0 and true all differ."""
    if type(a) is not type(b):
        return False
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(value, b[key]) for key, value in a.items())
    return bool(a == b)


def as_text(value: Any) -> str:
    """Anything but text becomes JSON, with sorted keys, and 2.0 written as 2."""
    if isinstance(value, str):
        return value
    return cut(orjson.dumps(_with_floats_written(value), option=orjson.OPT_SORT_KEYS).decode())


def _with_floats_written(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_floats_written, value))
    if isinstance(value, dict):
        return {key: _with_floats_written(item) for key, item in value.items()}
    if not isinstance(value, float) or not math.isfinite(value):
        return value
    plain = value == 0 or 1e-6 <= abs(value) < 1e21
    return orjson.Fragment(format(Decimal(repr(value)).normalize(), "f" if plain else "e"))


def lower(text: str) -> str:
    """One character for each, whatever its neighbours."""
    return text.lower() if text.isascii() else "".join(each.lower()[0] for each in text)


def upper(text: str) -> str:
    """One character for each, so `ß` stays."""
    if text.isascii():
        return text.upper()
    return "".join(next(new for new in (c.upper(), c.title(), c) if len(new) == 1) for c in text)


def depth(value: Any) -> int:
    """How many lists and maps lie within one another."""
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
