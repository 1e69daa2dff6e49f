"""One trial: attempt the task, judge what it gave, and only then redact."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from signaldb_harness import event_loop
from signaldb_harness.cases import Case
from signaldb_harness.checks import ExpectedError
from signaldb_harness.evaluators import Evaluator
from signaldb_harness.event_loop import settled
from signaldb_harness.models import priced
from signaldb_harness.plans import Plan
from signaldb_harness.privacy import OF_THE_RUN, Privacy
from signaldb_harness.processes import START_SECONDS, Children, Raised
from signaldb_harness.report import Lines, Trial
from signaldb_harness.saving import Finished
from signaldb_harness.steps import Step
from signaldb_harness.tools import Recording
from signaldb_harness.values import PASSED, SKIP, Described, Output, Score, as_score, as_text, describe
from signaldb_harness.workers import Job, Overrun

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from signaldb_harness.tracing import Tracing

_MUTABLE = (list, dict)
_NONE_APPLIES = Score(error="every evaluator skipped this case")


@dataclass(frozen=True, slots=True, kw_only=True)
class Trials:
    task: Callable[[Case], Any]
    timeout: float | None
    retries: int
    lines: Lines
    privacy: Privacy
    recording: Recording | None
    children: Children | None
    tracing: "Tracing | None"

    def job(self, place: int, case: Case, number: int, plan: Plan) -> Job[Finished]:
        trial, output = Trial(case_id=case.id, trial=number, attempts=0), None
        span = self.tracing.begin(case.id, number) if self.tracing else None
        while True:
            trial.attempts += 1
            step, value, error = yield from self._attempt(case, span)
            is_expected = error is not None and _is_expected(plan[0], error)
            if error is None or is_expected or step.fault or trial.attempts > self.retries:
                break
        trial.latency_ms = round(step.seconds * 1000, 3)
        if error is None:
            output = _as_output(value, step, trial)
        elif not is_expected:
            trial.task_error = self.privacy.text(describe(error))
        if self.tracing and span:
            ids = span.get_span_context()
            trial.trace_id, trial.span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
            self.tracing.end(span, output, trial.task_error, trial.attempts)

        if output is not None:
            answer = None if output.value is None else as_text(output.value)  # An evaluator may change it.
            trial.scores = yield from self._judge(case, output, plan)
            trial.output = self.privacy.maybe(answer)
        elif error is not None and is_expected:
            trial.scores = {plan[0].name: self._redacted(replace(PASSED, explanation=describe(error)))}
        given, category = (
            self.privacy.text(as_text(case.input)),
            self.privacy.maybe(case.category and case.category.strip()),
        )
        return place, trial, self.lines.of(trial, plan, category, given)

    def _attempt(self, case: Case, span: "Span | None") -> Job[tuple[Step, Any, BaseException | None]]:
        if self.children is None:
            step = Step(partial(self._call, case, span), self.timeout, self.recording)
            value, error = yield step
        else:
            # Starting a process is not the task's time.
            child, error = yield Step(self.children.take, START_SECONDS)
            ids = span.get_span_context() if span else None
            parent = ids and (ids.trace_id, ids.span_id)
            step, value = Step(lambda: child.call(case, parent, self.tracing), self.timeout), None
            if error is None:
                value, error = yield step
                self.children.put_back(child)
        if isinstance(error, Overrun):
            event_loop.replace_if_blocked()
        return step, value, Described(describe(step.fault)) if step.fault else error

    def _call(self, case: Case, span: "Span | None") -> Any:
        if self.tracing and span:
            self.tracing.enter(span)
        if isinstance(case.input, _MUTABLE):  # A task that adds to its messages must not change the case.
            case = replace(case, input=_copied(case.input))
        return settled(self.task(case))

    def _judge(self, case: Case, output: Output, plan: Plan) -> Job[dict[str, Score]]:
        scores = {}
        for evaluator in plan:
            limit = self.timeout and self.timeout + evaluator.extra_seconds
            score, error = yield Step(partial(self._evaluate, evaluator, case, output), limit)
            if isinstance(error, Overrun):
                event_loop.replace_if_blocked()
            if error is not None or score is not None:
                scores[evaluator.name] = self._redacted(
                    score if error is None else Score(error=describe(error))
                )
        return scores or {plan[0].name: _NONE_APPLIES}

    def _evaluate(self, evaluator: Evaluator, case: Case, output: Output) -> Score | None:
        OF_THE_RUN.set(self.privacy)
        given = settled(evaluator.evaluate(case, output))
        return None if given is SKIP else as_score(given)

    def _redacted(self, score: Score) -> Score:
        if score.label is None and score.explanation is None and score.error is None:
            return score
        label, explanation, error = map(self.privacy.maybe, (score.label, score.explanation, score.error))
        return replace(score, label=label, explanation=explanation, error=error)


def _is_expected(evaluator: Evaluator, error: BaseException) -> bool:
    """Only what the task itself raised: never a timeout, a dead process or a fault of a replay."""
    by_the_task = isinstance(error, Raised) or not isinstance(error, Described)
    return by_the_task and isinstance(evaluator, ExpectedError) and evaluator.matches(describe(error))


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds something like a client, which is meant to be shared.
        return value


def _as_output(value: Any, step: Step, trial: Trial) -> Output:
    """Also note its usage in the trial."""
    if not isinstance(value, Output):
        return Output(value, tool_calls=tuple(step.tool_calls))
    output = priced(replace(value, tool_calls=tuple(value.tool_calls or step.tool_calls)))
    trial.tokens_in, trial.tokens_out = (
        None if count is None else int(count) for count in (output.tokens_in, output.tokens_out)
    )
    trial.cost_usd = None if output.cost_usd is None else float(output.cost_usd)
    return output
