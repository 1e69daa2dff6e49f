"""A run's results, pooled by trial and by cell: one evaluator on one case."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from signaldb_core import arrays
from signaldb_core.arrays import Ints
from signaldb_core.columns import TASK_ERROR
from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import Cell
from signaldb_core.pass_rule import FAIL, NO_VERDICT, PASS, VERDICT_NAMES, usable_scores


class Rows:
    """A results table as arrays. Cases and evaluators are positions in `cases` and `names`.

    A result without a case id is a case of its own, numbered from `len(cases)` up to `units`.
    """

    def __init__(self, results: pa.Table, verdict: NDArray[np.int8]) -> None:
        self.table = results.combine_chunks()  # Picking rows out of many chunks is slow.
        self.verdict = verdict
        self.names, self.name = arrays.encode(results, "name")
        self.cases, self.case = arrays.encode(results, "case_id")
        self.is_result = arrays.ints(results, "kind", 0) != TASK_ERROR
        self.errored = arrays.present(results, "error") & self.is_result
        self.crashed = arrays.present(results, "task_error") | ~self.is_result
        self.score = usable_scores(results)

        loose = np.flatnonzero(self.case < 0)
        self.units = len(self.cases) + len(loose)
        self.case[loose[np.lexsort((self.score[loose], verdict[loose]))]] = np.arange(
            len(self.cases), self.units
        )

        indexes, index = np.unique(arrays.ints(results, "trial", -1), return_inverse=True)
        keys, self.trial = arrays.group(self.case * len(indexes) + index)
        self.trials = len(keys)
        self.trial_case = keys // max(len(indexes), 1)
        self.trial_crashed = arrays.tally(self.trial, self.trials, self.crashed) > 0
        self.crashes = arrays.tally(self.trial_case, self.units, self.trial_crashed)  # Per case.
        self.survived = ~self.trial_crashed[self.trial]
        self._case_texts: dict[str, tuple[list[str], Ints]] = {}

    @lazy
    def traces(self) -> tuple[list[str], Ints]:
        return arrays.encode(self.table, "trace_id")

    @lazy
    def time_ns(self) -> Ints:
        return arrays.ints(self.table, "time_ns", 0)

    def earliest(self, codes: Ints, groups: Ints, size: int) -> Ints:
        """Each group's code on its earliest row that has one."""
        has_one = codes >= 0
        agreed = arrays.sole(groups[has_one], codes[has_one], size)  # The usual thing, which needs no sort.
        disputed = arrays.firsts(groups, size, has_one & (agreed[groups] < 0), self.time_ns, codes)
        return np.where(agreed >= 0, agreed, arrays.pick(codes, disputed))

    @lazy
    def categories(self) -> tuple[list[str], Ints]:
        """The categories, and each case's."""
        names, category = arrays.encode(self.table, "category")
        return names, self.earliest(category, self.case, self.units)[: len(self.cases)]

    def first_text(self, column: str, rows: arrays.Flags) -> str | None:
        """A column's text on the earliest of `rows` that has one."""
        if column not in self.table.column_names:
            return None
        chosen = np.flatnonzero(rows)
        texts = zip(self.time_ns[chosen].tolist(), self.table[column].take(chosen).to_pylist(), strict=True)
        return min((each for each in texts if each[1] is not None), default=(0, None))[1]

    def texts_of(self, column: str, cases: Ints) -> list[str | None]:
        """As `case_text` of each, without reading the other cases' texts. A case of -1 has none."""
        if column not in self.table.column_names:
            return [None] * len(cases)
        wanted = np.zeros(self.units + 1, dtype=np.bool_)
        wanted[cases] = True
        rows = np.flatnonzero(wanted[self.case])
        texts, codes = arrays.encode(self.table.select([column]).take(rows), column)
        first = arrays.firsts(self.case[rows], self.units + 1, codes >= 0, self.time_ns[rows], codes)
        return [texts[code] if code >= 0 else None for code in arrays.pick(codes, first[cases]).tolist()]

    def case_text(self, column: str, case: int) -> str | None:
        """As `first_text` of the case's rows. Found for all cases at once, since a list asks for each."""
        if column not in self._case_texts:
            texts, codes = self.traces if column == "trace_id" else arrays.encode(self.table, column)
            self._case_texts[column] = texts, self.earliest(codes, self.case, self.units)
        texts, codes = self._case_texts[column]
        return texts[int(codes[case])] if codes[case] >= 0 else None


class Cells:
    """One entry per cell, by evaluator and then by case."""

    def __init__(self, rows: Rows) -> None:
        self.row = np.flatnonzero(rows.is_result & (rows.name >= 0))  # The rows that are in a cell.
        keys, self.of_row = arrays.group(rows.name[self.row] * rows.units + rows.case[self.row])
        self.name, self.case = np.divmod(keys, max(rows.units, 1))
        self.has_case = self.case < len(rows.cases)

        verdict = rows.verdict[self.row]
        self.results = np.bincount(self.of_row, minlength=len(keys))
        self.errors = self.count(rows.errored)
        self.passes = arrays.tally(self.of_row, len(keys), verdict == PASS)
        self.fails = arrays.tally(self.of_row, len(keys), verdict == FAIL)
        self.scores = self.count(~np.isnan(rows.score))
        self.mean = arrays.group_means(self.of_row, len(keys), rows.score[self.row])
        self.verdict = np.where(
            self.passes + self.fails == 0, NO_VERDICT, np.where(self.passes >= self.fails, PASS, FAIL)
        )
        self.judged = (self.verdict != NO_VERDICT) | ~np.isnan(self.mean)

    def count(self, rows: arrays.Flags) -> Ints:
        """How many of each cell's results are among `rows`."""
        return arrays.tally(self.of_row, len(self.name), rows[self.row])

    def cells(self, indexes: Ints) -> list[Cell]:
        columns = (self.mean, self.passes, self.fails, self.verdict, self.errors)
        return [
            Cell(
                mean=arrays.known(mean),
                pass_rate=arrays.share(passes, passes + fails),
                verdict=VERDICT_NAMES[verdict],
                errors=errors,
            )
            for mean, passes, fails, verdict, errors in zip(
                *(c[indexes].tolist() for c in columns), strict=True
            )
        ]
