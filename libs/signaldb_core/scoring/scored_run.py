"""One run's figures and cases."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from signaldb_core.lazy import lazy
from signaldb_core.models.cases import CaseRow
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import EvaluatorFigures, Figures, Interval, Latency, RunFigures
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Flags, Floats, Ints
from signaldb_core.records.columns import NO_ROWS, REJECTED
from signaldb_core.records.names import composed, folded
from signaldb_core.scoring import doubts
from signaldb_core.scoring.cells import Cells, Rows, crashes_by_evaluator
from signaldb_core.scoring.pass_rule import (
    DEFAULT_RULE,
    FAIL,
    NO_VERDICT,
    PASS,
    VERDICT_NAMES,
    Rule,
    rules_for,
)
from signaldb_core.scoring.scales import Scale, WidenedScale, assumed_scale
from signaldb_core.scoring.shown_trials import shown_trials
from signaldb_core.scoring.usage import Usage, judging_of, percentile, usage_of
from signaldb_core.stats import statistics

RunFilter = Literal["all", "failing", "errors", "flaky"]


class VerdictCounts(NamedTuple):
    """What the pass rate of a run is made of. Added up, they give that of several runs."""

    passes: int = 0
    verdicts: int = 0
    trials: int = 0  # Those that have the verdicts.
    crashes: int = 0

    @property
    def pass_rate(self) -> float | None:
        """A crash fails as many verdicts as the average trial has."""
        prevented = self.crashes * (self.verdicts / self.trials if self.trials else 1)
        return arrays.share(self.passes, self.verdicts + prevented)


class ScoredRun:
    """A run's results under the pass rule. Nothing that it gives depends on the order of the rows."""

    def __init__(self, results: pa.Table, rules: Mapping[str, Rule], spans: pa.Table = NO_ROWS) -> None:
        self.rules = rules
        self.rows = Rows(results, rules)
        self.cells = Cells(self.rows)
        self._spans = spans
        self._shown_texts: dict[str, tuple[list[str], Ints]] = {}

    @classmethod
    def alone(
        cls,
        results: pa.Table,
        settings: Mapping[str, EvaluatorSettings] | None = None,
        spans: pa.Table = NO_ROWS,
    ) -> Self:
        """Under the rules that its own results give. Runs that are compared share theirs: see `line_up`."""
        return cls(results, rules_for([results], settings or {}), spans)

    def take_usage(self, usage: Usage, as_sent: pa.Table) -> None:
        """In place of its spans: the usage that they gave these results, under the case ids as sent."""
        if not as_sent["case_id"].equals(self.rows.table["case_id"]):
            order = np.zeros(self.rows.trials, dtype=np.int64)
            order[self.rows.trial] = Rows(as_sent, self.rules).trial
            usage = Usage(**{each.name: getattr(usage, each.name)[order] for each in fields(usage)})
        self.usage = usage

    def rule(self, name: str) -> Rule:
        return self.rules.get(name, DEFAULT_RULE)

    @lazy
    def usage(self) -> Usage:
        return usage_of(self.rows, self._spans)

    @lazy
    def score_ranges(self) -> dict[str, Scale]:
        names = self.rows.names
        return {
            names[at]: ends
            for at, ends in arrays.ranges(self.rows.name, len(names), self.rows.judge_score).items()
        }

    @lazy
    def evaluator_versions(self) -> dict[str, list[str]]:
        return self._texts_by_evaluator("evaluator")

    @lazy
    def sent_directions(self) -> dict[str, list[str]]:
        return self._texts_by_evaluator("direction")

    def _texts_by_evaluator(self, column: str) -> dict[str, list[str]]:
        rows, found = self.rows, dict[str, list[str]]()
        texts, text = arrays.encode(rows.table, column)
        named = (text >= 0) & (rows.name >= 0)
        for key in arrays.group(rows.name[named] * len(texts) + text[named])[0].tolist():
            found.setdefault(rows.names[key // len(texts)], []).append(texts[key % len(texts)])
        return found

    @lazy
    def decided_by_score(self) -> list[str]:
        """The evaluators with a verdict that rests on a default, and not on what a harness or label said."""
        rows = self.rows
        bare = (rows.judge_verdict != NO_VERDICT) & ~rows.stated & (rows.name >= 0)
        return sorted(
            {rows.names[index] for index in np.unique(rows.name[bare]).tolist()} | self.answered_yes_or_no
        )

    @lazy
    def answered_yes_or_no(self) -> set[str]:
        """The evaluators whose verdicts come from labels such as `yes`, where that may be the bad answer."""
        rows = self.rows
        if not (unsure := {name for name in rows.names if doubts.answers_in_doubt(name, self.rule(name))}):
            return unsure
        answers = rows.yes_or_no & (rows.name >= 0)
        return unsure & {rows.names[index] for index in np.unique(rows.name[answers]).tolist()}

    @lazy
    def scored_rows(self) -> dict[str, Ints]:
        """Each evaluator's rows that have a score."""
        rows = self.rows
        scored = np.flatnonzero(~np.isnan(rows.judge_score) & (rows.name >= 0))
        members = arrays.members(rows.name[scored], len(rows.names))
        return {name: scored[own] for name, own in zip(rows.names, members, strict=True)}

    def scores_and_verdicts(self, name: str) -> tuple[Floats, Ints]:
        """An evaluator's scores, and the verdict that a harness or label stated with each."""
        rows, own = self.rows, self.scored_rows[name]
        return rows.judge_score[own], np.where(rows.stated[own], rows.judge_verdict[own], NO_VERDICT)

    @lazy
    def verdict_counts(self) -> VerdictCounts:
        rows = self.rows
        judged = (rows.verdict != NO_VERDICT) & rows.survived
        return VerdictCounts(
            passes=int((judged & (rows.verdict == PASS)).sum()),
            verdicts=int(judged.sum()),
            trials=int((arrays.tally(rows.trial, rows.trials, judged) > 0).sum()),
            crashes=int(rows.trial_crashed.sum()),
        )

    @lazy
    def evaluator_crashes(self) -> Ints:
        cells, rows = self.cells, self.rows
        return np.add(*crashes_by_evaluator(cells.name, cells.case, rows.crashes, len(rows.names)))

    def figures(self) -> RunFigures:
        rows, usage = self.rows, self.usage
        p50, p95 = percentile(usage.latency_ms, 50), percentile(usage.latency_ms, 95)
        judge_tokens, judge_cost = judging_of(rows.table)
        return RunFigures(
            results=int(rows.is_result.sum()),
            cases=len(rows.cases),
            errors=int(rows.errored.sum()),
            task_errors=int(rows.trial_crashed.sum()),
            rejected=sum(
                int((at == arrays.position(texts, REJECTED)).sum())
                for texts, at in (arrays.encode(rows.table, column) for column in ("error", "task_error"))
                if REJECTED in texts
            ),
            unlinked=int((rows.is_result & ~arrays.present(rows.table, "trace_id")).sum()),
            pass_rate=self.verdict_counts.pass_rate,
            evaluators=[EvaluatorFigures(name=name, **dict(each)) for name, each in self._figures.items()],
            latency_ms=None if p50 is None or p95 is None else Latency(p50=p50, p95=p95),
            tokens=arrays.mean(usage.tokens),
            cost_usd=arrays.mean(usage.cost_usd),
            cost_source=usage.cost_source,
            judge_tokens=judge_tokens,
            judge_cost_usd=judge_cost,
            reviews=rows.reviews.counts() if rows.reviews else None,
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

    def figures_of(self, name: str, crashes: int) -> EvaluatorFigures | None:
        """Where the results are only part of a run, which has given this evaluator so many crashes."""
        cells = self.cells
        own = cells.name == arrays.position(self.rows.names, name)
        if not own.any():
            return None
        figures = self._evaluator_figures(name, np.flatnonzero(own), cells.row[own[cells.of_row]], crashes)
        return EvaluatorFigures(name=name, **dict(figures))

    def _figures_of(self, counted: Flags) -> dict[str, Figures]:
        cells, names = self.cells, self.rows.names
        chosen, rows = np.flatnonzero(counted), cells.row[counted[cells.of_row]]
        return {
            name: self._evaluator_figures(name, chosen[own], rows[its], crashes)
            for name, crashes, own, its in zip(
                names,
                self.evaluator_crashes.tolist(),
                arrays.members(cells.name[chosen], len(names)),
                arrays.members(self.rows.name[rows], len(names)),
                strict=True,
            )
            if len(own)
        }

    def _evaluator_figures(self, name: str, own: Ints, rows: Ints, crashes: int) -> Figures:
        cells, scores, verdict = self.cells, self.rows.score[rows], self.rows.verdict[rows]
        scores = scores[~np.isnan(scores)]
        figures = Figures(
            results=len(rows),
            errors=int(cells.errors[own].sum()),
            task_errors=crashes,
            scored=len(scores),
            judged=int((verdict != NO_VERDICT).sum()),
            mean=arrays.mean(scores),
            pass_rate=None,
        )
        if reviews := self.rows.reviews:
            figures.reviews = reviews.counts(arrays.position(self.rows.names, name))
        if figures.judged:
            figures.pass_rate = int((verdict == PASS).sum()) / figures.judged
            verdicts = np.bincount(self.rows.case[rows[verdict != NO_VERDICT]])
            figures.pass_rate_interval = statistics.wilson(
                figures.pass_rate, statistics.effective_cases(verdicts)
            )
            passed, figures.trials = self.passes_and_trials(own, crashes)
            figures.trial_pass_rate = arrays.share(passed, figures.trials)
            figures.doubt = self.doubt(name)
            rated = own[cells.has_verdict[own]]
            passes, trials = cells.passes[rated], (cells.passes + cells.fails + cells.crashes)[rated]
            if trials.max() > 1:
                figures.flake = float(((passes > 0) & (passes < trials)).mean())
                figures.pass_hat_k = statistics.pass_hat_k(passes, trials)
        if figures.mean is not None:
            # An assumed scale is taken from this run alone, so that a comparison shows its usual interval.
            rule = self.rule(name)
            figures.scale = assumed_scale(self.score_ranges.get(name)) if rule.scale_assumed else rule.scale
            scale = WidenedScale.covering(figures.scale, scores)
            figures.mean_interval = self._mean_interval(
                scale, figures.mean, own[cells.scores[own] > 0], scores
            )
        return figures

    def passes_and_trials(self, own: Ints, crashes: int) -> tuple[int, int]:
        """The two parts of the `trial_pass_rate` of an evaluator with these cells and crashes."""
        passes, fails = int(self.cells.passes[own].sum()), int(self.cells.fails[own].sum())
        return passes, passes + fails + crashes * bool(self.cells.has_verdict[own].any())

    def doubt(self, name: str) -> Literal["direction", "threshold"] | None:
        """The default that an evaluator's verdicts rest on, if that may not suit it."""
        if name not in self.decided_by_score:
            return None
        if direction_in_doubt(name, self):
            return "direction"
        return "threshold" if doubts.threshold_in_doubt(self.rule(name)) else None

    def _mean_interval(self, scale: WidenedScale, mean: float, own: Ints, scores: Floats) -> Interval:
        cases = statistics.effective_cases(self.cells.scores[own])
        if scale.is_unit and arrays.all_zero_or_one(scores):
            return statistics.wilson(mean, cases)
        variance = statistics.padded_variance(scale.shares(self.cells.mean[own]), 0.0)
        low, high = statistics.t_interval(float(scale.shares(np.array(mean))), variance, cases, 0.0)
        return min(scale.score(low), mean), max(scale.score(high), mean)

    def case_row(self, case_id: str) -> CaseRow | None:
        case = arrays.position(self.rows.cases, composed(case_id))
        if case is None:
            return None
        own = np.flatnonzero(self.cells.case == case)
        given = [verdict for verdict in self.cells.verdict[own].tolist() if verdict != NO_VERDICT]
        categories, category = self.rows.categories
        return CaseRow(
            case_id=self.rows.cases[case],
            category=categories[category[case]] if category[case] >= 0 else None,
            verdict=VERDICT_NAMES[min(given, default=FAIL if self.rows.crashes[case] else NO_VERDICT)],
            cells=dict(
                zip((self.rows.names[at] for at in self.cells.name[own]), self.cells.cells(own), strict=True)
            ),
            trace_id=self._shown_text("trace_id", case),
            task_error=self._shown_text("task_error", case),
        )

    @lazy
    def _shown(self) -> Flags:
        return shown_trials(self.rows, self.rules, np.arange(len(self.rows.cases)))

    def _shown_text(self, column: str, case: int) -> str | None:
        """That of the case's worst trial. Found for all cases at once, since a list asks for each."""
        if column not in self._shown_texts:
            rows = self.rows
            texts, codes = rows.traces if column == "trace_id" else arrays.encode(rows.table, column)
            self._shown_texts[column] = (
                texts,
                rows.earliest(np.where(self._shown, codes, -1), rows.case, rows.units),
            )
        texts, codes = self._shown_texts[column]
        return texts[int(codes[case])] if codes[case] >= 0 else None

    def case_ids(
        self, only: RunFilter = "all", evaluator: str | None = None, category: str | None = None
    ) -> list[str]:
        """Failing cases first, then by id. With `evaluator`, only its results are looked at."""
        chosen = self.matching(only, evaluator)
        if category is not None:
            names, categories = self.rows.categories
            chosen &= np.isin(
                categories, [at for at, name in enumerate(names) if folded(name) == folded(category)]
            )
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
                "flaky": (cells.pass_rate > 0) & (cells.pass_rate < 1),
            }[only]
        )
        if evaluator is not None:
            where &= cells.name == arrays.position(rows.names, evaluator)
        chosen = arrays.tally(cells.case, len(rows.cases), where) > 0
        crashed = rows.crashes[: len(rows.cases)] > 0
        if only == "errors" and evaluator is None:
            chosen |= crashed
        if only == "failing" and evaluator is None:
            chosen |= crashed & (arrays.tally(cells.case, rows.units, cells.has_verdict)[: len(crashed)] == 0)
        return chosen


def direction_in_doubt(name: str, *runs: ScoredRun) -> bool:
    """By the evaluator's results in all of these runs, which were scored under the same rules."""
    if any(name in run.answered_yes_or_no for run in runs):
        return True
    parts = [run.scores_and_verdicts(name) for run in runs if name in run.scored_rows]
    if not parts or not runs[-1].rule(name).direction_assumed:
        return False
    scores, stated = map(np.concatenate, zip(*parts, strict=True))
    return bool(doubts.direction_in_doubt(name, [doubts.signs_of(name, scores, stated)]))
