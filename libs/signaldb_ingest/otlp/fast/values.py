"""Many OTLP values and attributes at once, read in place. See `scan` for which need the row path."""

import numpy as np
import pyarrow as pa

from signaldb_ingest.otlp.fast.scan import Mask, Numbers, Wire

# A value's kind is its place among AnyValue's fields.
STRING, BOOL, INT, DOUBLE, ARRAY, MAP, BYTES, EMPTY = range(8)

_KINDS = np.full(256, EMPTY, np.int8)
_KINDS[[0x0A, 0x10, 0x18, 0x21, 0x2A, 0x32, 0x3A]] = range(EMPTY)
_KEY_TAG, _VALUE_TAG = 0x0A, 0x12
_INT_PLACES = np.arange(10)


class NeedsMending(Exception):
    """Some text holds NUL or is not UTF-8, which only the row path mends."""


def as_text(binary: pa.Array) -> pa.Array:
    if b"\0" in binary.buffers()[2].to_pybytes():
        raise NeedsMending
    text = binary.view(pa.string())
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        raise NeedsMending from None
    return text


class AnyValues:
    """AnyValue messages. One that needs the row path is of the kind `EMPTY`."""

    def __init__(self, wire: Wire, starts: Numbers, ends: Numbers) -> None:
        self._wire, self._starts, self._ends = wire, starts, ends
        kinds = _KINDS.take(wire.bytes.take(starts))
        contents, found_ends = wire.delimited(starts)
        whole = found_ends == ends
        if len(others := (kinds != STRING).nonzero()[0]):
            whole[others] = wire.step(starts[others])[1] == ends[others]
            if len(ints := others[kinds[others] == INT]):
                whole[ints] = self._varints(ints)[1]
        self.kinds: Numbers = kinds if whole.all() else np.where(whole, kinds, EMPTY)
        self.needs_row_path: Mask = (self.kinds == EMPTY) & (starts < ends)
        contents = np.minimum(contents, ends)
        self.is_text: Mask = (self.kinds == STRING) & (contents < ends)  # And not empty.
        self.contents = wire.stretches(contents, ends)  # Of the kinds that are no numbers.

    def numbers(self, kind: int, places: Numbers) -> Numbers:
        if kind == INT:
            return self._varints(places)[0]
        at = self._starts[places] + 1
        return np.asarray(self._wire.seen_as("<f8")[at] if kind == DOUBLE else self._wire.bytes[at] != 0)

    def _varints(self, places: Numbers) -> tuple[Numbers, Mask]:
        """The integers, and which of them fill their values exactly."""
        starts = self._starts[places] + 1
        sizes = self._ends[places] - starts
        place = _INT_PLACES[: max(sizes.max(), 1), None]
        digits = (self._wire.bytes.take(starts + place) * (place < sizes)).astype(np.uint64)
        whole = ((digits >= 128) == (place < sizes - 1)).all(axis=0) & (sizes > 0) & (sizes <= len(place))
        whole &= (digits[9:] <= 1).all(axis=0)  # The tenth holds the last of 64 bits.
        return ((digits & 127) << (7 * place).astype(np.uint64)).sum(axis=0).view(np.int64), whole


def key_values(wire: Wire, at: Numbers) -> tuple[pa.Array, AnyValues]:
    """The KeyValue fields that start here. One that is not just a key and then a value needs the row path."""
    starts, ends = wire.delimited(at)
    key_starts, key_ends = wire.delimited(starts)
    key_ends = np.minimum(key_ends, ends)
    value_starts, value_ends = wire.delimited(key_ends)
    usual = (wire.bytes.take(starts) == _KEY_TAG) & (wire.bytes.take(key_ends) == _VALUE_TAG)
    usual &= value_ends == ends
    if not usual.all():
        key_starts, key_ends, value_starts = (
            np.where(usual, each, ends) for each in (key_starts, key_ends, value_starts)
        )
    values = AnyValues(wire, value_starts, ends)
    values.needs_row_path |= ~usual
    return wire.stretches(key_starts, key_ends).copy(), values
