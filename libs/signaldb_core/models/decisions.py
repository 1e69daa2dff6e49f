"""Agents' stored policies, and the gate's recorded decisions."""

from pydantic import Field

from signaldb_core.models.base import Answer, Moment, Omittable
from signaldb_core.models.gate import Decision, Policy, PolicySource
from signaldb_core.models.runs import Run

MAX_COMMITS = 100
SHORTEST_COMMIT = 7  # A version names a commit by at least so many of its first characters.


class StoredPolicy(Answer):
    """The policy that decides on an agent's runs, wherever a gate is given no other."""

    agent: str
    policy: Policy
    revision: str = Field(description="Changes with the policy. Give it as `replaces` to save over only it.")
    updated_at: Moment

    @property
    def source(self) -> PolicySource:
        return PolicySource(kind="stored", agent=self.agent, revision=self.revision)


class PolicyList(Answer):
    """The agents that have a stored policy."""

    agents: list[str]


class RecordedReason(Answer):
    """A reason of a recorded decision. Gating the same runs again gives its cases."""

    gate: str
    decision: Decision
    detail: str | None = Field(description="Null if the reader lacks a scope that the gate's caller had.")
    total_cases: int = 0


class RecordedDecision(Answer):
    """What a gate decided about a candidate run, as it was then."""

    decision: Decision
    decided_at: Moment
    baseline: str = Field(description="The run's id.")
    baseline_version: str | None
    baseline_deleted: bool = False
    policy_source: PolicySource
    reasons: list[RecordedReason] = Field(description="The first 20.")
    total_reasons: int
    regressions: Omittable[int | None] = None
    improvements: Omittable[int | None] = None
    outdated: bool = Field(default=False, description="The candidate has gained results or reviews.")


class DecisionList(Answer):
    """A run's recorded decisions, newest first."""

    run_id: str
    decisions: list[RecordedDecision]


class CommitRun(Answer):
    """The first of some commits that has a run, and that run. Both are null if none has one."""

    commit: str | None
    run: Run | None
