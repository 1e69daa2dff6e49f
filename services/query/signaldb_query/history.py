"""The tallies of every run and production hour in a time range."""

from typing import NamedTuple

from signaldb_core.errors import ResourceLimit
from signaldb_core.models.overviews import Source
from signaldb_core.times import HOUR
from signaldb_query.context import Context
from signaldb_query.summaries import summarize_hours, summarize_runs
from signaldb_query.tallies import Tally
from signaldb_store.runs import RunFilter

MAX_RUNS = 20_000


class Entry(NamedTuple):
    """One evaluator in one run or, without `run_id`, in one hour of production."""

    time_ns: int
    # A run or an hour is never cut: it counts in the window that holds its end.
    end_ns: int
    run_id: str | None
    tally: Tally


def read_history(
    context: Context, source: Source, window: tuple[int, int], agent: str | None = None
) -> list[Entry]:
    """Oldest first."""
    store, place = context.store, context.place
    entries = []
    if source != "production":
        runs = store.runs.matching(place, RunFilter(agent=agent, window=window), MAX_RUNS + 1)
        if len(runs) > MAX_RUNS:
            raise ResourceLimit(f"an overview covers at most {MAX_RUNS:,} runs: choose a shorter time range")
        entries += [
            Entry(time_ns=run.started_ns, end_ns=run.last_result_ns, run_id=run.run_id, tally=tally)
            for run, summary in zip(runs, summarize_runs(context, runs), strict=True)
            for tally in summary.tallies
        ]
    if source != "offline":
        hours = [
            hour for hour in store.rollups.hours(place, window[0] // HOUR, window[1] // HOUR) if hour.results
        ]
        entries += [
            Entry(time_ns=hour.hour * HOUR, end_ns=(hour.hour + 1) * HOUR - 1, run_id=None, tally=tally)
            for hour, summary in zip(hours, summarize_hours(context, hours), strict=True)
            for tally in summary.tallies
            if agent in (None, tally.agent)
        ]
    return sorted(entries, key=lambda entry: (entry.time_ns, entry.run_id or ""))
