"""One handle on everything that is stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import sqlalchemy as sa

from signaldb_store import tables
from signaldb_store.accounts.accounts import Accounts
from signaldb_store.accounts.sign_ins import SignIns
from signaldb_store.audit import AuditEntries
from signaldb_store.decisions import Decisions
from signaldb_store.derived.read_model import ReadModel
from signaldb_store.engines.database import Database
from signaldb_store.eval_sets.editing import EvalSetEdits
from signaldb_store.eval_sets.hiding import HiddenRuns
from signaldb_store.eval_sets.reading import EvalSets
from signaldb_store.evaluator_settings import Evaluators
from signaldb_store.monitors.monitors import Monitors
from signaldb_store.policies import Policies
from signaldb_store.processors import Processors
from signaldb_store.query_ir.queries import Queries
from signaldb_store.queues import Queues
from signaldb_store.read.ingests import Ingests
from signaldb_store.read.records import Records
from signaldb_store.read.runs import Runs
from signaldb_store.read.scored_traces import ScoredTraces
from signaldb_store.read.trace_search import TraceSearch
from signaldb_store.reviews import Reviews
from signaldb_store.webhooks.destinations import Webhooks
from signaldb_store.webhooks.outbox import Outbox
from signaldb_store.write import backfill
from signaldb_store.write.commits import Commits
from signaldb_store.write.deletions import Deletions
from signaldb_store.write.waiting import Waiting


class Store:
    """Safe to share between threads. Any call may raise `Unavailable`."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.accounts = Accounts(database)
        self.audit = AuditEntries(database)
        self.commits = Commits(database)
        self.decisions = Decisions(database)
        self.deletions = Deletions(database)
        self.eval_set_edits = EvalSetEdits(database)
        self.eval_sets = EvalSets(database)
        self.hidden_runs = HiddenRuns(database)
        self.evaluators = Evaluators(database)
        self.ingests = Ingests(database)
        self.monitors = Monitors(database)
        self.policies = Policies(database)
        self.processors = Processors(database, self.accounts.processors_changed)
        self.queries = Queries(database)
        self.queues = Queues(database)
        self.records = Records(database)
        self.reviews = Reviews(database)
        self.runs = Runs(database)
        self.scored_traces = ScoredTraces(database)
        self.waiting = Waiting(database)
        self.read_model = ReadModel(database, self.waiting)
        self.sign_ins = SignIns(database)
        self.trace_search = TraceSearch(database)
        self.webhooks = Webhooks(database)
        self.outbox = Outbox(database)
        with database.read() as connection:
            self.uuid: str = connection.execute(sa.select(tables.store_info.c.uuid)).scalar_one()

    @classmethod
    def open(
        cls,
        *,
        data_dir: Path,
        database_url: str | None = None,
        migrate: bool = False,
        duckdb_memory_limit: str = "512MB",
    ) -> Self:
        """Open Postgres if given a URL, else the DuckDB file in `data_dir`. Raises `CannotStart`.

        An empty store gets its tables. An older one is migrated: on DuckDB always, and on Postgres,
        where other processes may be using it, only with `migrate`.
        """
        # Each driver is slow to import, and only one is needed.
        if database_url:
            from signaldb_store.engines.postgres_database import PostgresDatabase

            database: Database = PostgresDatabase(database_url, migrate=migrate)
        else:
            from signaldb_store.engines.duckdb_database import DuckDatabase

            database = DuckDatabase(data_dir, duckdb_memory_limit)
        backfill.run(database)
        return cls(database)

    @contextmanager
    def with_own_connections(self) -> Iterator["Store"]:
        """The same store, for work that must go on when this one's connections are all in use."""
        with self.database.with_own_connections() as database:
            yield self if database is self.database else Store(database)

    def ping(self) -> None:
        self.database.rows(sa.select(tables.store_info.c.uuid))

    def close(self) -> None:
        self.database.close()
