"""The one way from a request to a batch for the writer: decode, process, encode.

Exports and uploads are decoded and processed each in their own way, and both end in `for_writer`. A stage
that every record must pass belongs there. All of this may run in a worker of the decode pool.
"""

import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec

import pyarrow as pa

from signaldb_core.access import Principal
from signaldb_core.models.scores import NewScore
from signaldb_core.records.batch import RECORDS, Batch
from signaldb_ingest.codec import EncodedBatch, PlainRows, encode
from signaldb_ingest.otlp.compression import inflate
from signaldb_ingest.otlp.export import read_export
from signaldb_ingest.processors.chain import Chain, Processing, load
from signaldb_ingest.processors.upload import process_upload
from signaldb_ingest.scores import as_export, awaiting_traces
from signaldb_ingest.upload import UploadedRun, upload_batch

# About a dozen results. Setting up Arrow tables for so few would cost more than all else.
SMALL_EXPORT_BYTES = 8 << 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Export:
    """One OTLP request, as it arrived on either transport."""

    principal: Principal
    signal: str  # logs, traces or metrics.
    body: bytes
    is_json: bool = False
    encoding: str | None = None  # The body's compression.
    arrived_ns: int = field(default_factory=time.time_ns)


def preload(*also: str) -> None:
    """Do at a process's start what its first exports would otherwise wait for.

    Only for our own processes, since it changes how a missing library fails to import.
    """
    # Arrow tries this import at most conversions, and each failure searches the whole path.
    if "dateutil" not in sys.modules and not find_spec("dateutil"):
        sys.modules["dateutil"] = None  # type: ignore[assignment]
    for name in ("numpy.ma", *also):
        import_module(name)


def prepare_export(export: Export, max_bytes: int) -> EncodedBatch | None:
    """Run every stage. None if the body is, or inflates to, more than `max_bytes`."""
    if (body := inflate(export.body, export.encoding, max_bytes)) is None:
        return None
    with _processing(export.principal, load(export.principal.processors)) as processing:
        decoded = read_export(
            body,
            signal=export.signal,
            is_json=export.is_json,
            dataset_key=export.principal.dataset_key,
            arrived_ns=export.arrived_ns,
            processing=processing,
            as_plain_rows=len(body) <= SMALL_EXPORT_BYTES,
        )
    return for_writer(decoded.batch, decoded.plain_rows, decoded.rejected)


def read_upload(
    results: pa.Table, principal: Principal, chain: Chain, run: UploadedRun, ingest_id: str
) -> Batch:
    """Run every stage but `for_writer`, which a dry run leaves out."""
    batch = upload_batch(
        results, dataset_key=principal.dataset_key, run=run, ingest_id=ingest_id, arrived_ns=time.time_ns()
    )
    with _processing(principal, chain) as processing:
        return process_upload(batch, processing) if processing else batch


def read_scores(scores: Sequence[NewScore], principal: Principal, chain: Chain) -> Batch:
    """Run every stage but `for_writer`."""
    with _processing(principal, chain) as processing:
        batch = read_export(
            as_export(scores),
            signal="logs",
            is_json=True,
            dataset_key=principal.dataset_key,
            arrived_ns=time.time_ns(),
            processing=processing,
        ).batch
    return replace(batch, results=awaiting_traces(batch.results)) if batch.results.num_rows else batch


def for_writer(batch: Batch, plain_rows: PlainRows | None = None, rejected: int = 0) -> EncodedBatch:
    """The last stage. A small export's records are in `plain_rows`, and its tables are empty."""
    return EncodedBatch(
        dataset_key=batch.dataset_key,
        payload=encode(batch, plain_rows),
        counts={name: len(plain_rows.get(name, ())) for name in RECORDS} if plain_rows else batch.counts,
        rejected=rejected,
        rejections=batch.rejections,
    )


def _processing(principal: Principal, chain: Chain) -> AbstractContextManager[Processing | None]:
    return nullcontext() if chain.is_empty else Processing(chain).discreetly(principal.tenant_id)
