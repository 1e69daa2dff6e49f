"""A variant's parameters: how they are recorded, and how they reach its task."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from signaldb_core.errors import BadData
from signaldb_core.variants import params_of, with_params
from signaldb_harness.privacy import Privacy

Param = str | int | float | bool | None
_KINDS = {"str": "text", "int": "a whole number", "float": "a number", "bool": "true or false"}


class Untyped(str):
    """A value from a command line. The task's signature says what type it has."""


@dataclass(frozen=True, slots=True)
class WithParams:
    """A task or its name, and its keyword arguments. None if those are not known yet."""

    task: Any
    params: Mapping[str, Param] | None


def labelled(version: str, params: Mapping[str, Param]) -> str:
    for name, value in params.items():
        if not isinstance(name, str) or not isinstance(value, Param):
            raise BadData(f"the parameter {name!r} must be text, a number, a boolean or None")
    return with_params(version, {n: v if isinstance(v, str) else json.dumps(v) for n, v in params.items()})


def refuse_secrets(version: str, privacy: Privacy) -> None:
    for name, value in params_of(version).items():
        if privacy.whole(pair := f"{name}={value}") != pair:
            raise BadData(
                f"the parameter {name} looks like a secret or personal data, and parameters are stored as"
                " they are: let the task read it from the environment"
            )


def bound(task: Callable[..., Any], params: Mapping[str, Param]) -> Callable[..., Any]:
    try:
        signature = inspect.signature(task)
        signature.bind(None, **params)
    except TypeError as error:
        raise BadData(
            f"the task must take the case, and each parameter as a keyword argument: {error}"
        ) from None
    except ValueError:
        raise BadData("the task has no signature, so it cannot be given parameters") from None
    given = {
        name: typed(name, value, _kind(signature.parameters.get(name)))
        if isinstance(value, Untyped)
        else value
        for name, value in params.items()
    }
    made = partial(task, **given)
    vars(made)["__name__"] = getattr(task, "__name__", type(task).__name__)
    return made


def _kind(parameter: inspect.Parameter | None) -> str | None:
    """By its annotation, which may be text, or else by its default."""
    if parameter is None:
        return None
    if parameter.annotation is parameter.empty:
        # A default of 0 says nothing against 0.5.
        return None if type(parameter.default) is int else type(parameter.default).__name__
    written = parameter.annotation
    written = written.__name__ if isinstance(written, type) else str(written)
    return written.removeprefix("typing.").removeprefix("Optional[").removesuffix("]").removesuffix(" | None")


def typed(name: str, text: str, kind: str | None = None) -> Param:
    """Without a kind, it stays text unless it is JSON that reads back the same: `3.10` is no number."""
    if kind == "str":
        return str(text)
    with suppress(ValueError, RecursionError):
        if kind == "int":
            return int(text)
        if kind == "float" and math.isfinite(number := float(text)):
            return number
        value = json.loads(text.lower() if kind == "bool" else text)
        if kind == "bool" and isinstance(value, bool):
            return value
        if kind not in _KINDS and isinstance(value, Param) and json.dumps(value, allow_nan=False) == text:
            return value
    if kind in _KINDS:
        raise BadData(f"the task takes {_KINDS[kind]} for {name}, not {text!r}")
    return str(text)
