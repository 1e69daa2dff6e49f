"""Test cases, and sets of them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from hashlib import sha256
from typing import Any

from signaldb_core.errors import BadData, Problem
from signaldb_core.files.problems import MAX_LISTED, quoted
from signaldb_core.models.eval_sets import MAX_CASE_ID_BYTES
from signaldb_core.records.names import composed
from signaldb_core.set_versions import digest_of_fields, version_of_digests
from signaldb_core.text import clean, fits
from signaldb_harness.values import canonical

CHECKS = (
    *("exact", "must_contain", "must_not_contain", "regex", "json_fields", "tool_calls", "error_contains"),
    *("similar_to", "file_exists", "file_contains", "command", "judge"),
)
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


class Cases:
    """An eval set: cases in order, each id once, and a hash of their content as `version`."""

    def __init__(self, cases: Iterable[Case], *, name: str = "cases", agent: str | None = None) -> None:
        self._cases = tuple(cases)
        self.name, self.agent = name, agent
        self._version: str | None = None
        self._origin = CaseOrigin()
        self._whole_size, self._chosen_by = len(self._cases), ""

    @property
    def version(self) -> str:
        """Cases that a server could store get the version that it would give them."""
        if self._version is None:
            self._version = version_of_digests(map(_digest, self._cases))
        return self._version

    @property
    def case_subset(self) -> str | None:
        """How these were chosen, if they are only some of their set. It marks a run of them."""
        if len(self) == self._whole_size:
            return None
        return f"{len(self):,} of {self._whole_size:,} cases{': ' * bool(self._chosen_by)}{self._chosen_by}"

    def only(self, ids: Collection[str], how: str = "") -> "Cases":
        """Some of the cases, under the name and version of the whole set. `how` says what chose them."""
        wanted = frozenset(ids)
        places = [at for at, case in enumerate(self._cases) if case.id in wanted]
        part = Cases((self._cases[at] for at in places), name=self.name, agent=self.agent)
        lines = self._origin.lines
        part._version, part._whole_size = self.version, self._whole_size
        part._chosen_by = f"{self._chosen_by} {how}".strip()
        part._origin = CaseOrigin(self._origin.file, lines and [lines[at] for at in places])
        return part

    def __iter__(self) -> Iterator[Case]:
        return iter(self._cases)

    def __len__(self) -> int:
        return len(self._cases)

    def __getitem__(self, index: int) -> Case:
        return self._cases[index]


@dataclass(frozen=True, slots=True)
class CaseOrigin:
    """Where a set's cases stand, so that an error can point there."""

    file: str | None = None
    lines: Sequence[int] = ()

    def problem(self, cases: Cases, index: int, reason: str) -> Problem:
        if self.lines:
            return Problem(row=self.lines[index], reason=reason)
        return Problem(reason=f"case {quoted(cases[index].id)}: {reason}")

    def refusal(self, problems: Sequence[Problem]) -> BadData:
        first = problems[0]
        place = ", ".join(filter(None, (self.file, f"line {first.row}" if first.row else None)))
        total = f" ({len(problems):,} problems in all)" if problems[1:] else ""
        return BadData(f"{place}{': ' * bool(place)}{first.reason}{total}", details=problems[:MAX_LISTED])


def repeated_ids(cases: Cases) -> Iterator[Problem]:
    origin, seen = cases._origin, dict[str, int]()
    for index, case in enumerate(cases):
        if not isinstance(case, Case):
            raise BadData(f"each case must be a Case, and number {index + 1} is {type(case).__name__}")
        if (first := seen.setdefault(composed(case.id), index)) != index:
            where = f"on line {origin.lines[first]}" if origin.lines else f"that of case number {first + 1}"
            hint = ": cases with the same input need ids" if re.fullmatch("[0-9a-f]{16}", case.id) else ""
            yield origin.problem(cases, index, f"the id {quoted(case.id)} is also {where}{hint}")


def _digest(case: Case) -> str:
    fields = {
        "id": case.id,
        "input": _hashable(case.input),
        "reference": _hashable(case.reference),
        "expected": None if case.expected is case.reference else _hashable(case.expected),
        "expected_tools": [clean(name) for name in case.expected_tools],
        "category": _hashable(case.category),
        "tags": [clean(tag) for tag in case.tags],
        "metadata": _hashable(case.metadata or None),
    }
    return digest_of_fields(fields)


def _hashable(value: object) -> object:
    if value is None or isinstance(value, str):
        return value and clean(value)
    try:
        return [canonical(value)]
    except (TypeError, ValueError, RecursionError):
        return [type(value).__name__]  # Its `repr` may hold an address, which differs in every run.
