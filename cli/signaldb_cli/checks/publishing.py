"""What a check prints or reports ends up in CI logs and pull requests, so its secrets are taken out first."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

    from signaldb_core.redaction.redactor import Redactor

_Answer = TypeVar("_Answer", bound="BaseModel")


def redacted(message: str) -> str:
    """For our own messages, in which words such as `API key:` are not followed by one."""
    return _redact(by_field_name=False)(message)


def published(answer: _Answer) -> _Answer:
    """A copy in which every text is redacted."""
    copy: _Answer = _copy(answer, _redact(by_field_name=True))
    return copy


def _redact(*, by_field_name: bool) -> Callable[[str], str]:
    """Known kinds of secret, and those in this job's own environment."""
    from signaldb_core.redaction.environment import secrets_in_environment

    return _redactor(secrets_in_environment(), by_field_name).text


@lru_cache(maxsize=2)
def _redactor(secrets: frozenset[str], by_field_name: bool) -> "Redactor":
    from signaldb_core.redaction.patterns import KINDS
    from signaldb_core.redaction.redactor import Redactor

    return Redactor(kinds=[kind for kind in KINDS if by_field_name or kind != "password"], secrets=secrets)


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
