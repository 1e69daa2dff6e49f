"""What a rejected result leaves in its run: an error, so that the run's gate counts it as lost."""

from dataclasses import replace

import xxhash

from signaldb_core import semconv
from signaldb_core.records.columns import REJECTED, SEARCH, TASK_ERROR
from signaldb_core.records.identity import FIELDS
from signaldb_core.text import excerpt, fits
from signaldb_ingest.layouts import Row
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Log, SpanRecord

# The attributes that say whose result a record is. Of a record that cannot be read whole, these are tried.
PLACING = frozenset(
    {*known.INHERITED, semconv.EVALUATION_NAME, known.EVENT_NAME_KEY, "signaldb.eval.task_error"}
)
_KEPT = (
    *FIELDS,
    *SEARCH.names,
    "name",
    "position",
    "time_ns",
    "origin",
    "trace_id",
    "span_id",
    "kind",
    "source",
)


def mended(record: Log | SpanRecord) -> Log | SpanRecord:
    """The record without the times and ids for which it may have been refused."""
    if isinstance(record, Log):
        return replace(record, time_ns=0, observed_ns=0)
    events = [replace(event, time_ns=0) for event in record.events]
    ids = record.trace_id or "", record.span_id or ""
    parent = record.trace_id and record.parent_span_id
    return replace(
        record, trace_id=ids[0], span_id=ids[1], parent_span_id=parent, start_ns=0, end_ns=0, events=events
    )


def stand_ins(result: Row) -> list[Row]:
    """One, unless the result is of no run, and no span can yet give it one."""
    row = {name: result[name] for name in _KEPT if result.get(name) not in (None, "")}
    if "awaited_span_id" not in row and ("run_id" not in row or "only_in_trial" in row):
        return []
    for name, value in row.items():
        if isinstance(value, str) and not fits(value):
            if name == "run_id":
                return []
            row[name] = f"{excerpt(value, 50)}~{xxhash.xxh32_hexdigest(value.encode())}"
    return [row | {"task_error" if row["kind"] == TASK_ERROR else "error": REJECTED}]
