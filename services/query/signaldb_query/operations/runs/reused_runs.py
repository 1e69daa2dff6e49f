"""Warnings for an upload under a run id that was in use, as when a CI job is run again."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records import columns
from signaldb_ingest.upload import UploadedRun
from signaldb_query.operations.context import Context
from signaldb_store.read.runs import StoredRun

_TRIAL = ["case_id", "name", "trial"]
# A file in parts asks once for each, so only some cases are looked at, and only while that is quick.
_CASES_CHECKED, _LARGEST_RUN_CHECKED = 200, 500_000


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
