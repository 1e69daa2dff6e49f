"""A comparison in brief, for a reader with little room."""

from pydantic import Field

from signaldb_core.models.base import Answer, Omittable
from signaldb_core.models.changes import Changes
from signaldb_core.models.comparison import Counts
from signaldb_core.models.gate import Decision, PolicySource


class Example(Answer):
    """One regressed case. Its texts are shortened."""

    case_id: str
    cause: Omittable[str | None] = Field(default=None, description="The `id` of the cause that it shows.")
    stability: Omittable[str | None] = Field(default=None, description="Broken, flaky or unsure, and why.")
    input: Omittable[str | None] = None
    baseline_output: Omittable[str | None] = None
    candidate_output: Omittable[str | None] = None
    task_error: Omittable[str | None] = None
    judgements: Omittable[list[str]] = Field(default=[], description="What the evaluators that fell said.")
    tools: Omittable[list[str]] = Field(default=[], description="The calls that differ from the baseline's.")
    trace_id: Omittable[str | None] = None


class Diagnosis(Answer):
    """Whether the candidate got worse and why: the gate's decision, and its grounds."""

    baseline: str = Field(description="The run's id.")
    candidate: str
    decision: Decision
    policy_source: PolicySource | None
    reasons: list[str]
    counts: Counts | None = Field(description="Null if a run has no cases.")
    changes: Changes
    examples: list[Example]
    warnings: Omittable[list[str]] = []
