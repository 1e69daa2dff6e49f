"""One OTLP export becomes one batch."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import xxhash

from signaldb_core.access import DatasetKey
from signaldb_core.records import columns
from signaldb_core.records.batch import RECORDS, Batch
from signaldb_ingest import limits
from signaldb_ingest.codec import PlainRows
from signaldb_ingest.layouts import LAYOUTS, Row, TableLayout, text_size
from signaldb_ingest.limits import Refused, Tally
from signaldb_ingest.otlp.fast import columnar
from signaldb_ingest.otlp.from_json import JsonReader
from signaldb_ingest.otlp.from_protobuf import SMALL_RECORD_BYTES, Envelope, ProtobufReader
from signaldb_ingest.otlp.metrics import count_data_points
from signaldb_ingest.otlp.records import Log, Origin, Scope, SpanRecord
from signaldb_ingest.otlp.rows import RowBuilder, Source, origin_row, source_of
from signaldb_ingest.processors.batches import Rewriter, finished
from signaldb_ingest.processors.chain import Processing
from signaldb_ingest.processors.redact import redact_record

# Below this many records, setting up the columns costs more than it saves.
MIN_COLUMNAR_RECORDS = 32
# Records are decoded in pieces, so that a large export's working memory is that of a small one.
_PIECE_RECORDS, _PIECE_BYTES = 2048, 2 << 20

_Decode = Callable[[Any], Log | SpanRecord]
_SCHEMAS = {name: LAYOUTS[name].schema for name in RECORDS}
_POSITION = pa.field("position", pa.int64())
_POSITIONED = {name: TableLayout(each.append(_POSITION)) for name, each in _SCHEMAS.items()}


@dataclass(frozen=True, slots=True)
class DecodedExport:
    """What an export holds. With `plain_rows`, the batch's own tables are empty."""

    batch: Batch
    rejected: int  # Log records, spans or data points that the batch leaves out.
    plain_rows: PlainRows | None


def read_export(
    body: bytes,
    *,
    signal: str,
    is_json: bool,
    dataset_key: DatasetKey,
    arrived_ns: int,
    processing: Processing | None = None,
    as_plain_rows: bool = False,
) -> DecodedExport:
    """Read a decompressed export of logs, traces or metrics. Nothing in its batch can be refused by a store.

    `as_plain_rows` applies only to protobuf that no processor has to see.

    Raises:
        BadData: The body as a whole cannot be decoded.
        TooLarge: It holds too many records or values.
    """
    tally, plain_rows = Tally(), None
    builder = _Builder(signal, arrived_ns, tally, len(body) + limits.MAX_GROWTH_BYTES, processing)
    if signal == "metrics":
        refusal = Refused("metrics_not_stored", "this server stores logs and traces, not metrics")
        tally.reject(refusal, count_data_points(body, is_json, tally))
    elif is_json:
        builder.add_json(body)
    elif as_plain_rows and not processing:
        plain_rows = builder.plain_rows(body)
    else:
        builder.add_protobuf(body)
    batch = Batch(
        dataset_key=dataset_key,
        ingest_id=_ingest_id(body, signal, dataset_key),
        signal=signal,
        arrived_ns=arrived_ns,
        rejections=tally.rejections(),
        **builder.tables() if plain_rows is None else {},
    )
    return DecodedExport(finished(batch, processing) if processing else batch, tally.rejected, plain_rows)


def _ingest_id(body: bytes, signal: str, dataset_key: DatasetKey) -> str:
    """Stored, so it can never change: a resend across an upgrade would be doubled.

    Ids are compared only within a dataset, so a contrived collision would cost only its own sender.
    """
    fingerprint = xxhash.xxh3_128(f"otlp/{dataset_key.tenant}/{dataset_key.dataset}/{signal}/".encode())
    fingerprint.update(body)
    return fingerprint.hexdigest()


@dataclass(slots=True)
class _Piece:
    records: list[Any] = field(default_factory=list)
    origins: list[int] = field(default_factory=list)


class _Builder:
    def __init__(
        self, signal: str, arrived_ns: int, tally: Tally, budget: int, processing: Processing | None
    ) -> None:
        self._signal, self._arrived_ns, self._tally, self._budget = signal, arrived_ns, tally, budget
        self._origins: list[Row] = []
        self._sources: list[Source] = []
        self._drawn_from: set[tuple[str | None, str | None]] = set()
        self._rewrite = (
            Rewriter(processing, self._add_origin) if processing and processing.rewrites() else None
        )
        redactor = processing.chain.redactor if processing else None
        self._redact = partial(redact_record, redactor=redactor) if redactor else None
        # Statements work on decoded records, so their signal takes the row path.
        self._by_row = processing is not None and processing.rewrites(signal)
        self._parts: dict[str, list[pa.Table]] = {name: [] for name in _SCHEMAS}

    def add_json(self, body: bytes) -> None:
        reader = JsonReader(self._tally)
        decode: _Decode = reader.log if self._signal == "logs" else reader.span
        for piece in _cut(self._gather(reader.scopes(body, self._signal)), lambda _: 0):
            self._keep(self._rows(piece, range(len(piece.records)), lambda raw: reader.read(decode, raw)))

    def _reader(self) -> tuple[ProtobufReader, _Decode]:
        """A protobuf export's reader, and what reads one of its records."""
        reader = ProtobufReader(self._tally)
        decode: _Decode = reader.log if self._signal == "logs" else reader.span
        return reader, partial(reader.read, decode)

    def add_protobuf(self, body: bytes) -> None:
        reader, read = self._reader()
        whole = self._gather(reader.scopes(body))
        is_one_piece = len(body) <= _PIECE_BYTES and len(whole.records) <= _PIECE_RECORDS
        for piece in [whole] if is_one_piece else _cut(whole, len):
            records, decoded = piece.records, None
            if (
                not self._by_row
                and len(records) >= MIN_COLUMNAR_RECORDS
                and max(map(len, records)) <= SMALL_RECORD_BYTES
            ):
                decoded = columnar.decode(
                    self._signal, records, piece.origins, self._sources, reader, self._arrived_ns
                )
            positions = decoded.needs_row_path if decoded else range(len(records))
            self._keep(self._rows(piece, positions, read), decoded)

    def plain_rows(self, body: bytes) -> PlainRows:
        reader, read = self._reader()
        if (only := reader.only_scope(body)) and (known := _lone_origin(only[0])):
            self._sources, origins = [known[0]], known[1]
            whole = _Piece(only[1], [0] * len(only[1]))
            self._tally.add_records(len(whole.records))
        else:
            whole = self._gather(reader.scopes(body))
            origins = LAYOUTS["origins"].plain(self._origins)
        rows = self._rows(whole, range(len(whole.records)), read)
        found = {name: LAYOUTS[name].plain(each) for name in RECORDS if (each := getattr(rows, name))}
        return found | {"origins": origins} if found else {}

    def _gather(self, scopes: Iterable[Scope[Any]]) -> _Piece:
        whole = _Piece()
        for scope in scopes:
            if scope.records:
                number = self._add_origin(scope.origin).number
                whole.records += scope.records
                whole.origins += [number] * len(scope.records)
        return whole

    def _add_origin(self, origin: Origin) -> Source:
        number = len(self._sources)
        self._sources.append(source := source_of(number, origin))
        self._origins.append(row := origin_row(number, origin))
        self._use(text_size(row))
        return source

    def _rows(self, piece: _Piece, positions: Iterable[int], decode: _Decode) -> RowBuilder:
        rows = RowBuilder(
            self._arrived_ns,
            self._tally,
            rewrite=self._rewrite,
            redact=self._redact,
            drawn_from=self._drawn_from,
        )
        for position in positions:
            raw, source, record = piece.records[position], self._sources[piece.origins[position]], None
            try:
                record = decode(raw)
                rows.add(record, source, position)
            except Refused as refusal:
                self._tally.reject(refusal)
                if record is None:
                    # A reader of its own, so that nothing is counted or noted twice.
                    reader = (ProtobufReader if isinstance(raw, bytes) else JsonReader)(Tally())
                    with suppress(Refused):
                        rows.add(reader.outline(raw, self._signal), source, position, refused=True)
        return rows

    def _keep(self, rows: RowBuilder, decoded: columnar.Decoded | None = None) -> None:
        for name, parts in self._parts.items():
            from_row_path = getattr(rows, name)
            if decoded and (table := getattr(decoded, name)).num_rows:
                if from_row_path:
                    table = columns.stack([table, _POSITIONED[name].table(from_row_path)]).sort_by("position")
                table = _tidied(table, name)
            elif from_row_path:
                table = LAYOUTS[name].table(from_row_path)
            else:
                continue
            self._use(table.get_total_buffer_size())
            parts.append(table)

    def _use(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise limits.too_much(f"its own size plus {limits.MAX_GROWTH_BYTES >> 20} MiB once decoded")

    def tables(self) -> dict[str, Any]:
        tables = {
            name: parts[0] if len(parts) == 1 else _tidied(columns.stack(parts), name)
            for name, parts in self._parts.items()
            if parts
        }
        return tables | {"origins": LAYOUTS["origins"].table(self._origins)} if tables else {}


@lru_cache(maxsize=256)
def _lone_origin(envelope: Envelope) -> tuple[Source, list[Row]] | None:
    """A sender repeats its origin in each small export. None if there is something to report about it."""
    tally = Tally()
    try:
        origin = ProtobufReader(tally).origin(envelope)
    except Refused:
        return None
    return (
        None
        if tally.rejections()
        else (source_of(0, origin), LAYOUTS["origins"].plain([origin_row(0, origin)]))
    )


def _tidied(table: pa.Table, name: str) -> pa.Table:
    """The columns that hold something, in their usual order."""
    filled = {n for n, c in zip(table.column_names, table.columns, strict=True) if c.null_count < len(c)}
    return table.select([column for column in _SCHEMAS[name].names if column in filled])


def _cut(whole: _Piece, size_of: Callable[[Any], int]) -> Iterator[_Piece]:
    start = size = 0
    for end, record in enumerate(whole.records, 1):
        size += size_of(record)
        if size >= _PIECE_BYTES or end - start == _PIECE_RECORDS or end == len(whole.records):
            yield _Piece(whole.records[start:end], whole.origins[start:end])
            start, size = end, 0
