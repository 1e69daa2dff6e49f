"""The unit that is acknowledged, logged and stored: all of one request, or none of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from signaldb_core.access import DatasetKey
from signaldb_core.records.columns import NO_ROWS

RECORDS = ("results", "logs", "spans")


@dataclass(frozen=True, slots=True, kw_only=True)
class Rejection:
    """Records that were refused or altered. Kept because exporters hide the answer that says so."""

    reason: str  # A short fixed code, such as `invalid_span_id`.
    detail: str
    count: int


def _no_rows() -> pa.Table:
    return NO_ROWS


@dataclass(frozen=True, slots=True, kw_only=True)
class _Request(ABC):
    dataset_key: DatasetKey
    ingest_id: str  # 32 hex digits. A resend has the same one.
    signal: str  # logs, traces, metrics or upload.
    arrived_ns: int
    # Set on an upload, whose ingest id lasts as long as this run.
    upload_run_id: str | None = None
    rejections: tuple[Rejection, ...] = ()

    @property
    @abstractmethod
    def counts(self) -> dict[str, int]:
        """The rows of each of `RECORDS`."""

    @property
    def rows(self) -> int:
        return sum(self.counts.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch(_Request):
    origins: pa.Table = field(default_factory=_no_rows)
    results: pa.Table = field(default_factory=_no_rows)
    logs: pa.Table = field(default_factory=_no_rows)
    spans: pa.Table = field(default_factory=_no_rows)

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name).num_rows for name in RECORDS}


@dataclass(frozen=True, slots=True, kw_only=True)
class SmallBatch(_Request):
    """A batch as plain rows, as setting up its tables would cost more than all else. A writer makes them."""

    plain: dict[str, list[dict[str, Any]]]  # By table.

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(self.plain.get(name, ())) for name in RECORDS}


@dataclass(frozen=True, slots=True, kw_only=True)
class EncodedBatch(_Request):
    """A batch that is already in the log's bytes."""

    payload: bytes
    encoded_counts: dict[str, int]

    @property
    def counts(self) -> dict[str, int]:
        return self.encoded_counts


AnyBatch = Batch | SmallBatch | EncodedBatch
