"""What each field name means on each table, and the scan that reads those fields."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql import FromClause

from signaldb_core.access import DatasetKey
from signaldb_core.models.eval_sets import WITHHELD
from signaldb_core.models.query import MAX_FIELDS, Predicate, fault
from signaldb_store import tables
from signaldb_store.engines.sql import JsonMember, Sql, Unindexed, Unquoted, among, number
from signaldb_store.query_ir.relation import Select
from signaldb_store.query_ir.values import EXACT_FROM, Kind, Value, split, typed
from signaldb_store.tables import origins, runs, spans, within
from signaldb_store.write.rows import hashes_of

_STATUSES = ("unset", "ok", "error")
_SPAN_KINDS = ("unspecified", "internal", "server", "client", "producer", "consumer")
_NOTHING = sa.literal_column("''", sa.Text)
_OF_ORIGIN: dict[str, tuple[Kind, str]] = {
    "service.name": ("string", "service_name"),
    "scope.name": ("string", "scope_name"),
    "scope.version": ("string", "scope_version"),
    "scope.schema_url": ("string", "scope_schema_url"),
    "resource.schema_url": ("string", "resource_schema_url"),
    "scope.attributes": ("map", "scope_attributes"),
    "resource.attributes": ("map", "resource_attributes"),
}
# The fields of a record's own that can be withheld whole.
_TEXTS: dict[str, tuple[Kind, str]] = {
    "body": ("string", "body"),
    "status_message": ("string", "status_message"),
    "span_events": ("events", "events"),
    "span.attributes": ("map", "attributes"),
}


@dataclass(frozen=True, slots=True)
class ResultLayout:
    """How ingest turned a log record into a result: its event name, and each moved attribute's column."""

    event_name: str
    columns: Mapping[str, str]


def _named(code: Sql, names: tuple[str, ...]) -> Value:
    spelt: list[Sql] = [sa.literal_column(f"'{name}'") for name in names]
    name = sa.case(*((number(at), each) for at, each in enumerate(spelt)), value=code, else_=spelt[0])
    return Value("string", (sa.cast(name, tables.TEXT),), names)


_SPAN_FIELDS = {
    "trace_id": typed("string", spans.c.trace_id),
    "span_id": typed("string", spans.c.span_id),
    "parent_span_id": typed("string", spans.c.parent_span_id),
    "name": typed("string", spans.c.name),
    "span.name": typed("string", spans.c.name),
    "start_time_unix_nano": typed("timestamp_ns", spans.c.start_ns),
    "end_time_unix_nano": typed("timestamp_ns", spans.c.end_ns),
    "duration": typed(
        "duration", sa.func.greatest(spans.c.end_ns - spans.c.start_ns, number(0), type_=sa.BigInteger)
    ),
    "span_kind": _named(spans.c.kind, _SPAN_KINDS),
    "status.code": _named(spans.c.status_code, _STATUSES),
    "status_message": typed("string", spans.c.status_message),
    "is_root": typed("bool", sa.case((spans.c.parent_span_id.is_(None), number(1)), else_=number(0))),
    "span_events": typed("events", spans.c.events),
    "span.attributes": typed("map", spans.c.attributes),
}


def _log_fields(table: sa.Table, event_name: Sql) -> dict[str, Value]:
    column = table.c
    return {
        "timestamp": typed("timestamp_ns", column.time_ns),
        "observed_timestamp": typed("timestamp_ns", sa.func.coalesce(column.observed_ns, column.time_ns)),
        "event_name": typed("string", event_name),
        "body": typed("string", column.body),
        "severity_text": typed("string", column.severity_text),
        "severity_number": typed("int64", column.severity_number),
        "trace_flags": typed("int64", sa.func.coalesce(column.trace_flags, number(0))),
        "trace_id": typed("string", sa.func.coalesce(column.trace_id, _NOTHING)),
        "span_id": typed("string", sa.func.coalesce(column.span_id, _NOTHING)),
    }


class QuerySource:
    """One table's records in a dataset and a time range. It joins only what its fields need."""

    def __init__(
        self,
        table: sa.Table,
        dataset_key: DatasetKey,
        window: tuple[int, int],
        layout: ResultLayout | None = None,
    ) -> None:
        self.table, self._dataset_key, self._window = table, dataset_key, window
        self.time = table.c.start_ns if table is spans else table.c.time_ns
        self._conditions = [within(table, dataset_key)]
        self._has_key = False
        self._prefix = "span" if table is spans else "log"
        self._moved = layout.columns if layout else {}
        self._of_origin: list[Sql] = []
        self._needs_runs = False
        self._asked: set[str] = set()
        # A condition that has been applied in a quicker form.
        self.settled: Predicate | None = None
        self._withheld: Sql | None = None
        self.has_withheld = False  # Whether a field that was asked for is one of those.
        if layout is None:
            self._fields = dict(_SPAN_FIELDS)
            self._conditions.append(_first_copy(dataset_key))
        else:
            named = table.c.event_name if table is tables.logs else sa.literal(layout.event_name, sa.Text)
            self._fields = _log_fields(table, named)
        self._own = frozenset(self._fields)

    def known_names(self) -> list[str]:
        return [*self._fields, *_OF_ORIGIN, *self._moved]

    def field(self, name: str, at: str) -> Value:
        self._asked.add(name)
        if len(self._asked) > 2 * MAX_FIELDS:
            raise fault(at, f"a query names at most {2 * MAX_FIELDS} different fields")
        if name in _TEXTS and name in self._own:
            kind, column = _TEXTS[name]
            return typed(kind, self._text(self.table.c[column]))
        if name not in self._fields:
            self._fields[name] = self._find(name)
        return self._fields[name]

    def scalar(self, name: str, at: str) -> Value:
        return only_scalar(self.field(name, at), name, at)

    def withhold(self, records: Sql) -> None:
        """Read these without the texts that could quote a reference. Call it before asking for a field."""
        self._withheld = records

    def _text(self, sql: Sql, instead: Sql | None = None) -> Sql:
        if self._withheld is None:
            return sql
        self.has_withheld = True
        instead = sa.null() if instead is None else instead
        return sa.type_coerce(sa.case((self._withheld, instead), else_=sql), sql.type)

    def narrow(self, condition: Sql) -> None:
        self._conditions.append(condition)

    def narrow_by_key(self, condition: Sql) -> None:
        """To some runs or traces, whose index is to be searched instead of the time range's."""
        self._has_key = True
        self.narrow(condition)

    def narrow_by_trace(self, predicates: Sequence[Predicate]) -> None:
        for wanted, _ in required_values(predicates, {"trace_id"}):
            if all(re.fullmatch("[0-9a-f]{32}", each) for each in wanted):
                self.narrow_to_traces(wanted)

    def narrow_to_traces(self, trace_ids: Collection[str]) -> None:
        """Postgres indexes the hash of a trace id, not the id."""
        self.narrow_by_key(among(self.table.c.trace_hash, hashes_of(trace_ids)))

    def select(self, *columns: Any) -> Select:
        """Call it once every field has been asked for."""
        table = self.table
        joined: FromClause = table
        if self._of_origin:
            # Attributes are looked up once for each origin, not once for each of its records.
            found = sa.select(origins.c.tenant, origins.c.origin, *self._of_origin)
            origin = found.where(within(origins, self._dataset_key)).subquery("its_origin")
            joined = joined.outerjoin(
                origin, (origin.c.tenant == table.c.tenant) & (origin.c.origin == table.c.origin)
            )
        if self._needs_runs:
            its_run = (runs.c.tenant == table.c.tenant) & (runs.c.run == table.c.run)
            joined = joined.outerjoin(runs, within(runs, self._dataset_key) & its_run)
        # To Postgres a new tenant has one row, so either index seems as good. Other logs have only time's.
        time = Unindexed(self.time) if self._has_key and table is not tables.logs else self.time
        return sa.select(*columns).select_from(joined).where(time.between(*self._window), *self._conditions)

    def _find(self, name: str) -> Value:
        if name in _OF_ORIGIN:
            kind, column = _OF_ORIGIN[name]
            return typed(kind, self._from_origin(origins.c[column]))
        if name == f"{self._prefix}.attributes":
            return Value(
                "map", (self._text(self.table.c.attributes), *map(self._moved_part, self._moved.values()))
            )
        level, dot, key = name.partition(".")
        if dot and level in ("scope", "resource"):
            return typed("json", self._from_origin(_member(origins.c[f"{level}_attributes"], key)))
        pinned = bool(dot) and level == self._prefix
        key = key if pinned else name
        if key in self._moved and self.table is not tables.logs:
            return typed(_kind_of(self._moved[key]), self._moved_part(self._moved[key]))
        json = self._text(_member(self.table.c.attributes, key))
        if not pinned:
            above = (_member(origins.c[f"{each}_attributes"], key) for each in ("scope", "resource"))
            json = sa.func.coalesce(json, self._from_origin(sa.func.coalesce(*above)))
        return _as_kind(json, _kind_of(self._moved[key])) if key in self._moved else typed("json", json)

    def _moved_part(self, name: str) -> Sql:
        column = _result_column(name)
        if self.table is tables.logs:
            return sa.cast(sa.null(), column.type)
        if name == "explanation":
            return self._text(self.table.c.explanation)
        if name == "error":
            error = self.table.c.error
            return self._text(error, sa.case((error.is_not(None), sa.literal(WITHHELD, error.type))))
        if self.table is tables.waiting_results:
            return self.table.c[name]
        self._needs_runs |= column.table is runs
        return column

    def _from_origin(self, sql: Sql) -> Sql:
        label = f"o{len(self._of_origin)}"
        self._of_origin.append(sql.label(label))
        return sa.literal_column(f"its_origin.{label}", sa.Text)


def only_scalar(value: Value, name: str, at: str) -> Value:
    if value.kind in ("map", "events"):
        raise fault(at, f"{name!r} can only be listed in `fields`: name a single attribute here")
    return value


def required_values(
    predicates: Iterable[Predicate], names: set[str]
) -> Iterator[tuple[list[str], Predicate]]:
    """Lists of strings, each with its condition: a record only matches if the field is in all of them."""
    for predicate in predicates:
        yield from required_values(predicate.all_of or (), names)
        if predicate.field in names and predicate.op in ("eq", "in"):
            wanted = predicate.value if predicate.op == "in" else [predicate.value]
            if all(isinstance(each, str) for each in wanted):
                yield wanted, predicate


def _first_copy(dataset_key: DatasetKey) -> Sql:
    """A span sent twice counts once, as its first copy, whether or not the other copy matches."""
    other = spans.alias("other_copy")
    same = (other.c[name] == spans.c[name] for name in ("tenant", "trace_hash", "trace_id", "span_id"))
    earlier = (other.c.batch < spans.c.batch) | (
        (other.c.batch == spans.c.batch) & (other.c.position < spans.c.position)
    )
    copies = sa.select(other.c.batch).where(within(other, dataset_key), *same, earlier).correlate(spans)
    # The offset keeps this a search of the index. As a join by hash it would read every tenant's spans.
    return ~copies.suffix_with("OFFSET 0", dialect="postgresql").exists()


def _member(attributes: Sql, key: str) -> Sql:
    """Null for an attribute that is absent or has no value."""
    bound = sa.literal(key, sa.Text)
    json = sa.func.nullif(JsonMember(attributes, bound), sa.literal_column("'null'"), type_=sa.Text)
    if not re.fullmatch(r"[\w.-]+", key, re.ASCII):
        return json
    # JSON never escapes such a key, and searching for it costs far less than parsing.
    return sa.case((sa.func.strpos(attributes, bound) > number(0), json))


def _result_column(name: str) -> sa.Column[Any]:
    return runs.c.run_id if name == "run_id" else tables.results.c[name]


def _kind_of(column: str) -> Kind:
    held = _result_column(column).type
    return "int64" if isinstance(held, sa.Integer) else "float64" if isinstance(held, sa.Float) else "string"


def _as_kind(json: Sql, kind: Kind) -> Value:
    """Another log's attribute, read as the type that it has on a result."""
    if kind == "string":
        return typed(kind, Unquoted(json))
    amount = split(json).number
    if kind == "float64":
        return typed(kind, amount)
    whole = (amount == sa.func.floor(amount)) & (sa.func.abs(amount) < number(EXACT_FROM))
    return typed(kind, sa.case((whole, sa.cast(amount, sa.BigInteger))))
