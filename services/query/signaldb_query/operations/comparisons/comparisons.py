"""Loads a run, or two, from the store, and compares them."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.changes.activity import Activity
from signaldb_core.changes.causes import Found
from signaldb_core.compare import explanations
from signaldb_core.compare.alignment import Side, tags_by_case
from signaldb_core.compare.lineup import LinedUpRun, Lineup, line_up
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.errors import NotFound
from signaldb_core.gate.policy import policy_in_force, settings_under
from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import CaseChange, Comparison
from signaldb_core.models.decisions import StoredPolicy
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import Run, RunFigures
from signaldb_core.models.stability import Rerun
from signaldb_core.records import arrays
from signaldb_core.records.names import with_composed_ids
from signaldb_core.scoring.run_data import RunData
from signaldb_core.stability.assessment import Assessment
from signaldb_core.traces import trajectory
from signaldb_query.operations.comparisons.history import StoredHistory, earlier_runs, remembered_stability
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_query.operations.decisions.policies import find_policy
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.eval_sets.replays import Replayed, aliases_for, find_replayed
from signaldb_query.operations.judging.corrections import corrected_changes
from signaldb_query.operations.runs.catalog import describe
from signaldb_query.operations.runs.references import ANYWHERE, Lookup, find, find_pair
from signaldb_store.derived.stamps import RunStamp
from signaldb_store.read.runs import StoredRun

_EXPLAINING = ("case_id", "name", "score", "label", "verdict", "error", "explanation")
_BYTES_PER_ROW = 400  # What scoring and pairing add to a result's columns.


@dataclass(frozen=True, kw_only=True)
class StoredSide(LinedUpRun):
    """A lined-up run, with the store's handles on it."""

    stored: StoredRun
    replayed: Replayed | None  # None unless the run's eval set is stored.


@dataclass(frozen=True, kw_only=True)
class StoredLineup(Lineup):
    """One stored run, or a baseline and a candidate."""

    baseline: StoredSide | None
    candidate: StoredSide
    version: Hashable = None  # `FoundRuns.version`, if the runs are whole.
    policy: StoredPolicy | None = None  # As in `FoundRuns`.

    def unreviewed(self) -> Self:
        plain = super().unreviewed()
        sides = cast("Sequence[StoredSide]", plain.runs)
        baseline = sides[0] if self.baseline else None
        return replace(plain, baseline=baseline, candidate=sides[-1], version=(self.version, "unreviewed"))

    @lazy
    def tags(self) -> dict[str, list[str]]:
        """Each case's tags in either run, except those that the principal may not read."""
        found = tags_by_case(side.scored for side in self.runs)
        hidden = set(self.aliases.values())
        return {case_id: [tag for tag in own if tag not in hidden] for case_id, own in found.items()}

    @lazy
    def searched(self) -> dict[str, set[str]]:
        """The cases that each search has found, since one page lists them under several tabs."""
        return {}

    @property
    def alpha(self) -> float:
        return policy_in_force(None, self.policy)[0].alpha

    @property
    def removed_cases(self) -> Collection[str]:
        """Taken out of the stored set before the candidate replayed it, so a gate does not expect them."""
        same_set = self.baseline and self.baseline.stored.set == self.candidate.stored.set
        return self.candidate.replayed.removed if same_set and self.candidate.replayed else ()


@dataclass(frozen=True, kw_only=True)
class _WholeRuns(StoredLineup):
    """Whole runs, which can also say what changed between them."""

    context: Context
    stamps: Sequence[RunStamp]

    def remembered(self, find: Callable[[], list[Found]]) -> list[Found]:
        return self.context.store.read_model.lists.get(
            (self.version, "causes"), find, lambda causes: sum(each.finding.cases.nbytes for each in causes)
        )

    def stability(self, alpha: float, reruns: Sequence[Rerun] = ()) -> Assessment:
        assess = partial(super().stability, alpha, reruns)
        if reruns:
            return assess()
        saved_with = self.candidate.stored if isinstance(self.history, StoredHistory) else None
        return remembered_stability(self.context, (self.version, alpha), assess, saved_with)

    def activities(self) -> Sequence[Activity | None] | None:
        if not self.context.can(Permission.READ_TRACES):
            return None
        model = self.context.store.read_model
        return model.activities.of(model.records(self.context.dataset_key), self.stamps)

    def explained(self, side: Side, case_ids: Collection[str]) -> pa.Table:
        run = self.baseline if self.baseline and side is self.pair.before else self.candidate
        found = hiding.readable_results(self.context, run.stored, run.stored_ids(case_ids), names=_EXPLAINING)
        return run.pairing.applied_to(with_composed_ids(found))


@dataclass(frozen=True, kw_only=True)
class FoundRuns:
    """One stored run, or a baseline and a candidate, before any of their results are read."""

    runs: Sequence[StoredRun]
    replays: Sequence[Replayed | None]
    caught_up: bool
    waiting: Mapping[StoredRun, int]
    set_aside: Collection[str]
    # Of two runs: the candidate's agent's, else the baseline's, so that a misspelt name does not escape it.
    policy: StoredPolicy | None
    earlier: Sequence[StoredRun]  # The baseline's history.
    reviews: int  # The dataset's `Reviewed.last_change`.
    hidden: Sequence[bool]  # For each run, whether its evaluators' words are withheld from the reader.

    @property
    def baseline(self) -> StoredRun | None:
        return self.runs[0] if self.runs[1:] else None

    @property
    def candidate(self) -> StoredRun:
        return self.runs[-1]

    def settings(self, stored: Mapping[str, EvaluatorSettings]) -> Mapping[str, EvaluatorSettings]:
        """Those that the gate reads the runs by, so that its reasons and the lists of cases agree."""
        return settings_under(self.policy.policy, stored) if self.policy else stored

    def data(self, run: StoredRun, replayed: Replayed | None, results: pa.Table) -> RunData:
        set_aside = run.run_id in self.set_aside
        return RunData(
            results=results,
            describe=partial(_describe, run, replayed, results, set_aside),
            set_aside=set_aside,
            waiting=self.waiting[run],
        )

    def lineup(self, lined_up: Sequence[LinedUpRun]) -> StoredLineup:
        sides = [
            StoredSide(**vars(each), stored=run, replayed=replayed)
            for each, run, replayed in zip(lined_up, self.runs, self.replays, strict=True)
        ]
        baseline = sides[0] if self.baseline else None
        return StoredLineup(
            runs=sides, baseline=baseline, candidate=sides[-1], caught_up=self.caught_up, policy=self.policy
        )

    def version(
        self, context: Context, stamps: Sequence[RunStamp], settings: Mapping[str, EvaluatorSettings]
    ) -> Hashable:
        """All that their lists of cases depend on. Spans can change how two runs' cases are paired."""
        earlier = [run.stamp for run in self.earlier]
        if self.reviews and stamps[0].spans is None:  # Spans can also hold the answers that were reviewed.
            stamps = context.store.read_model.with_spans(context.dataset_key, stamps)
        return (
            self.reviews,
            tuple(
                stamps if self.baseline or self.reviews else (each._replace(spans=None) for each in stamps)
            ),
            tuple(each and each.revision for each in self.replays),
            tuple(sorted((name, each.model_dump_json()) for name, each in settings.items())),
            tuple(context.store.read_model.with_spans(context.dataset_key, earlier) if earlier else ()),
            tuple(
                run.run_id for run in (*self.runs, *self.earlier)
            ),  # After a failover, internal ids may be given out again.
            self.policy and self.policy.policy.alpha,
            context.dataset_key,
            context.can(Permission.READ_SETS),
            context.can(Permission.READ_TRACES),
            tuple(self.hidden),
        )


def find_runs(context: Context, baseline: str | None, candidate: str, lookup: Lookup = ANYWHERE) -> FoundRuns:
    caught_up = settle(context)
    if baseline is None:
        return replace(found_runs(context, [find(context, candidate, lookup)]), caught_up=caught_up)
    found = found_runs(context, find_pair(context, baseline, candidate, lookup))
    policy = find_policy(context, (run.agent for run in found.runs[::-1]))
    return replace(found, caught_up=caught_up, policy=policy, earlier=earlier_runs(context, *found.runs))


def settle(context: Context) -> bool:
    """Before runs are looked for. False if acknowledged results may still be missing."""
    context.require(Permission.READ_RESULTS)
    caught_up = context.catch_up(DECISION_WAIT_SECONDS)
    context.store.read_model.resolve_waiting(context.dataset_key)
    return caught_up


def found_runs(context: Context, named: Sequence[StoredRun]) -> FoundRuns:
    """With neither policy nor history."""
    store, dataset_key = context.store, context.dataset_key
    # Read anew with their waiting results, or one on its way would be in neither.
    waiting = store.runs.with_waiting(dataset_key, named)
    if len(runs := list(waiting)) < len(named):
        raise NotFound("the run was deleted while it was being read")
    return FoundRuns(
        runs=runs,
        replays=find_replayed(context, runs),
        caught_up=True,
        waiting=waiting,
        set_aside=store.ingests.runs_set_aside(dataset_key, [run.run_id for run in runs]),
        policy=None,
        earlier=[],
        reviews=store.read_model.reviewed.last_change(dataset_key),
        hidden=hiding.hidden_among(context, runs),
    )


def load(
    context: Context,
    baseline: str | None,
    candidate: str,
    lookup: Lookup = ANYWHERE,
    *,
    with_spans: bool = True,
) -> StoredLineup:
    """Both sides are read under the same rules. Latency, tokens and cost need `with_spans`."""
    found = find_runs(context, baseline, candidate, lookup)
    return load_found(context, found, with_spans=with_spans)


def load_found(
    context: Context,
    found: FoundRuns,
    *,
    with_spans: bool,
    settings: Mapping[str, EvaluatorSettings] | None = None,
) -> StoredLineup:
    model, dataset_key = context.store.read_model, context.dataset_key
    stored, stamps = model.settings(dataset_key), [run.stamp for run in found.runs]
    settings = found.settings(stored.parsed) if settings is None else settings
    if with_spans or found.baseline:
        stamps = model.with_spans(dataset_key, stamps)

    def score() -> Lineup:
        records, marked = model.records(dataset_key), model.reviewed.runs(dataset_key, stamps, found.reviews)
        tables = [
            hiding.without_words(results) if hidden else results
            for results, hidden in zip(records.results(marked), found.hidden, strict=True)
        ]
        aliases = aliases_for(context, found.replays, tables)
        usages = model.summaries.usage(records, marked, stored) if with_spans else [None] * len(stamps)
        loaded = [
            replace(
                found.data(run, None, results),
                set_labels=replayed.labels(aliases) if replayed else {},
                usage=usage,
            )
            for run, replayed, results, usage in zip(found.runs, found.replays, tables, usages, strict=True)
        ]
        pairings = [model.inputs.pairing(records, *marked)] if found.baseline else []
        return Lineup(runs=line_up(loaded, settings, pairings), aliases=aliases)

    version = found.version(context, stamps, settings)
    scored = model.lineups.get((version, with_spans and tuple(stamps)), score, _size)
    # Whether a run is pinned, open or waiting can change while its results do not.
    lined_up = [
        replace(
            each, data=replace(found.data(run, replayed, each.data.results), set_labels=each.data.set_labels)
        )
        for each, run, replayed in zip(scored.runs, found.runs, found.replays, strict=True)
    ]
    history = StoredHistory(context, found.candidate, found.runs[0], found.earlier) if found.earlier else None
    pair = scored.pair if found.baseline else None
    sides = replace(
        found.lineup(lined_up), aliases=scored.aliases, version=version, history=history, known_pair=pair
    )
    return _WholeRuns(**vars(sides), context=context, stamps=stamps)


def stability_of(context: Context, found: FoundRuns) -> Assessment:
    """It rests on all of both runs' cases, so they are loaded if they have yet to be compared as they are."""
    model, dataset_key = context.store.read_model, context.dataset_key
    stamps = model.with_spans(dataset_key, [run.stamp for run in found.runs])
    version = found.version(context, stamps, found.settings(model.settings(dataset_key).parsed))
    alpha = policy_in_force(None, found.policy)[0].alpha
    return remembered_stability(
        context,
        (version, alpha),
        lambda: Lineup.stability(load_found(context, found, with_spans=False), alpha),
        found.candidate,
    )


def _size(lineup: Lineup) -> int:
    return sum(
        each.results.nbytes + _BYTES_PER_ROW * (each.results.num_rows + len(each.data.set_labels))
        for each in lineup.runs
    )


def _describe(
    run: StoredRun, replayed: Replayed | None, results: pa.Table, set_aside: bool, figures: RunFigures
) -> Run:
    coverage = replayed.coverage(run, arrays.encode(results, "case_id")[0]) if replayed else None
    return describe(run, figures, arrays.encode(results, "source")[0], set_aside=set_aside, coverage=coverage)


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
    comparison = sides.compare(limit, offset, alpha=sides.alpha)
    complete(context, sides, comparison, tools=tools)
    return comparison


def complete(
    context: Context, sides: StoredLineup, comparison: Comparison, *, tools: bool, explained: bool = True
) -> None:
    """Add what only the store knows: the judges' words, tool calls, and what random reviews show."""
    if sides.baseline and any(side.scored.rows.reviews for side in sides.runs):
        corrected = corrected_changes(context, sides.baseline, sides.candidate, sides.version)
        for each in comparison.evaluators:
            each.corrected = corrected.get(each.name)
    if explained:
        explain(context, sides, [*comparison.regressions, *comparison.unjudged])
    if tools:
        mark_tools(context, sides, comparison.regressions)


def explain(context: Context, sides: StoredLineup, changes: Sequence[CaseChange]) -> None:
    """Add what the candidate's judges said."""
    if case_ids := {change.case_id for change in changes if change.evaluators}:
        results = hiding.readable_results(
            context, sides.candidate.stored, sides.candidate.stored_ids(case_ids), names=_EXPLAINING
        )
        explanations.explain(changes, results, sides.candidate.scored.rules)


def mark_tools(context: Context, sides: StoredLineup, changes: Sequence[CaseChange]) -> None:
    """Add the candidate's tool calls, marked against the baseline's."""
    context.require(Permission.READ_TRACES)
    if not changes:  # As for a single run.
        return
    before = _tool_calls(
        context, sides.pair, sides.pair.before, {each.case_id: each.baseline_trace_id for each in changes}
    )
    after = _tool_calls(
        context, sides.pair, sides.pair.after, {each.case_id: each.candidate_trace_id for each in changes}
    )
    for change in changes:
        # A trace that never arrived must not read as one in which every tool was skipped.
        if change.case_id in after:
            change.tools = trajectory.diff_tools(before.get(change.case_id), after[change.case_id])


def _tool_calls(
    context: Context, pair: RunPair, side: Side, traces: Mapping[str, str | None]
) -> dict[str, list[str]]:
    linked = {case_id: trace_id for case_id, trace_id in traces.items() if trace_id}
    if not linked:
        return {}
    spans = context.store.records.outlines(context.dataset_key, set(linked.values()))
    # A case's other trials may share the trace, and must be told apart as another case would be.
    rows = side.run.rows
    shown = pair.shown(side, np.array([arrays.position(pair.cases, each) for each in linked], np.int64))
    owners = pc.if_else(shown | (rows.case >= len(rows.cases)), rows.table["case_id"], "\0")
    links = rows.table.select(["trace_id", "span_id"]).append_column("case_id", owners)
    return trajectory.tool_calls_of_cases(spans, links, linked)
