"""The cases of one run, and where each came from."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from signaldb_core.cases.case import Case
from signaldb_core.cases.versions import digest_of, version_of_digests
from signaldb_core.errors import BadData, Problem
from signaldb_core.files.problems import MAX_LISTED, quoted
from signaldb_core.records.names import composed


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
            self._version = version_of_digests(map(digest_of, self._cases))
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
