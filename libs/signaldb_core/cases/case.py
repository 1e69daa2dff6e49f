"""A test case: its fields, their defaults, and the checks that it can declare."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from hashlib import sha256
from typing import Any

from signaldb_core.cases.plain_data import canonical
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.text import clean, fits

MAX_CASE_ID_BYTES = 128
# These look only at what the task gave back, so a stored set may ask for them.
_ANSWER_CHECKS = (
    *("exact", "must_contain", "must_not_contain", "regex", "json_fields", "tool_calls", "error_contains"),
    *("similar_to", "judge"),
)
CHECKS = (*_ANSWER_CHECKS, "file_exists", "file_contains", "command")
# No data is named like this, so these are attempts at a check.
_MEANT_AS_CHECKS = ("contains", "not_contains", "equals")
_ID_DIGITS = 16


@dataclass(frozen=True, slots=True)
class Case:
    """`expected` is the right answer, or an object of checks such as `{"must_contain": ["refund"]}`.

    `reference` is the right answer in either form: it is `expected`, unless that holds checks.
    """

    input: Any
    expected: Any = None
    _: KW_ONLY
    id: str = ""  # By default a hash of the input.
    reference: Any = None
    expected_tools: Sequence[str] = ()
    category: str | None = None
    tags: Sequence[str] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # Every case of a stored set or its export has one, and is not trusted with the machine that runs it.
    source: Mapping[str, Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.metadata != {}:
            if not isinstance(self.metadata, Mapping):
                raise BadData("`metadata` must be an object")
            if self.category is None and isinstance(self.metadata.get("category"), str):
                object.__setattr__(self, "category", self.metadata["category"])
        if self.category is not None and not isinstance(self.category, str):
            raise BadData("`category` must be text")
        for name in ("expected_tools", "tags"):
            if (names := getattr(self, name)) == ():
                continue
            if not isinstance(names, list | tuple) or not all(isinstance(each, str) for each in names):
                raise BadData(f"`{name}` must be a list of texts")
        object.__setattr__(self, "id", _derived_id(self.input) if self.id == "" else checked_id(self.id))
        if self.reference is None and self.expected is not None and not declares_checks(self.expected):
            object.__setattr__(self, "reference", self.expected)


def declares_checks(expected: object) -> bool:
    """One misspelt check must not turn the object into an answer that nothing looks at."""
    return isinstance(expected, Mapping) and any(_is_like_a_check(str(key)) for key in expected)


def check_names(expected: Any) -> list[str]:
    """Of the checks that `expected` declares. Raises `BadData` for one that does not exist."""
    if not declares_checks(expected):
        return []
    if unknown := [key for key in expected if key not in CHECKS]:
        raise BadData(
            f"unknown check {quoted(unknown[0])} in `expected`: choose from {', '.join(CHECKS)}; "
            "or put an answer that is an object in `reference`"
        )
    # A data frame writes null for an empty cell.
    return [key for key, value in expected.items() if value is not None]


def local_checks(expected: object) -> list[str]:
    """Those that run a command or read a file, which only the user's own cases may ask for."""
    return [name for name in check_names(expected) if name not in _ANSWER_CHECKS]


@lru_cache(maxsize=4096)
def _is_like_a_check(key: str) -> bool:
    name = key.strip().lower()
    return name in _MEANT_AS_CHECKS or bool(get_close_matches(name, CHECKS, 1, 0.8))


def _derived_id(given: object) -> str:
    try:
        return sha256(canonical(given).encode()).hexdigest()[:_ID_DIGITS]
    except (TypeError, ValueError, RecursionError):
        raise BadData("a case whose input is not plain data needs an `id`") from None


def checked_id(given: object) -> str:
    if isinstance(given, float) and given.is_integer():  # As a data frame writes its row numbers.
        given = int(given)
    text = clean(str(given)).strip() if isinstance(given, str) or type(given) is int else ""
    if not text or not fits(text, MAX_CASE_ID_BYTES):
        raise BadData(f"`id` must be text of 1 to {MAX_CASE_ID_BYTES} bytes")
    return text
