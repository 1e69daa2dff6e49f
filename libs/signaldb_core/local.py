"""Comparing and gating two results files, with no server."""

from dataclasses import dataclass

import pyarrow as pa

from signaldb_core import arrays
from signaldb_core.compare import RunPair
from signaldb_core.explanations import explain
from signaldb_core.gate import GateRun, gate
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.gate import Gate, Policy
from signaldb_core.models.runs import Run
from signaldb_core.pass_rule import rules_for
from signaldb_core.policy import settings_under
from signaldb_core.scoring import ScoredRun


@dataclass(frozen=True, slots=True)
class LocalRun:
    name: str  # Stands in for the run id: usually the file's path.
    results: pa.Table
    agent: str | None = None
    version: str | None = None
    set: str | None = None


def compare_files(
    baseline: LocalRun, candidate: LocalRun, policy: Policy | None = None, *, limit: int = 50, offset: int = 0
) -> Comparison:
    """Of a policy, only `alpha` and the evaluators' settings apply."""
    policy = policy or Policy()
    rules = rules_for([baseline.results, candidate.results], settings_under(policy, {}))
    before, after = (ScoredRun(side.results, rules) for side in (baseline, candidate))
    comparison = RunPair(before, after).report(
        _identity(baseline).model_copy(update=dict(before.figures())),
        _identity(candidate).model_copy(update=dict(after.figures())),
        limit,
        offset,
        alpha=policy.alpha,
    )
    explain([*comparison.regressions, *comparison.unjudged], candidate.results, rules)
    return comparison


def gate_files(
    baseline: LocalRun, candidate: LocalRun, policy: Policy | None = None, *, limit: int = 50
) -> Gate:
    before, after = (GateRun(run=_identity(side), results=side.results) for side in (baseline, candidate))
    return gate(before, after, policy or Policy(), limit=limit)


def _identity(side: LocalRun) -> Run:
    """The run without its figures, which depend on the rules."""
    whole = arrays.present(side.results, "trace_id") & ~arrays.present(side.results, "error")
    return Run(
        run_id=side.name,
        set=side.set,
        agent=side.agent,
        version=side.version,
        started_at=None,
        last_result_at=None,
        status="complete" if whole.all() else "partial",
        results=0,
        cases=0,
        errors=0,
        unlinked=0,
        pass_rate=None,
        evaluators=[],
    )
