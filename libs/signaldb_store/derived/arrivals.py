"""Follows up the traces that commits add to. A span names no run, and may come at any time.

A commit notes the traces of its spans and waiting results as an *arrival*, under a random token. A run's
*mark* is the XOR of the tokens of all arrivals that touched it. The job moves tokens from `trace_arrivals`
into `span_marks`, and a reader adds those that are still on their way, so the mark is the same either way.

The job also resolves an arrival's traces first. So whatever a killed writer left resolvable is on the traces
of the arrivals that remain, and nobody has to look through all waiting results.
"""

import base64
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from signaldb_core.access import DatasetKey
from signaldb_core.records import arrays
from signaldb_core.records.arrays import Ints
from signaldb_store.derived import saving
from signaldb_store.derived.run_records import of_runs
from signaldb_store.derived.sharing import steps
from signaldb_store.derived.stamps import RunStamp
from signaldb_store.engines.database import Database
from signaldb_store.engines.sql import Sql, among
from signaldb_store.tables import results, runs, span_marks, trace_arrivals, within
from signaldb_store.write.waiting import Waiting

# In one row of `trace_arrivals`, which DuckDB must not take for a long text, and in one step.
_TRACES_IN_ROW, _TRACES_AT_ONCE, _ROWS_AT_ONCE = 1000, 100_000, 5000


def note_traces(database: Database, connection: sa.Connection, *records: pa.Table) -> None:
    """In the transaction that stores these spans and waiting results."""
    if not any(each.num_rows for each in records):
        return
    tenant, dataset, trace = (
        np.concatenate([arrays.ints(each, name, 0) for each in records])
        for name in ("tenant", "dataset", "trace_hash")
    )
    rows = []
    for number, first in zip(*np.unique(dataset, return_index=True), strict=True):
        hashes = np.unique(trace[dataset == number]).astype("<i8")
        for start in range(0, len(hashes), _TRACES_IN_ROW):
            own = hashes[start : start + _TRACES_IN_ROW]
            rows.append(
                {"tenant": int(tenant[first]), "dataset": int(number), "token": secrets.randbits(63)}
                | {"size": len(own), "traces": base64.b64encode(own.tobytes()).decode()}
            )
    database.append(connection, trace_arrivals, pa.Table.from_pylist(rows))


def with_marks(database: Database, dataset_key: DatasetKey, stamps: Sequence[RunStamp]) -> list[RunStamp]:
    if not stamps:
        return []
    with database.snapshot() as connection:
        marks = _stored_marks(connection, dataset_key, [each.run for each in stamps])
        own = of_runs(dataset_key, stamps)
        if pending := _pending(connection, dataset_key, None):
            # A run's traces are read once, rather than asked for in each step, if they are the fewer.
            few = sum(each.results for each in stamps) < sum(size for _, size in pending)
            links = _links(database, connection, own) if few else None
            for tokens in _steps(pending):
                for token, run in _touched(database, connection, dataset_key, tokens, own, links):
                    marks[run] ^= token
    return [each._replace(spans=marks[each.run]) for each in stamps]


def resolve(database: Database, waiting: Waiting, dataset_key: DatasetKey) -> None:
    """Resolve all that the stored spans allow."""
    with database.lookup() as connection:
        pending = _pending(connection, dataset_key, None)
    for tokens in _steps(pending):
        _resolve(database, waiting, dataset_key, tokens)


def follow_up(database: Database, waiting: Waiting, dataset_key: DatasetKey) -> bool:
    """Take one step's arrivals into their runs' marks. True if there may be more."""
    with database.lookup() as connection:
        pending = _pending(connection, dataset_key, _ROWS_AT_ONCE)
    if not (tokens := next(_steps(pending), [])):
        return False
    _resolve(database, waiting, dataset_key, tokens)
    with database.read() as connection:
        has_runs = connection.execute(sa.select(runs.c.run).where(within(runs, dataset_key)).limit(1)).all()
        in_runs = within(results, dataset_key) & results.c.run.is_not(None)
        touched = _touched(database, connection, dataset_key, tokens, in_runs, None) if has_runs else []
    with saving.writing(database, dataset_key) as connection:
        taking = trace_arrivals.delete().where(_are(dataset_key, tokens)).returning(trace_arrivals.c.token)
        taken = set(connection.scalars(taking).all())  # Another process may have been quicker.
        if subjects := sorted({run for token, run in touched if token in taken}):
            marks = _stored_marks(connection, dataset_key, subjects)
            for token, run in touched:
                marks[run] ^= token * (token in taken)
            rows = pa.table({"subject": subjects, "mark": [marks[run] for run in subjects]})
            saving.replace(
                database,
                connection,
                dataset_key,
                dict.fromkeys(subjects, 0),
                saving.NewRows(span_marks, rows),
            )
    return len(tokens) < len(pending) or len(pending) == _ROWS_AT_ONCE


def _resolve(database: Database, waiting: Waiting, dataset_key: DatasetKey, tokens: list[int]) -> None:
    if waiting.has_any(dataset_key):
        with database.read() as connection:
            traces = _traces(connection, dataset_key, tokens).values()
        waiting.resolve_traces(dataset_key, sorted({each for own in traces for each in own.tolist()}))


def _traces(connection: sa.Connection, dataset_key: DatasetKey, tokens: list[int]) -> dict[int, Ints]:
    query = sa.select(trace_arrivals.c.token, trace_arrivals.c.traces).where(_are(dataset_key, tokens))
    return {
        token: np.frombuffer(base64.b64decode(traces), "<i8") for token, traces in connection.execute(query)
    }


def _stored_marks(connection: sa.Connection, dataset_key: DatasetKey, subjects: list[int]) -> dict[int, int]:
    query = sa.select(span_marks.c.subject, span_marks.c.mark)
    found = connection.execute(query.where(saving.of_subjects(span_marks, dataset_key, subjects)))
    return defaultdict(int, found.all())


def _pending(connection: sa.Connection, dataset_key: DatasetKey, limit: int | None) -> list[tuple[int, int]]:
    query = sa.select(trace_arrivals.c.token, trace_arrivals.c.size).where(
        within(trace_arrivals, dataset_key)
    )
    return [(token, size) for token, size in connection.execute(query.limit(limit)).all()]


def _steps(pending: list[tuple[int, int]]) -> Iterator[list[int]]:
    tokens, sizes = [token for token, _ in pending], [size for _, size in pending]
    return steps(tokens, sizes, _ROWS_AT_ONCE, _TRACES_AT_ONCE)


def _are(dataset_key: DatasetKey, tokens: list[int]) -> Sql:
    return within(trace_arrivals, dataset_key) & among(trace_arrivals.c.token, tokens)


def _touched(
    database: Database,
    connection: sa.Connection,
    dataset_key: DatasetKey,
    tokens: list[int],
    wanted: Sql,
    links: tuple[Ints, Ints] | None,
) -> list[tuple[int, int]]:
    """Each of these arrivals' tokens with each run that has a `wanted` result on one of its traces."""
    if not (found := _traces(connection, dataset_key, tokens)):
        return []
    tokens, parts = list(found), list(found.values())
    hashes, arrival = np.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    if links is None:
        links = _links(database, connection, wanted & among(results.c.trace_hash, np.unique(hashes).tolist()))
    ours, theirs = arrays.matches(hashes, links[0])
    pairs = np.unique(links[1][theirs] * len(parts) + arrival[ours]).tolist()
    return [(tokens[pair % len(parts)], pair // len(parts)) for pair in pairs]


def _links(database: Database, connection: sa.Connection, wanted: Sql) -> tuple[Ints, Ints]:
    """The traces of the wanted results in order, and their runs."""
    query = sa.select(results.c.trace_hash, results.c.run).where(wanted).distinct()
    found = database.fetch(connection, query).drop_null().sort_by("trace_hash")
    return arrays.ints(found, "trace_hash", 0), arrays.ints(found, "run", 0)
