"""What `evals score` reads: which traces have arrived, and the answers in those that are complete."""

import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from signaldb_core import semconv
from signaldb_core.cases.plain_data import is_deeper
from signaldb_core.errors import BadData, Conflict, Unavailable
from signaldb_core.limits import MAX_VALUE_BYTES
from signaldb_core.models.arrivals import MAX_ANSWERS, Arrivals, CalledTool, TraceAnswer, TraceAnswers
from signaldb_core.text import CUT_MARK, clean, cut
from signaldb_core.times import MAX_NS, SECOND, parse_window, to_datetime
from signaldb_core.traces.answers import AnswerSpans, answer_spans, lacks_a_parent
from signaldb_core.traces.owners import TraceOwner
from signaldb_core.traces.trajectory import message_text
from signaldb_query.operations.context import DECISION_WAIT_SECONDS, Context, Permission
from signaldb_query.operations.lanes import standing_aside
from signaldb_store.read.arriving import ArrivalPosition, Arriving
from signaldb_store.read.trace_spans import TraceSpans
from signaldb_store.write.waiting import QUIET_NS

_CURSOR = re.compile(r"([0-9a-f-]+\.[0-9]+)" + r"\.([0-9]{1,19})" * 4)
_POLL_SECONDS = 0.02
# Of tools' arguments. An answer that no client could parse would stop its follower for good.
_MAX_DEPTH = 100

_SpanKey = tuple[str, str]


def arrivals(
    context: Context, *, cursor: str | None = None, start: str = "now-1h", end: str | None = None
) -> Arrivals:
    """Without a cursor, begins with the stored traces that started in the range.

    Without an `end`, it goes on to all that are stored later, whenever they started.
    """
    context.require(Permission.READ_TRACES)
    arriving = Arriving(context.store.database, context.dataset_key)
    place = f"{context.store.uuid}.{context.dataset_key.dataset}"
    if cursor is None:
        window = parse_window(start, end or str(MAX_NS), time.time_ns())
        _catch_up(context)
        head = arriving.head()
        _await_commits(context)
        position = ArrivalPosition(arriving.before(*window, head), head if end is None else MAX_NS, *window)
    else:
        position = _read_cursor(cursor, place)
    last, more = arriving.reach(position)
    trace_ids: list[str] = []
    if last > position.after:
        _await_commits(context)
        trace_ids, position = arriving.page(position, last)
    return Arrivals(trace_ids=trace_ids, cursor=".".join(map(str, (place, *astuple(position)))), more=more)


def _read_cursor(cursor: str, place: str) -> ArrivalPosition:
    found = _CURSOR.fullmatch(cursor)
    if not found or max(numbers := [int(each) for each in found.groups()[1:]]) > MAX_NS:
        raise BadData("`cursor` must be one that an earlier answer gave")
    if found[1] != place:
        raise Conflict("the cursor is of another dataset, or from before the store was restored")
    return ArrivalPosition(*numbers)


def _catch_up(context: Context) -> None:
    if not context.catch_up(DECISION_WAIT_SECONDS):
        raise Unavailable("acknowledged records are still being stored; try again shortly")


def _await_commits(context: Context) -> None:
    """Until those that are under way now have ended. It holds none of them up."""
    database, tenant = context.store.database, context.dataset_key.tenant
    deadline = time.monotonic() + DECISION_WAIT_SECONDS
    under_way = database.commits_under_way(tenant)
    while under_way:
        if time.monotonic() > deadline:
            raise Unavailable("earlier spans are still being stored; try again shortly")
        with standing_aside():
            time.sleep(_POLL_SECONDS)
        under_way &= database.commits_under_way(tenant)


def answers(
    context: Context, trace_ids: Sequence[str], *, agent: str | None, settle_seconds: float
) -> TraceAnswers:
    """A trace is complete once no span lacks its parent, and none has arrived for `settle_seconds`."""
    context.require(Permission.READ_TRACES)
    context.require(Permission.READ_RESULTS)
    if not 0 < len(trace_ids) <= MAX_ANSWERS:
        raise BadData(f"name 1 to {MAX_ANSWERS} traces")
    store, dataset_key, now_ns = context.store, context.dataset_key, time.time_ns()
    _catch_up(context)  # So that no span which arrived before `now_ns`, and no score, is overlooked.
    owners = store.trace_search.owners(dataset_key, trace_ids)
    outlines = store.records.outlines(dataset_key, trace_ids)
    # Last, so that a span which comes between these reads makes its trace wait.
    arriving = Arriving(store.database, dataset_key)
    arrived = arriving.arrival_times(trace_ids)
    found, ready = TraceAnswers(answers=[], waiting={}, skipped={}), {}
    for trace_id in trace_ids:
        if trace_id not in arrived or trace_id not in owners:
            found.skipped[trace_id] = "gone"
            continue
        (_, arrived_ns, is_judges), owner = arrived[trace_id], owners[trace_id]
        quiet_ns = max(settle_seconds * SECOND, QUIET_NS if lacks_a_parent(owner) else 0)
        if is_judges or owner.is_of_run:
            found.skipped[trace_id] = "judge" if is_judges else "offline_run"
        elif (left_ns := arrived_ns + quiet_ns - now_ns) > 0:
            # A parent may come at any moment, but is ever less likely to.
            soon_ns = max(settle_seconds * SECOND, (now_ns - arrived_ns) / 2, SECOND / 4)
            found.waiting[trace_id] = min(left_ns, soon_ns) / SECOND
        else:
            own = answer_spans(outlines.filter(pc.field("trace_id") == trace_id), owner, agent)
            if isinstance(own, AnswerSpans):
                ready[trace_id] = own
            else:
                found.skipped[trace_id] = own
    if not ready:
        return found
    texts = _Texts(context, list(ready.values()))
    since_ns = min(min(arrived[each][0], spans.judged["start_ns"]) for each, spans in ready.items())
    evaluators = arriving.evaluators(ready, since_ns)
    for trace_id, spans in ready.items():
        if answer := texts.answer(spans, owners[trace_id], evaluators.get(trace_id, {})):
            found.answers.append(answer)
        else:
            found.skipped[trace_id] = "no_answer"
    return found


class _Texts:
    """The inputs, outputs and tools' arguments of some answers."""

    def __init__(self, context: Context, wanted: Sequence[AnswerSpans]) -> None:
        self._spans = TraceSpans(context.store.database, context.dataset_key, ())
        self._cut: set[str] = set()
        self._inputs = self._read([s for each in wanted for s in each.inputs], semconv.INPUT_MESSAGES)
        self._outputs = self._read([s for each in wanted for s in each.outputs], semconv.OUTPUT_MESSAGES)
        tools = [span for each in wanted for span in each.tools]
        self._arguments = self._read(tools, semconv.TOOL_CALL_ARGUMENTS, most=MAX_VALUE_BYTES)

    def _read(
        self, spans: Sequence[Mapping[str, Any]], key: str, most: float = float("inf")
    ) -> dict[_SpanKey, Any]:
        """One attribute of these spans, up to `most` characters for each trace."""
        wanted, found, sizes = set(map(_key, spans)), {}, Counter[str]()
        ids = pa.Table.from_pylist([{"trace_id": trace, "span_id": span} for trace, span in wanted])
        for part in self._spans.attribute(ids, key) if wanted else ():
            for row in (each for each in part.to_pylist() if _key(each) in wanted):
                sizes[row["trace_id"]] += len(row["value"])
                if sizes[row["trace_id"]] > most:
                    self._cut.add(row["trace_id"])
                else:
                    found[_key(row)] = orjson.loads(row["value"])
        return found

    def answer(
        self, spans: AnswerSpans, owner: TraceOwner, evaluators: Mapping[str, bool]
    ) -> TraceAnswer | None:
        output = _first_text(spans.outputs, self._outputs, None)
        if output is None:
            return None
        trace_id, span_id = _key(spans.judged)
        agent, version = owner.agent_and_version(span_id, None)
        arguments = [_as_object(self._arguments.get(_key(span))) for span in spans.tools]
        too_deep = is_deeper(arguments, _MAX_DEPTH)
        return TraceAnswer(
            trace_id=trace_id,
            span_id=span_id,
            time=to_datetime(spans.judged["end_ns"]),
            agent=agent,
            version=version,
            category=owner.category,
            input=_first_text(spans.inputs, self._inputs, "user"),
            output=output,
            tool_calls=[
                CalledTool(name=span["tool_name"] or span["name"] or "", arguments={} if too_deep else given)
                for span, given in zip(spans.tools, arguments, strict=True)
            ],
            cut=output.endswith(CUT_MARK) or trace_id in self._cut or too_deep,
            scored_by=[name for name, has_judged in evaluators.items() if has_judged],
            errored=[name for name, has_judged in evaluators.items() if not has_judged],
        )


def _key(span: Mapping[str, Any]) -> _SpanKey:
    return span["trace_id"], span["span_id"]


def _first_text(
    spans: Sequence[Mapping[str, Any]], values: Mapping[_SpanKey, Any], role: str | None
) -> str | None:
    texts = (message_text(values.get(_key(span)), role) for span in spans)
    return next((cut(clean(text)) for text in texts if text is not None), None)


def _as_object(arguments: Any) -> dict[str, Any]:
    try:
        arguments = orjson.loads(arguments) if isinstance(arguments, str) else arguments
    except orjson.JSONDecodeError:
        return {}
    return arguments if isinstance(arguments, dict) else {}
