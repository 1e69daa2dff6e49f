"""Query IR documents. What needs a field's type is checked when a document is compiled."""

import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictFloat, StrictInt, ValidationError, field_validator, model_validator

from signaldb_core.errors import BadData, Problem
from signaldb_core.models.base import Request, Text
from signaldb_core.text import clean

MAX_STAGES = 32
MAX_NESTING = 16
MAX_CONDITIONS = 256
MAX_FIELDS = 64
MAX_SORT_KEYS = 16
MAX_LISTED_VALUES = 10_000

Scalar = str | bool | int | float
Operator = Literal["eq", "ne", "gt", "gte", "lt", "lte", "in", "between", "contains", "regex", "exists"]
Function = Literal[
    "count", "sum", "avg", "min", "max", "quantile", "first", "last", "stddev", "stdvar", "count_distinct"
]
Name = Annotated[Text, Field(min_length=1, max_length=1024)]
Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]

_SINCE_VERSION = {"first": 5, "last": 5, "stddev": 5, "stdvar": 5, "divisor": 5, "count_distinct": 9}


def fault(position: str, reason: str) -> BadData:
    """The refusal of one part of a document, such as `pipeline[0].where.op`."""
    return BadData(f"`{position}`: {reason}", details=[Problem(column=position, reason=reason)])


def choices(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


class _Part(Request):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if isinstance(given, dict):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in given:
                if key not in keys and key not in cls.model_fields:
                    known = choices(map(repr, keys) if "or" in keys else keys)
                    raise ValueError(f"{str(key)[:60]!r} is not supported here: use {known}")
        return given


class Predicate(_Part):
    """`{field, op, value}`, or one of `and`, `or` and `not`."""

    field: Name | None = None
    op: Operator | None = None
    value: Any = Field(None, description="A string, number or boolean; a list for `in` and `between`.")
    all_of: list["Predicate"] | None = Field(None, alias="and", max_length=MAX_CONDITIONS)
    any_of: list["Predicate"] | None = Field(None, alias="or", max_length=MAX_CONDITIONS)
    negated: "Predicate | None" = Field(None, alias="not")

    @field_validator("value")
    @classmethod
    def _storable(cls, value: object) -> object:
        if not isinstance(value, list):
            return None if value is None else _scalar(value)
        if len(value) > MAX_LISTED_VALUES:
            raise ValueError(f"a list holds at most {MAX_LISTED_VALUES:,} values")
        return [_scalar(each) for each in value]

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        compares = (self.field, self.op, self.value) != (None, None, None)
        if compares + sum(part is not None for part in (self.all_of, self.any_of, self.negated)) != 1:
            raise ValueError("write one of {field, op, value}, {and: [...]}, {or: [...]} or {not: {...}}")
        if compares:
            self._check_comparison()
        elif self._depth() > MAX_NESTING:
            raise ValueError(f"conditions are nested more than {MAX_NESTING} deep")
        return self

    def _check_comparison(self) -> None:
        listed = isinstance(self.value, list)
        if self.field is None or self.op is None:
            raise ValueError("a comparison needs both `field` and `op`")
        if self.op == "exists":
            if self.value is not None:
                raise ValueError("exists takes no value: put it inside `not` to find what is missing")
        elif self.value is None:
            raise ValueError(f"{self.op} needs a value: use exists to test for a missing field")
        elif self.op == "between" and not (listed and len(self.value) == 2):
            raise ValueError("between takes a list of two values, the lowest and the highest")
        elif listed != (self.op in ("in", "between")):
            raise ValueError(f"{self.op} takes {'one value, not a list' if listed else 'a list of values'}")
        elif self.op in ("contains", "regex") and not isinstance(self.value, str):
            raise ValueError(f"{self.op} takes a string")

    def _children(self) -> list["Predicate"]:
        return [self.negated] if self.negated else self.all_of or self.any_of or []

    def _depth(self) -> int:
        return 1 + max((child._depth() for child in self._children()), default=0)

    def walk(self) -> Iterator["Predicate"]:
        yield self
        for child in self._children():
            yield from child.walk()


def _scalar(value: object) -> Scalar:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, int) and value.bit_length() < 1024:
        return value if value.bit_length() < 64 else float(value)
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise ValueError("a value is a string, a finite number or a boolean")


def check_size(predicates: Iterable[Predicate], position: str) -> None:
    """Hold all the conditions of one request to the limits."""
    parts = [part for predicate in predicates for part in predicate.walk()]
    if len(parts) > MAX_CONDITIONS:
        raise fault(position, f"there are more than {MAX_CONDITIONS} conditions: `in` takes many values")
    if sum(len(part.value) for part in parts if part.op == "in") > MAX_LISTED_VALUES:
        raise fault(position, f"the lists hold more than {MAX_LISTED_VALUES:,} values in all")


class Aggregation(_Part):
    """One figure to work out for each group."""

    fn: Function
    name: Name = Field(alias="as")
    of: Name | None = None
    arg: Annotated[StrictFloat, Field(ge=0, le=1)] | None = Field(None, description="The quantile.")
    where: Predicate | None = None
    divisor: Annotated[StrictFloat, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _fits_function(self) -> Self:
        if self.of is None and self.fn != "count":
            raise ValueError(f"{self.fn} needs `of`, the field to read")
        if (self.arg is None) == (self.fn == "quantile"):
            raise ValueError("quantile needs `arg`, from 0 to 1, and no other function takes it")
        return self


class Aggregate(_Part):
    """Groups records by fields, and with `step` by time too."""

    by: list[Name] = Field([], max_length=MAX_FIELDS)
    aggs: list[Aggregation] = Field(max_length=MAX_FIELDS)
    step: Text | None = Field(None, description="The width of a series' buckets, such as `1h`.")

    @model_validator(mode="after")
    def _has_output(self) -> Self:
        names = [*self.by, *(each.name for each in self.aggs)]
        if self.step is not None and len(self.aggs) != 1:
            raise ValueError("with `step`, `aggs` holds exactly one aggregate")
        if not names:
            raise ValueError("give `by`, `aggs` or both something to work out")
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0][:60]!r} is in `by` and `as` more than once")
        return self


class OrderKey(_Part):
    """A field to sort by."""

    of: Name
    dir: Literal["asc", "desc"] = "asc"


class Rank(_Part):
    """The `n` rows with the highest or lowest value of a field."""

    n: Count
    of: Name


class Stage(_Part):
    """Has exactly one key."""

    where: Predicate | None = None
    aggregate: Aggregate | None = None
    order: list[OrderKey] | None = Field(None, max_length=MAX_FIELDS)
    limit: Count | None = None
    topk: Rank | None = None
    bottomk: Rank | None = None

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError(f"a stage has exactly one key: {choices(type(self).model_fields)}")
        return self


class Range(_Part):
    """RFC 3339, epoch nanoseconds, `now` or like `now-7d`. Both ends are inclusive."""

    start: Text = Field(alias="from")
    end: Text = Field(alias="to")


class Query(_Part):
    """A Query IR document: a source, a time range, and the stages to apply in turn."""

    ir_version: Annotated[StrictInt, Field(ge=1, le=16)] = Field(alias="irVersion")
    source: Literal["logs", "traces"] = Field(alias="from")
    range: Range
    result: Literal["rows", "table", "series"]
    fields: list[Name] | None = Field(None, max_length=MAX_FIELDS)
    pipeline: list[Stage] = Field([], max_length=MAX_STAGES)

    @property
    def aggregate(self) -> Aggregate | None:
        return next((stage.aggregate for stage in self.pipeline if stage.aggregate), None)


def read_query(document: object) -> Query:
    """Check a `Query`, or a document as parsed from JSON. Raises BadData with each fault's position."""
    try:
        query = Query.model_validate(document)
    except ValidationError as error:
        problems = [_problem(each["loc"], each["type"], each["msg"]) for each in error.errors()[:20]]
        raise BadData(f"`{problems[0].column}`: {problems[0].reason}", details=problems) from None
    _check_pipeline(query)
    return query


def _problem(location: tuple[int | str, ...], kind: str, message: str) -> Problem:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    plainer = {
        "recursion_loop": f"conditions are nested more than {MAX_NESTING} deep",
        "model_type": "must be an object",
        "missing": "is required",
    }
    reason = plainer.get(kind) or message.removeprefix("Value error, ").replace("Input should", "must")
    return Problem(column=path[1:201] or "document", reason=clean(reason))


def _check_pipeline(query: Query) -> None:
    aggregates = [(at, stage.aggregate) for at, stage in enumerate(query.pipeline) if stage.aggregate]
    if len(aggregates) > 1:
        raise fault(f"pipeline[{aggregates[1][0]}]", "a pipeline has at most one aggregate stage")
    predicates = [stage.where for stage in query.pipeline]
    fitting, why = "rows", "no aggregate"
    for at, aggregate in aggregates:
        fitting, why = ("table", "an aggregate without") if aggregate.step is None else ("series", "a")
        why += " `step`"
        for number, each in enumerate(aggregate.aggs):
            predicates.append(each.where)
            for feature in (each.fn, "divisor" if each.divisor else ""):
                if (since := _SINCE_VERSION.get(feature, 1)) > query.ir_version:
                    raise fault(
                        f"pipeline[{at}].aggregate.aggs[{number}]",
                        f"{feature} needs irVersion {since} or later, and this is {query.ir_version}",
                    )
    if query.result != fitting:
        raise fault("result", f"must be {fitting!r}, because the pipeline has {why}")
    if query.fields and fitting == "series":
        raise fault("fields", "a series has no columns to choose from: leave `fields` out")
    if (
        sum(len(each.order or ()) + bool(each.topk or each.bottomk) for each in query.pipeline)
        > MAX_SORT_KEYS
    ):
        raise fault("pipeline", f"order, topk and bottomk name more than {MAX_SORT_KEYS} keys in all")
    check_size(filter(None, predicates), "pipeline")
