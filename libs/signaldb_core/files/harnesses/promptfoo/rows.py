"""The shape of one of promptfoo's results: a test, run once with one prompt on one provider."""

from typing import Any

from pydantic import Field

from signaldb_core.files.harnesses.shapes import CamelShape, Entries, Items, Shape


class Assertion(Shape):
    """One check that a test asks for, or a set of them."""

    type: str | None = None
    metric: str | None = None
    value: Any = None
    threshold: Any = None
    weight: Any = None
    members: Any = Field(None, alias="assert")  # Of an `assert-set`.


class Component(CamelShape):
    """The result of an assertion, or of a set of them."""

    passed: bool = Field(alias="pass")
    score: Any = None
    reason: str | None = None
    assertion: Assertion | None = None
    metadata: Any = None
    named_scores: Entries[Any] | None = None
    component_results: Items["Component"] | None = None


class Grading(CamelShape):
    """What promptfoo made of an answer, with each assertion's part in it."""

    reason: str | None = None
    component_results: Items[Component] | None = None


class Test(CamelShape):
    """A test as its author wrote it."""

    description: str | int | float | None = None
    vars: Any = None
    assertions: Items[Assertion] | None = Field(None, alias="assert")
    threshold: Any = None
    assert_scoring_function: Any = None
    options: Any = None
    metadata: Any = None


class _Provider(Shape):
    id: str
    label: str | None = None


class Row(CamelShape):
    """One run of a test."""

    test_case: Test
    test_idx: int = 0
    provider: _Provider
    prompt_idx: int
    prompt: Any = None
    repeat_index: int | None = None
    success: bool
    score: Any = None
    named_scores: Entries[Any] | None = None
    failure_reason: int | None = None
    error: str | None = None
    grading_result: Grading | None = None
    response: Any = None
    token_usage: Any = None
    latency_ms: Any = None
    cost: Any = None
    trace_id: str | None = None
