"""The columnar path: ordinary protobuf records become Arrow columns with no Python object for each.

It gives just what the row path would. Records that need a judgement or a message are left to that path.
"""

from binascii import hexlify
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from signaldb_core.columns import MAX_IDENTITY_BYTES, NO_ROWS, RESULTS, SCORE
from signaldb_core.identity import FALLBACK, SHIFTS, Claims
from signaldb_ingest import attributes as known
from signaldb_ingest import dialects, messages
from signaldb_ingest.dialects.dialect import given
from signaldb_ingest.dialects.events import BODY_MARK
from signaldb_ingest.limits import Refused
from signaldb_ingest.otlp_protobuf import SMALL_LEVEL_BYTES, ProtobufReader
from signaldb_ingest.pivot import (
    EMPTY,
    STRING,
    Mask,
    NeedsMending,
    Numbers,
    Pivot,
    as_text,
    bits,
    kinds_of,
    lengths,
    numbers,
    valid,
)
from signaldb_ingest.records import REMOTE_PARENT, SPAN_ID_BYTES, TRACE_ID_BYTES
from signaldb_ingest.rows import Source

Columns = dict[str, pa.Array]


@dataclass(frozen=True, slots=True)
class Decoded:
    """Each table has a `position` column. `odd` lists the positions that are left to the row path."""

    odd: list[int]
    results: pa.Table
    logs: pa.Table
    spans: pa.Table


def is_sound(body: bytes, signal: str) -> bool:
    """ptars panics on some damaged records, so protobuf's parser sees them first: all at once if it can."""
    if len(body) > SMALL_LEVEL_BYTES:
        return False
    try:
        (ExportLogsServiceRequest if signal == "logs" else ExportTraceServiceRequest).FromString(body)
    except DecodeError:
        return False
    return True


def decode(
    signal: str,
    records: list[bytes],
    origins: list[int],
    sources: list[Source],
    reader: ProtobufReader,
    arrived_ns: int,
    *,
    sound: bool,
) -> Decoded:
    """`records` must all be small. `origins` gives each one's place in `sources`. See `is_sound`."""
    message, handler = (
        ("LogRecord", messages.LOG_COLUMNS) if signal == "logs" else ("Span", messages.SPAN_COLUMNS)
    )
    try:
        if not sound:
            deque(map(messages.MESSAGES[message].FromString, records), maxlen=0)
        piece = _Piece(handler.list_to_record_batch(records), np.array(origins, np.int32), reader, arrived_ns)
        return piece.logs(sources) if signal == "logs" else piece.spans(sources)
    except (DecodeError, ValueError, NeedsMending, Refused):
        return Decoded(list(range(len(records))), NO_ROWS, NO_ROWS, NO_ROWS)


class _Piece:
    def __init__(
        self, fields: pa.RecordBatch, origins: Numbers, reader: ProtobufReader, arrived_ns: int
    ) -> None:
        self._fields, self._origins, self._reader, self._arrived_ns = fields, origins, reader, arrived_ns
        self._size = fields.num_rows
        self._odd: Mask = np.zeros(self._size, np.bool_)
        self._attributes = Pivot(fields["attributes"])

    def logs(self, sources: list[Source]) -> Decoded:
        fields, attributes = self._fields, self._attributes
        time_ns, observed_ns = self._time("time_unix_nano"), self._time("observed_time_unix_nano")
        time_ns = self._first_time(time_ns, observed_ns)
        trace_id = self._id("trace_id", TRACE_ID_BYTES)
        body_kinds = kinds_of(fields["body"])
        self._odd |= (body_kinds != STRING) & (body_kinds != EMPTY)
        shared = {
            "time_ns": pa.array(time_ns),
            "observed_ns": _unless_zero(np.where(observed_ns == time_ns, 0, observed_ns)),
            "origin": pa.array(self._origins),
            "trace_id": trace_id,
            "span_id": self._id("span_id", SPAN_ID_BYTES, only=valid(trace_id)),
            "trace_flags": self._flags(),
            "severity_number": _unless_zero(numbers(fields["severity_number"], np.int32)),
            "severity_text": _unless_empty(fields["severity_text"]),
            "body": _unless_empty(fields["body"].flatten()[STRING]),
        }
        event_name = _unless_empty(fields["event_name"])
        is_result = _is_result_event(event_name)
        if attributes.has(known.EVENT_NAME_KEY):
            is_result |= _is_result_event(attributes.column(known.EVENT_NAME_KEY, known.text)[0])
        self._leave_dialects(sources, is_result)
        if (body := shared["body"]).null_count < self._size:
            self._odd |= _is_true(pc.match_substring(body, BODY_MARK))
        result_columns = self._results(is_result, sources, shared["span_id"]) if is_result.any() else {}
        moved = attributes.with_keys(known.RESULT_COLUMNS) & is_result[attributes.rows]
        shared["attributes"] = self._json(~moved)
        results = self._table(shared | result_columns, is_result)
        return self._done(results, self._table(shared | {"event_name": event_name}, ~is_result), NO_ROWS)

    def _results(self, is_result: Mask, sources: list[Source], span_id: pa.Array) -> Columns:
        columns, odd = self._pick(known.RESULT_COLUMNS)
        own = dict(columns)
        first, last = self._origins[0], self._origins[-1]
        for name, _ in known.INHERITED.values():
            if name not in columns or columns[name].null_count:
                values = [source.identity.get(name) for source in sources[first : last + 1]]
                if any(value is not None for value in values):
                    _fill(
                        columns, name, pa.array(values, RESULTS.field(name).type).take(self._origins - first)
                    )
        for name in known.IDENTITY:
            if name in columns:
                odd |= lengths(columns[name]) > MAX_IDENTITY_BYTES
        odd |= ~self._any_of(columns, "name") | ~self._any_of(columns, "score", "label", "verdict", "error")
        self._odd |= odd & is_result
        columns["kind"] = pa.array(np.full(self._size, SCORE, np.int32))
        columns["source"] = pa.repeat(_FROM_LOG, self._size)
        waits = valid(span_id) & ~(self._any_of(columns, "run_id") & self._any_of(columns, "case_id"))
        if waits.any():
            ranks = np.array([source.ranks for source in sources[first : last + 1]], np.int32)
            ranks = ranks[self._origins - first]
            for name, shift in SHIFTS.items():
                ranks[self._any_of(own, name)] &= ~(FALLBACK << shift)  # Leaves the rank OURS.
            columns["awaited_span_id"] = _only(span_id, waits)
            columns["ranks"] = pa.array(ranks, mask=~waits)
            columns["climbed"] = pa.array(np.zeros(self._size, np.int32), mask=~waits)
        return columns

    def _leave_dialects(self, sources: list[Source], among: Any) -> None:
        """Harnesses' own forms are read on the row path."""
        first, last = self._origins[0], self._origins[-1]
        scoped = np.array([dialects.owns_scope(source.origin) for source in sources[first : last + 1]])
        marked = scoped[self._origins - first]
        if any(map(self._attributes.has, dialects.KEYS)):
            marked[self._attributes.rows[self._attributes.with_keys(dialects.KEYS)]] = True
        self._odd |= marked & among

    def _claims(self) -> pa.Array:
        ours, odd = self._pick(known.INHERITED)
        self._odd |= odd
        remote = numbers(self._fields["flags"], np.int32) & REMOTE_PARENT != 0
        if not ours and not remote.any():
            return pa.nulls(self._size, pa.string())
        rows = list(zip(remote.tolist(), *(column.to_pylist() for column in ours.values()), strict=True))
        encoded = {
            row: Claims(given(dict(zip(ours, row[1:], strict=True))), remote=row[0]).encode()
            for row in set(rows)
        }
        return pa.array([encoded[row] for row in rows], pa.string())

    def spans(self, sources: list[Source]) -> Decoded:
        self._leave_dialects(sources, np.True_)
        fields = self._fields
        start_ns, end_ns = self._time("start_time_unix_nano"), self._time("end_time_unix_nano")
        start_ns = self._first_time(start_ns, end_ns)
        status = dict(zip(fields["status"].type.names, fields["status"].flatten(), strict=True))
        columns, odd = self._pick(known.SPAN_COLUMNS)
        columns |= {
            "trace_id": self._id("trace_id", TRACE_ID_BYTES),
            "span_id": self._id("span_id", SPAN_ID_BYTES),
            "parent_span_id": self._id("parent_span_id", SPAN_ID_BYTES),
            "name": as_text(fields["name"]).fill_null(""),
            "start_ns": pa.array(start_ns),
            "end_ns": pa.array(np.where(end_ns == 0, start_ns, end_ns)),
            "status_code": pa.array(numbers(status["code"], np.int32)),
            "origin": pa.array(self._origins),
            "kind": pa.array(numbers(fields["kind"], np.int32)),
            "status_message": _unless_empty(status["message"]),
            "trace_state": _unless_empty(fields["trace_state"]),
            "trace_flags": self._flags(),
            "claims": self._claims(),
        }
        self._odd |= odd | ~valid(columns["trace_id"]) | ~valid(columns["span_id"])
        self._odd |= (lengths(fields["events"]) > 0) | (lengths(fields["links"]) > 0)
        columns["attributes"] = self._json(np.True_)
        return self._done(NO_ROWS, NO_ROWS, self._table(columns, np.True_))

    def _pick(self, wanted: dict[str, known.Column]) -> tuple[Columns, Mask]:
        columns: Columns = {}
        odd = np.zeros(self._size, np.bool_)
        for key, (name, read) in wanted.items():
            if self._attributes.has(key):
                column, unread = self._attributes.column(key, read)
                _fill(columns, name, column)
                odd |= unread
        return columns, odd

    def _any_of(self, columns: Columns, *names: str) -> Mask:
        found = np.zeros(self._size, np.bool_)
        for name in columns.keys() & names:
            found |= valid(columns[name])
        return found

    def _time(self, field: str) -> Numbers:
        times = numbers(self._fields[field], np.int64)
        self._odd |= times < 0  # Past int64.
        return times

    def _first_time(self, first: Numbers, second: Numbers) -> Numbers:
        return np.where(first != 0, first, np.where(second != 0, second, self._arrived_ns))

    def _flags(self) -> pa.Array:
        return _unless_zero(numbers(self._fields["flags"], np.int32) & 0xFF)

    def _id(self, field: str, size: int, only: Any = np.True_) -> pa.Array:
        ids = self._fields[field]
        sizes = lengths(ids)
        self._odd |= (sizes != size) & (sizes != 0)
        sent = (sizes == size) & only
        if not sent.any():
            return pa.nulls(self._size, pa.string())
        # Hex doubles every byte, so the ids keep their places at twice the offsets.
        _, offsets, data = ids.buffers()
        doubled = np.frombuffer(offsets, np.int32, self._size + 1, 4 * ids.offset) * 2
        text = pa.StringArray.from_buffers(self._size, pa.py_buffer(doubled), pa.py_buffer(hexlify(data)))
        if bytes(size) in data.to_pybytes():  # Seldom, and quicker to rule out than to compare each.
            sent &= ~_equals(text, _ZERO_IDS[size])
        return _only(text, sent)

    def _json(self, wanted: Any) -> pa.Array:
        return self._attributes.json(wanted & ~self._odd[self._attributes.rows], self._reader)

    def _table(self, columns: Columns, wanted: Any) -> pa.Table:
        kept = wanted & ~self._odd
        if not kept.any():
            return NO_ROWS
        filled = {name: column for name, column in columns.items() if column.null_count < self._size}
        table = pa.table({**filled, "position": np.arange(self._size)})
        return table if kept.all() else table.filter(kept)

    def _done(self, results: pa.Table, logs: pa.Table, spans: pa.Table) -> Decoded:
        self._reader.tally.add_values(int(np.count_nonzero(~self._odd[self._attributes.rows])))
        return Decoded(np.flatnonzero(self._odd).tolist(), results, logs, spans)


# Made once: turning a Python value into a scalar costs more than comparing 512 of them.
_FROM_LOG = pa.scalar("log")
_RESULT_EVENT = pa.scalar(known.RESULT_EVENT)
_ZERO_IDS = {size: pa.scalar("00" * size) for size in (TRACE_ID_BYTES, SPAN_ID_BYTES)}


def _equals(text: pa.Array, value: pa.Scalar) -> Mask:
    return _is_true(pc.equal(text, value))


def _is_true(flags: pa.Array) -> Mask:
    return bits(flags, 1) & valid(flags)


def _is_result_event(names: pa.Array) -> Mask:
    return _equals(names, _RESULT_EVENT)


def _fill(columns: Columns, name: str, fallback: pa.Array) -> None:
    columns[name] = pc.coalesce(columns[name], fallback) if name in columns else fallback


def _only(column: pa.Array, kept: Mask) -> pa.Array:
    return column if kept.all() else column.take(pa.array(np.arange(len(column)), mask=~kept))


def _unless_zero(values: Numbers) -> pa.Array:
    return pa.array(values, mask=values == 0)


def _unless_empty(binary: pa.Array) -> pa.Array:
    if binary.null_count == len(binary):
        return pa.nulls(len(binary), pa.string())
    return _only(as_text(binary), lengths(binary) > 0)
