"""Has judges grade answers that are already there, and reads their verdicts by the pass rule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from signaldb_core.cases.case import Case, declares_checks
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.files.reading import read_results
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_harness.cases import Cases
from signaldb_harness.evaluators.base import as_evaluators
from signaldb_harness.evaluators.judge import Judge
from signaldb_harness.evaluators.plans import Plan, plan
from signaldb_harness.execution import event_loop
from signaldb_harness.execution.runner import check_numbers
from signaldb_harness.execution.steps import Step
from signaldb_harness.execution.workers import Job, Overrun, Workers
from signaldb_harness.models.base import Model
from signaldb_harness.privacy import OF_THE_RUN, Privacy
from signaldb_harness.report import Trial
from signaldb_harness.tracing.judge_spans import judging
from signaldb_harness.values import SKIP, Output, Score, as_score, describe

_WATCH_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Question:
    """One answer to grade. Its scores go into `trial`. An answer that is an exception cannot be graded."""

    case: Case
    answer: Any
    trial: Trial


@dataclass(frozen=True, kw_only=True)
class Bench:
    """The judges to try: `evaluators`, and with `judge_model` each case's declared `judge` too."""

    evaluators: Iterable[Any] = ()
    judge_model: Model | None = None
    concurrency: int = 1
    timeout: float | None = None
    redact: bool = True

    def plans(self, cases: Sequence[Case]) -> dict[str, Plan]:
        """By case id, for the cases that any of them grades. Raises `BadData` before any money is spent."""
        shared, asked = as_evaluators(self.evaluators), []
        check_numbers(len(cases), 1, self.concurrency, self.timeout, 0)
        for case in cases:
            rubric = (
                case.expected.get("judge") if self.judge_model and declares_checks(case.expected) else None
            )
            if shared or rubric:
                asked.append(replace(case, expected=rubric and {"judge": rubric}))
        if not asked:
            raise BadData(
                "there is no judge to try: give --evaluators, or --judge-model and cases with a rubric"
            )
        plans = dict(
            zip((case.id for case in asked), plan(Cases(asked), shared, self.judge_model, None), strict=True)
        )
        for each in shared:
            if not isinstance(each, Judge) and any(map(each._reads_tool_calls, asked)):
                raise BadData(
                    f"{quoted(each.name)} needs the agent's tool calls, and here are only its answers"
                )
        return plans

    def grade(
        self,
        questions: Sequence[Question],
        plans: Mapping[str, Plan],
        progress: Callable[[Trial], None] | None,
    ) -> None:
        privacy = Privacy(self.redact)
        jobs = (self._job(each, plans[each.case.id], privacy) for each in questions)
        workers = Workers(jobs, max(min(self.concurrency, len(questions)), 1))
        try:
            workers.start()
            done = False
            while not done:
                done = workers.wait(_WATCH_SECONDS)
                for trial in workers.finished():
                    if progress:
                        progress(trial)
        finally:
            workers.stop()

    def _job(self, question: Question, judges: Plan, privacy: Privacy) -> Job[Trial]:
        scores = {}
        for judge in judges:
            limit = self.timeout and self.timeout + judge.extra_seconds
            score, error = yield Step(partial(_score, judge.evaluate, question, privacy), limit)
            if isinstance(error, Overrun):
                event_loop.replace_if_blocked()
            if error or score:
                scores[judge.name] = privacy.score(Score(error=describe(error)) if error else score)
        question.trial.scores = scores
        return question.trial


def _score(evaluate: Callable[[Case, Output], object], question: Question, privacy: Privacy) -> Score | None:
    if isinstance(question.answer, Exception):
        raise question.answer
    OF_THE_RUN.set(privacy)
    output = question.answer if isinstance(question.answer, Output) else Output(question.answer)
    with judging():
        given = event_loop.settled(evaluate(question.case, output))
    return None if given is SKIP else as_score(given)


def rows_of(lines: bytes, settings: Mapping[str, EvaluatorSettings]) -> Rows:
    """From the lines of a results file."""
    results = read_results(lines).results
    return Rows(results, rules_for([results], settings))
