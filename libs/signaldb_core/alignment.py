"""Two runs lined up, so that the same position means the same case or cell in both."""

from collections.abc import Collection, Mapping
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from signaldb_core import arrays
from signaldb_core.arrays import Flags, Floats, Ints
from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import Cell
from signaldb_core.pass_rule import NO_VERDICT, PASS, Rule
from signaldb_core.scoring import ScoredRun

_T = TypeVar("_T", bound=np.generic)

Tags = Mapping[str, Collection[str]]  # By case id.
SliceKey = tuple[Literal["category", "tag"], str]


def _take(values: NDArray[_T], positions: Ints, absent: float) -> NDArray[_T]:
    padded: NDArray[_T] = np.concatenate((values, np.array([absent], dtype=values.dtype)))
    return padded[positions]


class Side:
    """One run, by the pair's cases and cells."""

    def __init__(self, run: ScoredRun, cases: Ints, case_count: int, cells: Ints, cell_case: Ints) -> None:
        self.run = run
        self.case = np.full(case_count, -1)  # The run's own number for each of the pair's cases.
        self.case[cases] = np.arange(len(cases))
        self.cell = np.full(len(cell_case), -1)
        self.cell[cells] = np.flatnonzero(run.cells.has_case)
        self.ran: Flags = self.case >= 0
        self.verdict = self.by_cell(run.cells.verdict, NO_VERDICT)
        self.mean = self.by_cell(run.cells.mean, np.nan)
        self.judged = self.by_cell(run.cells.judged, False)
        self.crashes = self.by_case(run.rows.crashes, 0)
        self.cell_crashes = self.crashes[cell_case]

    def by_cell(self, values: NDArray[_T], absent: float) -> NDArray[_T]:
        return _take(values, self.cell, absent)

    def by_case(self, values: NDArray[_T], absent: float) -> NDArray[_T]:
        return _take(values, self.case, absent)

    def count(self, rows: Flags) -> Ints:
        """How many of each cell's results are among `rows`, leaving out those of crashed trials."""
        return self.by_cell(self.run.cells.count(rows & self.run.rows.survived), 0)

    @lazy
    def pass_rate(self) -> Floats:
        """Each cell's share of passing trials, where a crash fails whatever was said of it."""
        verdict = self.run.rows.verdict
        with np.errstate(invalid="ignore"):
            return self.count(verdict == PASS) / (self.count(verdict != NO_VERDICT) + self.cell_crashes)

    def cells(self, wanted: Ints) -> list[Cell | None]:
        """None for those of the pair's cells that this run lacks."""
        own = self.cell[wanted]
        found = iter(self.run.cells.cells(own[own >= 0]))
        return [next(found) if index >= 0 else None for index in own.tolist()]

    def texts(self, column: str, cases: Ints) -> list[str | None]:
        return self.run.rows.texts_of(column, self.case[cases])


class Alignment:
    """Cases and evaluators are those of either run; cells are by evaluator and then by case.

    Score both runs under the same rules.
    """

    def __init__(self, baseline: ScoredRun, candidate: ScoredRun, tags: Tags | None = None) -> None:
        self.baseline, self.candidate, self._tags = baseline, candidate, tags or {}
        self.cases, *cases = arrays.merge(baseline.rows.cases, candidate.rows.cases)
        self.names, *names = arrays.merge(baseline.rows.names, candidate.rows.names)
        size = len(self.cases)
        keys = [
            name[cells.name[cells.has_case]] * size + case[cells.case[cells.has_case]]
            for cells, name, case in zip((baseline.cells, candidate.cells), names, cases, strict=True)
        ]
        union, cell = arrays.group(np.concatenate(keys))
        self.name, self.case = np.divmod(union, max(size, 1))
        self.before = Side(baseline, cases[0], size, cell[: len(keys[0])], self.case)
        self.after = Side(candidate, cases[1], size, cell[len(keys[0]) :], self.case)
        self.rules: list[Rule] = [candidate.rules.get(name) or baseline.rule(name) for name in self.names]
        self.sign = np.array([rule.sign for rule in self.rules], dtype=np.int64)[self.name]
        self.shared = self.before.ran & self.after.ran
        ends = np.searchsorted(self.name, np.arange(len(self.names) + 1)).tolist()
        self.cells_of = [slice(ends[index], ends[index + 1]) for index in range(len(self.names))]

    @lazy
    def slices(self) -> dict[SliceKey, Ints]:
        """The cases of each category and tag."""
        names, category = self._categories
        found = np.flatnonzero(category >= 0)
        slices: dict[SliceKey, Ints] = {
            ("category", name): found[own]
            for name, own in zip(names, arrays.members(category[found], len(names)), strict=True)
            if len(own)
        }
        tagged: dict[str, list[int]] = {}
        for case, case_id in enumerate(self.cases if self._tags else ()):
            for tag in set(self._tags.get(case_id, ())):
                tagged.setdefault(tag, []).append(case)
        return slices | {("tag", tag): np.array(tagged[tag]) for tag in sorted(tagged)}

    @lazy
    def _categories(self) -> tuple[list[str], Ints]:
        """The candidate's, else the baseline's: a crashed case may carry none."""
        (old_names, old), (new_names, new) = self.baseline.rows.categories, self.candidate.rows.categories
        names, old_codes, new_codes = arrays.merge(old_names, new_names)
        before = arrays.pick(old_codes, self.before.by_case(old, -1))
        after = arrays.pick(new_codes, self.after.by_case(new, -1))
        return names, np.where(after >= 0, after, before)

    def category(self, case: int) -> str | None:
        names, category = self._categories
        return names[int(category[case])] if category[case] >= 0 else None

    def among(self, cases: Ints | list[int]) -> Flags:
        chosen = np.zeros(len(self.cases), dtype=np.bool_)
        chosen[cases] = True
        return chosen

    def cases_of(self, cells: Flags) -> Flags:
        return self.among(self.case[cells])

    def ids(self, cases: Ints) -> list[str]:
        return [self.cases[case] for case in cases.tolist()]
