"""Scored production traces, and the forms that make cases or a review queue of chosen ones."""

from starlette.responses import Response

from signaldb_core.errors import BadData
from signaldb_core.files.eval_sets import checked
from signaldb_core.models.cases import Result, Trace
from signaldb_core.models.eval_sets import EvalSetSpec, EvalSetSummary, FromTraces
from signaldb_core.models.judging import NewQueue
from signaldb_core.models.production import TraceFilter
from signaldb_core.present.production import counts_in_words
from signaldb_core.semconv import AGENT_NAME
from signaldb_query.operations.comparisons import traces as spans
from signaldb_query.operations.context import Permission
from signaldb_query.operations.eval_sets import sets
from signaldb_query.operations.judging import queues
from signaldb_query.operations.production import traces
from signaldb_web import timeline
from signaldb_web.page_request import PAGE_SIZE, PageRequest
from signaldb_web.views.case_form import field_value
from signaldb_web.views.eval_sets import add_from_traces

_MAX_CHOICES = 200
_TRUTHS = ("false", "true")


def show_list(page: PageRequest) -> Response:
    start, end = page.window("now-30d")
    whose = {name: page.text(name) for name in ("agent", "version", "category", "evaluator")}
    only = {name: page.choice(name, _TRUTHS) == "true" for name in ("failing", "errors", "crashed")}
    wanted = checked(TraceFilter, whose | only | {"from": start, "to": end})
    found, choices = traces.list_with_choices(
        page.context, wanted, limit=PAGE_SIZE, cursor=page.text("cursor")
    )
    # Those that fail come first in each trace, so the likeliest to be reviewed is offered first.
    ranked = sorted((at, each.name) for trace in found.traces for at, each in enumerate(trace.results))
    return page.render(
        "traces.html",
        found=found,
        wanted=wanted,
        choices={name: values[:_MAX_CHOICES] for name, values in choices._asdict().items()},
        counts=found.counts and counts_in_words(found.counts),
        sets=_sets(page),
        agent=wanted.agent or next((each.agent for each in found.traces if each.agent), None),
        evaluators=[wanted.evaluator]
        if wanted.evaluator
        else list(dict.fromkeys(name for _, name in ranked)),
    )


def show_trace(page: PageRequest) -> Response:
    trace = spans.get_trace(page.context, page.required("id"), offset=page.number("offset"))
    total_ms, results = timeline.length_ms([trace]), _results(trace)
    return page.render(
        "trace.html",
        trace=trace,
        rows=timeline.timeline(trace, None, total_ms),
        total_ms=total_ms,
        step=spans.DEFAULT_SPANS,
        judged=next((each for each in results if each.run_id and each.case_id), None),
        sets=_sets(page),
        agent=next(filter(None, (each.attributes.get(AGENT_NAME) for each in trace.spans)), None),
        evaluators=list(dict.fromkeys(each.name for each in results if each.name and not each.run_id)),
    )


def _results(trace: Trace) -> list[Result]:
    return [*(each for span in trace.spans for each in span.results), *trace.results]


def _sets(page: PageRequest) -> list[EvalSetSummary]:
    may = page.can(Permission.WRITE_EVALS) and page.can(Permission.READ_SETS)
    return sets.list_sets(page.context).items if may else []


def to_set(page: PageRequest) -> Response:
    page.context.require(Permission.WRITE_EVALS)
    copied = {name: bool(page.text(name)) for name in ("expected_tools", "reference_from_answer")}
    expected = field_value("expected", page.text("expected") or "", is_json=True)
    wanted = checked(FromTraces, {"trace_ids": _chosen(page), "expected": expected, **copied})
    if name := page.text("set"):
        return add_from_traces(page, name, wanted)
    page.context.require(Permission.READ_TRACES)
    spec = checked(EvalSetSpec, {name: page.required(name).strip() for name in ("name", "agent")})
    return add_from_traces(page, sets.create_set(page.context, spec).name, wanted, is_new=True)


def to_queue(page: PageRequest) -> Response:
    page.context.require(Permission.REVIEW)
    given = {name: page.required(name) for name in ("name", "evaluator")}
    made = queues.create_queue(page.context, checked(NewQueue, {"trace_ids": _chosen(page), **given}))
    return page.go("/evals/queue", name=made.name, skipped=len(_chosen(page)) - made.total)


def _chosen(page: PageRequest) -> list[str]:
    if not (trace_ids := (page.text("traces") or "").split()):
        raise BadData("tick at least one trace first")
    return list(dict.fromkeys(trace_ids))
