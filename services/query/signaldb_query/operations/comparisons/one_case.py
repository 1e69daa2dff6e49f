"""Lines runs up on one case. What depends on their other cases comes from the read model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.compare.lineup import line_up
from signaldb_core.compare.pairing import BY_ID
from signaldb_core.records import columns
from signaldb_core.scoring.facts import Doubts, doubts_among
from signaldb_core.scoring.pass_rule import Rule, rules_from
from signaldb_query.operations.comparisons import comparisons
from signaldb_query.operations.comparisons.comparisons import FoundRuns, StoredLineup
from signaldb_query.operations.context import Context, Permission
from signaldb_store.derived.rollups import Rollup
from signaldb_store.derived.stamps import NO_MARKS, StoredSettings
from signaldb_store.derived.summaries import RunSummary
from signaldb_store.read.runs import StoredRun


class _SavedDoubts(Rollup):
    doubts: dict[str, bool]


def load_case(context: Context, found: FoundRuns, case_id: str) -> StoredLineup:
    """Only what it says of this case is right. It also holds other cases' results on the same traces."""
    model, dataset_key = context.store.read_model, context.dataset_key
    settings = model.settings(dataset_key)
    marked = model.reviewed.runs(dataset_key, [run.stamp for run in found.runs], found.reviews)
    summaries = model.summaries.of(dataset_key, marked, settings)
    rules = rules_from(
        [{name: facts.observed for name, facts in summary.facts.items()} for summary in summaries],
        found.settings(settings.parsed),
    )
    pairings = []
    if found.baseline:
        stamps = model.with_spans(dataset_key, [run.stamp for run in found.runs])
        pairings = [model.inputs.pairing(model.records(dataset_key), *stamps)]
    loaded = []
    for run, stamp, replayed, summary, pairing in zip(
        found.runs, marked, found.replays, summaries, [*pairings, BY_ID], strict=True
    ):
        sent_as = [case_id, *(then for then, now in pairing.renamed.items() if now == case_id)]
        spellings = {each for own in sent_as for each in summary.spellings(own)}
        # An alias for the set's category would take all of the set and the runs to number.
        labels = replayed.labels_of(spellings) if replayed and context.can(Permission.READ_SETS) else {}
        results = (stamp.reviews or NO_MARKS).applied_to(_results(context, run, summary, spellings))
        loaded.append(replace(found.data(run, None, results), set_labels=labels))
    sides = found.lineup(line_up(loaded, pairings=pairings, rules=rules))
    if not found.baseline:
        return sides
    names = sorted({name for side in sides.runs for name in side.scored.rows.names})
    return replace(sides, directions=_doubts(context, found, summaries, rules, names, settings))


def _results(context: Context, run: StoredRun, summary: RunSummary, case_ids: Collection[str]) -> pa.Table:
    records = context.store.records
    own = records.of_cases(run, case_ids, [*columns.SCORING.names, "record_id"])
    if not summary.shares_traces or not (trace_ids := own["trace_id"].unique().drop_null().to_pylist()):
        return own
    beside = records.on_traces(run, trace_ids)
    return pa.concat_tables(
        [own, beside.filter(~pc.field("case_id").isin(list(case_ids)))], promote_options="default"
    )


def _doubts(
    context: Context,
    found: FoundRuns,
    summaries: Sequence[RunSummary],
    rules: Mapping[str, Rule],
    names: Sequence[str],
    settings: StoredSettings,
) -> Doubts:
    names = [name for name in names if name in rules]  # Any other has arrived during this request.
    if (doubts := doubts_among([summary.facts for summary in summaries], rules, names)) is not None:
        return doubts

    in_force, revision = found.settings(settings.parsed), found.policy and found.policy.revision

    def compute(_: object) -> list[_SavedDoubts]:
        pair = comparisons.load_found(context, found, with_spans=False, settings=in_force).pair
        return [
            _SavedDoubts(doubts={name: pair.is_decided_by_score(name) for name in pair.directions_in_doubt})
        ]

    baseline, candidate = (run.stamp for run in found.runs)
    depends_on = {candidate: f"{baseline[:2]} {sorted(settings.texts.items())} {revision}"}
    [saved] = context.store.read_model.rollups.cached(
        context.dataset_key, "doubts", _SavedDoubts, depends_on, compute
    )
    return saved.doubts
