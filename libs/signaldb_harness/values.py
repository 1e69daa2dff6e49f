"""What tasks and evaluators give back."""

import enum
import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from functools import partial
from numbers import Integral, Real
from typing import Any

from signaldb_core.cases.plain_data import plain
from signaldb_core.errors import SignalDBError

_LISTS = (list, tuple)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a tool by the agent."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Output:
    """An answer, with how it came about. A task or a model may return this instead of the bare value.

    Leave out what is unknown. Without `cost_usd`, the tokens are priced if the price table knows `model`.
    `tokens_in` includes the tokens that were read from the provider's prompt cache or written to it.
    `finish_reason` is the provider's word for why the reply ended.
    """

    value: Any
    _: KW_ONLY
    tool_calls: Sequence[ToolCall | str] = ()
    workspace: str | os.PathLike[str] | None = None
    model: str | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    finish_reason: str | None = None

    def __post_init__(self) -> None:
        calls = self.tool_calls
        if not isinstance(calls, _LISTS) or (calls and not all(isinstance(c, ToolCall | str) for c in calls)):
            raise TypeError("tool_calls must be a list of names or of ToolCall")
        _check_amounts(self, "tokens_in", "tokens_out", "cache_read_tokens", "cache_write_tokens", "cost_usd")
        cached = (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)
        if self.tokens_in is not None and cached > self.tokens_in:
            raise ValueError("tokens_in must include cache_read_tokens and cache_write_tokens")


def _check_amounts(holder: object, *names: str) -> None:
    for name in names:
        if (amount := getattr(holder, name)) is None:
            continue
        kinds = (Real, Decimal) if name == "cost_usd" else Integral
        if not (isinstance(amount, kinds) and 0 <= float(amount) < 2**53):
            raise ValueError(f"{name} must be a {'whole ' * (kinds is Integral)}number from 0, or None")


@dataclass(frozen=True, slots=True)
class Score:
    """One evaluator's word on one trial. Without `passed`, the pass rule decides from label and value."""

    value: float | None = None
    _: KW_ONLY
    passed: bool | None = None
    label: str | None = None
    explanation: str | None = None
    # Why it could not judge. The result then counts in no mean or pass rate.
    error: str | None = None
    # What the judging itself used. It is never added to the agent's cost.
    tokens: int | None = None
    cost_usd: float | None = None


class Skip(enum.Enum):
    """The type of `SKIP`."""

    SKIP = "skip"


# What an evaluator returns for a case that it does not apply to.
SKIP = Skip.SKIP

PASSED = Score(1.0, passed=True)
_FAILED = Score(0.0, passed=False)


def failed(explanation: str) -> Score:
    return Score(0.0, passed=False, explanation=explanation)


def as_score(given: object) -> Score:
    """Whatever is not a judgement becomes an error, never a zero."""
    if given is PASSED or given is True:
        return PASSED
    if not isinstance(given, Score):
        given = given.item() if getattr(given, "shape", None) == () else given  # type: ignore[attr-defined]
        if isinstance(given, bool):
            return PASSED if given else _FAILED
        if not isinstance(given, str | Real | Decimal):
            return Score(error=f"returned {type(given).__name__}, not a bool, number, label, Score or SKIP")
        given = Score(label=given) if isinstance(given, str) else Score(float(given))
    _check_amounts(given, "tokens", "cost_usd")
    tokens = None if given.tokens is None else int(given.tokens)
    cost = None if given.cost_usd is None else float(given.cost_usd)
    explanation = None if given.explanation is None else as_text(given.explanation)
    value = None if given.value is None or given.error is not None else float(given.value)
    label = None if given.label is None else str(given.label).strip() or None
    if given.error is not None:
        error = str(given.error).strip() or "failed"
    elif value is not None and not math.isfinite(value):
        error = f"the score is {value}"
    elif isinstance(given.passed, str):  # "false" would count as true.
        error = "`passed` must be True or False, not text"
    elif value is None and label is None and given.passed is None:
        error = "gave no value, label or verdict"
    else:
        passed = None if given.passed is None else bool(given.passed)
        return Score(value, passed=passed, label=label, explanation=explanation, tokens=tokens, cost_usd=cost)
    return Score(error=error, explanation=explanation, tokens=tokens, cost_usd=cost)


def as_text(value: object) -> str:
    """Text as it is, data as JSON, and anything else as Python shows it."""
    if isinstance(value, str):
        return value
    for show in (partial(json.dumps, ensure_ascii=False, default=plain), repr):
        try:
            return show(value)
        except Exception:  # Users' objects may raise anything.
            continue
    return f"<{type(value).__name__}>"


class Described(Exception):
    """Its message is already the whole description."""


def describe(error: BaseException) -> str:
    try:
        message = str(error).strip()
    except Exception:
        message = ""
    if message and isinstance(error, Described | SignalDBError):
        return message
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
