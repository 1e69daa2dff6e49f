"""One agent's figures for each of its versions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.models.overviews import VersionFigures, VersionScores
from signaldb_core.records import arrays
from signaldb_core.scoring.scored_run import VerdictCounts
from signaldb_core.scoring.tallies import VERDICT_COUNTS
from signaldb_core.times import to_datetime
from signaldb_query.operations.overviews.totals import totals

_MAX_VERSIONS = 20


def by_version(parts: pa.Table, tallies: pa.Table) -> list[VersionFigures]:
    """Those that were seen last, the latest first. Both tables are rows of a `History`."""
    if not parts["version"].drop_null().length():
        return []
    # Only evaluators' rows tell when a part ended.
    ends = tallies.group_by("version", use_threads=False).aggregate([("last_ns", "max")])
    last_ns = ends["last_ns_max"].take(pc.index_in(parts["version"], ends["version"].combine_chunks()))
    parts = parts.drop_columns("last_ns").append_column(
        "last_ns", pc.max_element_wise(last_ns, parts["first_ns"])
    )
    summed = [("first_ns", "min"), ("last_ns", "max"), ("run_id", "count")]
    groups = parts.filter(pc.field("version").is_valid()).group_by("version", use_threads=False)
    seen = groups.aggregate([*summed, *((name, "sum") for name in VERDICT_COUNTS)])
    seen = seen.sort_by([("last_ns_max", "descending"), ("version", "descending")]).slice(0, _MAX_VERSIONS)
    version = pc.index_in(tallies["version"], seen["version"].combine_chunks()).fill_null(-1).to_numpy()
    names, name = arrays.encode(tallies, "name")
    sums = totals(
        tallies, np.where(version >= 0, version * len(names) + name, -1), seen.num_rows * len(names)
    )
    found = []
    for at, row in enumerate(seen.to_pylist()):
        own = dict(zip(names, sums[at * len(names) :], strict=False))
        counts = VerdictCounts(*(row[f"{column}_sum"] or 0 for column in VERDICT_COUNTS))
        found.append(
            VersionFigures(
                version=row["version"],
                first_seen=to_datetime(row["first_ns_min"]),
                last_seen=to_datetime(row["last_ns_max"]),
                runs=row["run_id_count"],
                results=sum(each.results for each in own.values()),
                task_errors=counts.crashes,
                pass_rate=counts.pass_rate,
                evaluators={
                    evaluator: VersionScores(mean=each.mean, trial_pass_rate=each.trial_pass_rate)
                    for evaluator, each in own.items()
                    if each.results or each.trials
                },
            )
        )
    return found
