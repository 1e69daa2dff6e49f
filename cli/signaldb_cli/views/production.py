"""Scored production traces."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_core.models.production import ScoredTraceList, TraceScore
from signaldb_core.present import formatting
from signaldb_core.present.production import counts_in_words

_TONES = {"pass": GOOD, "fail": BAD, None: ""}
_TEXT_CHARACTERS = 160


def show_ids(found: ScoredTraceList) -> None:
    output.line(",".join(dict.fromkeys(each.trace_id for each in found.traces)))


def show_traces(found: ScoredTraceList) -> None:
    for trace in found.traces:
        whose = filter(None, (trace.agent, trace.version, trace.category))
        output.line((trace.trace_id, STRONG), "  ", output.joined([formatting.moment(trace.time), *whose]))
        said: list[Part] = [(f"crashed: {trace.task_error}", BAD)] if trace.task_error else []
        said += map(_score, trace.results)
        if more := trace.total_results - len(trace.results):
            said.append((f"and {more:,} more", FAINT))
        output.prose(output.joined(said), lead="  ")
        why = next((each.explanation for each in trace.results[:1] if each.verdict != "pass"), None)
        for label, text in (("in ", trace.input), ("out", trace.output), ("why", why)):
            if text:
                output.prose(formatting.shortened(text, _TEXT_CHARACTERS), lead=(f"  {label} ", FAINT))
    if not found.traces and not found.next_cursor:
        output.line(
            f"No scored production trace matches between {found.window.start} and {found.window.end}."
        )
    if found.counts and found.counts.results:
        output.note((f"In this range: {counts_in_words(found.counts)}.", FAINT))
    if found.next_cursor:
        output.note((f"See more with --cursor {found.next_cursor}", FAINT))


def _score(result: TraceScore) -> Part:
    if result.error:
        return f"{result.name} error: {result.error}", CAUTION
    label = None if result.label == result.verdict else result.label
    score = None if result.score is None else formatting.score(result.score)
    words = (result.name, result.verdict, score, label, result.corrected and "(by review)")
    return " ".join(each for each in words if isinstance(each, str)), _TONES[result.verdict]
