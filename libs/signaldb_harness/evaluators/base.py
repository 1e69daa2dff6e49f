"""What every evaluator is to the runner, and users' functions as evaluators."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

from signaldb_core import __version__
from signaldb_core.cases.case import Case
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.text import clean, fits
from signaldb_harness.values import Output

_DETAILS = ("tool_calls", "workspace")
_DESCRIBING = ("version", "direction", "scale")


@dataclass(frozen=True, slots=True, kw_only=True)
class About:
    """What each of an evaluator's results says of the evaluator."""

    name: str
    version: str | None
    direction: str | None
    scale: tuple[float, float] | None

    @classmethod
    def checked(cls, name: Any, version: Any = None, direction: Any = None, scale: Any = None) -> Self:
        name = _checked_name(name)
        if direction not in (None, "higher", "lower", "neutral"):
            raise BadData(f"the direction of {quoted(name)} must be higher, lower or neutral")
        version = None if version is None else clean(f"{name}@{version}")
        return cls(name=name, version=version, direction=direction, scale=_checked_scale(scale, name))


class BaseEvaluator:
    """Judges one answer to one case. The built-in checks extend it, and `Function` wraps a user's own."""

    name = ""
    version: str | None = None
    direction: str | None = "higher"
    scale: tuple[float, float] | None = (0.0, 1.0)
    # Seconds that it may take beyond the run's timeout, since it has a limit of its own.
    extra_seconds = 0.0

    def __init__(self, name: str | None) -> None:
        self.version = f"{self.name}@{__version__}"
        self.name = _checked_name(self.name if name is None else name)

    def accept(self, case: Case) -> None:
        """Raise `BadData` before the run if the case lacks what this needs."""

    def _reads_tool_calls(self, case: Case) -> bool:
        """If so, it cannot judge a trial whose tool calls are unknown."""
        return False

    def evaluate(self, case: Case, output: Output) -> object:
        raise NotImplementedError

    def __call__(self, case: Case, output: Any) -> Any:
        return self.evaluate(case, output if isinstance(output, Output) else Output(output))


class Function(BaseEvaluator):
    """Any callable of case and output. It may have the attributes name, version, direction and scale."""

    def __init__(self, function: Callable[..., object]) -> None:
        named = getattr(function, "func", function)  # Within a `partial`.
        name = getattr(function, "name", None) or getattr(named, "__name__", type(named).__name__)
        if not callable(function):
            raise BadData(
                f"an evaluator must be a function of case and output, not {type(function).__name__}"
            )
        about = About.checked(name, *(getattr(function, each, None) for each in _DESCRIBING))
        self._function, self.name, self.version = function, about.name, about.version
        self.direction, self.scale = about.direction, about.scale
        signature = inspect.signature(function)
        self._details = [name for name in _DETAILS if name in signature.parameters]
        try:
            signature.bind(None, None, **dict.fromkeys(self._details))
        except TypeError:
            raise BadData(
                f"the evaluator {quoted(self.name)} must take a case and an output, and may also take "
                f"{' and '.join(_DETAILS)}"
            ) from None

    def _reads_tool_calls(self, case: Case) -> bool:
        return "tool_calls" in self._details

    def evaluate(self, case: Case, output: Output) -> object:
        if not self._details:
            return self._function(case, output.value)
        return self._function(case, output.value, **{name: getattr(output, name) for name in self._details})


def as_evaluators(given: Any) -> tuple[BaseEvaluator, ...]:
    found: dict[str, BaseEvaluator] = {}
    listed: Iterable[Any] = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for each in listed:
        if isinstance(each, type):
            raise BadData(f"the evaluator {each.__name__} is a class: write {each.__name__}(...)")
        method = getattr(each, "evaluate", None)
        evaluator = each if isinstance(each, BaseEvaluator) else Function(_Method(each) if method else each)
        if evaluator.name in found:
            raise BadData(f"two evaluators are named {quoted(evaluator.name)}: give one another `name`")
        found[evaluator.name] = evaluator
    return tuple(found.values())


class _Method:
    """An object with `evaluate(case, output)`, as a function."""

    def __init__(self, owner: Any) -> None:
        self.__wrapped__, self.name = owner.evaluate, getattr(owner, "name", type(owner).__name__)
        for attribute in _DESCRIBING:
            setattr(self, attribute, getattr(owner, attribute, None))

    def __call__(self, *args: object, **details: object) -> object:
        return self.__wrapped__(*args, **details)


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or not fits(clean(name)):
        raise BadData("an evaluator's name must be text of 1 to 256 bytes")
    return clean(name).strip()


def _checked_scale(scale: Any, name: str) -> tuple[float, float] | None:
    if scale is None:
        return None
    if not (isinstance(scale, tuple | list) and len(scale) == 2 and all(map(is_number, scale))):
        raise BadData(f"the scale of {quoted(name)} must be two numbers")
    if scale[0] >= scale[1]:
        raise BadData(f"the scale of {quoted(name)} must run from a lower number to a higher one")
    return float(scale[0]), float(scale[1])


def is_number(value: object) -> bool:
    return (type(value) is int and abs(value) < 2**63) or (isinstance(value, float) and math.isfinite(value))


def texts(given: object, what: str, *, allow_none: bool = False) -> tuple[str, ...]:
    """One text or several. An empty one would match everything."""
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, list | tuple) or not all(isinstance(each, str) for each in listed):
        raise BadData(f"{what} takes text, or a list of texts")
    if not (listed or allow_none) or not all(each.strip() for each in listed):
        raise BadData(f"{what} must not be empty")
    return tuple(listed)


def text(given: object, what: str) -> str:
    if not isinstance(given, str):
        raise BadData(f"{what} takes text")
    return texts(given, what)[0]
