"""OTLP records as plain objects, the same from protobuf and from JSON.

Their text is already clean and cut. An id is lower-case hex, or None when it is absent or invalid.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson

from signaldb_core.limits import MAX_VALUE_BYTES
from signaldb_core.text import clean, cut
from signaldb_ingest import limits
from signaldb_ingest.limits import Refused, Tally

# Values are str, bool, int, float, None, lists and dicts. Bytes are base64 text.
Attributes = dict[str, Any]

TRACE_ID_BYTES, SPAN_ID_BYTES = 16, 8
REMOTE_PARENT = 0x200  # Among a span's flags.

Raw = TypeVar("Raw")
Record = TypeVar("Record")


@dataclass(slots=True, kw_only=True)
class Origin:
    """A resource and one of its scopes."""

    resource: Attributes
    resource_schema_url: str
    scope_name: str
    scope_version: str
    scope_attributes: Attributes
    scope_schema_url: str


@dataclass(slots=True, kw_only=True)
class Log:
    """A log record, which may be a result."""

    time_ns: int
    observed_ns: int = 0
    trace_id: str | None
    span_id: str | None
    flags: int
    event_name: str
    severity_number: int = 0
    severity_text: str = ""
    body: Any = None
    attributes: Attributes


@dataclass(slots=True, kw_only=True)
class EventRecord:
    """An event on a span, which may be a result."""

    name: str
    time_ns: int
    attributes: Attributes


@dataclass(slots=True, kw_only=True)
class SpanLink:
    """A span's pointer to another span."""

    trace_id: str | None
    span_id: str | None
    attributes: Attributes


@dataclass(slots=True, kw_only=True)
class SpanRecord:
    """A span, with its events and links."""

    trace_id: str | None
    span_id: str | None
    parent_span_id: str | None
    trace_state: str
    flags: int
    name: str
    kind: int
    start_ns: int
    end_ns: int
    status_code: int
    status_message: str
    attributes: Attributes
    events: list[EventRecord]
    links: list[SpanLink]


@dataclass(slots=True)
class Scope(Generic[Raw]):
    """Records of one origin, not yet decoded."""

    origin: Origin
    records: list[Raw]


class Reader:
    """What both encodings do alike: mend text, check ids, and hold each record to its limits."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._values = self._text_bytes = 0

    def read(self, decode: Callable[[Raw], Record], raw: Raw) -> Record:
        """Decode one record, resource or scope. Raises `Refused`."""
        self._values = self._text_bytes = 0
        return decode(raw)

    def attempt(self, decode: Callable[[Raw], Record], raw: Raw) -> Record | Refused:
        """As `read`, but a refusal is returned."""
        try:
            return self.read(decode, raw)
        except Refused as refusal:
            return refusal

    def origin_of(
        self, records: int, resource: Attributes | Refused, decode: Callable[[Any], Origin], *parts: object
    ) -> Origin | None:
        """Count a scope's records. None if they are rejected with their resource or scope."""
        self.tally.add_records(records)
        origin = resource if isinstance(resource, Refused) else self.attempt(decode, (resource, *parts))
        if isinstance(origin, Refused):
            self.tally.reject(origin, records)
            return None
        return origin

    def count(self, values: int, depth: int = 0) -> None:
        self._values += values
        if depth > limits.MAX_DEPTH:
            raise limits.too_deep()
        if self._values > limits.MAX_RECORD_VALUES:
            raise limits.too_many_values()
        self.tally.add_values(values)

    def mend(self, text: str) -> str:
        if len(text) < 32:
            return clean(text)
        # One character past the limit is enough to be cut, and spares searching the rest.
        whole = clean(text[: MAX_VALUE_BYTES + 1])
        kept = cut(whole)
        if kept is not whole:
            self.tally.note("value_cut", f"a value that starts {limits.quoted(text)} was cut at 1 MiB")
        self._text_bytes += len(orjson.dumps(kept))
        if self._text_bytes > limits.MAX_RECORD_TEXT_BYTES:
            raise Refused("record_too_large", "a record holds more than 16 MiB of text")
        return kept

    def hex_id(self, raw: bytes, size: int) -> str | None:
        if len(raw) == size:
            return raw.hex() if any(raw) else None
        if raw:
            self.note_bad_id(size)
        return None

    def note_bad_id(self, size: int) -> None:
        kind = "trace" if size == TRACE_ID_BYTES else "span"
        self.tally.note("malformed_id", f"a {kind} id is not {size * 2} hex digits, so it links to nothing")
