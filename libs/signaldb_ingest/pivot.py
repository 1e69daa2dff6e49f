"""The attributes of many records at once: picked out as columns, or gathered as JSON."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from signaldb_ingest import attributes as known
from signaldb_ingest.otlp_protobuf import ProtobufReader

Mask = NDArray[np.bool_]
Numbers = NDArray[Any]

# A value's kind is its place among AnyValue's fields.
STRING, BOOL, INT, DOUBLE, ARRAY, MAP, BYTES, EMPTY = range(8)


class NeedsMending(Exception):
    """Some text holds NUL or is not UTF-8, which only the row path mends."""


def as_text(binary: pa.Array) -> pa.Array:
    data = binary.buffers()[2]
    if data is not None and not np.frombuffer(data, np.uint8).all():
        raise NeedsMending
    try:
        return binary.cast(pa.string())
    except pa.ArrowInvalid:
        raise NeedsMending from None


def lengths(array: pa.Array) -> Numbers:
    """Of a fresh text, binary or list array's items. Nulls have none."""
    offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
    return offsets[1:] - offsets[:-1]


def valid(array: pa.Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return bits(array, 0)


def bits(array: pa.Array, buffer: int) -> Mask:
    unpacked = np.unpackbits(np.frombuffer(array.buffers()[buffer], np.uint8), bitorder="little")
    return unpacked[array.offset : array.offset + len(array)].view(np.bool_)


def numbers(array: pa.Array, dtype: type[np.generic]) -> Numbers:
    """Nulls become 0."""
    if array.null_count == len(array):
        return np.zeros(len(array), dtype)
    values = np.frombuffer(array.buffers()[1], dtype, len(array), np.dtype(dtype).itemsize * array.offset)
    return np.where(valid(array), values, 0) if array.null_count else values


def kinds_of(values: pa.StructArray) -> Numbers:
    kinds = np.full(len(values), EMPTY, np.int8)
    if values.null_count == len(values):
        return kinds
    for kind, child in reversed(list(enumerate(values.flatten()))):
        if child.null_count < len(child):
            kinds[valid(child)] = kind
    return kinds


class Pivot:
    """Arrays with one item for each attribute of each record. A `slot` is an index into them."""

    def __init__(self, lists: pa.ListArray) -> None:
        self.size, self._widths = len(lists), lengths(lists)
        self.rows = np.repeat(np.arange(self.size), self._widths)
        keys, values = lists.values.flatten()
        encoded = keys.dictionary_encode(null_encoding="encode")
        self._keys = [key or "" for key in as_text(encoded.dictionary).to_pylist()]
        self._key_numbers = {key: number for number, key in enumerate(self._keys)}
        self._key_of_slot = encoded.indices.to_numpy()
        self._values = values.flatten()
        self._strings = as_text(self._values[STRING])
        self._kinds = kinds_of(values)
        self._filled = lengths(self._strings) > 0  # Which are text, and not empty.

    def has(self, key: str) -> bool:
        return key in self._key_numbers

    def with_keys(self, keys: Iterable[str]) -> Mask:
        wanted = np.zeros(len(self._keys), np.bool_)
        wanted[[self._key_numbers[key] for key in keys if self.has(key)]] = True
        return wanted[self._key_of_slot]  # type: ignore[no-any-return]

    def column(self, key: str, read: Callable[[Any], Any]) -> tuple[pa.Array, Mask]:
        """Return each record's value, and the records whose value only the row path can judge."""
        slots = self._slots(self._key_numbers[key])
        if read is known.text and self._usual and self._filled[slots].all():
            return self._strings.take(pa.array(slots)), np.zeros(self.size, np.bool_)
        kinds = self._kinds[slots]
        given = (slots >= 0) & np.where(kinds == STRING, self._filled[slots], kinds != EMPTY)
        if read in (known.number, known.amount, known.count):
            values = self._numbers(slots, kinds)
            usable = given & np.isfinite(values)
            if read is not known.number:
                usable &= (values >= 0) & (values <= known.MAX_COUNT) & (kinds != BOOL)
            if read is known.count:
                usable &= values == np.floor(values)
                values = np.where(usable, values, 0).astype(np.int64)
            return pa.array(values, mask=~usable), given & ~usable
        usable = given & (kinds == STRING)
        column = self._strings.take(pa.array(slots, mask=~usable))
        if (whole := given & (kinds == INT)).any():
            digits = self._values[INT].take(pa.array(slots, mask=~whole)).cast(pa.string())
            column, usable = pc.coalesce(column, digits), usable | whole
        if read is not known.text:
            words = column.dictionary_encode()
            meanings = pa.array([read(word) for word in words.dictionary.to_pylist()], pa.string())
            column = meanings.take(words.indices)
            usable = valid(column)
        return column, given & ~usable

    @cached_property
    def _usual(self) -> bool:
        """Whether every record has the same keys once each, in one order, as one sender's records do."""
        width = len(self._keys)
        if len(self.rows) != width * self.size or not (self._widths == width).all():
            return False
        return bool((self._key_of_slot.reshape(self.size, width) == np.arange(width)).all())

    def _slots(self, key: int) -> Numbers:
        """-1 for a record without the key."""
        if self._usual:
            return np.arange(key, len(self.rows), len(self._keys))
        found = np.flatnonzero(self._key_of_slot == key)
        slots = np.full(self.size, -1)
        slots[self.rows[found]] = found  # The last of a repeated key wins.
        return slots

    def _numbers(self, slots: Numbers, kinds: Numbers) -> Numbers:
        """NaN for a value that is no number."""
        values = np.full(self.size, np.nan)
        for kind in (BOOL, INT, DOUBLE):
            if (held := kinds == kind).any():
                found = self._values[kind].take(pa.array(slots[held] % len(self.rows)))
                values[held] = found.to_numpy(zero_copy_only=False)
        return values

    def json(self, wanted: Mask, reader: ProtobufReader) -> pa.Array:
        """Return the wanted attributes of each record as a JSON object, or null for none."""
        slots = np.flatnonzero(wanted)
        if not len(slots):
            return pa.nulls(self.size, pa.string())
        kinds = self._kinds[slots]
        values = self._strings.take(slots).to_pylist()
        decoders: dict[int, Callable[[bytes], Any]] = {
            ARRAY: reader.array,
            MAP: reader.map,
            BYTES: lambda data: b64encode(data).decode(),
        }
        for kind in range(BOOL, EMPTY):
            if len(places := np.flatnonzero(kinds == kind)):
                found = self._values[kind].take(slots[places]).to_pylist()
                if kind in decoders:
                    decoded = {data: reader.read(decoders[kind], data) for data in set(found)}
                    found = [decoded[data] for data in found]
                for place, value in zip(places.tolist(), found, strict=True):
                    values[place] = value
        keys = np.array(self._keys, object)[self._key_of_slot[slots]].tolist()
        bounds = np.searchsorted(self.rows[slots], np.arange(self.size + 1)).tolist()
        return pa.array(
            [
                orjson.dumps(dict(zip(keys[start:end], values[start:end], strict=True)))
                if end > start
                else None
                for start, end in pairwise(bounds)
            ],
            pa.binary(),
        ).view(pa.string())
