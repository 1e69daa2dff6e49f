"""Reads OTLP/protobuf: the envelope at once, and records one at a time."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from signaldb_core.errors import BadData
from signaldb_core.limits import MAX_VALUE_BYTES
from signaldb_ingest import limits
from signaldb_ingest.limits import Refused, Tally
from signaldb_ingest.otlp import wire
from signaldb_ingest.otlp.attributes import RESULT_COLUMNS
from signaldb_ingest.otlp.messages import MESSAGES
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

# Whatever it holds, a record up to this size is within every limit on a record's size.
SMALL_RECORD_BYTES = 128 << 10
# Up to this size, protobuf's own parser splits a resource or scope in little memory.
SMALL_LEVEL_BYTES = 1 << 20

_HEADER, _ITEM, _SCHEMA_URL = 1, 2, 3
_STRING, _ARRAY, _MAP, _BYTES = 1, 5, 6, 7
_KEYS = {key.encode(): key for key in RESULT_COLUMNS}


# A resource and a scope, each as its message and its schema URL.
Envelope = tuple[bytes, bytes, bytes, bytes]


class ProtobufReader(Reader):
    """Decodes the records of one OTLP/protobuf request."""

    _is_small = False  # The message that is being read.

    def only_scope(self, body: bytes) -> tuple[Envelope, list[bytes]] | None:
        """The parts of a small export that has one resource with one scope. None for any other."""
        try:
            [(number, start, end)] = wire.fields(body, 0, len(body), Tally())
            resource = MESSAGES["Level"].FromString(body[start:end])
            [scope] = map(MESSAGES["Level"].FromString, resource.items)
        except (DecodeError, ValueError):
            return None
        envelope = resource.header, resource.schema_url, scope.header, scope.schema_url
        return (envelope, list(scope.items)) if number == 1 else None

    def origin(self, envelope: Envelope) -> Origin:
        """Raises `Refused`."""
        return self.read(self._origin, (self.read(self._resource, envelope[0]), *envelope[1:]))

    def scopes(self, body: bytes) -> Iterator[Scope[bytes]]:
        try:
            for number, start, end in wire.fields(body, 0, len(body), self.tally):
                self.tally.add_origin()
                if number == 1:
                    yield from self._scopes_of_resource(memoryview(body)[start:end])
        except DecodeError:
            raise BadData(
                "the body is damaged, cut short, or not an OTLP protobuf export; "
                "JSON needs Content-Type: application/json, and a compressed body its Content-Encoding"
            ) from None

    def _scopes_of_resource(self, data: memoryview) -> Iterator[Scope[bytes]]:
        header, scopes, resource_url = self._level(data)
        resource = self.attempt(self._resource, header)
        for scope in scopes:
            self.tally.add_origin()
            header, records, scope_url = self._level(scope)
            if origin := self.origin_of(
                len(records), resource, self._origin, resource_url, header, scope_url
            ):
                yield Scope(origin, list(map(bytes, records)))

    def _level(self, data: bytes | memoryview) -> tuple[bytes, Sequence[bytes | memoryview], bytes]:
        """Split a resource's or a scope's message into its header, its items and its schema URL."""
        if len(data) <= SMALL_LEVEL_BYTES:
            level = MESSAGES["Level"].FromString(data)
            return level.header, level.items, level.schema_url
        view = memoryview(data)
        header, items, schema_url = b"", [], b""
        for number, start, end in wire.fields(view, 0, len(view), self.tally):
            if number == _ITEM:
                items.append(view[start:end])
                if len(items) > limits.MAX_RECORDS:
                    raise limits.too_much(f"{limits.MAX_RECORDS:,} records")
                continue
            self.tally.add_values(1)
            if number == _HEADER:
                header = bytes(view[start:end])
            elif number == _SCHEMA_URL:
                schema_url = bytes(view[start:end])
        return header, items, schema_url

    def _resource(self, data: bytes) -> Attributes:
        return self._attributes(self._parse("Resource", data).attributes)

    def _origin(self, parts: tuple[Attributes, bytes, bytes, bytes]) -> Origin:
        resource, resource_url, data, scope_url = parts
        scope = self._parse("InstrumentationScope", data)
        return Origin(
            resource=resource,
            resource_schema_url=self._text(resource_url),
            scope_name=self._text(scope.name),
            scope_version=self._text(scope.version),
            scope_attributes=self._attributes(scope.attributes),
            scope_schema_url=self._text(scope_url),
        )

    def log(self, data: bytes) -> Log:
        log = self._parse("LogRecord", data)
        return Log(
            time_ns=log.time_unix_nano,
            observed_ns=log.observed_time_unix_nano,
            trace_id=self.hex_id(log.trace_id, TRACE_ID_BYTES),
            span_id=self.hex_id(log.span_id, SPAN_ID_BYTES),
            flags=log.flags,
            event_name=self._text(log.event_name),
            severity_number=log.severity_number,
            severity_text=self._text(log.severity_text),
            body=self._value(log.body, 0),
            attributes=self._attributes(log.attributes),
        )

    def span(self, data: bytes) -> SpanRecord:
        span = self._parse("Span", data)
        self.tally.add_records(len(span.events) + len(span.links))
        return SpanRecord(
            trace_id=self.hex_id(span.trace_id, TRACE_ID_BYTES),
            span_id=self.hex_id(span.span_id, SPAN_ID_BYTES),
            parent_span_id=self.hex_id(span.parent_span_id, SPAN_ID_BYTES),
            trace_state=self._text(span.trace_state),
            flags=span.flags,
            name=self._text(span.name),
            kind=span.kind,
            start_ns=span.start_time_unix_nano,
            end_ns=span.end_time_unix_nano,
            status_code=span.status.code,
            status_message=self._text(span.status.message),
            attributes=self._attributes(span.attributes),
            events=[
                EventRecord(
                    name=self._text(event.name),
                    time_ns=event.time_unix_nano,
                    attributes=self._attributes(event.attributes),
                )
                for event in span.events
            ],
            links=[
                SpanLink(
                    trace_id=self.hex_id(link.trace_id, TRACE_ID_BYTES),
                    span_id=self.hex_id(link.span_id, SPAN_ID_BYTES),
                    attributes=self._attributes(link.attributes),
                )
                for link in span.links
            ],
        )

    def outline(self, data: bytes, signal: str) -> Log | SpanRecord:
        """Only what says whose results a record holds, for one that cannot be read whole."""
        record = self._parse("LogRecord" if signal == "logs" else "Span", data)
        record.ClearField("body" if signal == "logs" else "links")
        for holder in (record, *(() if signal == "logs" else record.events)):
            placing = [pair for pair in holder.attributes if pair.key.decode(errors="replace") in PLACING]
            holder.ClearField("attributes")
            holder.attributes.extend(placing)
        return (self.log if signal == "logs" else self.span)(record.SerializeToString())

    def array(self, data: bytes) -> list[Any]:
        return self._array(self._parse("ArrayValue", data).values, 1)

    def map(self, data: bytes) -> Attributes:
        return self._attributes(self._parse("KeyValueList", data).values, 1)

    def _parse(self, name: str, data: bytes) -> Any:
        message = MESSAGES[name]
        self._is_small = len(data) <= SMALL_RECORD_BYTES
        try:
            if not self._is_small:
                wire.check_size(data, message.DESCRIPTOR, self.tally)
            return message.FromString(data)
        except DecodeError:
            raise Refused("undecodable", f"a {name} is damaged, or its values are nested too deep") from None

    def _text(self, data: bytes) -> str:
        if len(data) < 32 or (self._is_small and len(data) <= SMALL_RECORD_BYTES):
            return data.decode(errors="replace").replace("\0", "\ufffd")
        # Four bytes past the limit hold a whole character past it, so the text is still cut and marked.
        return self.mend(data[: MAX_VALUE_BYTES + 4].decode(errors="replace"))

    def _attributes(self, pairs: Sequence[Any], depth: int = 0) -> Attributes:
        self.count(len(pairs), depth)
        found = {}
        for pair in pairs:
            value = pair.value
            key, text = _KEYS.get(pair.key) or self._text(pair.key), value.string_value
            found[key] = self._text(text) if text else self._value(value, depth)
        return found

    def _array(self, items: Sequence[Any], depth: int) -> list[Any]:
        self.count(len(items), depth)
        return [self._value(item, depth) for item in items]

    def _value(self, message: Any, depth: int) -> Any:
        if text := message.string_value:  # Most values, and far quicker than listing fields.
            return self._text(text)
        for field, value in message.ListFields():
            number = field.number
            if number == _STRING:
                return self._text(value)
            if number == _ARRAY:
                return self._array(value.values, depth + 1)
            if number == _MAP:
                return self._attributes(value.values, depth + 1)
            return self._text(b64encode(value)) if number == _BYTES else value
        return None
