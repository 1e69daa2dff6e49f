"""Adds cases to a set from the traces of real requests."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import orjson
from pydantic import ValidationError

from signaldb_core import semconv
from signaldb_core.errors import BadData, Invalid, Problem
from signaldb_core.models import eval_sets as models
from signaldb_core.models.query import Predicate
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import FAIL, rules_for, verdicts
from signaldb_core.scoring.tallies import as_production
from signaldb_core.text import clean, cut, fits
from signaldb_core.times import parse_window
from signaldb_core.traces.span_tree import SpanTree
from signaldb_core.traces.trajectory import agent_spans, message_text, tools_among
from signaldb_query.operations.context import Context, Permission
from signaldb_store.derived.reviewed import with_production_marks
from signaldb_store.eval_sets.reading import CaseOutline
from signaldb_store.read.trace_search import WantedSpans

MAX_TRACES, MAX_RESULTS, MAX_SPANS = 10_000, 50_000, 100_000
_TRACES_AT_ONCE = 100
_MODEL_CALLS = ("chat", "generate_content", "text_completion")


@dataclass(frozen=True, slots=True)
class _Request:
    """What an agent did in one trace. Its texts are on the first of the listed spans that has them."""

    trace_id: str
    input_spans: list[str]
    output_spans: list[str]
    tools: list[str]


def append_from_traces(context: Context, name: str, wanted: models.FromTraces) -> models.AddedFromTraces:
    """One case for each of the newest matching traces that the set has no case of yet."""
    context.require(Permission.WRITE_EVALS)
    context.require(Permission.READ_TRACES)
    if wanted.failing_evaluator:
        context.require(Permission.READ_RESULTS)
    store, warnings = context.store, list[str]()
    stored = store.eval_sets.get(context.dataset_key, name)
    context.catch_up()
    try:
        spans = _wanted_spans(context, wanted, stored.agent)
        matches = _matches(context, spans, wanted.failing_evaluator, warnings)
    except BadData as error:
        raise Invalid(str(error), details=error.details) from None
    fresh = _new_ids(list(matches), store.eval_sets.outlines(stored.current))
    sample = {trace_id: matches[trace_id] for trace_id in list(fresh)[: wanted.sample]}
    cases, size = [], 0
    for requests in _requests(context, spans, sample, warnings):
        cases += (made := _cases(context, wanted, requests, fresh))
        if (
            size := size + sum(len(case.input) + len(case.reference or "") for case in made)
        ) > models.MAX_SET_BYTES:
            break  # The store refuses these already, and says why.
    stored, added = store.eval_set_edits.append(context.dataset_key, name, cases, by=context.actor)
    if not matches:
        failing = (
            f", with a failing result of {wanted.failing_evaluator!r}" if wanted.failing_evaluator else ""
        )
        filtered = " that meets the filters" if spans.filters else ""
        agent = (
            repr(spans.agent) if wanted.agent or context.can(Permission.READ_SETS) else "that the set is for"
        )
        warnings.append(
            f"no trace in the range has a span of {spans.operation!r} by the agent {agent}{filtered}{failing}"
        )
    if empty := sum(not case.input for case in cases):
        warnings.append(
            f"{empty:,} of the new cases have no input, as their spans have no gen_ai.input.messages:"
            " turn on content capture in the agent's instrumentation"
        )
    return models.AddedFromTraces(
        matches=len(matches),
        already_present=len(matches) - len(fresh) + len(cases) - len(added),
        added=len(added),
        added_ids=added,
        version=stored.current.version,
        warnings=warnings,
    )


def _wanted_spans(context: Context, wanted: models.FromTraces, agent_of_set: str) -> WantedSpans:
    now_ns, filters = time.time_ns(), []
    for at, each in enumerate(wanted.filters):
        try:
            filters.append(Predicate.model_validate(each))
        except ValidationError as error:
            fault = error.errors()[0]
            where = clean(".".join(map(str, (f"filters[{at}]", *fault["loc"])))[:200])
            reason = clean(fault["msg"].removeprefix("Value error, "))
            raise Invalid(f"`{where}`: {reason}", details=[Problem(column=where, reason=reason)]) from None
    return WantedSpans(
        dataset_key=context.dataset_key,
        window=parse_window(wanted.range.start, wanted.range.end, now_ns),
        now_ns=now_ns,
        agent=wanted.agent or agent_of_set,
        operation=wanted.operation,
        filters=filters,
    )


def _matches(
    context: Context, spans: WantedSpans, evaluator: str | None, warnings: list[str]
) -> dict[str, set[str | None]]:
    """The matching traces, newest first, each with the spans that its failing results judge."""
    search, failing = context.store.trace_search, defaultdict[str, set[str | None]](set)
    if evaluator:
        results = search.judgements(spans, evaluator, MAX_RESULTS + 1)
        if results.num_rows > MAX_RESULTS:
            warnings.append(f"only the newest {MAX_RESULTS:,} results were looked at: narrow the range")
            results = results.slice(0, MAX_RESULTS)
        rules = rules_for([results], context.store.evaluators.settings(context.dataset_key))
        verdict = verdicts(results, rules)
        trace_ids = results["trace_id"].unique().to_pylist()
        marks = context.store.read_model.reviewed.traces(context.dataset_key, trace_ids)
        if marks.digest:
            rows = Rows(with_production_marks(as_production(results), [marks]), rules)
            results, verdict = rows.table, rows.verdict
        failed = results.filter(verdict == FAIL)
        for row in failed.select(["trace_id", "span_id"]).to_pylist():
            failing[row["trace_id"]].add(row["span_id"])
    trace_ids = search.newest(spans, failing if evaluator else None, MAX_TRACES + 1)
    if len(trace_ids) > MAX_TRACES:
        warnings.append(f"only the newest {MAX_TRACES:,} traces were looked at: narrow the range")
    return {trace_id: failing[trace_id] for trace_id in trace_ids[:MAX_TRACES]}


def _new_ids(trace_ids: Sequence[str], held: Sequence[CaseOutline]) -> dict[str, str]:
    """A case id for each trace that the set has no case of."""
    sourced, owners = {each.trace_id for each in held}, {each.case_id: each.trace_id for each in held}
    fresh = {}
    for trace_id in trace_ids:
        case_id = f"trace-{trace_id[:16]}"
        if owners.get(case_id) not in (None, trace_id):
            case_id = f"trace-{trace_id}"  # Ids that began as 64 bits all start with the same zeros.
        if trace_id not in sourced and case_id not in owners:
            fresh[trace_id], owners[case_id] = case_id, trace_id
    return fresh


def _requests(
    context: Context, spans: WantedSpans, sample: Mapping[str, set[str | None]], warnings: list[str]
) -> Iterator[list[_Request]]:
    trace_ids, read = list(sample), 0
    matching = context.store.trace_search.span_ids(spans, trace_ids) if trace_ids else set()
    for start in range(0, len(trace_ids), _TRACES_AT_ONCE):
        if read >= MAX_SPANS:
            warnings.append(f"stopped after {MAX_SPANS:,} spans: ask again for the other traces")
            return
        some = trace_ids[start : start + _TRACES_AT_ONCE]
        outlines = context.store.records.outlines(context.dataset_key, some)
        read += outlines.num_rows
        yield list(
            _requests_in(SpanTree(agent_spans(outlines)), matching, {each: sample[each] for each in some})
        )


def _requests_in(
    tree: SpanTree, matching: set[tuple[str, str]], failing: Mapping[str, set[str | None]]
) -> Iterator[_Request]:
    """In the order of `failing`, less any trace that expired meanwhile."""
    spans = tree.spans.select(["trace_id", "span_id", "operation", "tool_name", "name"]).to_pylist()
    wanted = np.array([(span["trace_id"], span["span_id"]) in matching for span in spans], np.bool_)
    traces = defaultdict(list)
    for span, owner in zip(spans, tree.nearest(tree.highest(wanted)).tolist(), strict=True):
        traces[span["trace_id"]].append(span | {"owner": owner})
    for trace_id, judged in failing.items():
        trace = traces[trace_id]
        if not (owned := [span for span in trace if span["owner"] >= 0]):
            continue
        # A trace can hold several requests: take the first that failed, else the first.
        at = min(span["owner"] for span in [span for span in owned if span["span_id"] in judged] or owned)
        # Alone in its trace, it also owns the spans whose parents were never sent.
        if any(span["operation"] == spans[at]["operation"] and span["owner"] != at for span in trace):
            trace = [span for span in trace if span["owner"] == at]
        own, calls = spans[at]["span_id"], [s["span_id"] for s in trace if s["operation"] in _MODEL_CALLS]
        yield _Request(trace_id, [own, *calls[:1]], [own, *calls[-1:]], tools_among(trace))


def _cases(
    context: Context, wanted: models.FromTraces, requests: Sequence[_Request], case_ids: Mapping[str, str]
) -> list[models.EvalCase]:
    needed = {(each.trace_id, span) for each in requests for span in (*each.input_spans, *each.output_spans)}
    stored = context.store.trace_search.attributes(context.dataset_key, needed)

    def text(request: _Request, span_ids: Sequence[str], key: str, role: str | None) -> str | None:
        values = (orjson.loads(stored.get((request.trace_id, each)) or "{}").get(key) for each in span_ids)
        return next((cut(clean(said)) for value in values if (said := message_text(value, role))), None)

    return [
        models.EvalCase(
            id=case_ids[each.trace_id],
            input=text(each, each.input_spans, semconv.INPUT_MESSAGES, "user") or "",
            expected_tools=[tool for tool in each.tools if tool.strip() and fits(tool)][: models.MAX_TOOLS]
            if wanted.expected_tools
            else [],
            reference=text(each, each.output_spans, semconv.OUTPUT_MESSAGES, None)
            if wanted.reference_from_answer
            else None,
            tags=wanted.tags,
            source=models.CaseSource(kind="trace", trace_id=each.trace_id),
        )
        for each in requests
    ]
