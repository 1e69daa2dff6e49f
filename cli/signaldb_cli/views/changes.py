"""How one case moved between two runs."""

from collections.abc import Callable

from rich.text import Text

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_core.models.comparison import CaseChange, Cell, EvaluatorChange, ToolCall
from signaldb_core.present import formatting
from signaldb_core.present.moves import cell_remark, cell_score, only_crashed, scores_moved

_MARKS = {"worse": ("▼", BAD), "failing": ("✗", BAD), "better": ("▲", GOOD), "unjudged": ("!", CAUTION)}
STABILITY_STYLES = {"broken": BAD, "fixed": GOOD, "flaky": CAUTION, "unsure": FAINT}
_TOOL_STYLES = {"skipped": BAD, "new": CAUTION, "reordered": CAUTION, "repeated": CAUTION}
_EXPLAINED = 300


def cell(found: Cell | None) -> str:
    if found is None:
        return formatting.UNKNOWN
    words = " ".join(filter(None, ("crashed" if only_crashed(found) else found.verdict, cell_score(found))))
    remark = cell_remark(found)
    return (words or ("error" if found.errors else "no verdict")) + (f" ({remark})" if remark else "")


def paired_with(case: CaseChange | None, written: Callable[[str], str] = str) -> str | None:
    """For a case that was paired by its input."""
    return f"was {written(case.baseline_case_id)} in the baseline" if case and case.baseline_case_id else None


def movement(change: EvaluatorChange) -> str:
    if change.direction_in_doubt:
        return scores_moved(change)
    if change.change == "failing":
        return cell(change.candidate)
    return f"{cell(change.baseline)} → {cell(change.candidate) if change.candidate else 'no result'}"


def change_mark(change: EvaluatorChange) -> Part:
    return ("?", CAUTION) if change.direction_in_doubt else _MARKS[change.change]


def tool_calls(calls: list[ToolCall]) -> Text:
    marked: list[Part] = [
        call.name if call.kind == "same" else (f"{call.name} ({call.kind})", _TOOL_STYLES[call.kind])
        for call in calls
    ]
    return output.joined(marked or ["none"], ", ")


def show_stability(case: CaseChange | None, lead: str = "") -> None:
    if case and case.stability:
        output.prose(
            (case.stability, STABILITY_STYLES[case.stability]), (f": {case.record}", FAINT), lead=lead
        )


def show_change(case: CaseChange) -> None:
    remarks = [
        each for each in (case.category, case.no_baseline and "no baseline", paired_with(case)) if each
    ]
    output.line((case.case_id, STRONG), ("  " + " · ".join(remarks), FAINT))
    show_stability(case, "  ")
    if case.task_error:
        crash = f"The agent crashed: {formatting.shortened(case.task_error, _EXPLAINED)}"
        output.prose(crash, lead=("  ✗ ", BAD))
    for change in case.evaluators:
        output.prose(f"{change.name}  {movement(change)}", lead=output.text("  ", change_mark(change), " "))
        if change.explanation and change.change != "better":
            output.prose(formatting.shortened(change.explanation, _EXPLAINED), lead="    ")
    if case.tools is not None:
        output.prose(tool_calls(case.tools), lead=("  tools  ", FAINT))
    traces = [trace or formatting.UNKNOWN for trace in (case.baseline_trace_id, case.candidate_trace_id)]
    if case.baseline_trace_id or case.candidate_trace_id:
        output.line((f"  trace  {' → '.join(traces)}", FAINT))
