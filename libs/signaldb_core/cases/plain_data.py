"""Users' objects as JSON."""

import dataclasses
import json
import os
from collections.abc import Mapping


def plain(value: object) -> object:
    """JSON's `default`, for the objects that hold plain data."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    for method in ("isoformat", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"{type(value).__name__} cannot be written as JSON")


def canonical(value: object) -> str:
    """The same text for equal data, on any machine."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=plain)


def is_deeper(value: object, depth: int) -> bool:
    """Whether it has so many levels of lists and objects. It takes no stack frame for each."""
    level = [value]
    for _ in range(depth):
        nested = [item for item in level if isinstance(item, list | dict)]
        if not nested:
            return False
        level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
    return True
