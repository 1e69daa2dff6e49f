"""Finds keys inside base64, which is also how OTLP's bytes are stored."""

import base64
from collections.abc import Sequence

from signaldb_core.redaction.patterns import Pattern, compiled

_CHARACTER = "[A-Za-z0-9+/_-]"
_BREAK = r"(?:\r?\n|(?:\\+[rn])+)"
# Mail, PEM and the `base64` command break their lines after 60 to 76 characters.
_RUN = rf"(?:\\+[nrt])?((?:{_CHARACTER}{{60,}}{_BREAK})+{_CHARACTER}+=*|{_CHARACTER}{{10,}}=*)"
_STANDARD = bytes.maketrans(b"-_", b"+/")


def within_base64(patterns: Sequence[Pattern]) -> list[Pattern]:
    """For each kind, a pattern that takes a whole run of base64 if such a secret is encoded in it."""
    kinds = dict.fromkeys(pattern.kind for pattern in patterns if pattern.prefixes)
    return [_encoded([each for each in patterns if each.prefixes and each.kind == kind]) for kind in kinds]


def _encoded(patterns: Sequence[Pattern]) -> Pattern:
    prefixes = {prefix for pattern in patterns for prefix in pattern.prefixes}
    hint = "|".join(sorted(_trace(prefix, shift) for prefix in prefixes for shift in range(3)))
    traces = compiled(hint)
    regexes = [(compiled(pattern.regex), pattern.confirm) for pattern in patterns]

    def holds_secret(run: bytes) -> bool:
        if not traces.search(run):
            return False
        text = run.replace(b"\\n", b"").replace(b"\\r", b"").translate(_STANDARD, b"\r\n\\=")
        # A path or a name may be joined to its front, so any of four characters can be the first.
        for part in (text[skipped:] for skipped in range(4)):
            decoded = base64.b64decode(part[: len(part) - (len(part) % 4 == 1)] + b"==")
            for regex, confirm in regexes:
                if (found := regex.search(decoded)) and (confirm is None or confirm(found[1])):
                    return True
        return False

    return Pattern(patterns[0].kind, _RUN, hint, holds_secret)


def _trace(prefix: str, shift: int) -> str:
    """Matches the characters that a prefix alone decides, when it starts `shift` bytes into a group."""
    data = bytes(shift) + prefix.encode(errors="surrogatepass")
    decided = base64.b64encode(data).decode()[(shift * 8 + 5) // 6 : len(data) * 8 // 6]
    return f"{_BREAK}?".join({"+": "[+-]", "/": "[/_]"}.get(each, each) for each in decided)
