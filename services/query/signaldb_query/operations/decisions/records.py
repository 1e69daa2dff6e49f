"""Recording what a gate decided, and listing that with the run."""

import hashlib
import time

from pydantic import BaseModel

from signaldb_core.gate.broken_cases import Breakage
from signaldb_core.models.decisions import DecisionList, RecordedDecision, RecordedReason
from signaldb_core.models.gate import Gate
from signaldb_core.text import excerpt
from signaldb_core.times import to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.runs.references import ANYWHERE, Lookup, find
from signaldb_store.derived.stamps import reviews_in
from signaldb_store.read.runs import StoredRun

_REASONS_KEPT, _DETAIL_CHARACTERS = 20, 1000
# A reason may name a set's tags, or the tools that spans show.
_SHOW_MORE = (Permission.READ_SETS, Permission.READ_TRACES)


class _Body(BaseModel):
    told: RecordedDecision
    results: int  # The candidate's.
    reviews: int = 0  # The digest of those that counted in it.
    permissions: list[str]  # Those of `_SHOW_MORE` that the gate's caller had.
    breakage: Breakage | None = None


def record(context: Context, baseline: StoredRun, candidate: StoredRun, gate: Gate) -> bool:
    """Later gates trust the record, so it takes the right to write. False if the run is gone."""
    context.require(Permission.UPLOAD)
    assert gate.policy is not None and gate.policy_source is not None
    counts = gate.comparison.counts if gate.comparison else None
    told = RecordedDecision(
        decision=gate.decision,
        decided_at=to_datetime(time.time_ns()),
        baseline=baseline.run_id,
        baseline_version=baseline.version,
        policy_source=gate.policy_source,
        reasons=[
            RecordedReason(
                gate=each.gate,
                decision=each.decision,
                detail=excerpt(each.detail, _DETAIL_CHARACTERS),
                total_cases=each.total_cases,
            )
            for each in gate.reasons[:_REASONS_KEPT]
        ],
        total_reasons=len(gate.reasons),
        regressions=counts.regressions if counts else None,
        improvements=counts.improvements if counts else None,
    )
    body = _Body(
        told=told,
        results=candidate.results,
        reviews=_reviews(context, candidate),
        permissions=[each.name for each in _SHOW_MORE if context.can(each)],
        breakage=Breakage.of(gate),
    )
    timeless = body.model_dump_json(exclude={"told": {"decided_at"}})
    digest = hashlib.sha256(f"{baseline.run} {timeless} {gate.policy.model_dump_json()}".encode()).hexdigest()
    return context.store.decisions.record(
        candidate, baseline, gate.decision, digest=digest[:32], body=body.model_dump_json()
    )


def breakages(context: Context, baseline: StoredRun, candidate: StoredRun) -> list[Breakage]:
    """What recorded gates of this pair found broken, newest first."""
    bodies = map(_Body.model_validate_json, context.store.decisions.held_against(candidate, baseline))
    return [body.breakage for body in bodies if body.breakage]


def list_decisions(context: Context, reference: str, lookup: Lookup = ANYWHERE) -> DecisionList:
    context.require(Permission.READ_RESULTS)
    context.catch_up()
    run, decisions = find(context, reference, lookup), []
    now = run.results, _reviews(context, run)
    is_hidden = hiding.is_hidden(context, run)  # A reason may quote an evaluator's error.
    for row in context.store.decisions.of(run):
        body = _Body.model_validate_json(row.body)
        told = body.told
        told.baseline_deleted, told.outdated = row.baseline_deleted, (body.results, body.reviews) != now
        if is_hidden or not all(context.can(each) for each in _SHOW_MORE if each.name in body.permissions):
            for reason in told.reasons:
                reason.detail = None
        decisions.append(told)
    return DecisionList(run_id=run.run_id, decisions=decisions)


def _reviews(context: Context, run: StoredRun) -> int:
    return reviews_in(context.store.read_model.reviewed.runs(context.dataset_key, [run.stamp])[0])
