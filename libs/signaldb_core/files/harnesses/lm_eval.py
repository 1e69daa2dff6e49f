"""The samples that lm-evaluation-harness writes with `--log_samples`: a line for each document and filter."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ConfigDict

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import Items, Shape, shaped_lines
from signaldb_core.files.harnesses.trials import CaseIds, FileReport, FileScore, FileTrial
from signaldb_core.files.problems import quoted, refusal
from signaldb_core.files.tables.cells import NUMBER, is_missing
from signaldb_core.records.columns import NO_SCORE

SUMMARY_KEYS = {"results", "configs", "versions"}

# The error of a metric such as BLEU, which lm-eval computes only over a whole task.
_WHOLE_TASK = "not_scored_per_case"
_HIGHER = re.compile(r"acc(_\w+)?|\w+_acc|exact_match|em|f1|mcc|bleu|chrf(\+\+)?|pass@\d+|label_match")
_LOWER = re.compile(
    r"ter|wer|brier_score|bits_per_byte|(log_)?(word_|byte_)?perplexity"
    r"|likelihood_diff|pct_(stereotype|male_preferred)|perspective_api_toxicity_score"
)


class _Sample(Shape):
    model_config = ConfigDict(extra="allow")  # Each metric is a key.

    doc_id: int | str
    doc: Any = None
    target: Any = None  # Like `arguments`, named so as not to be taken for a metric.
    arguments: Any = None
    resps: Any = None
    filtered_resps: Any = None
    # Older versions name neither.
    filter: str | None = None
    metrics: Items[str] | None = None


def read(content: Content) -> FileReport:
    if "doc_id" not in content.first_object and _is_summary(content):
        raise refusal(
            "it holds lm-eval's totals, and no cases: run it with --log_samples, and use a samples_*.jsonl"
        )
    trials = list(_trials(shaped_lines(_Sample, content, "a sample of lm-eval's")))
    scores = [score for trial in trials for score in trial.scores]
    if scores and all(score.error == _WHOLE_TASK for score in scores):
        raise refusal(
            "lm-eval computes this task's metrics only over all of its documents, so no case has a score"
        )
    return FileReport(trials=trials)


def _is_summary(content: Content) -> bool:
    if content.records:
        return False
    document = content.first_object or content.document
    return isinstance(document, dict) and document.keys() >= SUMMARY_KEYS


def _trials(samples: Iterable[_Sample]) -> Iterator[FileTrial]:
    ids = CaseIds()
    seen: Counter[tuple[str, str | None]] = Counter()
    for sample in samples:
        # The files of several tasks may be joined, and each task counts its documents from 0.
        case_id = ids.of(str(sample.doc_id), {"doc": sample.doc})
        repeat, filter = seen[case_id, sample.filter], sample.filter
        seen[case_id, filter] += 1
        if filter is None and repeat:
            repeat, filter = 0, f"filter-{repeat + 1}"
        values = sample.model_extra or {}
        names = sample.metrics
        if names is None:
            names = [name for name in values if not name.endswith("_hash")]
        if absent := [name for name in names if name not in values]:
            raise refusal(
                f"document {quoted(case_id)} lists the metric {quoted(absent[0])}, but has no such key"
            )
        scores = [score for name in dict.fromkeys(names) for score in _scores(name, values[name])]
        for score in scores:
            score.direction = _direction(score.name)
            score.name += "" if filter in (None, "none") else f",{filter}"
        yield FileTrial(case_id=case_id, trial=repeat, scores=scores, input=sample.doc, output=_reply(sample))


def _direction(metric: str) -> str | None:
    return "lower" if _LOWER.fullmatch(metric) else "higher" if _HIGHER.fullmatch(metric) else None


def _reply(sample: _Sample) -> object:
    reply = sample.resps or sample.filtered_resps
    while isinstance(reply, list) and len(reply) == 1:
        reply = reply[0]
    return reply


def _scores(metric: str, value: Any) -> list[FileScore]:
    """A sample holds what the metric's aggregation takes, which is not always a score."""
    if is_missing(value):
        return [FileScore(name=metric, error=NO_SCORE)]
    if isinstance(value, list) and value and all(isinstance(each, bool) for each in value):
        return [FileScore(name=metric, score=each) for each in value]  # IFEval: one for each instruction.
    try:
        name, score = _per_case(metric, value)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        why = f"lm-eval gives `{metric}` no value for a single case"
        return [FileScore(name=metric, error=_WHOLE_TASK, explanation=why)]
    return [FileScore(name=name, score=score)]


def _per_case(metric: str, value: Any) -> tuple[str, float]:
    if not isinstance(value, list):
        # A sample's `perplexity` is its log-likelihood, where higher is better.
        return ("log_perplexity", -float(value)) if metric == "perplexity" else (metric, float(value))
    first, second = value
    if metric in ("word_perplexity", "byte_perplexity"):
        return f"log_{metric}", -float(first) / float(second)
    if metric == "bits_per_byte":
        return metric, -float(first) / float(second) / math.log(2)
    if metric in ("f1", "mcc"):
        return "label_match", float(float(first) == float(second))  # The gold and the predicted class.
    if metric == "brier_score":
        # NumPy's array of probabilities is written as text.
        chances = list(map(float, NUMBER.findall(second) if isinstance(second, str) else second))
        return metric, sum(chance**2 for chance in chances) - 2 * chances[int(first)] + 1
    raise ValueError(metric)
