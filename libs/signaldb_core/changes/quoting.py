"""Users' words that go into a summary or a diff.

They are redacted whole, before they are shortened or split: a part of a secret would escape the patterns.
"""

from functools import cache

from signaldb_core.redaction.redactor import Redactor
from signaldb_core.text import excerpt

_MAX_READ = 4000  # Characters.


@cache
def _redactor() -> Redactor:
    return Redactor()


def redacted(text: str) -> str:
    return _redactor().text(text)


def quoted(text: str, characters: int) -> str:
    """The start of a text, on one line."""
    return excerpt(" ".join(redacted(excerpt(text, _MAX_READ)).split()), characters)
