"""A batch as bytes, for the log and for the wire. docs/wal-format.md gives the layout."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson
import pyarrow as pa

from signaldb_core.access import DatasetKey
from signaldb_core.errors import SignalDBError
from signaldb_core.records.batch import Batch, Rejection
from signaldb_ingest.layouts import LAYOUTS, Row

VERSION = 2

PlainRows = dict[str, list[Row]]  # By table. The commit loop makes the tables of many batches at once.

_MAX_SHARED_ORIGINS = 64
_PREFIX = struct.Struct("<HI")  # Version, and the length of the description.


class NewerBatch(SignalDBError):
    """A later release wrote this batch."""

    def __init__(self, version: int) -> None:
        super().__init__(
            f"a batch has format {version} and this program reads up to {VERSION}: upgrade signaldb"
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedBatch:
    """A batch in the log's bytes, with what its sender is told of it."""

    dataset_key: DatasetKey
    payload: bytes
    counts: dict[str, int]  # The rows of each of `RECORDS`.
    rejected: int  # Records that it leaves out.
    rejections: tuple[Rejection, ...]


def encode(batch: Batch, plain_rows: PlainRows | None = None) -> bytes:
    messages: list[pa.Buffer] = []
    sizes = {}
    for name in () if plain_rows else LAYOUTS:
        table = getattr(batch, name)
        if table.num_rows:
            parts = [table.schema.serialize(), *(chunk.serialize() for chunk in table.to_batches())]
            sizes[name] = [part.size for part in parts]
            messages += parts
    description = orjson.dumps(
        {
            "tenant": batch.dataset_key.tenant,
            "dataset": batch.dataset_key.dataset,
            "ingest_id": batch.ingest_id,
            "signal": batch.signal,
            "arrived_ns": batch.arrived_ns,
            "upload_run_id": batch.upload_run_id,
            "rejections": batch.rejections,
            "tables": sizes,
            "rows": plain_rows or {},
        }
        | ({} if batch.deleted_run_id is None else {"deleted_run_id": batch.deleted_run_id})
        | ({} if batch.change is None else {"change": batch.change})
    )
    # Arrow reads its buffers in place, and wants them on 8-byte boundaries.
    description += b" " * (-(_PREFIX.size + len(description)) % 8)
    return b"".join([_PREFIX.pack(VERSION, len(description)), description, *messages])


def decode(data: bytes | memoryview) -> Batch:
    return decode_all([data])[0]


def decode_all(payloads: Sequence[bytes | memoryview]) -> list[Batch]:
    """Small batches get slices of tables that are set up once for all of them."""
    read = [_read(data) for data in payloads]
    # A sender repeats its origins, so batches can share one table of them.
    origins: dict[bytes, pa.Table] = {}
    for description, tables in read:
        if rows := description["rows"].get("origins"):
            if (key := orjson.dumps(rows)) not in origins and len(origins) < _MAX_SHARED_ORIGINS:
                origins[key] = LAYOUTS["origins"].table(rows)
            if key in origins:
                tables["origins"], description["rows"]["origins"] = origins[key], None
    for name, layout in LAYOUTS.items():
        small = [(rows, tables) for description, tables in read if (rows := description["rows"].get(name))]
        shared, start = layout.table([row for rows, _ in small for row in rows]), 0
        for rows, tables in small:
            tables[name] = shared.slice(start, len(rows))
            start += len(rows)
    return [
        Batch(
            dataset_key=DatasetKey(description["tenant"], description["dataset"]),
            ingest_id=description["ingest_id"],
            signal=description["signal"],
            arrived_ns=description["arrived_ns"],
            upload_run_id=description["upload_run_id"],
            deleted_run_id=description.get("deleted_run_id"),
            change=description.get("change"),
            rejections=tuple(Rejection(**fields) for fields in description["rejections"]),
            **tables,
        )
        for description, tables in read
    ]


def owner_and_arrival(data: bytes | memoryview) -> tuple[DatasetKey, int]:
    """Whose a batch is and when it arrived, without reading its tables."""
    description, _ = _describe(data)
    return DatasetKey(description["tenant"], description["dataset"]), description["arrived_ns"]


def _describe(data: bytes | memoryview) -> tuple[dict[str, Any], int]:
    version, length = _PREFIX.unpack_from(data)
    if version > VERSION:
        raise NewerBatch(version)
    offset = _PREFIX.size + length
    return orjson.loads(data[_PREFIX.size : offset]), offset


def _read(data: bytes | memoryview) -> tuple[dict[str, Any], dict[str, pa.Table]]:
    description, offset = _describe(data)
    tables = {}
    for name, (schema_size, *chunk_sizes) in description["tables"].items():
        schema = _schema(bytes(data[offset : offset + schema_size]))
        offset += schema_size
        buffer, chunks = pa.py_buffer(data), []
        for size in chunk_sizes:
            chunks.append(pa.ipc.read_record_batch(buffer.slice(offset, size), schema))
            offset += size
        tables[name] = pa.Table.from_batches(chunks, schema)
    return description, tables


@lru_cache(maxsize=256)
def _schema(message: bytes) -> pa.Schema:
    # A sender repeats a few sets of columns, and reading one costs as much as reading a small batch.
    return pa.ipc.read_schema(pa.py_buffer(message))
