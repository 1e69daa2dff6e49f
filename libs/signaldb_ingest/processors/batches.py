"""Where processors meet the making of a batch: at each record, and once it is whole."""

from collections.abc import Callable
from dataclasses import fields, replace

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records.batch import Batch
from signaldb_ingest.limits import MAX_ORIGINS, too_much
from signaldb_ingest.otlp.records import Log, Origin, SpanRecord
from signaldb_ingest.otlp.rows import Source
from signaldb_ingest.processors.chain import Processing
from signaldb_ingest.processors.redact import redact_batch


class Rewriter:
    """Runs the statements on a record. If they edit its resource or scope, `add` gives it a new origin."""

    def __init__(self, processing: Processing, add: Callable[[Origin], Source]) -> None:
        self._processing, self._add = processing, add
        self._edited: dict[bytes, Source] = {}

    def __call__(self, record: Log | SpanRecord, source: Source) -> Source:
        origin = self._processing.apply(record, source.origin)
        if origin is source.origin:
            return source
        key = orjson.dumps(origin)
        if key not in self._edited:
            if len(self._edited) == MAX_ORIGINS:
                raise too_much(f"{MAX_ORIGINS:,} resources and scopes once processed")
            self._edited[key] = self._add(origin)
        return self._edited[key]


def finished(batch: Batch, processing: Processing) -> Batch:
    """The last step before a writer."""
    if processing.rewrites():
        batch = replace(_without_unused_origins(batch), rejections=batch.rejections + processing.rejections())
    redactor = processing.chain.redactor
    return redact_batch(batch, redactor, processing.budget) if redactor else batch


def _without_unused_origins(batch: Batch) -> Batch:
    """An origin as it was sent must not reach the log once all its records have moved to edited ones."""
    if not batch.origins.num_rows:
        return batch
    tables = (getattr(batch, field.name) for field in fields(batch) if field.name != "origins")
    used = [t["origin"] for t in tables if isinstance(t, pa.Table) and "origin" in t.column_names]
    numbers = pa.chunked_array([chunk for column in used for chunk in column.chunks], pa.int32()).unique()
    return replace(batch, origins=batch.origins.filter(pc.is_in(batch.origins["origin"], numbers)))
