"""The attributes of many records at once: picked out as columns, or gathered as JSON."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records import attributes as known
from signaldb_ingest.otlp.fast.scan import Mask, Numbers, WireFields, nullable
from signaldb_ingest.otlp.fast.values import (
    ARRAY,
    BOOL,
    BYTES,
    DOUBLE,
    EMPTY,
    INT,
    MAP,
    STRING,
    as_text,
    key_values,
)
from signaldb_ingest.otlp.from_protobuf import ProtobufReader

_NUMBERS = (known.number, known.amount, known.count)
# What follows a value: by whether it is its object's last, and whether it is text.
_ENDINGS = [b",", b'",', b"}", b'"}']


def lengths(array: pa.Array) -> Numbers:
    """Of a fresh text array's items. Nulls have none."""
    offsets = _offsets(array)
    return offsets[1:] - offsets[:-1]


def _offsets(array: pa.Array) -> Numbers:
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)


def valid(array: pa.Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return bits(array, 0)


def bits(array: pa.Array, buffer: int) -> Mask:
    unpacked = np.unpackbits(np.frombuffer(array.buffers()[buffer], np.uint8), bitorder="little")
    return unpacked[array.offset : array.offset + len(array)].view(np.bool_)


class Pivot:
    """Arrays with one item for each attribute of each record. A `slot` is an index into them.

    A record needs the row path if one of its values does, or if it has a key twice.
    """

    def __init__(self, records: WireFields) -> None:
        self.size = records.size
        self.rows, at = records.every("attributes")
        keys, self._values = key_values(records.wire, at)
        records.needs_row_path[self.rows[self._values.needs_row_path]] = True
        encoded = keys.dictionary_encode()
        self._keys: list[str] = as_text(encoded.dictionary).to_pylist()
        self.keys = {key: number for number, key in enumerate(self._keys)}
        self._key_of_slot = encoded.indices.to_numpy()
        order = self._key_of_slot.astype(np.min_scalar_type(len(self._keys))).argsort(kind="stable")
        rows, key = self.rows.take(order), self._key_of_slot.take(order)
        if (again := (rows[1:] == rows[:-1]) & (key[1:] == key[:-1])).any():
            records.needs_row_path[rows[1:][again]] = True
            order, key = (each[np.append(True, ~again)] for each in (order, key))
        self._by_key, self._key_starts = order, key.searchsorted(np.arange(len(self._keys) + 1))

    def with_keys(self, keys: Iterable[str]) -> Mask:
        wanted = np.zeros(len(self._keys), np.bool_)
        wanted[[self.keys[key] for key in self.keys.keys() & keys]] = True
        return np.asarray(wanted.take(self._key_of_slot))

    def column(self, key: str, read: Callable[[Any], Any]) -> tuple[pa.Array, Mask | None]:
        """Return each record's value, and the records whose value only the row path can judge."""
        number, values = self.keys[key], self._values
        slots = found = self._by_key[self._key_starts[number] : self._key_starts[number + 1]]
        if len(found) == self.size:
            if read is known.text and values.is_text.take(slots).all():
                return as_text(values.contents.copy(slots)), None
            kinds = values.kinds.take(slots)
        else:
            slots, kinds = np.zeros(self.size, np.intp), np.full(self.size, EMPTY)
            slots[self.rows[found]], kinds[self.rows[found]] = found, values.kinds[found]
        is_string = kinds == STRING
        is_text = is_string & values.is_text.take(slots)
        given = is_text | ~(is_string | (kinds == EMPTY))
        column = self._numbers(slots, kinds, read) if read in _NUMBERS else self._texts(slots, kinds, is_text)
        if read is not known.text and read not in _NUMBERS:
            words = column.dictionary_encode()
            meanings = pa.array([read(word) for word in words.dictionary.to_pylist()], pa.string())
            column = meanings.take(words.indices)
        return column, given & ~valid(column)

    def _texts(self, slots: Numbers, kinds: Numbers, is_text: Mask) -> pa.Array:
        column = as_text(self._values.contents.copy(slots, is_text))
        if (whole := kinds == INT).any():
            numbers = np.zeros(self.size, np.int64)
            numbers[whole] = self._values.numbers(INT, slots[whole])
            return pc.coalesce(column, nullable(numbers, whole).cast(pa.string()))
        return column

    def _numbers(self, slots: Numbers, kinds: Numbers, read: Callable[[Any], Any]) -> pa.Array:
        values = np.full(self.size, np.nan)
        for kind in (BOOL, INT, DOUBLE):
            if (held := kinds == kind).any():
                values[held] = self._values.numbers(kind, slots[held])
        usable = np.isfinite(values)
        if read is not known.number:
            usable &= (values >= 0) & (values <= known.MAX_COUNT) & (kinds != BOOL)
        if read is known.count:
            whole = np.where(usable, values, 0).astype(np.int64)
            return nullable(whole, usable & (whole == values))
        return nullable(values, usable)

    def json(self, wanted: Mask, reader: ProtobufReader) -> pa.Array | None:
        """Return the wanted attributes of each record as a JSON object, or null for none.

        Each attribute is three pieces of text: what comes before its value, the value, and what follows.
        """
        (slots,) = wanted.nonzero()
        if not len(slots):
            return None
        rows, kinds = self.rows.take(slots), self._values.kinds.take(slots)
        ends = np.append(rows[1:] != rows[:-1], True)
        begins, is_string = np.roll(ends, 1), kinds == STRING
        openings = [
            b"%b%b:%b" % (brace, key, quote)
            for key in map(orjson.dumps, self._keys)
            for brace in (b"", b"{")
            for quote in (b"", b'"')
        ]
        pieces = [pa.array([*_ENDINGS, *openings], pa.binary())]
        chosen = np.empty((len(slots), 3), np.intp)
        chosen[:, 0] = len(_ENDINGS) + 4 * self._key_of_slot.take(slots) + 2 * begins + is_string
        chosen[:, 2] = 2 * ends + is_string
        for kind in np.bincount(kinds).nonzero()[0].tolist():
            (places,) = (kinds == kind).nonzero()
            texts, which = self._as_json(kind, slots.take(places), reader)
            chosen[places, 1] = sum(map(len, pieces)) + which
            pieces.append(texts)
        joined = pa.concat_arrays(pieces).take(pa.array(chosen.ravel()))
        offsets = _offsets(joined).take(3 * rows.searchsorted(np.arange(self.size + 1)))
        filled = pa.py_buffer(np.packbits(offsets[1:] > offsets[:-1], bitorder="little"))
        return pa.StringArray.from_buffers(self.size, pa.py_buffer(offsets), joined.buffers()[2], filled)

    def _as_json(self, kind: int, slots: Numbers, reader: ProtobufReader) -> tuple[pa.Array, Numbers]:
        """Values of one kind as JSON, with text left unquoted, and which of those each slot holds."""
        each = np.arange(len(slots))
        if kind == STRING:
            return _escaped(as_text(self._values.contents.copy(slots))).view(pa.binary()), each
        if kind == EMPTY:
            return pa.array([b"null"]), np.zeros_like(each)
        if kind in (BOOL, INT, DOUBLE):
            numbers = orjson.dumps(self._values.numbers(kind, slots).tolist())
            return pa.array(numbers[1:-1].split(b","), pa.binary()), each
        decoders: dict[int, Callable[[bytes], Any]] = {
            ARRAY: reader.array,
            MAP: reader.map,
            BYTES: lambda data: b64encode(data).decode(),
        }
        encoded = self._values.contents.copy(slots).dictionary_encode()
        distinct = [
            orjson.dumps(reader.read(decoders[kind], data)) for data in encoded.dictionary.to_pylist()
        ]
        return pa.array(distinct, pa.binary()), encoded.indices.to_numpy()


def _escaped(texts: pa.Array) -> pa.Array:
    data = np.frombuffer(texts.buffers()[2], np.uint8)
    controls = np.bincount(data[data < 32]).nonzero()[0].tolist() if data.min(initial=32) < 32 else []
    for character in ("\\", '"', *map(chr, controls)):
        texts = pc.replace_substring(texts, character, orjson.dumps(character)[1:-1])
    return texts
