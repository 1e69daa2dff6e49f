"""beetle's `report.json`, and its `cases.jsonl`, which has the same rows without the manifest."""

from collections import defaultdict
from typing import Any, Literal

from pydantic import Field

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import Items, Shape, dig, require_version, shaped, shaped_lines
from signaldb_core.files.harnesses.trials import FileReport, FileScore, FileTrial, crash, with_planned

ROW_KEYS = {"case_id", "trial", "status", "scores"}


class _Score(Shape):
    name: str
    value: Any = None
    status: Literal["pass", "fail", "error", "timeout"]
    reason: str | None = None


class _Row(Shape):
    case_id: str | int
    trial: int
    status: str
    scores: Items[_Score]
    output: Any = None
    error: str | None = None
    duration_ms: Any = None


class _Evaluator(Shape):
    name: str
    score_range: tuple[float, float] | None = None
    higher_is_better: bool = True


class _Manifest(Shape):
    suite_hash: str
    repeat: int = Field(1, lt=2**31)
    evaluators: Items[_Evaluator]


class _Report(Shape):
    schema_version: int
    manifest: _Manifest
    results: Items[_Row]


def read(content: Content) -> FileReport:
    if content.first_object.keys() >= ROW_KEYS:
        rows = list(shaped_lines(_Row, content, "a beetle result"))
        shown = {name: _Evaluator(name=name, higher_is_better=False) for name in _lower_is_better(rows)}
        return FileReport(
            trials=(_trial(row, shown) for row in rows),
            warnings=["cases.jsonl gives no evaluator's direction or scale: report.json does"],
        )
    require_version(dig(content.document, "schema_version"), 1, "a beetle report")
    report = shaped(_Report, content.document, "a beetle report")
    evaluators = {evaluator.name: evaluator for evaluator in report.manifest.evaluators}
    trials = (_trial(row, evaluators) for row in report.results)
    return FileReport(
        trials=with_planned(trials, lambda _: range(report.manifest.repeat)),
        set=f"suite-{report.manifest.suite_hash[:12]}",
        set_version=report.manifest.suite_hash,
    )


def _lower_is_better(rows: list[_Row]) -> list[str]:
    """The evaluators whose verdicts show it: each score that failed is above each that passed."""
    values: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
    for row in rows:
        for score in row.scores:
            if isinstance(score.value, int | float):
                values[score.name, score.status].append(score.value)
    return [
        name
        for (name, status), failed in values.items()
        if status == "fail" and (passed := values.get((name, "pass"))) and min(failed) > max(passed)
    ]


def _trial(row: _Row, evaluators: dict[str, _Evaluator]) -> FileTrial:
    # A trial's status is also `error` when only an evaluator failed.
    crashed = not row.scores and row.status not in ("pass", "fail")
    return FileTrial(
        case_id=str(row.case_id),
        trial=row.trial,
        scores=[_score(score, evaluators.get(score.name)) for score in row.scores],
        passed={"pass": True, "fail": False}.get(row.status),
        task_error=row.error or row.status if crashed else None,
        latency_ms=row.duration_ms,
        output=row.output,
    )


def _score(found: _Score, evaluator: _Evaluator | None) -> FileScore:
    if found.status in ("pass", "fail"):
        score = FileScore(
            name=found.name, score=found.value, passed=found.status == "pass", explanation=found.reason
        )
    else:
        score = crash(found.reason, found.name)
    if evaluator:
        score.direction = "higher" if evaluator.higher_is_better else "lower"
        score.scale = evaluator.score_range
    return score
