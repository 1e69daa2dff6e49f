"""Replaces secrets in text and in nested values with a mark, such as `[REDACTED:email]`."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import re2

from signaldb_core.redaction import patterns as patterns
from signaldb_core.redaction.encoded import within_base64
from signaldb_core.redaction.fields import Fields, Naming, hides
from signaldb_core.redaction.patterns import KINDS, Kind, Pattern
from signaldb_core.text import clean

FIELD_MARK = "[REDACTED]"
# JSON within JSON is opened this many times. Below that it is searched as plain text.
_MAX_JSON_LEVELS = 6
# A map with one of these and a `value` is one field, as in HTTP archives and containers' environments.
_NAME_KEYS = ("name", "key", "Name", "Key")
_BRACKET = re2.compile(rb"""[\[\]{}()]|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|\\.""")
_CLOSERS = {b"[": b"]", b"{": b"}", b"(": b")"}
# How Python prints a tuple or an object: `('a', 'b')`, `Address(street='a')`.
_CALL = re2.compile(rb"[\w.]*\(")
_MAX_REREAD_BYTES = 40
# Only a name that is plainly a count, such as `max_token`, keeps a number like this.
_LARGE_COUNT = 10**9
_SMALLEST_CARD = 2 * 10**12


class Redactor:
    """Safe to share between threads. Making one takes milliseconds, so keep it.

    Args:
        kinds: What to find by its look.
        fields: Keys whose whole value goes, at any depth. `phone` also covers `customer.phone`.
        secrets: Exact texts to remove, such as the keys in a program's own environment.
    """

    def __init__(
        self, *, kinds: Collection[Kind] = KINDS, fields: Collection[str] = (), secrets: Iterable[str] = ()
    ) -> None:
        self._cards = "card" in kinds
        self._fields = Fields(credentials="password" in kinds, named=fields)
        found = patterns.exact(secrets) + [pattern for pattern in patterns.PATTERNS if pattern.kind in kinds]
        found += within_base64(found) + self._fields.patterns
        self._patterns = [(pattern, patterns.compiled(pattern.regex)) for pattern in found]
        hints = [*(pattern.hint for pattern in found), patterns.ESCAPED_HINT]
        self._hints = re2.Set.SearchSet(patterns.options())
        self._hint_count = len(hints)
        for hint in (*hints, r"\A"):
            self._hints.Add(hint.encode())
        self._hints.Compile()
        self._short_key = lru_cache(4096)(self._key)
        self._short_naming = lru_cache(4096)(self._fields.naming)

    def text(self, text: str) -> str:
        """Text that is a JSON object or array stays one. Text without a secret is returned as it is."""
        return self._text(text, 0)

    def value(self, value: Any, *, keep: Collection[str] = ()) -> Any:
        """Copy nested dicts and lists without their secrets. The top-level keys in `keep` are left alone."""
        return self._map(value, 0, keep) if isinstance(value, Mapping) else self._value(value, 0)

    def suspects(self, text: str) -> bool:
        """A quick first look. If false, neither the text nor a value that it spells as JSON has a secret."""
        return bool(self._hinted(text.encode(errors="surrogatepass")))

    def names(self, key: str) -> bool:
        """Whether the whole value under this key goes, judging by the key alone."""
        return hides(self._naming(key), key, _LARGE_COUNT)

    def _naming(self, key: str) -> Naming:
        return (self._short_naming if len(key) < 128 else self._fields.naming)(key)

    def _hinted(self, data: bytes) -> Sequence[int]:
        # The last pattern always matches, so no match means that RE2 ran out of memory.
        found = self._hints.Match(data)
        return sorted(found)[:-1] if found else range(self._hint_count)

    def _key(self, key: str, level: int) -> tuple[str, Naming]:
        return self._text(key, level), self._fields.naming(key)

    def _value(self, value: Any, level: int) -> Any:
        if isinstance(value, str):
            return self._text(value, level)
        if isinstance(value, int):
            is_card = self._cards and _SMALLEST_CARD <= value < 10**19 and patterns.is_card(b"%d" % value)
            return "[REDACTED:card]" if is_card else value
        if isinstance(value, list | tuple):
            return self._list(value, level)
        return self._map(value, level) if isinstance(value, Mapping) else value

    def _list(self, items: Sequence[Any], level: int) -> list[Any]:
        copy, before = [], None
        for item in items:
            named = (
                isinstance(before, str)
                and self._naming(before)
                and self._fields.introduces(before, item, alone=len(items) == 2)
            )
            copy.append(FIELD_MARK if named else self._value(item, level))
            before = item
        return copy

    def _map(self, values: Mapping[Any, Any], level: int, keep: Collection[str] = ()) -> dict[Any, Any]:
        copy = {}
        for key, value in values.items():
            if key in keep:
                copy[key] = value
                continue
            name, naming = key, Naming.NOTHING
            if isinstance(key, str):
                name, naming = (self._short_key if len(key) < 128 else self._key)(key, level)
                while name != key and (name in copy or name in values):
                    name = f"{name} {len(copy) + 1}"  # Two addresses as keys must stay two keys.
            named = hides(naming, key, value) or (key in ("value", "Value") and self._is_field(values, value))
            copy[name] = FIELD_MARK if named else self._value(value, level)
        return copy

    def _is_field(self, values: Mapping[Any, Any], value: Any) -> bool:
        names = (values.get(key) for key in _NAME_KEYS)
        return any(isinstance(name, str) and hides(self._naming(name), name, value) for name in names)

    def _text(self, text: str, level: int) -> str:
        data = original = text.encode(errors="surrogatepass")
        hinted = self._hinted(data)
        if not hinted:
            return text
        if level < _MAX_JSON_LEVELS and text.lstrip().startswith(("{", "[", '"')):
            try:
                parsed = json.loads(text, object_pairs_hook=_without_repeats)
                redacted = self._value(parsed, level + 1)
                return text if redacted == parsed else clean(json.dumps(redacted, ensure_ascii=False))
            except (ValueError, RecursionError):
                pass
        for index in hinted:
            if index < len(self._patterns):
                data = _replace(data, *self._patterns[index])
        return text if data == original else data.decode(errors="surrogatepass")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(parsed := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key would hide its first value")
    return parsed


def _replace(data: bytes, pattern: Pattern, regex: Any) -> bytes:
    mark = (f"[REDACTED:{pattern.kind}]" if pattern.kind else FIELD_MARK).encode()
    parts, kept, position = [], 0, 0
    while match := regex.search(data, position):
        start, end = max(map(match.span, range(1, regex.groups + 1)))
        if start < 0:
            position = match.end() - len(" --")  # It may end in the start of the next flag.
            continue
        if pattern.confirm and not pattern.confirm(data[start:end]):
            # The real one may begin within it. Searching a long one again and again would take too long.
            position = start + 1 if end - start <= _MAX_REREAD_BYTES else end
            continue
        if not pattern.kind and data[start - 1] not in b"\"'":
            if data[start:end] in (b"[", b"{"):
                end = _closing(data, start)
            elif call := _CALL.match(data[start:end]):
                end = max(end, _closing(data, start + call.end() - 1))
        if end > start:
            parts += [data[kept:start], mark]
            kept = end
        position = end
    return b"".join([*parts, data[kept:]])


def _closing(data: bytes, start: int) -> int:
    depth, opener = 0, data[start : start + 1]
    for match in _BRACKET.finditer(data, start):
        depth += (match[0] == opener) - (match[0] == _CLOSERS[opener])
        if depth == 0:
            return int(match.end())
    return len(data)
