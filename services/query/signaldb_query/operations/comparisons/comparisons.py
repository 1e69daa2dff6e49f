"""Loads a run, or two, from the store, and compares them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.access import READ_RESULTS
from signaldb_core.compare import explanations
from signaldb_core.compare.alignment import tags_by_case
from signaldb_core.compare.pairing import BY_ID, Pairing
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import still_waiting
from signaldb_core.errors import BadData
from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import CaseChange, Comparison
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import Run
from signaldb_core.records import arrays
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from signaldb_core.traces import trajectory
from signaldb_query.operations.comparisons.trial_texts import pairing_of
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context
from signaldb_query.operations.eval_sets.replays import Replayed, aliases_for, find_replayed
from signaldb_query.operations.overviews.summaries import judged_spans
from signaldb_query.operations.runs.catalog import describe
from signaldb_query.operations.runs.references import ANYWHERE, Lookup, find, find_pair
from signaldb_store.read.runs import StoredRun

_EXPLAINING = ("case_id", "name", "score", "label", "verdict", "error", "explanation")
# Below this many results in a run, a second thread costs more than it saves.
_THREADED_FROM = 5000

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Side:
    stored: StoredRun
    as_sent: pa.Table  # Its results, under the case ids that the store has.
    pairing: Pairing  # What turns those into the comparison's.
    spans: pa.Table  # Their outlines; NO_ROWS if they were not read.
    scored: ScoredRun
    set_aside: bool
    waiting: int  # Results that name the run, and still await a span.
    replayed: Replayed | None  # None unless the run's eval set is stored.

    @property
    def results(self) -> pa.Table:
        return self.scored.rows.table

    def stored_ids(self, case_ids: Collection[str]) -> list[str]:
        """The ids under which the store has these cases of the comparison."""
        own = pc.is_in(self.results["case_id"], pa.array(case_ids, pa.string()))
        return list(self.as_sent["case_id"].filter(own).unique().to_pylist())

    @lazy
    def run(self) -> Run:
        coverage = None
        if self.replayed:
            coverage = self.replayed.coverage(self.stored, arrays.encode(self.as_sent, "case_id")[0])
        return describe(self.stored, self.scored.figures(), set_aside=self.set_aside, coverage=coverage)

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
class Sides:
    baseline: Side | None
    candidate: Side
    caught_up: bool
    aliases: Mapping[str, str]  # Of the names in the stored set that the principal may not read.

    @lazy
    def pair(self) -> RunPair:
        if self.baseline is None:
            raise BadData("this needs a baseline to compare with")
        return RunPair(self.baseline.scored, self.candidate.scored, self.baseline.pairing, self.aliases)

    @lazy
    def tags(self) -> dict[str, list[str]]:
        """Each case's tags in either run, except those that the principal may not read."""
        found = tags_by_case(side.scored for side in (self.baseline, self.candidate) if side)
        hidden = set(self.aliases.values())
        return {case_id: [tag for tag in own if tag not in hidden] for case_id, own in found.items()}

    @property
    def removed_cases(self) -> Collection[str]:
        """Taken out of the stored set before the candidate replayed it, so a gate does not expect them."""
        same_set = self.baseline and self.baseline.stored.set == self.candidate.stored.set
        return self.candidate.replayed.removed if same_set and self.candidate.replayed else ()

    @property
    def doubts(self) -> list[str]:
        """Why results may be missing. A comparison warns of these, and a gate cannot decide."""
        late = "the writers have not stored all that they acknowledged, so results may be missing"
        sides = [side for side in (self.baseline, self.candidate) if side]
        return [
            *[late] * (not self.caught_up),
            *(
                f"some results of {side.stored.run_id!r} could not be stored and were set aside"
                for side in sides
                if side.set_aside
            ),
            *(still_waiting(side.stored.run_id, side.waiting) for side in sides if side.waiting),
        ]


def load(
    context: Context,
    baseline: str | None,
    candidate: str,
    lookup: Lookup = ANYWHERE,
    *,
    with_spans: bool = True,
    settings: Mapping[str, EvaluatorSettings] | None = None,
) -> Sides:
    """Both sides are read under the same rules. Latency, tokens and cost need `with_spans`."""
    context.principal.require(*READ_RESULTS)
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

    def read(side: int) -> tuple[pa.Table, pa.Table]:
        run = runs[side]
        results = with_trial_verdicts_applied(store.records.scoring(run).combine_chunks())
        spans = judged_spans(context, run, results) if with_spans else NO_ROWS
        return results, spans

    tables, spans = zip(*_side_by_side(read, runs), strict=True)
    rules = rules_for(tables, store.evaluators.settings(dataset_key) if settings is None else settings)
    set_aside = store.ingests.runs_set_aside(dataset_key, [run.run_id for run in runs])
    pairing = pairing_of(context, runs, tables) if len(runs) > 1 else BY_ID
    aliases = aliases_for(context, replays, tables)

    def score(side: int) -> Side:
        run, replayed, own_pairing = runs[side], replays[side], pairing if side == 0 else BY_ID
        results = tables[side]
        if replayed:
            results = replayed.labels(results, aliases).applied_to(results)
        scored = ScoredRun(own_pairing.applied_to(results), rules, spans[side])
        if with_spans:
            _ = scored.usage  # While this side has a thread of its own.
        return Side(
            stored=run,
            as_sent=tables[side],
            pairing=own_pairing,
            spans=spans[side],
            scored=scored,
            set_aside=run.run_id in set_aside,
            waiting=waiting.get(run.run_id, 0),
            replayed=replayed,
        )

    sides = _side_by_side(score, runs)
    return Sides(
        baseline=None if baseline is None else sides[0],
        candidate=sides[-1],
        caught_up=caught_up,
        aliases=aliases,
    )


def _side_by_side(work: Callable[[int], _T], runs: Sequence[StoredRun]) -> list[_T]:
    """Two large runs take a core each, since the database, Arrow and NumPy let go of the interpreter."""
    if len(runs) == 1 or min(run.results for run in runs) < _THREADED_FROM:
        return [work(side) for side in range(len(runs))]
    with ThreadPoolExecutor(1, "baseline") as pool:
        baseline, candidate = pool.submit(work, 0), work(1)
        return [baseline.result(), candidate]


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
    assert sides.baseline is not None
    comparison = sides.pair.report(sides.baseline.run, sides.candidate.run, limit, offset)
    complete(context, sides, comparison, tools=tools)
    return comparison


def complete(
    context: Context, sides: Sides, comparison: Comparison, *, tools: bool, explained: bool = True
) -> None:
    """Add what only the store knows: doubts, the judges' words and tool calls."""
    comparison.warnings[:0] = sides.doubts
    hidden = {("tag", alias) for alias in sides.aliases.values()}
    comparison.slices = [each for each in comparison.slices if (each.kind, each.name) not in hidden]
    if explained:
        explain(context, sides, [*comparison.regressions, *comparison.unjudged])
    if tools:
        mark_tools(context, sides, comparison.regressions)


def explain(context: Context, sides: Sides, changes: Sequence[CaseChange]) -> None:
    """Add what the candidate's judges said."""
    if case_ids := {change.case_id for change in changes if change.evaluators}:
        results = context.store.records.of_cases(
            sides.candidate.stored, sides.candidate.stored_ids(case_ids), _EXPLAINING
        )
        explanations.explain(changes, results, sides.candidate.scored.rules)


def mark_tools(context: Context, sides: Sides, changes: Sequence[CaseChange]) -> None:
    """Add the candidate's tool calls, marked against the baseline's."""
    context.principal.require("traces:read")
    before = _tool_calls(context, sides.baseline, {each.case_id: each.baseline_trace_id for each in changes})
    after = _tool_calls(context, sides.candidate, {each.case_id: each.candidate_trace_id for each in changes})
    for change in changes:
        # A trace that never arrived must not read as one in which every tool was skipped.
        if change.case_id in after:
            change.tools = trajectory.diff_tools(before.get(change.case_id), after[change.case_id])


def _tool_calls(
    context: Context, side: Side | None, traces: Mapping[str, str | None]
) -> dict[str, list[str]]:
    linked = {case_id: trace_id for case_id, trace_id in traces.items() if trace_id}
    if side is None or not linked:
        return {}
    if side.spans is NO_ROWS:
        spans = context.store.records.outlines(context.dataset_key, set(linked.values()))
    else:
        spans = side.spans.filter(pc.field("trace_id").isin(pa.array(linked.values())))
    links = side.results.select(["case_id", "trace_id", "span_id"])
    return trajectory.tool_calls_of_cases(spans, links, linked)
