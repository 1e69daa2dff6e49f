"""The row path: records become rows one at a time. It defines what the columnar path must also give."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from signaldb_core import columns
from signaldb_core.text import fits
from signaldb_core.times import MAX_NS
from signaldb_ingest import attributes as known
from signaldb_ingest.attributes import to_json
from signaldb_ingest.limits import Refused, Tally, quoted
from signaldb_ingest.records import Attributes, Log, Origin, Span

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Source:
    """An origin's number in the batch, and the identity that its results inherit."""

    number: int
    identity: Row
    origin: Origin


def source_of(number: int, origin: Origin) -> Source:
    identity = known.pick(origin.resource, known.SERVICE) | known.pick(origin.resource, known.INHERITED)
    return Source(number, identity, origin)


def origin_row(number: int, origin: Origin) -> Row:
    service = origin.resource.get("service.name")
    return {
        "origin": number,
        "service_name": None if service is None else known.text(service),
        "resource_attributes": _json(origin.resource),
        "resource_schema_url": origin.resource_schema_url or None,
        "scope_name": origin.scope_name or None,
        "scope_version": origin.scope_version or None,
        "scope_attributes": _json(origin.scope_attributes),
        "scope_schema_url": origin.scope_schema_url or None,
    }


def table_of(rows: list[Row], schema: pa.Schema) -> pa.Table:
    """Columns that are null throughout are left out."""
    if not rows:
        return columns.NO_ROWS
    used = {name for row in rows for name, value in row.items() if value is not None}
    filled = pa.struct([column for column in schema if column.name in used])
    return pa.Table.from_struct_array(pa.array(rows, filled))


@dataclass(slots=True)
class Rows:
    """Collects rows. Each has a `position`, that of its record in the export."""

    arrived_ns: int
    tally: Tally
    results: list[Row] = field(default_factory=list)
    logs: list[Row] = field(default_factory=list)
    spans: list[Row] = field(default_factory=list)
    # The dataset's processors: they edit a record in place, and give the source that it then has.
    rewrite: Callable[[Log | Span, Source], Source] | None = None

    def add(self, record: Log | Span, source: Source, position: int) -> None:
        """Raises `Refused`, having added nothing."""
        if self.rewrite:
            source = self.rewrite(record, source)
        if isinstance(record, Span):
            self._add_span(record, source, position)
            return
        row = self._log_row(record, source, position)
        if not (_is_result(record) and self._add_result(row, record.attributes, source.identity, "log")):
            row["event_name"] = record.event_name or None
            row["attributes"] = _json(record.attributes)
            self.logs.append(row)

    def _log_row(self, log: Log, source: Source, position: int) -> Row:
        _check_times(log.time_ns, log.observed_ns)
        time_ns = log.time_ns or log.observed_ns or self.arrived_ns
        return {
            "position": position,
            "time_ns": time_ns,
            "observed_ns": None if log.observed_ns in (0, time_ns) else log.observed_ns,
            "origin": source.number,
            "trace_id": log.trace_id,
            "span_id": log.trace_id and log.span_id,
            "trace_flags": log.flags & 0xFF or None,
            "severity_number": log.severity_number or None,
            "severity_text": log.severity_text or None,
            "body": None if log.body in (None, "") else known.text(log.body),
        }

    def _add_result(self, row: Row, attributes: Attributes, inherited: Row, source: str) -> bool:
        """Add `row` as a result, unless it names neither an evaluator nor a task error."""
        result, rest = _sort_attributes(attributes)
        if "name" not in result and "task_error" not in result:
            self.tally.note("missing_name", f"a result has no {known.NAME_KEY}, so it is kept but not scored")
            return False
        result = inherited | result
        for name in known.IDENTITY:
            if not fits(result.get(name, "")):
                raise Refused(
                    "identity_too_long",
                    f"a result was refused: its {name} {quoted(result[name])}… is over "
                    f"{columns.MAX_IDENTITY_BYTES} bytes",
                )
        for key in rest:
            if key in known.RESULT_COLUMNS and key != known.SCORE_KEY:
                self.tally.note(
                    "invalid_attribute", f"{key} cannot be {quoted(rest[key])}, so it is not used"
                )
        judged = known.SCORE_KEY in rest or not result.keys().isdisjoint(
            ("score", "label", "verdict", "error")
        )
        if "task_error" in result and not (judged and "name" in result):
            result["kind"] = columns.TASK_ERROR
            for key, (name, _) in known.RESULT_COLUMNS.items():
                if name in ("name", "score", "label", "verdict", "error") and name in result:
                    del result[name]
                    rest[key] = attributes[key]
        else:
            result["kind"] = columns.SCORE
            if not judged or (known.SCORE_KEY in rest and not _decided(result)):
                result["error"] = "invalid_score"
                self.tally.note(
                    "invalid_score",
                    f"{quoted(result['name'])} has the score {quoted(rest.get(known.SCORE_KEY))} and no "
                    "verdict, so it counts as an evaluator error",
                )
        self.results.append({**row, **result, "source": source, "attributes": _json(rest)})
        return True

    def _add_span(self, span: Span, source: Source, position: int) -> None:
        if span.trace_id is None or span.span_id is None:
            kind, digits = ("trace", 32) if span.trace_id is None else ("span", 16)
            raise Refused(
                f"invalid_{kind}_id",
                f"the span {quoted(span.name)} was refused: it needs a {kind} id of {digits} hex digits",
            )
        _check_times(span.start_ns, span.end_ns, *(event.time_ns for event in span.events))
        start_ns = span.start_ns or span.end_ns or self.arrived_ns
        end_ns = span.end_ns or start_ns
        self.spans.append(
            {
                "position": position,
                "trace_id": span.trace_id,
                "span_id": span.span_id,
                "parent_span_id": span.parent_span_id,
                "name": span.name,
                "start_ns": start_ns,
                "end_ns": end_ns,
                "status_code": span.status_code,
                **known.pick(span.attributes, known.SPAN_COLUMNS),
                "origin": source.number,
                "kind": span.kind,
                "status_message": span.status_message or None,
                "trace_state": span.trace_state or None,
                "trace_flags": span.flags & 0xFF or None,
                "attributes": _json(span.attributes),
                "events": _json(span.events),
                "links": _json(span.links),
            }
        )
        events = [event for event in span.events if event.name == known.RESULT_EVENT]
        inherited = source.identity | known.pick(span.attributes, known.INHERITED) if events else {}
        for event in events:
            log = Log(
                time_ns=event.time_ns or end_ns,
                trace_id=span.trace_id,
                span_id=span.span_id,
                flags=span.flags,
                event_name=event.name,
                attributes=event.attributes,
            )
            own_source, own_inherited = source, inherited
            if self.rewrite:
                # Log processors see what the result takes from its span, so that they can edit or remove it.
                taken = {key: span.attributes[key] for key in known.INHERITED if key in span.attributes}
                log.attributes = taken | {
                    k: v for k, v in log.attributes.items() if k not in taken or v not in (None, "")
                }
                own_source = self.rewrite(log, source)
                own_inherited = own_source.identity
            try:
                self._add_result(
                    self._log_row(log, own_source, position), log.attributes, own_inherited, "span_event"
                )
            except Refused as refusal:
                # The answer counts rejected spans, and this span is stored.
                self.tally.note(refusal.reason, str(refusal))


def _is_result(log: Log) -> bool:
    return known.RESULT_EVENT in (log.event_name, log.attributes.get(known.EVENT_NAME_KEY))


def _sort_attributes(attributes: Attributes) -> tuple[Row, Attributes]:
    """Part a result's attributes into columns, and the rest. A value that its column cannot hold stays."""
    result, rest = {}, {}
    for key, value in attributes.items():
        column = known.RESULT_COLUMNS.get(key)
        if column is None:
            rest[key] = value
        elif value is not None and value != "":
            if (held := column.read(value)) is None:
                rest[key] = value
            else:
                result[column.name] = held
    return result, rest


def _decided(result: Row) -> bool:
    return "error" in result or "verdict" in result or known.verdict(result.get("label", "")) is not None


def _check_times(*times_ns: int) -> None:
    if max(times_ns) > MAX_NS:
        raise Refused(
            "invalid_time", f"a record was refused: its time {max(times_ns)} is after the year 2262"
        )


def _json(value: Attributes | list[Any]) -> str | None:
    return to_json(value) if value else None
