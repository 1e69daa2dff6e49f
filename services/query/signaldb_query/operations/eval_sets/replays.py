"""Which version of a stored set each run replayed, and what that version says of the run's cases.

A gate's decision must not depend on who asks, so categories and tags count for every key that may read the
run. One that may not read eval sets sees aliases in their place.
"""

from collections.abc import Collection, Mapping, Sequence

import orjson
import pyarrow as pa

from signaldb_core.lazy import lazy
from signaldb_core.models.eval_sets import EvalCase
from signaldb_core.models.runs import SetCoverage
from signaldb_core.records import arrays
from signaldb_core.records.names import folded
from signaldb_core.records.tags import tags_in
from signaldb_core.scoring.set_labels import Labels
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets.hiding import readable_cases
from signaldb_store.derived.rollups import Rollup
from signaldb_store.derived.stamps import RunStamp
from signaldb_store.eval_sets.reading import CaseOutline, Revision, StoredSet, replayed_revision
from signaldb_store.read.runs import StoredRun


class Replayed:
    """One version of a set. Its cases are read when first needed."""

    def __init__(self, context: Context, stored: StoredSet, revision: Revision) -> None:
        self._context, self.stored, self.revision = context, stored, revision

    @lazy
    def outlines(self) -> dict[str, CaseOutline]:
        return {each.case_id: each for each in self._context.store.eval_sets.outlines(self.revision)}

    @lazy
    def tags(self) -> dict[str, list[str]]:
        """Every case has an entry."""
        return {case_id: orjson.loads(each.tags or "[]") for case_id, each in self.outlines.items()}

    @lazy
    def removed(self) -> set[str]:
        """The cases that only earlier versions hold."""
        return self._context.store.eval_sets.ids_ever_held(self.revision) - self.outlines.keys()

    @lazy
    def _edited(self) -> dict[str, int]:
        return self._context.store.eval_sets.edited(self.revision)

    def edited_for(self, run: StoredRun) -> dict[str, int] | None:
        """None if the run names a version that is not stored, whose cases are unknown."""
        return self._edited if run.set_version in (None, self.revision.version) else None

    def stored_case(self, case_id: str) -> EvalCase | None:
        if not self._context.can(Permission.READ_SETS):
            return None
        sets = self._context.store.eval_sets
        found = sets.outlines_of(self.revision, [case_id])
        return (
            readable_cases(self._context, self.stored, sets.cases(self.revision, found))[0] if found else None
        )

    def labels_of(self, case_ids: Collection[str]) -> Labels:
        """As `labels` without aliases, for a few cases."""
        found = self._context.store.eval_sets.outlines_of(self.revision, case_ids)
        return {each.case_id: (each.category, orjson.loads(each.tags or "[]")) for each in found}

    def coverage(self, run: StoredRun, case_ids: Collection[str]) -> SetCoverage:
        covered = len(self.outlines.keys() & case_ids)
        return SetCoverage(
            version=self.revision.version,
            assumed=run.set_version != self.revision.version,
            cases=self.revision.case_count,
            covered=covered,
            extra=len(case_ids) - covered,
        )

    def labels(self, aliases: Mapping[str, str]) -> Labels:

        def shown(name: str) -> str:
            return aliases.get(folded(name), name) if aliases else name

        return {
            case_id: (each.category and shown(each.category), list(map(shown, self.tags[case_id])))
            for case_id, each in self.outlines.items()
        }


def aliases_for(
    context: Context, replays: Sequence[Replayed | None], results: Sequence[pa.Table]
) -> dict[str, str]:
    """By folded name, a stand-in for each tag and category that only the stored sets name."""
    if context.can(Permission.READ_SETS):
        return {}
    names: set[str] = set()
    for replayed in filter(None, replays):
        names.update(each.category for each in replayed.outlines.values() if each.category)
        names.update(*replayed.tags.values())
    sent: set[str] = set()
    for table in results if names else ():
        sent.update(arrays.encode(table, "category")[0], *map(tags_in, arrays.encode(table, "tags")[0]))
    hidden = sorted(set(map(folded, names)) - set(map(folded, sent)))
    return {name: f"no. {number} of the eval set" for number, name in enumerate(hidden, 1)}


def find_replayed(context: Context, runs: Sequence[StoredRun]) -> list[Replayed | None]:
    """None for a run whose set is not stored."""
    sets, names = context.store.eval_sets, {run.set for run in runs if run.set}
    stored = sets.all(context.dataset_key, names) if names else []
    histories = {each.name: sets.revisions(each) for each in stored}
    by_number = {each.current.eval_set: each for each in stored}
    chosen = [
        replayed_revision(histories[run.set], run.set_version, run.started_ns)
        if run.set in histories
        else None
        for run in runs
    ]
    shared = {
        revision: Replayed(context, by_number[revision.eval_set], revision)
        for revision in set(chosen)
        if revision
    }
    return [shared[revision] if revision else None for revision in chosen]


class _SavedCoverage(Rollup):
    coverage: SetCoverage


def coverages(context: Context, runs: Sequence[StoredRun]) -> dict[str, SetCoverage]:
    """By run id, for the runs of stored sets."""
    replays = {run: each for run, each in zip(runs, find_replayed(context, runs), strict=True) if each}
    by_stamp = {run.stamp: run for run in replays}

    def compute(stamps: list[RunStamp]) -> list[_SavedCoverage]:
        held = model.records(context.dataset_key).case_ids(stamps)
        own = (by_stamp[stamp] for stamp in stamps)
        return [
            _SavedCoverage(coverage=replays[run].coverage(run, ids))
            for run, ids in zip(own, held, strict=True)
        ]

    model = context.store.read_model
    depends_on = {run.stamp: f"{each.revision.version} {run.set_version}" for run, each in replays.items()}
    saved = model.rollups.cached(context.dataset_key, "coverage", _SavedCoverage, depends_on, compute)
    return {run.run_id: each.coverage for run, each in zip(replays, saved, strict=True)}
