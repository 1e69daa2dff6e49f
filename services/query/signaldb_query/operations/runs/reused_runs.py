"""Uploads of a file that is stored already, or under a run id that is in use, as when a CI job is rerun."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import Conflict, Forbidden
from signaldb_core.records import columns
from signaldb_core.times import DAY
from signaldb_ingest.upload import UploadedRun
from signaldb_query.operations.context import Context, Permission
from signaldb_store.read.runs import RunFilter, StoredRun

_TRIAL = ["case_id", "name", "trial"]
# A file in parts asks once for each, so only some cases are looked at, and only while that is quick.
_CASES_CHECKED, _LARGEST_RUN_CHECKED = 200, 500_000
# The file is hashed once for each run that may hold it.
_RUNS_LISTED, _RUNS_TRIED = 1000, 8

# The ingest id that the file has, or would have, in a run.
IngestIdIn = Callable[[UploadedRun], str]


def run_holding(context: Context, run: UploadedRun, rows: int, ingest_id_in: IngestIdIn) -> str | None:
    """The id of a run of this agent, version and set into which the file was uploaded before."""
    alike = RunFilter(agent=run.agent, version=run.version, set=run.set, subsets=True)
    listed = context.store.runs.matching(context.dataset_key, alike, _RUNS_LISTED)
    likely = sorted((each for each in listed if each.results >= rows), key=lambda each: each.results)
    for run_id in dict.fromkeys([run.run_id, *(each.run_id for each in likely[:_RUNS_TRIED])]):
        if _is_stored(context, ingest_id_in(replace(run, run_id=run_id))):
            return run_id
    return None


def refuse_relabelled(context: Context, run: UploadedRun, ingest_id_in: IngestIdIn) -> None:
    """A retry with a corrected agent, version or set would count the file twice, under the old ones."""
    if (stored := context.store.runs.get(context.dataset_key, run.run_id)) is None:
        return
    first = replace(run, agent=stored.agent or "", version=stored.version or "", set=stored.set or "")
    if first != run and _is_stored(context, ingest_id_in(first)):
        raise Conflict(
            f"the run {run.run_id!r} already holds this file, under another agent, version or set:"
            " to correct those, delete the run and upload the file again"
        )


def refuse_if_settled(context: Context, run_id: str, ingest_id: str) -> None:
    """More results would change a run's figures, so a key that only uploads may add to none that is done."""
    if context.can(Permission.WRITE_EVALS) or not (
        run := context.store.runs.get(context.dataset_key, run_id)
    ):
        return
    if run.pinned_ns is not None:
        state = "is pinned"
    elif run.closed_ns is not None:
        state = "was closed"
    elif time.time_ns() - run.last_arrival_ns > DAY:
        state = "has had no results for a day"
    else:
        return
    if not _is_stored(context, ingest_id):
        raise Forbidden(
            f"the run {run_id!r} {state}, so adding to it needs the scope evals:write: use a new run id"
        )


def _is_stored(context: Context, ingest_id: str) -> bool:
    return context.store.ingests.status(context.dataset_key, ingest_id).status == "stored"


def added_to_run(
    context: Context, stored: StoredRun, run: UploadedRun, results: pa.Table, *, is_stored: bool
) -> list[str]:
    warnings = []
    if kept := [name for name in ("agent", "version", "set") if getattr(stored, name) != getattr(run, name)]:
        warnings.append(
            f"these results were added to an existing run, which keeps its own {' and '.join(kept)}"
        )
    has_others = is_stored and results.num_rows < stored.results <= _LARGEST_RUN_CHECKED
    if has_others and (case_id := _repeated_case(context, stored, results)):
        warnings.append(
            f"the run already had results for cases of this file, such as {case_id!r}, and now counts both."
            " To replace them, use a new run id or delete the run first"
        )
    return warnings


def _repeated_case(context: Context, stored: StoredRun, results: pa.Table) -> str | None:
    """Other cases, evaluators or trial numbers are shards of one run, and no cause for a warning."""
    own = columns.complete(results, columns.RESULTS).select(_TRIAL)
    case_ids = own["case_id"].drop_null().unique()[:_CASES_CHECKED]
    sent = _count(own.filter(pc.field("case_id").isin(case_ids)))
    held = _count(context.store.records.of_cases(stored, case_ids.to_pylist(), _TRIAL))
    return next((str(trial[0]) for trial, count in sent.items() if held[trial] > count), None)


def _count(trials: pa.Table) -> Counter[tuple[object, ...]]:
    return Counter(zip(*(trials[name].to_pylist() for name in _TRIAL), strict=True))
