"""The one way from loaded runs to runs that can be compared: the same rules, and the same ids for a case."""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.changes.activity import Activity
from signaldb_core.changes.causes import Found
from signaldb_core.changes.run_changes import RunChanges
from signaldb_core.compare.alignment import Side
from signaldb_core.compare.explanations import explain
from signaldb_core.compare.pairing import BY_ID, Pairing, inputs_of, pair_cases
from signaldb_core.compare.run_pair import RunPair
from signaldb_core.compare.warnings import still_waiting
from signaldb_core.errors import BadData
from signaldb_core.lazy import lazy
from signaldb_core.models.comparison import Comparison
from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.gate import MAX_REASON_CASES
from signaldb_core.models.runs import Run
from signaldb_core.models.stability import Rerun
from signaldb_core.records import arrays
from signaldb_core.scoring.facts import Doubts
from signaldb_core.scoring.pass_rule import Rule, rules_for
from signaldb_core.scoring.reviews import as_earlier, disputes_in, without_reviews
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.scoring.set_labels import SetLabels
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from signaldb_core.stability.assessment import Assessment, assess
from signaldb_core.stability.history import History, UnreviewedHistory

# Below this many results in a run, a second thread costs more than it saves.
_THREADED_FROM = 5000

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class LinedUpRun:
    """A run scored under its lineup's rules, with its cases under the last run's ids."""

    data: RunData
    as_sent: pa.Table  # Its results, under their own ids.
    pairing: Pairing
    scored: ScoredRun

    @property
    def results(self) -> pa.Table:
        return self.scored.rows.table

    @lazy
    def run(self) -> Run:
        return self.data.describe(self.scored.figures())

    @property
    def still_open(self) -> bool:
        """An upload is whole when it arrives, so only results sent over OTLP leave a run open."""
        return self.run.status == "running" and arrays.encode(self.results, "source")[0] != ["upload"]

    def unreviewed(self) -> Self:
        if not self.scored.rows.reviews:
            return self
        scored = ScoredRun(without_reviews(self.results), self.scored.rules)
        scored.usage = self.scored.usage
        return replace(self, scored=scored)

    def stored_ids(self, case_ids: Collection[str]) -> list[str]:
        """The ids under which these cases of the lineup were sent."""
        own = pc.is_in(self.results["case_id"], pa.array(case_ids, pa.string()))
        return list(self.as_sent["case_id"].filter(own).unique().to_pylist())


@dataclass(frozen=True, kw_only=True)
class Lineup:
    """Runs that were lined up together. The last is the candidate, and the one before it the baseline."""

    runs: Sequence[LinedUpRun]
    caught_up: bool = True  # False if writers may hold acknowledged results that the store lacks.
    # By folded name, what stands in for a tag or category that the reader may not see.
    aliases: Mapping[str, str] = field(default_factory=dict)
    directions: Doubts | None = None  # Where the runs are only parts, which cannot show these.
    history: History | None = None
    known_pair: RunPair | None = None  # An earlier lineup's of the same runs, with all that it worked out.

    @lazy
    def pair(self) -> RunPair:
        if self.known_pair:
            return self.known_pair
        if len(self.runs) < 2:
            raise BadData("this needs a baseline to compare with")
        baseline, candidate = self.runs[-2:]
        return RunPair(baseline.scored, candidate.scored, baseline.pairing, self.aliases, self.directions)

    @lazy
    def changes(self) -> RunChanges:
        pair, hidden = self.pair, set(self.aliases.values())
        # This one's own methods would make a cycle, and keep both runs in memory until a rare collection.
        source = copy(self)
        return RunChanges(pair, self.activities(), source.explained, hidden, source.remembered)

    def unreviewed(self) -> Self:
        """As it would be on the judges' verdicts alone."""
        history = self.history and UnreviewedHistory(self.history)
        return replace(self, runs=[each.unreviewed() for each in self.runs], history=history, known_pair=None)

    def remembered(self, find: Callable[[], list[Found]]) -> list[Found]:
        return find()

    def stability(self, alpha: float, reruns: Sequence[Rerun] = ()) -> Assessment:
        return assess(self.pair, self.history, reruns, alpha)

    def activities(self) -> Sequence[Activity | None] | None:
        """The baseline's and the candidate's, as `RunChanges` takes them. Files hold no spans."""
        return None, None

    def explained(self, side: Side, case_ids: Collection[str]) -> pa.Table:
        """These cases' results on one side of the pair, with their explanations."""
        results = side.run.rows.table
        return results.filter(pc.is_in(results["case_id"], pa.array(case_ids, pa.string())))

    @property
    def doubts(self) -> list[str]:
        """Why results may be missing. A comparison warns of these, and a gate cannot decide."""
        late = "the writers have not stored all that they acknowledged, so results may be missing"
        aside = (each.run.run_id for each in self.runs if each.data.set_aside)
        return [
            *[late] * (not self.caught_up),
            *(f"some results of {run_id!r} could not be stored and were set aside" for run_id in aside),
            *(still_waiting(each.run.run_id, each.data.waiting) for each in self.runs if each.data.waiting),
        ]

    def compare(
        self, limit: int = 50, offset: int = 0, *, alpha: float = 0.05, stability: Assessment | None = None
    ) -> Comparison:
        """It has the judges' words as far as the candidate was loaded with them."""
        pair, (baseline, candidate) = self.pair, self.runs[-2:]
        stability = stability or (self.stability(alpha) if self.history else Assessment())
        broken = stability.cases("broken")
        comparison = pair.report(baseline.run, candidate.run, limit, offset, alpha=alpha, first=broken)
        comparison.stability = stability.counts(comparison.counts.regressions)
        stability.mark([*comparison.regressions, *comparison.unjudged])
        comparison.warnings[:0] = self.doubts
        comparison.changes = self.changes.report(baseline.run, candidate.run, max(limit, MAX_REASON_CASES))
        hidden = {("tag", alias) for alias in self.aliases.values()}
        comparison.slices = [each for each in comparison.slices if (each.kind, each.name) not in hidden]
        explain([*comparison.regressions, *comparison.unjudged], candidate.results, pair.candidate.rules)
        return comparison


def line_up(
    runs: Sequence[RunData],
    settings: Mapping[str, EvaluatorSettings] | None = None,
    pairings: Sequence[Pairing] | None = None,
    rules: Mapping[str, Rule] | None = None,
) -> list[LinedUpRun]:
    """`pairings` lead from each earlier run to the last. By default the results' own inputs give them.

    Parts of runs need the `rules` of the whole ones, which then stand in for the settings.
    """
    tables = [with_trial_verdicts_applied(run.results.combine_chunks()) for run in runs]
    disputes = disputes_in(tables[-1])
    tables[:-1] = [as_earlier(table, disputes) for table in tables[:-1]]
    shared = rules_for(tables, settings or {}) if rules is None else rules
    if pairings is None:
        last = inputs_of(tables[-1:]) if len(runs) > 1 else {}
        pairings = [pair_cases(inputs_of([table]), last, table, tables[-1]) for table in tables[:-1]]

    def score(at: int) -> LinedUpRun:
        data, results, pairing = runs[at], tables[at], [*pairings, BY_ID][at]
        labelled = SetLabels(data.set_labels, results).applied_to(results)
        scored = ScoredRun(pairing.applied_to(labelled), shared, data.spans)
        if data.usage is not None:
            scored.take_usage(data.usage, results)
        elif data.spans.num_rows:
            _ = scored.usage  # While this run has a thread of its own.
        return LinedUpRun(data=data, as_sent=results, pairing=pairing, scored=scored)

    return side_by_side(score, [table.num_rows for table in tables])


def side_by_side(work: Callable[[int], _T], sizes: Sequence[int]) -> list[_T]:
    """Two large runs take a core each, since the database, Arrow and NumPy let go of the interpreter."""
    if len(sizes) < 2 or min(sizes) < _THREADED_FROM:
        return list(map(work, range(len(sizes))))
    with ThreadPoolExecutor(2, "runs") as pool:
        return list(pool.map(work, range(len(sizes))))
