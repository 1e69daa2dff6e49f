"""Carries waiting results' searches up through the spans that have arrived. It does no I/O."""

from functools import cache

import pyarrow as pa

from signaldb_core.records.columns import TRIAL
from signaldb_core.records.identity import FIELDS, Claims, Search

SPAN_COLUMNS = ("trace_id", "span_id", "parent_span_id", "role", "claims")
_STATE = {"ranks": "ranks", "awaited_span_id": "awaited", "climbed": "climbed"}


class Ancestry:
    """Of a span that was sent twice, the first copy in `spans` counts."""

    def __init__(self, spans: pa.Table) -> None:
        rows = zip(*(reversed(spans[name].to_pylist()) for name in SPAN_COLUMNS), strict=True)
        self._spans = {(trace_id, span_id): rest for trace_id, span_id, *rest in rows}
        self._claims = cache(Claims.decode)

    def climb(self, waiting: pa.Table) -> pa.Table:
        """Add what the rows' ancestors say. `only_in_trial` stays set on a row that is in no trial."""
        names = ("trace_id", "only_in_trial", *_STATE, *FIELDS)
        rows = list(zip(*(waiting[name].to_pylist() for name in names), strict=True))
        # A span's results nearly always start from the same point.
        climbed = {row: self._climb(dict(zip(names, row, strict=True))) for row in set(rows)}
        for name, column in zip(names, zip(*map(climbed.__getitem__, rows), strict=True), strict=True):
            field = waiting.schema.field(name)
            waiting = waiting.set_column(
                waiting.column_names.index(name), field, pa.array(column, field.type)
            )
        return waiting

    def _climb(self, row: dict[str, object]) -> tuple[object, ...]:
        values = {name: row[name] for name in FIELDS if row[name] is not None}
        search = Search(values, **{field: row[name] for name, field in _STATE.items()})  # type: ignore[arg-type]
        while span := self._spans.get((row["trace_id"], search.awaited)):
            parent, role, claims = span
            if row["only_in_trial"] and role != TRIAL:
                search.awaited = None
                break
            row["only_in_trial"] = None
            search.visit(self._claims(claims), parent)
        return tuple(
            (row | values | {name: getattr(search, field) for name, field in _STATE.items()}).values()
        )
