"""Globs as the Collector reads them: `*`, `?`, `[a-z]`, `[!abc]` and `{one,other}`."""

import re

from signaldb_core.redaction.patterns import literal

_WILDCARDS = {"*": ".*", "?": "."}
_CHARACTER = re.compile(r"(?s)\\.|.")
# Brackets hold one range, or else a list in which `-` is itself.
_PART = re.compile(r"(?s)\[(!?+)(?:(.)-(.)|(?!.-)((?:\\.|[^\\\]])+))\]|\\.|.")


class BadGlob(Exception):
    """The Collector would refuse it, or has no sure meaning for it."""


def as_regex(glob: str) -> str:
    """Raises `BadGlob`."""
    parts, depth = [], 0
    for found in _PART.finditer(glob):
        part, (negated, low, high, listed) = found[0], found.groups()
        if low and low > high:
            raise BadGlob(f"the range {part} runs backwards")
        if low or listed:
            members = (
                f"{literal(low)}-{literal(high)}" if low else literal(re.sub(r"(?s)\\(.)", r"\1", listed))
            )
            parts.append(f"[{'^' * bool(negated)}{members}]")
        elif part == "[":
            raise BadGlob("brackets hold one range, as in [a-z], or a list, as in [abc]; for more, use {…,…}")
        elif part == "\\":
            raise BadGlob("it ends in a backslash")
        elif part == "{" or (depth and part in ",}"):
            depth += (part == "{") - (part == "}")
            parts.append({"{": "(?:", ",": "|", "}": ")"}[part])
        else:
            parts.append(_plain(part))
    if depth:
        raise BadGlob("a `{` is never closed")
    return "".join(parts)


def as_plain_regex(glob: str) -> str:
    """With brackets and braces as text, which is what one who writes `[internal]*` means."""
    return "".join(map(_plain, _CHARACTER.findall(glob)))


def _plain(part: str) -> str:
    return _WILDCARDS.get(part) or literal(part[-1])
