"""An EvalBeacon run, or its `report.json`, which holds a baseline and a candidate."""

from typing import Any, Literal

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import Items, Shape, choose_system, dig, require_version, shaped
from signaldb_core.files.harnesses.trials import FileReport, FileScore, FileTrial, crash
from signaldb_core.harness_facts import OVERALL

_WHAT = "an EvalBeacon report"
_OF_THE_TRIAL = ("trace_id", "category", "latency_ms", "tokens_in", "tokens_out", "cost_usd", "output")


class _Judge(Shape):
    score: Any
    passed: bool
    rationale: str | None = None
    judge_model: str = "judge"
    judge_version: str = "1"


class _Result(Shape):
    id: str
    status: Literal["pass", "fail", "error"]
    reasons: Items[str] = []
    judge: _Judge | None = None
    category: Any = None
    trace_id: str | None = None
    latency_ms: Any = None
    tokens_in: Any = None
    tokens_out: Any = None
    cost_usd: Any = None
    output: Any = None


class _Run(Shape):
    schema_version: str
    name: str = "run"
    model: str | None = None
    dataset_version: str
    evaluator_version: str | None = None
    config: Any = None
    results: Items[_Result]


def read(content: Content) -> FileReport:
    document = content.document
    require_version(dig(document, "schema_version"), 1, _WHAT)
    sides = {side: run for side in ("baseline", "candidate") if (run := dig(document, side))}
    _, chosen = choose_system(sides or {str(dig(document, "name")): document}, content.options.system)
    run = shaped(_Run, chosen, _WHAT)
    return FileReport(
        trials=(_trial(result, run) for result in run.results),
        agent=run.model,
        version=dig(run.config, "revision"),
        set=run.dataset_version,
        set_version=run.dataset_version,
    )


def _trial(result: _Result, run: _Run) -> FileTrial:
    trial = FileTrial(case_id=result.id, **{name: getattr(result, name) for name in _OF_THE_TRIAL})
    reasons = "; ".join(result.reasons)
    if result.status != "error":
        trial.passed = passed = result.status == "pass"
        version = run.evaluator_version and f"evalbeacon@{run.evaluator_version}"
        trial.scores = [
            FileScore(name=OVERALL, score=passed, passed=passed, explanation=reasons, evaluator=version)
        ]
    elif "judge" in reasons.lower():  # Only its words tell a failed judge from a crashed agent.
        trial.scores = [crash(reasons, OVERALL), crash(reasons, "judge")]
    else:
        trial.task_error = reasons
    if judge := result.judge:
        trial.scores.append(
            FileScore(
                name="judge",
                score=judge.score,
                passed=judge.passed,
                explanation=judge.rationale,
                evaluator=f"{judge.judge_model}@{judge.judge_version}",
                direction="higher",
                scale=(1, 5),
            )
        )
    return trial
