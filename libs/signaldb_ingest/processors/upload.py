"""An uploaded result goes through the log processors as the log record that OTLP would have carried."""

from dataclasses import replace
from typing import Any

import orjson

from signaldb_core import semconv
from signaldb_core.errors import Invalid
from signaldb_core.records import columns
from signaldb_core.records.batch import Batch
from signaldb_ingest.layouts import LAYOUTS, Row, TableLayout
from signaldb_ingest.limits import Refused, Tally
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Log, Origin
from signaldb_ingest.otlp.rows import RowBuilder, Source, origin_row, source_of
from signaldb_ingest.processors.batches import Rewriter, finished
from signaldb_ingest.processors.chain import Processing, Propagated

_RUN = ("run_id", "agent", "version", "set")
_KEYS = {column.name: key for key, column in reversed(known.RESULT_COLUMNS.items())}
_PIECE_ROWS = 4096


def process_upload(batch: Batch, processing: Processing) -> Batch:
    """Raises `Invalid` if a processor refuses the file, or leaves it no longer the results of one run."""
    if processing.rewrites("logs"):
        try:
            batch = _Upload(batch, processing).rewritten()
        except (Propagated, Refused) as error:
            raise Invalid(str(error)) from None
    return finished(batch, processing)


class _Upload:
    def __init__(self, batch: Batch, processing: Processing) -> None:
        self._batch = batch
        [sent] = batch.origins.to_pylist()
        self._origins: list[Origin] = []
        self._source = self._add_origin(
            Origin(
                resource=orjson.loads(sent["resource_attributes"]),
                resource_schema_url="",
                scope_name=sent["scope_name"],
                scope_version="",
                scope_attributes={},
                scope_schema_url="",
            )
        )
        self._rewrite = Rewriter(processing, self._add_origin)

    def rewritten(self) -> Batch:
        batch = self._batch
        results = columns.stack(
            TableLayout(columns.RESULTS).table([self._rewritten(row) for row in piece.to_pylist()])
            for piece in batch.results.to_batches(_PIECE_ROWS)
        )
        for name in _RUN:
            values = results[name].unique().to_pylist() if name in results.column_names else [None]
            if len(values) > 1 or (not values[0] and batch.results[name][0].as_py()):
                raise Invalid(
                    f"nothing was stored: the log processors removed {_KEYS[name]}, or made it differ "
                    "between rows, and an upload is one run"
                )
        origins = LAYOUTS["origins"].table([origin_row(*each) for each in enumerate(self._origins)])
        run_id = results["run_id"][0].as_py()
        return replace(batch, results=results, origins=origins, upload_run_id=run_id)

    def _add_origin(self, origin: Origin) -> Source:
        self._origins.append(origin)
        return source_of(len(self._origins) - 1, origin)

    def _rewritten(self, row: Row) -> Row:
        attributes: dict[str, Any] = orjson.loads(row.get("attributes") or "{}")
        attributes |= {key: row[name] for name, key in _KEYS.items() if row.get(name) is not None}
        log = Log(
            time_ns=row["time_ns"],
            trace_id=row.get("trace_id"),
            span_id=row.get("span_id"),
            flags=0,
            event_name=semconv.EVALUATION_RESULT,
            severity_number=row["severity_number"],
            severity_text=row["severity_text"],
            attributes=attributes,
        )
        sent = replace(log, attributes=dict(attributes))
        source = self._rewrite(log, self._source)
        if log == sent:
            return row | {"origin": source.number}
        rows = RowBuilder(self._batch.arrived_ns, Tally())
        rows.add(log, source, 0)
        if not rows.results:
            raise Invalid(
                f"nothing was stored: the log processors removed a result's {semconv.EVALUATION_NAME}"
            )
        return rows.results[0] | {"source": row["source"]}
