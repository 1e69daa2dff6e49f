"""Which runs and traces belong to a set that hides its references."""

from collections.abc import Collection

import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.tables import eval_set_revisions as revisions
from signaldb_store.tables import eval_sets, results, runs, within
from signaldb_store.write.rows import hashes_of


def _hiding_sets(dataset_key: DatasetKey, column: sa.Column[object]) -> sa.Select[object]:
    return sa.select(column).where(within(eval_sets, dataset_key), eval_sets.c.hide_references)


def _is_hidden(dataset_key: DatasetKey, run: sa.FromClause) -> Sql:
    """A run of the set's export may have another name, but has its version."""
    versions = sa.select(revisions.c.version).where(
        within(revisions, dataset_key),
        revisions.c.eval_set.in_(_hiding_sets(dataset_key, eval_sets.c.eval_set)),
    )
    return run.c.set.in_(_hiding_sets(dataset_key, eval_sets.c.name)) | run.c.set_version.in_(versions)


def of_hidden_run(dataset_key: DatasetKey, table: sa.Table) -> Sql:
    """For a result, whether its run is one; for any other record, whether its trace has such a result."""
    run, result = runs.alias("hidden_run"), results.alias("hidden_result")
    hidden = sa.select(run.c.run).where(within(run, dataset_key), _is_hidden(dataset_key, run))
    if table is results:
        return table.c.run.in_(hidden)
    traces = sa.select(result.c.trace_hash).where(within(result, dataset_key), result.c.run.in_(hidden))
    return table.c.trace_hash.in_(traces)


class HiddenRuns:
    """Finds the runs whose judges' words could give a hidden reference away."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def may_exist(self, dataset_key: DatasetKey) -> bool:
        return bool(self._database.rows(_hiding_sets(dataset_key, eval_sets.c.eval_set).limit(1)))

    def among(self, dataset_key: DatasetKey, numbers: Collection[int]) -> set[int]:
        """Of these internal ids."""
        query = sa.select(runs.c.run).where(within(runs, dataset_key), among(runs.c.run, list(numbers)))
        return {run for (run,) in self._database.rows(query.where(_is_hidden(dataset_key, runs)))}

    def on_trace(self, dataset_key: DatasetKey, trace_id: str) -> bool:
        query = sa.select(results.c.run).where(
            within(results, dataset_key),
            among(results.c.trace_hash, hashes_of([trace_id])),
            of_hidden_run(dataset_key, results),
        )
        return bool(self._database.rows(query.limit(1)))
