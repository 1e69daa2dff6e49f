"""Lays many batches out as rows of the store's tables."""

from collections.abc import Collection, Sequence
from functools import cache
from hashlib import blake2b

import numpy as np
import numpy.typing as npt
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records import columns, record_ids
from signaldb_core.records.batch import Batch
from signaldb_core.times import HOUR
from signaldb_store.tables import RUN_IDENTITY

PLACE = ["tenant", "dataset"]
RUN_KEY = [*PLACE, "run_id"]
_POSITION_BITS = 20  # An export holds far fewer than a million results.
_ORIGIN_CONTENT = [name for name in columns.ORIGINS.names if name != "origin"]


def trace_hashes(trace_ids: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Fold 128-bit ids into the 64 bits that are indexed. Stored, so it can never change."""
    digits = trace_ids.fill_null("0" * 32).cast(pa.binary(32))
    if isinstance(digits, pa.ChunkedArray):
        digits = digits.combine_chunks()
    if not len(digits):
        return pa.array([], pa.int64())
    text = digits.buffers()[1].slice(digits.offset * 32, len(digits) * 32).to_pybytes().decode()
    halves = np.frombuffer(bytes.fromhex(text), ">i8").astype(np.int64)
    return pa.array(halves[0::2] * 1_000_003 + halves[1::2], mask=np.asarray(trace_ids.is_null()))


def hashes_of(trace_ids: Collection[str]) -> list[int]:
    """The values to look these traces up by."""
    hashes: list[int] = trace_hashes(pa.array(list(trace_ids), pa.string())).to_pylist()
    return hashes


def origin_hashes(origins: pa.Table) -> pa.Array:
    """Of each one's content, whatever the order of its attributes. Record ids rest on it."""

    @cache
    def digest(*content: str | None) -> bytes:
        values = [
            orjson.loads(value) if value and name.endswith("_attributes") else value
            for name, value in zip(_ORIGIN_CONTENT, content, strict=True)
        ]
        return blake2b(orjson.dumps(values, option=orjson.OPT_SORT_KEYS), digest_size=8).digest()

    digests = map(digest, *(origins[name].to_pylist() for name in _ORIGIN_CONTENT))
    return pa.array(np.frombuffer(b"".join(digests), "<i8"))


class BatchRows:
    """`numbers` are the batches' internal ids."""

    def __init__(self, batches: Sequence[Batch], numbers: Sequence[int]) -> None:
        self._batches = batches
        self._per_batch = {
            "tenant": np.array([batch.dataset_key.tenant for batch in batches], np.int64),
            "dataset": np.array([batch.dataset_key.dataset for batch in batches], np.int64),
            "batch": np.array(numbers, np.int64),
            "arrived_ns": np.array([batch.arrived_ns for batch in batches], np.int64),
        }
        self.origins, self._origin_slots, self._origin_hashes = self._hash_origins()
        self.results = _identified(self._records([batch.results for batch in batches]))
        self.logs = _identified(self._records([batch.logs for batch in batches]))
        self.spans = self._records([batch.spans for batch in batches])

    def _owners(self, parts: Sequence[pa.Table]) -> npt.NDArray[np.int64]:
        return np.repeat(np.arange(len(parts), dtype=np.int64), [part.num_rows for part in parts])

    def _hash_origins(self) -> tuple[pa.Table, pa.Array, pa.Array]:
        parts = [batch.origins for batch in self._batches]
        origins, owners = columns.complete(columns.stack(parts), columns.ORIGINS), self._owners(parts)
        hashes = origin_hashes(origins)
        keys = {name: self._per_batch[name][owners] for name in PLACE} | {"origin": hashes}
        rows = pa.table(keys | {name: origins[name] for name in _ORIGIN_CONTENT})
        distinct = rows.group_by(rows.column_names).aggregate([])
        return distinct, pc.add(origins["origin"], owners << 32).combine_chunks(), hashes

    def _records(self, parts: Sequence[pa.Table]) -> pa.Table:
        records = columns.stack(parts).combine_chunks()
        if not records.num_rows:
            return records
        owners = self._owners(parts)
        fields = dict(zip(records.column_names, records.columns, strict=True))
        fields |= {name: values[owners] for name, values in self._per_batch.items()}
        fields["position"] = (np.arange(len(owners)) - np.searchsorted(owners, owners)).astype(np.int32)
        if "origin" in fields:
            slots = pc.add(fields["origin"], owners << 32)
            fields["origin"] = self._origin_hashes.take(pc.index_in(slots, self._origin_slots))
        if "trace_id" in fields:
            fields["trace_hash"] = trace_hashes(fields["trace_id"])
        return pa.table(fields)


def _identified(records: pa.Table) -> pa.Table:
    return record_ids.identified(records) if records.num_rows else records


def part_waiting(results: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The results that are settled, and those that await a span, each with an id and its size in bytes."""
    if "awaited_span_id" not in results.column_names:
        return results, columns.NO_ROWS
    waits = results["awaited_span_id"].is_valid()
    waiting = results.filter(waits)
    ids = waiting["batch"].to_numpy() << _POSITION_BITS | waiting["position"].to_numpy()
    texts = (column for column in waiting.columns if column.type == pa.string())
    sizes = np.sum([pc.binary_length(column).fill_null(0).to_numpy() for column in texts], 0, np.int64)
    settled = results.select([name for name in results.column_names if name not in columns.SEARCH.names])
    return settled.filter(pc.invert(waits)), waiting.append_column("id", [ids]).append_column("size", [sizes])


def run_changes(results: pa.Table) -> pa.Table:
    """One row for each run among the results, saying what they add to it."""
    identity = [name for name in RUN_IDENTITY if name in results.column_names]
    offline = results.select([*RUN_KEY, *identity, "time_ns", "arrived_ns", "batch"])
    extents = {
        "started_ns": ("time_ns", "min"),
        "last_result_ns": ("time_ns", "max"),
        "last_arrival_ns": ("arrived_ns", "max"),
        "first_batch": ("batch", "min"),
        "last_batch": ("batch", "max"),
        "results": ("batch", "count"),
    }
    if offline["run_id"].null_count:
        offline = offline.filter(pc.field("run_id").is_valid())
    groups = offline.group_by(RUN_KEY + identity)
    variants = groups.aggregate(list(extents.values())).rename_columns(
        {f"{column}_{function}": name for name, (column, function) in extents.items()}
    )
    # A run's results nearly always agree on its identity, so few rows are left to merge.
    merged = [(name, "sum" if function == "count" else function) for name, (_, function) in extents.items()]
    runs = variants.group_by(RUN_KEY).aggregate(merged).rename_columns([*RUN_KEY, *extents])
    for name in identity:
        named = variants.filter(pc.field(name).is_valid())
        in_order = named.sort_by([("started_ns", "ascending"), (name, "ascending")])
        first = in_order.group_by(RUN_KEY, use_threads=False).aggregate(
            [(name, "first"), ("started_ns", "first")]
        )
        runs = runs.join(first.rename_columns([*RUN_KEY, name, f"{name}_ns"]), RUN_KEY, use_threads=False)
    return runs


def in_production(*results: pa.Table) -> pa.Table:
    """The place and time of those of the results that name no run."""
    return columns.stack(
        each.select([*PLACE, "time_ns"]).filter(each["run_id"].is_null())
        if "run_id" in each.column_names
        else each.select([*PLACE, "time_ns"])
        for each in results
        if each.num_rows
    )


def hour_changes(results: pa.Table, spans: pa.Table) -> pa.Table:
    """How many production results and spans each hour gains."""
    changes = columns.stack(
        pa.table(
            {name: records[name] for name in PLACE}
            | {"hour": pc.divide(records[time], HOUR)}
            | {
                "is_span": np.full(records.num_rows, is_span),
                "is_result": np.full(records.num_rows, 1 - is_span),
            }
        )
        for records, time, is_span in ((results, "time_ns", 0), (spans, "start_ns", 1))
        if records.num_rows
    )
    if not changes.num_rows:
        return changes
    sums = changes.group_by([*PLACE, "hour"]).aggregate([("is_result", "sum"), ("is_span", "sum")])
    return sums.rename_columns([*PLACE, "hour", "result_changes", "span_changes"])
