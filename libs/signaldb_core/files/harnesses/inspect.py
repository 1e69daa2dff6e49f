"""An Inspect log: `.json`, or the `.eval` archive, which is read one sample at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from signaldb_core.files import json_text
from signaldb_core.files.cells import NUMBER
from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.archive import Archive
from signaldb_core.files.harnesses.shapes import Entries, Items, Shape, dig, require_version, shaped
from signaldb_core.files.harnesses.trials import Report, Score, Trial, crash, said
from signaldb_core.files.problems import quoted, refusal, too_many_rows

_WHAT = "an Inspect log"
# Correct, partial, incorrect and no answer: each one's number, and its verdict.
_GRADES = {"C": (1.0, True), "P": (0.5, None), "I": (0.0, False), "N": (0.0, False)}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


class _Scorer(Shape):
    name: str
    metrics: Any = None


class _Dataset(Shape):
    sample_ids: Items[str | int] | None = None


class _Config(Shape):
    epochs: int | None = None


class _Eval(Shape):
    task: str
    task_version: Any = None
    model: str
    revision: Any = None
    metadata: Any = None
    scorers: Items[_Scorer] | None = None
    dataset: _Dataset = _Dataset()
    config: _Config = _Config()


class _Log(Shape):
    version: int
    status: str
    eval: _Eval
    samples: Items[Any] | None = None


class _Score(Shape):
    value: Any = None
    explanation: str | None = None
    reason: str | None = None


class _Usage(Shape):
    input_tokens: int = 0
    output_tokens: int = 0
    total_cost: float | None = None


class _Error(Shape):
    message: str


class _Sample(Shape):
    id: str | int
    epoch: int
    input: Any = None
    output: Any = None
    metadata: Any = None
    scores: Entries[_Score] | None = None
    error: _Error | None = None
    events: Items[Any] = []
    attachments: Entries[Any] = {}
    model_usage: Entries[_Usage] = {}
    total_time: float | None = None


@dataclass(slots=True)
class _Scored:
    """What is kept of a sample until all the others have shown which scores there are."""

    trial: Trial
    scores: dict[str, _Score]
    scorer_error: str | None


def read(content: Content) -> Report:
    header, samples = _unpack(content) if content.is_zip else (content.document, None)
    require_version(dig(header, "version"), 2, _WHAT)
    log = shaped(_Log, header, _WHAT)
    scored = []
    for sample in (log.samples or ()) if samples is None else samples:
        scored.append(_keep(shaped(_Sample, sample, "an Inspect sample")))
        if len(scored) > content.limits.rows:
            raise too_many_rows(content.limits.rows)
    if not scored:
        raise refusal(f"this Inspect log holds no samples (its status is {quoted(log.status)})")
    spec = log.eval
    commit = dig(spec.revision, "commit")
    return Report(
        trials=_trials(scored, log),
        agent=said(spec.metadata, "agent") or spec.task,
        version=said(spec.metadata, "version")
        or spec.model + (f"@{commit}" if isinstance(commit, str) else ""),
        set=spec.task,
        set_version=spec.task_version,
        warnings=[f"the log's status is {quoted(log.status)}: samples that it lacks count as task errors"]
        if log.status != "success"
        else [],
    )


def _unpack(content: Content) -> tuple[Any, Iterable[Any]]:
    archive = Archive(content.data, content.limits)
    if "header.json" not in archive.members:
        if "_journal/start.json" in archive.members:
            raise refusal("this Inspect log is unfinished: wait for the run, or use `inspect log recover`")
        raise refusal("this zip archive is not an Inspect log; save a spreadsheet as CSV first")
    names = [name for name in archive.members if name.startswith("samples/") and name.endswith(".json")]
    archive.reserve(["header.json", *names])

    def load(name: str) -> Any:
        try:
            return json_text.parse(archive.read(name), content.limits)
        except json_text.BadJson as error:
            raise refusal(f"{quoted(name)}: {error}") from None

    return load("header.json"), map(load, names)


def _keep(sample: _Sample) -> _Scored:
    usage = sample.model_usage.values()
    costs = [model.total_cost for model in usage if model.total_cost is not None]
    in_scorer = sample.error is not None and _failed_while_scoring(sample)
    message = sample.error.message if sample.error else None
    trial = Trial(
        case_id=str(sample.id),
        trial=sample.epoch,
        task_error=None if in_scorer else message,
        category=dig(sample.metadata, "category"),
        latency_ms=None if sample.total_time is None else round(sample.total_time * 1000, 6),
        tokens_in=sum(model.input_tokens for model in usage) if usage else None,
        tokens_out=sum(model.output_tokens for model in usage) if usage else None,
        cost_usd=sum(costs) if costs and len(costs) == len(usage) else None,
        input=_question(sample),
        output=dig(sample.output, "completion"),
    )
    return _Scored(trial, sample.scores or {}, message if in_scorer else None)


def _failed_while_scoring(sample: _Sample) -> bool:
    """A sample has one `error`, whoever raised it. Its events tell whether scoring had begun by then."""
    for event in sample.events:
        if dig(event, "event") == "error":
            return False
        if dig(event, "event") in ("span_begin", "step") and dig(event, "type") == "scorer":
            return True
    return bool(sample.scores)


def _question(sample: _Sample) -> Any:
    content = sample.input
    if isinstance(content, list):
        asked = [message for message in content if dig(message, "role") == "user"]
        content = dig(asked[-1], "content") if asked else None
    if isinstance(content, list):
        content = next((text for part in reversed(content) if (text := dig(part, "text"))), None)
    if isinstance(content, str) and content.startswith("attachment://"):
        return sample.attachments.get(content.removeprefix("attachment://"))
    return content


def _trials(scored: list[_Scored], log: _Log) -> Iterator[Trial]:
    names = _score_names(scored, log.eval.scorers or [])
    for sample in scored:
        if any(found.reason == "excluded" for found in sample.scores.values()):
            continue  # By `inspect log exclude`.
        for scorer, found in sample.scores.items():
            values = (
                found.value if isinstance(found.value, dict) else dict.fromkeys(names[scorer], found.value)
            )
            sample.trial.scores += [_score(names[scorer][key], value, found) for key, value in values.items()]
        if sample.scorer_error is not None:
            lost = [
                name for scorer in names if scorer not in sample.scores for name in names[scorer].values()
            ]
            sample.trial.scores += [crash(sample.scorer_error, name) for name in lost]
            if not sample.trial.scores:
                sample.trial.task_error = sample.scorer_error
        yield sample.trial
    if log.status != "success":
        # Otherwise the samples that a broken run did finish would pass for the whole of it.
        logged = {(sample.trial.case_id, sample.trial.trial) for sample in scored}
        for case_id in dict.fromkeys(map(str, log.eval.dataset.sample_ids or ())):
            for epoch in range(1, (log.eval.config.epochs or 1) + 1):
                if (case_id, epoch) not in logged:
                    yield Trial(
                        case_id=case_id, trial=epoch, task_error=f"not run: the log's status is {log.status}"
                    )


def _score_names(scored: list[_Scored], declared: list[_Scorer]) -> dict[str, dict[str | None, str]]:
    """For each scorer, the evaluator that each key of its value becomes. A plain value has the key None."""
    keys: dict[str, dict[str | None, None]] = {}
    for sample in scored:
        for scorer, found in sample.scores.items():
            keys.setdefault(scorer, {}).update(
                dict.fromkeys(found.value) if isinstance(found.value, dict) else {}
            )
    for spec in declared:
        if not keys.setdefault(spec.name, {}) and isinstance(spec.metrics, dict):
            keys[spec.name] = dict.fromkeys(key for key in spec.metrics if "*" not in key)
    uses = Counter(key or scorer for scorer in keys for key in keys[scorer] or [None])
    return {
        scorer: {key: key if key and uses[key] == 1 else f"{scorer}/{key}" for key in found} or {None: scorer}
        for scorer, found in keys.items()
    }


def _score(name: str, value: object, found: _Score) -> Score:
    if found.reason in ("grader_failed", "scoring_failed"):
        return Score(name=name, error=found.reason, explanation=found.explanation)
    if not isinstance(value, str) or NUMBER.fullmatch(value):
        return Score(name=name, score=value, explanation=found.explanation)
    number, passed = _GRADES.get(value, (_WORDS.get(value.lower()), None))
    return Score(name=name, score=number, label=value, passed=passed, explanation=found.explanation)
