"""The interface of a dialect, and what dialects share. None may raise, whatever a record holds."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from signaldb_core import semconv
from signaldb_core.records.attributes import count, text
from signaldb_core.records.identity import Identity
from signaldb_core.text import clean, cut
from signaldb_ingest import limits
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes, Origin, SpanRecord

ERROR = "error.type"

_STATUS_ERROR = 2


@dataclass(slots=True, kw_only=True)
class SpanReading:
    """What a dialect makes of a span. Each result has the attributes that a plain sender would use."""

    identity: Identity = field(default_factory=dict)
    role: str | None = None  # One of `columns.ROLES`.
    results: list[Attributes] = field(default_factory=list)
    judges_parent: bool = False  # The results are about the parent span.
    only_in_trial: bool = False  # They are dropped unless that parent has the role of a trial.
    fallback: Identity = field(default_factory=dict)  # For when no ancestor says better.
    notes: list[tuple[str, str]] = field(default_factory=list)  # Reason and detail, for the sender.


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """It reads the records that have one of its `keys`, and all those of a scope that starts with `scope`."""

    keys: frozenset[str] = frozenset()
    scope: str | None = None
    # Given a result's attributes, returns them in our terms, and the identity that the harness gave it.
    result: Callable[[Attributes], tuple[Attributes, Identity]] | None = None
    span: Callable[[SpanRecord, Origin], SpanReading] | None = None


def given(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None and value != ""}


def with_defaults(attributes: Attributes, defaults: Attributes) -> Attributes:
    return attributes | given(defaults) | given(attributes)


def identity_of(*, trial: Any = None, **texts: Any) -> Identity:
    return given({name: text(value) for name, value in given(texts).items()} | {"trial": count(trial)})


def versioned(name: Any, version: Any) -> str | None:
    """An evaluator's implementation, as `name@version`."""
    parts = [text(part) for part in (name, version) if part is not None and part != ""]
    return cut("@".join(parts)) or None


def embedded(value: Any) -> Attributes | None:
    """A map, or JSON text that holds an object, with its values as clean as an attribute's."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, str) or not value.lstrip().startswith("{"):
        return None
    try:
        # Not orjson, which refuses the NaN and half emoji that harnesses write.
        return _mended(json.loads(value), 0)  # type: ignore[no-any-return]
    except (ValueError, OverflowError, RecursionError):
        return None


def _mended(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return cut(clean(value))
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return float(value)
    if isinstance(value, list | dict) and depth > limits.MAX_DEPTH:
        return None
    if isinstance(value, list):
        return [_mended(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {clean(key): _mended(item, depth + 1) for key, item in value.items()}
    return value


def failed(span: SpanRecord) -> bool:
    return span.status_code == _STATUS_ERROR


def exception_of(span: SpanRecord) -> Attributes | None:
    return next((event.attributes for event in reversed(span.events) if event.name == "exception"), None)


def _complaint(span: SpanRecord) -> Any:
    return span.status_message or (exception_of(span) or {}).get("exception.message")


def task_error(span: SpanRecord) -> Attributes:
    return {semconv.EVAL_TASK_ERROR: known.failure(_complaint(span) or "") or "the task failed"}


def evaluator_error(span: SpanRecord, name: Any) -> Attributes:
    kind = (exception_of(span) or {}).get("exception.type") or "evaluator_error"
    return {semconv.EVALUATION_NAME: name, ERROR: kind, semconv.EVALUATION_EXPLANATION: _complaint(span)}
