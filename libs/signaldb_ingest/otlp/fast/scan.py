"""Finds the fields of many protobuf messages at once, with NumPy stepping through all of them together.

It knows only the forms that exporters commonly write. A message with any other, or a field of 16 KiB or
more, is marked `needs_row_path`, and left to protobuf's own parser.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Numbers = NDArray[Any]

MAX_FIELDS = 160  # SDKs allow a record 128 attributes.

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_WIRE_TYPES = {
    FieldDescriptor.TYPE_INT32: _VARINT,
    FieldDescriptor.TYPE_FIXED64: _FIXED64,
    FieldDescriptor.TYPE_FIXED32: _FIXED32,
}
_SPAN_FLAGS = 16 << 3 | _FIXED32  # The one tag that takes two bytes: this one, and then a 1.
_PADDING = 32  # So that no read near the end leaves the data.
_NOWHERE = 1 << 30  # The size of a field of unknown form, which so ends past its message.


def _tables() -> tuple[Numbers, Numbers]:
    """A field's whole size is `sizes[forms[its first byte] + its next two bytes]`."""
    third, second = np.divmod(np.arange(1 << 16, dtype=np.int32), 256)
    long = np.where(third < 128, 3 + (second & 127) + (third << 7), _NOWHERE)
    sizes = [
        np.where(second < 128, 2 + second, long),
        np.where(second < 128, 2, _NOWHERE),
        np.full(1 << 16, 9),
        np.full(1 << 16, 5),
        np.where(second == 1, 6, _NOWHERE),
        np.full(1 << 16, _NOWHERE),
    ]
    forms = np.full(256, len(sizes) - 1)
    for form, wire_type in enumerate((_DELIMITED, _VARINT, _FIXED64, _FIXED32)):
        forms[8 + wire_type : 128 : 8] = form
    forms[_SPAN_FLAGS] = 4
    return forms << 16, np.concatenate(sizes, dtype=np.int32)


_FORMS, _SIZES = _tables()


class Wire:
    """Encoded messages, end to end."""

    def __init__(self, messages: list[bytes]) -> None:
        self._data = b"".join([*messages, bytes(_PADDING)])
        self._buffer = pa.py_buffer(self._data)
        sizes = np.fromiter(map(len, messages), np.intp, len(messages))
        self.ends = sizes.cumsum()
        self.starts = self.ends - sizes
        self.bytes = np.frombuffer(self._data, np.uint8)
        self._next_two = self.seen_as("<u2")[1:]

    def seen_as(self, dtype: str) -> Numbers:
        """The value of up to 16 bytes that starts at each byte."""
        return np.ndarray(len(self._data) - 16, dtype, self._data, strides=(1,))

    def step(self, at: Numbers) -> tuple[Numbers, Numbers]:
        """The tags of the fields that start here, and their ends."""
        tags = self.bytes.take(at)
        return tags, at + _SIZES.take(_FORMS.take(tags) + self._next_two[at])

    def delimited(self, at: Numbers) -> tuple[Numbers, Numbers]:
        """Where the fields that start here have their content, if they are length-delimited."""
        length = self._next_two[at]
        return at + (2 + (length >> 7 & 1)), at + _SIZES.take(length)

    def stretches(self, starts: Numbers, ends: Numbers) -> "Stretches":
        return Stretches(self._buffer, starts, ends)


class Stretches:
    """Parts of a buffer, in order and apart."""

    def __init__(self, data: pa.Buffer, starts: Numbers, ends: Numbers) -> None:
        offsets = np.zeros(2 * len(starts) + 1, np.int32)
        offsets[1::2], offsets[2::2] = starts, ends
        # Every other item is a gap between two of them.
        self._items = pa.Array.from_buffers(pa.binary(), 2 * len(starts), [None, pa.py_buffer(offsets), data])

    def copy(self, places: Numbers | None = None, only: Mask | None = None) -> pa.Array:
        """All, or those at `places`. Those outside `only` become null."""
        items = np.arange(1, len(self._items), 2) if places is None else 2 * places + 1
        return self._items.take(nullable(items, only))


def nullable(values: Numbers, only: Mask | None = None) -> pa.Array:
    return pa.array(values) if only is None or only.all() else pa.array(values, mask=~only)


class WireFields:
    """Messages of one type. A missing field reads as zero or empty, as do all that need the row path."""

    def __init__(self, wire: Wire, message: Descriptor, starts: Numbers, ends: Numbers) -> None:
        self.wire, self.size, self._fields, self._starts = wire, len(starts), message.fields_by_name, starts
        steps: list[tuple[Numbers, Numbers, Numbers]] = []
        at = starts
        while not steps or (len(steps) < MAX_FIELDS and (at < ends).any()):
            tags, following = wire.step(at)
            steps.append((at, following, tags))
            at = np.minimum(following, ends)
        # A row for each message, and a column for each step.
        begins, finishes, tags = (np.array(each).T for each in zip(*steps, strict=True))
        read = begins < ends[:, None]
        self.needs_row_path: Mask = (at < ends) | (read & (finishes > ends[:, None])).any(axis=1)
        self._tags, self._begins = (tags * (read & ~self.needs_row_path[:, None])).ravel(), begins.ravel()
        self._steps, self._seen = len(steps), self._tags.tobytes()

    def has(self, name: str) -> bool:
        return self._tag(name) in self._seen

    def every(self, name: str) -> tuple[Numbers, Numbers]:
        """The message and the first byte of each occurrence."""
        (found,) = (self._tags == self._tag(name)).nonzero()
        return found // self._steps, self._begins.take(found)

    def number(self, name: str, dtype: str) -> Numbers:
        """Of a fixed size, or a varint under 128."""
        values = np.zeros(self.size, dtype)
        if self.has(name):
            rows, at = self._single(name)
            tag = self._tag(name)
            held = self.wire.bytes if tag & 7 == _VARINT else self.wire.seen_as(dtype)
            values[rows] = held[at + (2 if tag == _SPAN_FLAGS else 1)]
        return values

    def content(self, name: str) -> tuple[Numbers, Numbers]:
        """The start and end of each message's text, bytes or inner message."""
        rows, at = self._single(name)
        starts, ends = self._starts.copy(), self._starts.copy()
        starts[rows], ends[rows] = self.wire.delimited(at)
        return starts, ends

    def _single(self, name: str) -> tuple[Numbers, Numbers]:
        rows, at = self.every(name)
        if (again := rows[1:] == rows[:-1]).any():
            self.needs_row_path[rows[1:][again]] = True
        return rows, at

    def _tag(self, name: str) -> int:
        field = self._fields[name]
        return int(field.number << 3 | _WIRE_TYPES.get(field.type, _DELIMITED))
