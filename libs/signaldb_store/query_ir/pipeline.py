"""Turns a document into one SELECT."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import sqlalchemy as sa

from signaldb_core.errors import BadData
from signaldb_core.models.query import Aggregate, Predicate, Query, Stage, choices, fault
from signaldb_core.times import MAX_NS, parse_duration
from signaldb_store.engines.sql import Sql, number
from signaldb_store.query_ir import aggregates
from signaldb_store.query_ir.predicates import condition
from signaldb_store.query_ir.relation import Relation, Select, SortKey, labelled, moved, parts_of
from signaldb_store.query_ir.sources import QuerySource, only_scalar
from signaldb_store.query_ir.values import Resolver, Value, typed

_DEFAULT_FIELDS = {
    "logs": (
        *("timestamp", "observed_timestamp", "body", "service.name", "severity_text", "severity_number"),
        *("trace_id", "span_id", "trace_flags", "scope.name", "scope.version", "scope.schema_url"),
        *("resource.schema_url", "log.attributes", "scope.attributes", "resource.attributes"),
    ),
    "traces": (
        *("trace_id", "span_id", "parent_span_id", "span.name", "service.name", "start_time_unix_nano"),
        *("duration", "status.code"),
    ),
}
_SPAN_ROW_NAMES = {"duration": "duration_nanos", "name": "span_name"}


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputColumn:
    """One column of the answer."""

    field: str
    name: str
    value: Value


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """`select` gives the outputs' parts in turn. For a series the last output is the bucket."""

    select: Select
    outputs: list[OutputColumn]
    step_ns: int | None


def leading_conditions(query: Query) -> list[Predicate]:
    """Those that each table's scan applies itself."""
    return [stage.where for stage in takewhile(lambda each: each.where, query.pipeline) if stage.where]


def plan(query: Query, sources: Sequence[QuerySource], now_ns: int, page: range) -> Plan:
    """`page` numbers the rows to give, of all that the document asks for."""
    leading = leading_conditions(query)
    for source in sources:
        for at, predicate in enumerate(leading):
            if predicate is not source.settled:
                source.narrow(condition(predicate, f"pipeline[{at}].where", source.scalar, now_ns))
        source.narrow_by_trace(leading)
    stages = [(f"pipeline[{at}]", stage) for at, stage in enumerate(query.pipeline)][len(leading) :]
    listed = query.fields or (() if query.aggregate else _DEFAULT_FIELDS[query.source])
    shown = [(name, f"fields[{at}]") for at, name in enumerate(listed)]
    relation = _scan(sources, [*_record_fields(stages), *(() if query.aggregate else shown)])
    step_ns = None
    for position, stage in stages:
        if stage.aggregate:
            step_ns = _step(stage.aggregate, f"{position}.aggregate.step")
            relation = _aggregate(
                relation.past_limit(), stage.aggregate, f"{position}.aggregate", step_ns, now_ns
            )
        else:
            relation = _apply(relation, stage, position, now_ns)
    fields = [_lookup(relation, name, at) for name, at in shown] or list(relation.values)
    renamed = _SPAN_ROW_NAMES if (query.source, query.result) == ("traces", "rows") else {}
    names = _column_names([renamed.get(field, field) for field in fields])
    outputs = [
        OutputColumn(field=field, name=name, value=relation.values[field])
        for field, name in zip(fields, names, strict=True)
    ]
    if step_ns:
        outputs.append(OutputColumn(field="", name="", value=relation.identity[-1]))
    relation = relation.first(page.stop)
    select = relation.select(
        sa.type_coerce(part, kind)
        for output in outputs
        for part, kind in zip(output.value.parts, output.value.types(), strict=True)
    )
    if page.start:
        select = select.offset(page.start).limit(max((relation.limit or 0) - page.start, 0))
    return Plan(select=select, outputs=outputs, step_ns=step_ns)


def _record_fields(stages: Sequence[tuple[str, Stage]]) -> Iterator[tuple[str, str]]:
    """Each field that the stages read from records, and where."""
    for at, stage in stages:
        named = [each.of for each in (*(stage.order or ()), stage.topk, stage.bottomk) if each]
        predicates = [stage.where]
        if stage.aggregate:
            named += [*stage.aggregate.by, *(each.of for each in stage.aggregate.aggs if each.of)]
            predicates += [each.where for each in stage.aggregate.aggs]
        named += [part.field for each in predicates if each for part in each.walk() if part.field]
        yield from ((name, at) for name in named)
        if stage.aggregate:
            return


def _scan(sources: Sequence[QuerySource], wanted: Sequence[tuple[str, str]]) -> Relation:
    names = dict(reversed(wanted))
    selects = []
    for turn, source in enumerate(sources):
        arrival = (source.table.c.batch, number(turn), source.table.c.position)
        values = [source.field(name, at) for name, at in names.items()]
        values += [typed("timestamp_ns", source.time), *(typed("int64", part) for part in arrival)]
        selects.append(source.select(*labelled(parts_of(values))))
    scan = (sa.union_all(*selects) if len(selects) > 1 else selects[0]).subquery("records")
    read = moved(values, scan.c)
    return Relation(
        rows=sa.select().select_from(scan),
        values=dict(zip(names, read, strict=False)),
        identity=read[len(names) :],
    )


def _lookup(relation: Relation, name: str, at: str) -> str:
    """After an aggregate, a column goes by its field's name or by its name in the answer."""
    if name in relation.values:
        return name
    known = dict(zip(_column_names(list(relation.values)), relation.values, strict=True))
    if name not in known:
        raise fault(at, f"the aggregate has no column {name[:60]!r}: use {choices(known)}")
    return known[name]


def _resolver(relation: Relation) -> Resolver:
    return lambda name, at: only_scalar(relation.values[_lookup(relation, name, at)], name, at)


def _apply(relation: Relation, stage: Stage, at: str, now_ns: int) -> Relation:
    if stage.limit is not None:
        return relation.first(stage.limit)
    relation = relation.past_limit()
    resolve = _resolver(relation)
    if stage.where:
        return relation.where(condition(stage.where, f"{at}.where", resolve, now_ns))
    if rank := stage.topk or stage.bottomk:
        value = resolve(rank.of, f"{at}.{'topk' if stage.topk else 'bottomk'}.of")
        return relation.sorted_by([SortKey(value, bool(stage.topk), nulls_first=False)]).first(rank.n)
    keys = enumerate(stage.order or ())
    return relation.sorted_by(
        [SortKey(resolve(key.of, f"{at}.order[{n}].of"), key.dir == "desc") for n, key in keys]
    )


def _step(aggregate: Aggregate, at: str) -> int | None:
    if aggregate.step is None:
        return None
    try:
        step_ns = parse_duration(aggregate.step)
    except BadData as error:
        raise fault(at, str(error)) from None
    if not 0 < step_ns <= MAX_NS:
        raise fault(at, "must be longer than zero and shorter than 292 years")
    return step_ns


def _aggregate(records: Relation, wanted: Aggregate, at: str, step_ns: int | None, now_ns: int) -> Relation:
    resolve, time = _resolver(records), parts_of(records.identity)
    keys = [resolve(name, f"{at}.by[{n}]").comparable() for n, name in enumerate(wanted.by)]
    if step_ns:
        keys.append(typed("timestamp_ns", time[0] - time[0] % sa.literal(step_ns, sa.BigInteger)))
    operands = []
    places: dict[str, Sql] = {}
    for n, each in enumerate(wanted.aggs):
        here = f"{at}.aggs[{n}]"
        value = resolve(each.of, f"{here}.of") if each.of else None
        met = condition(each.where, f"{here}.where", resolve, now_ns) if each.where else None
        operands.append(aggregates.operand(each, here, value, met))
        if each.fn in ("first", "last"):
            places[each.name] = aggregates.place_in_time(each, operands[-1], parts_of(keys), time)

    # An engine cannot see that two expressions with bound values are the same, so they become columns first.
    prepared = records.select([*parts_of([*keys, *operands]), *places.values()]).subquery("prepared")
    columns = iter(prepared.c)
    keys, operands = moved(keys, columns), moved(operands, columns)
    places = dict(zip(places, columns, strict=True))
    figures = [
        aggregates.aggregated(each, value, places.get(each.name))
        for each, value in zip(wanted.aggs, operands, strict=True)
    ]
    grouping = sa.select(*labelled(parts_of([*keys, *figures]))).group_by(*parts_of(keys))
    groups = grouping.subquery("grouped")
    columns = iter(groups.c)
    keys, figures = moved(keys, columns), moved(figures, columns)
    values = dict(zip(wanted.by, keys, strict=False))
    values |= {each.name: figure for each, figure in zip(wanted.aggs, figures, strict=True)}
    return Relation(rows=sa.select().select_from(groups), values=values, identity=keys)


def _column_names(fields: Sequence[str]) -> list[str]:
    """Where two fields give one name, the later gets a number."""
    names: list[str] = []
    for field in fields:
        plain = re.sub("[^A-Za-z0-9_]", "_", field)
        numbered = (plain if n == 1 else f"{plain}_{n}" for n in count(1))
        names.append(next(name for name in numbered if name not in names))
    return names
