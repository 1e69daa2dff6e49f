"""Replaces secrets in text and in nested values with a mark, such as `[REDACTED:email]`."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import re2

from signaldb_core import secret_patterns as patterns
from signaldb_core.secret_patterns import KINDS, Kind, Pattern
from signaldb_core.text import clean

FIELD_MARK = "[REDACTED]"
# JSON within JSON is opened this many times. Below that it is searched as plain text.
_MAX_JSON_LEVELS = 6
# The product reads these, so `name` must not take `gen_ai.tool.name` with it.
_NAMED_IN_FULL = ("gen_ai.", "signaldb.")
_BRACKET = re2.compile(rb"""[\[\]{}()]|"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|\\.""")
_CLOSERS = {b"[": b"]", b"{": b"}", b"(": b")"}
# How Python prints a tuple or an object: `('a', 'b')`, `Address(street='a')`.
_CALL = re2.compile(rb"[\w.]*\(")
# Room for hundreds of long field names. RE2 takes only what it needs.
_MAX_PATTERN_BYTES = 32 << 20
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
        found = [pattern for pattern in patterns.PATTERNS if pattern.kind in kinds]
        if exact := "|".join(map(patterns.literal, sorted(filter(None, secrets), key=len, reverse=True))):
            found.insert(0, Pattern("secret", f"({exact})", rf"{exact}|\\"))
        keys = []
        if "password" in kinds:
            names = patterns.field_names(patterns.CREDENTIAL_FIELDS)
            found.append(Pattern("", patterns.assignment(names), names))
            keys.append(f"{names}[_-]?$")
        if fields:
            names = patterns.field_names(fields)
            hint = names if all(name.isascii() for name in fields) else rf"{names}|\\u"
            found.append(Pattern("", patterns.assignment(patterns.whole_word(names)), hint))
            keys.append(rf"(?:^|\.)[_-]*{names}[_-]*$")
        options = re2.Options()
        options.max_mem, options.log_errors = _MAX_PATTERN_BYTES, False
        self._fields = {name.lower() for name in fields}
        self._keys = re2.compile("|".join(keys).encode(), options) if keys else None
        self._patterns = [(pattern, re2.compile(pattern.regex.encode(), options)) for pattern in found]
        hints = [*(pattern.hint for pattern in found), patterns.ESCAPED_HINT]
        self._hints = re2.Set.SearchSet(options)
        self._hint_count = len(hints)
        for hint in (*hints, r"\A"):
            self._hints.Add(hint.encode())
        self._hints.Compile()
        self._short_key = lru_cache(4096)(self._key)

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
        """Whether the whole value under this key goes."""
        if key.startswith(_NAMED_IN_FULL) and key.lower() in self._fields:
            return True
        if key.startswith(_NAMED_IN_FULL) and key.endswith((".name", ".type", ".id", ".model", ".value")):
            return False
        return self._keys is not None and self._keys.search(key.encode(errors="replace")) is not None

    def _hinted(self, data: bytes) -> Sequence[int]:
        # The last pattern always matches, so no match means that RE2 ran out of memory.
        found = self._hints.Match(data)
        return sorted(found)[:-1] if found else range(self._hint_count)

    def _key(self, key: str, level: int) -> tuple[str, bool]:
        return self._text(key, level), self.names(key)

    def _value(self, value: Any, level: int) -> Any:
        if isinstance(value, str):
            return self._text(value, level)
        if isinstance(value, int):
            is_card = self._cards and _SMALLEST_CARD <= value < 10**19 and patterns.is_card(b"%d" % value)
            return "[REDACTED:card]" if is_card else value
        if isinstance(value, list | tuple):
            return [self._value(item, level) for item in value]
        return self._map(value, level) if isinstance(value, Mapping) else value

    def _map(self, values: Mapping[Any, Any], level: int, keep: Collection[str] = ()) -> dict[Any, Any]:
        copy = {}
        for key, value in values.items():
            if key in keep:
                copy[key] = value
                continue
            name, named = key, False
            if isinstance(key, str):
                name, named = (self._short_key if len(key) < 128 else self._key)(key, level)
                while name != key and (name in copy or name in values):
                    name = f"{name} {len(copy) + 1}"  # Two addresses as keys must stay two keys.
            copy[name] = FIELD_MARK if named and value not in (None, "") else self._value(value, level)
        return copy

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
        start, end = match.span(1) if pattern.kind else max(map(match.span, range(1, regex.groups + 1)))
        if pattern.confirm and not pattern.confirm(data[start:end]):
            position = start + 1  # The real one may begin within it.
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
