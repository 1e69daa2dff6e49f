"""The columnar path: ordinary protobuf records become Arrow columns with no Python object for each.

It gives just what the row path would. Records that need a judgement or a message are left to that path.
"""

from binascii import hexlify
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core import semconv
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.records.attributes import SPAN_COLUMNS, Column, text
from signaldb_core.records.columns import NO_ROWS, RESULTS, SCORE
from signaldb_core.records.identity import FALLBACK, SHIFTS, Claims, clipped
from signaldb_ingest import dialects
from signaldb_ingest.dialects.dialect import given
from signaldb_ingest.dialects.events import BODY_MARK
from signaldb_ingest.limits import Refused
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.fast.pivot import Pivot, bits, lengths, valid
from signaldb_ingest.otlp.fast.scan import Mask, Numbers, Wire, WireFields, nullable
from signaldb_ingest.otlp.fast.values import EMPTY, STRING, AnyValues, NeedsMending, as_text
from signaldb_ingest.otlp.from_protobuf import ProtobufReader
from signaldb_ingest.otlp.messages import MESSAGES
from signaldb_ingest.otlp.records import REMOTE_PARENT, SPAN_ID_BYTES, TRACE_ID_BYTES
from signaldb_ingest.otlp.rows import Source

# None stands for a column that is null throughout.
Columns = dict[str, pa.Array | None]


@dataclass(frozen=True, slots=True)
class Decoded:
    """`needs_row_path` lists the positions that were not read. If any, each table has a `position`."""

    needs_row_path: list[int]
    results: pa.Table
    logs: pa.Table
    spans: pa.Table


def decode(
    signal: str,
    records: list[bytes],
    origins: list[int],
    sources: list[Source],
    reader: ProtobufReader,
    arrived_ns: int,
) -> Decoded:
    """`records` must all be small. `origins` gives each one's place in `sources`."""
    wire, message = Wire(records), MESSAGES["LogRecord" if signal == "logs" else "Span"]
    try:
        fields = WireFields(wire, message.DESCRIPTOR, wire.starts, wire.ends)
        piece = _Piece(fields, np.array(origins, np.int32), reader, arrived_ns)
        return piece.logs(sources) if signal == "logs" else piece.spans(sources)
    except (NeedsMending, Refused):
        return Decoded(list(range(len(records))), NO_ROWS, NO_ROWS, NO_ROWS)


class _Piece:
    def __init__(self, fields: WireFields, origins: Numbers, reader: ProtobufReader, arrived_ns: int) -> None:
        self._fields, self._origins, self._reader, self._arrived_ns = fields, origins, reader, arrived_ns
        self._size, self._needs_row_path = fields.size, fields.needs_row_path
        self._attributes = Pivot(fields)

    def logs(self, sources: list[Source]) -> Decoded:
        fields, attributes = self._fields, self._attributes
        time_ns, observed_ns = self._time("time_unix_nano"), self._time("observed_time_unix_nano")
        time_ns = self._first_time(time_ns, observed_ns)
        trace_id, traced = self._id("trace_id", TRACE_ID_BYTES)
        span_id, linked = self._id("span_id", SPAN_ID_BYTES, only=traced)
        shared = {
            "time_ns": pa.array(time_ns),
            "observed_ns": _unless_zero(observed_ns * (observed_ns != time_ns)),
            "origin": pa.array(self._origins),
            "trace_id": trace_id,
            "span_id": span_id,
            "trace_flags": _unless_zero(fields.number("flags", "<i4") & 0xFF),
            "severity_number": _unless_zero(fields.number("severity_number", "<i4")),
            "severity_text": _text(fields, "severity_text"),
            "body": self._body(),
        }
        event_name = _text(fields, "event_name")
        is_result = self._is_result_event(event_name)
        if known.EVENT_NAME_KEY in attributes.keys:
            is_result |= self._is_result_event(attributes.column(known.EVENT_NAME_KEY, text)[0])
        self._leave_dialects(sources, is_result)
        result_columns = self._results(is_result, sources, span_id, linked) if is_result.any() else {}
        moved = attributes.with_keys(known.RESULT_COLUMNS) & is_result.take(attributes.rows)
        shared["attributes"] = self._json(~moved)
        results = self._table(shared | result_columns, is_result)
        return self._done(results, self._table(shared | {"event_name": event_name}, ~is_result), NO_ROWS)

    def _body(self) -> pa.Array | None:
        if not self._fields.has("body"):
            return None
        values = AnyValues(self._fields.wire, *self._fields.content("body"))
        body = as_text(values.contents.copy(only=values.is_text))
        self._needs_row_path |= values.needs_row_path | ((values.kinds != STRING) & (values.kinds != EMPTY))
        self._needs_row_path |= _is_true(pc.match_substring(body, BODY_MARK))
        return body

    def _is_result_event(self, names: pa.Array | None) -> Mask:
        return np.zeros(self._size, np.bool_) if names is None else _is_true(pc.equal(names, _RESULT_EVENT))

    def _results(
        self, is_result: Mask, sources: list[Source], span_id: pa.Array | None, linked: Mask
    ) -> Columns:
        columns, needs_row_path = self._pick(known.RESULT_COLUMNS)
        own = dict(columns)
        first, last = self._origins[0], self._origins[-1]
        inherited = [clipped(source.identity) for source in sources[first : last + 1]]
        for name, _ in known.INHERITED.values():
            if name not in columns or columns[name].null_count:
                values = [identity.get(name) for identity in inherited]
                if any(value is not None for value in values):
                    _fill(
                        columns, name, pa.array(values, RESULTS.field(name).type).take(self._origins - first)
                    )
        for name in known.IDENTITY:
            if name in columns:
                needs_row_path |= lengths(columns[name]) > MAX_IDENTITY_BYTES
        is_judged = self._any_of(columns, "score", "label", "verdict", "error")
        needs_row_path |= ~self._any_of(columns, "name") | ~is_judged
        self._needs_row_path |= needs_row_path & is_result
        columns["kind"] = pa.array(np.full(self._size, SCORE, np.int32))
        columns["source"] = pa.repeat(_FROM_LOG, self._size)
        waits = linked & ~(self._any_of(columns, "run_id") & self._any_of(columns, "case_id"))
        if span_id is not None and waits.any():
            ranks = np.array([source.ranks for source in sources[first : last + 1]], np.int32)
            ranks = ranks[self._origins - first]
            for name, shift in SHIFTS.items():
                ranks[self._any_of(own, name)] &= ~(FALLBACK << shift)  # Leaves the rank OURS.
            columns["awaited_span_id"] = span_id.take(nullable(np.arange(self._size), waits))
            columns["ranks"] = nullable(ranks, waits)
            columns["climbed"] = nullable(np.zeros(self._size, np.int32), waits)
        return columns

    def _leave_dialects(self, sources: list[Source], among: Any) -> None:
        """Harnesses' own forms are read on the row path."""
        first, last = self._origins[0], self._origins[-1]
        scoped = np.array([dialects.owns_scope(source.origin) for source in sources[first : last + 1]])
        marked = scoped[self._origins - first]
        if not self._attributes.keys.keys().isdisjoint(dialects.KEYS):
            marked[self._attributes.rows[self._attributes.with_keys(dialects.KEYS)]] = True
        self._needs_row_path |= marked & among

    def _claims(self, flags: Numbers) -> pa.Array | None:
        ours, needs_row_path = self._pick(known.INHERITED)
        self._needs_row_path |= needs_row_path
        remote = flags & REMOTE_PARENT != 0
        if not ours and not remote.any():
            return None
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
        status = WireFields(fields.wire, MESSAGES["Status"].DESCRIPTOR, *fields.content("status"))
        trace_id, traced = self._id("trace_id", TRACE_ID_BYTES)
        span_id, named = self._id("span_id", SPAN_ID_BYTES)
        flags = fields.number("flags", "<i4")
        picked, needs_row_path = self._pick(SPAN_COLUMNS)
        if "tokens_in" in picked:
            _fill(
                picked,
                "cache_read_tokens",
                nullable(np.zeros(self._size, np.int64), valid(picked["tokens_in"])),
            )
        columns = picked | {
            "trace_id": trace_id,
            "span_id": span_id,
            "parent_span_id": self._id("parent_span_id", SPAN_ID_BYTES)[0],
            "name": as_text(fields.wire.stretches(*fields.content("name")).copy()),
            "start_ns": pa.array(start_ns),
            "end_ns": pa.array(np.where(end_ns == 0, start_ns, end_ns)),
            "status_code": pa.array(status.number("code", "<i4")),
            "origin": pa.array(self._origins),
            "kind": pa.array(fields.number("kind", "<i4")),
            "status_message": _text(status, "message"),
            "trace_state": _text(fields, "trace_state"),
            "trace_flags": _unless_zero(flags & 0xFF),
            "claims": self._claims(flags),
        }
        self._needs_row_path |= needs_row_path | status.needs_row_path | ~traced | ~named
        for name in ("events", "links"):
            self._needs_row_path[fields.every(name)[0]] = True
        columns["attributes"] = self._json(np.True_)
        return self._done(NO_ROWS, NO_ROWS, self._table(columns, np.True_))

    def _pick(self, wanted: dict[str, Column]) -> tuple[dict[str, pa.Array], Mask]:
        columns: dict[str, pa.Array] = {}
        needs_row_path = np.zeros(self._size, np.bool_)
        for key, (name, read) in wanted.items():
            if key in self._attributes.keys:
                column, unread = self._attributes.column(key, read)
                _fill(columns, name, column)
                if unread is not None:
                    needs_row_path |= unread
        return columns, needs_row_path

    def _any_of(self, columns: dict[str, pa.Array], *names: str) -> Mask:
        found = np.zeros(self._size, np.bool_)
        for name in columns.keys() & names:
            found |= valid(columns[name]) if columns[name].null_count else True
        return found

    def _time(self, field: str) -> Numbers:
        times = self._fields.number(field, "<i8")
        self._needs_row_path |= times < 0  # Past int64.
        return times

    def _first_time(self, first: Numbers, second: Numbers) -> Numbers:
        return np.where(first != 0, first, np.where(second != 0, second, self._arrived_ns))

    def _id(self, field: str, size: int, only: Any = np.True_) -> tuple[pa.Array | None, Mask]:
        """The ids as hex, and which records have one."""
        starts, ends = self._fields.content(field)
        sent = ends - starts == size
        self._needs_row_path |= ~sent & (starts < ends)
        ids = self._fields.wire.seen_as(f"S{size}")[starts]
        sent &= (ids != b"") & only  # NumPy reads all zeros as no text.
        if not sent.any():
            return None, sent
        offsets = np.zeros(self._size + 1, np.int32)
        offsets[1:] = sent.cumsum() * (2 * size)
        buffers = offsets, hexlify(ids[sent].tobytes()), np.packbits(sent, bitorder="little")
        return pa.StringArray.from_buffers(self._size, *map(pa.py_buffer, buffers)), sent

    def _json(self, wanted: Any) -> pa.Array | None:
        return self._attributes.json(wanted & ~self._needs_row_path.take(self._attributes.rows), self._reader)

    def _table(self, columns: Columns, wanted: Any) -> pa.Table:
        kept = wanted & ~self._needs_row_path
        if not kept.any():
            return NO_ROWS
        filled = {name: column for name, column in columns.items() if column is not None}
        if self._needs_row_path.any():
            filled["position"] = pa.array(np.arange(self._size))
        table = pa.Table.from_arrays(list(filled.values()), list(filled))
        return table if kept.all() else table.filter(kept)

    def _done(self, results: pa.Table, logs: pa.Table, spans: pa.Table) -> Decoded:
        was_read = ~self._needs_row_path.take(self._attributes.rows)
        self._reader.tally.add_values(int(np.count_nonzero(was_read)))
        return Decoded(self._needs_row_path.nonzero()[0].tolist(), results, logs, spans)


# Made once: turning a Python value into a scalar costs more than comparing 512 of them.
_FROM_LOG = pa.scalar("log")
_RESULT_EVENT = pa.scalar(semconv.EVALUATION_RESULT)


def _is_true(flags: pa.Array) -> Mask:
    return bits(flags, 1) & valid(flags)


def _fill(columns: dict[str, pa.Array], name: str, fallback: pa.Array) -> None:
    columns[name] = pc.coalesce(columns[name], fallback) if name in columns else fallback


def _unless_zero(values: Numbers) -> pa.Array | None:
    return nullable(values, values != 0) if values.any() else None


def _text(fields: WireFields, name: str) -> pa.Array | None:
    """Null where it is empty."""
    if not fields.has(name):
        return None
    starts, ends = fields.content(name)
    return as_text(fields.wire.stretches(starts, ends).copy(only=starts < ends))
