"""The unit that is acknowledged, logged and stored: all of one request, or none of it."""

from dataclasses import dataclass, field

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
class Batch:
    """One request's records, as Arrow tables, with what identifies the request."""

    dataset_key: DatasetKey
    ingest_id: str  # 32 hex digits. A resend has the same one.
    signal: str  # logs, traces, metrics or upload.
    arrived_ns: int
    # Set on an upload, whose ingest id lasts as long as this run.
    upload_run_id: str | None = None
    # Set on a batch without records, which notes in the log that this run was deleted at `arrived_ns`.
    deleted_run_id: str | None = None
    # Set on a batch without records, which notes a change to accounts or settings, as JSON.
    change: str | None = None
    rejections: tuple[Rejection, ...] = ()
    origins: pa.Table = field(default_factory=_no_rows)
    results: pa.Table = field(default_factory=_no_rows)
    logs: pa.Table = field(default_factory=_no_rows)
    spans: pa.Table = field(default_factory=_no_rows)

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name).num_rows for name in RECORDS}

    @property
    def rows(self) -> int:
        return sum(self.counts.values())
