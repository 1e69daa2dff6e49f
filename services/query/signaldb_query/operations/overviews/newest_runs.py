"""An agent's newest runs beside those before them."""

import time
from dataclasses import replace

from signaldb_core.models.runs import Run
from signaldb_core.times import parse_window
from signaldb_core.variants import split_version
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.runs.catalog import describe_all, previous_ids
from signaldb_query.operations.runs.references import find_by_id
from signaldb_store.read.runs import RunFilter, StoredRun

_MAX_SETS = 10


def newest_pairs(context: Context, agent: str, start: str, end: str) -> list[tuple[Run, Run]]:
    """For each eval set, the run before its newest in the range, and that one. The largest drop is first.

    A variant that is tried for the first time has no run before it, and does not hide the newest plain one.
    """
    context.require(Permission.READ_RESULTS)
    wanted = RunFilter(agent=agent, window=parse_window(start, end, time.time_ns()))
    runs, key = context.store.runs, context.dataset_key
    newest = sorted(runs.newest_of_each(key, wanted, None), key=lambda run: -run.started_ns)[:_MAX_SETS]
    previous = previous_ids(context, newest)
    if tried := {run.set for run in newest if run.run_id not in previous and split_version(run.version)[1]}:
        plain = [
            run for run in runs.newest_of_each(key, replace(wanted, plain=True), None) if run.set in tried
        ]
        newest, previous = [*newest, *plain], previous | previous_ids(context, plain)
    pairs = [
        _pair(context, find_by_id(context, f"id:{previous[run.run_id]}"), run)
        for run in newest
        if run.run_id in previous
    ]
    return sorted(pairs, key=lambda pair: _change(*pair))


def _pair(context: Context, before: StoredRun, after: StoredRun) -> tuple[Run, Run]:
    """Each run's own figures will do, unless the two sent different directions."""
    model, key = context.store.read_model, context.dataset_key
    then, now = (
        each.facts for each in model.summaries.of(key, [before.stamp, after.stamp], model.settings(key))
    )
    if all(then[name].observed.direction == now[name].observed.direction for name in then.keys() & now):
        first, second = describe_all(context, [before, after])
        return first, second
    sides = comparisons.load(context, f"id:{before.run_id}", f"id:{after.run_id}", with_spans=False)
    return sides.runs[0].run, sides.runs[1].run


def _change(before: Run, after: Run) -> float:
    return 0 if before.pass_rate is None or after.pass_rate is None else after.pass_rate - before.pass_rate
