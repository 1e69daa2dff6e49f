"""Summaries of runs and production hours, from the rollups when those are still right."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ValidationError

from signaldb_core import __version__
from signaldb_core.columns import NO_ROWS
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import RunFigures
from signaldb_core.pass_rule import rules_for
from signaldb_core.scoring import ScoredRun
from signaldb_core.times import HOUR
from signaldb_query.context import Context
from signaldb_query.tallies import Tally, count_results
from signaldb_store.rollups import HourChanges, Kind
from signaldb_store.runs import StoredRun

# A span that arrives after its result refreshes the run's summary, if it started within this many
# hours of the run. A comparison reads the spans themselves, so it has no such bound.
_SPAN_HOURS_BEFORE, _SPAN_HOURS_AFTER = 48, 1
# Which kinds of span a production evaluator scores is read off this many of its traces an hour.
_SAMPLED_TRACES = 10

Settings = Mapping[str, EvaluatorSettings]


class Summary(BaseModel):
    # What it was made from. When any of that changes, it is stale.
    stamp: str = ""
    settings: dict[str, EvaluatorSettings | None] = {}
    tallies: list[Tally]


class RunSummary(Summary):
    figures: RunFigures


_S = TypeVar("_S", bound=Summary)


def judged_spans(context: Context, run: StoredRun, results: pa.Table) -> pa.Table:
    linked = results["trace_id"].null_count < results.num_rows
    return context.store.records.run_outlines(run) if linked else NO_ROWS


def summarize_runs(context: Context, runs: Sequence[StoredRun]) -> list[RunSummary]:
    if not runs:
        return []
    reach = {
        run.run: (run.started_ns // HOUR - _SPAN_HOURS_BEFORE, run.last_result_ns // HOUR + _SPAN_HOURS_AFTER)
        for run in runs
    }
    hours = context.store.rollups.hours(
        context.place, min(first for first, _ in reach.values()), max(last for _, last in reach.values())
    )
    by_number = {run.run: run for run in runs}

    def stamp(run: StoredRun) -> str:
        first, last = reach[run.run]
        return f"{run.results} {sum(hour.spans for hour in hours if first <= hour.hour <= last)}"

    def compute(number: int, settings: Settings) -> RunSummary:
        run = by_number[number]
        results = context.store.records.scoring(run)
        rules, spans = rules_for([results], settings), judged_spans(context, run, results)
        identity = {"agent": run.agent, "version": run.version}
        return RunSummary(
            figures=ScoredRun(results, rules, spans).figures(),
            tallies=[tally.model_copy(update=identity) for tally in count_results(results, rules, spans)],
        )

    return _cached(context, "run", RunSummary, {run.run: stamp(run) for run in runs}, compute)


def summarize_hours(context: Context, hours: Sequence[HourChanges]) -> list[Summary]:
    def compute(hour: int, settings: Settings) -> Summary:
        results = context.store.records.production(context.place, hour)
        linked = results.filter(pc.field("trace_id").is_valid()).group_by("name")
        samples = [
            sorted(traces.as_py())[:_SAMPLED_TRACES]
            for traces in linked.aggregate([("trace_id", "distinct")])["trace_id_distinct"]
        ]
        spans = context.store.records.outlines(context.place, set().union(*samples)) if samples else NO_ROWS
        return Summary(tallies=count_results(results, rules_for([results], settings), spans))

    return _cached(context, "hour", Summary, {h.hour: f"{h.results} {h.spans}" for h in hours}, compute)


def _cached(
    context: Context,
    kind: Kind,
    model: type[_S],
    stamps: Mapping[int, str],
    compute: Callable[[int, Settings], _S],
) -> list[_S]:
    """Stamps are read before the rows, so a commit in between leaves a summary stale, never wrong."""
    store, place = context.store, context.place
    settings = store.evaluators.settings(place)
    saved: dict[int, _S] = {}
    for subject, body in store.rollups.load(place, kind, stamps.keys()).items():
        with suppress(ValidationError):  # Written by another release.
            saved[subject] = model.model_validate_json(body)
    summaries, renewed = [], {}
    for subject, counts in stamps.items():
        summary, stamp = saved.get(subject), f"{__version__} {counts}"
        if (
            summary is None
            or summary.stamp != stamp
            or any(settings.get(name) != then for name, then in summary.settings.items())
        ):
            summary = compute(subject, settings)
            summary.stamp = stamp
            summary.settings = {tally.name: settings.get(tally.name) for tally in summary.tallies}
            renewed[subject] = summary.model_dump_json()
        summaries.append(summary)
    if renewed:
        store.rollups.save(place, kind, renewed)
    return summaries
