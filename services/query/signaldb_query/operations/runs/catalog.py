"""Listing, reading, closing, pinning and deleting runs."""

import time
from collections.abc import Sequence
from uuid import uuid4

from signaldb_core.compare.warnings import still_waiting
from signaldb_core.errors import BadData
from signaldb_core.models.base import Window
from signaldb_core.models.run_changes import ChangedRun
from signaldb_core.models.runs import SET_ASIDE, Run, RunFigures, RunList, SetCoverage
from signaldb_core.present.formatting import count as counted
from signaldb_core.records.batch import Batch
from signaldb_core.times import MINUTE, parse_window, to_datetime
from signaldb_core.variants import params_of
from signaldb_ingest.pipeline import for_writer
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_query.operations.eval_sets.replays import coverages
from signaldb_query.operations.lanes import standing_aside
from signaldb_query.operations.runs.references import Lookup, find, find_by_id
from signaldb_store.read.runs import RunFilter, StoredRun

QUIET_NS = 10 * MINUTE
_WAITING_RUNS_NAMED = 3


def is_running(run: StoredRun) -> bool:
    closed = run.closed_ns is not None and run.closed_ns >= run.last_arrival_ns
    return not closed and time.time_ns() - run.last_arrival_ns < QUIET_NS


def describe(
    run: StoredRun, figures: RunFigures, sources: list[str], *, set_aside: bool, coverage: SetCoverage | None
) -> Run:
    gaps = {
        "evaluator error": figures.errors,
        "task error": figures.task_errors,
        "result": figures.unlinked,
    }
    reasons = [
        f"{count} {noun}{'s' * (count != 1)}{' without trace context' * (noun == 'result')}"
        for noun, count in gaps.items()
        if count
    ]
    lost = [SET_ASIDE] if set_aside else []
    if figures.rejected:
        lost.append(f"{counted(figures.rejected, 'result')} rejected at ingest")
    running = is_running(run)
    return Run(
        **dict(figures),
        run_id=run.run_id,
        set=run.set,
        set_version=run.set_version or (coverage.version if coverage else None),
        set_coverage=coverage,
        case_subset=run.case_subset,
        agent=run.agent,
        version=run.version,
        params=params_of(run.version) or None,
        started_at=to_datetime(run.started_ns),
        last_result_at=to_datetime(run.last_result_ns),
        status="running" if running else "partial" if reasons or lost else "complete",
        finished=not running or sources == ["upload"],
        status_reasons=lost if running else reasons + lost,
        pinned=run.pinned_ns is not None,
    )


def describe_all(context: Context, runs: Sequence[StoredRun]) -> list[Run]:
    context.require(Permission.READ_RESULTS)
    store, dataset_key = context.store, context.dataset_key
    previous = store.runs.previous_ids(dataset_key, runs)
    set_aside = store.ingests.runs_set_aside(dataset_key, [run.run_id for run in runs])
    decided = store.decisions.newest(dataset_key, [run.run for run in runs])
    described, covered = [], coverages(context, runs)
    waiting = {
        run.run_id: count for run, count in store.runs.with_waiting(dataset_key, runs).items() if count
    }
    model = store.read_model
    stamps = model.with_spans(dataset_key, [run.stamp for run in runs])
    for run, summary in zip(
        runs, model.summaries.of(dataset_key, stamps, model.settings(dataset_key)), strict=True
    ):
        described.append(
            describe(
                run,
                summary.figures,
                summary.sources,
                set_aside=run.run_id in set_aside,
                coverage=covered.get(run.run_id),
            )
        )
        described[-1].previous_run_id = previous.get(run.run_id)
        described[-1].decision = decided.get(run.run)
        described[-1].waiting_results = waiting.get(run.run_id)
    return described


def list_runs(
    context: Context,
    *,
    agent: str | None = None,
    version: str | None = None,
    set: str | None = None,
    start: str = "now-7d",
    end: str = "now",
    limit: int = 50,
    offset: int = 0,
) -> RunList:
    context.require(Permission.READ_RESULTS)
    context.catch_up()
    window = parse_window(start, end, time.time_ns())
    wanted = RunFilter(agent=agent, version=version, set=set, window=window, subsets=True)
    runs = context.store.runs.matching(context.dataset_key, wanted, limit, offset)
    total = context.store.runs.count(context.dataset_key, wanted)
    more = total - offset - len(runs)
    notes = [f"{more} more of {total} runs matched: raise the limit, or narrow the filter"] * (more > 0)
    waiting = sorted(context.store.waiting.by_run(context.dataset_key).items())
    notes += [still_waiting(run_id, results) for run_id, results in waiting[:_WAITING_RUNS_NAMED]]
    return RunList(
        window=Window(start=start, end=end),
        total_runs=total,
        returned=len(runs),
        truncated=more > 0,
        note="; ".join(notes) or None,
        runs=describe_all(context, runs),
    )


def get_run(context: Context, reference: str, *, agent: str | None = None, set: str | None = None) -> Run:
    """For whoever may gate, as a gate waits for its candidate, and tells as much of it."""
    context = context.for_gate()
    context.catch_up(DECISION_WAIT_SECONDS)
    return describe_all(context, [find(context, reference, Lookup(agent=agent, set=set))])[0]


def newest_runs(
    context: Context, limit: int, agent: str | None = None, set: str | None = None
) -> list[StoredRun]:
    context.require(Permission.READ_RESULTS)
    return context.store.runs.matching(context.dataset_key, RunFilter(agent=agent, set=set), limit)


def newest_of_each(context: Context, start: str | None = None, *, subsets: bool = False) -> list[StoredRun]:
    """One run for each agent and set that has any since `start`."""
    context.require(Permission.READ_RESULTS)
    window = parse_window(start, "now", time.time_ns()) if start else None
    return context.store.runs.newest_of_each(
        context.dataset_key, RunFilter(window=window, subsets=subsets), None
    )


def previous_ids(context: Context, runs: Sequence[StoredRun]) -> dict[str, str]:
    """By run id, the run that `@previous` would name, where there is one."""
    context.require(Permission.READ_RESULTS)
    return context.store.runs.previous_ids(context.dataset_key, runs)


def baseline_ids(context: Context, run_id: str) -> tuple[str | None, str | None]:
    """The runs to offer as a run's baseline: the one before it, and the pinned one if that is another."""
    context.require(Permission.READ_RESULTS)
    run = find_by_id(context, f"id:{run_id}")
    pinned = context.store.runs.newest_of_each(
        context.dataset_key, RunFilter(pinned=True, other_than=run), run
    )
    return previous_ids(context, [run]).get(run.run_id), pinned[0].run_id if pinned else None


def close_run(context: Context, run_id: str) -> ChangedRun:
    context.store.runs.close(_to_change(context, run_id, Permission.UPLOAD, ending=True), by=context.actor)
    return _changed(context, run_id)


def pin_run(context: Context, run_id: str, *, pinned: bool = True, if_newer: bool = False) -> ChangedRun:
    run = _to_change(context, run_id)
    if pinned and run.case_subset:
        raise BadData(f"{run.run_id!r} is a subset run, and only a run of the whole set can be pinned")
    if pinned:
        context.store.runs.pin(run, if_newer=if_newer, by=context.actor)
    else:
        context.store.runs.unpin(run, by=context.actor)
    return _changed(context, run_id)


def delete_run(context: Context, run_id: str, *, force: bool = False) -> None:
    """The pinned run is refused, unless `force` is given."""
    run = _to_change(context, run_id, ending=True)
    deleted_ns = context.store.deletions.delete_run(run, force=force, by=context.actor)
    # Or a failover could undo the deletion, and the run would mix with one that is sent under its id.
    note = Batch(
        dataset_key=run.dataset_key,
        ingest_id=uuid4().hex,
        signal="deletion",
        arrived_ns=deleted_ns,
        deleted_run_id=run.run_id,
    )
    with standing_aside():
        context.service.writer.submit_to_all(for_writer(note))


def _to_change(
    context: Context, run_id: str, permission: Permission = Permission.WRITE_EVALS, *, ending: bool = False
) -> StoredRun:
    """Only an id will do: a retried `latest:` could name another run than it did at first."""
    context.require(permission)
    # No more spans are coming, so its results stop waiting for them; unless some may be in a writer's log.
    if context.catch_up(DECISION_WAIT_SECONDS) and ending:
        context.store.waiting.release(context.dataset_key, run_id.removeprefix("id:"))
    return find_by_id(context, run_id)


def _changed(context: Context, run_id: str) -> ChangedRun:
    run = find_by_id(context, run_id)
    if context.can(Permission.READ_RESULTS):
        return ChangedRun(**dict(describe_all(context, [run])[0]))
    return ChangedRun.model_validate(
        {
            "withheld": True,
            "run_id": run.run_id,
            "pinned": run.pinned_ns is not None,
            "status": "running" if is_running(run) else "complete",
            # Clients require these fields of every run.
            **dict.fromkeys(("set", "agent", "version", "started_at", "last_result_at", "pass_rate")),
            **dict.fromkeys(("results", "cases", "errors", "unlinked"), 0),
            "evaluators": [],
        }
    )
