"""promptfoo's `--output` as JSON, or as JSONL, which has the same rows without the configuration."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from signaldb_core.files.content import Content
from signaldb_core.files.harnesses.shapes import (
    Items,
    Shape,
    choose_system,
    dig,
    require_version,
    shaped,
    shaped_lines,
)
from signaldb_core.files.harnesses.trials import Report, Score, Trial, crash, fingerprint, said
from signaldb_core.harness_facts import PROMPTFOO_CRASH_REASONS

ROW_KEYS = {"testCase", "promptIdx", "success"}

_PROVIDER_FAILED = 2


class _Camel(Shape):
    model_config = ConfigDict(alias_generator=to_camel)


class _Assertion(Shape):
    type: str | None = None
    metric: str | None = None


class _Component(Shape):
    passed: bool = Field(alias="pass")
    score: Any = None
    reason: str | None = None
    assertion: _Assertion | None = None
    metadata: Any = None


class _Grading(_Camel):
    reason: str | None = None
    component_results: Items[_Component] | None = None


class _TestCase(_Camel):
    description: str | int | float | None = None
    vars: Any = None
    threshold: Any = None
    assert_scoring_function: Any = None
    metadata: Any = None


class _Provider(Shape):
    id: str
    label: str | None = None


class _Row(_Camel):
    test_case: _TestCase
    provider: _Provider
    prompt_idx: int
    prompt: Any = None
    repeat_index: int | None = None
    success: bool
    score: Any = None
    failure_reason: int | None = None
    error: str | None = None
    grading_result: _Grading | None = None
    response: Any = None
    token_usage: Any = None
    latency_ms: Any = None
    cost: Any = None
    trace_id: str | None = None


class _Results(Shape):
    version: int
    results: Items[_Row]


class _Output(Shape):
    results: _Results
    config: Any = None


def read(content: Content) -> Report:
    if content.first_object.keys() >= ROW_KEYS:
        rows, config = list(shaped_lines(_Row, content, "a promptfoo result")), None
    else:
        require_version(dig(content.document, "results", "version"), 3, "promptfoo output")
        output = shaped(_Output, content.document, "promptfoo output")
        rows, config = output.results.results, output.config
    system, rows = choose_system(_systems(rows), content.options.system)
    tags, description = dig(config, "tags"), dig(config, "description")
    return Report(
        trials=_trials(rows),
        agent=said(tags, "agent") or description,
        version=said(tags, "version") or system,
        set=description,
    )


def _systems(rows: list[_Row]) -> dict[str, list[_Row]]:
    """A system is one prompt on one provider. It is named by whichever of those tell it from the others."""
    groups: defaultdict[tuple[int, str], list[_Row]] = defaultdict(list)
    for row in rows:
        groups[row.prompt_idx, row.provider.label or row.provider.id].append(row)
    prompts = Counter(provider for _, provider in groups)
    systems: dict[str, list[_Row]] = {}
    for (index, name), members in sorted(groups.items()):
        label = dig(members[0].prompt, "label")
        if prompts[name] > 1 and isinstance(label, str):
            name += " / " + " ".join(label[:60].split())
        while name in systems:
            name += f" #{index + 1}"
        systems[name] = members
    return systems


def _trials(rows: list[_Row]) -> Iterator[Trial]:
    inputs = [fingerprint(row.test_case.vars) for row in rows]
    described = [str(row.test_case.description or "").strip() for row in rows]
    variants = Counter(description for description, _ in set(zip(described, inputs, strict=True)))
    repeats: Counter[str] = Counter()
    for row, description, variables in zip(rows, described, inputs, strict=True):
        case_id = (
            description if description and variants[description] == 1 else f"{description} vars-{variables}"
        )
        usage = dig(row.response, "tokenUsage") or row.token_usage
        # An unknown count or cost is written as 0.
        counted = dig(usage, "prompt") or dig(usage, "completion")
        crashed = row.failure_reason == _PROVIDER_FAILED or (row.grading_result is None and row.error)
        yield Trial(
            case_id=case_id,
            trial=repeats[case_id] if row.repeat_index is None else row.repeat_index,
            scores=_scores(row),
            task_error=row.error or "" if crashed else None,
            trace_id=row.trace_id,
            category=dig(row.test_case.metadata, "category"),
            latency_ms=None if crashed else row.latency_ms,
            tokens_in=dig(usage, "prompt") if counted else None,
            tokens_out=dig(usage, "completion") if counted else None,
            cost_usd=row.cost or None,
            input=row.test_case.vars,
            output=dig(row.response, "output"),
        )
        repeats[case_id] += 1


def _scores(row: _Row) -> list[Score]:
    grading = row.grading_result or _Grading()
    scores = [_score(component) for component in grading.component_results or ()]
    # With a threshold or a scoring function, a test's verdict no longer follows from its assertions'.
    if not scores or row.test_case.threshold is not None or row.test_case.assert_scoring_function:
        broken = next((score for score in scores if score.error), None)
        overall = Score(name="overall", score=row.score, passed=row.success, explanation=grading.reason)
        scores.append(crash(broken.explanation, "overall") if broken else overall)
    return scores


def _score(component: _Component) -> Score:
    assertion = component.assertion or _Assertion()
    group = dig(component.metadata, "assertionSet", "metric")
    name = assertion.metric or assertion.type or (group if isinstance(group, str) else "assert-set")
    reason = component.reason or ""
    if not component.passed and (
        reason.startswith(PROMPTFOO_CRASH_REASONS) or dig(component.metadata, "graderError")
    ):
        return crash(reason, name)
    return Score(name=name, score=component.score, passed=component.passed, explanation=reason)
