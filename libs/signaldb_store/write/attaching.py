"""Gives the scores that were sent for a trace afterwards what they lack, from that trace."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from signaldb_core.records.arrays import Flags
from signaldb_core.records.identity import WHOLE_TRACE, Search
from signaldb_core.traces.owners import TraceOwner

_CHANGED = ("agent", "version", "category", "awaited_span_id")


def attached(waiting: pa.Table, owners: Mapping[str, TraceOwner]) -> tuple[pa.Table, Flags]:
    """The waiting results with those scores filled in, and which of the scores are of a run's trace.

    Their ids stay as they were sent, so a retry counts once whatever has become known in between.
    """
    rows = waiting.select(["trace_id", "span_id", "ranks", *_CHANGED]).to_pylist()
    of_run = np.zeros(len(rows), np.bool_)
    for at, row in enumerate(rows):
        if row["awaited_span_id"] != WHOLE_TRACE or (owner := owners.get(row["trace_id"])) is None:
            continue
        search = Search(row, row["ranks"])
        agent, version = owner.agent_and_version(row["span_id"], search.stated("agent"))
        row |= {"agent": agent, "version": search.stated("version") or version}
        row["category"] = row["category"] or owner.category
        row["awaited_span_id"], of_run[at] = None if owner.is_known else WHOLE_TRACE, owner.is_of_run
    for name in _CHANGED:
        column = pa.array([row[name] for row in rows], pa.string())
        waiting = waiting.set_column(waiting.column_names.index(name), name, column)
    return waiting, of_run
