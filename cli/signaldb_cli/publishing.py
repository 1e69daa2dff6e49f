"""What a check prints or reports ends up in CI logs and pull requests, so its secrets are taken out first."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

    from signaldb_core.redaction import Redactor

_Answer = TypeVar("_Answer", bound="BaseModel")


def redacted(text: str) -> str:
    return _redact()(text)


def published(answer: _Answer) -> _Answer:
    """A copy in which every text is redacted."""
    copy: _Answer = _copy(answer, _redact())
    return copy


def _redact() -> Callable[[str], str]:
    """Known kinds of secret, and those in this job's own environment."""
    from signaldb_core.environment import secrets_in_environment

    return _redactor(secrets_in_environment()).text


@lru_cache(maxsize=1)
def _redactor(secrets: frozenset[str]) -> "Redactor":
    from signaldb_core.redaction import Redactor

    return Redactor(secrets=secrets)


def _copy(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list | tuple):
        return type(value)(_copy(item, redact) for item in value)
    if isinstance(value, dict):
        return {_copy(key, redact): _copy(item, redact) for key, item in value.items()}
    if hasattr(value, "model_copy"):
        return value.model_copy(update={name: _copy(item, redact) for name, item in value})
    return value
