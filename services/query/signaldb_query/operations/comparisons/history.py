"""A stored baseline's history, read as the gate asks for it, and what it showed."""

import hashlib
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from signaldb_core.lazy import lazy
from signaldb_core.stability.assessment import Assessment
from signaldb_core.stability.history import CaseContent
from signaldb_query.operations.context import Context
from signaldb_query.operations.eval_sets.replays import find_replayed
from signaldb_store.derived.rollups import Rollup
from signaldb_store.derived.stamps import RunStamp, reviews_in
from signaldb_store.read import history
from signaldb_store.read.runs import StoredRun

_BYTES_PER_FLIP = 500


class _SavedStability(Rollup):
    assessment: Assessment


def earlier_runs(
    context: Context, baseline: StoredRun, candidate: StoredRun | None = None
) -> list[StoredRun]:
    """Newest first."""
    return history.earlier_runs(context.store.database, baseline, candidate)


@dataclass(frozen=True)
class StoredHistory:
    """A `History` in the store."""

    context: Context
    candidate: StoredRun
    baseline: StoredRun
    earlier: Sequence[StoredRun]

    @property
    def run_ids(self) -> Sequence[str]:
        return [run.run_id for run in self.earlier]

    @lazy
    def stamps(self) -> list[RunStamp]:
        """The candidate's, the baseline's and the earlier runs'. Inputs may be in spans."""
        stamps = [run.stamp for run in (self.candidate, self.baseline, *self.earlier)]
        return self.context.store.read_model.with_spans(self.context.dataset_key, stamps)

    def results(self, runs: int, case_ids: Collection[str] | None) -> list[pa.Table]:
        store, dataset_key = self.context.store, self.context.dataset_key
        stamps = store.read_model.reviewed.runs(dataset_key, self.stamps[2 : 2 + runs])
        return history.results_of(store.database, dataset_key, stamps, case_ids)

    def has_reviews(self, run_ids: Collection[str]) -> bool:
        reviewed, dataset_key = self.context.store.read_model.reviewed, self.context.dataset_key
        if not run_ids or not (change := reviewed.last_change(dataset_key)):
            return False
        own = [
            stamp for stamp, run_id in zip(self.stamps[2:], self.run_ids, strict=True) if run_id in run_ids
        ]
        return any(map(reviews_in, reviewed.runs(dataset_key, own, change)))

    def contents(self, runs: int, case_ids: Collection[str]) -> list[CaseContent]:
        model, chosen = self.context.store.read_model, [self.candidate, self.baseline, *self.earlier[:runs]]
        records = model.records(self.context.dataset_key)
        return [
            CaseContent(
                set_version=run.set_version, edited=replayed.edited_for(run) if replayed else None, inputs=own
            )
            for run, replayed, own in zip(
                chosen,
                find_replayed(self.context, chosen),
                model.inputs.hashes(records, self.stamps[: len(chosen)], case_ids),
                strict=True,
            )
        ]


def remembered_stability(
    context: Context, version: Hashable, assess: Callable[[], Assessment], saved_with: StoredRun | None
) -> Assessment:
    """`version` is all that it depends on. A candidate's last one is saved, for whoever opens it after CI."""
    model = context.store.read_model

    def load() -> Assessment:
        if saved_with is None:
            return assess()
        depends_on = {saved_with.stamp: hashlib.sha256(repr(version).encode()).hexdigest()}
        [saved] = model.rollups.cached(
            context.dataset_key,
            "stability",
            _SavedStability,
            depends_on,
            lambda _: [_SavedStability(assessment=assess())],
        )
        return saved.assessment

    return model.lists.get((version, "stability"), load, lambda made: _BYTES_PER_FLIP * (len(made.flips) + 1))
