"""Saves a comparison's regressions as a new set."""

from signaldb_core.errors import Invalid, Unavailable
from signaldb_core.models import eval_sets as models
from signaldb_core.times import to_datetime
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.comparisons.cases import CaseSearch, find_cases
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import sets
from signaldb_query.operations.runs.references import Lookup
from signaldb_store.read.runs import StoredRun

TAG = "saved-from-compare"


def proposed_name(candidate: StoredRun) -> str:
    return f"regressions-{to_datetime(candidate.started_ns):%m%d}"


def save_regressions(context: Context, wanted: models.FromRegressions) -> models.SavedRegressions:
    """The cases are copied from the version that the candidate replayed, largest drop first."""
    context.require(Permission.WRITE_EVALS)
    context.require(Permission.READ_SETS)
    lookup = Lookup(agent=wanted.agent, set=wanted.set)
    sides = comparisons.load(context, wanted.baseline, wanted.candidate, lookup, with_spans=False)
    assert sides.baseline is not None
    if not sides.caught_up:
        raise Unavailable(sides.doubts[0])
    before, after, replayed = sides.baseline.stored, sides.candidate.stored, sides.candidate.replayed
    if replayed is None or after.set is None:
        raise Invalid(
            f"the run {after.run_id!r} replayed no stored eval set, so there are no cases to copy:"
            f" store {repr(after.set) if after.set else 'its set'} first"
        )
    search = CaseSearch(only="regressions", evaluator=wanted.evaluator, category=wanted.category)
    regressed = find_cases(context, sides, search)
    held = [replayed.outlines[case_id] for case_id in regressed if case_id in replayed.outlines]
    if not held:
        raise Invalid(
            f"the eval set {after.set!r} holds none of the cases that regressed"
            if regressed
            else "no case regressed, so there is nothing to save"
        )
    cases = context.store.eval_sets.cases(replayed.revision, held)
    traces = {each.case_id: each.candidate_trace_id for each in sides.pair.changes(regressed)}
    for case in cases:
        if TAG not in case.tags and len(case.tags) < models.MAX_TAGS:
            case.tags.append(TAG)
        if traces[case.id]:
            case.source = models.CaseSource(kind="trace", trace_id=traces[case.id])
    spec = models.EvalSetSpec(
        name=wanted.name or proposed_name(after),
        agent=after.agent or replayed.stored.agent,
        hide_references=replayed.stored.hide_references,
        description=wanted.description
        or f"The cases of {after.set} that regressed from {before.run_id} to {after.run_id}.",
        cases=cases,
    )
    origin = models.SavedFrom(set=after.set, baseline=before.run_id, candidate=after.run_id)
    skipped = [case_id for case_id in regressed if case_id not in replayed.outlines]
    return models.SavedRegressions(**dict(sets.create_set(context, spec, origin)), skipped_ids=skipped)
