"""The editors and converters. Each names the kinds of its parameters, which the compiler checks."""

import math
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple

from signaldb_core.columns import MAX_VALUE_BYTES
from signaldb_core.text import cut
from signaldb_ingest import attributes as known
from signaldb_ingest.ottl.paths import Path
from signaldb_ingest.ottl.patterns import Pattern, Template, substitute
from signaldb_ingest.ottl.runtime import Failure, Getter, Subject, type_name
from signaldb_ingest.records import Attributes


class Function(NamedTuple):
    parameters: str  # A kind that ends in `?` may be left out.
    run: Callable[..., Any]


def _set(subject: Subject, target: Path, value: Getter) -> None:
    if (new := value(subject)) is not None:
        target.put(subject, new)


def _replace(subject: Subject, target: Path, pattern: Pattern, parts: Template) -> None:
    old = target.get(subject)
    if isinstance(old, str) and (new := substitute(pattern, parts, old, subject.budget)) is not old:
        target.put(subject, new)


def _keep(attributes: Attributes, wanted: Callable[[str], object]) -> None:
    for key in [key for key in attributes if not wanted(key)]:
        del attributes[key]


def _delete_matching(subject: Subject, target: Path, pattern: Pattern) -> None:
    def differs(key: str) -> bool:
        subject.budget.step()
        return not pattern.search(key.encode())

    _keep(target.get(subject), differs)


def _truncate_all(subject: Subject, target: Path, length: int) -> None:
    attributes = target.get(subject)
    for key, value in attributes.items():
        if isinstance(value, str) and len(value) > length:
            attributes[key] = value[:length]


def _limit(subject: Subject, target: Path, count: int, first: frozenset[str] = frozenset()) -> None:
    attributes = target.get(subject)
    if len(attributes) > count:
        _keep(attributes, set(sorted(attributes, key=lambda key: key not in first)[:count]).__contains__)


def _replace_all(subject: Subject, target: Path, mode: str, pattern: Pattern, parts: Template) -> None:
    def replaced(old: Any) -> Any:
        subject.budget.step()
        if not isinstance(old, str):
            return old
        new = substitute(pattern, parts, old, subject.budget)
        subject.budget.replace(old, new)
        return new

    attributes = target.get(subject)
    pairs = [(replaced(k), v) if mode == "key" else (k, replaced(v)) for k, v in attributes.items()]
    attributes.clear()
    attributes.update(pairs)


EDITORS = {
    "set": Function("target value", _set),
    "replace_pattern": Function("target regex replacement", _replace),
    "replace_match": Function("target glob replacement", _replace),
    "delete_key": Function("map key", lambda subject, target, key: target.get(subject).pop(key, None)),
    "delete_matching_keys": Function("map regex", _delete_matching),
    "keep_keys": Function(
        "map keys", lambda subject, target, keys: _keep(target.get(subject), keys.__contains__)
    ),
    "truncate_all": Function("map count", _truncate_all),
    "limit": Function("map count keys?", _limit),
    "replace_all_patterns": Function("map mode regex replacement", _replace_all),
    "replace_all_matches": Function(
        "map glob replacement", lambda subject, target, *rest: _replace_all(subject, target, "value", *rest)
    ),
}


def _concat(items: Any, separator: str) -> str:
    if not isinstance(items, list):
        raise Failure(f"Concat takes a list, not {type_name(items)}")
    texts, size = [], 0
    for item in items:
        texts.append("" if item is None else known.text(item))
        if (size := size + len(texts[-1]) + len(separator)) > MAX_VALUE_BYTES + len(separator):
            break
    return cut(separator.join(texts))


def _double(value: Any) -> float:
    if (number := known.number(value)) is None:
        raise Failure(f"cannot read {type_name(value)} as a finite number")
    return number


def _int(value: Any) -> int:
    # A float would lose the last digits of a long id.
    exact = isinstance(value, str) and len(value) < 21 and value.removeprefix("-").isdecimal()
    number = int(value) if exact or isinstance(value, int) else math.trunc(_double(value))
    if not -(2**63) <= number < 2**63:
        raise Failure("the number does not fit 64 bits")
    return number


def _length(value: Any) -> int:
    if not isinstance(value, str | list | dict):
        raise Failure(f"Len takes text, a list or a map, not {type_name(value)}")
    return len(value)


def _substring(value: Any, start: int, length: int) -> str:
    if start + length > len(text := known.text(value)):
        raise Failure("Substring reaches past the end of the text; Truncate takes any length")
    return text[start : start + length]


# Given nil, a converter is not run: these two give false, and the others nil.
CONDITIONS = ("IsMatch", "IsString")
CONVERTERS = {
    "IsMatch": Function("value regex", lambda v, pattern: bool(pattern.search(known.text(v).encode()))),
    "IsString": Function("value", lambda value: isinstance(value, str)),
    "Concat": Function("value separator", _concat),
    "String": Function("value", known.text),
    "Int": Function("value", _int),
    "Double": Function("value", _double),
    "Len": Function("value", _length),
    "SHA256": Function("value", lambda value: sha256(known.text(value).encode()).hexdigest()),
    "Substring": Function("value count count", _substring),
    "ToLowerCase": Function("value", lambda value: cut(known.text(value).lower())),
    "ToUpperCase": Function("value", lambda value: cut(known.text(value).upper())),
    "Truncate": Function("value count", lambda value, length: known.text(value)[:length]),
}
