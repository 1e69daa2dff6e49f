"""A run's trials, in memory and in its results file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
import pyarrow as pa

from signaldb_core.errors import BadData
from signaldb_core.files.content import Content
from signaldb_core.files.options import EXPORT_MARK, EXPORT_VERSION, LOCAL_LIMITS, ReadOptions
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.records.names import composed
from signaldb_core.records.tags import tags_text
from signaldb_core.text import fits
from signaldb_harness.evaluators.base import About, BaseEvaluator
from signaldb_harness.privacy import Privacy
from signaldb_harness.values import Score

if TYPE_CHECKING:
    from signaldb_core.models.ingests import Upload
    from signaldb_core.models.runs import RunFigures
    from signaldb_core.scoring.scored_run import ScoredRun

_VERDICTS = {True: "pass", False: "fail", None: None}


@dataclass(frozen=True, slots=True, kw_only=True)
class RunIdentity:
    """Which run this is, of which agent, on which set."""

    run_id: str
    agent: str
    version: str
    set: str
    set_version: str | None


@dataclass(slots=True, kw_only=True)
class Trial:
    """One try of one case, as it was written: its texts are redacted."""

    case_id: str
    trial: int
    output: str | None = None
    task_error: str | None = None
    scores: Mapping[str, Score] = field(default_factory=dict)
    attempts: int = 1
    latency_ms: float | None = 0.0  # Of the last attempt.
    tokens_in: int | None = None
    tokens_out: int | None = None
    cost_usd: float | None = None
    trace_id: str | None = None
    span_id: str | None = None
    # With `payloads`, where its whole input and output are.
    input_ref: str | None = None
    output_ref: str | None = None


class Lines:
    """Writes trials as rows of an export, so that the file names its own run."""

    def __init__(self, identity: RunIdentity) -> None:
        self._ending = b"," + orjson.dumps({**asdict(identity), EXPORT_MARK: EXPORT_VERSION})[1:] + b"\n"

    def of(
        self,
        trial: Trial,
        scores: Iterable[tuple[BaseEvaluator | About, Score]],
        labels: dict[str, str],
        given: str | None,
    ) -> bytes:
        """Only a trial's first row describes it. Each has `labels`: the case's category and tags."""
        rows = [_row(trial, evaluator, score) for evaluator, score in scores]
        rows = rows or [{"case_id": trial.case_id, "trial": trial.trial}]
        first = rows[0]
        first["input"], first["output"], first["latency_ms"] = given, trial.output, trial.latency_ms
        for name in ("task_error", "tokens_in", "tokens_out", "cost_usd", "input_ref", "output_ref"):
            if (value := getattr(trial, name)) is not None:
                first[name] = value
        if trial.attempts > 1:
            first["attempts"] = trial.attempts
        lines = []
        for row in rows:
            row |= labels
            if trial.trace_id:
                row["trace_id"], row["span_id"] = trial.trace_id, trial.span_id
            lines.append(orjson.dumps(row)[:-1] + self._ending)
        return b"".join(lines)


def subset_ending(case_subset: str | None) -> bytes:
    """What ends each line of a run with this mark."""
    if case_subset is None:
        return b"}\n"
    return b"," + orjson.dumps({"case_subset": case_subset})[1:] + b"\n"


def fitted_mark(words: str) -> str:
    """A server refuses a longer one."""
    return words if fits(words) else words.encode()[: MAX_IDENTITY_BYTES - 3].decode(errors="ignore") + "…"


def labels_of(category: str | None, tags: Sequence[str], privacy: Privacy) -> dict[str, str]:
    found = {
        "category": privacy.maybe(category and category.strip()),
        "tags": tags_text(map(privacy.text, tags)) if tags else None,
    }
    return {name: text for name, text in found.items() if text}


def _row(trial: Trial, evaluator: BaseEvaluator | About, score: Score) -> dict[str, Any]:
    row: dict[str, Any] = {"case_id": trial.case_id, "trial": trial.trial, "name": evaluator.name}
    for name, value in (
        ("score", score.value),
        ("verdict", _VERDICTS[score.passed]),
        ("label", score.label),
        ("error", score.error),
        ("explanation", score.explanation),
        ("judge_tokens", score.tokens),
        ("judge_cost_usd", score.cost_usd),
        ("evaluator", evaluator.version),
        ("direction", evaluator.direction),
    ):
        if value is not None:
            row[name] = value
    if evaluator.scale:
        row["scale_min"], row["scale_max"] = evaluator.scale
    return row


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
    case_subset: str | None = None  # If the run left some of its set out, words on that.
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
        cases = dict.fromkeys(trial.case_id for trial in self.trials)
        return [case for case in cases if not resolved[composed(case)]]

    @property
    def judge_cost_usd(self) -> float | None:
        """The total. None without a judge, or if the cost of one of its answers is unknown."""
        return self._judging[1]

    @property
    def judge_tokens(self) -> int | None:
        return self._judging[0]

    @cached_property
    def _judging(self) -> tuple[int | None, float | None]:
        from signaldb_core.scoring.usage import judging_of

        rows = [
            {
                "name": name,
                "error": score.error,
                "judge_tokens": score.tokens,
                "judge_cost_usd": score.cost_usd,
            }
            for trial in self.trials
            for name, score in trial.scores.items()
        ]
        return judging_of(pa.Table.from_pylist(rows))

    def __repr__(self) -> str:
        return f"<Report of run {self.run_id}: {len(self.trials):,} trials in {self.file}>"


def outcomes_in(file: Path) -> dict[str, bool]:
    """By `composed` id, whether each case of a file has all its trials, and no failure or error in any."""
    return _resolved(_scored(file))


def _scored(file: Path, run_id: str | None = None) -> "ScoredRun":
    from signaldb_core.files.options import format_of_name
    from signaldb_core.files.reading import read_results
    from signaldb_core.scoring.scored_run import ScoredRun

    content = file.read_bytes()
    if run_id is not None and content and run_id_in(content) != run_id:
        raise BadData(f"{file} now holds another run's results")
    try:
        results = read_results(content, hint=format_of_name(file.name)).results
    except BadData as error:
        raise BadData(f"{file}: {error}", details=error.details) from None
    return ScoredRun.alone(results)


def run_id_in(content: bytes) -> str | None:
    found = Content(content, ReadOptions(), LOCAL_LIMITS).first_object.get("run_id")
    return found if isinstance(found, str) else None


def _resolved(run: "ScoredRun") -> dict[str, bool]:
    from signaldb_core.scoring.pass_rule import FAIL

    rows = run.rows
    troubled = np.bincount(rows.case, (rows.verdict == FAIL) | rows.errored | rows.crashed, rows.units)
    trials = np.bincount(rows.trial_case, minlength=rows.units)
    fine = (troubled == 0) & (trials == trials.max())
    return dict(zip(rows.cases, fine.tolist(), strict=False))
