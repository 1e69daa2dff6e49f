"""Audits an eval set over its stored runs."""

from collections.abc import Collection, Sequence
from functools import cache

from signaldb_core.errors import BadData
from signaldb_core.models.runs import Run
from signaldb_core.models.set_audit import DEFAULT_AUDITED_RUNS, LEAD_KINDS, MAX_AUDITED_RUNS, SetAudit
from signaldb_core.records.names import composed
from signaldb_core.set_audit import report
from signaldb_query.operations.comparisons.comparisons import settle
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.eval_sets.replays import Replayed, find_replayed
from signaldb_query.operations.eval_sets.sets import find_version
from signaldb_query.operations.ranking import BEHIND, StoredRuns
from signaldb_query.operations.runs.references import Lookup, find
from signaldb_store.eval_sets.reading import no_such_set
from signaldb_store.read.runs import RunFilter, StoredRun

_BYTES_PER_LEAD = 1000
# Up to so many results and bytes of cases, an audit takes about as long as the rest of the set's page.
_QUICK_RESULTS, _QUICK_BYTES = 100_000, 4 << 20


def audit_set(
    context: Context,
    name: str,
    *,
    version: str | None = None,
    agent: str | None = None,
    runs: int = DEFAULT_AUDITED_RUNS,
    named_runs: Sequence[str] = (),
    evaluator: str | None = None,
) -> SetAudit:
    """Over `named_runs`, or else the newest `runs` of any agent. A set that only runs name will do.

    The answer is remembered, so take a `page` of it rather than change it.
    """
    context.require(Permission.READ_SETS)
    if len(named_runs) > MAX_AUDITED_RUNS:
        raise BadData(f"an audit takes at most {MAX_AUDITED_RUNS} runs")
    caught_up, store, key = settle(context), context.store, context.dataset_key
    wanted = RunFilter(set=name, agent=agent)
    chosen = [find(context, each, Lookup(agent=agent, set=name)) for each in named_runs]
    if strays := [run for run in chosen if run.set != name]:
        raise BadData(f"the run {strays[0].run_id!r} is not of the eval set {name[:128]!r}")
    chosen = chosen or store.runs.matching(key, wanted, min(runs, MAX_AUDITED_RUNS))
    is_stored = bool(version or store.eval_sets.all(key, [name]))
    if not (is_stored or chosen):
        raise no_such_set(name)
    audited = Replayed(context, *find_version(context, name, version)) if is_stored else None
    source = StoredRuns(context, [f"id:{run.run_id}" for run in chosen]) if chosen else None
    found = store.read_model.lineups.get(
        ("set audit", source and source.version, audited and _key(context, audited), evaluator),
        lambda: _audit(context, audited, source, chosen, evaluator),
        lambda made: _BYTES_PER_LEAD * (1 + sum(made.counts.values())),
    ).page(None, None, 0)
    if not named_runs and (total := store.runs.count(key, wanted)) > len(chosen):
        found.warnings.append(f"These are the newest {len(chosen):,} of the set's {total:,} runs.")
    if not caught_up:
        found.warnings.append(BEHIND)
    return found


def is_quick(context: Context, name: str, version: str | None) -> bool:
    """Whether a page can audit the set without being asked to."""
    outlines = context.store.eval_sets.outlines(find_version(context, name, version)[1])
    runs = context.store.runs.matching(context.dataset_key, RunFilter(set=name), DEFAULT_AUDITED_RUNS)
    return (
        sum(run.results for run in runs) <= _QUICK_RESULTS
        and sum(each.size for each in outlines) <= _QUICK_BYTES
    )


def _key(context: Context, audited: Replayed) -> object:
    return audited.revision, audited.stored.name, hiding.hides(context, audited.stored)


def _audit(
    context: Context,
    audited: Replayed | None,
    source: StoredRuns | None,
    runs: Sequence[StoredRun],
    evaluator: str | None,
) -> SetAudit:
    if audited is None:
        return report.audit_set(
            source, None, evaluator=evaluator, how_to_give_cases="It needs the set to be stored."
        )
    replays = {run.run_id: each for run, each in zip(runs, find_replayed(context, runs), strict=True)}

    @cache
    def unedited_since(replayed: Replayed) -> Collection[str]:
        now, then = audited.outlines, replayed.outlines
        return {
            composed(each.strip())
            for each in now.keys() & then.keys()
            if now[each].digest == then[each].digest
        }

    def unedited(run: Run) -> Collection[str] | None:
        replayed = replays[run.run_id]
        is_known = replayed is not None and run.set_version in (None, replayed.revision.version)
        return unedited_since(replayed) if replayed and is_known else None

    cases = report.AuditedCases(
        name=audited.stored.name,
        version=audited.revision.version,
        case_ids=[each.strip() for each in audited.outlines],
        findings=context.store.read_model.lineups.get(
            ("set's cases", _key(context, audited)),
            lambda: _examine_cases(context, audited),
            lambda made: _BYTES_PER_LEAD * (1 + sum(len(made.leads.get(kind, ())) for kind in LEAD_KINDS)),
        ),
    )
    return report.audit_set(source, cases, unedited=unedited, evaluator=evaluator)


def _examine_cases(context: Context, audited: Replayed) -> report.CaseFindings:
    stored = context.store.eval_sets.cases(audited.revision, list(audited.outlines.values()))
    cases = [each.as_case() for each in hiding.readable_cases(context, audited.stored, stored)]
    is_hidden = hiding.hides(context, audited.stored)
    return report.examine_cases(cases, "The set hides its references." if is_hidden else None)
