"""A Pydantic Evals report, as `EvaluationReportAdapter.dump_json` writes it."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import Any

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import Entries, Items, Shape, dig, shaped
from signaldb_core.files.harnesses.trials import FileReport, FileScore, FileTrial, crash, said, with_planned


class _Source(Shape):
    name: str


class _Result(Shape):
    value: Any
    reason: str | None = None
    source: _Source
    evaluator_version: str | None = None


class _EvaluatorFailure(Shape):
    name: str
    error_message: str
    source: _Source


class _Attempt(Shape):
    name: str
    source_case_name: str | None = None
    inputs: Any = None
    metadata: Any = None
    trace_id: str | None = None
    span_id: str | None = None


class _Failure(_Attempt):
    error_message: str


class _Case(_Attempt):
    output: Any = None
    metrics: Entries[Any] = {}
    assertions: Entries[_Result]
    scores: Entries[_Result]
    labels: Entries[_Result]
    task_duration: float
    evaluator_failures: Items[_EvaluatorFailure] = []


class _Report(Shape):
    name: str
    dataset_name: str | None = None
    experiment_metadata: Any = None
    cases: Items[_Case]
    failures: Items[_Failure] = []


def read(content: Content) -> FileReport:
    report = shaped(_Report, content.document, "a Pydantic Evals report")
    # A failure bears its evaluator's class name, while that evaluator's results may bear several others.
    yielded: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for case in report.cases:
        for name, result in (case.assertions | case.scores | case.labels).items():
            yielded[result.source.name][name] = None
    crashed = (replace(_trial(each), task_error=each.error_message) for each in report.failures)
    trials = chain((_scored(case, yielded) for case in report.cases), crashed)
    repeats = {each.source_case_name: _repeat(each)[1] for each in (*report.cases, *report.failures)}
    return FileReport(
        trials=with_planned(trials, lambda case_id: range(1, repeats.get(case_id, 0) + 1)),
        agent=said(report.experiment_metadata, "agent") or report.dataset_name,
        version=said(report.experiment_metadata, "version") or report.name,
        set=report.dataset_name,
    )


def _repeat(attempt: _Attempt) -> tuple[int | None, int]:
    """Which of how many, as in `refund [2/3]`."""
    found = attempt.source_case_name and re.search(r"\[([0-9]{1,9})/([0-9]{1,9})\]$", attempt.name)
    return (int(found[1]), int(found[2])) if found else (None, 0)


def _trial(attempt: _Attempt) -> FileTrial:
    return FileTrial(
        case_id=attempt.source_case_name or attempt.name,
        trial=_repeat(attempt)[0],
        trace_id=attempt.trace_id,
        span_id=attempt.span_id,
        category=dig(attempt.metadata, "category"),
        input=attempt.inputs,
    )


def _scored(case: _Case, yielded: dict[str, dict[str, None]]) -> FileTrial:
    trial = _trial(case)
    trial.output, trial.latency_ms = case.output, case.task_duration * 1000
    trial.tokens_in, trial.tokens_out = case.metrics.get("input_tokens"), case.metrics.get("output_tokens")
    trial.cost_usd = case.metrics.get("cost")
    for name, result in chain(case.assertions.items(), case.scores.items(), case.labels.items()):
        is_label = isinstance(result.value, str) and name in case.labels
        trial.scores.append(
            FileScore(
                name=name,
                score=None if is_label else result.value,
                label=result.value if is_label else None,
                passed=result.value if isinstance(result.value, bool) else None,
                explanation=result.reason,
                evaluator=result.evaluator_version and f"{result.source.name}@{result.evaluator_version}",
            )
        )
    answered = {score.name for score in trial.scores}
    for source, failure in {failure.source.name: failure for failure in case.evaluator_failures}.items():
        lost = [name for name in yielded[source] if name not in answered] or [failure.name]
        trial.scores += [crash(failure.error_message, name) for name in lost]
    return trial
