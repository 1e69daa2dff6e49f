"""Secrets that are known by the name before them: in an assignment, a pair or a command's flag."""

from collections.abc import Collection, Iterable
from enum import IntEnum
from typing import Any

import re2

from signaldb_core.redaction.patterns import COLOUR, ESCAPE, Pattern, compiled, literal

# The `password` kind covers fields whose names end so, such as `db_password` or `X-Api-Key`.
CREDENTIAL_FIELDS = (
    *("password", "passwd", "passphrase", "client_secret", "secret_key", "secret_access_key", "private_key"),
    *("api_key", "api_secret", "api_token", "access_token", "refresh_token", "auth_token", "session_token"),
    *("access_key", "account_key", "signing_key", "subscription_key", "authorization", "cookie"),
)
# These too, unless the value is a measurement, as in `time_to_first_token=0.4` or `leaks_secret: false`.
AMBIGUOUS_FIELDS = ("token", "secret")

# The product reads these, so `name` must not take `gen_ai.tool.name` with it.
_NAMED_IN_FULL = ("gen_ai.", "signaldb.")
_MAX_NAME_CHARACTERS = 256

_QUOTE = r"""\\*["']"""
_QUOTED = r"""[bu]?"((?:[^"\\]|\\.)*)|[bu]?'((?:[^'\\]|\\.)*)|\\+"((?:[^"\\]|\\+[^"\\])*)"""
_SPACE = r"(?:\s|\\+[nrt])*"
_COMMA = rf"{_QUOTE}{_SPACE},{_SPACE}"
_WORDS = r"[A-Za-z][a-z]*(?:[_.-]?[A-Z]?[a-z]+)*"
_IS_WORDS = re2.compile(_WORDS.encode())
_IS_NAME = re2.compile(rb"[\w.-]+")


def _measurement() -> str:
    """Matches an ambiguous name with a value that is a count, a time, a score or a truth value."""
    counted = "first|last|per|max|min|num|total|input|output|prompt|completion"
    sign = rf"(?:{_QUOTE}|\*\*)?[ \t]*(?:[:=,]\**|[ \t])[ \t]*(?:{_QUOTE})?[$-]?"
    names_and_values = (
        rf"(?:{counted})[ _-]?token{sign}\d{{1,12}}",
        rf"token{sign}\d{{1,5}}",
        rf"(?:token|secret){sign}(?:\d{{1,2}}|\d{{0,12}}\.\d+|\d(?:\.\d+)?e-?\d\d?|true|false|null|none)",
    )
    return rf"""(?i:{"|".join(names_and_values)})(?:ms|s|%)?(?:[\s,;)}}\]"'\\&]|\.\s|\.?$)"""


_MEASUREMENT = _measurement()
_IS_MEASUREMENT = re2.compile(f"{_MEASUREMENT}$".encode())


class Naming(IntEnum):
    """What a key says about its value."""

    NOTHING = 0
    AMBIGUOUS = 1
    SECRET = 2


class Fields:
    """The names whose values are secret: those of credentials, if wanted, and the user's own."""

    def __init__(self, *, credentials: bool, named: Collection[str]) -> None:
        self.patterns: list[Pattern] = []
        self._named = {name.lower() for name in named}
        keys, paired = [], []
        if credentials:
            clear, ambiguous = _spellings(CREDENTIAL_FIELDS), _spellings(AMBIGUOUS_FIELDS)
            # A header's or a variable's name. Any other that only ends so may be a tool: `reset_password`.
            variables = "|".join(name.upper() for name in (*CREDENTIAL_FIELDS, *AMBIGUOUS_FIELDS))
            paired.append(rf"(?i:x-[\w-]*|proxy-|set-)?(?:{clear}|{ambiguous})|[A-Z0-9_]*(?:{variables})")
            any_name = rf"[\w.-]*(?:{clear}|{ambiguous})"
            # Narrow, as nearly every model call has `input_tokens`.
            hint = rf"""{ambiguous}[_-]?[ \t]*[\\"':=>*\x1b]|[_.-]{ambiguous}[ \t]"""
            self.patterns += [
                Pattern("", _assignment(clear), clear),
                Pattern("", f"{_MEASUREMENT}|{_assignment(ambiguous)}", hint),
                Pattern("", _lists(paired[-1], any_name, unless=_MEASUREMENT), f"{clear}|{hint}"),
            ]
            keys.append(f"{clear}[_-]?$")
        if named:
            names = _spellings(named)
            hint = names if all(name.isascii() for name in named) else rf"{names}|\\u"
            paired.append(names)
            self.patterns += [
                Pattern("", _assignment(rf"(?:^|{ESCAPE}|[^A-Za-z0-9_-])-{{0,2}}{names}"), hint),
                Pattern("", _lists(names, names), hint),
            ]
            keys.append(rf"(?:^|\.)[_-]*{names}[_-]*$")
        self._keys = compiled("|".join(keys)) if keys else None
        self._paired = compiled("|".join(paired)) if paired else None
        self._ambiguous = compiled(f"{_spellings(AMBIGUOUS_FIELDS)}[_-]?$") if credentials else None

    def naming(self, key: str) -> Naming:
        if key.startswith(_NAMED_IN_FULL) and key.lower() in self._named:
            return Naming.SECRET
        if key.startswith(_NAMED_IN_FULL) and key.endswith((".name", ".type", ".id", ".model", ".value")):
            return Naming.NOTHING
        data = key.encode(errors="replace")
        if self._keys and self._keys.search(data):
            return Naming.SECRET
        return Naming.AMBIGUOUS if self._ambiguous and self._ambiguous.search(data) else Naming.NOTHING

    def introduces(self, name: str, value: Any, *, alone: bool) -> bool:
        """Whether a list's item names the next one as a secret. `alone` says that the list is just these."""
        if len(name) > _MAX_NAME_CHARACTERS or not hides(self.naming(name), name, value):
            return False
        data = name.encode(errors="replace")
        if alone and self._paired and self._paired.fullmatch(data):
            return True
        if not isinstance(value, str | int) or not _IS_NAME.fullmatch(data):
            return False
        if name.startswith("-"):
            return not str(value).startswith("--")
        return not _IS_WORDS.fullmatch(str(value).encode(errors="replace"))


def hides(naming: Naming, key: str, value: Any) -> bool:
    """Whether the whole value under a key goes."""
    if naming is Naming.NOTHING or value in (None, ""):
        return False
    if naming is Naming.SECRET:
        return True
    parts = value.values() if isinstance(value, dict) else [value]  # Such as counts of input and output.
    return not all(
        isinstance(part, str | int | float)
        and _IS_MEASUREMENT.search(f"{key[-20:]}={part}"[:64].encode(errors="replace"))
        for part in parts
    )


def _spellings(names: Iterable[str]) -> str:
    """Matches any of the names, in any case, with a space, `_` and `-` alike or left out."""
    spellings = ("[ _-]?".join(literal(c) for c in name if c not in " _-") for name in names)
    return f"(?i:{'|'.join(spellings)})"


def _assignment(names: str) -> str:
    """Matches `name=value`, `name: value`, `"name": "value"` and `<name>value`. One group is the value.

    Of a list or an object it takes only the opening bracket, as no pattern can find the closing one.
    """
    # Quotes inside a value, as in `O'Neil` or a cookie's `a="b"`, do not end it.
    letters = r"""(?:[A-Za-z]'[A-Za-z]|="\w[^"\n]*"|[^\s"'\\,&}])+"""
    word = rf"{letters}(?:,{letters})*"
    digits = rf"[+(]?\d[\d()-]*(?: [\d(][\d()-]*)+(?:{word})?"
    gap = rf"(?:[ \t]|{COLOUR})*"
    colon, equals = r":(?:\*\*)?", "(?:=>|:?=)"
    values = (
        rf"(?:{equals}|{colon})(?:\s|\\+[nrt]|{COLOUR})*(?:([\[{{])|{_QUOTED})",
        rf"{equals}{gap}({digits}|{word})",
        rf"{colon}{gap}({word}(?: {word})*)",
    )
    element = r""">([^<\s@.,:;)"'`\\][^<\n]*)"""
    return rf"{names}(?:{element}|(?:{_QUOTE}|\*\*)?{gap}(?:{'|'.join(values)}))"


def _lists(paired: str, names: str, unless: str | None = None) -> str:
    """Matches in text what `Fields.introduces` finds in lists, and `--name value` in a command."""
    item = rf"[bu]?{_QUOTE}"
    flag = rf"""(?:^|{ESCAPE}|[\s"'`]|[\[(,]{_SPACE}{item})--?"""
    argument = r"""(?:[^\s"'\\`]|\\[^nrt"'\s]|['"][A-Za-z0-9])+"""
    gap = r"(?:[ \t]|\\+\r?\n)+"
    forms = (
        *([rf"""(?:{flag}|[\[(,]{_SPACE}{item})[\w.-]*?{unless}"""] if unless else []),
        rf"{flag}{names}(?:{gap}|{_COMMA}{item})--",  # The flag has no value.
        rf"{flag}{names}(?:{_COMMA}(?:{_QUOTED})|{gap}(?:{_QUOTED}|({argument})))",
        rf"[\[(]{_SPACE}{item}(?:{paired}){_COMMA}(?:{_QUOTED})",
        rf"[\[(,]{_SPACE}{item}{names}{_COMMA}{item}{_WORDS}{_QUOTE}",
        rf"[\[(,]{_SPACE}{item}{names}{_COMMA}(?:{_QUOTED})",
        rf"(?i:name|key)(?:{_QUOTE})?[:=] ?{item}{names}{_COMMA}(?:{item})?(?i:value)(?:{_QUOTE})?[:=] ?"
        rf"(?:{_QUOTED})",
    )
    return "|".join(forms)
