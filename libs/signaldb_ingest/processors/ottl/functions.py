"""The editors and converters. Each names the kinds of its parameters, which the compiler checks."""

import math
import re
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from signaldb_core.limits import MAX_VALUE_BYTES
from signaldb_core.records import attributes as known
from signaldb_core.text import cut, fits
from signaldb_ingest.otlp.records import Attributes
from signaldb_ingest.processors.ottl.paths import Path
from signaldb_ingest.processors.ottl.patterns import Pattern, Template, substitute
from signaldb_ingest.processors.ottl.runtime import Getter, Missing, StatementFailure, Subject, type_name
from signaldb_ingest.processors.ottl.values import as_text, lower, upper

_WHOLE_NUMBER = re.compile("[+-]?[0-9]{1,64}")


class OttlFunction(NamedTuple):
    """An editor or a converter."""

    parameters: str  # A kind that ends in `?` may be left out.
    run: Callable[..., Any]


def _set(subject: Subject, target: Path, value: Getter) -> None:
    try:
        new = value(subject)
    except Missing:
        if target.get(subject) in (None, ""):
            return  # A record without the value, as most are.
        raise
    if new is not None:
        target.put(subject, new)


def _replaced(subject: Subject, old: Any, pattern: Pattern, parts: Template) -> Any:
    """Text within lists and maps too, which the Collector passes over: a body often is one."""
    subject.budget.step()
    if isinstance(old, list):
        return [_replaced(subject, item, pattern, parts) for item in old]
    if isinstance(old, dict):
        return {key: _replaced(subject, item, pattern, parts) for key, item in old.items()}
    if not isinstance(old, str):
        return old
    new = substitute(pattern, parts, old, subject.budget)
    subject.budget.replace(old, new)
    return new


def _replace(subject: Subject, target: Path, pattern: Pattern, parts: Template) -> None:
    old = target.get(subject)
    if (new := _replaced(subject, old, pattern, parts)) is not old:
        subject.budget.replace(new, old)  # Or `put` would count its growth again.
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
        if isinstance(value, str) and not fits(value, length):
            attributes[key] = value.encode()[:length].decode(errors="ignore")


def _limit(subject: Subject, target: Path, count: int, first: frozenset[str] = frozenset()) -> None:
    attributes = target.get(subject)
    if len(attributes) > count:
        _keep(attributes, set(sorted(attributes, key=lambda key: key not in first)[:count]).__contains__)


def _replace_all(subject: Subject, target: Path, mode: str, pattern: Pattern, parts: Template) -> None:
    replaced = partial(_replaced, subject, pattern=pattern, parts=parts)
    attributes = target.get(subject)
    pairs = [(replaced(k), v) if mode == "key" else (k, replaced(v)) for k, v in attributes.items()]
    attributes.clear()
    attributes.update(pairs)


EDITORS = {
    "set": OttlFunction("target value", _set),
    "replace_pattern": OttlFunction("target regex replacement", _replace),
    "replace_match": OttlFunction("target glob text", _replace),
    "delete_key": OttlFunction("map key", lambda subject, target, key: target.get(subject).pop(key, None)),
    "delete_matching_keys": OttlFunction("map regex", _delete_matching),
    "keep_keys": OttlFunction(
        "map keys", lambda subject, target, keys: _keep(target.get(subject), keys.__contains__)
    ),
    "truncate_all": OttlFunction("map count", _truncate_all),
    "limit": OttlFunction("map count keys?", _limit),
    "replace_all_patterns": OttlFunction("map mode regex replacement", _replace_all),
    "replace_all_matches": OttlFunction(
        "map glob text", lambda subject, target, *rest: _replace_all(subject, target, "value", *rest)
    ),
}


def _concat(items: Any, separator: str) -> str:
    if not isinstance(items, list):
        raise StatementFailure(f"Concat takes a list, not {type_name(items)}")
    texts, size = [], 0
    for item in items:
        texts.append("<nil>" if item is None else as_text(item))
        if (size := size + len(texts[-1]) + len(separator)) > MAX_VALUE_BYTES + len(separator):
            break
    return cut(separator.join(texts))


def _double(value: Any) -> float:
    if (number := known.number(value)) is None:
        raise StatementFailure(f"cannot read {type_name(value)} as a finite number")
    return number


def _int(value: Any) -> int:
    if isinstance(value, str) and not _WHOLE_NUMBER.fullmatch(value):
        raise StatementFailure("cannot read text as a whole number; for one like 2.5, write Int(Double(…))")
    number = int(value) if isinstance(value, str | int) else math.trunc(_double(value))
    if not -(2**63) <= number < 2**63:
        raise StatementFailure("the number does not fit 64 bits")
    return number


def _length(value: Any) -> int:
    if not isinstance(value, str | list | dict):
        raise StatementFailure(f"Len takes text, a list or a map, not {type_name(value)}")
    return len(value.encode() if isinstance(value, str) else value)


def _substring(value: Any, start: int, length: int) -> str:
    if start + length > len(data := as_text(value).encode()):
        raise StatementFailure("Substring reaches past the end of the text; Truncate takes any length")
    return data[start : start + length].decode(errors="ignore")


CONDITIONS = ("IsMatch", "IsString")
# Given nil, a converter is not run. These give the value here, and the others have none to give.
FOR_NIL = dict.fromkeys(CONDITIONS, False) | dict.fromkeys(("String", "Int", "Double"))
CONVERTERS = {
    "IsMatch": OttlFunction("value regex", lambda v, pattern: bool(pattern.search(as_text(v).encode()))),
    "IsString": OttlFunction("value", lambda value: isinstance(value, str)),
    "Concat": OttlFunction("value separator", _concat),
    "String": OttlFunction("value", as_text),
    "Int": OttlFunction("value", _int),
    "Double": OttlFunction("value", _double),
    "Len": OttlFunction("value", _length),
    "SHA256": OttlFunction("value", lambda value: sha256(as_text(value).encode()).hexdigest()),
    "Substring": OttlFunction("value count count", _substring),
    "ToLowerCase": OttlFunction("value", lambda value: cut(lower(as_text(value)))),
    "ToUpperCase": OttlFunction("value", lambda value: cut(upper(as_text(value)))),
    "Truncate": OttlFunction("value count", lambda value, length: as_text(value)[:length]),
}
