"""A record's id, made from its content, so that it counts once however it is batched, resent or routed.

An id is the sum of a hash of each value, so a null adds nothing and a new column changes no id.
Ids are stored: nothing that goes into one may change.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from signaldb_core import semconv
from signaldb_core.records import columns
from signaldb_core.records.arrays import Flags
from signaldb_core.records.identity import WHOLE_TRACE
from signaldb_core.times import MINUTE

Hashes = NDArray[np.uint64]

# A time in seconds, milliseconds or microseconds reads as 1970. This is September 2001.
EARLIEST_NS = 10**18
MAX_AHEAD_NS = 10 * MINUTE

# Without a span or a trial, only these tell one sender's record from another's.
_CIRCUMSTANCES = ("origin", "observed_ns")
_CONTENT = frozenset({*columns.RESULTS.names, *columns.LOGS.names}) - {"time_ns", *_CIRCUMSTANCES}
# All that tells apart the scores that are sent with `once`, beside their time and whether they are errors.
_SUBJECT = ("trace_id", "span_id", "name")
_SAMPLE = 256
# What `content_of` keeps beside its hash.
_KEPT = ("batch", "position", "time_ns", "observed_ns", "arrived_ns", "source")


def identified(records: pa.Table) -> pa.Table:
    """Results or logs of whole batches, with `record_id`, `sent_ns` and a possible `time_ns`."""
    found = ids_and_times(content_of(records))
    records = records.drop_columns("time_ns")
    for name in found.column_names:
        if found[name].null_count < found.num_rows:
            records = records.append_column(name, found[name])
    return records


def content_of(records: pa.Table) -> pa.Table:
    """All that `ids_and_times` needs of each record, without its texts."""
    anchored = _has(records, "span_id") | _has(records, "trial")
    content = _sum(records, _CONTENT)
    if not anchored.all():
        content += _sum(records, _CIRCUMSTANCES) * ~anchored
    if (once := _sent_once(records)).any():
        subject = _sum(records, _SUBJECT) + _mixed(_has(records, "error").astype(np.uint64), "once")
        content, anchored = np.where(once, subject, content), anchored | once
    kept = columns.subset(records, _KEPT)
    return kept.append_column("content", [content]).append_column("anchored", [anchored])


def ids_and_times(contents: pa.Table) -> pa.Table:
    """`sent_ns` is set where the sender's time cannot be used: to that time, or 0 if it gave none."""
    batch, time, arrived = (contents[name].to_numpy() for name in ("batch", "time_ns", "arrived_ns"))
    ids, uploaded = contents["content"].to_numpy().copy(), _comes_from(contents, "upload")
    sent = np.where(uploaded | (time == arrived), 0, time)
    ids += _mixed(sent.view(np.uint64), "time")

    # Identical records in one request are numbered, unless a span or trial shows them to be copies.
    numbered = ~contents["anchored"].to_numpy() | _comes_from(contents, "span", "span_event")
    repeat = _places(batch, ids) * numbered
    if uploaded.any():  # A file's rows have no clock: each is known by its file, and its place there.
        files, file = np.unique(batch[uploaded], return_inverse=True)
        totals = np.zeros(len(files), np.uint64)
        np.add.at(totals, file, ids[uploaded])
        repeat[uploaded] = totals[file] + contents["position"].to_numpy()[uploaded].astype(np.uint64)
    ids += _mixed(repeat, "repeat")

    unusable = ~uploaded & ~_is_possible(sent, arrived)
    if unusable.any():
        observed = (
            contents["observed_ns"].fill_null(0).to_numpy() if _has(contents, "observed_ns").any() else sent
        )
        time = np.where(unusable, np.where(_is_possible(observed, arrived), observed, arrived), time)
    return pa.table(
        {"record_id": ids.view(np.int64), "time_ns": time, "sent_ns": pa.array(sent, mask=~unusable)}
    )


def following(before: pa.Table, after: pa.Table, changed: Iterable[str]) -> pa.Table:
    """`after`, with the ids that its records would have had if they had been sent with the changed values."""
    ids = before["record_id"].to_numpy().view(np.uint64) - _sum(before, changed) + _sum(after, changed)
    return after.drop_columns("record_id").append_column("record_id", [ids.view(np.int64)])


def of_spans(spans: pa.Table) -> NDArray[np.int64]:
    """A span is known by its own ids alone."""
    return _sum(spans, ("trace_id", "span_id")).view(np.int64)


def shown(record_id: int | None) -> str | None:
    return None if record_id is None else f"{record_id % 2**64:016x}"


def _is_possible(time: NDArray[np.int64], arrived: NDArray[np.int64]) -> Flags:
    return (time >= EARLIEST_NS) & (time - arrived <= MAX_AHEAD_NS)


def _has(records: pa.Table, name: str) -> Flags:
    if name not in records.column_names:
        return np.zeros(records.num_rows, np.bool_)
    return np.asarray(records[name].is_valid())


def _sent_once(records: pa.Table) -> Flags:
    """Only the scores route sends a result that awaits its whole trace."""
    if not {"awaited_span_id", "attributes"} <= set(records.column_names):
        return np.zeros(records.num_rows, np.bool_)
    marked = pc.match_substring(records["attributes"], f'"{semconv.EVAL_ONCE}":true')
    return np.asarray(pc.and_(marked, pc.equal(records["awaited_span_id"], WHOLE_TRACE)).fill_null(False))


def _comes_from(records: pa.Table, *sources: str) -> Flags:
    if "source" not in records.column_names:
        return np.zeros(records.num_rows, np.bool_)
    return np.asarray(pc.is_in(records["source"], pa.array(sources)))


def _places(batch: NDArray[np.int64], ids: Hashes) -> Hashes:
    """How many equal ids come before each in its batch."""
    keys, places = ids + _mixed(batch.view(np.uint64), "batch"), np.zeros(len(ids), np.uint64)
    ordered = np.sort(keys)
    if (ordered[1:] == ordered[:-1]).any():
        places[np.argsort(keys, kind="stable")] = np.arange(len(ids)) - np.searchsorted(ordered, ordered)
    return places


def _sum(records: pa.Table, names: Iterable[str]) -> Hashes:
    total = np.zeros(records.num_rows, np.uint64)
    for name in set(records.column_names).intersection(names):
        column = records[name]
        if column.null_count == len(column):
            continue
        if pa.types.is_string(column.type):
            hashes = _of_texts(column, name)
        else:
            wide = column if pa.types.is_floating(column.type) else column.cast(pa.int64())
            hashes = _mixed(
                (wide.fill_null(0).to_numpy() + 0).view(np.uint64), name
            )  # Adding makes -0.0 zero.
        total += hashes * _has(records, name) if column.null_count else hashes
    return total


def _of_texts(column: pa.ChunkedArray, name: str) -> Hashes:
    """Finding the distinct ones pays only if they repeat, which explanations and answers seldom do."""

    def hashed(texts: pa.Array | pa.ChunkedArray) -> Hashes:
        each = texts.cast(pa.binary()).to_numpy(zero_copy_only=False).tolist()
        return _mixed(
            np.fromiter(map(_HASHES.get(name, xxh3_64_intdigest), each), np.uint64, len(each)), name
        )

    if 2 * len(column[:_SAMPLE].unique()) > _SAMPLE:
        return hashed(column.fill_null("") if column.null_count else column)
    coded = pc.dictionary_encode(column).combine_chunks()
    found: Hashes = hashed(coded.dictionary)[coded.indices.fill_null(0).to_numpy()]
    return found


def _hash_in_any_order(attributes: bytes) -> int:
    if b',"' in attributes:
        attributes = orjson.dumps(orjson.loads(attributes), option=orjson.OPT_SORT_KEYS)
    return xxh3_64_intdigest(attributes)


_HASHES: Mapping[str, Callable[[bytes], int]] = {"attributes": _hash_in_any_order}


def _mixed(values: Hashes, name: str) -> Hashes:
    """SplitMix64's finaliser, seeded with a column's name."""
    mixed: Hashes = values + np.uint64(xxh3_64_intdigest(name.encode()))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
