"""What text may hold and how long it may be, however it arrived."""

import re

from signaldb_core.limits import MAX_IDENTITY_BYTES, MAX_VALUE_BYTES

CUT_MARK = "… [cut at 1 MiB]"

# Backwards from a cut: a word in a script that has spaces, and the groups of digits before it.
_DIVIDED = re.compile(r"[!#-~\xc0-\u052f]*(?:[ \xa0\u2009\u2010-\u2013\u202f]\d{2,6}\b){0,4}")
# A longer word is data, which would all be lost.
_MAX_DIVIDED_CHARACTERS = 4096
_SHORTEST_KEY = 8
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def clean(text: str) -> str:
    """Swap NUL, which Postgres refuses, and lone surrogates, which are not UTF-8, for U+FFFD."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def fits(text: str, limit: int = MAX_IDENTITY_BYTES) -> bool:
    """Whether clean text takes at most `limit` bytes. An identity that does not is refused, never cut."""
    return len(text) * 4 <= limit or len(text.encode()) <= limit


def cut(text: str) -> str:
    """Shorten clean text to the limit on values, mark included. Text that fits is returned as it is.

    A word that the limit would divide goes whole: half of a secret would escape the patterns that remove it.
    """
    if fits(text, MAX_VALUE_BYTES):
        return text
    room = MAX_VALUE_BYTES - len(CUT_MARK.encode())
    # "ignore" drops the character that the cut went through.
    kept = text[:room].encode()[:room].decode(errors="ignore")
    return _without_last_word(kept, _MAX_DIVIDED_CHARACTERS) + CUT_MARK


def excerpt(text: str, characters: int) -> str:
    """At most this many characters of the start. As in `cut`, no word is divided."""
    return (
        text if len(text) <= characters else _without_last_word(text[: characters - 1], characters - 1) + "…"
    )


def without_key(words: str, key: str) -> str:
    """A very short key is a placeholder for a local server, and taking it out would garble any text."""
    return words.replace(key, "[REDACTED:secret]") if len(key) >= _SHORTEST_KEY else words


def _without_last_word(kept: str, longest: int) -> str:
    divided = _DIVIDED.match(kept[: -longest - 1 : -1])
    return kept[: len(kept) - divided.end()] if divided and divided.end() < longest else kept
