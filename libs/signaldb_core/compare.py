"""Two runs, case by case."""

from functools import cached_property
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from signaldb_core import arrays
from signaldb_core.arrays import Flags, Ints
from signaldb_core.models.cases import CaseFilter
from signaldb_core.models.comparison import (
    CaseChange,
    Comparison,
    Counts,
    Delta,
    EvaluatorChange,
    EvaluatorComparison,
    Outcome,
)
from signaldb_core.models.runs import Figures, Run
from signaldb_core.pass_rule import FAIL, NO_VERDICT, Rule
from signaldb_core.scoring import ScoredRun

_T = TypeVar("_T", bound=np.generic)

# Both are numbered in the order in which they are listed.
REGRESSION, IMPROVEMENT, UNCHANGED, BASELINE_ONLY = range(4)
_OUTCOMES: tuple[Outcome, ...] = ("regression", "improvement", "unchanged", "baseline_only")
WORSE, FAILING, UNJUDGED, BETTER, UNMOVED = range(5)
_CHANGES: tuple[Literal["worse", "failing", "unjudged", "better"], ...] = (
    "worse",
    "failing",
    "unjudged",
    "better",
)

_FILTERS = {
    "regressions": REGRESSION,
    "improvements": IMPROVEMENT,
    "unchanged": UNCHANGED,
    "missing": BASELINE_ONLY,
}
_NO_FIGURES = Figures(results=0, errors=0, mean=None, pass_rate=None)


class Side:
    """One run, lined up with the pair's cases and cells."""

    def __init__(self, run: ScoredRun, cases: Ints, case_count: int, cells: Ints, cell_count: int) -> None:
        self.run = run
        self.case = np.full(case_count, -1)  # The run's own number for each of the pair's cases.
        self.case[cases] = np.arange(len(cases))
        self.cell = np.full(cell_count, -1)
        self.cell[cells] = np.flatnonzero(run.cells.has_case)
        self.ran: Flags = self.case >= 0
        self.verdict = self.by_cell(run.cells.verdict, NO_VERDICT)
        self.mean = self.by_cell(run.cells.mean, np.nan)
        self.judged = self.by_cell(run.cells.judged, False)

    def by_cell(self, values: NDArray[_T], absent: float) -> NDArray[_T]:
        return np.append(values, np.array(absent, dtype=values.dtype))[self.cell]

    def by_case(self, values: NDArray[_T], absent: float) -> NDArray[_T]:
        return np.append(values, np.array(absent, dtype=values.dtype))[self.case]

    def text(self, texts: list[str | None], case: int) -> str | None:
        return texts[int(self.case[case])] if self.ran[case] else None


class RunPair:
    """Cases and evaluators are those of either run; cells are by evaluator and then by case.

    Score both runs under the same rules.
    """

    def __init__(self, baseline: ScoredRun, candidate: ScoredRun) -> None:
        self.baseline, self.candidate = baseline, candidate
        self.cases, *cases = arrays.merge(baseline.rows.cases, candidate.rows.cases)
        self.names, *names = arrays.merge(baseline.rows.names, candidate.rows.names)
        size = len(self.cases)
        keys = [
            name[cells.name[cells.has_case]] * size + case[cells.case[cells.has_case]]
            for cells, name, case in zip((baseline.cells, candidate.cells), names, cases, strict=True)
        ]
        union, cell = arrays.group(np.concatenate(keys))
        self.name, self.case = np.divmod(union, max(size, 1))
        self.before = Side(baseline, cases[0], size, cell[: len(keys[0])], len(union))
        self.after = Side(candidate, cases[1], size, cell[len(keys[0]) :], len(union))
        self.rules: list[Rule] = [candidate.rules.get(name) or baseline.rule(name) for name in self.names]
        self.moves, self.gains = self._cell_moves()

    def _cell_moves(self) -> tuple[Ints, arrays.Floats]:
        """How each cell moved, and what it adds to its case's delta."""
        before, after = self.before, self.after
        sign = np.array([rule.sign for rule in self.rules])[self.name]
        least = np.array([rule.min_change for rule in self.rules])[self.name]
        change = arrays.difference(after.mean, before.mean)
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = sign * (np.floor(change * 1e6 + 0.5) / 1e6)  # So that 0.85 to 0.8 is a full 0.05.
        both = (before.verdict != NO_VERDICT) & (after.verdict != NO_VERDICT)
        flip = np.where(both, after.verdict - before.verdict, 0)
        step = np.where(flip != 0, flip, np.where(np.abs(rounded) >= least, np.sign(rounded), 0))
        moves = np.select(
            [
                step < 0,
                step > 0,
                ~before.ran[self.case] & (after.verdict == FAIL),
                before.judged & ~after.judged & after.ran[self.case],
            ],
            [WORSE, BETTER, FAILING, UNJUDGED],
            UNMOVED,
        )
        return moves, np.where(np.isnan(change), flip, sign * change)

    @cached_property
    def deltas(self) -> arrays.Floats:
        total = np.bincount(self.case, self.gains, len(self.cases))
        return np.clip(total.astype(np.float64), -arrays.LARGEST, arrays.LARGEST)

    @cached_property
    def outcomes(self) -> Ints:
        return self._outcomes(self.moves)

    @cached_property
    def categories(self) -> list[str | None]:
        """The candidate's, else the baseline's: a crashed case may carry none."""
        before = np.array([*self.baseline.categories, None], dtype=object)[self.before.case]
        after = np.array([*self.candidate.categories, None], dtype=object)[self.after.case]
        return [new or old for old, new in zip(before, after, strict=True)]

    def cases_of(self, cells: Flags) -> Flags:
        return arrays.tally(self.case, len(self.cases), cells) > 0

    def _outcomes(self, moves: Ints) -> Ints:
        return np.select(
            [~self.after.ran, self.cases_of(moves <= FAILING), self.cases_of(moves == BETTER)],
            [BASELINE_ONLY, REGRESSION, IMPROVEMENT],
            UNCHANGED,
        )

    def ordered(self, chosen: Flags, outcomes: Ints | None = None) -> list[str]:
        """Regressions from the largest drop, then improvements and the rest from the largest gain."""
        cases = np.flatnonzero(chosen)
        outcome, delta = (self.outcomes if outcomes is None else outcomes)[cases], self.deltas[cases]
        order = np.lexsort((np.where(outcome == REGRESSION, delta, -delta), outcome))
        return [self.cases[case] for case in cases[order].tolist()]

    def case_ids(
        self, only: CaseFilter = "all", evaluator: str | None = None, category: str | None = None
    ) -> list[str]:
        """With `evaluator`, cases are classified by its results alone."""
        moves, chosen = self.moves, np.ones(len(self.cases), dtype=np.bool_)
        if evaluator is not None:
            own = self.name == arrays.position(self.names, evaluator)
            moves, chosen = np.where(own, moves, UNMOVED), self.cases_of(own)
        outcomes = self._outcomes(moves)
        match only:
            case "failing" | "errors" | "flaky":
                chosen &= self.after.by_case(self.candidate.matching(only, evaluator), False)
            case "unjudged":
                chosen &= self.cases_of(moves == UNJUDGED)
            case "regressions" | "improvements" | "unchanged" | "missing":
                chosen &= outcomes == _FILTERS[only]
        if category is not None:
            chosen &= np.array([each == category for each in self.categories], dtype=np.bool_)
        return self.ordered(chosen, outcomes)

    def change(self, case_id: str) -> CaseChange | None:
        case = arrays.position(self.cases, case_id)
        if case is None:
            return None
        before, after = self.before, self.after
        moved = [cell for cell in np.flatnonzero(self.case == case).tolist() if self.moves[cell] != UNMOVED]
        return CaseChange(
            case_id=case_id,
            outcome=_OUTCOMES[self.outcomes[case]],
            no_baseline=not before.ran[case],
            delta=float(self.deltas[case]),
            category=self.categories[case],
            evaluators=[
                EvaluatorChange(
                    name=self.names[self.name[cell]],
                    change=_CHANGES[self.moves[cell]],
                    baseline=self.baseline.cells.cell(before.cell[cell]) if before.cell[cell] >= 0 else None,
                    candidate=self.candidate.cells.cell(after.cell[cell]) if after.cell[cell] >= 0 else None,
                )
                for cell in sorted(moved, key=lambda cell: int(self.moves[cell]))
            ],
            task_error=after.text(self.candidate.task_errors, case),
            baseline_trace_id=before.text(self.baseline.trace_ids, case),
            candidate_trace_id=after.text(self.candidate.trace_ids, case),
        )

    def counts(self) -> Counts:
        totals = np.bincount(self.outcomes, minlength=len(_OUTCOMES)).tolist()
        return Counts(
            regressions=totals[REGRESSION],
            improvements=totals[IMPROVEMENT],
            unchanged=totals[UNCHANGED],
            no_baseline=int(self.cases_of(self.moves == FAILING).sum()),
            baseline_only=totals[BASELINE_ONLY],
            unjudged=int(self.cases_of(self.moves == UNJUDGED).sum()),
        )

    def report(self, baseline: Run, candidate: Run, limit: int = 50, offset: int = 0) -> Comparison:
        """`offset` pages the regressions; the unjudged and baseline-only lists hold their first `limit`."""
        regressions = self.ordered(self.outcomes == REGRESSION)
        return Comparison(
            baseline=baseline.model_copy(update={"previous_run_id": None}),
            candidate=candidate.model_copy(update={"previous_run_id": None}),
            evaluators=self._evaluators(),
            counts=self.counts(),
            regressions=self._changes(regressions[offset : offset + limit]),
            regressions_truncated=offset + limit < len(regressions),
            unjudged=self._changes(self.ordered(self.cases_of(self.moves == UNJUDGED))[:limit]),
            baseline_only=self.ordered(~self.after.ran)[:limit],
        )

    def _changes(self, case_ids: list[str]) -> list[CaseChange]:
        return [change for case_id in case_ids if (change := self.change(case_id))]

    def _evaluators(self) -> list[EvaluatorComparison]:
        before, after = self.baseline.compared_figures, self.candidate.compared_figures
        worse = arrays.tally(self.name, len(self.names), self.moves == WORSE).tolist()
        better = arrays.tally(self.name, len(self.names), self.moves == BETTER).tolist()
        return [
            EvaluatorComparison(
                name=name,
                direction=self.rules[index].direction,
                baseline=before.get(name, _NO_FIGURES),
                candidate=after.get(name, _NO_FIGURES),
                delta=_delta(before.get(name, _NO_FIGURES), after.get(name, _NO_FIGURES)),
                worse=worse[index],
                better=better[index],
            )
            for index, name in enumerate(self.names)
            if name in before or name in after
        ]


def _delta(before: Figures, after: Figures) -> Delta | None:
    if before.mean is not None and after.mean is not None:
        return Delta(d=arrays.finite(after.mean - before.mean), unit="score")
    if before.pass_rate is not None and after.pass_rate is not None:
        return Delta(d=after.pass_rate - before.pass_rate, unit="pass_rate")
    return None
