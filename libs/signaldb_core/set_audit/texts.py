"""A case's values as text that can be searched and compared."""

import re
import unicodedata
from collections.abc import Iterator, Mapping

from signaldb_core.models.eval_sets import value_text

# An audit reads about this many characters of a set's inputs, and at least so many of each.
_ALL_CHARACTERS, _FEWEST_CHARACTERS = 20_000_000, 4000

# Words, and signs other than a sentence's. In Chinese, Japanese and Korean each character is a word.
WORD = re.compile(r"[\u2e80-\U0010ffff]|\d+(?:[.,]\d+)*|[^\W\d\u2e80-\U0010ffff]+|[^\w\s.,!?;:'\"`‘’“”]")


def as_lines(value: object) -> str:
    """Text as it is. Data gets a line for each value, as `key: value`, or as `- value` in a list."""
    return "\n".join(_lines(value, ""))


def _lines(value: object, lead: str) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _lines(each, f"{key}: ")
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _lines(each, "- " if value[1:] else lead)
    else:
        yield lead + value_text(value)


def folded(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).casefold()


def searchable(value: object, cases: int) -> str:
    """Folded; and of a long input among many, only both ends."""
    text, end = as_lines(value), max(_ALL_CHARACTERS // cases, _FEWEST_CHARACTERS) // 2
    return folded(text if len(text) <= 2 * end else f"{text[:end]}\n{text[-end:]}")
