"""A trace as a tree, with each result on the span that it scores."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import BadData, NotFound
from signaldb_core.models.base import Verdict
from signaldb_core.models.cases import Result, Span, SpanEvent, Trace
from signaldb_core.records import arrays, record_ids
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import VERDICT_NAMES, Rule, rules_for, verdicts
from signaldb_core.scoring.reviews import has_reviews
from signaldb_core.scoring.tallies import as_production
from signaldb_core.times import to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_store.derived.reviewed import with_production_marks
from signaldb_store.derived.stamps import NO_MARKS

DEFAULT_SPANS = 1000
MAX_RESULTS = 10_000
_STATUSES = {1: "ok", 2: "error"}


def get_trace(context: Context, trace_id: str, *, limit: int = DEFAULT_SPANS, offset: int = 0) -> Trace:
    context.require(Permission.READ_TRACES)
    if not re.fullmatch("[0-9a-fA-F]{32}", trace_id):
        raise BadData("a trace id is 32 hex digits")
    context.catch_up()
    store, dataset_key, trace_id = context.store, context.dataset_key, trace_id.lower()
    outlines, results = store.records.outlines(dataset_key, [trace_id]), []
    if context.can(Permission.READ_RESULTS):
        stored = store.records.of_trace(dataset_key, trace_id, MAX_RESULTS)
        stored = hiding.without_words(stored) if hiding.is_hidden_trace(context, trace_id) else stored
        rules = rules_for([stored], store.evaluators.settings(dataset_key))
        results = describe_results(stored, rules, _with_reviews(context, trace_id, stored))
    if not outlines.num_rows and not results:
        raise NotFound(f"there is no trace {trace_id} in the dataset {context.principal.dataset_id}")
    return build(context, trace_id, outlines, results, limit=limit, offset=offset)


def describe_results(
    results: pa.Table, rules: Mapping[str, Rule], marked: Iterable[pa.Table]
) -> list[Result]:
    """`marked` are the same results with their reviews, a run at a time."""
    corrected = {key: verdict for own in marked for key, verdict in _corrections(own, rules).items()}
    return [
        Result.model_validate(
            row
            | {
                "id": record_ids.shown(row["record_id"]),
                "time": to_datetime(row["time_ns"]),
                "verdict": VERDICT_NAMES[verdict],
                "corrected_to": corrected.get(row["record_id"]),
            }
        )
        for row, verdict in zip(results.to_pylist(), verdicts(results, rules).tolist(), strict=True)
    ]


def _corrections(results: pa.Table, rules: Mapping[str, Rule]) -> dict[int, Verdict | None]:
    """By record id, the verdicts that reviews have changed."""
    if not has_reviews(results):
        return {}
    rows = Rows(results, rules)
    ids = arrays.ints(rows.table, "record_id", 0)[rows.corrected].tolist()
    return dict(
        zip(ids, (VERDICT_NAMES[each] for each in rows.verdict[rows.corrected].tolist()), strict=True)
    )


def _with_reviews(context: Context, trace_id: str, results: pa.Table) -> Iterator[pa.Table]:
    """A trace's results in production, and those of each run, with their marks."""
    store, dataset_key = context.store, context.dataset_key
    reviewed = store.read_model.reviewed
    for run_id in results["run_id"].unique().to_pylist() if reviewed.last_change(dataset_key) else ():
        if run_id is None:
            own = as_production(results.filter(pc.field("run_id").is_null()))
            yield with_production_marks(own, [reviewed.traces(dataset_key, [trace_id])])
        elif run := store.runs.get(dataset_key, run_id):
            [stamp] = reviewed.runs(dataset_key, [run.stamp])
            yield (stamp.reviews or NO_MARKS).applied_to(results.filter(pc.field("run_id") == run_id))


def build(
    context: Context,
    trace_id: str,
    outlines: pa.Table,
    results: Sequence[Result],
    *,
    limit: int = DEFAULT_SPANS,
    offset: int = 0,
) -> Trace:
    """Attributes are read only for the page of spans that is shown."""
    depths = _depth_first(outlines)
    page = list(depths)[offset : offset + limit]
    stored = {
        span["span_id"]: span
        for span in context.store.records.spans(context.dataset_key, trace_id, page).to_pylist()
    }
    by_span = defaultdict(list)
    for result in results:
        by_span[result.span_id].append(result)
    trace = Trace(
        trace_id=trace_id,
        total_spans=len(depths),
        offset=offset,
        has_more=offset + limit < len(depths),
        spans=[
            _span(stored[span_id], depths[span_id], by_span[span_id]) for span_id in page if span_id in stored
        ],
        results=[result for result in results if result.span_id not in depths],
    )
    if hiding.is_hidden_trace(context, trace_id):
        hiding.withhold_from_spans(trace.spans, outlines)
    return trace


def _depth_first(outlines: pa.Table) -> dict[str, int]:
    """Each span's depth, in the order of the tree. A span without a stored parent is a root."""
    ordered = outlines.sort_by([("start_ns", "ascending"), ("span_id", "ascending")])
    parents = dict(zip(ordered["span_id"].to_pylist(), ordered["parent_span_id"].to_pylist(), strict=True))
    children = defaultdict(list)
    for span_id, parent in parents.items():
        children[parent].append(span_id)
    depths: dict[str, int] = {}
    # Spans whose parents form a cycle come last, from the earliest of them.
    for root in sorted(parents, key=lambda span_id: parents[span_id] in parents):
        stack = [(root, 0)]
        while stack:
            span_id, depth = stack.pop()
            if span_id not in depths:
                depths[span_id] = depth
                stack += [(child, depth + 1) for child in reversed(children[span_id])]
    return depths


def _span(row: dict[str, Any], depth: int, results: list[Result]) -> Span:
    return Span.model_validate(
        row
        | {
            "name": row["name"] or "",
            "depth": depth,
            "duration_ms": max(row["end_ns"] - row["start_ns"], 0) / 1e6,
            "status": _STATUSES.get(row["status_code"], "unset"),
            "attributes": orjson.loads(row["attributes"] or "{}"),
            "events": [
                SpanEvent(
                    name=event["name"], time_ns=event["time_ns"], attributes=event.get("attributes") or {}
                )
                for event in orjson.loads(row["events"] or "[]")
            ],
            "results": results,
        }
    )
