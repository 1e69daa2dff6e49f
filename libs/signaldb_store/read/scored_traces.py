"""Finds scored production traces. SQL only leaves out what cannot match: verdicts are core's to give."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.pass_rule import Rule
from signaldb_core.scoring.trial_verdicts import WHOLE_TRIAL
from signaldb_core.times import HOUR
from signaldb_store.derived.saving import HOURLY
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, Unindexed, among, bounded, join_by_hash
from signaldb_store.read.production import UNCLAIMED, counted
from signaldb_store.tables import results, tallies, waiting_results, within
from signaldb_store.write.rows import hashes_of

_SHORT = [
    *("time_ns", "trace_id", "span_id", "kind", "case_id", "trial", "name", "evaluator", "score", "label"),
    *("verdict", "error", "direction", "scale_min", "scale_max", "category", "agent", "version"),
]
_LONG = ("task_error", "explanation", "input", "output")
_MAX_RANGES = 64

_Condition = Callable[[sa.Table], Sql]


class PossibleMatch(NamedTuple):
    """A result's time and trace. Traces are listed in this order, from the highest."""

    time_ns: int
    trace_id: str


class Suspects(NamedTuple):
    """What a failing trace must have: a result that may fail under these rules, a crash, or a review."""

    rules: Mapping[str, Rule]
    harmless_labels: Mapping[str, Sequence[str]]  # By evaluator, those that are known not to fail.
    reviewed: Collection[str]  # Trace ids.


@dataclass(frozen=True, slots=True, kw_only=True)
class WantedLeads:
    """The results of an agent and evaluator, and its crashes, on traces that have what the rest asks for."""

    dataset_key: DatasetKey
    agent: str | None
    evaluator: str | None
    version: str | None
    spellings: Sequence[str] | None  # Of one category.
    suspects: Suspects | None
    errors: bool
    crashed: bool


class ScoredTraces:
    """Reads production results by time and by trace."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def leads(
        self, wanted: WantedLeads, hours: tuple[int, int], start_ns: int, before: PossibleMatch, limit: int
    ) -> list[PossibleMatch]:
        """The highest ones below `before`. Traces are looked at in the whole of these `hours`."""

        def in_hours(table: sa.Table) -> Sql:
            own = table.c.time_ns.between(hours[0] * HOUR, (hours[1] + 1) * HOUR - 1)
            return own & (table.c.agent == wanted.agent) if wanted.agent else own

        def is_lead(table: sa.Table) -> Sql:
            own = in_hours(table) & table.c.time_ns.between(start_ns, before.time_ns)
            own &= (table.c.time_ns < before.time_ns) | (table.c.trace_id < before.trace_id)
            named = (table.c.name == wanted.evaluator) | _crashed(table) if wanted.evaluator else sa.true()
            return own & table.c.trace_hash.is_not(None) & named

        def traces_with(condition: _Condition) -> sa.Select[int]:
            having = counted(wanted.dataset_key, ["trace_hash"], lambda t: in_hours(t) & condition(t))
            return sa.select(having.c.trace_hash)

        found = counted(wanted.dataset_key, ["time_ns", "trace_id", "trace_hash"], is_lead).c
        query = sa.select(found.time_ns, found.trace_id).where(
            found.run.is_(None), *(found.trace_hash.in_(traces_with(each)) for each in _conditions(wanted))
        )
        query = query.order_by(found.time_ns.desc(), found.trace_id.desc()).limit(limit)
        with self._database.read() as connection, bounded(connection):
            join_by_hash(connection)
            return list(map(PossibleMatch, *self._database.fetch(connection, query).to_pydict().values()))

    def newest_directions(
        self, dataset_key: DatasetKey, window: tuple[int, int], lacking: Collection[str]
    ) -> dict[str, str]:
        """By the saved tallies: those sent after the window, and for the `lacking` evaluators also before."""
        is_outside = (tallies.c.subject > window[1] // HOUR) | among(tallies.c.name, sorted(lacking))
        query = sa.select(tallies.c.name, tallies.c.direction).group_by(tallies.c.name, tallies.c.direction)
        query = query.where(within(tallies, dataset_key), tallies.c.kind == HOURLY, is_outside)
        query = query.where(tallies.c.direction.is_not(None)).order_by(sa.func.max(tallies.c.last_ns))
        return dict(self._database.rows(query))

    def categories(self, dataset_key: DatasetKey, hour: int) -> list[str]:
        """For an hour that has more than its tallies hold."""
        window = hour * HOUR, (hour + 1) * HOUR - 1
        found = counted(dataset_key, ["category"], lambda table: table.c.time_ns.between(*window))
        return list(self._database.table(sa.select(found.c.category).distinct()).drop_null()[0].to_pylist())

    def results(
        self, dataset_key: DatasetKey, trace_ids: Collection[str], window: tuple[int, int], characters: int
    ) -> pa.Table:
        """These traces' production results, with the start of each long text."""
        database, hashes = self._database, hashes_of(trace_ids)

        def of_traces(table: sa.Table) -> sa.Select[*tuple[Any, ...]]:
            texts = (
                sa.func.substr(table.c[name], 1, characters, type_=sa.Text).label(name) for name in _LONG
            )
            return sa.select(*(table.c[name] for name in _SHORT), *texts).where(
                within(table, dataset_key),
                among(table.c.trace_hash, hashes),
                results.c.run.is_(None) if table is results else UNCLAIMED,
            )

        settled, time_ns = of_traces(results), Unindexed(results.c.time_ns)
        waiting = of_traces(waiting_results).where(waiting_results.c.time_ns.between(*window))
        with database.snapshot() as connection:
            ranges = [window]
            if not database.is_server:
                # DuckDB would read every column of the whole window to pick these few rows.
                times = settled.with_only_columns(results.c.time_ns).where(time_ns.between(*window))
                ranges = _ranges(database.fetch(connection, times)[0].to_numpy())
            queries = [waiting, *(settled.where(time_ns.between(*each)) for each in ranges)]
            found = pa.concat_tables(database.fetch(connection, query) for query in queries)
        return found.filter(pc.field("trace_id").isin(list(trace_ids)))


def _ranges(times: Ints) -> list[tuple[int, int]]:
    """Times that are close share one."""
    times = np.unique(times)
    gaps = np.diff(times)
    widest = np.argsort(-gaps)[: _MAX_RANGES - 1]
    parts = np.split(times, np.sort(widest[gaps[widest] > 3 * HOUR]) + 1)
    return [(int(part[0]), int(part[-1])) for part in parts if len(part)]


def _crashed(table: sa.Table) -> Sql:
    return table.c.task_error.is_not(None) | (table.c.kind == columns.TASK_ERROR)


def _conditions(wanted: WantedLeads) -> list[_Condition]:
    """Each may be met by another of a trace's results."""
    found: list[_Condition] = []
    if wanted.version:
        found.append(lambda table: table.c.version == wanted.version)
    if (spellings := wanted.spellings) is not None:
        found.append(lambda table: among(table.c.category, spellings))
    if wanted.errors:
        found.append(lambda table: table.c.error.is_not(None))
    if wanted.crashed:
        found.append(_crashed)
    if suspects := wanted.suspects:
        found.append(lambda table: _is_suspect(table, suspects))
    return found


def _is_suspect(table: sa.Table, suspects: Suspects) -> Sql:
    def may_fail(name: str, rule: Rule) -> Sql:
        score, label = table.c.score, table.c.label
        return (table.c.name == name) & sa.or_(
            table.c.verdict == "fail",
            label.is_not(None) & label.not_in(suspects.harmless_labels[name]),
            score < rule.pass_threshold if rule.sign > 0 else score > rule.pass_threshold,
        )

    return sa.or_(
        _crashed(table),
        table.c.evaluator == WHOLE_TRIAL,
        *(may_fail(name, rule) for name, rule in suspects.rules.items()),
        *([among(table.c.trace_hash, hashes_of(suspects.reviewed))] if suspects.reviewed else ()),
    )
