"""What can still be read of a rejected record, so that its results leave stand-ins in their run."""

from dataclasses import replace

from signaldb_core import semconv
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Log, SpanRecord

# The attributes that say whose result a record is. Of a record that cannot be read whole, these are tried.
PLACING = frozenset(
    {*known.INHERITED, semconv.EVALUATION_NAME, known.EVENT_NAME_KEY, "signaldb.eval.task_error"}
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
