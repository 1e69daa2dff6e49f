"""The ready-made `redact` processor.

It works on finished tables. So it runs after every statement and every dialect, verdicts are already
drawn, and exports keep the columnar path.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, TypeVar

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.records.attributes import SPAN_COLUMNS, to_json
from signaldb_core.records.batch import Batch
from signaldb_core.redaction.redactor import FIELD_MARK, Redactor
from signaldb_core.text import cut
from signaldb_ingest.otlp import attributes as known
from signaldb_ingest.otlp.records import Attributes, Log, Origin, SpanRecord
from signaldb_ingest.processors.ottl.runtime import Budget

_Record = TypeVar("_Record", bound=Log | SpanRecord | Origin)

# Any other text column is redacted, so that a new one is safe from the start.
_KEPT_COLUMNS = {"trace_id", "span_id", "parent_span_id", "service_name", "source", "verdict", "direction"}
_KEPT_COLUMNS |= {"awaited_span_id", "role", "claims"}  # How results find their identity.
_RESULT_IDENTITY = {*known.IDENTITY, "evaluator"}
_IDENTITY_KEYS = frozenset(
    key for key, column in (known.RESULT_COLUMNS | known.SERVICE).items() if column.name in _RESULT_IDENTITY
)
# Searched for secrets, but never removed whole: the pass rule reads them.
_VERDICT_COLUMNS = ("label", "error")


def redact_batch(batch: Batch, redactor: Redactor, budget: Budget) -> Batch:
    tables = {f.name: table for f in fields(batch) if isinstance(table := getattr(batch, f.name), pa.Table)}
    return replace(
        batch, **{name: _redact_table(table, name, redactor, budget) for name, table in tables.items()}
    )


def _redact_table(table: pa.Table, name: str, redactor: Redactor, budget: Budget) -> pa.Table:
    kept = _KEPT_COLUMNS if name == "spans" else _KEPT_COLUMNS | _RESULT_IDENTITY
    keys = SPAN_COLUMNS if name == "spans" else known.RESULT_COLUMNS
    named = {column.name for key, column in keys.items() if redactor.names(key)}.difference(_VERDICT_COLUMNS)
    for index, field in enumerate(table.schema):
        if field.type != pa.string() or field.name in kept:
            continue
        column = table.column(index)
        distinct = pc.unique(column).drop_null()
        old = distinct.to_pylist()
        if field.name in named:
            new = [FIELD_MARK] * len(old)
        elif redactor.suspects("\n".join(old)):
            new, redact = [], _redaction_of(field.name, redactor)
            for text in old:
                new.append(redact(text))
                if new[-1] is not text:
                    budget.check_time()
        else:
            continue
        if new != old:
            redacted = pa.array(new, pa.string()).take(pc.index_in(column, distinct))
            table = table.set_column(index, field, redacted)
    return table


def redact_attributes(attributes: Attributes, redactor: Redactor) -> Attributes:
    redacted: Attributes = redactor.value(attributes, keep=_IDENTITY_KEYS)
    return redacted


def redact_record(record: _Record, redactor: Redactor) -> _Record:
    """The same for a decoded record, origin, event or link, which is how a trial shows it."""
    changes: dict[str, Any] = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if field.name in ("events", "links"):
            changes[field.name] = [redact_record(item, redactor) for item in value]
        elif field.name.endswith("attributes") or field.name == "resource":
            changes[field.name] = redact_attributes(value, redactor)
        elif field.name == "body" or (isinstance(value, str) and field.name not in _KEPT_COLUMNS):
            changes[field.name] = redactor.value(value)
    return replace(record, **changes)


def _redaction_of(column: str, redactor: Redactor) -> Callable[[str], str]:
    if column.endswith("attributes"):
        return partial(_in_json, redact_attributes, redactor)
    if column in ("events", "links"):
        return partial(_in_json, _redact_items, redactor)
    # A mark can be longer than the secret that it replaces.
    return lambda text: cut(redactor.text(text))


def _in_json(redact: Callable[[Any, Redactor], Any], redactor: Redactor, text: str) -> str:
    return to_json(redact(orjson.loads(text), redactor)) if redactor.suspects(text) else text


def _redact_items(items: list[dict[str, Any]], redactor: Redactor) -> list[dict[str, Any]]:
    for item in items:
        item["attributes"] = redact_attributes(item["attributes"], redactor)
        if "name" in item:
            item["name"] = redactor.text(item["name"])
    return items
