"""Protobuf framing, read by hand so that things are counted before they take up memory.

Parsed whole, a body of two-byte empty records or attributes grows some fifty times.
"""

from collections.abc import Iterator

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from signaldb_ingest import limits
from signaldb_ingest.limits import Tally

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# A map takes three messages for each level, and a span's event two more above them.
_MAX_MESSAGE_DEPTH = 3 * limits.MAX_DEPTH + 4


def fields(data: bytes | memoryview, start: int, end: int, tally: Tally) -> Iterator[tuple[int, int, int]]:
    """Yield the number, start and end of each length-delimited field of one message."""
    at = start
    try:
        while at < end:
            tag = data[at]
            at += 1
            if tag > 0x7F:
                tag, at = _varint(data, at - 1)
            if tag < 8:
                raise DecodeError("a field has the number 0")
            if tag & 7 != _DELIMITED:
                tally.add_values(1)
                at = _skip(data, at, tag & 7)
                continue
            size = data[at]
            if size < 0x80:
                at += 1
            else:
                size, at = _varint(data, at)
            at += size
            if at <= end:
                yield tag >> 3, at - size, at
    except IndexError:
        raise DecodeError("it is cut short") from None
    if at > end:
        raise DecodeError("it is cut short")


def check_size(data: bytes, descriptor: Descriptor, tally: Tally) -> None:
    """Refuse a large record that holds too many values to parse."""
    waiting = [(0, len(data), descriptor, 0)]
    seen = 0
    while waiting:
        start, end, message, depth = waiting.pop()
        if depth > _MAX_MESSAGE_DEPTH:
            raise limits.too_deep()
        for number, inner_start, inner_end in fields(data, start, end, tally):
            seen += 1
            # An attribute is four fields: the pair, its key, its value and the text in that.
            if seen % 4 == 0:
                tally.add_values(1)
            if seen > 4 * limits.MAX_RECORD_VALUES + 16:
                raise limits.too_many_values()
            field = message.fields_by_number.get(number)
            if field and field.message_type and inner_end > inner_start:
                waiting.append((inner_start, inner_end, field.message_type, depth + 1))


def _varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise DecodeError("a number is too long")


def _skip(data: bytes | memoryview, at: int, wire_type: int) -> int:
    if wire_type == _VARINT:
        return _varint(data, at)[1]
    if wire_type in (_FIXED64, _FIXED32):
        return at + (8 if wire_type == _FIXED64 else 4)
    raise DecodeError(f"a field has the wire type {wire_type}")
