"""What secrets look like. Patterns are RE2, so the time taken grows only with the text's length."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, get_args

import re2

Kind = Literal["api_key", "token", "password", "email", "card", "ssn"]
KINDS: tuple[Kind, ...] = get_args(Kind)

COLOUR = r"(?:\x1b|\\+(?:u001[bB]|x1[bB]))\[[0-9;]{0,20}m"
# Logged text is often still escaped or coloured, and the `n` of `\n` must not pass for part of a word.
ESCAPE = rf"(?:{COLOUR}|\\[nrt]|\\u[0-9a-fA-F]{{4}})"
_START = rf"(?:{ESCAPE}|%[0-9A-Fa-f]{{2}}|\b|_)"
# Not the digits after a decimal point.
_NUMBER_START = rf"(?:^|{ESCAPE}|%[0-9A-Fa-f]{{2}}|[^0-9A-Za-z.]|(?:^|[^0-9])\.)"
_NUMBER_END = r"(?:\b|_)"
# Letters of scripts that put spaces between words: in others, an address would swallow its sentence.
_LETTER = r"A-Za-z\x{C0}-\x{24F}\x{370}-\x{52F}"
_GAP = r"[ \x{A0}\x{2009}\x{2010}-\x{2013}\x{202F}-]"
_URL_SAFE = "[A-Za-z0-9_-]"
# A shorter start of an exact secret could be any word.
_SHORTEST_PART = 6

# Each kind of key: its prefixes, the characters that follow, and the rest of a whole one's pattern.
_KEY_SHAPES = (
    ("sk- xai- pplx- nvapi- glpat- gsk_ lsv2_ github_pat_ whsec_", _URL_SAFE, "{16,}"),
    ("sk_live_ sk_test_ rk_live_ rk_test_", "[A-Za-z0-9]", "{10,}"),
    ("ghp_ gho_ ghu_ ghs_ ghr_ hf_ npm_ r8_", "[A-Za-z0-9]", "{30,}"),
    ("AKIA ASIA", "[A-Z0-9]", r"{16}\b"),
    ("AIza ya29. pypi-AgE", _URL_SAFE, "{30,}"),
    ("xoxa- xoxb- xoxe- xoxp- xoxr- xoxs- xapp-", "[A-Za-z0-9-]", "{10,}"),
    ("SG.", rf"(?:{_URL_SAFE}{{16,}}\.)?{_URL_SAFE}", rf"{{16,}}\.{_URL_SAFE}{{16,}}"),
)
_KEY_PREFIXES = tuple(prefix for prefixes, _, _ in _KEY_SHAPES for prefix in prefixes.split())


def literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):X}}}" for c in text)


def options() -> Any:
    chosen = re2.Options()
    # Room for hundreds of long field names. RE2 takes only what it needs.
    chosen.max_mem, chosen.log_errors = 32 << 20, False
    return chosen


def compiled(regex: str) -> Any:
    return re2.compile(regex.encode(), options())


def _keys(length: str | None = None) -> str:
    """Matches a whole key, or a prefix with so many characters after it."""
    return "|".join(
        f"(?:{'|'.join(map(literal, prefixes.split()))}){characters}{length or rest}"
        for prefixes, characters, rest in _KEY_SHAPES
    )


_API_KEYS = _keys()
_PRIVATE_KEY = "-----BEGIN [A-Z ]*PRIVATE KEY"
_JWT = rf"eyJ{_URL_SAFE}{{8,}}\.{_URL_SAFE}{{2,}}\.{_URL_SAFE}*(?:\.{_URL_SAFE}{{8,}})*"
_CARD = rf"[2-6]\d{{3}}(?:\d{{9,15}}|(?:{_GAP}\d{{4}}){{3}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}})"
_SSN = r"\d{3}-\d{2}-\d{4}|\d{3} \d{2} \d{4}"


# What follows text that was shortened.
_CUT = r"(?:…|\.\.\.|\\+u2026)"
# For hints: that, or where a text ends once it is within JSON or a list of lines.
_CUT_OR_END = rf'(?:{_CUT}|[\\"\n]|$)'


class Pattern(NamedTuple):
    """One way to find a secret."""

    kind: str  # Empty for a named field's value.
    regex: str  # The last group that takes part is the secret. A match with none is passed over.
    hint: str  # Matches wherever `regex` does, even once the text has been escaped as JSON.
    confirm: Callable[[bytes], bool] | None = None
    prefixes: tuple[str, ...] = ()  # How such a secret begins, if it is also looked for in base64.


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


def _is_random(key: bytes) -> bool:
    """Tells the start of a key from a word that begins like one, such as `sk-learn` or `hf_model`."""
    rest = next(key[len(prefix) :] for prefix in _KEY_PREFIXES if key.startswith(prefix.encode()))
    return not (rest.translate(None, b"_-").isalpha() and rest[1:].islower())


_CUT_CARD = rf"[2-6]\d{{3}}(?:\d{{3,15}}|(?:{_GAP}\d{{3,6}}){{1,3}}(?:{_GAP}\d{{0,2}})?)"
_CUT_SSN = r"\d{3}[ -]\d{2}[ -]\d{1,3}"
_MAILBOX = rf"[{_LETTER}0-9_][{_LETTER}0-9._%+-]*(?:'[{_LETTER}][{_LETTER}0-9._+-]*)?(?:@|%40)"

PATTERNS = (
    Pattern(
        "api_key",
        rf"(?s)({_PRIVATE_KEY}.*?(?:-----END [A-Z ]*-----|$))",
        _PRIVATE_KEY,
        prefixes=("PRIVATE KEY",),
    ),
    Pattern("token", rf"({_JWT})", "eyJ", prefixes=("eyJhbGci", "eyJ0eXAi", "eyJraWQi")),
    # Test runners shorten a value in its middle, so what follows the dots is the key too.
    Pattern(
        "api_key",
        rf"{_START}(?:((?:{_keys('+')}){_CUT}{_URL_SAFE}+)|({_keys('+')}){_CUT})",
        f"(?:{_keys('+')}){_CUT}",
    ),
    Pattern("api_key", rf"{_START}({_API_KEYS})", _API_KEYS, prefixes=_KEY_PREFIXES),
    # An SDK's limit on a value's length cuts it without a mark.
    Pattern(
        "api_key",
        rf"{_START}({_keys('{4,30}')})$",
        f"(?:{_keys('{4,}')}){_CUT_OR_END}",
        _is_random,
        _KEY_PREFIXES,
    ),
    Pattern("token", r"(?i:bearer)(?:[ \t]+|%20)([A-Za-z0-9._~+/|:%-]{8,}=*)", "(?i:bearer)", _is_token),
    Pattern("password", r"://[^\s:/\"\[]*:([^\s/\"]+)@", r":[^\s/\"]+@"),
    Pattern("password", r"""\bcurl [^\n]*?(?:-u|--user)[ =]\\*["']?[^\s:"']+:([^\s"'\\]+)""", "curl "),
    Pattern("email", rf"{ESCAPE}?({_MAILBOX}(?:[{_LETTER}0-9-]+\.)+[{_LETTER}]{{2,}})", "@|%40"),
    Pattern("card", rf"{_NUMBER_START}({_CARD}){_NUMBER_END}", rf"(?:^|\D|{ESCAPE}|%..)(?:{_CARD})", is_card),
    Pattern("ssn", rf"{_NUMBER_START}({_SSN}){_NUMBER_END}", _SSN),
    # What is left of the other kinds where a text was shortened.
    Pattern("token", rf"(eyJ{_URL_SAFE}{{8,}}\.{_URL_SAFE}*)(?:{_CUT}|$)", "eyJ"),
    Pattern("token", rf"(?i:bearer)(?:[ \t]+|%20)([A-Za-z0-9_~+/|:%-]+){_CUT}", "(?i:bearer)"),
    Pattern("password", rf"://[^\s:/\"\[]*:([^\s/\"@…\[]+){_CUT}", rf":[^\s/\"]+{_CUT}"),
    Pattern("email", rf"{ESCAPE}?({_MAILBOX}(?:[{_LETTER}0-9-]+\.?)*?){_CUT}", "@|%40"),
    Pattern("card", rf"{_NUMBER_START}({_CUT_CARD}){_CUT}", rf"(?:{_CUT_CARD}){_CUT}"),
    Pattern("ssn", rf"{_NUMBER_START}({_CUT_SSN}){_CUT}", _CUT_SSN + _CUT),
)

# JSON may spell any character as an escape, which hides it from the hints.
ESCAPED_HINT = r"\\u00(?:[2-7]|[aA]0)|\\u20(?:09|1[0-3]|2[fF])|\\/"


def exact(secrets: Iterable[str]) -> list[Pattern]:
    """Patterns for these very texts, whole or cut short."""
    texts = sorted(filter(None, secrets), key=len, reverse=True)
    if not texts:
        return []
    whole = "|".join(map(literal, texts))
    starts = tuple(text[:_SHORTEST_PART] for text in texts)
    start = "|".join(map(literal, starts))
    encoded = [text.encode(errors="surrogatepass") for text in texts]
    return [
        Pattern("secret", f"({whole})", rf"{whole}|\\", prefixes=starts),
        Pattern(
            "secret",
            rf"((?:{start})[^\s…]{{0,256}}?)(?:{_CUT}|$)",
            start,
            lambda part: any(each.startswith(part) for each in encoded),
        ),
    ]
