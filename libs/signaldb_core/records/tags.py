"""A case's tags as the text of a result's `tags`: names between commas, or a JSON array."""

import re
from collections.abc import Iterable

import orjson

from signaldb_core.records.attributes import text as as_text
from signaldb_core.records.attributes import to_json


def tags_in(text: str) -> list[str]:
    """Also reads `;` or `|` between names, and a list as Python prints it, which data frames write to CSV."""
    names = re.split("[,;|]", text)
    if text.lstrip().startswith("["):
        try:
            names = [as_text(each) for each in orjson.loads(text) if each is not None]
        except (orjson.JSONDecodeError, orjson.JSONEncodeError):
            if text.rstrip().endswith("]"):
                names = [name.strip("[]'\" ") for name in names]
    return _distinct(names)


def tags_text(tags: Iterable[str]) -> str | None:
    """The plainest text from which `tags_in` reads them back. None for none."""
    names = _distinct(tags)
    plain = ",".join(names)
    return (plain or None) if tags_in(plain) == names else to_json(names)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, names))))
