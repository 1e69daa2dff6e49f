"""What every harness's file is read into, and the rule that holds for all of them.

A trial that its harness calls failed never passes here, and one that it calls passed never fails.
A failed judge stays an evaluator error.

A reader gives a `Trial` for every attempt in the file, even one without scores. It sets `Trial.passed`
if the harness has a verdict on the whole attempt, and `Score.passed` if it has one on a single check.
`to_results` does the rest, so a reader never needs to make the two agree.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from signaldb_core.files.harnesses.shapes import dig
from signaldb_core.files.json_text import shallow
from signaldb_core.files.options import FileLimits
from signaldb_core.files.problems import refusal, too_many_rows
from signaldb_core.files.tables.cells import KINDS, MAX_CASE_ID_BYTES, STRICT, BadCell, as_text
from signaldb_core.files.tables.table import ParsedTable, ResultsFile, check
from signaldb_core.harness_facts import NOT_RUN, OVERALL
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.records.columns import NO_SCORE
from signaldb_core.text import clean, fits


@dataclass(slots=True, kw_only=True)
class FileScore:
    """One evaluator's result on one trial. With the direction `neutral` it is shown but never judged."""

    name: str
    score: object = None  # Anything but a finite number is an evaluator error, unless `passed` is given.
    label: str | None = None
    passed: bool | None = None  # The harness's own verdict.
    error: str | None = None
    explanation: str | None = None
    evaluator: str | None = None
    direction: str | None = None
    scale: tuple[float, float] | None = None


@dataclass(slots=True, kw_only=True)
class FileTrial:
    """One attempt at one case. With a `task_error` the agent crashed, and any scores are dropped."""

    case_id: str
    trial: int | None = None
    scores: list[FileScore] = field(default_factory=list)
    passed: bool | None = None  # The harness's verdict on the whole trial. It overrules the scores'.
    task_error: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    category: object = None
    latency_ms: object = None
    tokens_in: object = None
    tokens_out: object = None
    cost_usd: object = None
    input: object = None
    output: object = None


@dataclass(slots=True, kw_only=True)
class FileReport:
    """All that a reader found in a file: its trials, and what it says about their run."""

    trials: Iterable[FileTrial]
    agent: object = None
    version: object = None
    set: object = None
    set_version: object = None
    warnings: list[str] = field(default_factory=list)


def said(metadata: object, what: str) -> Any:
    """The `agent` or `version` that a user wrote into a harness's free-form metadata."""
    keys = {"agent": ("agent", "agent_name"), "version": ("agent_version", "version")}[what]
    return next((value for key in keys if (value := dig(metadata, key))), None)


def crash(message: str | None, name: str) -> FileScore:
    """An evaluator's failure. Its type is the exception's name, where the message starts with one."""
    named = re.match(r"([A-Z]\w{0,80}(?:Error|Exception|Timeout))\b", message or "")
    return FileScore(name=name, error=named[1] if named else "evaluator_error", explanation=message)


def part(score: FileScore) -> FileScore:
    """A check that only feeds into another's verdict, and so is shown but never judged.

    It needs a name of its own, since a direction holds for all of an evaluator's results.
    """
    return replace(score, name=f"{score.name} (part)", direction="neutral")


def with_planned(trials: Iterable[FileTrial], plan: Callable[[str], range]) -> Iterator[FileTrial]:
    """Adds the repeats that a file declares and lacks. `plan` gives the numbers of a case's trials."""
    made: defaultdict[str, set[int | None]] = defaultdict(set)
    for trial in trials:
        made[trial.case_id].add(trial.trial)
        yield trial
    for case_id, numbers in made.items():
        planned = plan(case_id)
        why = f"{NOT_RUN}the file holds {len(numbers):,} of this case's {len(planned):,} repeats"
        lacking = (number for number in planned if number not in numbers)
        for number in islice(lacking, max(len(planned) - len(numbers), 0)):
            yield FileTrial(case_id=case_id, trial=number, task_error=why)


def fingerprint(value: object) -> str:
    """Stands in for the id of a case that has none, and is the same in every run."""
    return hashlib.sha256(json.dumps(shallow(value), sort_keys=True).encode()).hexdigest()[:12]


class CaseIds:
    """Keeps different cases apart, since as trials of one case a pass would hide a failure.

    The first case with a name is known by that alone, so adding another later does not change its id.
    """

    def __init__(self) -> None:
        self._owners: dict[str, list[str]] = {}

    def of(self, name: str, details: Mapping[str, object]) -> str:
        """The name, then hashes of as many of the details as it takes. Equal cases get equal ids."""
        marks = [f"{what}-{fingerprint(value)}" for what, value in details.items()]
        for length in range(len(marks)):
            case_id = " ".join([name, *marks[:length]]).strip()
            if case_id and self._owners.setdefault(case_id, marks) == marks:
                return case_id
        return " ".join([name, *marks]).strip()


def to_results(report: FileReport, format: str, limits: FileLimits) -> ResultsFile:
    cells = ParsedTable(rows=0, columns={})
    set_version = fitted_id(report.set_version)
    text_bytes = 0
    for trial in _settled(report.trials, limits):
        for row in _rows(trial):
            if cells.rows == limits.rows:
                raise too_many_rows(limits.rows)
            for name, value in (*row.items(), ("set_version", set_version)):
                if value is not None:
                    column = cells.columns.setdefault(name, [])
                    column += [None] * (cells.rows - len(column))
                    column.append(value)
                    text_bytes += len(value) if isinstance(value, str) else 0
            if text_bytes > limits.text_bytes:
                raise refusal(f"its results would hold more than {limits.text_bytes >> 20:,} MiB of text")
            cells.rows += 1
    for column in cells.columns.values():
        column += [None] * (cells.rows - len(column))
    cells.warnings = report.warnings
    return replace(
        check(cells, format, limits),
        agent=fitted_id(report.agent),
        version=fitted_id(report.version),
        set=_set_name(report.set),
    )


def _settled(trials: Iterable[FileTrial], limits: FileLimits) -> Iterator[FileTrial]:
    """The trials under their harness's verdicts. One that nothing judged is lost to the usual evaluators."""
    uses: Counter[str] = Counter()
    unscored: list[FileTrial] = []
    for trial in trials:
        if trial.task_error is None:
            trial.scores = _agreeing(trial.scores, trial.passed)
            uses.update(dict.fromkeys((s.name for s in trial.scores if s.direction != "neutral"), 1))
        if trial.scores or trial.task_error is not None:
            yield trial
        elif len(unscored) < limits.rows:
            unscored.append(trial)
        else:
            raise too_many_rows(limits.rows)
    if unscored and not uses:
        raise refusal("it holds no results: none of its trials has a score")
    most = max(uses.values(), default=0)
    lost = [FileScore(name=name, error=NO_SCORE) for name, count in uses.items() if 2 * count > most]
    for trial in unscored:
        yield replace(trial, scores=lost)


def _agreeing(scores: list[FileScore], passed: bool | None) -> list[FileScore]:
    """Scores whose verdicts add up to `passed`.

    Verdicts change in place of a result being added, since the other run would have nothing to pair it with.
    """
    if passed is None:
        return scores
    deciding = [score for score in scores if score.direction != "neutral"]
    if not deciding:
        return [*scores, FileScore(name=OVERALL, score=passed, passed=passed)]
    if not passed and any(score.passed is False or _error(score) for score in deciding):
        return scores
    return [
        score if score.direction == "neutral" or _error(score) else replace(score, passed=passed)
        for score in scores
    ]


def _rows(trial: FileTrial) -> Iterable[dict[str, object]]:
    trace_id = _valid("trace_id", trial.trace_id)
    shared = {
        "case_id": fitted_id(trial.case_id, MAX_CASE_ID_BYTES),
        "trial": trial.trial,
        "trace_id": trace_id,
        "span_id": trace_id and _valid("span_id", trial.span_id),
        "category": fitted_id(trial.category),
    }
    # These count once for a trial, so only its first row carries them.
    once = {
        "latency_ms": shallow(trial.latency_ms),
        "tokens_in": shallow(trial.tokens_in),
        "tokens_out": shallow(trial.tokens_out),
        "cost_usd": shallow(trial.cost_usd),
        "input": None if trial.input is None else as_text(shallow(trial.input)),
        "output": None if trial.output is None else as_text(shallow(trial.output)),
    }
    if trial.task_error is not None:
        yield shared | once | {"task_error": KINDS["task_error"].one(trial.task_error) or "the task failed"}
        return
    for score in trial.scores:
        yield shared | once | _outcome(score)
        once = {}


def _number(score: FileScore) -> object:
    return _valid("score", float(score.score) if isinstance(score.score, bool) else score.score)


def _error(score: FileScore) -> object:
    if said := (score.error or "").strip():
        return KINDS["error"].one(said) or "evaluator_error"
    usable = score.passed is not None or (score.label or "").strip() or _number(score) is not None
    return None if usable else "invalid_score"


def _outcome(score: FileScore) -> dict[str, object]:
    return {
        "name": fitted_id(score.name),
        "score": _number(score),
        "label": (score.label or "").strip() or None,
        "verdict": None if score.passed is None else "pass" if score.passed else "fail",
        "error": _error(score),
        "explanation": score.explanation,
        "evaluator": score.evaluator,
        "direction": score.direction,
        "scale_min": score.scale and score.scale[0],
        "scale_max": score.scale and score.scale[1],
    }


def _valid(column: str, value: object) -> object:
    try:
        return None if value is None else STRICT[column].one(value)
    except BadCell:
        return None


def fitted_id(value: object, limit: int = MAX_IDENTITY_BYTES) -> str | None:
    """Users cannot shorten a harness's ids, so a long one ends in its fingerprint and stays distinct."""
    if not isinstance(value, str | int | float):
        return None
    text = clean(str(value)).strip()
    if fits(text, limit):
        return text or None
    return f"{text.encode()[: limit - 13].decode(errors='ignore')}~{fingerprint(text)}"


def _set_name(value: object) -> str | None:
    slug = re.sub(r"[^a-z0-9._-]+", "-", (fitted_id(value) or "").lower()).strip("._-")
    return (fitted_id(slug, 128) or "").replace("~", "-") or None
