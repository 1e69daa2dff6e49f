"""One run's figures and cases."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from signaldb_core import arrays
from signaldb_core.arrays import Flags, Floats
from signaldb_core.cells import Cells, Rows
from signaldb_core.columns import NO_ROWS
from signaldb_core.models.cases import CaseRow
from signaldb_core.models.runs import EvaluatorFigures, Figures, Latency, RunFigures
from signaldb_core.pass_rule import DEFAULT_RULE, FAIL, NO_VERDICT, PASS, VERDICT_NAMES, Rule, verdicts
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

    @cached_property
    def usage(self) -> Usage:
        return usage_of(self.rows, self._spans)

    @cached_property
    def categories(self) -> list[str | None]:
        return self.rows.case_texts("category")

    @cached_property
    def trace_ids(self) -> list[str | None]:
        return self.rows.case_texts("trace_id")

    @cached_property
    def task_errors(self) -> list[str | None]:
        return self.rows.case_texts("task_error")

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

    @cached_property
    def compared_figures(self) -> dict[str, Figures]:
        """Each evaluator's figures without the results that have no case id."""
        if self.cells.has_case.all():
            return self._figures
        return self._figures_of(self.cells.has_case)

    @cached_property
    def _figures(self) -> dict[str, Figures]:
        return self._figures_of(np.ones(len(self.cells.name), dtype=np.bool_))

    def _figures_of(self, counted: Flags) -> dict[str, Figures]:
        cells, names = self.cells, self.rows.names
        rows = cells.row[counted[cells.of_row]]
        return {
            name: self._evaluator_figures(
                self.rule(name), np.flatnonzero(counted)[own], self.rows.score[rows[its]]
            )
            for name, own, its in zip(
                names,
                arrays.members(cells.name[counted], len(names)),
                arrays.members(self.rows.name[rows], len(names)),
                strict=True,
            )
            if len(own)
        }

    def _evaluator_figures(self, rule: Rule, own: arrays.Ints, scores: Floats) -> Figures:
        cells = self.cells
        passes, fails = cells.passes[own], cells.fails[own]
        return Figures(
            results=int(cells.results[own].sum()),
            errors=int(cells.errors[own].sum()),
            mean=arrays.mean(scores),
            pass_rate=arrays.share(passes.sum(), passes.sum() + fails.sum()),
        )

    def case_row(self, case_id: str) -> CaseRow | None:
        case = arrays.position(self.rows.cases, case_id)
        if case is None:
            return None
        own = np.flatnonzero(self.cells.case == case)
        given = [verdict for verdict in self.cells.verdict[own].tolist() if verdict != NO_VERDICT]
        return CaseRow(
            case_id=case_id,
            category=self.categories[case],
            verdict=VERDICT_NAMES[min(given, default=NO_VERDICT)],
            cells={self.rows.names[self.cells.name[index]]: self.cells.cell(index) for index in own},
            trace_id=self.trace_ids[case],
            task_error=self.task_errors[case],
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
            chosen &= np.array([each == category for each in self.categories], dtype=np.bool_)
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
