"""Ranks stored runs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from signaldb_core.compare.pairing import BY_ID, Pairing
from signaldb_core.errors import BadData
from signaldb_core.lazy import lazy
from signaldb_core.models.ranking import Ranking, check_run_count
from signaldb_core.ranking.outcomes import RankTerms
from signaldb_core.ranking.sources import Entrant, distinct_names, names_for_runs
from signaldb_core.ranking.standings import Standings
from signaldb_core.scoring.run_data import RunData
from signaldb_core.stability.history import CaseContent
from signaldb_query.operations.comparisons.comparisons import FoundRuns, found_runs, settle
from signaldb_query.operations.context import Context
from signaldb_query.operations.decisions.policies import find_policy
from signaldb_query.operations.eval_sets.replays import coverages
from signaldb_query.operations.runs.catalog import is_running
from signaldb_query.operations.runs.references import ANYWHERE, Lookup, find
from signaldb_store.derived.inputs import RunInputs
from signaldb_store.derived.run_records import RunRecords
from signaldb_store.derived.stamps import RunStamp

_RESULTS_AT_ONCE = 50_000
BEHIND = "The writers have not stored all that they acknowledged, so results may be missing."


def rank(
    context: Context,
    references: Sequence[str],
    terms: RankTerms,
    lookup: Lookup = ANYWHERE,
    *,
    limit: int = 0,
    offset: int = 0,
) -> Ranking:
    """`limit` and `offset` page the grid of cases."""
    caught_up = settle(context)
    check_run_count(len(references))
    runs = StoredRuns(context, references, lookup)
    standings = context.store.read_model.lineups.get(
        (runs.version, "ranking", terms), lambda: Standings(runs, terms), lambda made: made.nbytes
    )
    ranking = standings.ranking(limit, offset)
    ranking.warnings[:0] = [BEHIND] * (not caught_up)
    return ranking


class StoredRuns:
    """A `RunSource` in the store. Call `settle` first."""

    def __init__(self, context: Context, references: Sequence[str], lookup: Lookup = ANYWHERE) -> None:
        runs = [find(context, reference, lookup) for reference in references]
        ids = [run.run_id for run in runs]
        if twice := [each for each in ids if ids.count(each) > 1]:
            raise BadData(f"{twice[0]} is given twice")
        names = distinct_names(names_for_runs([(run.run_id, run.agent, run.version) for run in runs]))
        by_name = dict(zip(names, runs, strict=True))
        self._names = sorted(names)
        policy = find_policy(context, sorted(filter(None, {run.agent for run in runs})))
        found = found_runs(context, [by_name[name] for name in self._names])
        self._context, self._model, self._key = context, context.store.read_model, context.dataset_key
        self._found: FoundRuns = replace(found, policy=policy)
        self._stored_settings = self._model.settings(self._key)
        self.settings = self._found.settings(self._stored_settings.parsed)
        self._stamps = self._model.with_spans(self._key, [run.stamp for run in found.runs])
        states = [(is_running(run), found.waiting[run], run.run_id in found.set_aside) for run in found.runs]
        # All that a ranking of them depends on.
        self.version = self._found.version(context, self._stamps, self.settings), tuple(states)

    @lazy
    def entrants(self) -> list[Entrant]:
        runs, covered = self._found.runs, coverages(self._context, self._found.runs)
        summaries = self._model.summaries.of(self._key, self._stamps, self._stored_settings, judged=False)
        return [
            Entrant(
                name=name,
                observed={evaluator: facts.observed for evaluator, facts in summary.facts.items()},
                uncovered=bool((own := covered.get(run.run_id)) and own.covered < own.cases),
            )
            for name, run, summary in zip(self._names, runs, summaries, strict=True)
        ]

    @lazy
    def _marked(self) -> list[RunStamp]:
        return self._model.reviewed.runs(self._key, self._stamps, self._found.reviews)

    def _in_parts(self) -> Iterator[tuple[RunRecords, slice]]:
        """Small runs share their statements, and large ones are not in memory together."""
        step = max(_RESULTS_AT_ONCE // max(1, *(run.results for run in self._found.runs)), 1)
        for start in range(0, len(self._marked), step):
            yield self._model.records(self._key), slice(start, start + step)

    def load(self) -> Iterator[RunData]:
        for records, part in self._in_parts():
            tables = records.results(self._marked[part])
            usages = self._model.summaries.usage(records, self._marked[part], self._stored_settings)
            for run, replayed, results, usage in zip(
                self._found.runs[part], self._found.replays[part], tables, usages, strict=True
            ):
                yield replace(self._found.data(run, replayed, results), usage=usage)

    @lazy
    def _inputs(self) -> list[RunInputs]:
        inputs = self._model.inputs
        return [each for records, part in self._in_parts() for each in inputs.of(records, self._marked[part])]

    def has_same_inputs(self, at: int, reference: int) -> bool:
        return self._inputs[at].digest == self._inputs[reference].digest

    def pairing(self, at: int, reference: int) -> Pairing:
        if self.has_same_inputs(at, reference):
            return BY_ID
        records = self._model.records(self._key)
        return self._model.inputs.pairing(records, self._marked[at], self._marked[reference])

    def content(self, at: int, case_ids: Collection[str]) -> CaseContent:
        run, replayed = self._found.runs[at], self._found.replays[at]
        [inputs] = self._model.inputs.hashes(self._model.records(self._key), [self._marked[at]], case_ids)
        edited = replayed.edited_for(run) if replayed else None
        return CaseContent(set_version=run.set_version, edited=edited, inputs=inputs)
