"""Reads OTLP/JSON as exporters really write it. Protobuf's own JSON parser misreads its hex ids."""

import json
import math
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber
from opentelemetry.proto.trace.v1 import trace_pb2

from signaldb_core.errors import BadData
from signaldb_core.files.json_text import count_marks
from signaldb_ingest import limits
from signaldb_ingest.limits import Refused, quoted
from signaldb_ingest.otlp.records import (
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    Attributes,
    EventRecord,
    Log,
    Origin,
    Reader,
    Scope,
    SpanLink,
    SpanRecord,
)
from signaldb_ingest.otlp.stand_ins import PLACING

Object = dict[str, Any]
_T = TypeVar("_T")

ENVELOPES = {
    "logs": ("resourceLogs", "scopeLogs", "logRecords"),
    "traces": ("resourceSpans", "scopeSpans", "spans"),
}
_SEVERITIES = dict(SeverityNumber.items())
_KINDS = dict(trace_pb2.Span.SpanKind.items())
_STATUSES = dict(trace_pb2.Status.StatusCode.items())
_TYPE_NAMES: dict[type, str] = {str: "text", list: "an array", dict: "an object", bool: "true or false"}
_INT32, _INT64 = range(-(2**31), 2**31), range(-(2**63), 2**63)
_UINT64 = range(2**64)


def parse(body: bytes) -> Object:
    if len(body) > limits.MAX_JSON_CONTAINERS:
        _check_size(body)
    try:
        # The standard parser, since it takes the half emoji that JavaScript sends.
        document = json.loads(body.decode("utf-8-sig", errors="replace") or "{}")
    except RecursionError:
        raise BadData("the body is not OTLP/JSON: it is nested too deep") from None
    except ValueError as error:
        raise BadData(f"the body is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise BadData("the body is not OTLP/JSON: it must be an object")
    return document


def _check_size(body: bytes) -> None:
    containers, commas = count_marks(body)
    if containers > limits.MAX_JSON_CONTAINERS:
        raise limits.too_much(f"{limits.MAX_JSON_CONTAINERS:,} JSON objects and arrays")
    if commas > limits.MAX_VALUES:
        raise limits.too_much(f"{limits.MAX_VALUES:,} values")


@cache
def _snake_case(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key)


def _field(parent: Object, key: str) -> Any:
    value = parent.get(key)
    return parent.get(_snake_case(key)) if value is None else value


def _wrong(key: str, wanted: str, value: object) -> Refused:
    return Refused("undecodable", f"{key} must be {wanted}, not {quoted(value)}")


def _checked(value: Any, key: str, kind: type[_T]) -> _T:
    if isinstance(value, kind):
        return value
    if value is None:
        return kind()
    raise _wrong(key, _TYPE_NAMES[kind], value)


def get(parent: Any, key: str, kind: type[_T]) -> _T:
    """Read a field in either spelling, with protobuf's default for none. Raises `Refused`."""
    return _checked(_field(_checked(parent, f"what holds {key}", dict), key), key, kind)


def _number(value: Any, key: str) -> int | float:
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
    raise _wrong(key, "a number", value)


def _double(number: int | float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf


def _integer(parent: Object, key: str, valid: range, names: Mapping[str, int] = {}) -> int:
    value = _field(parent, key) or 0
    number = names[value] if isinstance(value, str) and value in names else _number(value, key)
    if not _double(number).is_integer() or int(number) not in valid:
        raise _wrong(key, f"a whole number from {valid[0]} to {valid[-1]}", value)
    return int(number)


class JsonReader(Reader):
    """Decodes the records of one OTLP/JSON request."""

    def scopes(self, body: bytes, signal: str) -> Iterator[Scope[Any]]:
        document = parse(body)
        for other, (key, _, _) in ENVELOPES.items():
            if other != signal and _field(document, key):
                raise BadData(f"the body holds {key}: send it to /v1/{other}")
        resources_key, scopes_key, records_key = ENVELOPES[signal]
        try:
            for resource in get(document, resources_key, list):
                self.tally.add_origin()
                attributes = self.attempt(lambda raw: self._attributes(get(raw, "resource", dict)), resource)
                for scope in get(resource, scopes_key, list):
                    self.tally.add_origin()
                    records = get(scope, records_key, list)
                    if origin := self.origin_of(len(records), attributes, self._origin, resource, scope):
                        yield Scope(origin, records)
        except Refused as refusal:
            raise BadData(f"the body is not OTLP/JSON: {refusal}") from None

    def _origin(self, parts: tuple[Attributes, Object, Object]) -> Origin:
        attributes, resource, holder = parts
        scope = get(holder, "scope", dict)
        return Origin(
            resource=attributes,
            resource_schema_url=self._text(resource, "schemaUrl"),
            scope_name=self._text(scope, "name"),
            scope_version=self._text(scope, "version"),
            scope_attributes=self._attributes(scope),
            scope_schema_url=self._text(holder, "schemaUrl"),
        )

    def log(self, raw: Any) -> Log:
        log = _checked(raw, "a log record", dict)
        return Log(
            time_ns=_integer(log, "timeUnixNano", _UINT64),
            observed_ns=_integer(log, "observedTimeUnixNano", _UINT64),
            trace_id=self._id(log, "traceId", TRACE_ID_BYTES),
            span_id=self._id(log, "spanId", SPAN_ID_BYTES),
            flags=_integer(log, "flags", _UINT64),
            event_name=self._text(log, "eventName"),
            severity_number=_integer(log, "severityNumber", _INT32, _SEVERITIES),
            severity_text=self._text(log, "severityText"),
            body=self._value(log.get("body"), 0),
            attributes=self._attributes(log),
        )

    def span(self, raw: Any) -> SpanRecord:
        span = _checked(raw, "a span", dict)
        status, events, links = get(span, "status", dict), get(span, "events", list), get(span, "links", list)
        self.tally.add_records(len(events) + len(links))
        return SpanRecord(
            trace_id=self._id(span, "traceId", TRACE_ID_BYTES),
            span_id=self._id(span, "spanId", SPAN_ID_BYTES),
            parent_span_id=self._id(span, "parentSpanId", SPAN_ID_BYTES),
            trace_state=self._text(span, "traceState"),
            flags=_integer(span, "flags", _UINT64),
            name=self._text(span, "name"),
            kind=_integer(span, "kind", _INT32, _KINDS),
            start_ns=_integer(span, "startTimeUnixNano", _UINT64),
            end_ns=_integer(span, "endTimeUnixNano", _UINT64),
            status_code=_integer(status, "code", _INT32, _STATUSES),
            status_message=self._text(status, "message"),
            attributes=self._attributes(span),
            events=[self._event(_checked(event, "an event", dict)) for event in events],
            links=[self._link(_checked(link, "a link", dict)) for link in links],
        )

    def outline(self, raw: Any, signal: str) -> Log | SpanRecord:
        """Only what says whose results a record holds, for one that cannot be read whole."""

        def kept(holder: Object, *keys: str) -> Object:
            pairs = (pair for pair in get(holder, "attributes", list) if isinstance(pair, dict))
            placing = [pair for pair in pairs if str(pair.get("key")) in PLACING]
            return {key: _field(holder, key) for key in keys} | {"attributes": placing}

        record = kept(_checked(raw, "a record", dict), "traceId", "spanId", "parentSpanId", "eventName")
        if signal == "logs":
            return self.log(record)
        events = [kept(event, "name") for event in get(raw, "events", list) if isinstance(event, dict)]
        return self.span(record | {"events": events})

    def _event(self, event: Object) -> EventRecord:
        return EventRecord(
            name=self._text(event, "name"),
            time_ns=_integer(event, "timeUnixNano", _UINT64),
            attributes=self._attributes(event),
        )

    def _link(self, link: Object) -> SpanLink:
        return SpanLink(
            trace_id=self._id(link, "traceId", TRACE_ID_BYTES),
            span_id=self._id(link, "spanId", SPAN_ID_BYTES),
            attributes=self._attributes(link),
        )

    def _text(self, parent: Object, key: str) -> str:
        return self.mend(get(parent, key, str))

    def _id(self, parent: Object, key: str, size: int) -> str | None:
        text = _field(parent, key)
        if not text:
            return None
        try:
            # Some exporters follow protobuf's JSON mapping and send base64.
            raw = bytes.fromhex(text) if len(text) == size * 2 else urlsafe_b64decode(text + "==")
        except (TypeError, ValueError):
            raw = b""
        if len(raw) != size:
            self.note_bad_id(size)
            return None
        return self.hex_id(raw, size)

    def _attributes(self, parent: Any, key: str = "attributes", depth: int = 0) -> Attributes:
        pairs = get(parent, key, list)
        self.count(len(pairs), depth)
        attributes = {}
        for pair in pairs:
            if not isinstance(pair, dict):
                raise _wrong("an attribute", "an object", pair)
            attributes[self.mend(_checked(pair.get("key"), "key", str))] = self._value(
                pair.get("value"), depth
            )
        return attributes

    def _value(self, holder: Any, depth: int) -> Any:
        for key, value in _checked(holder, "a value", dict).items():
            if value is None:
                continue
            match key:
                case "stringValue" | "string_value" | "bytesValue" | "bytes_value":
                    return self.mend(_checked(value, key, str))
                case "doubleValue" | "double_value":
                    return _double(_number(value, key))
                case "intValue" | "int_value":
                    # JavaScript calls every whole number an int, even 1e+21.
                    number = _number(value, key)
                    whole = _double(number).is_integer() and int(number) in _INT64
                    return int(number) if whole else _double(number)
                case "boolValue" | "bool_value":
                    return _checked(value, key, bool)
                case "arrayValue" | "array_value":
                    items = get(value, "values", list)
                    self.count(len(items), depth + 1)
                    return [self._value(item, depth + 1) for item in items]
                case "kvlistValue" | "kvlist_value":
                    return self._attributes(value, "values", depth + 1)
        # JavaScript writes NaN and infinity as a null double.
        return math.nan if holder and holder.keys() & {"doubleValue", "double_value"} else None
