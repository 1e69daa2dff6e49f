"""What text may hold and how long it may be, however it arrived."""

import re

from signaldb_core.columns import MAX_IDENTITY_BYTES, MAX_VALUE_BYTES

CUT_MARK = "… [cut at 1 MiB]"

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
    """Shorten clean text to the limit on values, mark included. Text that fits is returned as it is."""
    if fits(text, MAX_VALUE_BYTES):
        return text
    room = MAX_VALUE_BYTES - len(CUT_MARK.encode())
    # "ignore" drops the character that the cut went through.
    return text[:room].encode()[:room].decode(errors="ignore") + CUT_MARK
