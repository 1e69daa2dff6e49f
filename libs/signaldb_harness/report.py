"""A run's trials, in memory and in its results file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from signaldb_core.errors import BadData
from signaldb_core.files.cells import EXPORT_MARK, EXPORT_VERSION
from signaldb_harness.evaluators import Evaluator
from signaldb_harness.values import Score

if TYPE_CHECKING:
    from signaldb_core.models.ingests import Upload
    from signaldb_core.models.runs import RunFigures
    from signaldb_core.scoring import ScoredRun

_VERDICTS = {True: "pass", False: "fail", None: None}


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    run_id: str
    agent: str
    version: str
    set: str
    set_version: str


@dataclass(slots=True, kw_only=True)
class Trial:
    """One try of one case, as it was written: its texts are redacted."""

    case_id: str
    trial: int
    output: str | None = None
    task_error: str | None = None
    scores: Mapping[str, Score] = field(default_factory=dict)
    attempts: int = 1
    latency_ms: float = 0.0  # Of the last attempt.
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost_usd: float | None = None
    trace_id: str | None = None
    span_id: str | None = None


def lines_of(
    trial: Trial, identity: Identity, evaluators: Sequence[Evaluator], category: str | None, given: str
) -> bytes:
    """Rows of an export, so that the file names its own run. Only the first describes the trial."""
    shared: dict[str, Any] = {
        "trial": trial.trial,
        "category": category,
        "trace_id": trial.trace_id,
        "span_id": trial.span_id,
        "run_id": identity.run_id,
        "agent": identity.agent,
        "version": identity.version,
        "set": identity.set,
        "set_version": identity.set_version,
        EXPORT_MARK: EXPORT_VERSION,
    }
    rows = [_row(each, trial.scores[each.name]) for each in evaluators if each.name in trial.scores] or [{}]
    rows[0].update(
        task_error=trial.task_error,
        input=given,
        output=trial.output,
        latency_ms=trial.latency_ms,
        tokens_in=trial.tokens_in,
        tokens_out=trial.tokens_out,
        cost_usd=trial.cost_usd,
        attempts=trial.attempts if trial.attempts > 1 else None,
    )
    wholes = ({"case_id": trial.case_id, **row, **shared} for row in rows)
    return b"".join(orjson.dumps({k: v for k, v in row.items() if v is not None}) + b"\n" for row in wholes)


def _row(evaluator: Evaluator, score: Score) -> dict[str, Any]:
    low, high = evaluator.scale or (None, None)
    return {
        "name": evaluator.name,
        "score": score.value,
        "verdict": _VERDICTS[score.passed],
        "label": score.label,
        "error": score.error,
        "explanation": score.explanation,
        "evaluator": evaluator.version,
        "direction": evaluator.direction,
        "scale_min": low,
        "scale_max": high,
        "judge_tokens": score.tokens,
        "judge_cost_usd": score.cost_usd,
    }


@dataclass(kw_only=True, repr=False)
class Report:
    """`trials` are in the cases' order. The figures are read from `file` when first asked for."""

    run_id: str
    agent: str
    version: str
    set: str
    set_version: str
    file: Path
    trials: list[Trial]
    warnings: list[str]
    upload: "Upload | None" = None

    @cached_property
    def _scored(self) -> "ScoredRun":
        return _scored(self.file, self.run_id)

    @cached_property
    def figures(self) -> "RunFigures":
        """Under the default pass rule: a server may have settings of its own for an evaluator."""
        return self._scored.figures()

    @property
    def unresolved(self) -> list[str]:
        """The cases with a trial that failed, crashed or could not be judged."""
        resolved = _resolved(self._scored)
        return [case for case in dict.fromkeys(t.case_id for t in self.trials) if not resolved[case]]

    @property
    def judge_cost_usd(self) -> float | None:
        """The total. None without a judge, or if one of the calls that report usage has no price."""
        costs = [score.cost_usd for score in self._judged()]
        return None if not costs or None in costs else sum(filter(None, costs))

    @property
    def judge_tokens(self) -> int | None:
        return sum(score.tokens or 0 for score in self._judged()) or None

    def _judged(self) -> Iterator[Score]:
        scores = (score for trial in self.trials for score in trial.scores.values())
        return (score for score in scores if score.tokens is not None or score.cost_usd is not None)

    def __repr__(self) -> str:
        return f"<Report of run {self.run_id}: {len(self.trials):,} trials in {self.file}>"


def outcomes_in(file: Path) -> dict[str, bool]:
    """Whether each case of a results file has all its trials, and no failure or error in any."""
    return _resolved(_scored(file))


def _scored(file: Path, run_id: str | None = None) -> "ScoredRun":
    from signaldb_core.files import format_of_name, read_results
    from signaldb_core.pass_rule import rules_for
    from signaldb_core.scoring import ScoredRun

    content = file.read_bytes()
    if run_id is not None and content and run_id_in(content) != run_id:
        raise BadData(f"{file} now holds another run's results")
    try:
        results = read_results(content, hint=format_of_name(file.name)).results
    except BadData as error:
        raise BadData(f"{file}: {error}", details=error.details) from None
    return ScoredRun(results, rules_for([results], {}))


def run_id_in(content: bytes) -> str | None:
    from signaldb_core.files.content import Content
    from signaldb_core.files.options import LOCAL_LIMITS, ReadOptions

    found = Content(content, ReadOptions(), LOCAL_LIMITS).first_object.get("run_id")
    return found if isinstance(found, str) else None


def _resolved(run: "ScoredRun") -> dict[str, bool]:
    import numpy as np

    from signaldb_core.pass_rule import FAIL

    rows = run.rows
    troubled = np.bincount(rows.case, (rows.verdict == FAIL) | rows.errored | rows.crashed, rows.units)
    trials = np.bincount(rows.trial_case, minlength=rows.units)
    fine = (troubled == 0) & (trials == trials.max())
    return dict(zip(rows.cases, fine.tolist(), strict=False))
