"""A list of cases, and one case in full."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG, Part
from signaldb_cli.tables import Field, facts, table
from signaldb_cli.views import changes, reviews, traces
from signaldb_core.models.cases import Case, CaseInRun, CaseList, CaseRow, Result
from signaldb_core.models.comparison import CaseChange
from signaldb_core.present import formatting
from signaldb_core.present.moves import only_unjudged, outcome_in_doubt

_OUTCOMES: dict[str, Part] = {
    "regression": ("regression", BAD),
    "improvement": ("improvement", GOOD),
    "unchanged": "unchanged",
    "baseline_only": ("missing", CAUTION),
}
_VERDICTS: dict[str | None, Part] = {"pass": ("pass", GOOD), "fail": ("fail", BAD), None: formatting.UNKNOWN}
_QUOTED = 2000
_LISTED_RESULTS = 10


def show_cases(found: CaseList) -> None:
    if not found.cases:
        output.line(f"No cases to list: {found.total_cases:,} match.")
        return
    table(
        [
            Field("Case", row.case_id),
            Field("In baseline", (row.change and row.change.baseline_case_id) or ""),
            Field("Category", row.category or "", spare=2),
            Field(
                "Verdict",
                ("crashed", BAD) if row.task_error else _VERDICTS[row.verdict],
                spare=1 if found.baseline_run_id else 0,
            ),
            Field("Change", _outcome(row.change) if row.change else ""),
            Field("Stability", _stability(row.change)),
            Field("Evaluators", _notable(row)),
            Field(
                "Tools",
                changes.tool_calls(row.change.tools) if row.change and row.change.tools is not None else "",
            ),
            Field("Trace", (row.trace_id or "", FAINT), spare=3),
        ]
        for row in found.cases
    )
    last = found.offset + found.returned
    more = f"; see more with --offset {last}" if found.has_more else ""
    output.note((f"Cases {found.offset + 1:,} to {last:,} of {found.total_cases:,}{more}.", FAINT))


def _outcome(change: CaseChange) -> Part:
    if only_unjudged(change):
        return "unjudged", CAUTION
    return ("moved", CAUTION) if outcome_in_doubt(change) else _OUTCOMES[change.outcome]


def _stability(change: CaseChange | None) -> Part:
    return (
        (change.stability, changes.STABILITY_STYLES[change.stability]) if change and change.stability else ""
    )


def _notable(row: CaseRow) -> Part:
    """The evaluators that moved, fail or errored."""
    marks = {
        change.name: changes.change_mark(change) for change in (row.change.evaluators if row.change else ())
    }
    for name, cell in row.cells.items():
        if cell.verdict == "fail" or cell.errors:
            marks.setdefault(name, traces.mark("fail" if cell.verdict == "fail" else None, errored=True))
    return output.joined([output.text(sign, " ", name) for name, sign in marks.items()], "  ")


def show_case(case: Case) -> None:
    shown = case.candidate or case.baseline
    if shown is None:
        return
    before, stored = case.baseline if case.candidate else None, case.stored_case
    heading: list[Part] = [(case.case_id, STRONG), *([shown.category] if shown.category else [])]
    if case.change:
        heading.append(_outcome(case.change))
    if paired := changes.paired_with(case.change):
        heading.append((paired, FAINT))
    output.line(output.joined(heading))
    changes.show_stability(case.change)
    output.line()
    facts(
        [
            ("Run", " → ".join(side.run_id for side in (before, shown) if side)),
            ("Trial", " → ".join(_trial(side) for side in (before, shown) if side and side.trials)),
            (
                "Input",
                None if shown.turns else _quoted(shown.input or (stored.input_text if stored else None)),
            ),
            *([] if shown.turns and (not before or before.turns) else _answers(before, shown)),
            ("Reference", _quoted(stored.answer_text) if stored else None),
            ("Crash", (_quoted(shown.task_error), BAD) if shown.task_error else None),
            ("Tools", changes.tool_calls(case.tools) if case.tools is not None else None),
            ("Expected tools", changes.tool_calls(shown.expected_tools) if shown.expected_tools else None),
            ("Usage", " → ".join(filter(None, (_usage(side) for side in (before, shown) if side)))),
        ]
    )
    _show_conversation(shown, before, case.first_different_turn)
    output.line()
    _show_evaluators(shown, before, case.change)
    for side in filter(None, (before, shown)):
        reviews.show_reviewed(side)
    if shown.trace:
        output.line()
        traces.show_trace(shown.trace, explain=False)
    elif shown.trace_id:
        output.line()
        output.line(("Trace ", STRONG), shown.trace_id, (" · no spans to show", FAINT))
    output.warn(*case.warnings)


def _show_conversation(now: CaseInRun, before: CaseInRun | None, parted: int | None) -> None:
    if now.turns:
        output.line()
    for at, turn in enumerate(now.turns):
        lead = f"{at + 1:>3} {'User' if turn.role == 'user' else 'Agent':<6}"
        output.prose(_quoted(turn.text), lead=(lead, FAINT))
        if before and at == parted:
            was = _quoted(before.turns[at].text) if before.turns[at:] else "(it had ended)"
            output.prose(("first difference; the baseline: ", CAUTION), was, lead=" " * len(lead))
    if before and parted == len(now.turns):
        was = _quoted(before.turns[parted].text)
        output.prose(("first difference; the baseline went on: ", CAUTION), was, lead="    ")


def _trial(side: CaseInRun) -> str:
    [outcome] = (each.outcome or "no verdict" for each in side.trials if each.trial == side.trial)
    return f"{side.trial} ({outcome}) of {formatting.count(len(side.trials), 'trial')} in {side.run_id}"


def _quoted(words: str | None) -> str:
    return formatting.shortened(words or "", _QUOTED)


def _answers(before: CaseInRun | None, now: CaseInRun) -> list[tuple[str, Part]]:
    if before and before.output and before.output != now.output:
        return [("Before", _quoted(before.output)), ("Now", _quoted(now.output) or formatting.UNKNOWN)]
    return [("Answer", _quoted(now.output))]


def _usage(side: CaseInRun) -> str:
    known = [] if side.latency_ms is None else [formatting.duration(side.latency_ms)]
    return ", ".join(known + ([] if side.tokens is None else [f"{formatting.whole(side.tokens)} tokens"]))


def _show_evaluators(now: CaseInRun, before: CaseInRun | None, change: CaseChange | None) -> None:
    moved = {found.name: found for found in (change.evaluators if change else ())}
    for name in dict.fromkeys((*moved, *now.cells)):
        cell = now.cells.get(name)
        if name in moved:
            sign, state = changes.change_mark(moved[name]), changes.movement(moved[name])
        else:
            sign = traces.mark(cell.verdict if cell else None, bool(cell and cell.errors))
            state, earlier = changes.cell(cell), changes.cell(before.cells.get(name)) if before else None
            state = state if earlier in (None, state) else f"{earlier} → {state}"
        output.prose((name, STRONG), f"  {state}", lead=output.text(sign, " "))
        _show_reasons([result for result in now.results if result.name == name])
    if now.total_results > len(now.results):
        output.line((f"From the first {len(now.results):,} of {now.total_results:,} results.", FAINT))


def _show_reasons(results: list[Result]) -> None:
    telling = [result for result in results if result.explanation or result.error or result.verdict == "fail"]
    telling.sort(key=lambda result: result.verdict == "pass")
    for result in telling[:_LISTED_RESULTS]:
        trial = "" if result.trial is None else f"trial {result.trial}: "
        alone = len(results) == 1 and not result.error
        if (
            words
            := f"{'' if alone else trial + traces.outcome(result)}  {_quoted(result.explanation)}".strip()
        ):
            output.prose(words, lead="  ")
    if len(telling) > _LISTED_RESULTS:
        output.line((f"  and {len(telling) - _LISTED_RESULTS:,} more; --json has them", FAINT))
