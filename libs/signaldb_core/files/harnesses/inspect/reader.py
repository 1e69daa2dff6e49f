"""An Inspect log: `.json`, or the `.eval` archive, which is read one sample at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from signaldb_core.files import json_text
from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.inspect.archive import Archive
from signaldb_core.files.harnesses.inspect.scores import POOLING, Given, number_of, reduced, score_of
from signaldb_core.files.harnesses.inspect.usage import Timed, add_usage, scoring_start
from signaldb_core.files.harnesses.shapes import Entries, Items, Shape, dig, require_version, shaped
from signaldb_core.files.harnesses.trials import FileReport, FileScore, FileTrial, crash, part, said
from signaldb_core.files.problems import quoted, refusal, too_many_rows
from signaldb_core.harness_facts import NOT_RUN

_WHAT = "an Inspect log"
_REDUCTIONS = "reductions.json"
_MAX_REDUCERS = 20
# The error of a sample that was under way when its run was stopped.
_CANCELLED = ("CancelledError(", "Cancelled(")


class _Scorer(Shape):
    name: str
    metrics: Any = None


class _Dataset(Shape):
    sample_ids: Items[str | int] | None = None


class _Config(Shape):
    epochs: int | None = None
    epochs_reducer: Items[str] | None = None


class _Eval(Shape):
    task: str
    task_version: Any = None
    model: str
    revision: Any = None
    metadata: Any = None
    scorers: Items[_Scorer] | None = None
    dataset: _Dataset = _Dataset()
    config: _Config = _Config()


class _Edit(Shape):
    metadata_set: Entries[Any] = {}
    metadata_remove: Items[str] = []


class _Update(Shape):
    edits: Items[_Edit] = []


class _Stop(Shape):
    id: str | int
    epoch: int


class _EarlyStopping(Shape):
    early_stops: Items[_Stop] = []


class _Results(Shape):
    total_samples: int = 0
    early_stopping: _EarlyStopping | None = None


class _Reduced(Given):
    sample_id: str | int | None = None


class _Reduction(Shape):
    scorer: str
    reducer: str | None = None
    samples: Items[_Reduced]


class _Log(Shape):
    version: int
    status: str
    eval: _Eval
    log_updates: Items[_Update] | None = None
    results: _Results | None = None
    reductions: Items[_Reduction] | None = None
    samples: Items[Any] | None = None


class _Error(Shape):
    message: str


class _Sample(Timed):
    id: str | int
    epoch: int
    input: Any = None
    output: Any = None
    metadata: Any = None
    scores: Entries[Given] | None = None
    error: _Error | None = None
    invalidation: Any = None
    attachments: Entries[Any] = {}


@dataclass(slots=True)
class _Scored:
    """What is kept of a sample until all the others have shown which scores there are."""

    trial: FileTrial
    scores: dict[str, Given]
    scorer_error: str | None
    invalidation: Any


# For each scorer, the evaluator that each key of its value becomes. A plain value has the key None.
_Names = dict[str, dict[str | None, str]]


def read(content: Content) -> FileReport:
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
    commit, metadata = dig(spec.revision, "commit"), _metadata(log)
    return FileReport(
        trials=_trials(scored, log),
        agent=said(metadata, "agent") or spec.task,
        version=said(metadata, "version") or spec.model + (f"@{commit}" if isinstance(commit, str) else ""),
        set=spec.task,
        set_version=spec.task_version,
        warnings=[f"the log's status is {quoted(log.status)}: samples that it lacks count as task errors"]
        if log.status != "success"
        else [],
    )


def _metadata(log: _Log) -> dict[str, Any]:
    """Inspect leaves the run's metadata as it was, and lists later edits beside it."""
    metadata = dict(log.eval.metadata) if isinstance(log.eval.metadata, dict) else {}
    for update in log.log_updates or ():
        for edit in update.edits:
            for key in edit.metadata_remove:
                metadata.pop(key, None)
            metadata |= edit.metadata_set
    return metadata


def _unpack(content: Content) -> tuple[Any, Iterable[Any]]:
    archive = Archive(content.data, content.limits)
    if "header.json" not in archive.members:
        if "_journal/start.json" in archive.members:
            raise refusal("this Inspect log is unfinished: wait for the run, or use `inspect log recover`")
        raise refusal("this zip archive is not an Inspect log")
    names = [name for name in archive.members if name.startswith("samples/") and name.endswith(".json")]
    archive.reserve(["header.json", *names])

    def load(name: str) -> Any:
        try:
            return json_text.parse(archive.read(name), content.limits)
        except json_text.BadJson as error:
            raise refusal(f"{quoted(name)}: {error}") from None

    header = load("header.json")
    reducers = dig(header, "eval", "config", "epochs_reducer")
    if reducers and reducers != ["mean"] and _REDUCTIONS in archive.members:
        archive.reserve(["header.json", _REDUCTIONS, *names])
        header["reductions"] = load(_REDUCTIONS)
    return header, map(load, names)


def _keep(sample: _Sample) -> _Scored:
    scores, message = sample.scores or {}, sample.error.message if sample.error else None
    in_scorer = sample.error is not None and _failed_while_scoring(sample)
    if message and message.startswith(_CANCELLED):
        message, in_scorer = NOT_RUN + message, False
    # With `score_on_error`, Inspect may call an answer correct although its agent then crashed.
    correct = bool(scores) and all(number_of(found.value) == 1 for found in scores.values())
    trial = FileTrial(
        case_id=str(sample.id),
        trial=sample.epoch,
        task_error=None if in_scorer or correct or sample.invalidation is not None else message,
        category=dig(sample.metadata, "category"),
        input=_question(sample),
        output=dig(sample.output, "completion"),
    )
    add_usage(trial, sample)
    return _Scored(trial, scores, message if in_scorer else None, sample.invalidation)


def _failed_while_scoring(sample: _Sample) -> bool:
    """A sample has one `error`, whoever raised it. Its events tell whether scoring had begun by then."""
    start = scoring_start(sample.events)
    if any(dig(event, "event") == "error" for event in sample.events[:start]):
        return False
    return start is not None or bool(sample.scores)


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


def _trials(scored: list[_Scored], log: _Log) -> Iterator[FileTrial]:
    names = _score_names(scored, log.eval.scorers or [])
    epochs: defaultdict[str, list[_Scored]] = defaultdict(list)
    for sample in scored:
        # `inspect log exclude` marks all of a sample's scores.
        if not sample.scores or any(found.reason != "excluded" for found in sample.scores.values()):
            sample.trial.scores = _scores(sample, names)
            if sample.scorer_error is not None and not sample.trial.scores:
                sample.trial.task_error = sample.scorer_error
            epochs[sample.trial.case_id].append(sample)
    reducers = list(dict.fromkeys(log.eval.config.epochs_reducer or ()))
    if len(reducers) > _MAX_REDUCERS:
        raise refusal(f"this Inspect log has more than {_MAX_REDUCERS} epoch reducers")
    logged = _logged_reductions(log, names)
    for samples in epochs.values():
        if POOLING.issuperset(reducers):
            yield from (sample.trial for sample in samples)
        else:
            yield from _reduce(samples, reducers, logged)
    yield from _not_run(scored, log)


def _scores(sample: _Scored, names: _Names) -> list[FileScore]:
    if sample.invalidation is not None:
        why = dig(sample.invalidation, "reason")
        lost = FileScore(name="", error="invalidated", explanation=why if isinstance(why, str) else None)
        return [
            replace(lost, name=name) for scorer in sample.scores or names for name in names[scorer].values()
        ]
    scores = [score for scorer, found in sample.scores.items() for score in _split(found, names[scorer])]
    if sample.scorer_error is not None:
        unscored = [scorer for scorer in names if scorer not in sample.scores]
        scores += [crash(sample.scorer_error, name) for scorer in unscored for name in names[scorer].values()]
    return scores


def _split(found: Given, names: dict[str | None, str]) -> list[FileScore]:
    """A scorer's value as one score, or one for each of its keys."""
    values = found.value if isinstance(found.value, dict) else dict.fromkeys(names, found.value)
    return [score_of(names[key], value, found) for key, value in values.items() if key in names]


def _logged_reductions(log: _Log, names: _Names) -> dict[tuple[str | None, str, str], FileScore]:
    """By reducer, sample and evaluator."""
    return {
        (reduction.reducer, str(found.sample_id), score.name): score
        for reduction in log.reductions or ()
        if reduction.reducer not in POOLING
        for found in reduction.samples
        for score in _split(found, names.get(reduction.scorer, {}))
    }


def _reduce(
    samples: list[_Scored], reducers: list[str], logged: dict[tuple[str | None, str, str], FileScore]
) -> Iterator[FileTrial]:
    """A sample's epochs, each with the score of them all. They stay trials, for their usage and crashes."""
    case_id = samples[0].trial.case_id
    given: defaultdict[str, list[FileScore]] = defaultdict(list)
    for sample in samples:
        for score in sample.trial.scores:
            if not score.error:
                given[score.name].append(score)
    # Only the log knows a reducer's options, but it may not have caught up with an edit.
    edited = any(
        sample.invalidation is not None or any(found.history for found in sample.scores.values())
        for sample in samples
    )
    wholes = {}
    for reducer in reducers:
        for name, scores in given.items() if reducer not in POOLING else ():
            stated = logged.get((reducer, case_id, name))
            whole = (reduced(reducer, scores) or stated) if edited else (stated or reduced(reducer, scores))
            if whole is None:
                raise refusal(
                    f"this Inspect log lacks the scores of its reducer {quoted(reducer)}: "
                    "add them with `inspect score`"
                )
            wholes[reducer, name] = whole
    for sample in samples:
        own = sample.trial.scores
        scores = [
            replace(
                score if score.error else wholes.get((reducer, score.name), score),
                name=score.name if reducer == reducers[0] else f"{score.name}/{reducer}",
            )
            for reducer in reducers
            for score in own
        ]
        shown = [part(score) for score in own if not score.error] if POOLING.isdisjoint(reducers) else []
        yield replace(sample.trial, scores=scores + shown)


def _not_run(scored: list[_Scored], log: _Log) -> Iterator[FileTrial]:
    """Without these, the samples that a broken or drained run did finish would pass for the whole of it."""
    results = log.results or _Results()
    lacking = results.total_samples - len(scored)
    if log.status == "success" and lacking <= 0:
        return
    why = "the run ended without it" if log.status == "success" else f"the log's status is {log.status}"
    logged = {(sample.trial.case_id, sample.trial.trial) for sample in scored}
    stops = {(str(stop.id), stop.epoch) for stop in (results.early_stopping or _EarlyStopping()).early_stops}
    planned = log.eval.dataset.sample_ids or [sample.trial.case_id for sample in scored]
    for case_id in dict.fromkeys(map(str, planned)):
        for epoch in range(1, (log.eval.config.epochs or 1) + 1):
            if (case_id, epoch) not in logged:
                lacking -= 1
                # Stopping early is the task's own choice, and no crash.
                error = None if (case_id, epoch) in stops else NOT_RUN + why
                yield FileTrial(case_id=case_id, trial=epoch, task_error=error)
    # The log does not say which these were. Without a plan, it does not even say how many.
    for number in range(lacking if results.total_samples or log.eval.dataset.sample_ids else 1):
        yield FileTrial(case_id=f"not run #{number + 1}", trial=1, task_error=NOT_RUN + why)


def _score_names(scored: list[_Scored], declared: list[_Scorer]) -> _Names:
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
