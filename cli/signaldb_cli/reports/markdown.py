"""A gate as Markdown for a pull request comment or a job's summary."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from signaldb_cli.output import harmless
from signaldb_cli.reports import content
from signaldb_cli.views.changes import movement, paired_with
from signaldb_cli.views.comparison import tally, usage_changes
from signaldb_cli.views.evaluator_tables import METRICS, Metric, has_crashes
from signaldb_core.models.comparison import CaseChange, Comparison, EvaluatorComparison, PairedStats
from signaldb_core.models.gate import Gate
from signaldb_core.models.runs import Run
from signaldb_core.present import changes as told
from signaldb_core.present import formatting
from signaldb_core.present.formatting import UNKNOWN, count, shortened
from signaldb_core.present.judges import corrected_change
from signaldb_core.present.moves import BETTER, CRASHES_COUNT, UNDIRECTED, WORSE
from signaldb_core.present.policies import policy_name

MAX_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters.

_ICONS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "error": "🚫"}
_MOVES = {WORSE: "🔴", BETTER: "🟢", UNDIRECTED: "❔"}
_LISTED_CASES, _LISTED_CHANGES, _LISTED_FIGURES = 5, 5, 30
_LISTED_SETTINGS, _LISTED_DIFF_LINES = 10, 6
_CAPTION = "A change counts each case once, and only cases judged in both runs. Bold is more than noise."
_CUT = "The rest does not fit in a comment. The JSON report has all of it."

_MARKUP = re.compile(r"[\\`*_\[\]<>&~$]|^[-+#=]|(?<=\d)[.)](?= )")
# Mentions, issue numbers, emoji and bare links are found after escapes are undone: a word joiner hides them.
_LINKED = re.compile(r"[@#!:](?=\S)|(?<=www)(?=\.)|(?<=\bGH)(?=-)", re.IGNORECASE)


def as_markdown(answer: Gate) -> str:
    kept, room = [], MAX_BYTES
    for block in _blocks(answer):
        room -= len(block.encode(errors="replace")) + 2
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def _text(words: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", harmless(words).strip())
    return _LINKED.sub("\\g<0>&#8288;", escaped).replace("|", "&#124;")


def _code(words: str) -> str:
    """Not for a table, where a bar ends the cell even in code."""
    words = harmless(words)
    fence = "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)
    return f"{fence} {words} {fence}" if len(fence) > 1 or not words.strip() else f"`{words}`"


def _blocks(answer: Gate) -> Iterator[str]:
    comparison = answer.comparison
    yield f"## {_ICONS[answer.decision]} Eval gate: {answer.decision}"
    runs = f" {_runs(comparison)}" if comparison else ""
    link = f" [Open the comparison]({_url(answer.link)})" if answer.link else ""
    under = f" Decided under {_text(policy_name(answer.policy_source))}." if answer.policy_source else ""
    yield f"**{content.meaning(answer).capitalize()}.**{runs}{under}{link}"
    if comparison and told.has_news(comparison):
        yield from _what_changed(comparison, answer.link)
        yield from ["### Reasons"] * bool(answer.reasons)
    for reason in answer.reasons[: content.MAX_REASONS]:
        cases = f"\n  - Cases: {content.named_cases(reason, _code)}" if reason.cases else ""
        yield f"- {_ICONS[reason.decision]} {_text(reason.detail)} ({_code(reason.gate)}){cases}"
    if rest := content.unlisted_reasons(answer):
        yield rest
    if comparison:
        yield from _figures(comparison)
        for each in comparison.evaluators:
            if each.corrected:
                yield f"{_text(each.name)} by people's verdicts: {corrected_change(each.corrected)}."
        yield " · ".join(words for words, _ in tally(comparison))
        counts, worst = comparison.counts, content.worst_regressions(answer, _LISTED_CASES)
        yield from _cases("Worst regressions", worst, counts.regressions, folded=answer.decision == "pass")
        yield from _cases("Unjudged cases", comparison.unjudged[:_LISTED_CASES], counts.unjudged, folded=True)
    if answer.notes:
        yield "### Notes"
        yield "\n".join(f"- {_note(note)}" for note in answer.notes)


def _url(link: str) -> str:
    return quote(link, safe="%/:?&=+[]")


def _what_changed(comparison: Comparison, link: str | None) -> Iterator[str]:
    changes, lines = comparison.changes, []
    for cause in changes.causes:
        before, subject, after = told.summary_parts(cause)
        words = _text(before) + " " * before.endswith(" ") + (_code(subject) if subject else "")
        words += " " * after.startswith(" ") + _text(after)
        cases = f"[Open them]({_url(f'{link}&cause={cause.id}')}#cases)" if link else None
        lines.append(f"- {words}\n  - {cases or 'Cases: ' + content.named_cases(cause, _code)}")
    if words_for_none := told.no_cause(comparison):
        lines.append(f"- {words_for_none}")
    for setting in changes.settings[:_LISTED_SETTINGS]:
        lines.append(f"- {_text(told.setting_label(setting))}: {_text(told.setting_values(setting))}")
        lines += [f"  - {_code(line)}" for line in setting.diff[:_LISTED_DIFF_LINES]]
        lines += ["  - The JSON report has the rest."] * (len(setting.diff) > _LISTED_DIFF_LINES)
    if rest := changes.settings[_LISTED_SETTINGS:]:
        lines.append(f"- The JSON report has {count(len(rest), 'more setting')}.")
    lines += [f"- Tool {_code(tool.name)}: {told.tool_counts(tool)}" for tool in told.clear_tools(changes)]
    lines += [f"- {told.WITHHELD}"] * (changes.spans == "withheld")
    yield "### What changed"
    yield "\n".join(lines)


def _runs(comparison: Comparison) -> str:
    def named(run: Run) -> str:
        return _code(run.run_id) + (f" (version {_code(run.version)})" if run.version else "")

    run = comparison.candidate
    agent = f" of {_code(run.agent)}" if run.agent else ""
    cases = count(run.cases, "case") + (f" of {_code(run.set)}" if run.set else "")
    return f"Run {named(run)}{agent}, on {cases}, against {named(comparison.baseline)}."


def _note(note: str) -> str:
    words, *command = content.split_note(note)
    return " ".join([_text(words), *map(_code, command)])


def _figures(comparison: Comparison) -> Iterator[str]:
    shown = [
        (found, metric) for found in comparison.evaluators for metric in METRICS if metric.is_shown(found)
    ]
    shown.sort(key=lambda row: row[1].move(row[0]) not in (WORSE, UNDIRECTED))
    rows = [_figure(found, metric) for found, metric in shown[:_LISTED_FIGURES]]
    rows += [
        [usage.label, usage.before, usage.after, _marked(usage.change, -usage.rose), "", ""]
        for usage in usage_changes(comparison)
    ]
    if rows:
        titles = ["", "Baseline", "Candidate", "Change", "95% interval", "Adjusted p"]
        yield "\n".join(f"| {' | '.join(row)} |" for row in (titles, [":--", *["--:"] * 5], *rows))
        yield f"<sub>{_CAPTION}{f' {CRASHES_COUNT}' * has_crashes(comparison)}</sub>"
    if len(shown) > _LISTED_FIGURES:
        yield f"The JSON report has {count(len(shown) - _LISTED_FIGURES, 'more figure')}."


def _figure(found: EvaluatorComparison, metric: Metric) -> list[str]:
    name = f"{_text(found.name)} {metric.title.lower()}{metric.remark(found)}"
    values = [
        value + (f" ({formatting.crashes(side.task_errors)})" if side.task_errors else "")
        for value, side in zip(metric.values(found), (found.baseline, found.candidate), strict=True)
    ]
    test: PairedStats | None = getattr(found.stats, metric.field)
    if test is None:
        return [name, *values, UNKNOWN, "", ""]
    change = _marked(metric.change(test.delta) + metric.unit, metric.move(found))
    interval = " to ".join(map(metric.change, test.interval))
    return [name, *values, change, interval, formatting.p_value(test.p_adjusted).replace("<", "&lt;")]


def _marked(change: str, move: int) -> str:
    return f"{_MOVES[move]} **{change}**" if move else change


def _cases(title: str, cases: Sequence[CaseChange], total: int, *, folded: bool) -> Iterator[str]:
    if cases:
        title += f" ({len(cases):,} of {total:,})" if total > len(cases) else ""
        listed = "\n".join(line for case in cases for line in _case(case))
        yield (
            f"<details><summary>{title}</summary>\n\n{listed}\n\n</details>"
            if folded
            else f"### {title}\n\n{listed}"
        )


def _case(case: CaseChange) -> Iterator[str]:
    category = f" in {_code(case.category)}" if case.category else ""
    paired = f", {words}" if (words := paired_with(case, _code)) else ""
    stability = f": **{case.stability}**, {_text(case.record)}" if case.stability and case.record else ""
    yield f"- {_code(case.case_id)}{category}{paired}{stability}"
    if crash := content.crash(case):
        yield f"  - {_text(crash)}"
    for change in [change for change in case.evaluators if change.change != "better"][:_LISTED_CHANGES]:
        why = f": {_text(shortened(change.explanation, 300))}" if change.explanation else ""
        yield f"  - {_code(change.name)} {movement(change)}{why}"
    if case.candidate_trace_id:
        before = f", was {_code(case.baseline_trace_id)}" if case.baseline_trace_id else ""
        yield f"  - Trace {_code(case.candidate_trace_id)}{before}"
