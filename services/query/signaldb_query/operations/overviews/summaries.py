"""Summaries of runs and production hours, from the rollups when those are still right."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ValidationError

from signaldb_core import __version__
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import RunFigures
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.times import HOUR
from signaldb_query.operations.context import Context
from signaldb_query.operations.overviews.tallies import AgentTally, count_production, count_run
from signaldb_store.derived.rollups import HourChanges, Kind
from signaldb_store.read.runs import StoredRun

# A span that arrives after its result refreshes the run's summary, if it started within this many
# hours of the run. A comparison reads the spans themselves, so it has no such bound.
_SPAN_HOURS_BEFORE, _SPAN_HOURS_AFTER = 48, 1
# Which kinds of span a production evaluator scores is read off two of its traces an hour, up to this many.
_SAMPLED_TRACES = 2000
_RESULTS_AT_ONCE = 100_000

Settings = Mapping[str, EvaluatorSettings]


class Rollup(BaseModel):
    """The figures of one run or one hour of production, stored so that overviews need not recount."""

    # What it was made from. When any of that changes, it is stale.
    stamp: str = ""
    settings: dict[str, EvaluatorSettings | None] = {}
    agents: list[AgentTally]


class RunRollup(Rollup):
    figures: RunFigures


_S = TypeVar("_S", bound=Rollup)


def judged_spans(context: Context, run: StoredRun, results: pa.Table) -> pa.Table:
    linked = results["trace_id"].null_count < results.num_rows
    return context.store.records.run_outlines(run) if linked else NO_ROWS


def summarize_runs(context: Context, runs: Sequence[StoredRun]) -> list[RunRollup]:
    if not runs:
        return []
    reach = {
        run.run: (run.started_ns // HOUR - _SPAN_HOURS_BEFORE, run.last_result_ns // HOUR + _SPAN_HOURS_AFTER)
        for run in runs
    }
    hours = context.store.rollups.hours(
        context.dataset_key,
        min(first for first, _ in reach.values()),
        max(last for _, last in reach.values()),
    )
    by_number = {run.run: run for run in runs}

    def stamp(run: StoredRun) -> str:
        first, last = reach[run.run]
        return f"{run.results} {sum(hour.spans for hour in hours if first <= hour.hour <= last)}"

    def compute(stale: Sequence[int], settings: Settings) -> Iterator[RunRollup]:
        for run in (by_number[number] for number in stale):
            results = context.store.records.scoring(run)
            rules, spans = rules_for([results], settings), judged_spans(context, run, results)
            scored = ScoredRun(results, rules, spans)
            tally = count_run(scored, spans, run.agent, run.version)
            yield RunRollup(figures=scored.figures(), agents=[tally])

    return _cached(context, "run", RunRollup, {run.run: stamp(run) for run in runs}, compute)


def summarize_hours(context: Context, hours: Sequence[HourChanges]) -> list[Rollup]:
    def compute(stale: Sequence[int], settings: Settings) -> Iterator[Rollup]:
        for stretch in _stretches(hours, set(stale)):
            results = context.store.records.production(context.dataset_key, stretch[0], stretch[-1])
            hour_of = pc.divide(results["time_ns"], HOUR)
            linked = pa.table(
                {"hour": hour_of, "name": results["name"], "trace": results["trace_id"]}
            ).drop_null()
            sampled = linked.group_by(["hour", "name"]).aggregate([("trace", "min"), ("trace", "max")])
            traces = {*sampled["trace_min"].to_pylist(), *sampled["trace_max"].to_pylist()}
            spans = context.store.records.outlines(context.dataset_key, sorted(traces)[:_SAMPLED_TRACES])
            for hour in stretch:
                own = results.filter(pc.equal(hour_of, hour))
                yield Rollup(agents=count_production(own, rules_for([own], settings), spans))

    return _cached(context, "hour", Rollup, {h.hour: f"{h.results} {h.spans}" for h in hours}, compute)


def _stretches(hours: Sequence[HourChanges], stale: set[int]) -> Iterator[list[int]]:
    """Stale hours that follow one another, so that quiet ones are read many to a query."""
    for is_stale, neighbours in groupby(hours, lambda hour: hour.hour in stale):
        stretch, size = list[int](), 0
        for hour in neighbours if is_stale else ():
            if stretch and size + hour.results > _RESULTS_AT_ONCE:
                yield stretch
                stretch, size = [], 0
            stretch.append(hour.hour)
            size += hour.results
        if stretch:
            yield stretch


def _cached(
    context: Context,
    kind: Kind,
    model: type[_S],
    stamps: Mapping[int, str],
    compute: Callable[[Sequence[int], Settings], Iterator[_S]],
) -> list[_S]:
    """Stamps are read before the rows, so a commit in between leaves a summary stale, never wrong."""
    store, dataset_key = context.store, context.dataset_key
    settings = store.evaluators.settings(dataset_key)
    stamps = {subject: f"{__version__} {counts}" for subject, counts in stamps.items()}
    summaries: dict[int, _S] = {}
    for subject, body in store.rollups.load(dataset_key, kind, stamps.keys()).items():
        with suppress(ValidationError):  # Written by another release.
            saved = model.model_validate_json(body)
            if saved.stamp == stamps[subject] and all(
                settings.get(name) == then for name, then in saved.settings.items()
            ):
                summaries[subject] = saved
    if stale := [subject for subject in stamps if subject not in summaries]:
        for subject, summary in zip(stale, compute(stale, settings), strict=True):
            summary.stamp = stamps[subject]
            names = [tally.name for agent in summary.agents for tally in agent.evaluators]
            summary.settings = {name: settings.get(name) for name in names}
            summaries[subject] = summary
        store.rollups.save(
            dataset_key, kind, {subject: summaries[subject].model_dump_json() for subject in stale}
        )
    return [summaries[subject] for subject in stamps]
