"""A dataset whose read model a test drives by hand, and plain recomputation to hold it to."""

import random
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import sqlalchemy as sa

from signaldb_core.models.evaluators import EvaluatorSettings
from signaldb_core.models.runs import RunFigures
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.scoring.run_data import RunData
from signaldb_core.scoring.scored_run import ScoredRun
from signaldb_core.scoring.trial_verdicts import with_trial_verdicts_applied
from signaldb_query.operations.context import Context
from signaldb_query.operations.runs import catalog
from signaldb_store import tables
from signaldb_store.derived.backlog import ReadModelBacklog
from signaldb_store.engines.database import Database
from signaldb_store.read.runs import RunFilter
from support import random_runs
from support.batches import make_batch, new_caller


class Dataset:
    """A tenant of a store that has no server, so that the test says when the job runs."""

    def __init__(self, store):
        self.store, principal = store, new_caller(store)[1]
        self.key, self.model = principal.dataset_key, store.read_model
        writer = SimpleNamespace(wait_until_stored=lambda *_: True)
        self.context = Context(SimpleNamespace(store=store, writer=writer), principal)

    def put(self, results=(), **fields):
        self.store.commits.commit([make_batch(self.key, results, **fields)], None)

    def set(self, name, **settings):
        self.store.evaluators.replace_settings(self.key, name, EvaluatorSettings(**settings))

    def runs(self):
        return self.store.runs.matching(self.key, RunFilter(), 1000)

    def run_job(self):
        """Returns how many steps it took."""
        now = SimpleNamespace(seconds=0)
        job, steps = ReadModelBacklog(self.store.database, self.model, lambda: now.seconds), 0
        while self.key in job.datasets():
            steps += sum(1 for _ in job.steps(self.key))
            now.seconds += 5
            assert now.seconds < 500
        return steps

    def derived_rows(self):
        with self.store.database.read() as connection:
            return {
                table.name: len(
                    connection.execute(table.select().where(tables.within(table, self.key))).all()
                )
                for table in tables.DERIVED
            }


@contextmanager
def before_each_statement(database, call):
    """Arrow reads go around SQLAlchemy."""
    stream = database.stream

    def streaming(connection, query):
        call(str(query))
        return stream(connection, query)

    def executing(_connection, _cursor, statement, *_):
        call(statement)

    database.stream, database.fetch = streaming, partial(Database.fetch, database)
    sa.event.listen(database.engine, "before_cursor_execute", executing)
    try:
        yield
    finally:
        sa.event.remove(database.engine, "before_cursor_execute", executing)
        del database.stream, database.fetch


def plain_data(dataset, run):
    records = dataset.store.records
    results = records.scoring(run).combine_chunks()
    traces = results["trace_id"].unique().drop_null().to_pylist()
    spans = records.outlines(dataset.key, traces) if traces else NO_ROWS
    sources = sorted(results["source"].unique().drop_null().to_pylist())
    return RunData(
        results=results,
        spans=spans,
        describe=lambda figures: catalog.describe(run, figures, sources, set_aside=False, coverage=None),
    )


def check_runs(dataset, settings):
    runs = dataset.runs()
    for run, listed in zip(runs, catalog.describe_all(dataset.context, runs), strict=True):
        data = plain_data(dataset, run)
        plain = ScoredRun.alone(with_trial_verdicts_applied(data.results), settings, data.spans)
        assert RunFigures(**dict(listed)) == plain.figures()


def tidy_runs(runs, cases, first=0, **fields):
    return [
        {"run_id": f"run-{run}", "agent": "triage", "case_id": f"case-{case}", "name": name}
        | {"score": (run + case) % 3 / 2, "trace_id": random_runs.trace_id(1200 * run + case), **fields}
        for run in range(first, first + runs)
        for case in range(cases)
        for name in random_runs.NAMES
    ]


def spans_of(runs, cases):
    chance = random.Random(0)
    return [random_runs.span(chance, 1200 * run + case, 1) for run in range(runs) for case in range(cases)]
