"""Two runs, case by case."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from signaldb_core.compare import paired, warnings
from signaldb_core.compare.alignment import Alignment, Side, SliceKey
from signaldb_core.compare.paired import PairedTest, UsageMetric
from signaldb_core.lazy import lazy
from signaldb_core.models.cases import CaseFilter
from signaldb_core.models.comparison import (
    CaseChange,
    Comparison,
    Counts,
    Delta,
    EvaluatorComparison,
    Outcome,
    Slice,
    SliceEvaluator,
    Stats,
    UsageChange,
)
from signaldb_core.models.runs import Figures, Run
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Ints
from signaldb_core.records.names import composed
from signaldb_core.scoring.pass_rule import FAIL
from signaldb_core.scoring.shown_trials import shown_trials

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


class RunPair(Alignment):
    """How each cell and case moved from the baseline to the candidate."""

    @lazy
    def moves(self) -> Ints:
        return self._cell_moves[0]

    @lazy
    def _cell_moves(self) -> tuple[Ints, arrays.Floats]:
        """How each cell moved, and what it adds to its case's delta."""
        before, after, sign = self.before, self.after, self.sign
        least = np.array([rule.min_change for rule in self.rules])[self.name]
        width = np.array([arrays.finite(rule.scale[1] - rule.scale[0]) for rule in self.rules])[self.name]
        change, rate_change = arrays.difference(after.mean, before.mean), after.pass_rate - before.pass_rate
        change = np.where(self.means_say_nothing(), np.nan, change)
        flip = np.where(np.isnan(rate_change), 0, after.verdict - before.verdict)
        new_crashes = (after.cell_crashes > before.cell_crashes) & (rate_change < 0)
        with np.errstate(over="ignore"):
            by_rate = np.where(new_crashes, -1, _step(rate_change, np.minimum(least / width, 1)))
        step = np.select([flip != 0, by_rate != 0], [flip, by_rate], sign * _step(change, least))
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
        by_mean = ~np.isnan(change) & (
            (before.cell_crashes + after.cell_crashes == 0) | np.isnan(rate_change)
        )
        return moves, np.where(by_mean, sign * change, np.nan_to_num(rate_change))

    @lazy
    def moves_in_doubt(self) -> Flags:
        """The cells whose move rests on a direction in doubt, and not on crashes or on stated verdicts."""
        before, after = self.before, self.after
        in_doubt = np.zeros(len(self.name), dtype=np.bool_)
        for name in self.directions_in_doubt:
            own = self.cells_of[self.names.index(name)]
            same_rate = before.pass_rate[own] == after.pass_rate[own]
            in_doubt[own] = same_rate | self.is_decided_by_score(name)
        more_crashes = after.cell_crashes - before.cell_crashes
        in_doubt &= np.where(
            self.moves == BETTER, more_crashes >= 0, (self.moves <= FAILING) & (more_crashes <= 0)
        )
        return in_doubt

    @lazy
    def new_and_crashed(self) -> Flags:
        """Cases that only the candidate ran, and in which it crashed before any verdict."""
        return ~self.before.ran & (self.after.crashes > 0) & ~self.cases_of(self.after.has_verdict)

    @lazy
    def deltas(self) -> arrays.Floats:
        total = np.bincount(self.case, self._cell_moves[1], len(self.cases))
        return np.clip(total.astype(np.float64), -arrays.LARGEST, arrays.LARGEST)

    @lazy
    def outcomes(self) -> Ints:
        return np.where(self.new_and_crashed, REGRESSION, self._outcomes(self.moves))

    @lazy
    def tests(self) -> list[PairedTest]:
        return paired.overall_tests(self)

    @lazy
    def slice_tests(self) -> dict[SliceKey, list[PairedTest]]:
        return paired.slice_tests(self, self.tests)

    @lazy
    def usage_changes(self) -> dict[UsageMetric, tuple[UsageChange, Ints] | None]:
        return {metric: paired.usage_change(self, metric) for metric in get_args(UsageMetric)}

    def _outcomes(self, moves: Ints) -> Ints:
        return np.select(
            [~self.after.ran, self.cases_of(moves <= FAILING), self.cases_of(moves == BETTER)],
            [BASELINE_ONLY, REGRESSION, IMPROVEMENT],
            UNCHANGED,
        )

    def order(self, chosen: Flags, outcomes: Ints | None = None) -> Ints:
        """Regressions from the largest drop, then improvements and the rest from the largest gain."""
        cases = np.flatnonzero(chosen)
        outcome, delta = (self.outcomes if outcomes is None else outcomes)[cases], self.deltas[cases]
        order = np.lexsort((np.where(outcome == REGRESSION, delta, -delta), outcome))
        return cases[order]

    def case_ids(
        self, only: CaseFilter = "all", evaluator: str | None = None, category: str | None = None
    ) -> list[str]:
        """With `evaluator`, cases are classified by its results alone."""
        moves, outcomes, chosen = self.moves, self.outcomes, np.ones(len(self.cases), dtype=np.bool_)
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
            chosen &= self.in_category(category)
        return self.ids(self.order(chosen, outcomes))

    def change(self, case_id: str) -> CaseChange | None:
        case = arrays.position(self.cases, composed(case_id))
        return None if case is None else self._changes(np.array([case]))[0]

    def changes(self, case_ids: Sequence[str]) -> list[CaseChange]:
        """Of some of `cases`."""
        return self._changes(np.array([arrays.position(self.cases, each) for each in case_ids], np.int64))

    def shown(self, side: Side, cases: Ints) -> Flags:
        """The rows of each case's worst trial; but beside a regression, of the baseline's best."""
        rows, cells, worse = side.run.rows, side.run.cells, None
        if rows.trials > rows.units:
            fell = np.zeros(len(cells.name) + 1, dtype=np.bool_)
            fell[side.cell[self.moves == WORSE]] = True
            worse = np.zeros(len(rows.case), dtype=np.bool_)
            worse[cells.row] = fell[cells.of_row]
        return shown_trials(rows, side.run.rules, side.case[cases], worse, best=side is self.before)

    def _changes(self, cases: Ints) -> list[CaseChange]:
        if not len(cases):
            return []
        before, after = self.before, self.after
        moved = np.flatnonzero(self.among(cases)[self.case] & (self.moves != UNMOVED))
        moved = moved[np.argsort(self.moves[moved], kind="stable")]
        evaluators: dict[int, list[object]] = {case: [] for case in cases.tolist()}
        for case, name, move, in_doubt, old, new in zip(
            *(column[moved].tolist() for column in (self.case, self.name, self.moves, self.moves_in_doubt)),
            before.cells(moved),
            after.cells(moved),
            strict=True,
        ):
            evaluators[case].append(
                {
                    "name": self.names[name],
                    "change": _CHANGES[move],
                    "direction_in_doubt": in_doubt,
                    "baseline": old,
                    "candidate": new,
                }
            )
        then, now = self.shown(before, cases), self.shown(after, cases)
        earlier_ids = {new: old for old, new in self.pairing.renamed.items()}
        return [
            CaseChange(
                case_id=self.cases[case],
                outcome=_OUTCOMES[outcome],
                no_baseline=not has_baseline,
                delta=delta,
                category=self.category(case),
                evaluators=evaluators[case],
                task_error=task_error,
                baseline_case_id=earlier_ids.get(self.cases[case]),
                baseline_trace_id=old_trace,
                candidate_trace_id=new_trace,
            )
            for case, outcome, has_baseline, delta, task_error, old_trace, new_trace in zip(
                cases.tolist(),
                *(column[cases].tolist() for column in (self.outcomes, before.ran, self.deltas)),
                after.texts("task_error", cases, now),
                before.texts("trace_id", cases, then),
                after.texts("trace_id", cases, now),
                strict=True,
            )
        ]

    def counts(self) -> Counts:
        totals = np.bincount(self.outcomes, minlength=len(_OUTCOMES)).tolist()
        return Counts(
            regressions=totals[REGRESSION],
            improvements=totals[IMPROVEMENT],
            unchanged=totals[UNCHANGED],
            no_baseline=int((self.cases_of(self.moves == FAILING) | self.new_and_crashed).sum()),
            baseline_only=totals[BASELINE_ONLY],
            unjudged=int(self.cases_of(self.moves == UNJUDGED).sum()),
        )

    def report(
        self,
        baseline: Run,
        candidate: Run,
        limit: int = 50,
        offset: int = 0,
        *,
        alpha: float = 0.05,
        first: Sequence[str] = (),
    ) -> Comparison:
        """`offset` pages the regressions, led by those in `first`. Other lists hold their first `limit`."""
        regressions = self.order(self.outcomes == REGRESSION)
        leads = np.isin(regressions, [arrays.position(self.cases, each) or 0 for each in first])
        regressions = np.concatenate((regressions[leads], regressions[~leads]))
        unjudged = self.order(self.cases_of(self.moves == UNJUDGED))
        usage = {metric: found[0] for metric, found in self.usage_changes.items() if found}
        return Comparison(
            baseline=baseline.model_copy(update={"previous_run_id": None}),
            candidate=candidate.model_copy(update={"previous_run_id": None}),
            evaluators=self._evaluators(alpha),
            counts=self.counts(),
            regressions=self._changes(regressions[offset : offset + limit]),
            regressions_truncated=offset + limit < len(regressions),
            unjudged=self._changes(unjudged[:limit]),
            baseline_only=self.ids(np.flatnonzero(~self.after.ran)[:limit]),
            slices=[self._slice(key, alpha) for key in self.slice_tests],
            p95_latency_ms=usage.get("latency_ms"),
            tokens=usage.get("tokens"),
            cost_usd=usage.get("cost_usd"),
            warnings=self._warnings(baseline, candidate),
        )

    def _warnings(self, baseline: Run, candidate: Run) -> list[str]:
        found = [
            *warnings.subset_warnings(baseline, candidate),
            *warnings.pairing_warnings(self.pairing),
            *warnings.version_differences(self, baseline, candidate),
            *warnings.direction_warnings(self),
            *warnings.scale_warnings(self.baseline, self.candidate),
            *warnings.threshold_warnings(self.baseline, self.candidate),
            *warnings.left_out_warnings(self),
            *warnings.dispute_warnings(baseline, candidate),
        ]
        if (tested := len(self.slice_tests)) < len(self.slices):
            found.append(
                f"Of {len(self.slices):,} categories and tags, only the {tested:,} that fell most are listed."
            )
        return found

    def _slice(self, key: SliceKey, alpha: float) -> Slice:
        outcomes = self.outcomes[self.slices[key]]
        stats = paired.stats_by_evaluator(self.slice_tests[key], alpha)
        return Slice(
            kind=key[0],
            name=key[1],
            cases=len(outcomes),
            regressions=int((outcomes == REGRESSION).sum()),
            improvements=int((outcomes == IMPROVEMENT).sum()),
            evaluators=[SliceEvaluator(name=name, stats=each) for name, each in stats.items()],
        )

    def _evaluators(self, alpha: float) -> list[EvaluatorComparison]:
        stats = paired.stats_by_evaluator(self.tests, alpha)
        before, after = self._figures(self.before), self._figures(self.after)
        worse = arrays.tally(self.name, len(self.names), self.moves == WORSE).tolist()
        better = arrays.tally(self.name, len(self.names), self.moves == BETTER).tolist()
        return [
            EvaluatorComparison(
                name=name,
                direction=self.rules[index].direction,
                direction_in_doubt=name in self.directions_in_doubt,
                baseline=before[index],
                candidate=after[index],
                delta=_delta(before[index], after[index]),
                worse=worse[index],
                better=better[index],
                stats=stats.get(name) or Stats(),
            )
            for index, name in enumerate(self.names)
            if before[index].results or after[index].results
        ]

    def _figures(self, side: Side) -> list[Figures]:
        """Each evaluator's. The other run shows which evaluators a crash kept from judging."""
        found = []
        crashes = np.add(*self.crashes_of(side)).tolist()
        for name, own, crashed in zip(self.names, self.cells_of, crashes, strict=True):
            passes, fails = int(side.passes[own].sum()), int(side.fails[own].sum())
            trials = passes + fails + crashed * bool(self.has_verdict[own].any())
            update = {
                "task_errors": crashed,
                "trials": trials,
                "trial_pass_rate": arrays.share(passes, trials),
            }
            found.append(side.run.compared_figures.get(name, _NO_FIGURES).model_copy(update=update))
        return found


def _step(change: arrays.Floats, least: arrays.Floats) -> arrays.Floats:
    """The sign of each change that is large enough to count, else 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.floor(change * 1e6 + 0.5) / 1e6  # So that 0.85 to 0.8 is a full 0.05.
    return np.where(np.abs(rounded) >= least, np.sign(rounded), 0)


def _delta(before: Figures, after: Figures) -> Delta | None:
    old, new = before.trial_pass_rate, after.trial_pass_rate
    by_rate = None if old is None or new is None else Delta(d=new - old, unit="pass_rate")
    # A mean is over the trials that did not crash, so crashing on hard cases would raise it.
    if before.mean is None or after.mean is None or (by_rate and (before.task_errors or after.task_errors)):
        return by_rate
    return Delta(d=arrays.finite(after.mean - before.mean), unit="score")
