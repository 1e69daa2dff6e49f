"""Flags that belong together are the fields of a dataclass, which a command takes as one parameter."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer knows no groups, so it is shown each one's fields in the group's place."""
    own = signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    flat = [
        parameter.replace(kind=Parameter.KEYWORD_ONLY)
        for each in own
        for parameter in (signature(each.annotation).parameters.values() if each.name in groups else [each])
    ]

    @wraps(command)
    def grouped(**given: object) -> None:
        made = {
            name: kind(**{f.name: given.pop(f.name) for f in fields(kind)}) for name, kind in groups.items()
        }
        command(**given, **made)

    grouped.__signature__ = Signature(flat)  # type: ignore[attr-defined]
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped
