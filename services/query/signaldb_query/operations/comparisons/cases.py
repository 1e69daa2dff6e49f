"""The cases of a run or a comparison, and one case in full."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core.errors import BadData, NotFound
from signaldb_core.harness_facts import strands_text
from signaldb_core.models.cases import Case, CaseFilter, CaseInRun, CaseList, CaseRow, Span
from signaldb_core.models.eval_sets import EvalCase
from signaldb_core.models.gate import Gate
from signaldb_core.records.columns import NO_ROWS, REVIEW
from signaldb_core.records.names import composed, folded
from signaldb_core.scoring.cells import Rows
from signaldb_core.scoring.reviews import has_reviews
from signaldb_core.traces.conversation import conversation, first_difference
from signaldb_core.traces.trajectory import agent_spans, case_spans, diff_tools, message_text, tool_calls
from signaldb_query.operations.comparisons import gates, traces, trials
from signaldb_query.operations.comparisons.comparisons import (
    FoundRuns,
    StoredLineup,
    StoredSide,
    explain,
    load_found,
    mark_tools,
    stability_of,
)
from signaldb_query.operations.comparisons.one_case import load_case
from signaldb_query.operations.comparisons.search import cases_mentioning
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.eval_sets import hiding
from signaldb_query.operations.reviews.described import reviewed_judgements
from signaldb_store.derived.trial_texts import INPUT, OUTPUT, TrialText

_BYTES_PER_ID = 64  # What a string in a list takes beside its characters.


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseSearch:
    """Which cases a list is narrowed to."""

    only: CaseFilter = "all"
    evaluator: str | None = None
    category: str | None = None  # Or a tag.
    cause: str | None = None  # The id of one of the comparison's causes.
    reason: int = 0  # The place, from 1, of one of the gate's reasons.
    among: frozenset[str] | None = field(default=None, compare=False)  # Its cases: see `of_reason`.
    # Looked for in case ids, and in the candidate's explanations, labels, errors, inputs and answers.
    text: str | None = None


class _Wanted(NamedTuple):
    trial: int | None
    worse: Sequence[str]  # The evaluators by which the case regressed.
    best: bool = False


def of_reason(wanted: CaseSearch, gate: Gate) -> CaseSearch:
    """With the cases of its `reason`, which the gate must name whole; or without a reason that is gone."""
    if not 0 < wanted.reason <= len(gate.reasons):
        return replace(wanted, reason=0)
    return replace(wanted, among=frozenset(gate.reasons[wanted.reason - 1].cases))


def _case_ids(sides: StoredLineup, wanted: CaseSearch, category: str | None) -> list[str]:
    if sides.baseline is not None:
        case_ids = sides.pair.case_ids(wanted.only, wanted.evaluator, category)
        return sides.stability(sides.alpha).broken_first(case_ids) if sides.history else case_ids
    if wanted.only in ("all", "failing", "errors", "flaky"):
        return sides.candidate.scored.case_ids(wanted.only, wanted.evaluator, category)
    raise BadData(f"listing the {wanted.only} cases needs a baseline")


def find_cases(context: Context, sides: StoredLineup, wanted: CaseSearch) -> list[str]:
    case_ids = _case_ids(sides, wanted, None)
    if wanted.category is not None:
        chosen = {
            case_id for case_id, tags in sides.tags.items() if folded(wanted.category) in map(folded, tags)
        }
        chosen.update(_case_ids(sides, wanted, wanted.category))
        case_ids = [case_id for case_id in case_ids if case_id in chosen]
    if wanted.cause is not None:
        chosen = set((sides.changes.cases_of(wanted.cause) if sides.baseline else None) or ())
        case_ids = [case_id for case_id in case_ids if case_id in chosen]
    if wanted.among is not None:
        case_ids = [case_id for case_id in case_ids if case_id in wanted.among]
    if not wanted.text:
        return case_ids
    if wanted.text not in sides.searched:
        sides.searched[wanted.text] = cases_mentioning(context, sides.candidate, wanted.text)
    mentioned = sides.searched[wanted.text]
    text = composed(wanted.text.casefold())
    return [case_id for case_id in case_ids if case_id in mentioned or text in case_id.casefold()]


def list_cases(
    context: Context,
    sides: StoredLineup,
    wanted: CaseSearch,
    *,
    tools: bool = False,
    limit: int = 50,
    offset: int = 0,
) -> CaseList:
    if wanted.cause is not None and sides.baseline is None:
        raise BadData("listing the cases of a cause needs a baseline")
    if wanted.cause is not None and sides.changes.cases_of(wanted.cause) is None:
        raise NotFound(
            f"these runs have no cause {wanted.cause[:60]!r}: take an id from their comparison's causes"
        )
    case_ids = find_cases(context, sides, wanted)
    context.store.read_model.lists.put(
        (sides.version, sides.policy and sides.policy.revision, wanted), case_ids, _size(case_ids)
    )
    page = case_ids[offset : offset + limit]
    rows, changes = (
        [_row(sides, case_id) for case_id in page],
        sides.pair.changes(page) if sides.baseline else [],
    )
    for row, change in zip(rows, changes, strict=False):
        row.change, row.trace_id, row.task_error = change, change.candidate_trace_id, change.task_error
    if sides.history:
        sides.stability(sides.alpha).mark(changes)
    explain(context, sides, changes)
    if tools:
        mark_tools(context, sides, changes)
    return CaseList(
        run_id=sides.candidate.stored.run_id,
        baseline_run_id=sides.baseline.stored.run_id if sides.baseline else None,
        total_cases=len(case_ids),
        offset=offset,
        returned=len(rows),
        has_more=offset + len(rows) < len(case_ids),
        cases=rows,
    )


def _size(case_ids: list[str]) -> int:
    return sum(map(len, case_ids)) + _BYTES_PER_ID * len(case_ids)


def _row(sides: StoredLineup, case_id: str) -> CaseRow:
    row = sides.candidate.scored.case_row(case_id) or CaseRow(
        case_id=case_id, verdict=None, cells={}, trace_id=None
    )
    row.tags = sides.tags.get(case_id, [])
    if sides.baseline is not None:
        before = sides.baseline.scored.case_row(case_id)
        row.baseline_cells = before.cells if before else None
    return row


def list_holding(
    context: Context, found: FoundRuns, wanted: CaseSearch, case_id: str
) -> tuple[CaseSearch, list[str]]:
    """The wanted list if it holds the case, else that of all. One that was just shown is still known."""
    model, dataset_key = context.store.read_model, context.dataset_key
    stamps = [run.stamp for run in found.runs]
    stamps = model.with_spans(dataset_key, stamps) if found.baseline else stamps
    version = found.version(context, stamps, found.settings(model.settings(dataset_key).parsed))

    def make(search: CaseSearch) -> list[str]:
        sides = load_found(context, found, with_spans=bool(search.reason))
        if search.reason:
            search = of_reason(
                search, gates.decide(context, sides, limit=0, explained=False, every_case=True)
            )
        return find_cases(context, sides, search)

    for search in (wanted, CaseSearch()):
        case_ids = model.lists.get(
            (version, found.policy and found.policy.revision, search), partial(make, search), _size
        )
        if case_id in case_ids:
            return search, case_ids
    return CaseSearch(), [case_id]  # The runs have changed during this request.


def get_case(
    context: Context,
    found: FoundRuns,
    case_id: str,
    trial: int | None = None,
    baseline_trial: int | None = None,
) -> Case:
    """By default each run's worst trial; but beside a regression, the baseline's best."""
    case_id = composed(case_id)
    sides = load_case(context, found, case_id)
    now, then = (
        side.replayed.stored_case(min(side.stored_ids([case_id]), default=case_id))
        if side and side.replayed
        else None
        for side in (sides.candidate, sides.baseline)
    )
    change = sides.pair.change(case_id) if sides.baseline else None
    worse = [each.name for each in change.evaluators if each.change == "worse"] if change else []
    candidate, called = _case_in_run(context, sides.candidate, case_id, now, _Wanted(trial, worse))
    baseline, called_before = None, None
    if sides.baseline:
        wanted = _Wanted(baseline_trial, worse, best=bool(worse))
        baseline, called_before = _case_in_run(context, sides.baseline, case_id, then, wanted)
    if candidate is None and baseline is None:
        runs = " or ".join(repr(side.stored.run_id) for side in (sides.baseline, sides.candidate) if side)
        raise NotFound(f"there is no case {case_id[:256]!r} in the run {runs}")
    case = Case(
        case_id=case_id,
        stored_case=now or then,
        candidate=candidate,
        baseline=baseline,
        first_different_turn=first_difference(baseline.turns, candidate.turns)
        if baseline and candidate
        else None,
        warnings=sides.doubts,
    )
    may_read_spans = context.can(Permission.READ_TRACES)
    if not may_read_spans and any(side and side.trace_id for side in (candidate, baseline)):
        case.warnings.append("the trace is left out, as this API key lacks the scope traces:read")
    if any(found.hidden):
        case.warnings.append("the reference and the explanations are left out, as the eval set hides them")
    if change:
        explain(context, sides, [change])
        if found.earlier and change.outcome in ("regression", "improvement"):
            stability_of(context, found).mark([change])
        change.baseline_trace_id = baseline.trace_id if baseline else None
        change.candidate_trace_id = candidate.trace_id if candidate else None
        # A trace that never arrived must not read as one in which every tool was skipped.
        change.tools = None if called is None else diff_tools(called_before, called)
        case.change, case.tools = change, change.tools
    return case


def _case_in_run(
    context: Context, side: StoredSide, case_id: str, expected: EvalCase | None, wanted: _Wanted
) -> tuple[CaseInRun | None, list[str] | None]:
    """Also gives the tools that the trial called, if its spans can be read."""
    if (row := side.scored.case_row(case_id)) is None:
        return None, None
    records, rules = context.store.records, side.scored.rules
    stored = hiding.readable_results(
        context, side.stored, side.stored_ids([case_id]), limit=traces.MAX_RESULTS
    )
    if side.scored.rows.reviews:
        at = pc.index_in(stored["record_id"], side.results["record_id"].combine_chunks())
        stored = stored.append_column(REVIEW, side.results[REVIEW].take(at))
    results = traces.describe_results(stored, rules, [stored])
    trace_ids = {result.trace_id for result in results if result.trace_id}
    spans = records.outlines(context.dataset_key, trace_ids) if trace_ids else NO_ROWS
    tried = trials.trials_of(side, case_id, stored, spans, wanted.worse, best=wanted.best)
    trial = trials.choose(tried, wanted.trial)
    trace_id, its_results = trial.told.trace_id, stored.take(trial.rows)
    trace, marked, shown, called = None, None, [], None
    if spans.num_rows and trace_id and context.can(Permission.READ_TRACES):
        in_trace = [results[at] for at in trial.rows if results[at].trace_id == trace_id]
        judged = [result.span_id for result in in_trace]
        own = case_spans(spans.filter(pc.field("trace_id") == trace_id), judged, trial.shares_trace)
        trace = traces.build(context, trace_id, own, in_trace) if own.num_rows else None
        if trace:
            called = tool_calls(own)
            by_agent = set(agent_spans(own)["span_id"].to_pylist())
            shown = [span for span in trace.spans if span.span_id in by_agent]
        if trace and expected and expected.expected_tools:
            marked = diff_tools(expected.expected_tools, tool_calls(own))
    given = text_of(its_results, shown, INPUT) or _first(stored, INPUT.column)
    answer = text_of(its_results, shown[::-1], OUTPUT)
    described = CaseInRun(
        run_id=side.stored.run_id,
        version=side.stored.version,
        trial=trial.told.trial if tried[1:] else None,
        trials=[each.told for each in tried] if tried[1:] else [],
        input=given,
        output=answer,
        turns=conversation(shown, given, answer),
        category=row.category,
        task_error=_first(its_results, "task_error"),
        latency_ms=trial.latency_ms,
        tokens=trial.tokens,
        cells=row.cells,
        total_results=side.results.filter(pc.field("case_id") == case_id).num_rows,
        results=results,
        reviewed=reviewed_judgements(context, side.stored, Rows(stored, rules))
        if has_reviews(stored)
        else [],
        trace_id=trace_id,
        trace=trace,
        expected_tools=marked,
    )
    return described, called


def text_of(results: pa.Table, spans: Sequence[Span], text: TrialText) -> str | None:
    return (
        _first(results, text.column)
        or _stated(spans, text.stated)
        or _message(spans, text.messages, text.role)
    )


def _first(results: pa.Table, column: str) -> str | None:
    values = results[column].drop_null() if results.num_rows else []
    return values[0].as_py() if len(values) else None


def _stated(spans: Sequence[Span], attribute: str) -> str | None:
    return next((strands_text(s.attributes[attribute]) for s in spans if attribute in s.attributes), None)


def _message(spans: Sequence[Span], attribute: str, role: str | None) -> str | None:
    """The outermost agent span's text, else that of the first span with any."""
    for span in sorted(
        spans, key=lambda span: span.depth if span.operation == "invoke_agent" else len(spans)
    ):
        if attribute in span.attributes and (text := message_text(span.attributes[attribute], role)):
            return text
    return None
