"""Working through a queue: each person gets an item of their own, without the judge's word on it."""

from collections.abc import Sequence
from contextlib import suppress

import orjson

from signaldb_core import semconv
from signaldb_core.errors import BadData, Conflict, NotFound
from signaldb_core.judging.samples import Item
from signaldb_core.models.base import Verdict
from signaldb_core.models.cases import Span, Trace
from signaldb_core.models.judging import BlindAnswer, NextItem, ToolUse
from signaldb_core.models.reviews import NewReview
from signaldb_core.records.columns import NO_ROWS
from signaldb_core.times import to_datetime
from signaldb_core.traces.conversation import conversation
from signaldb_core.traces.trajectory import agent_spans
from signaldb_query.operations.comparisons import cases, comparisons, traces
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.judging.queues import named, progress
from signaldb_query.operations.reviews.reviews import QueueItem, add_reviews
from signaldb_store.derived.trial_texts import INPUT, OUTPUT
from signaldb_store.queues import StoredQueue, item_of
from signaldb_store.reviews import ReviewFilter, StoredReview

_MAX_TOOL_CALLS = 100


def next_item(context: Context, name: str, *, skip: int | None = None, again: bool = False) -> NextItem:
    """Holds the item for the caller. `skip` passes over one, and `again` brings back what they skipped."""
    queue = _queue(context, name)
    skipped = None if skip is None else _item(queue, skip)
    queue, authors, item = context.store.queues.take(
        context.dataset_key, name, context.actor.id, skip=skipped, again=again
    )
    own = queue.turns.skipped[context.actor.id]
    return NextItem(
        queue=progress(queue, authors),
        next=item and _blind(context, queue, item),
        skipped_by_you=sum(len(authors.get(each, ())) < queue.contents.reviewers for each in own),
    )


def answer_item(
    context: Context, name: str, position: int, verdict: Verdict, note: str | None, *, drawn_at: str | None
) -> None:
    """`drawn_at` is the `created_at` of the queue that the person saw, since a name can be used again."""
    queue = _queue(context, name)
    if drawn_at not in (None, to_datetime(queue.created_ns).isoformat()):
        raise Conflict("this queue was deleted and drawn again after you opened it: reload the page")
    review = NewReview(**named(queue, _item(queue, position)).model_dump(), verdict=verdict, note=note)
    add_reviews(context, [review], items=[QueueItem(name, position)])


def own_review(context: Context, name: str, position: int) -> StoredReview | None:
    """The caller's review of an item, with the judge's verdict. Without one, that stays hidden."""
    queue = _queue(context, name)
    item = _item(queue, position)
    found = context.store.reviews.matching(context.dataset_key, ReviewFilter(queue=name))
    own = (each for each in found if each.author == context.actor.id and each.name == queue.evaluator)
    return next(
        (each for each in own if item_of(each.run, each.case_id, each.trial, each.trace_id) == item), None
    )


def _queue(context: Context, name: str) -> StoredQueue:
    context.require(Permission.REVIEW)
    context.require(Permission.READ_RESULTS)
    queue = context.store.queues.get(context.dataset_key, name)
    if queue.run is None:
        context.require(Permission.READ_TRACES)
    return queue


def _item(queue: StoredQueue, position: int) -> Item:
    if not 1 <= position <= len(items := queue.contents.items):
        raise BadData(f"the queue's items are numbered from 1 to {len(items):,}")
    return items[position - 1]


def _blind(context: Context, queue: StoredQueue, item: Item) -> BlindAnswer:
    shown = BlindAnswer(position=queue.contents.items.index(item) + 1, item=named(queue, item))
    with suppress(NotFound):  # Retention may have taken a trace, which can then only be skipped.
        if shown.item.run is None:
            spans = _by_agent(context, traces.get_trace(context, item.subject))
            shown.input = cases.text_of(NO_ROWS, spans, INPUT)
            shown.output = cases.text_of(NO_ROWS, spans[::-1], OUTPUT)
            shown.turns = conversation(spans, shown.input, shown.output)
        else:
            case = cases.get_case(
                context, comparisons.find_runs(context, None, shown.item.run), item.subject, item.trial
            )
            assert case.candidate is not None
            tried, stored = case.candidate, case.stored_case
            shown.input, shown.output = tried.input or (stored.input_text if stored else None), tried.output
            shown.reference, shown.turns = stored.answer_text if stored else None, tried.turns
            spans = _by_agent(context, tried.trace) if tried.trace else []
        calls = sorted(
            (each for each in spans if each.operation == "execute_tool"), key=lambda each: each.start_ns
        )
        shown.tools = [_tool_use(each) for each in calls[:_MAX_TOOL_CALLS]]
    return shown


def _by_agent(context: Context, trace: Trace) -> Sequence[Span]:
    """A judge's own spans would give its verdict away."""
    outlines = context.store.records.outlines(context.dataset_key, [trace.trace_id])
    own = set(agent_spans(outlines)["span_id"].to_pylist()) if outlines.num_rows else ()
    return [span for span in trace.spans if span.span_id in own]


def _tool_use(span: Span) -> ToolUse:
    arguments, result = (
        value if value is None or isinstance(value, str) else orjson.dumps(value).decode()
        for value in map(span.attributes.get, (semconv.TOOL_CALL_ARGUMENTS, semconv.TOOL_CALL_RESULT))
    )
    return ToolUse(
        name=span.tool_name or span.name, arguments=arguments, result=result or span.status_message
    )
