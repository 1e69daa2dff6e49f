"""Comparing and gating results files, with no server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from signaldb_core.compare.explanations import explain
from signaldb_core.compare.pairing import inputs_of, pair_cases
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import still_waiting
from signaldb_core.gate.decision import GateRun, gate
from signaldb_core.gate.policy import settings_under
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.eval_sets import EvalCase
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.gate import Gate, Policy
from signaldb_core.models.runs import SET_ASIDE, Run, RunFigures
from signaldb_core.records import arrays
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.scoring.set_labels import SetLabels

Settings = Mapping[str, EvaluatorSettings]


@dataclass(frozen=True, slots=True)
class LocalRun:
    name: str  # Stands in for the run id: usually the file's path.
    results: pa.Table
    agent: str | None = None
    version: str | None = None
    set: str | None = None
    stored: Run | None = None  # Where the results are a stored run's export.
    set_cases: Sequence[EvalCase] | None = None  # Of the stored set's version that it replayed.

    def figures(self) -> RunFigures:
        return ScoredRun(self.results, rules_for([self.results], {})).figures()


def compare_files(
    baseline: LocalRun,
    candidate: LocalRun,
    policy: Policy | None = None,
    *,
    settings: Settings | None = None,
    limit: int = 50,
    offset: int = 0,
) -> Comparison:
    """Of a policy, only `alpha` and the evaluators' settings apply. Those are laid over `settings`."""
    policy = policy or Policy()
    pair, before, after = _paired(baseline, candidate, policy, settings)
    comparison = pair.report(before.run, after.run, limit, offset, alpha=policy.alpha)
    _explain(comparison, candidate, pair)
    waiting = [still_waiting(side.run.run_id, side.waiting) for side in (before, after) if side.waiting]
    comparison.warnings[:0] = waiting
    return comparison


def gate_files(
    baseline: LocalRun,
    candidate: LocalRun,
    policy: Policy | None = None,
    *,
    settings: Settings | None = None,
    expect_cases: int | None = None,
    limit: int = 50,
) -> Gate:
    policy = policy or Policy()
    pair, before, after = _paired(baseline, candidate, policy, settings)
    removed: set[str] = set()
    if baseline.set_cases is not None and candidate.set_cases is not None:
        removed = {case.id for case in baseline.set_cases} - {case.id for case in candidate.set_cases}
    answer = gate(pair, before, after, policy, removed_cases=removed, expect_cases=expect_cases, limit=limit)
    if answer.comparison:
        _explain(answer.comparison, candidate, pair)
    return answer


def _paired(
    baseline: LocalRun, candidate: LocalRun, policy: Policy, settings: Settings | None
) -> tuple[RunPair, GateRun, GateRun]:
    old, new = (_in_order(side.results) for side in (baseline, candidate))
    rules = rules_for([old, new], settings_under(policy, settings or {}))
    pairing = pair_cases(inputs_of([old]), inputs_of([new]), old, new)
    old, new = _labelled(old, baseline.set_cases), _labelled(new, candidate.set_cases)
    before, after = ScoredRun(pairing.applied_to(old), rules), ScoredRun(new, rules)
    return RunPair(before, after, pairing), _gate_run(baseline, before), _gate_run(candidate, after)


def _labelled(results: pa.Table, cases: Sequence[EvalCase] | None) -> pa.Table:
    return SetLabels({case.id: (case.category, case.tags) for case in cases or ()}, results).applied_to(
        results
    )


def _in_order(results: pa.Table) -> pa.Table:
    """A file's rows get times in their order, as an upload's do, since some rules take the earliest."""
    if "time_ns" in results.column_names or not results.num_rows:
        return results
    return results.append_column("time_ns", pa.array(np.arange(results.num_rows)))


def _explain(comparison: Comparison, candidate: LocalRun, pair: RunPair) -> None:
    explain([*comparison.regressions, *comparison.unjudged], candidate.results, pair.candidate.rules)


def _gate_run(side: LocalRun, scored: ScoredRun) -> GateRun:
    run = (side.stored or _identity(side)).model_copy(update=dict(scored.figures()))
    set_aside = SET_ASIDE in run.status_reasons
    return GateRun.of(run, side.results, set_aside=set_aside, waiting=run.waiting_results or 0)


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
