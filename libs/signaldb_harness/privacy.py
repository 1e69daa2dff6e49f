"""What is taken out of text before it is written or sent."""

import contextvars
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from signaldb_core.redaction.environment import secrets_in_environment
from signaldb_core.redaction.redactor import Redactor
from signaldb_core.text import clean, cut
from signaldb_harness.values import Score


class Privacy:
    """With `on=False` only our own keys are taken out: those never appear."""

    def __init__(self, on: bool = True, fields: Sequence[str] = ()) -> None:
        self._settings = on, tuple(fields)
        self.redactor = _redactor(on, tuple(fields), secrets_in_environment(only_ours=not on))

    def __reduce__(self) -> tuple[type["Privacy"], tuple[bool, tuple[str, ...]]]:
        return Privacy, self._settings

    def text(self, text: str) -> str:
        """Text that is fit to store. It is cut last, so that no secret is cut in half."""
        return cut(self.whole(text))

    def whole(self, text: str) -> str:
        return self.redactor.text(clean(text))

    def maybe(self, text: str | None) -> str | None:
        return text and self.text(text)

    def score(self, score: Score) -> Score:
        if score.label is None and score.explanation is None and score.error is None:
            return score
        label, explanation, error = map(self.maybe, (score.label, score.explanation, score.error))
        return replace(score, label=label, explanation=explanation, error=error)


# The run's own, for a judge that is about to send a prompt.
OF_THE_RUN: contextvars.ContextVar[Privacy | None] = contextvars.ContextVar("signaldb_privacy", default=None)


@lru_cache(maxsize=8)
def _redactor(on: bool, fields: tuple[str, ...], secrets: frozenset[str]) -> Redactor:
    return Redactor(fields=fields, secrets=secrets) if on else Redactor(kinds=(), secrets=secrets)
