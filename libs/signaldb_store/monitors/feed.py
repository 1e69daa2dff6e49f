"""Reads production for the monitors, in whole hours.

They follow each hour's count of changes, which a commit raises in its own transaction. So it does not matter
in which order writers commit, and an hour that is read again counts nothing twice.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.monitors.observing import OBSERVED
from signaldb_core.times import DAY, HOUR, MAX_NS
from signaldb_store import tables
from signaldb_store.derived.read_model import ReadModel
from signaldb_store.derived.reviewed import with_production_marks
from signaldb_store.derived.saving import listed
from signaldb_store.derived.sharing import steps
from signaldb_store.derived.stamps import HourStamp
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import FirstGroup, Quotient, bound, number
from signaldb_store.read.production import UNCLAIMED

HISTORY_NS = 30 * DAY  # How far back a new monitor starts.
_HOURS_AT_ONCE, _RESULTS_AT_ONCE = 240, 100_000
# The first of these that a result's attributes have says whose it is.
_USERS = [
    rf'"(?:{names})\.id": ?("[^"]+"|[0-9]+)' for names in ("user|enduser", r"gen_ai\.conversation|session")
]


class ProductionFeed:
    """One dataset's production results up to a time, or only one agent's."""

    def __init__(
        self,
        database: Database,
        model: ReadModel,
        dataset_key: DatasetKey,
        until_ns: int,
        agent: str | None = None,
    ) -> None:
        self._database, self._model, self._dataset_key = database, model, dataset_key
        self._until_ns, self._agent = until_ns, agent
        hours = tables.hours
        with_spans = sa.select(hours.c.hour).where(
            tables.within(hours, dataset_key),
            hours.c.hour >= (until_ns - HISTORY_NS) // HOUR,
            hours.c.span_changes > 0,
        )
        self.expects_spans = bool(database.rows(with_spans.limit(1)))

    def hours(self, since_ns: int) -> list[HourStamp]:
        return self._model.hours(self._dataset_key, max(since_ns, 0) // HOUR, self._until_ns // HOUR)

    def parts(self, hours: Sequence[HourStamp]) -> Iterator[tuple[list[HourStamp], pa.Table]]:
        """A few hours at a time, with their results in the order of time. See `counted`."""
        for step in _steps(hours):
            # One statement, so a result that is just being settled is seen once.
            settled = self._select(tables.results, step).where(tables.results.c.run.is_(None))
            waiting = self._select(tables.waiting_results, step).where(UNCLAIMED)
            found = self._database.table(sa.select(sa.union_all(settled, waiting).subquery()))
            found = found.sort_by([(name, "ascending") for name in ("time_ns", "batch", "position")])
            marks = (each.reviews for each in self._model.reviewed.hours(self._dataset_key, step))
            yield step, with_production_marks(found, marks)

    def counted(self, results: pa.Table) -> pa.Table:
        """A result that awaits a span may yet belong to a run, unless no span or case suggests any run."""
        waits = results["waits"].to_numpy()
        wanted = (waits == 0) if self.expects_spans else (waits < 2)
        wanted &= np.asarray(pc.less_equal(results["time_ns"], self._until_ns))
        return results if wanted.all() else results.filter(wanted)

    def _select(self, table: sa.Table, step: Sequence[HourStamp]) -> sa.Select[*tuple[object, ...]]:
        waits = number(0)
        if table is tables.waiting_results:
            waits = sa.case((table.c.case_id.is_(None) & table.c.set.is_(None), number(1)), else_=number(2))
        user = sa.func.coalesce(*(FirstGroup(table.c.attributes, bound(pattern)) for pattern in _USERS))
        query = sa.select(*(table.c[name] for name in (*OBSERVED, "batch", "position")))
        query = query.add_columns(sa.cast(waits, sa.BigInteger).label("waits"), user.label("user")).where(
            tables.within(table, self._dataset_key),
            table.c.time_ns.between(step[0].hour * HOUR, min((step[-1].hour + 1) * HOUR - 1, MAX_NS)),
            listed(Quotient(table.c.time_ns, number(HOUR)), [each.hour for each in step]),
        )
        return query if self._agent is None else query.where(table.c.agent == self._agent)


def _steps(hours: Sequence[HourStamp]) -> Iterator[list[HourStamp]]:
    """One late result must not have all the hours since it scanned."""
    cuts = [at for at in range(1, len(hours)) if hours[at].hour - hours[at - 1].hour > 24]
    for first, last in pairwise([0, *cuts, len(hours)]):
        near = hours[first:last]
        yield from steps(near, (each.results for each in near), _HOURS_AT_ONCE, _RESULTS_AT_ONCE)
