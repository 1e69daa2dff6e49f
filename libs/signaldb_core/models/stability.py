"""Whether a case that flipped is flaky or broken, and the reruns that would tell."""

from typing import Literal

from pydantic import Field

from signaldb_core.models.base import Answer, Request, Text, Verdict

Stability = Literal["broken", "fixed", "flaky", "unsure"]
RerunSide = Literal["candidate", "baseline"]

MAX_RERUNS = 1_000
MAX_RERUN_RESULTS = 100_000
MAX_WANTED_CASES = 1_000


class StabilityCounts(Answer):
    """What history and reruns made of the cases whose verdicts moved."""

    history: list[str] = Field(description="The runs before the baseline that counted, newest first.")
    broken: int
    flaky: int = Field(description="Of the regressions, as `broken` and `unsure` are.")
    unsure: int
    fixed: int


class RerunResult(Request):
    """What one evaluator said of a fresh trial, or that the agent crashed in it."""

    case_id: Text
    name: Text | None = Field(default=None, description="The evaluator; null for a task error.")
    trial: int | None = Field(default=None, ge=0, lt=2**63)
    score: float | None = None
    label: Text | None = None
    verdict: Verdict | None = None
    error: Text | None = None
    task_error: Text | None = None
    evaluator: Text | None = Field(default=None, description="Its version, which must be the candidate's.")
    trace_id: Text | None = None
    latency_ms: float | None = Field(default=None, description="With `trace_id`, it shows a copy of a round.")


class Rerun(Request):
    """One round of fresh trials of some cases, under the candidate's ids. They are never stored."""

    side: RerunSide = Field(default="candidate", description="Whose agent made them.")
    version: Text | None = Field(default=None, description="The agent's, to be checked against that side's.")
    results: list[RerunResult] = Field(max_length=MAX_RERUN_RESULTS)


class WantedTrials(Answer):
    """How many more trials of a case would settle it. Fewer will do if it turns out to be flaky."""

    case_id: str
    candidate: int
    baseline: int = Field(description="With the baseline's agent. Wanted only where history cannot serve.")


class RerunPlan(Answer):
    """The flipped cases that are not settled yet, as far as the budget reaches."""

    budget: int = Field(description="Half the candidate's trials.")
    used: int = Field(description="The trials of flipped cases in the reruns so far.")
    cases: list[WantedTrials] = Field(description=f"The first {MAX_WANTED_CASES:,}, most telling first.")
