"""One trial: attempt the task, judge what it gave, and only then redact."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from signaldb_core import semconv
from signaldb_core.cases.case import Case
from signaldb_core.files.tables.cells import is_blank
from signaldb_core.text import cut
from signaldb_harness.evaluators.base import BaseEvaluator
from signaldb_harness.evaluators.checks import ExpectedError
from signaldb_harness.evaluators.judge import Judge
from signaldb_harness.evaluators.plans import Plan
from signaldb_harness.execution import event_loop
from signaldb_harness.execution.event_loop import settled
from signaldb_harness.execution.processes import START_SECONDS, Children, Raised, call_task
from signaldb_harness.execution.saving import Finished
from signaldb_harness.execution.steps import Step
from signaldb_harness.execution.workers import Job, Overrun
from signaldb_harness.models.base import CutShort, no_answer, priced
from signaldb_harness.models.pacing import Pacer
from signaldb_harness.payloads import RunPayloads
from signaldb_harness.privacy import OF_THE_RUN, Privacy
from signaldb_harness.report import Lines, Trial, labels_of
from signaldb_harness.tools import Recording
from signaldb_harness.tracing.heard import HeardSpan, finish_reason_in, message_in, tool_calls_in, usage_in
from signaldb_harness.tracing.judge_spans import judging
from signaldb_harness.tracing.traces import Tracing, TrialTrace
from signaldb_harness.values import PASSED, SKIP, Described, Output, Score, as_score, as_text, describe

_MUTABLE = (list, dict)
_NONE_APPLIES = Score(error="every evaluator skipped this case")


@dataclass(frozen=True, slots=True, kw_only=True)
class Trials:
    """What a run's trials share. `job` gives the steps of one of them, for `Workers` to run."""

    task: Callable[[Case], Any]
    timeout: float | None
    retries: int
    lines: Lines
    privacy: Privacy
    recording: Recording | None
    payloads: RunPayloads | None
    children: Children | None
    tracing: Tracing
    pacer: Pacer = field(default_factory=Pacer)

    def job(self, place: int, case: Case, number: int, plan: Plan) -> Job[Finished]:
        trial, output = Trial(case_id=case.id, trial=number, attempts=0), None
        trace = self.tracing.begin(case.id, number)
        # Where no span can be heard, what the task states and its `@tool` functions note is all there is.
        tools_doubt, is_deaf = None, self.tracing.why_unheard is not None
        while True:
            trial.attempts += 1
            earlier = len(trace.heard)
            step, value, error = yield from self._attempt(case, trace)
            heard = trace.heard[earlier:]
            if error is None:
                output = _as_output(value, step, heard)
                stated = (isinstance(value, Output) and value.tool_calls) or (is_deaf and step.tool_calls)
                tools_doubt = None if stated else trace.tools_doubt
                error = _no_answer(output, heard)
            is_expected = error is not None and _is_expected(plan[0], error)
            if error is None or is_expected or step.fault or trial.attempts > self.retries:
                break
            output = None
        trial.latency_ms = round(step.seconds * 1000, 3)
        if error is not None and not is_expected:
            trial.task_error = self.privacy.text(describe(error))
        if trace.span.is_recording():
            trial.trace_id, trial.span_id = f"{trace.ids[0]:032x}", f"{trace.ids[1]:016x}"
        self.tracing.end(trace, output, trial.task_error, trial.attempts)
        if not trace.usage_doubt or is_deaf:
            _note_usage(trial, output, [] if is_deaf else trace.heard)
        elif output is not None and output.cost_usd is not None:  # No span would overrule it.
            trial.cost_usd = float(output.cost_usd)

        if output is not None and error is None:
            answer = None if output.value is None else as_text(output.value)  # An evaluator may change it.
            trial.scores = yield from self._judge(case, output, plan, tools_doubt)
            answer = answer or self._message(heard, semconv.OUTPUT_MESSAGES) or answer
            trial.output, trial.output_ref = self._kept(answer)
        elif error is not None and is_expected:
            trial.scores = {plan[0].name: self.privacy.score(replace(PASSED, explanation=describe(error)))}
        asked = as_text(case.input) or self._message(heard, semconv.INPUT_MESSAGES) or ""
        given, trial.input_ref = self._kept(asked)
        scores = [(each, trial.scores[each.name]) for each in plan if each.name in trial.scores]
        labels = labels_of(case.category, case.tags, self.privacy)
        return place, trial, self.lines.of(trial, scores, labels, given)

    def _kept(self, text: str | None) -> tuple[str | None, str | None]:
        """The text for the results, and the reference of the whole of it."""
        if text is None:
            return None, None
        whole = self.privacy.whole(text)
        return cut(whole), self.payloads.keep(whole) if self.payloads else None

    def _attempt(self, case: Case, trace: TrialTrace) -> Job[tuple[Step, Any, BaseException | None]]:
        if self.children is None:
            faults = len(self.recording.stray_faults) if self.recording else 0
            step = Step(partial(self._call, case, trace), self.timeout, self.recording)
            value, error = yield step
            if self.recording:
                self.recording.blame(step, faults)
        else:
            # Starting a process is not the task's time.
            child, error = yield Step(self.children.take, START_SECONDS)
            step, value = Step(lambda: child.call(case, trace.ids, self.tracing), self.timeout), None
            if error is None:
                value, error = yield step
                self.children.put_back(child)
        if isinstance(error, Overrun):
            event_loop.replace_if_blocked()
        step.fault = step.fault or trace.fault
        return step, value, Described(describe(step.fault)) if step.fault else error

    def _call(self, case: Case, trace: TrialTrace) -> Any:
        if isinstance(case.input, _MUTABLE):  # A task that adds to its messages must not change the case.
            case = replace(case, input=_copied(case.input))
        return call_task(self.task, case, trace, self.pacer)

    def _message(self, heard: list[HeardSpan], key: str) -> str | None:
        return message_in(heard, key) if heard and not self.privacy.redactor.names(key) else None

    def _judge(
        self, case: Case, output: Output, plan: Plan, tools_doubt: str | None
    ) -> Job[dict[str, Score]]:
        scores = {}
        for evaluator in plan:
            # Most judges grade only the answer, so it takes a call that was seen to go astray to stop one.
            is_excused = isinstance(evaluator, Judge) and self.tracing.why_unheard is not None
            if tools_doubt and evaluator._reads_tool_calls(case) and not is_excused:
                scores[evaluator.name] = Score(error=f"the trial's tool calls are unknown: {tools_doubt}")
                continue
            limit = self.timeout and self.timeout + evaluator.extra_seconds
            score, error = yield Step(partial(self._evaluate, evaluator, case, output), limit)
            if isinstance(error, Overrun):
                event_loop.replace_if_blocked()
            if error is not None or score is not None:
                scores[evaluator.name] = self.privacy.score(
                    score if error is None else Score(error=describe(error))
                )
        return scores or {plan[0].name: _NONE_APPLIES}

    def _evaluate(self, evaluator: BaseEvaluator, case: Case, output: Output) -> Score | None:
        OF_THE_RUN.set(self.privacy)
        with judging():
            given = settled(evaluator.evaluate(case, output))
        return None if given is SKIP else as_score(given)


def _is_expected(evaluator: BaseEvaluator, error: BaseException) -> bool:
    """Only what the task itself raised: never a timeout, a dead process or a fault of a replay."""
    by_the_task = isinstance(error, Raised | CutShort) or not isinstance(error, Described)
    return by_the_task and isinstance(evaluator, ExpectedError) and evaluator.matches(describe(error))


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:  # It holds something like a client, which is meant to be shared.
        return value


def _as_output(value: Any, step: Step, heard: list[HeardSpan]) -> Output:
    calls = tuple(tool_calls_in(heard, step.tool_calls) if heard else step.tool_calls)
    if not isinstance(value, Output):
        return Output(value, tool_calls=calls)
    return replace(value, tool_calls=tuple(value.tool_calls or calls))


def _no_answer(output: Output, heard: list[HeardSpan]) -> CutShort | None:
    """An agent may recover from a reply that was cut, so its spans count only if it gave nothing."""
    if output.finish_reason is None:
        if not heard or not is_blank(output.value):
            return None
        output = replace(output, finish_reason=finish_reason_in(heard))
    return no_answer(output)


def _note_usage(trial: Trial, output: Output | None, heard: list[HeardSpan]) -> None:
    """What the task states, unless its spans show more: it may have returned the last of several replies."""
    if output is not None:
        trial.tokens_in, trial.tokens_out = (
            None if count is None else int(count) for count in (output.tokens_in, output.tokens_out)
        )
    cost = None if output is None else output.cost_usd
    traced = usage_in(heard) if heard else None
    if traced and traced.tokens[0] > (trial.tokens_in or 0) + (trial.tokens_out or 0):
        trial.tokens_in, trial.tokens_out = int(traced.tokens_in[0]), int(traced.tokens_out[0])
    elif output is not None:
        cost = priced(output).cost_usd
    if cost is None and traced and not math.isnan(traced.cost_usd[0]):
        cost = traced.cost_usd[0]
    trial.cost_usd = None if cost is None else float(cost)
