"""A run's results, pooled by trial and by cell: one evaluator on one case."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import Cell
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.records.columns import NO_SCORE, TASK_ERROR
from signaldb_core.records.names import bare_label, folded, with_composed_ids
from signaldb_core.scoring import trials
from signaldb_core.scoring.doubts import YES_OR_NO
from signaldb_core.scoring.pass_rule import (
    FAIL,
    NO_VERDICT,
    PASS,
    VERDICT_NAMES,
    Rule,
    usable_scores,
    verdicts_and_sources,
)
from signaldb_core.scoring.reviews import OUTCOMES, AppliedReviews, has_reviews
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied


class Rows:
    """A results table as arrays. Cases and evaluators are positions in `cases` and `names`.

    A result without a case id is a case of its own, numbered from `len(cases)` up to `units`.
    `verdict`, `score` and `errored` are as people's reviews leave them.
    """

    def __init__(self, results: pa.Table, rules: Mapping[str, Rule]) -> None:
        # Many chunks are slow to pick from.
        self.table = results = with_trial_verdicts_applied(with_composed_ids(results.combine_chunks()))
        self.judge_verdict, self.stated = verdicts_and_sources(results, rules)
        self.names, self.name = arrays.encode(results, "name")
        self.cases, self.case = arrays.encode(results, "case_id")
        self.is_result = arrays.ints(results, "kind", 0) != TASK_ERROR
        self.errored = arrays.present(results, "error") & self.is_result
        self.crashed = arrays.present(results, "task_error") | ~self.is_result
        self.judge_score = usable_scores(results)
        self.verdict, self.score = self.judge_verdict, self.judge_score

        loose = np.flatnonzero(self.case < 0)
        self.units = len(self.cases) + len(loose)
        self.case[loose[np.lexsort((self.score[loose], self.verdict[loose]))]] = np.arange(
            len(self.cases), self.units
        )

        index = trials.tell_apart(results, self.case, self.name, self.verdict.astype(np.int64), self.crashed)
        width = int(index.max(initial=0)) + 1
        keys, self.trial = arrays.group(self.case * width + index)
        self.trials = len(keys)
        self.trial_case = keys // width
        self.trial_crashed = arrays.tally(self.trial, self.trials, self.crashed) > 0
        self.crashes = arrays.tally(self.trial_case, self.units, self.trial_crashed)  # Per case.
        self.survived = ~self.trial_crashed[self.trial]

        # Last, so that no review moves a result to another trial.
        self.corrected = np.zeros(results.num_rows, dtype=np.bool_)
        self.reviews = AppliedReviews(self, rules) if has_reviews(results) else None
        if reviews := self.reviews:
            self.verdict, self.score = self.verdict.copy(), self.score.copy()
            self.verdict[reviews.changed] = reviews.new_verdict
            self.score[reviews.changed] = reviews.new_scores(self)
            self.corrected[reviews.changed] = True
            self.errored = self.errored & ~self.corrected

    @lazy
    def traces(self) -> tuple[list[str], Ints]:
        return arrays.encode(self.table, "trace_id")

    @lazy
    def stated_trial(self) -> Ints:
        return arrays.ints(self.table, "trial", -1)

    @lazy
    def left_empty(self) -> Flags:
        """The results whose only error is that their file has no score for them."""
        errors, error = arrays.encode(self.table, "error")
        empty: Flags = self.errored & (error == arrays.position(errors, NO_SCORE))
        return empty

    @lazy
    def yes_or_no(self) -> Flags:
        """The results whose verdict comes from a label such as `yes`."""
        labels, label = arrays.encode(self.table, "label")
        answers: Flags = np.array([*(bare_label(each) in YES_OR_NO for each in labels), False])[label]
        return answers & self.stated & ~arrays.present(self.table, "verdict")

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
        """The categories, and each case's. Spellings that differ only in case are one category."""
        names, category = arrays.encode(self.table, "category")
        names, same = spelt_once(names)
        return names, self.earliest(arrays.pick(same, category), self.case, self.units)[: len(self.cases)]

    def first_text(self, column: str, rows: arrays.Flags) -> str | None:
        """A column's text on the earliest of `rows` that has one."""
        if column not in self.table.column_names:
            return None
        chosen = np.flatnonzero(rows)
        texts = zip(self.time_ns[chosen].tolist(), self.table[column].take(chosen).to_pylist(), strict=True)
        return min((each for each in texts if each[1] is not None), default=(0, None))[1]

    def texts_of(self, column: str, cases: Ints, among: Flags) -> list[str | None]:
        """Each case's earliest text among these rows. A case of -1 has none."""
        if column not in self.table.column_names:
            return [None] * len(cases)
        wanted = np.zeros(self.units + 1, dtype=np.bool_)
        wanted[cases] = True
        rows = np.flatnonzero(wanted[self.case] & among)
        texts, codes = arrays.encode(self.table.select([column]).take(rows), column)
        first = arrays.firsts(self.case[rows], self.units + 1, codes >= 0, self.time_ns[rows], codes)
        return [texts[code] if code >= 0 else None for code in arrays.pick(codes, first[cases]).tolist()]


def spelt_once(names: list[str]) -> tuple[list[str], Ints]:
    """Of sorted names, one spelling of each, in lower case if any is; and each name's place among those."""
    spelling = {folded(name): name for name in names}
    kept = sorted(spelling.values())
    place = {name: at for at, name in enumerate(kept)}
    return kept, np.array([place[spelling[folded(name)]] for name in names], dtype=np.int64)


class Cells:
    """One entry per cell, by evaluator and then by case.

    A trial passes if all of the evaluator's verdicts on it do. `passes` and `fails` count the trials in
    which the agent did not crash, and `crashes` the others.
    """

    def __init__(self, rows: Rows) -> None:
        self.row = np.flatnonzero(rows.is_result & (rows.name >= 0))  # The rows that are in a cell.
        keys, self.of_row = arrays.group(rows.name[self.row] * rows.units + rows.case[self.row])
        self.name, self.case = np.divmod(keys, max(rows.units, 1))
        self.has_case = self.case < len(rows.cases)
        self._survived = rows.survived[self.row]
        if rows.trials == rows.units:  # One trial a case.
            self._trial_cell, self._trial = np.arange(len(keys)), self.of_row
        else:
            tried, self._trial = arrays.group(self.of_row * rows.trials + rows.trial[self.row])
            self._trial_cell = tried // rows.trials

        self.results = np.bincount(self.of_row, minlength=len(keys))
        self.errors = self.count(rows.errored)
        self.fails = self.trials_with(rows.verdict == FAIL)
        self.passes = self.trials_with(rows.verdict != NO_VERDICT) - self.fails
        self.crashes = rows.crashes[self.case]
        self.scores = self.count(~np.isnan(rows.score))
        self.mean = arrays.group_means(self.of_row, len(keys), rows.score[self.row])
        self.has_verdict = self.count(rows.verdict != NO_VERDICT) > 0
        self.judged = self.has_verdict | ~np.isnan(self.mean)
        self.pass_rate = pass_rates(self.passes, self.fails, self.crashes * self.has_verdict)
        self.verdict = pooled_verdicts(self.pass_rate)
        self.review = np.full(len(keys), -1, dtype=np.int8)  # The most telling of `reviews.OUTCOMES`.
        if rows.reviews:
            cell = self.of_row[np.searchsorted(self.row, rows.reviews.row)]
            np.maximum.at(self.review, cell, rows.reviews.outcome.astype(np.int8))

    def count(self, rows: Flags) -> Ints:
        """How many of each cell's results are among `rows`."""
        return arrays.tally(self.of_row, len(self.name), rows[self.row])

    def trials_with(self, rows: Flags) -> Ints:
        """How many of each cell's trials, crashed ones aside, have a result among `rows`."""
        has_one = arrays.tally(self._trial, len(self._trial_cell), rows[self.row] & self._survived) > 0
        return arrays.tally(self._trial_cell, len(self.name), has_one)

    def cells(self, indexes: Ints) -> list[Cell]:
        return list(
            map(
                Cell.model_validate,
                cell_fields(self.mean, self.pass_rate, self.errors, self.crashes, self.review, indexes),
            )
        )


def pass_rates(passes: Ints, fails: Ints, crashes: Ints) -> Floats:
    """A crash is a failed trial."""
    with np.errstate(invalid="ignore"):
        return passes / (passes + fails + crashes)


def pooled_verdicts(rates: Floats) -> Ints:
    """A cell passes if at least half of its trials do."""
    return np.where(np.isnan(rates), NO_VERDICT, np.where(rates >= 0.5, PASS, FAIL))


def cell_fields(
    means: Floats, rates: Floats, errors: Ints, crashes: Ints, reviews: NDArray[np.int8], wanted: Ints
) -> list[dict[str, object]]:
    """Each is a `Cell` as a dict, since pydantic makes thousands of those faster than of calls."""
    return [
        {
            "mean": mean,
            "pass_rate": rate,
            "verdict": VERDICT_NAMES[verdict],
            "errors": errored,
            "task_errors": crashed,
            "review": OUTCOMES[review] if review >= 0 else None,
        }
        for mean, rate, verdict, errored, crashed, review in zip(
            arrays.all_known(means[wanted]),
            arrays.all_known(rates[wanted]),
            pooled_verdicts(rates[wanted]).tolist(),
            errors[wanted].tolist(),
            crashes[wanted].tolist(),
            reviews[wanted].tolist(),
            strict=True,
        )
    ]


def crashes_by_evaluator(name: Ints, case: Ints, crashes: Ints, evaluators: int) -> tuple[Ints, Ints]:
    """The crashed trials that each evaluator would have judged, given each cell's `name` and `case`.

    First those of its own cases. Then those of cases that only ever crashed: no evaluator is known to
    apply to them, so they go to the evaluators that judge most cases.
    """
    has_cell = np.bincount(case, minlength=len(crashes)) > 0
    usual = judges_most(np.bincount(name, minlength=evaluators), int(has_cell.sum()))
    own = np.bincount(name, crashes[case], evaluators).astype(np.int64)
    return own, usual * int(crashes[~has_cell].sum())


def judges_most(judged: Ints, cases: Ints | int) -> Flags:
    return 2 * judged > cases
