"""The harness's evaluators on the answers in production traces."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from signaldb_core.cases.case import Case, check_names, local_checks
from signaldb_core.errors import BadData
from signaldb_core.files.problems import quoted
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.arrivals import TraceAnswer
from signaldb_core.models.scores import EARLIEST_TIME, END_OF_TIME, MAX_EXPLANATION_CHARACTERS, NewScore
from signaldb_core.text import clean, excerpt, fits
from signaldb_harness.cases import Cases
from signaldb_harness.evaluators.base import BaseEvaluator, as_evaluators
from signaldb_harness.evaluators.checks import ExpectedError
from signaldb_harness.evaluators.plans import Plan, plan
from signaldb_harness.evaluators.workspace import CommandSucceeds, FileContains, FileExists
from signaldb_harness.execution.runner import check_numbers
from signaldb_harness.judging.bench import Bench, Question
from signaldb_harness.report import Trial
from signaldb_harness.tracing.judge_spans import only_judging
from signaldb_harness.values import Described, Output, Score, ToolCall

_NEED_A_TASK = (ExpectedError, FileExists, FileContains, CommandSucceeds)


class Grader:
    """The bench's evaluators, and `checks` as a case's `expected` declares them.

    Raises:
        BadData: One of them needs what a trace lacks, such as a reference answer.
    """

    def __init__(
        self, bench: Bench, checks: Mapping[str, Any] | None = None, *, parse_json: bool = False
    ) -> None:
        self._bench, self._parse_json, self.concurrency = bench, parse_json, bench.concurrency
        check_numbers(1, 1, bench.concurrency, bench.timeout, 0)
        shared = as_evaluators(bench.evaluators)
        if checks is not None and not check_names(checks):
            raise BadData('--checks must be an object of checks, such as {"must_not_contain": ["sorry"]}')
        if not (shared or checks):
            raise BadData("nothing would score the traces: give --evaluators or --checks")
        unfit = [*local_checks(checks), *(each.name for each in shared if isinstance(each, _NEED_A_TASK))]
        if unfit or "error_contains" in (checks or ()):
            name = quoted(unfit[0] if unfit else "error_contains")
            raise BadData(f"{name} needs the task's workspace or error, and a trace has only its answer")
        try:
            [self.plan] = plan(Cases([Case("", checks, id="a trace")]), shared, bench.judge_model, None)
        except BadData as error:
            reason = error.details[0].reason if error.details else str(error)
            raise BadData(f"these evaluators cannot score a trace: {reason}") from None

    def lacking(self, answer: TraceAnswer) -> Plan:
        return tuple(each for each in self.plan if each.name not in answer.scored_by)

    def grade(
        self, answers: Sequence[TraceAnswer], keep: Callable[[TraceAnswer, list[NewScore]], None]
    ) -> None:
        """`keep` hears of each trace as it is finished."""
        by_id = {each.trace_id: each for each in answers}

        def finished(trial: Trial) -> None:
            answer, scores = by_id[trial.case_id], trial.scores
            own = (each for each in self.plan if each.name in scores)
            keep(answer, [_as_sent(answer, each, scores[each.name]) for each in own])

        plans = {each.trace_id: self.lacking(each) for each in answers}
        with only_judging():
            self._bench.grade(list(map(self._question, answers)), plans, finished)

    def _question(self, answer: TraceAnswer) -> Question:
        about = {name: getattr(answer, name) for name in ("trace_id", "span_id", "agent", "version")}
        case = Case(answer.input, id=answer.trace_id, category=answer.category, metadata=about)
        value: Any = answer.output
        if self._parse_json:
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        output = Output(value, tool_calls=[ToolCall(each.name, each.arguments) for each in answer.tool_calls])
        unread = Described("the answer or its tools' arguments are over 1 MiB, or nested too deeply")
        return Question(case, unread if answer.cut else output, Trial(case_id=case.id, trial=1))


def _as_sent(answer: TraceAnswer, evaluator: BaseEvaluator, score: Score) -> NewScore:
    explanation = score.explanation
    if score.error and not fits(score.error):
        explanation = "\n".join(filter(None, (score.error, explanation)))
    low, high = evaluator.scale or (None, None)
    said = {
        "name": evaluator.name,
        "evaluator": _short(evaluator.version),
        "direction": evaluator.direction,
        "scale_min": low,
        "scale_max": high,
        "score": score.value,
        "label": _short(score.label),
        "verdict": None if score.passed is None else "pass" if score.passed else "fail",
        "error": _short(score.error),
        "explanation": explanation and excerpt(explanation, MAX_EXPLANATION_CHARACTERS),
        "judge_tokens": score.tokens,
        "judge_cost_usd": score.cost_usd,
        # So that a backlog counts in the hours in which it happened.
        "time": answer.time if EARLIEST_TIME <= answer.time < END_OF_TIME else None,
        "once": True,  # Two scorers may send at the same moment, and a judge words each answer anew.
    }
    return NewScore.model_validate(said | answer.model_dump(include={"trace_id", "span_id"}))


def _short(text: str | None) -> str | None:
    if text is None or fits(text := clean(text)):
        return text
    return text.encode()[: MAX_IDENTITY_BYTES - len("…".encode())].decode(errors="ignore") + "…"
