"""What is taken out of text before it is written or sent."""

import contextvars
import os
import re
from collections.abc import Sequence
from functools import lru_cache

from signaldb_core.redaction import Redactor
from signaldb_core.text import clean, cut

MODEL_KEY = "SIGNALDB_MODEL_KEY"
OUR_KEYS = frozenset(
    {"SIGNALDB_API_KEY", "SIGNALDB_ADMIN_KEY", MODEL_KEY}
    | {f"{provider}_API_KEY" for provider in ("OPENAI", "GEMINI", "DEEPSEEK", "ANTHROPIC")}
)

_SECRET_NAME = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# A shorter value may be an ordinary word, and a longer one is a file.
_SECRET_LENGTHS = range(12, 4096)


class Privacy:
    """With `on=False` only our own keys are taken out: those never appear."""

    def __init__(self, on: bool = True, fields: Sequence[str] = ()) -> None:
        self._settings = on, tuple(fields)
        secrets = frozenset(
            clean(value.strip())
            for name, value in os.environ.items()
            if (name in OUR_KEYS or (on and _SECRET_NAME.search(name))) and len(value) in _SECRET_LENGTHS
        )
        self.redactor = _redactor(on, tuple(fields), secrets)

    def __reduce__(self) -> tuple[type["Privacy"], tuple[bool, tuple[str, ...]]]:
        return Privacy, self._settings

    def text(self, text: str) -> str:
        """Text that is fit to store. It is cut last, so that no secret is cut in half."""
        return cut(self.redactor.text(clean(text)))

    def maybe(self, text: str | None) -> str | None:
        return text and self.text(text)


# The run's own, for a judge that is about to send a prompt.
OF_THE_RUN: contextvars.ContextVar[Privacy | None] = contextvars.ContextVar("signaldb_privacy", default=None)


@lru_cache(maxsize=8)
def _redactor(on: bool, fields: tuple[str, ...], secrets: frozenset[str]) -> Redactor:
    return Redactor(fields=fields, secrets=secrets) if on else Redactor(kinds=(), secrets=secrets)
