"""The tallies of every run and production hour in a time range."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import ResourceLimit
from signaldb_core.models.overviews import Source
from signaldb_core.records import arrays, columns
from signaldb_core.records.arrays import Ints
from signaldb_core.scoring.cells import crashes_by_evaluator
from signaldb_core.times import HOUR
from signaldb_query.operations.context import Context
from signaldb_query.operations.overviews.totals import COUNTS, DOUBTS, RULE
from signaldb_store.derived.stamps import RunStamp, StoredSettings
from signaldb_store.read.runs import RunFilter

MAX_RUNS = 20_000

_READ = ("part", "agent", "version", "first_ns", "last_ns", "mean", *COUNTS, *DOUBTS, *RULE)
_OF_RUN = {"time_ns": "started_ns", "end_ns": "last_result_ns"} | {
    name: name for name in ("run_id", "set", "agent", "version")
}


@dataclass(frozen=True, slots=True)
class Timeline:
    """Rows of `scoring.tallies`, oldest first, with the `time_ns`, `end_ns`, `run_id` and `set` of each.

    A run or an hour is never cut: it counts in the window that holds its end. An hour has no `run_id`.
    """

    parts: pa.Table
    tallies: pa.Table
    # With the newest direction that was sent, for each evaluator whose runs differ in it.
    settings: StoredSettings


def read_history(
    context: Context,
    source: Source,
    window: tuple[int, int],
    more: tuple[str, ...],
    agent: str | None = None,
    settings: StoredSettings | None = None,
) -> Timeline:
    """`more` names the columns that are wanted beside those of `Totals`."""
    settings = settings or context.store.read_model.settings(context.dataset_key)
    rows = _read(context, source, window, more, agent, settings)
    directions, differing = _newest_directions(rows, settings)
    if directions:
        settings = settings.with_directions(directions)
        again = _read(context, source, window, more, agent, settings, differing)
        rows = pa.concat_tables([rows.filter(~np.isin(_subjects(rows), differing)), again])
    parts = _in_order(rows.filter(pc.field("name").is_null()))
    tallies = rows.filter(pc.field("name").is_valid())
    if shared := _shared_crashes(parts, tallies):
        tallies = pa.concat_tables([tallies, *shared])
    return Timeline(parts, _in_order(tallies), settings)


def _subjects(rows: pa.Table) -> Ints:
    """A run's number, or the complement of an hour's."""
    subject = arrays.ints(rows, "subject", 0)
    return np.where(arrays.ints(rows, "place", 0) < 0, ~subject, subject)


def _newest_directions(rows: pa.Table, settings: StoredSettings) -> tuple[dict[str, str], list[int]]:
    """As in a comparison, the newest direction holds for all. Also gives the `_subjects` with another."""
    (names, name), (directions, direction) = (arrays.encode(rows, each) for each in ("name", "direction"))
    if not directions:
        return {}, []
    newest = arrays.firsts(name, len(names), (name >= 0) & (direction >= 0), ~arrays.ints(rows, "last_ns", 0))
    wanted = np.append(arrays.pick(direction, newest), -1)
    for at, each in enumerate(names):
        if each in settings.parsed and settings.parsed[each].direction:
            wanted[at] = -1
    # No direction reads as `higher`, but may leave the verdicts in doubt.
    assumed = (direction < 0) & (arrays.ints(rows, "direction_in_doubt", 0) == 0)
    is_default = wanted[name] == (directions.index("higher") if "higher" in directions else -1)
    differs = (wanted[name] >= 0) & (direction != wanted[name]) & ~(assumed & is_default)
    found = {names[at]: directions[wanted[at]] for at in np.unique(name[differs]).tolist()}
    return found, np.unique(_subjects(rows)[differs]).tolist()


def _read(
    context: Context,
    source: Source,
    window: tuple[int, int],
    more: tuple[str, ...],
    agent: str | None,
    settings: StoredSettings,
    subjects: list[int] | None = None,
) -> pa.Table:
    model, dataset_key, names = context.store.read_model, context.dataset_key, (*_READ, *more)
    found, with_spans, only = [], "span_types" in more, set(subjects or ())
    if source != "production":
        runs = context.store.runs.listing(dataset_key, RunFilter(agent=agent, window=window), MAX_RUNS + 1)
        if runs.num_rows > MAX_RUNS:
            raise ResourceLimit(f"an overview covers at most {MAX_RUNS:,} runs: choose a shorter time range")
        stamps = list(map(RunStamp, *(runs[name].to_pylist() for name in RunStamp._fields[:4])))
        stamps = [each for each in stamps if each.run in only] if only else stamps
        rows = model.tallies.of_runs(
            dataset_key, model.with_spans(dataset_key, stamps) if with_spans else stamps, settings, names
        )
        at = np.asarray(pc.index_in(rows["subject"], runs["run"].combine_chunks()).to_numpy(), np.int64)
        found.append(_with(rows, {name: runs[column].take(at) for name, column in _OF_RUN.items()}, at))
    if source != "offline":
        hours = model.hours(dataset_key, window[0] // HOUR, window[1] // HOUR)
        hours = hours if with_spans else [each._replace(spans=None) for each in hours]
        hours = [each for each in hours if ~each.hour in only] if only else hours
        rows = model.tallies.of_hours(dataset_key, hours, settings, names)
        rows = rows if agent is None else rows.filter(pc.field("agent") == agent)
        start, none = arrays.ints(rows, "subject", 0) * HOUR, pa.nulls(rows.num_rows, pa.string())
        added = {"time_ns": start, "end_ns": start + (HOUR - 1), "run_id": none, "set": none}
        found.append(_with(rows, added, np.full(rows.num_rows, -1)))
    return pa.concat_tables(found).filter(pc.field("part").is_valid())


def _with(rows: pa.Table, values: dict[str, object], place: Ints) -> pa.Table:
    """`place` is that of each row's run among the runs, which are by id. It is -1 for an hour."""
    own = {name: rows[name] for name in rows.column_names if name not in values}
    table = pa.table(own | values | {"place": place})
    return table.select(sorted(table.column_names))


def _in_order(rows: pa.Table) -> pa.Table:
    return rows.take(np.lexsort([arrays.ints(rows, name, 0) for name in ("part", "place", "time_ns")]))


def _shared_crashes(parts: pa.Table, tallies: pa.Table) -> list[pa.Table]:
    """A run or hour with nothing but crashes names no evaluator, so the others show whose crashes they are.

    Those are one agent's, on one eval set or in production. Each stands as a case does within a run.
    """
    key = ["subject", "place", "agent"]
    distinct = (rows.group_by(key, use_threads=False).aggregate([]).num_rows for rows in (parts, tallies))
    if next(distinct) == next(distinct):
        return []
    tallies, names = _in_order(tallies), [*key, "set", "name"]
    judged: defaultdict[object, dict[object, dict[str, int]]] = defaultdict(dict)
    for at, (subject, place, agent, eval_set, name) in enumerate(
        zip(*tallies.select(names).to_pydict().values(), strict=True)
    ):
        judged[agent, eval_set, place < 0].setdefault(subject, {})[name] = at
    lacking = defaultdict(list)
    for at, (subject, place, agent, eval_set, _) in enumerate(
        zip(*parts.select(names).to_pydict().values(), strict=True)
    ):
        if subject not in judged[agent, eval_set, place < 0]:
            lacking[agent, eval_set, place < 0].append(at)
    found = []
    for alike, own in lacking.items():
        newest = {name: at for each in judged[alike].values() for name, at in each.items()}
        numbers = {name: number for number, name in enumerate(newest)}
        cells = [(numbers[name], case) for case, each in enumerate(judged[alike].values()) for name in each]
        crashed = parts.take(own)
        crashes = np.append(np.zeros(len(judged[alike]), np.int64), arrays.ints(crashed, "task_errors", 0))
        name, case = np.array(cells, dtype=np.int64).reshape(-1, 2).T
        shared = crashes_by_evaluator(name, case, crashes, len(newest))[1]
        found += [
            _of_crashes(crashed, tallies.slice(at, 1))
            for at, some in zip(newest.values(), shared, strict=True)
            if some
        ]
    return found


def _of_crashes(parts: pa.Table, newest: pa.Table) -> pa.Table:
    """One evaluator's tallies for parts in which crashes left it nothing to judge."""
    kept = ("subject", "place", "part", "task_errors", *_OF_RUN)
    values = {name: parts[name] for name in kept}
    values |= {name: pa.repeat(newest[name][0], parts.num_rows) for name in ("name", "last_ns", *RULE)}
    if newest["trials"][0].as_py():
        values["trials"] = parts["task_errors"]
    return columns.complete(pa.table(values), newest.schema)
