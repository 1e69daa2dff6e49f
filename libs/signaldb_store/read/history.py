"""The runs that came before a baseline, and what they hold of some cases."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.stability.history import COLUMNS, MAX_RUNS
from signaldb_store.decisions import was_failed
from signaldb_store.derived.run_records import by_run, of_runs, read_each, read_marked
from signaldb_store.derived.stamps import RunStamp
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import among
from signaldb_store.read.runs import StoredRun, runs_where, same_variant
from signaldb_store.tables import decisions, results, runs, within

_FEW_CASES = 1000  # One statement reads so many of every run.


def earlier_runs(database: Database, baseline: StoredRun, candidate: StoredRun | None) -> list[StoredRun]:
    """The newest whole runs of its agent, set and parameters before it that no gate failed.

    A run that failed and then served as a baseline was accepted as it was. The agent before it was a
    better one, so history ends there.
    """
    key = baseline.dataset_key
    alike = [runs.c.agent == baseline.agent, runs.c.set == baseline.set, runs.c.case_subset.is_(None)]
    alike.append(same_variant(baseline))
    was_baseline = runs.c.run.in_(sa.select(decisions.c.baseline).where(within(decisions, key)))
    accepted = was_failed(key) & (was_baseline | runs.c.pinned_ns.is_not(None) | (runs.c.run == baseline.run))
    since = sa.select(sa.func.coalesce(sa.func.max(runs.c.started_ns), -1)).where(
        within(runs, key), *alike, runs.c.started_ns <= baseline.started_ns, accepted
    )
    conditions = [
        *alike,
        runs.c.started_ns < baseline.started_ns,
        runs.c.started_ns > since.correlate(None).scalar_subquery(),
        runs.c.run != (candidate or baseline).run,
        ~was_failed(key),
    ]
    return runs_where(database, key, conditions, MAX_RUNS)


def results_of(
    database: Database, dataset_key: DatasetKey, wanted: Sequence[RunStamp], case_ids: Collection[str] | None
) -> list[pa.Table]:
    """Each run's results for these cases, or for all."""
    query = sa.select(*(results.c[name] for name in COLUMNS), results.c.run.label("subject"))

    def read(some: Sequence[RunStamp]) -> pa.Table:
        return read_marked(database, query.where(of_runs(dataset_key, some)), some)

    if case_ids is not None:
        query = query.where(among(results.c.case_id, sorted(case_ids)))
    is_little = case_ids is not None and len(case_ids) < _FEW_CASES
    return by_run(read(wanted), wanted) if is_little else read_each(wanted, read)
