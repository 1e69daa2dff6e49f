"""Lists scored production traces.

The tallies say which hours can hold a match. SQL gives *leads* from those, newest first, and the leads'
traces are then scored. A trace is listed under one of its leads, so no page repeats or skips one.
"""

import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from signaldb_core.errors import BadData
from signaldb_core.models.base import Window
from signaldb_core.models.production import (
    MAX_LISTED,
    PREVIEW_CHARACTERS,
    ScoredTrace,
    ScoredTraceList,
    TraceFilter,
)
from signaldb_core.scoring.pass_rule import rules_for
from signaldb_core.scoring.production import REACH_NS, JudgedTraces, preview
from signaldb_core.times import HOUR, MAX_NS, parse_window, to_datetime
from signaldb_query.operations.context import Context, Permission
from signaldb_query.operations.production.exchanges import exchanges_of
from signaldb_query.operations.production.hours import TalliedHours, TraceChoices
from signaldb_store.derived.reviewed import with_production_marks
from signaldb_store.read.scored_traces import PossibleMatch

# A search that has followed this many leads answers with what it has, and a cursor.
MAX_LEADS = 100_000
_LEADS_PER_TRACE, _LEADS_AT_ONCE = 4, 10_000
_GAP_HOURS = 3  # Hours that are further apart are read by a statement each.


class Listing(NamedTuple):
    """A page of traces, and what else its filter could ask for."""

    page: ScoredTraceList
    choices: TraceChoices


def list_traces(
    context: Context, wanted: TraceFilter, *, limit: int = 50, cursor: str | None = None
) -> ScoredTraceList:
    return _list(context, wanted, limit, cursor)[0]


def list_with_choices(context: Context, wanted: TraceFilter, *, limit: int, cursor: str | None) -> Listing:
    page, hours = _list(context, wanted, limit, cursor)
    return Listing(page, hours.choices())


def _list(
    context: Context, wanted: TraceFilter, limit: int, cursor: str | None
) -> tuple[ScoredTraceList, TalliedHours]:
    context.require(Permission.READ_RESULTS)
    if not 1 <= limit <= MAX_LISTED:
        raise BadData(f"`limit` must be from 1 to {MAX_LISTED}")
    context.catch_up()
    window = parse_window(wanted.start, wanted.end, time.time_ns())
    before = min(PossibleMatch(window[1], "g"), _read_cursor(cursor))
    hours, found, followed, more = TalliedHours(context, wanted, window), list[ScoredTrace](), 0, None
    for leads in _leads(context, hours, window[0], before, (limit + 1) * _LEADS_PER_TRACE):
        found += _traces(context, hours, wanted, window, leads, limit + 1 - len(found))
        if len(found) > limit or (followed := followed + len(leads)) >= MAX_LEADS:
            more = found[limit - 1].cursor if len(found) > limit else _as_cursor(leads[-1])
            break
    del found[limit:]
    _add_previews(context, found)
    window_asked = Window(start=wanted.start, end=wanted.end)
    return ScoredTraceList(window=window_asked, traces=found, next_cursor=more, counts=hours.counts()), hours


def _leads(
    context: Context, hours: TalliedHours, start_ns: int, before: PossibleMatch, size: int
) -> Iterator[list[PossibleMatch]]:
    """In lots of `size`, and then of ever more."""
    left = [each for each in reversed(hours.matches()) if each[0] <= before.time_ns // HOUR]
    wanted, lot, aim = hours.wanted_leads(), list[PossibleMatch](), size // _LEADS_PER_TRACE
    while left:
        last, expected = left.pop()
        first = last
        while left and expected < aim and first - left[-1][0] <= _GAP_HOURS:
            first, count = left.pop()
            expected += count
        aim *= 2 if expected >= aim else 1  # In case the guess proves too high.
        while True:
            room = size - len(lot)
            lot += (some := context.store.scored_traces.leads(wanted, (first, last), start_ns, before, room))
            if len(some) < room:
                break
            yield lot
            before, lot, size = lot[-1], [], min(4 * size, _LEADS_AT_ONCE)
        if _LEADS_PER_TRACE * len({each.trace_id for each in lot}) >= size:
            yield lot
            lot, size = [], min(4 * size, _LEADS_AT_ONCE)
    if lot:
        yield lot


def _traces(
    context: Context,
    hours: TalliedHours,
    wanted: TraceFilter,
    window: tuple[int, int],
    leads: list[PossibleMatch],
    limit: int,
) -> list[ScoredTrace]:
    store, dataset_key, trace_ids = context.store, context.dataset_key, {each.trace_id for each in leads}
    reach = REACH_NS + HOUR  # So that the hours at its ends are whole.
    around = leads[-1].time_ns - reach, min(leads[0].time_ns + reach, MAX_NS)
    results = store.scored_traces.results(dataset_key, trace_ids, around, PREVIEW_CHARACTERS + 1)
    if not results.num_rows:
        return []
    results = with_production_marks(results, [store.read_model.reviewed.traces(dataset_key, trace_ids)])
    judged = JudgedTraces(results, rules_for([results], hours.settings.parsed))
    rows = {PossibleMatch(time_ns, trace_id): at for time_ns, trace_id, at in judged.listed(wanted, window)}
    return [
        ScoredTrace.model_validate(
            judged.described(rows[lead], wanted.agent)
            | {"trace_id": lead.trace_id, "time": to_datetime(lead.time_ns), "cursor": _as_cursor(lead)}
        )
        for lead in sorted(rows.keys() & leads, reverse=True)[:limit]
    ]


def _add_previews(context: Context, traces: list[ScoredTrace]) -> None:
    """The spans' texts where there are any, else those that the results carry."""
    if not context.can(Permission.READ_TRACES):
        for trace in traces:
            trace.input = trace.output = None
        return
    judged = {each.trace_id: {result.span_id for result in each.results[:1]} for each in traces}
    said = {
        each.trace_id: (preview(each.input), preview(each.output)) for each in exchanges_of(context, judged)
    }
    for trace in traces:
        asked, answered = said.get(trace.trace_id, (None, None))
        trace.input, trace.output = asked or trace.input, answered or trace.output


def _as_cursor(lead: PossibleMatch) -> str:
    return f"{lead.time_ns}-{lead.trace_id}"


def _read_cursor(cursor: str | None) -> PossibleMatch:
    if not cursor:
        return PossibleMatch(MAX_NS, "g")
    if not (parts := re.fullmatch("([0-9]{1,19})-([0-9a-f]{32})", cursor)):
        raise BadData("`cursor` must be the `next_cursor` of an earlier page")
    return PossibleMatch(int(parts[1]), parts[2])
