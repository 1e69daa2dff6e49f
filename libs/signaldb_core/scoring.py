"""One run's figures and cases."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pyarrow as pa

from signaldb_core import arrays, statistics
from signaldb_core.arrays import Flags, Floats, Ints
from signaldb_core.cells import Cells, Rows
from signaldb_core.columns import NO_ROWS
from signaldb_core.lazy import lazy
from signaldb_core.models.cases import CaseRow
from signaldb_core.models.runs import EvaluatorFigures, Figures, Interval, Latency, RunFigures
from signaldb_core.pass_rule import DEFAULT_RULE, FAIL, NO_VERDICT, PASS, VERDICT_NAMES, Rule, verdicts
from signaldb_core.scales import Ruler, Scale, assumed_scale
from signaldb_core.usage import Usage, percentile, usage_of

RunFilter = Literal["all", "failing", "errors", "flaky"]


class ScoredRun:
    """A run's results under the pass rule. Nothing that it gives depends on the order of the rows."""

    def __init__(self, results: pa.Table, rules: Mapping[str, Rule], spans: pa.Table = NO_ROWS) -> None:
        self.rules = rules
        self.rows = Rows(results, verdicts(results, rules))
        self.cells = Cells(self.rows)
        self._spans = spans

    def rule(self, name: str) -> Rule:
        return self.rules.get(name, DEFAULT_RULE)

    @lazy
    def usage(self) -> Usage:
        return usage_of(self.rows, self._spans)

    @lazy
    def score_ranges(self) -> dict[str, Scale]:
        names = self.rows.names
        return {
            names[at]: ends for at, ends in arrays.ranges(self.rows.name, len(names), self.rows.score).items()
        }

    @lazy
    def decided_by_score(self) -> list[str]:
        """The evaluators that have a verdict with neither a label nor the harness's word behind it."""
        rows = self.rows
        told = arrays.present(rows.table, "label") | arrays.present(rows.table, "verdict")
        bare = arrays.tally(
            rows.name, len(rows.names), (rows.verdict != NO_VERDICT) & ~told & (rows.name >= 0)
        )
        return [rows.names[index] for index in np.flatnonzero(bare).tolist()]

    def figures(self) -> RunFigures:
        rows, usage = self.rows, self.usage
        p50, p95 = percentile(usage.latency_ms, 50), percentile(usage.latency_ms, 95)
        return RunFigures(
            results=int(rows.is_result.sum()),
            cases=len(rows.cases),
            errors=int(rows.errored.sum()),
            task_errors=int(rows.trial_crashed.sum()),
            unlinked=int((rows.is_result & ~arrays.present(rows.table, "trace_id")).sum()),
            pass_rate=arrays.share((rows.verdict == PASS).sum(), (rows.verdict != NO_VERDICT).sum()),
            evaluators=[EvaluatorFigures(name=name, **dict(each)) for name, each in self._figures.items()],
            latency_ms=None if p50 is None or p95 is None else Latency(p50=p50, p95=p95),
            tokens=arrays.mean(usage.tokens),
            cost_usd=arrays.mean(usage.cost_usd),
            cost_source=usage.cost_source,
        )

    @lazy
    def compared_figures(self) -> dict[str, Figures]:
        """Each evaluator's figures without the results that have no case id."""
        if self.cells.has_case.all():
            return self._figures
        return self._figures_of(self.cells.has_case)

    @lazy
    def _figures(self) -> dict[str, Figures]:
        return self._figures_of(np.ones(len(self.cells.name), dtype=np.bool_))

    def _figures_of(self, counted: Flags) -> dict[str, Figures]:
        cells, names = self.cells, self.rows.names
        chosen, rows = np.flatnonzero(counted), cells.row[counted[cells.of_row]]
        return {
            name: self._evaluator_figures(name, chosen[own], self.rows.score[rows[its]])
            for name, own, its in zip(
                names,
                arrays.members(cells.name[chosen], len(names)),
                arrays.members(self.rows.name[rows], len(names)),
                strict=True,
            )
            if len(own)
        }

    def _evaluator_figures(self, name: str, own: Ints, scores: Floats) -> Figures:
        cells = self.cells
        figures = Figures(
            results=int(cells.results[own].sum()),
            errors=int(cells.errors[own].sum()),
            mean=arrays.mean(scores),
            pass_rate=None,
        )
        if len(rated := own[cells.verdict[own] != NO_VERDICT]):
            passes, trials = cells.passes[rated], cells.passes[rated] + cells.fails[rated]
            figures.pass_rate = int(passes.sum()) / int(trials.sum())
            figures.pass_rate_interval = statistics.wilson(
                figures.pass_rate, statistics.effective_cases(trials)
            )
            if trials.max() > 1:
                figures.flake = float(((passes > 0) & (passes < trials)).mean())
                figures.pass_hat_k = statistics.pass_hat_k(passes, trials)
        if figures.mean is not None:
            scored = own[cells.scores[own] > 0]
            figures.mean_interval = self._mean_interval(name, figures.mean, scored, scores[~np.isnan(scores)])
        return figures

    def _mean_interval(self, name: str, mean: float, own: Ints, scores: Floats) -> Interval:
        # An assumed scale is taken from this run alone, so that a comparison shows the run's usual interval.
        rule = self.rule(name)
        ruler = Ruler.covering(
            assumed_scale(self.score_ranges[name]) if rule.scale_assumed else rule.scale, scores
        )
        cases = statistics.effective_cases(self.cells.scores[own])
        if ruler.is_unit and arrays.all_zero_or_one(scores):
            return statistics.wilson(mean, cases)
        variance = statistics.padded_variance(ruler.shares(self.cells.mean[own]), 0.0)
        low, high = statistics.t_interval(float(ruler.shares(np.array(mean))), variance, cases, 0.0)
        return min(ruler.score(low), mean), max(ruler.score(high), mean)

    def case_row(self, case_id: str) -> CaseRow | None:
        case = arrays.position(self.rows.cases, case_id)
        if case is None:
            return None
        own = np.flatnonzero(self.cells.case == case)
        given = [verdict for verdict in self.cells.verdict[own].tolist() if verdict != NO_VERDICT]
        return CaseRow(
            case_id=case_id,
            category=self.rows.case_text("category", case),
            verdict=VERDICT_NAMES[min(given, default=NO_VERDICT)],
            cells=dict(
                zip((self.rows.names[at] for at in self.cells.name[own]), self.cells.cells(own), strict=True)
            ),
            trace_id=self.rows.case_text("trace_id", case),
            task_error=self.rows.case_text("task_error", case),
        )

    def case_usage(self, case_id: str) -> tuple[float | None, float | None]:
        """Latency in milliseconds and tokens, each the mean over the case's trials."""
        case = arrays.position(self.rows.cases, case_id)
        if case is None:
            return None, None
        own = self.rows.trial_case == case
        return arrays.mean(self.usage.latency_ms[own]), arrays.mean(self.usage.tokens[own])

    def case_ids(
        self, only: RunFilter = "all", evaluator: str | None = None, category: str | None = None
    ) -> list[str]:
        """Failing cases first, then by id. With `evaluator`, only its results are looked at."""
        chosen = self.matching(only, evaluator)
        if category is not None:
            names, categories = self.rows.categories
            chosen &= categories == arrays.position(names, category)
        failing = self.matching("failing", evaluator)
        order = [*np.flatnonzero(chosen & failing).tolist(), *np.flatnonzero(chosen & ~failing).tolist()]
        return [self.rows.cases[case] for case in order]

    def matching(self, only: RunFilter, evaluator: str | None) -> Flags:
        """Which cases the filter keeps."""
        rows, cells = self.rows, self.cells
        if only == "all" and evaluator is None:
            return np.ones(len(rows.cases), dtype=np.bool_)
        where = (
            cells.has_case
            & {
                "all": cells.has_case,
                "failing": cells.verdict == FAIL,
                "errors": cells.errors > 0,
                "flaky": (cells.passes > 0) & (cells.fails > 0),
            }[only]
        )
        if evaluator is not None:
            where &= cells.name == arrays.position(rows.names, evaluator)
        chosen = arrays.tally(cells.case, len(rows.cases), where) > 0
        if only == "errors" and evaluator is None:
            chosen |= rows.crashes[: len(rows.cases)] > 0
        return chosen
