"""A trace as a tree on a timeline, with each result under the span that it scores."""

from rich.text import Text

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_core.models.base import Verdict
from signaldb_core.models.cases import Result, Span, Trace
from signaldb_core.present import formatting

_BAR = 16
_DEEPEST_INDENT = 10
_NAME_ROOM = 42
_EXPLAINED = 300


def mark(verdict: Verdict | None, errored: bool = False) -> Part:
    if verdict is None:
        return ("!", CAUTION) if errored else ("·", FAINT)
    return ("✓", GOOD) if verdict == "pass" else ("✗", BAD)


def show_trace(trace: Trace, *, explain: bool = True) -> None:
    """Without `explain`, a span's results share a line, for a caller that has already explained them."""
    output.line(
        ("Trace ", STRONG), trace.trace_id, (f" · {formatting.count(trace.total_spans, 'span')}", FAINT)
    )
    names = [output.text(_indent(span), span.name) for span in trace.spans]
    room = min(max((name.cell_len for name in names), default=0), _NAME_ROOM)
    start_ns = min((span.start_ns for span in trace.spans), default=0)
    ends = ((span.start_ns - start_ns) / 1e6 + span.duration_ms for span in trace.spans)
    total_ms = max(ends, default=0) or 1
    for span, name in zip(trace.spans, names, strict=True):
        tokens = (span.tokens_in or 0) + (span.tokens_out or 0)
        output.line(
            name,
            " " * (room - name.cell_len),
            "  ",
            _bar((span.start_ns - start_ns) / 1e6 / total_ms, span.duration_ms / total_ms, span),
            formatting.duration(span.duration_ms).rjust(9),
            (f"  {tokens:,} tok" if tokens else "", FAINT),
        )
        margin = _indent(span) + "  "
        if span.status == "error":
            output.prose(
                (f"error: {formatting.shortened(span.status_message or '', _EXPLAINED)}", BAD), lead=margin
            )
        _show_results(span.results, margin, explain)
    if trace.has_more:
        shown = trace.offset + len(trace.spans)
        output.suggest(f"{trace.total_spans - shown:,} more", "trace", trace.trace_id, "--offset", str(shown))
    if trace.results and explain:
        output.line(("On no stored span", FAINT))
        _show_results(trace.results, "  ", explain)


def _indent(span: Span) -> str:
    return "  " * (min(span.depth, _DEEPEST_INDENT) + 1)


def _bar(start: float, length: float, span: Span) -> Text:
    before = min(round(start * _BAR), _BAR - 1)
    filled = max(min(round((start + length) * _BAR), _BAR) - before, 1)
    style = BAD if span.status == "error" else "cyan"
    return output.text(("·" * before, FAINT), ("━" * filled, style), ("·" * (_BAR - before - filled), FAINT))


def outcome(result: Result) -> str:
    if result.task_error and result.name is None:
        return f"task error: {formatting.shortened(result.task_error, _EXPLAINED)}"
    if result.error:
        return f"error: {formatting.shortened(result.error, _EXPLAINED)}"
    score = "" if result.score is None else formatting.score(result.score)
    return f"{score} {formatting.shortened(result.label or '', 60)}".strip()


def _show_results(results: list[Result], margin: str, explain: bool) -> None:
    marks = [mark(result.verdict, bool(result.error or result.task_error)) for result in results]
    if not explain:
        named: list[Part] = [
            output.text(sign, " ", (result.name or "task error", FAINT))
            for sign, result in zip(marks, results, strict=True)
        ]
        if named:
            output.prose(output.joined(named, "  "), lead=margin)
        return
    for sign, result in zip(marks, results, strict=True):
        why = (f"  {formatting.shortened(result.explanation or '', _EXPLAINED)}", FAINT)
        output.prose(
            f"{result.name or ''} {outcome(result)}".strip(), why, lead=output.text(margin, sign, " ")
        )
