"""Loads a run, or two, from the store, and compares them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.compare import explanations
from signaldb_core.compare.alignment import tags_by_case
from signaldb_core.compare.lineup import LinedUpRun, Lineup, line_up, side_by_side
from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import CaseChange, Comparison
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import Run, RunFigures
from signaldb_core.records import arrays
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.scoring.run_data import RunData
from signaldb_core.traces import trajectory
from signaldb_query.operations.comparisons.trial_texts import pairing_of
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_query.operations.eval_sets.replays import Replayed, aliases_for, find_replayed
from signaldb_query.operations.overviews.summaries import judged_spans
from signaldb_query.operations.runs.catalog import describe
from signaldb_query.operations.runs.references import ANYWHERE, Lookup, find, find_pair
from signaldb_store.read.runs import StoredRun

_EXPLAINING = ("case_id", "name", "score", "label", "verdict", "error", "explanation")


@dataclass(frozen=True, kw_only=True)
class StoredSide(LinedUpRun):
    """A lined-up run, with the store's handles on it."""

    stored: StoredRun
    replayed: Replayed | None  # None unless the run's eval set is stored.

    def case_traces(self) -> dict[str, str]:
        """The trace of each case that has one."""
        rows = self.scored.rows
        trace_ids, trace = rows.traces
        earliest = rows.earliest(trace, rows.case, rows.units).tolist()
        return {case_id: trace_ids[at] for case_id, at in zip(rows.cases, earliest, strict=False) if at >= 0}

    def case_spans(self, case_id: str, trace_id: str, spans: pa.Table) -> pa.Table:
        """Those of `spans` that belong to the case. Some harnesses put a whole run in one trace."""
        linked = self.results.select(["case_id", "trace_id", "span_id"]).filter(
            pc.field("trace_id") == trace_id
        )
        own = linked.filter(pc.field("case_id") == case_id)
        shared = own.num_rows < linked.num_rows - linked["case_id"].null_count
        in_trace = spans.filter(pc.field("trace_id") == trace_id)
        return trajectory.case_spans(in_trace, own["span_id"].to_pylist(), shared)


@dataclass(frozen=True, kw_only=True)
class StoredLineup(Lineup):
    """One stored run, or a baseline and a candidate."""

    baseline: StoredSide | None
    candidate: StoredSide

    @lazy
    def tags(self) -> dict[str, list[str]]:
        """Each case's tags in either run, except those that the principal may not read."""
        found = tags_by_case(side.scored for side in self.runs)
        hidden = set(self.aliases.values())
        return {case_id: [tag for tag in own if tag not in hidden] for case_id, own in found.items()}

    @property
    def removed_cases(self) -> Collection[str]:
        """Taken out of the stored set before the candidate replayed it, so a gate does not expect them."""
        same_set = self.baseline and self.baseline.stored.set == self.candidate.stored.set
        return self.candidate.replayed.removed if same_set and self.candidate.replayed else ()


def load(
    context: Context,
    baseline: str | None,
    candidate: str,
    lookup: Lookup = ANYWHERE,
    *,
    with_spans: bool = True,
    settings: Mapping[str, EvaluatorSettings] | None = None,
) -> StoredLineup:
    """Both sides are read under the same rules. Latency, tokens and cost need `with_spans`."""
    context.require(Permission.READ_RESULTS)
    store, dataset_key = context.store, context.dataset_key
    caught_up = context.catch_up(DECISION_WAIT_SECONDS)
    store.waiting.resolve(dataset_key)
    # Before the runs are read, or a result on its way would be in neither.
    waiting = store.waiting.by_run(dataset_key)
    runs: Sequence[StoredRun] = (
        [find(context, candidate, lookup)]
        if baseline is None
        else find_pair(context, baseline, candidate, lookup)
    )
    replays = find_replayed(context, runs)

    def read(at: int) -> tuple[pa.Table, pa.Table]:
        results = store.records.scoring(runs[at]).combine_chunks()
        return results, judged_spans(context, runs[at], results) if with_spans else NO_ROWS

    tables, spans = zip(*side_by_side(read, [run.results for run in runs]), strict=True)
    set_aside = store.ingests.runs_set_aside(dataset_key, [run.run_id for run in runs])
    aliases = aliases_for(context, replays, tables)
    loaded = [
        RunData(
            results=results,
            describe=partial(_describe, run, replayed, results, run.run_id in set_aside),
            spans=outlines,
            set_labels=replayed.labels(aliases) if replayed else {},
            set_aside=run.run_id in set_aside,
            waiting=waiting.get(run.run_id, 0),
        )
        for run, replayed, results, outlines in zip(runs, replays, tables, spans, strict=True)
    ]
    settings = store.evaluators.settings(dataset_key) if settings is None else settings
    lined_up = line_up(loaded, settings, [pairing_of(context, runs, tables)] if runs[1:] else [])
    sides = [
        StoredSide(**vars(each), stored=run, replayed=replayed)
        for each, run, replayed in zip(lined_up, runs, replays, strict=True)
    ]
    first = None if baseline is None else sides[0]
    return StoredLineup(runs=sides, baseline=first, candidate=sides[-1], caught_up=caught_up, aliases=aliases)


def _describe(
    run: StoredRun, replayed: Replayed | None, results: pa.Table, set_aside: bool, figures: RunFigures
) -> Run:
    coverage = replayed.coverage(run, arrays.encode(results, "case_id")[0]) if replayed else None
    return describe(run, figures, set_aside=set_aside, coverage=coverage)


def compare(
    context: Context,
    baseline: str,
    candidate: str,
    lookup: Lookup = ANYWHERE,
    *,
    limit: int = 50,
    offset: int = 0,
    tools: bool = False,
) -> Comparison:
    sides = load(context, baseline, candidate, lookup)
    comparison = sides.compare(limit, offset)
    complete(context, sides, comparison, tools=tools)
    return comparison


def complete(
    context: Context, sides: StoredLineup, comparison: Comparison, *, tools: bool, explained: bool = True
) -> None:
    """Add what only the store knows: the judges' words and tool calls."""
    if explained:
        explain(context, sides, [*comparison.regressions, *comparison.unjudged])
    if tools:
        mark_tools(context, sides, comparison.regressions)


def explain(context: Context, sides: StoredLineup, changes: Sequence[CaseChange]) -> None:
    """Add what the candidate's judges said."""
    if case_ids := {change.case_id for change in changes if change.evaluators}:
        results = context.store.records.of_cases(
            sides.candidate.stored, sides.candidate.stored_ids(case_ids), _EXPLAINING
        )
        explanations.explain(changes, results, sides.candidate.scored.rules)


def mark_tools(context: Context, sides: StoredLineup, changes: Sequence[CaseChange]) -> None:
    """Add the candidate's tool calls, marked against the baseline's."""
    context.require(Permission.READ_TRACES)
    before = _tool_calls(context, sides.baseline, {each.case_id: each.baseline_trace_id for each in changes})
    after = _tool_calls(context, sides.candidate, {each.case_id: each.candidate_trace_id for each in changes})
    for change in changes:
        # A trace that never arrived must not read as one in which every tool was skipped.
        if change.case_id in after:
            change.tools = trajectory.diff_tools(before.get(change.case_id), after[change.case_id])


def _tool_calls(
    context: Context, side: StoredSide | None, traces: Mapping[str, str | None]
) -> dict[str, list[str]]:
    linked = {case_id: trace_id for case_id, trace_id in traces.items() if trace_id}
    if side is None or not linked:
        return {}
    if side.data.spans is NO_ROWS:
        spans = context.store.records.outlines(context.dataset_key, set(linked.values()))
    else:
        spans = side.data.spans.filter(pc.field("trace_id").isin(pa.array(linked.values())))
    links = side.results.select(["case_id", "trace_id", "span_id"])
    return trajectory.tool_calls_of_cases(spans, links, linked)
