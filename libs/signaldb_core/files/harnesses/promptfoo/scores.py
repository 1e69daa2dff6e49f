"""A promptfoo test's assertions as scores. Only those that can decide the test are judged."""

import re
from collections.abc import Iterator

from signaldb_core.files.harnesses.promptfoo.rows import Assertion, Component, Grading, Row
from signaldb_core.files.harnesses.shapes import dig
from signaldb_core.files.harnesses.trials import FileScore, crash, part
from signaldb_core.harness_facts import OVERALL, promptfoo_judge_failed

_SET = "assert-set"
_VARIABLE = re.compile(r"\{\{ *([\w.]+) *\}\}")
_MAX_TEMPLATE_LENGTH = _MAX_RENDERED_NAMES = 256


def scores_of(row: Row) -> list[FileScore]:
    grading = row.grading_result or Grading()
    scores = [score for each in _outermost(grading.component_results) for score in _scores(each, row)]
    overall = FileScore(name=OVERALL, score=row.score, passed=row.success, explanation=grading.reason)
    if _is_scored_whole(row) or not any(map(_decides, scores)):
        scores = _over(overall, scores)
    if not row.success and promptfoo_judge_failed(grading.reason or "") and not _first_error(scores):
        # What adds the scores up has failed, such as the test's scoring function.
        return [crash(grading.reason, score.name) if _decides(score) else score for score in scores]
    return scores


def errors_of(row: Row) -> list[FileScore]:
    """For a test whose grading ended in an error: that error, for each evaluator that was to judge it."""
    weighted = [each for each in row.test_case.assertions or () if each.weight != 0]
    names = [] if _is_scored_whole(row) else [_name(each, row) for each in weighted]
    return [crash(row.error, name) for name in dict.fromkeys(names or [OVERALL])]


def _is_scored_whole(row: Row) -> bool:
    """With a threshold or a scoring function, a test's verdict no longer follows from its assertions'."""
    return row.test_case.threshold is not None or bool(row.test_case.assert_scoring_function)


def _outermost(components: list[Component] | None) -> Iterator[Component]:
    """promptfoo lists a component's own components once more, right after it."""
    repeated: list[Component] = []
    for each in components or ():
        if repeated and (each.passed, each.reason) == (repeated[-1].passed, repeated[-1].reason):
            repeated.pop()
        else:
            repeated = (each.component_results or [])[::-1]
            yield each


def _scores(component: Component, row: Row) -> list[FileScore]:
    group = dig(component.metadata, "assertionSet")
    metric = dig(group, "metric")
    assertion = component.assertion or Assertion(
        type=_SET, metric=metric if isinstance(metric, str) else None, weight=dig(group, "weight")
    )
    name, reason = _name(assertion, row), component.reason or ""
    own = FileScore(name=name, score=component.score, passed=component.passed, explanation=reason)
    inner = [score for each in _outermost(component.component_results) for score in _scores(each, row)]
    weightless = assertion.weight == 0  # promptfoo passes such an assertion whatever happens in it.
    if assertion.type == _SET:
        # Older releases do not say whether a set has a threshold.
        needs_all = group is not None and dig(group, "threshold") is None
        scores = [_with_errors(own, inner), *inner] if needs_all else _over(own, inner)
    elif (weightless or not component.passed) and (
        dig(component.metadata, "graderError") or promptfoo_judge_failed(reason)
    ):
        scores = [crash(reason, name)]
    else:
        # These have no verdict of their own, and our threshold of 0.5 must not give them one.
        named = [
            FileScore(name=key, score=value, passed=component.passed)
            for key, value in (component.named_scores or {}).items()
            if key.strip() and key != name
        ]
        scores = [own, *named, *_as_parts(inner)]
    # A set of no weight adds nothing to the test's score, but still fails the test.
    return _as_parts(scores) if weightless and assertion.type != _SET else scores


def _over(whole: FileScore, members: list[FileScore]) -> list[FileScore]:
    """A verdict that is reached from its members' scores, and takes the place of their verdicts."""
    return [*_as_parts(members), _with_errors(whole, members)]


def _with_errors(whole: FileScore, members: list[FileScore]) -> FileScore:
    """promptfoo counts a broken member as 0, so the whole's score is unknown, and a failure unproven."""
    if (broken := _first_error(members)) is None:
        return whole
    if whole.passed:
        return FileScore(name=whole.name, passed=True, explanation=whole.explanation)
    return crash(broken.explanation, whole.name)


def _decides(score: FileScore) -> bool:
    return score.direction != "neutral"


def _first_error(scores: list[FileScore]) -> FileScore | None:
    return next((score for score in scores if score.error and _decides(score)), None)


def _as_parts(scores: list[FileScore]) -> list[FileScore]:
    return [part(score) if _decides(score) else score for score in scores]


def _name(assertion: Assertion, row: Row) -> str:
    return _rendered(assertion.metric or "", row).strip() or (assertion.type or "").strip() or _SET


def _rendered(metric: str, row: Row) -> str:
    """A metric's name is a template. The file has it rendered only among the test's `namedScores`."""
    if not re.search(r"\{[{%]", metric) or len(metric) > _MAX_TEMPLATE_LENGTH:
        return metric

    def value(found: re.Match[str]) -> str:
        variable = dig(row.test_case.vars, *found[1].split("."))
        return str(variable)[:_MAX_TEMPLATE_LENGTH] if isinstance(variable, str | int | float) else ""

    plain, names = _VARIABLE.sub(value, metric), row.named_scores or {}
    if plain in names or not plain.strip() or len(names) > _MAX_RENDERED_NAMES:
        return plain
    # It has a filter or a condition. The text around that may still tell which name it became.
    start, end = metric[: metric.find("{")], metric[metric.rfind("}") + 1 :]
    literal = {each.metric for each in (row.test_case.assertions or [])[:_MAX_RENDERED_NAMES]}
    fitting = [
        name for name in names if name.startswith(start) and name.endswith(end) and name not in literal
    ]
    return fitting[0] if len(fitting) == 1 else plain
