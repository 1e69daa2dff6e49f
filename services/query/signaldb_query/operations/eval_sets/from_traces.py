"""Adds cases to a set from the traces of real requests."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pydantic import ValidationError

from signaldb_core.errors import BadData, Invalid, NotFound, Problem
from signaldb_core.models import eval_sets as models
from signaldb_core.models.query import Predicate
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.pass_rule import FAIL, rules_for, verdicts
from signaldb_core.scoring.tallies import as_production
from signaldb_core.text import clean, fits
from signaldb_core.times import MAX_NS, parse_window
from signaldb_core.traces.owners import TraceOwner
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.production.exchanges import Exchange, Judged, exchanges_of
from signaldb_store.derived.reviewed import with_production_marks
from signaldb_store.eval_sets.reading import CaseOutline
from signaldb_store.read.trace_search import WantedSpans

MAX_TRACES, MAX_RESULTS = 10_000, 50_000
_RESULTS_OF_TRACE = 100


def append_from_traces(context: Context, name: str, wanted: models.FromTraces) -> models.AddedFromTraces:
    """A case for each chosen trace, or each of the newest matching ones, that the set has none of yet."""
    context.require(Permission.WRITE_EVALS)
    context.require(Permission.READ_TRACES)
    if wanted.failing_evaluator:
        context.require(Permission.READ_RESULTS)
    store, warnings = context.store, list[str]()
    stored = store.eval_sets.get(context.dataset_key, name)
    context.catch_up()
    try:
        spans = _wanted_spans(context, wanted, stored.agent)
        if wanted.trace_ids:
            matches = _chosen(context, wanted.trace_ids, spans.agent, warnings)
        else:
            matches = _matches(context, spans, wanted.failing_evaluator, warnings)
    except BadData as error:
        raise Invalid(str(error), details=error.details) from None
    fresh = _new_ids(list(matches), store.eval_sets.outlines(stored.current))
    sample = {
        trace_id: matches[trace_id] for trace_id in list(fresh)[: len(wanted.trace_ids) or wanted.sample]
    }
    owners = store.trace_search.owners(context.dataset_key, sample) if sample else {}
    cases, size = [], 0
    for each in _exchanges(context, None if wanted.trace_ids else spans, sample, warnings):
        cases.append(_case(wanted, each, fresh[each.trace_id], _category(context, owners.get(each.trace_id))))
        if (size := size + len(cases[-1].model_dump_json())) > models.MAX_SET_BYTES:
            break  # The store refuses these already, and says why.
    stored, added = store.eval_set_edits.append(context.dataset_key, name, cases, by=context.actor)
    if not matches and not wanted.trace_ids:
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
        window=parse_window(wanted.range.start, wanted.range.end, now_ns) if wanted.range else (0, MAX_NS),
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


def _chosen(
    context: Context, trace_ids: Sequence[str], agent: str, warnings: list[str]
) -> dict[str, set[str | None]]:
    """Those that are stored, each with the spans that the agent's results judge."""
    owners = context.store.trace_search.owners(context.dataset_key, trace_ids)
    if not context.can(Permission.READ_RESULTS):
        owners = {trace_id: TraceOwner(owner.spans) for trace_id, owner in owners.items() if owner.spans}
    if unknown := [each for each in trace_ids if each not in owners]:
        if len(unknown) == len(trace_ids):
            raise NotFound(f"there is no trace {unknown[0]} in the dataset {context.principal.dataset_id}")
        warnings.append(f"{len(unknown):,} of the traces are not stored, such as {unknown[0]}")
    return {
        trace_id: {each["span_id"] for each in owners[trace_id].results if each["agent"] == agent}
        for trace_id in trace_ids
        if trace_id in owners
    }


def _exchanges(
    context: Context, spans: WantedSpans | None, sample: Judged, warnings: list[str]
) -> Iterator[Exchange]:
    """Where a chosen trace's spans lack a text, its results may carry it."""
    if spans:
        matching = context.store.trace_search.span_ids(spans, sample) if sample else set()
        yield from exchanges_of(context, sample, matching, warnings)
        return
    cut_short, left = list[str](), dict.fromkeys(sample)
    for each in exchanges_of(context, sample, None, cut_short):
        del left[each.trace_id]
        yield each if each.input else _from_results(context, each)
    warnings += cut_short
    yield from () if cut_short else (_from_results(context, Exchange(each, None, None, [])) for each in left)


def _from_results(context: Context, known: Exchange) -> Exchange:
    if not context.can(Permission.READ_RESULTS):
        return known
    results = context.store.records.of_trace(context.dataset_key, known.trace_id, _RESULTS_OF_TRACE)
    asked, answered = (
        next(iter(results[name].drop_null().to_pylist()), None) for name in ("input", "output")
    )
    return known._replace(input=asked, output=known.output or answered)


def _category(context: Context, owner: TraceOwner | None) -> str | None:
    category = owner and (owner if context.can(Permission.READ_RESULTS) else TraceOwner(owner.spans)).category
    return category if category and category.strip() and fits(category) else None


def _case(
    wanted: models.FromTraces, exchange: Exchange, case_id: str, category: str | None
) -> models.EvalCase:
    tools = [tool for tool in exchange.tools if tool.strip() and fits(tool)][: models.MAX_TOOLS]
    return models.EvalCase(
        id=case_id,
        input=exchange.input or "",
        expected_tools=tools if wanted.expected_tools else [],
        reference=exchange.output if wanted.reference_from_answer else None,
        expected=wanted.expected,
        category=category,
        tags=wanted.tags,
        source=models.CaseSource(kind="trace", trace_id=exchange.trace_id),
    )
