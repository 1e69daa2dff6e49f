"""DeepEval's test runs: `.deepeval/.latest_test_run.json`, and the files in its results folder."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import CamelShape, Items, dig, shaped
from signaldb_core.files.harnesses.trials import (
    CaseIds,
    FileReport,
    FileScore,
    FileTrial,
    crash,
    fingerprint,
    said,
)
from signaldb_core.files.problems import refusal

# DeepEval's own names for cases, and pytest's for a parameter that is an object, count positions.
_POSITIONAL_NAME = re.compile(r"(conversational_)?test_case_(\d+|None)")
_POSITIONAL_PARAMETER = re.compile(r"\[(\w*case|golden)\d+\]$")


class _Metric(CamelShape):
    name: str = "Expectations"  # The one check that has no name.
    threshold: float | None = None
    success: bool | None = None
    score: float | None = None
    reason: str | None = None
    error: str | None = None
    flaky: bool = False
    evaluation_model: str | None = None

    @property
    def decides(self) -> bool:
        return not self.flaky and self.success is not None


class _Span(CamelShape):
    name: str | None = None
    error: str | None = None
    metrics_data: Items[_Metric] | None = None


class _Trace(CamelShape):
    status: str | None = None
    metrics_data: Items[_Metric] | None = None
    base_spans: Items[_Span] | None = None
    agent_spans: Items[_Span] | None = None
    llm_spans: Items[_Span] | None = None
    retriever_spans: Items[_Span] | None = None
    tool_spans: Items[_Span] | None = None

    @property
    def spans(self) -> list[_Span]:
        kinds = (self.base_spans, self.agent_spans, self.llm_spans, self.retriever_spans, self.tool_spans)
        return [span for spans in kinds for span in spans or ()]


class _Turn(CamelShape):
    role: str | None = None
    content: Any = None


class _Case(CamelShape):
    name: str | None = None
    success: bool | None = None
    metrics_data: Items[_Metric] | None = None
    expectations_data: _Metric | None = None
    trace: _Trace | None = None
    input: Any = None
    actual_output: Any = None
    expected_output: Any = None
    context: Any = None
    scenario: Any = None
    expected_outcome: Any = None
    turns: Items[_Turn] = []
    completion_time: float | None = None
    token_cost: Any = None
    input_token_count: Any = None
    output_token_count: Any = None
    metadata: Any = None
    additional_metadata: Any = None

    @property
    def question(self) -> Any:
        """A simulated user's turns differ from run to run, so a scenario comes first."""
        opening = next((turn.content for turn in self.turns if turn.role == "user"), None)
        return self.input or self.scenario or opening

    @property
    def metrics(self) -> Iterator[tuple[str, _Metric]]:
        own = [*(self.metrics_data or ()), *filter(None, [self.expectations_data])]
        yield from ((metric.name, metric) for metric in own)
        if self.trace:
            names = {metric.name for metric in own}  # It copies most of a trace's metrics to its case.
            yield from ((each.name, each) for each in self.trace.metrics_data or () if each.name not in names)
            for span in self.trace.spans:
                yield from ((f"{span.name}/{metric.name}", metric) for metric in span.metrics_data or ())


class _Run(CamelShape):
    test_cases: Items[_Case]
    conversational_test_cases: Items[_Case] = []
    test_passed: int | None = None
    test_failed: int | None = None
    identifier: Any = None
    hyperparameters: Any = None
    dataset_alias: Any = None
    dataset_version: Any = None


def read(content: Content) -> FileReport:
    document = content.document
    if dig(document, "testRunLink") and not dig(document, "testRunData"):
        raise refusal(
            "it only links to a run on Confident AI: set DEEPEVAL_RESULTS_FOLDER, and use the file there"
        )
    run = shaped(_Run, dig(document, "testRunData") or document, "a DeepEval test run")
    cases = [*run.test_cases, *run.conversational_test_cases]
    if (counted := (run.test_passed or 0) + (run.test_failed or 0)) > len(cases):
        raise refusal(f"DeepEval counted {counted:,} test cases, but the file holds {len(cases):,}")
    return FileReport(
        trials=_trials(cases),
        agent=said(run.hyperparameters, "agent"),
        version=said(run.hyperparameters, "version") or run.identifier,
        set=run.dataset_alias,
        set_version=run.dataset_version,
    )


def _trials(cases: list[_Case]) -> Iterator[FileTrial]:
    directions = _directions(metric for case in cases for metric in case.metrics)
    ids = CaseIds()
    attempts: Counter[str] = Counter()
    for case in cases:
        expected = [case.expected_output or case.expected_outcome, case.context]
        case_id = ids.of(_name(case), {"input": case.question, "expected": expected})
        scores = [_score(name, metric, directions) for name, metric in case.metrics]
        replies = [turn.content for turn in case.turns if turn.role == "assistant"]
        yield FileTrial(
            case_id=case_id,
            trial=attempts[case_id],
            scores=scores,
            passed=case.success,
            task_error=_task_error(case),
            category=dig(case.metadata or case.additional_metadata, "category"),
            latency_ms=None if case.completion_time is None else case.completion_time * 1000,
            tokens_in=case.input_token_count,
            tokens_out=case.output_token_count,
            cost_usd=case.token_cost,
            input=case.question,
            output=replies[-1] if replies else case.actual_output,
        )
        attempts[case_id] += 1


def _name(case: _Case) -> str:
    """A name that counts positions would pass to another case when one is added, so the input stands in."""
    name, question = (case.name or "").strip(), case.question
    if name and not question:
        return name
    if not name or _POSITIONAL_NAME.fullmatch(name):
        return question.strip() if isinstance(question, str) and question.strip() else fingerprint(question)
    return _POSITIONAL_PARAMETER.sub(f"[{fingerprint(question)}]", name)


def _task_error(case: _Case) -> str | None:
    if case.success or case.trace is None or case.trace.status != "ERRORED":
        return None
    return next((span.error for span in case.trace.spans if span.error), "the task failed")


def _directions(metrics: Iterable[tuple[str, _Metric]]) -> dict[str, str | None]:
    """For each metric that decides a case, the side of its threshold on which it passes.

    The name cannot tell: Toxicity, Bias, Hallucination and Misuse ran the other way in earlier versions.
    """
    shown: dict[str, set[str]] = defaultdict(set)
    for name, metric in metrics:
        if not metric.decides:
            continue
        sides, score, threshold = shown[name], metric.score, metric.threshold
        if score is None or threshold is None or metric.error:
            continue
        if score != threshold:
            sides.add("higher" if (score > threshold) == metric.success else "lower")
        elif metric.success and threshold in (0, 1):  # Strict mode asks for the best score.
            sides.add("higher" if threshold else "lower")
    return {name: sides.pop() if len(sides) == 1 else None for name, sides in shown.items()}


def _score(name: str, metric: _Metric, directions: dict[str, str | None]) -> FileScore:
    direction = directions.get(name) if metric.decides else "neutral"
    if not metric.decides and name in directions:
        name += " (flaky)" if metric.flaky else " (no threshold)"
    if metric.error is not None:
        score = crash(metric.error, name)
    else:
        passed = metric.success if metric.decides else None
        score = FileScore(name=name, score=metric.score, passed=passed, explanation=metric.reason)
    score.direction, score.evaluator = direction, metric.evaluation_model
    return score
