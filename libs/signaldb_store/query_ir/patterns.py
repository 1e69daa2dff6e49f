"""Rewrites a regular expression so that DuckDB (RE2) and Postgres read it alike, or refuses it."""

import re
import string
from typing import NamedTuple

import re2

MAX_PATTERN = 1000
_MAX_REPEAT = 255  # Postgres allows no more.
_SUPPORTED = (
    r"use literals, . [...] [^...] \d \w \s \D \W \S \b ^ $ (...) (?:...) | * + ? {m,n} and a leading (?i)"
)
_CLASSES = {"d": "0-9", "w": "0-9A-Za-z_", "s": "\t\n\f\r "}
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}
_TOKEN = re.compile(
    r"(?P<set>\[\^?+\]?+(?:\\.|[^\]\\])*+\])|(?P<repeat>(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??)"
    r"|(?P<open>\((?:\?:|(?!\?)))|\(\?.?|\\.|.",
    re.DOTALL,
)
_MEMBER = re.compile(r"(\\[dws]|\[:)|(\\.|.)(?:-(\\.|.))?", re.DOTALL)


class PortablePattern(NamedTuple):
    """One regular expression, as each engine must be given it."""

    duckdb: str
    postgresql: str


def portable(pattern: str) -> PortablePattern:
    """Both forms mean what the pattern means to RE2. Raises ValueError."""
    if len(pattern) > MAX_PATTERN:
        raise ValueError(f"a pattern has at most {MAX_PATTERN:,} characters")
    options = re2.Options()
    options.log_errors = False
    try:
        re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")[:100]
        raise ValueError(f"the pattern cannot be read ({cause}): {_SUPPORTED}") from None
    fold = pattern.startswith("(?i)")
    parts: list[str] = []
    for token in _TOKEN.finditer(pattern, 4 * fold):
        try:
            parts.append(_rewrite(token, parts[-1] if parts else "|", fold))
        except ValueError:
            raise ValueError(
                f"{token[0][:40]!r}, at character {token.start() + 1}, is not supported: {_SUPPORTED}"
                f", with repeats up to {_MAX_REPEAT}"
            ) from None
    return PortablePattern("".join(parts), "".join(r"\y" if part == r"\b" else part for part in parts))


def _rewrite(token: re.Match[str], before: str, fold: bool) -> str:
    text = token[0]
    if token["set"]:
        negated = text[1] == "^"
        members = (_member(each, fold) for each in _MEMBER.finditer(text[1 + negated : -1]))
        return f"[{'^' * negated}{''.join(members)}]"
    if token["repeat"]:
        counts = re.findall("[0-9]+", text)
        # RE2 reads {01} as four literals.
        odd = any(int(count) > _MAX_REPEAT or count != str(int(count)) for count in counts)
        if odd or before in ("^", "$", r"\b", "|", "(?:"):
            raise ValueError
        return text[0] + text[1:].removesuffix("?")  # Laziness never changes whether there is a match.
    if token["open"]:
        return "(?:"
    if text in ("^", "$", "|", ")", r"\b"):
        return text
    if text == ".":
        return "[^\n]"
    if text[0] == "\\" and text[1] in "dwsDWS":
        return f"[{'^' * text[1].isupper()}{_CLASSES[text[1].lower()]}]"
    forms = _cases(_character(text), fold)
    return _escaped(forms) if len(forms) == 1 else f"[{forms}]"


def _member(member: re.Match[str], fold: bool) -> str:
    named, first, last = member.groups()
    if named == "[:":
        raise ValueError
    if named:
        return _CLASSES[named[1]]
    low, high = _character(first), _character(last or first)
    if low == high:
        return "".join(map(_escaped, _cases(low, fold)))
    if low > high or (fold and ord(high) - ord(low) > 1000):
        raise ValueError
    inside = map(chr, range(ord(low), ord(high) + 1)) if fold else ()
    others = {form for each in inside for form in _cases(each, fold) if not low <= form <= high}
    return f"{_escaped(low)}-{_escaped(high)}{''.join(sorted(others))}"


def _character(text: str) -> str:
    if len(text) == 1:
        return text
    if text[0] == "\\" and (text[1] in _CONTROLS or text[1] in string.punctuation + " "):
        return _CONTROLS.get(text[1], text[1])
    raise ValueError


def _cases(character: str, fold: bool) -> str:
    """Case is folded here, because Postgres would do it by locale."""
    forms = {character, character.lower(), character.upper()} if fold else {character}
    return "".join(sorted(form for form in forms if len(form) == 1))


def _escaped(character: str) -> str:
    return f"\\{character}" if character in string.punctuation else character
