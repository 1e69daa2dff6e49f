"""What became of the trials of a pair's cells, in the pair's own runs and in others."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from signaldb_core.compare.alignment import Alignment, Side
from signaldb_core.lazy import lazy
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.scoring.cells import Cells, Rows

WORSE, BETTER = -1, 1


class CellTrials(NamedTuple):
    """Trials by cell, or by run and cell."""

    passes: Ints
    fails: Ints
    crashes: Ints

    @classmethod
    def of_side(cls, pair: Alignment, side: Side) -> Self:
        return cls(side.passes, side.fails, side.cell_crashes * pair.has_verdict)

    @classmethod
    def stack(cls, runs: Sequence["CellTrials"], cells: int) -> Self:
        return cls(
            *(np.array([run[at] for run in runs], np.int64).reshape(len(runs), cells) for at in range(3))
        )

    @property
    def trials(self) -> Ints:
        return self.passes + self.fails + self.crashes

    def at(self, index: Ints | Flags | slice | tuple[slice, Ints]) -> "CellTrials":
        return CellTrials(*(each[index] for each in self))

    def toward(self, way: int, *, with_crashes: bool = True) -> tuple[Ints, Ints]:
        """For a flip this way: the trials that ended as before it, and those that ended as after it."""
        failed = self.fails + self.crashes * with_crashes
        return (self.passes, failed) if way == WORSE else (failed, self.passes)


class Counter:
    """Scores other results under a pair's rules, by the pair's cells."""

    def __init__(self, pair: Alignment) -> None:
        self.pair = pair
        self._last: tuple[list[str], Ints] = [], np.zeros(0, np.int64)

    @lazy
    def _places(self) -> dict[str, int]:
        return {case_id: at for at, case_id in enumerate(self.pair.cases)}

    @lazy
    def _versions(self) -> set[tuple[str, str | None]]:
        return set(_versions_in(self.pair.candidate.rows)[0])

    @lazy
    def _keys(self) -> Ints:
        keys: Ints = self.pair.name * len(self.pair.cases) + self.pair.case
        return keys

    def rows(self, results: pa.Table) -> Rows:
        return Rows(results, self.pair.candidate.rules)

    def places(self, rows: Rows) -> Ints:
        """The pair's number for each of their cases, or -1."""
        if rows.cases != self._last[0]:  # One earlier run mostly has the cases of the next.
            self._last = rows.cases, np.array([self._places.get(each, -1) for each in rows.cases], np.int64)
        return np.append(self._last[1], np.full(rows.units - len(rows.cases), -1))

    def other_versions(self, rows: Rows) -> tuple[list[tuple[str, str | None]], Flags]:
        """The evaluators' versions that judged these rows but not the candidate, and their rows."""
        versions, version = _versions_in(rows)
        is_other = [each not in self._versions for each in versions]
        others = [each for each, other in zip(versions, is_other, strict=True) if other]
        return others, np.array([*is_other, False])[version]

    def count(self, rows: Rows, cases: Flags | None = None) -> CellTrials:
        """Only for `cases` of the pair, if they are given."""
        pair, cells, place = self.pair, Cells(rows), self.places(rows)
        names = [arrays.position(pair.names, name) for name in rows.names]
        name = np.array([-1 if at is None else at for at in names], dtype=np.int64)[cells.name]
        known = np.flatnonzero((name >= 0) & (place[cells.case] >= 0))
        keys = name[known] * len(pair.cases) + place[cells.case[known]]
        own, cell = arrays.matches(keys, self._keys)
        passes, fails = np.zeros((2, len(pair.case)), dtype=np.int64)
        passes[cell], fails[cell] = cells.passes[known[own]], cells.fails[known[own]]
        crashes = self.by_case(rows, rows.crashes)[pair.case] * pair.has_verdict
        kept = True if cases is None else cases[pair.case]
        return CellTrials(passes * kept, fails * kept, crashes * kept)

    def by_case(self, rows: Rows, values: Ints) -> Ints:
        """From their cases to the pair's."""
        place, found = self.places(rows), np.zeros(len(self.pair.cases), dtype=np.int64)
        found[place[place >= 0]] = values[place >= 0]
        return found


def _versions_in(rows: Rows) -> tuple[list[tuple[str, str | None]], Ints]:
    """Each evaluator and version that judged, and each row's place among them."""
    texts, text = arrays.encode(rows.table, "evaluator")
    judged, width = (rows.name >= 0) & ~rows.errored & ~rows.crashed, len(texts) + 1
    keys, key = arrays.group(rows.name[judged] * width + text[judged] + 1)
    place = np.full(len(judged), -1, dtype=np.int64)
    place[judged] = key
    versions = [None, *texts]
    return [(rows.names[each // width], versions[each % width]) for each in keys.tolist()], place
