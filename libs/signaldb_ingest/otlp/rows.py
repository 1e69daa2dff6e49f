"""The row path: records become rows one at a time. It defines what the columnar path must also give."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from xxhash import xxh3_64_hexdigest

from signaldb_core import semconv
from signaldb_core.limits import MAX_IDENTITY_BYTES
from signaldb_core.models.ingests import DUPLICATE
from signaldb_core.records.attributes import pick, span_columns, text, to_json
from signaldb_core.records.identity import OURS_ON_RESOURCE, Claims, Search, too_long
from signaldb_core.records.stand_ins import stand_ins
from signaldb_core.times import MAX_NS
from signaldb_ingest import dialects
from signaldb_ingest.dialects import conventions, events
from signaldb_ingest.dialects.dialect import SpanReading, given, with_defaults
from signaldb_ingest.layouts import Row
from signaldb_ingest.limits import Refused, Tally, quoted
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import REMOTE_PARENT, Attributes, Log, Origin, SpanRecord
from signaldb_ingest.otlp.result_columns import read_columns
from signaldb_ingest.otlp.stand_ins import mended


@dataclass(frozen=True, slots=True)
class Source:
    """An origin's number in the batch, and the identity that its results inherit."""

    number: int
    identity: Row
    ranks: int
    origin: Origin

    def search(self) -> Search:
        return Search(dict(self.identity), self.ranks)


def source_of(number: int, origin: Origin) -> Source:
    resource = origin.resource
    search = Search(pick(resource, known.SERVICE) | conventions.identity(resource))
    search.offer(pick(resource, known.INHERITED), OURS_ON_RESOURCE)
    return Source(number, search.values, search.ranks, origin)


def origin_row(number: int, origin: Origin) -> Row:
    service = origin.resource.get("service.name")
    return {
        "origin": number,
        "service_name": None if service is None else text(service),
        "resource_attributes": _json(origin.resource),
        "resource_schema_url": origin.resource_schema_url or None,
        "scope_name": origin.scope_name or None,
        "scope_version": origin.scope_version or None,
        "scope_attributes": _json(origin.scope_attributes),
        "scope_schema_url": origin.scope_schema_url or None,
    }


@dataclass(slots=True)
class RowBuilder:
    """Collects rows. Each has a `position`, that of its record in the export."""

    arrived_ns: int
    tally: Tally
    results: list[Row] = field(default_factory=list)
    logs: list[Row] = field(default_factory=list)
    spans: list[Row] = field(default_factory=list)
    # The dataset's processors: they edit a record in place, and give the source that it then has.
    rewrite: Callable[[Log | SpanRecord, Source], Source] | None = None
    # Gives a span as it will be stored, if the dataset redacts.
    redact: Callable[[SpanRecord], SpanRecord] | None = None
    # The export's spans that gave results. A span may hold equal results, so only here does a copy show.
    drawn_from: set[tuple[str | None, str | None]] = field(default_factory=set)

    def add(self, record: Log | SpanRecord, source: Source, position: int, *, refused: bool = False) -> None:
        """Raises `Refused`. Of such a record, or one that is already `refused`, it adds only stand-ins."""
        if self.rewrite:
            source = self.rewrite(record, source)
        refusal = None if refused else _fault(record)
        if not (refused or refusal):
            self._add(record, source, position)
            return
        apart = RowBuilder(self.arrived_ns, Tally(), rewrite=self.rewrite, redact=self.redact)
        with suppress(Refused):
            apart._add(mended(record), source, position)
        self.results += [row for result in apart.results for row in stand_ins(result)]
        if refusal:
            raise refusal

    def _add(self, record: Log | SpanRecord, source: Source, position: int) -> None:
        if isinstance(record, SpanRecord):
            self._add_span(record, source, position)
            return
        row = self._log_row(record, source, position)
        fields = events.result_fields(record)
        if fields is not None and (found := self._result(fields, source)):
            result, search = found
            # A sender of logs may send no spans at all, so only a result that lacks its place waits for one.
            search.awaited = None if search.is_placed else row["span_id"]
            self._add_result(row | result, search, "log")
        else:
            row["event_name"] = record.event_name or None
            row["attributes"] = _json(record.attributes)
            self.logs.append(row)

    def _log_row(self, log: Log, source: Source, position: int) -> Row:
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
            "body": None if log.body in (None, "") else text(log.body),
        }

    def _result(self, attributes: Attributes, source: Source) -> tuple[Row, Search] | None:
        """A result's columns, and its identity by record and resource."""
        attributes, harness = dialects.read_result(attributes, source.origin)
        if (result := read_columns(attributes, self.tally)) is None:
            return None
        search = source.search()
        search.take(Claims(result, harness))
        return result, search

    def _add_result(self, result: Row, search: Search, kind: str) -> None:
        result |= search.values
        result["source"] = kind
        if search.awaited:
            result |= {"awaited_span_id": search.awaited, "ranks": search.ranks, "climbed": search.climbed}
        if name := too_long(result):
            self.results += stand_ins(result)
            raise Refused(
                "identity_too_long",
                f"a result was refused: its {name} {quoted(result[name])}… is over "
                f"{MAX_IDENTITY_BYTES} bytes",
            )
        self.results.append(result)

    def _add_span(self, span: SpanRecord, source: Source, position: int) -> None:
        start_ns = span.start_ns or span.end_ns or self.arrived_ns
        end_ns = span.end_ns or start_ns
        reading = dialects.read_span(span, source.origin)
        if reading.results or any(event.name == semconv.EVALUATION_RESULT for event in span.events):
            content = to_json([span.trace_id, start_ns, end_ns, span.attributes, span.events])
            if (known_by := (span.span_id, xxh3_64_hexdigest(content.encode()))) in self.drawn_from:
                self.tally.note(DUPLICATE, f"the span {quoted(span.name)} came twice, and counts once")
                return
            self.drawn_from.add(known_by)
        remote = bool(span.flags & REMOTE_PARENT)
        claims = Claims(pick(span.attributes, known.INHERITED), reading.identity, remote)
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
                "role": reading.role,
                **span_columns(span.attributes),
                "origin": source.number,
                "kind": span.kind,
                "status_message": span.status_message or None,
                "trace_state": span.trace_state or None,
                "trace_flags": span.flags & 0xFF or None,
                "attributes": _json(span.attributes),
                "events": _json(span.events),
                "links": _json(span.links),
                "claims": claims.encode(),
            }
        )
        if reading.results and self.redact:
            dialects.take_text(reading, dialects.read_span(self.redact(span), source.origin))
        for reason, detail in reading.notes:
            self.tally.note(reason, detail)
        self.tally.add_records(len(reading.results))
        if reading.only_in_trial and span.parent_span_id is None:
            reading.results = []
        drawn = [
            (event.time_ns, event.attributes, "span_event", SpanReading(fallback=reading.fallback))
            for event in span.events
            if event.name == semconv.EVALUATION_RESULT
        ]
        drawn += [(0, given(attributes), "span", reading) for attributes in reading.results]
        for time_ns, attributes, kind, how in drawn:
            log = Log(
                time_ns=time_ns or end_ns,
                trace_id=span.trace_id,
                span_id=(how.judges_parent and span.parent_span_id) or span.span_id,
                flags=span.flags,
                event_name=semconv.EVALUATION_RESULT,
                attributes=attributes,
            )
            try:
                self._add_drawn(log, kind, how, span, claims, source, position)
            except Refused as refusal:
                # The answer counts rejected spans, and this span is stored.
                self.tally.note(refusal.reason, str(refusal))
            if self.rewrite and kind == "span_event":
                # What log processors remove from a result must not stay in the span's copy of its event.
                own = attributes.keys() | (log.attributes.keys() - span.attributes.keys())
                edited = {key: value for key, value in log.attributes.items() if key in own}
                attributes.clear()
                attributes.update(edited)
        if self.rewrite and drawn:
            self.spans[-1]["events"] = _json(span.events)

    def _add_drawn(
        self,
        log: Log,
        kind: str,
        how: SpanReading,
        span: SpanRecord,
        claims: Claims,
        source: Source,
        position: int,
    ) -> None:
        if self.rewrite:
            # Log processors see what the result takes from its span, so that they can edit or remove it.
            taken = {key: span.attributes[key] for key in known.INHERITED if key in span.attributes}
            log.attributes = with_defaults(log.attributes, taken)
            source, claims = self.rewrite(log, source), replace(claims, ours={})
        if found := self._result(log.attributes, source):
            result, search = found
            search.values = how.fallback | search.values
            search.visit(claims, span.parent_span_id)
            if how.only_in_trial:
                result["only_in_trial"], search.awaited = True, span.parent_span_id
            self._add_result(self._log_row(log, source, position) | result, search, kind)


def _fault(record: Log | SpanRecord) -> Refused | None:
    if isinstance(record, Log):
        latest = max(record.time_ns, record.observed_ns)
    elif record.trace_id is None or record.span_id is None:
        kind, digits = ("trace", 32) if record.trace_id is None else ("span", 16)
        return Refused(
            f"invalid_{kind}_id",
            f"the span {quoted(record.name)} was refused: it needs a {kind} id of {digits} hex digits",
        )
    else:
        latest = max(record.start_ns, record.end_ns, *(event.time_ns for event in record.events))
    if latest > MAX_NS:
        return Refused("invalid_time", f"a record was refused: its time {latest} is after the year 2262")
    return None


def _json(value: Attributes | list[Any]) -> str | None:
    return to_json(value) if value else None
