"""The tallies of every run and production hour in a time range."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from signaldb_core.errors import ResourceLimit
from signaldb_core.models.overviews import Source
from signaldb_core.scoring.cells import crashes_by_evaluator
from signaldb_core.times import HOUR
from signaldb_query.operations.context import Context
from signaldb_query.operations.overviews.summaries import summarize_hours, summarize_runs
from signaldb_query.operations.overviews.tallies import AgentTally
from signaldb_store.read.runs import RunFilter

MAX_RUNS = 20_000


class Entry(NamedTuple):
    """One agent in one run or, without `run_id`, in one hour of production."""

    time_ns: int
    # A run or an hour is never cut: it counts in the window that holds its end.
    end_ns: int
    run_id: str | None
    set: str | None
    tally: AgentTally


def read_history(
    context: Context, source: Source, window: tuple[int, int], agent: str | None = None
) -> list[Entry]:
    """Oldest first."""
    store, dataset_key = context.store, context.dataset_key
    entries = []
    if source != "production":
        runs = store.runs.matching(dataset_key, RunFilter(agent=agent, window=window), MAX_RUNS + 1)
        if len(runs) > MAX_RUNS:
            raise ResourceLimit(f"an overview covers at most {MAX_RUNS:,} runs: choose a shorter time range")
        entries += [
            Entry(run.started_ns, run.last_result_ns, run_id=run.run_id, set=run.set, tally=tally)
            for run, summary in zip(runs, summarize_runs(context, runs), strict=True)
            for tally in summary.agents
        ]
    if source != "offline":
        hours = [
            hour
            for hour in store.rollups.hours(dataset_key, window[0] // HOUR, window[1] // HOUR)
            if hour.results
        ]
        entries += [
            Entry(hour.hour * HOUR, (hour.hour + 1) * HOUR - 1, run_id=None, set=None, tally=tally)
            for hour, summary in zip(hours, summarize_hours(context, hours), strict=True)
            for tally in summary.agents
            if agent in (None, tally.agent)
        ]
    entries.sort(key=lambda entry: (entry.time_ns, entry.run_id or ""))
    alike = defaultdict(list)
    for entry in entries:
        alike[entry.tally.agent, entry.set, entry.run_id is None].append(entry.tally)
    for tallies in alike.values():
        _share_out_crashes(tallies)
    return entries


def _share_out_crashes(tallies: Sequence[AgentTally]) -> None:
    """A run or hour with nothing but crashes names no evaluator, so the others show whose crashes they are.

    `tallies` are one agent's, on one eval set or in production. Each stands as a case does within a run.
    """
    if all(each.evaluators for each in tallies):
        return
    newest = {tally.name: tally for each in tallies for tally in each.evaluators}
    numbers = {name: at for at, name in enumerate(newest)}
    cells = [(numbers[tally.name], at) for at, each in enumerate(tallies) for tally in each.evaluators]
    name, case = np.array(cells, dtype=np.int64).reshape(-1, 2).T
    crashes = np.array([each.counts.crashes for each in tallies])
    _, shared = crashes_by_evaluator(name, case, crashes, len(newest))
    usual = [tally for tally, has_some in zip(newest.values(), shared, strict=True) if has_some]
    for each in tallies:
        each.evaluators = each.evaluators or [tally.of_crashes(each.counts.crashes) for tally in usual]
