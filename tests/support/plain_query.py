"""Query IR as docs/query-ir.md states it, in plain Python over records as they were sent.

A record is {"fields": built-in fields, "levels": [its own, its scope's and its resource's attributes]}.
"""

import json
import operator
import re
import statistics
from functools import cmp_to_key

_COMPARE = {"eq": operator.eq, "ne": operator.ne, "gt": operator.gt, "gte": operator.ge}
_COMPARE |= {"lt": operator.lt, "lte": operator.le}
_PINS = {"log": 0, "span": 0, "scope": 1, "resource": 2}


def of_record(record, name):
    if name in record["fields"]:
        return record["fields"][name]
    prefix, _, key = name.partition(".")
    levels, key = ([record["levels"][_PINS[prefix]]], key) if prefix in _PINS else (record["levels"], name)
    value = next((level[key] for level in levels if level.get(key) is not None), None)
    if isinstance(value, list | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return value


def ranked(value):
    """Booleans, then numbers, then text. It also keeps `true` apart from 1."""
    return (0 if isinstance(value, bool) else 2 if isinstance(value, str) else 1, value)


def holds(where, read):
    """True, False, or None for unknown."""
    if "not" in where:
        inner = holds(where["not"], read)
        return None if inner is None else not inner
    for key, decisive in (("and", False), ("or", True)):
        if key in where:
            parts = [holds(part, read) for part in where[key]]
            return decisive if decisive in parts else None if None in parts else not decisive
    value, op, given = read(where["field"]), where["op"], where.get("value")
    if op == "exists":
        return value is not None
    literals = given if isinstance(given, list) else [given]
    if value is None or any(ranked(value)[0] != ranked(each)[0] for each in literals):
        return None
    if op == "regex":
        return bool(re.search(given.replace("$", r"\Z"), value, re.ASCII))
    if op == "between":
        return given[0] <= value <= given[1]
    if op in ("in", "contains"):
        return value in given if op == "in" else given in value
    return _COMPARE[op](value, given)


def _figure(wanted, records):
    def read(record):
        counts = "where" not in wanted or holds(wanted["where"], lambda name: of_record(record, name))
        return None if not counts else of_record(record, wanted["of"]) if "of" in wanted else 1

    fn, values = wanted["fn"], [value for value in map(read, records) if value is not None]
    numbers = [value for value in values if ranked(value)[0] == 1]
    if fn in ("count", "count_distinct"):
        return len(values if fn == "count" else set(map(ranked, values)))
    if fn not in ("min", "max", "first", "last") or "divisor" in wanted:
        values = numbers
    if not values:
        return None
    if fn in ("min", "max"):
        return {"min": min, "max": max}[fn](numbers or [v for v in values if isinstance(v, str)] or values)
    if fn in ("first", "last"):
        return values[0 if fn == "first" else -1]
    if fn == "quantile":
        below, share = divmod(wanted["arg"] * (len(values) - 1), 1)
        low, *higher = sorted(values)[int(below) :]
        return low + (higher[0] - low) * share if share else low
    functions = {"sum": sum, "avg": statistics.fmean, "stddev": statistics.pstdev}
    return functions.get(fn, statistics.pvariance)(values)


def _sorted(rows, read, name, descending=False, nulls_first=True):
    def compare(left, right):
        left, right = read(left, name), read(right, name)
        if left is None or right is None:
            return ((right is None) - (left is None)) * (1 if nulls_first else -1)
        return ((ranked(left) > ranked(right)) - (ranked(left) < ranked(right))) * (-1 if descending else 1)

    return sorted(rows, key=cmp_to_key(compare))


def _aggregate(wanted, records):
    step, groups = wanted.get("step"), {} if wanted["by"] or "step" in wanted else {(): []}
    names = [*wanted["by"], *(["bucket"] if step else [])]
    for record in sorted(records, key=lambda each: each["arrival"]):
        keys = [of_record(record, name) for name in wanted["by"]]
        if step:
            time, width = record["arrival"][0], int(step.removesuffix("ns"))
            keys.append(time - time % width)
        groups.setdefault(tuple(map(ranked, keys)), []).append(record)
    rows = []
    for keys, members in groups.items():
        rows.append({name: key for name, (_, key) in zip(names, keys, strict=True)})
        for each in wanted["aggs"]:
            figure = _figure(each, members)
            divides = figure is not None and "divisor" in each
            rows[-1][each["as"]] = figure / each["divisor"] if divides else figure
    for name in reversed(names):
        rows = _sorted(rows, dict.get, name)
    return rows, [*wanted["by"], *(each["as"] for each in wanted["aggs"])]


def answer(document, records):
    """The rows, or for a series [labels, points] pairs. A record's `arrival` starts with its time."""
    start, end = (int(document["range"][side]) for side in ("from", "to"))
    rows = sorted((r for r in records if start <= r["arrival"][0] <= end), key=lambda r: r["arrival"])
    read, names = of_record, document.get("fields")
    for [(stage, value)] in map(dict.items, document["pipeline"]):
        if stage == "where":
            rows = [row for row in rows if holds(value, lambda name: read(row, name))]  # noqa: B023
        elif stage == "aggregate":
            (rows, made), read = _aggregate(value, rows), dict.get
            names = names or made
        elif stage == "order":
            for key in reversed(value):
                rows = _sorted(rows, read, key["of"], key["dir"] == "desc")
        elif stage == "limit":
            rows = rows[:value]
        else:
            rows = _sorted(rows, read, value["of"], stage == "topk", nulls_first=False)[: value["n"]]
    if document["result"] != "series":
        return [[read(row, name) for name in names] for row in rows]
    series = {}
    for row in rows:
        keys = tuple(ranked(row[name]) for name in names[:-1])
        labels = {
            re.sub(r"\W", "_", n, flags=re.ASCII): _label(row[n]) for n in names[:-1] if row[n] is not None
        }
        series.setdefault(keys, [labels, []])[1].append([row["bucket"], row[names[-1]]])
    return [[labels, sorted(points)] for labels, points in series.values()]


def _label(value):
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)
