"""What secrets look like. Patterns are RE2, so the time taken grows only with the text's length."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, get_args

Kind = Literal["api_key", "token", "password", "email", "card", "ssn"]
KINDS: tuple[Kind, ...] = get_args(Kind)

# The `password` kind covers fields whose names end so, such as `db_password` or `X-Api-Key`.
CREDENTIAL_FIELDS = (
    *("password", "passwd", "passphrase", "client_secret", "secret_key", "secret_access_key", "private_key"),
    *("api_key", "api_secret", "api_token", "access_token", "refresh_token", "auth_token", "session_token"),
    *("authorization", "cookie"),
)

_COLOUR = r"(?:\x1b|\\+(?:u001[bB]|x1[bB]))\[[0-9;]{0,20}m"
# Logged text is often still escaped or coloured, and the `n` of `\n` must not pass for part of a word.
_ESCAPE = rf"(?:{_COLOUR}|\\[nrt]|\\u[0-9a-fA-F]{{4}})"
_START = rf"(?:{_ESCAPE}|%[0-9A-Fa-f]{{2}}|\b|_)"
# Not the digits after a decimal point.
_NUMBER_START = rf"(?:^|{_ESCAPE}|%[0-9A-Fa-f]{{2}}|[^0-9A-Za-z.]|(?:^|[^0-9])\.)"
_NUMBER_END = r"(?:\b|_)"
# Letters of scripts that put spaces between words: in others, an address would swallow its sentence.
_LETTER = r"A-Za-z\x{C0}-\x{24F}\x{370}-\x{52F}"
_GAP = r"[ \x{A0}\x{2009}\x{2010}-\x{2013}\x{202F}-]"
_URL_SAFE = "[A-Za-z0-9_-]"

_API_KEYS = "|".join(
    (
        rf"(?:sk-|xai-|pplx-|nvapi-|glpat-|gsk_|lsv2_|github_pat_|whsec_){_URL_SAFE}{{16,}}",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{10,}",
        r"(?:gh[pousr]|hf|npm|r8)_[A-Za-z0-9]{30,}",
        r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        rf"(?:AIza|ya29\.|pypi-AgE){_URL_SAFE}{{30,}}",
        r"(?:xox[abeprs]|xapp)-[A-Za-z0-9-]{10,}",
        rf"SG\.{_URL_SAFE}{{16,}}\.{_URL_SAFE}{{16,}}",
    )
)
_PRIVATE_KEY = "-----BEGIN [A-Z ]*PRIVATE KEY"
_JWT = rf"eyJ{_URL_SAFE}{{8,}}\.{_URL_SAFE}{{2,}}\.{_URL_SAFE}*(?:\.{_URL_SAFE}{{8,}})*"
_CARD = rf"[2-6]\d{{3}}(?:\d{{9,15}}|(?:{_GAP}\d{{4}}){{3}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}})"
_SSN = r"\d{3}-\d{2}-\d{4}|\d{3} \d{2} \d{4}"


class Pattern(NamedTuple):
    kind: str
    regex: str  # Its one group is the secret.
    hint: str  # Matches wherever `regex` does, even once the text has been escaped as JSON.
    confirm: Callable[[bytes], bool] | None = None


def is_card(text: bytes) -> bool:
    """A length that the issuer uses, and the Luhn check digit."""
    digits = [byte - 48 for byte in text if 48 <= byte <= 57]
    lengths = {2: (16,), 3: (14, 15, 16), 4: (13, 16, 19), 5: (16,), 6: (16, 19)}.get(digits[0], ())
    doubled = sum(digit * 2 - 9 * (digit > 4) for digit in digits[-2::-2])
    return len(digits) in lengths and (sum(digits[::-2]) + doubled) % 10 == 0


def _is_token(text: bytes) -> bool:
    """Tells a token from the next word of "the bearer responsible"."""
    word = text.rstrip(b".:")
    return len(word) >= 20 or not (word.replace(b"-", b"").isalpha() and word[1:].islower())


PATTERNS = (
    Pattern("api_key", rf"(?s)({_PRIVATE_KEY}.*?(?:-----END [A-Z ]*-----|$))", _PRIVATE_KEY),
    Pattern("token", rf"({_JWT})", "eyJ"),
    Pattern("api_key", rf"{_START}({_API_KEYS})", _API_KEYS),
    Pattern("token", r"(?i:bearer)(?:[ \t]+|%20)([A-Za-z0-9._~+/|:%-]{8,}=*)", "(?i:bearer)", _is_token),
    Pattern("password", r"://[^\s:/\"\[]*:([^\s/\"]+)@", r":[^\s/\"]+@"),
    Pattern(
        "email",
        rf"{_ESCAPE}?([{_LETTER}0-9_][{_LETTER}0-9._%+-]*(?:'[{_LETTER}][{_LETTER}0-9._+-]*)?"
        rf"(?:@|%40)(?:[{_LETTER}0-9-]+\.)+[{_LETTER}]{{2,}})",
        "@|%40",
    ),
    Pattern(
        "card", rf"{_NUMBER_START}({_CARD}){_NUMBER_END}", rf"(?:^|\D|{_ESCAPE}|%..)(?:{_CARD})", is_card
    ),
    Pattern("ssn", rf"{_NUMBER_START}({_SSN}){_NUMBER_END}", _SSN),
)

# JSON may spell any character as an escape, which hides it from the hints.
ESCAPED_HINT = r"\\u00(?:[2-7]|[aA]0)|\\u20(?:09|1[0-3]|2[fF])|\\/"


def literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):X}}}" for c in text)


def field_names(names: Iterable[str]) -> str:
    """Matches any of the names, in any case, with a space, `_` and `-` alike or left out."""
    spellings = ("[ _-]?".join(literal(c) for c in name if c not in " _-") for name in names)
    return f"(?i:{'|'.join(spellings)})"


def assignment(names: str) -> str:
    """Matches `name=value`, `name: value`, `"name": "value"` and `<name>value`. One group is the value.

    Of a list or an object it takes only the opening bracket, as no pattern can find the closing one.
    """
    # Quotes inside a value, as in `O'Neil` or a cookie's `a="b"`, do not end it.
    letters = r"""(?:[A-Za-z]'[A-Za-z]|="\w[^"\n]*"|[^\s"'\\,&}])+"""
    word = rf"{letters}(?:,{letters})*"
    digits = rf"[+(]?\d[\d()-]*(?: [\d(][\d()-]*)+(?:{word})?"
    quoted = r"""([\[{])|[bu]?"((?:[^"\\]|\\.)*)|[bu]?'((?:[^'\\]|\\.)*)|\\+"((?:[^"\\]|\\+[^"\\])*)"""
    gap = rf"(?:[ \t]|{_COLOUR})*"
    colon, equals = r":(?:\*\*)?", "(?:=>|:?=)"
    values = (
        rf"(?:{equals}|{colon})(?:\s|\\+[nrt]|{_COLOUR})*(?:{quoted})",
        rf"{equals}{gap}({digits}|{word})",
        rf"{colon}{gap}({word}(?: {word})*)",
    )
    element = r""">([^<\s@.,:;)"'`\\][^<\n]*)"""
    return rf"{names}(?:{element}|(?:\\*[\"']|\*\*)?{gap}(?:{'|'.join(values)}))"


def whole_word(names: str) -> str:
    return rf"(?:^|{_ESCAPE}|[^A-Za-z0-9_-]){names}"
