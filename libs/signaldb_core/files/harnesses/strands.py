"""A Strands Evals report: parallel lists, with an entry for each case and evaluator."""

from collections import Counter
from typing import Any

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import Items, Shape, dig, shaped
from signaldb_core.files.harnesses.trials import CaseIds, FileReport, FileScore, FileTrial, crash
from signaldb_core.files.problems import refusal
from signaldb_core.harness_facts import OVERALL

# Strands scores a crash as 0, and only the start of the reason tells it from a real one.
_TASK_FAILED, _EVALUATOR_FAILED = "An error occurred:", "Evaluator error:"


class _Case(Shape):
    name: str | None = None
    evaluator: str | None = None
    input: Any = None
    expected_output: Any = None
    actual_output: Any = None
    metadata: Any = None


class _Detail(Shape):
    label: str | None = None


class _Report(Shape):
    evaluator_name: str | None = None
    cases: Items[_Case]
    scores: Items[Any]
    test_passes: Items[bool]
    reasons: Items[str | None]
    detailed_results: Items[Items[_Detail]] = []


def read(content: Content) -> FileReport:
    report = shaped(_Report, content.document, "a Strands report")
    details = report.detailed_results or [[] for _ in report.cases]
    lists = (report.cases, report.scores, report.test_passes, report.reasons, details)
    if len(set(map(len, lists))) > 1:
        raise refusal("not a Strands report: its lists of cases, scores and reasons differ in length")
    trials: dict[tuple[str, int], FileTrial] = {}
    ids = CaseIds()
    seen: Counter[tuple[str, str]] = Counter()
    for case, value, passed, reason, parts in zip(*lists, strict=True):
        case_id = ids.of(case.name or "", {"input": case.input, "expected": case.expected_output})
        name = case.evaluator or report.evaluator_name or OVERALL
        number = seen[case_id, name]
        seen[case_id, name] += 1
        trial = trials.setdefault(
            (case_id, number),
            FileTrial(
                case_id=case_id,
                trial=number,
                category=dig(case.metadata, "category"),
                input=case.input,
                output=case.actual_output,
            ),
        )
        reason = reason or ""
        unjudged = not passed and not parts  # A judge's own words may start like a crash's.
        if reason.startswith(_TASK_FAILED) and unjudged:
            trial.task_error = reason.removeprefix(_TASK_FAILED)
        elif reason.startswith(_EVALUATOR_FAILED) and unjudged:
            trial.scores.append(crash(reason.removeprefix(_EVALUATOR_FAILED).strip(), name))
        elif passed and parts and all(part.label == "not_applicable" for part in parts):
            # Its 0 is filler.
            trial.scores.append(FileScore(name=name, label="not_applicable", explanation=reason))
        else:
            trial.scores.append(FileScore(name=name, score=value, passed=passed, explanation=reason))
    return FileReport(trials=trials.values())
