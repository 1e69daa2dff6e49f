"""Two runs compared: first what got worse, then by how much, then on which cases and why."""

from dataclasses import dataclass

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD, STRONG
from signaldb_cli.tables import Field, number, table
from signaldb_cli.views.causes import show_what_changed
from signaldb_cli.views.changes import show_change
from signaldb_cli.views.evaluator_tables import moved, moved_in_slices, show_evaluator_tables, show_slices
from signaldb_cli.views.runs import errors, status, subject
from signaldb_core.models.changes import Cause
from signaldb_core.models.comparison import CaseChange, Comparison
from signaldb_core.models.runs import Figures, as_reference
from signaldb_core.present import formatting
from signaldb_core.present.formatting import UNKNOWN, count
from signaldb_core.present.judges import corrected_change
from signaldb_core.present.moves import BETTER, UNDIRECTED, WORSE, clearly_rose, stability_tally
from signaldb_core.present.reviews import of_both

_LISTED_IDS = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageLine:
    """One figure of latency, tokens or cost, in both runs."""

    label: str
    before: str
    after: str
    change: str
    rose: bool
    source: str | None


def show_comparison(comparison: Comparison, offset: int = 0) -> None:
    show_figures(comparison)
    show_cases(comparison, offset)
    for sentence in of_both(comparison):
        output.prose(sentence)
    for warning in comparison.warnings:
        output.warn(warning)


def show_figures(comparison: Comparison) -> None:
    for section in (
        _show_runs,
        _show_headline,
        _show_changes,
        show_evaluator_tables,
        _show_corrected,
        show_slices,
        _show_usage,
    ):
        section(comparison)


def show_cases(comparison: Comparison, offset: int = 0, order: str = "largest drop") -> None:
    _show_regressions(comparison, offset, order)
    _show_lost(comparison)
    if comparison.regressions and _is_stored(comparison):
        output.line()
        case_id = comparison.regressions[0].case_id
        _suggest("See a case", comparison, "case", case_id)


def _is_stored(comparison: Comparison) -> bool:
    return all(run.started_at for run in (comparison.baseline, comparison.candidate))


def _show_runs(comparison: Comparison) -> None:
    sides = {"baseline": comparison.baseline, "candidate": comparison.candidate}
    crashed = any(run.task_errors for run in sides.values())
    if comparison.candidate.agent or comparison.candidate.set:
        output.prose((subject(comparison.candidate), STRONG))
    table(
        [
            Field("", side),
            Field("Run", run.run_id),
            Field("Version", run.version or UNKNOWN * any(each.version for each in sides.values())),
            number("Cases", run.cases, spare=1),
            number("Errors", errors(run.errors), spare=1),
            number("Crashes", errors(run.task_errors) if crashed else ""),
            Field("Status", status(run) if run.started_at else ""),
        ]
        for side, run in sides.items()
    )


def _show_headline(comparison: Comparison) -> None:
    output.line()
    worse, undirected = (_moved_anywhere(comparison, move) for move in (WORSE, UNDIRECTED))
    better = moved(comparison, BETTER)
    if worse:
        output.prose((f"Worse by more than noise: {', '.join(worse)}", f"{STRONG} {BAD}"), lead=("▼ ", BAD))
    if undirected:
        words = f"Moved by more than noise, but its direction is not set: {', '.join(undirected)}"
        output.prose((words, f"{STRONG} {CAUTION}"), lead=("? ", CAUTION))
    if not any(found.stats.pass_rate or found.stats.mean for found in comparison.evaluators):
        output.prose(("Too few cases were judged in both runs to tell", f"{STRONG} {CAUTION}"), lead="? ")
    elif not worse and not undirected:
        output.prose(("No evaluator is worse by more than noise", STRONG), _blind_spot(comparison), lead="= ")
    if better:
        output.prose((f"Better by more than noise: {', '.join(better)}", GOOD), lead=("▲ ", GOOD))
    if lost := [
        found.name for found in comparison.evaluators if _judged(found.baseline) > _judged(found.candidate)
    ]:
        output.prose((f"Judged nothing in the candidate: {', '.join(lost)}", CAUTION), lead=("! ", CAUTION))
    counted = [(words, "" if undirected else style) for words, style in tally(comparison)]
    output.prose(output.joined([*counted]), lead="  ")


def _show_corrected(comparison: Comparison) -> None:
    for each in comparison.evaluators:
        if each.corrected:
            output.line()
            output.prose((each.name, STRONG), f" by people's verdicts: {corrected_change(each.corrected)}")


def _show_changes(comparison: Comparison) -> None:
    def show_its_cases(cause: Cause) -> None:
        if _is_stored(comparison):
            _suggest("    Its cases", comparison, "cases", flag=("--cause", cause.id))
        else:
            shown = cause.cases[:_LISTED_IDS]
            rest = f" and {cause.total_cases - len(shown):,} more" * (cause.total_cases > len(shown))
            output.prose(", ".join(shown) + rest, lead=("    cases: ", FAINT))

    show_what_changed(comparison, show_its_cases)


def _moved_anywhere(comparison: Comparison, move: int) -> list[str]:
    """A collapse in one category can vanish in the total."""
    names = moved(comparison, move)
    return names + [
        f"{name} (in {slices[0] if len(slices) == 1 else count(len(slices), 'slice')})"
        for name, slices in moved_in_slices(comparison, move).items()
        if name not in names
    ]


def _judged(side: Figures) -> bool:
    return side.results > side.errors


def _blind_spot(comparison: Comparison) -> str:
    sizes = [found.stats.pass_rate.detectable for found in comparison.evaluators if found.stats.pass_rate]
    if None in sizes:
        return ", but so few cases could hide even a large drop"
    largest = max(filter(None, sizes), default=None)
    return f"; a pass rate's drop of under {largest * 100:.1f} pt could be missed" if largest else ""


def tally(comparison: Comparison) -> list[tuple[str, str]]:
    counts = comparison.counts
    kinds = [
        stability_tally(comparison.stability),
        f"{counts.no_baseline:,} with no baseline" * bool(counts.no_baseline),
    ]
    new = f" ({'; '.join(filter(None, kinds))})" * any(kinds)
    parts = [
        (f"{count(counts.regressions, 'case')} regressed{new}", BAD if counts.regressions else ""),
        (f"{counts.improvements:,} improved", GOOD if counts.improvements else ""),
        (f"{counts.unchanged:,} unchanged", ""),
    ]
    if counts.unjudged:
        parts.append((f"{counts.unjudged:,} unjudged", CAUTION))
    if counts.baseline_only and comparison.candidate.case_subset:
        parts.append((f"{counts.baseline_only:,} left out", ""))
    elif counts.baseline_only:
        parts.append((f"{counts.baseline_only:,} missing", CAUTION))
    return parts


def usage_changes(comparison: Comparison) -> list[UsageLine]:
    return [
        UsageLine(
            label=label,
            before=written(change.baseline),
            after=written(change.candidate),
            change=UNKNOWN if change.change_pct is None else f"{change.change_pct:+,.1f}%",
            rose=clearly_rose(change),
            source=source,
        )
        for label, change, written, source in (
            ("Latency p95", comparison.p95_latency_ms, formatting.duration, None),
            ("Tokens", comparison.tokens, formatting.whole, None),
            ("Cost", comparison.cost_usd, formatting.dollars, comparison.candidate.cost_source),
        )
        if change
    ]


def _show_usage(comparison: Comparison) -> None:
    if lines := usage_changes(comparison):
        output.line()
    table(
        [
            Field("  Per trial", output.text(("▼" if usage.rose else " ", BAD), " ", usage.label)),
            number("Before → after", f"{usage.before} → {usage.after}"),
            number("Change", (usage.change, BAD if usage.rose else "")),
            Field("Priced by", (usage.source or "", FAINT), spare=1),
        ]
        for usage in lines
    )


def _show_regressions(comparison: Comparison, offset: int, order: str) -> None:
    if not comparison.regressions:
        return
    output.line()
    order = "broken" if comparison.stability and comparison.stability.broken else order
    output.line(("Regressed cases", STRONG), (f", {order} first", FAINT))
    for case in comparison.regressions:
        output.line()
        show_change(case)
    if (left := comparison.counts.regressions - offset - len(comparison.regressions)) > 0:
        output.line()
        _suggest_rest(f"And {left:,} more", comparison, "regressions")


def _show_lost(comparison: Comparison) -> None:
    counts = comparison.counts
    unjudged = [(case.case_id, _why_unjudged(case)) for case in comparison.unjudged]
    missing = [(case_id, "") for case_id in comparison.baseline_only]
    unexplained = 0 if comparison.candidate.case_subset else counts.baseline_only
    for title, meaning, total, cases in (
        ("Unjudged", "judged in the baseline, but not now", counts.unjudged, unjudged[:_LISTED_IDS]),
        ("Missing", "run by the baseline only", unexplained, missing[:_LISTED_IDS]),
    ):
        if not total:
            continue
        output.line()
        output.line((f"{title}: {count(total, 'case')}", CAUTION), (f", {meaning}", FAINT))
        for case_id, why in cases:
            output.line("  ", case_id, "  ", (why, FAINT))
        if total > len(cases):
            _suggest_rest("All of them", comparison, title.lower())


def _why_unjudged(case: CaseChange) -> str:
    if case.task_error:
        return f"the agent crashed: {formatting.shortened(case.task_error, 80)}"
    return ", ".join(
        f"{change.name} {'errored' if change.candidate and change.candidate.errors else 'sent nothing'}"
        + (f" ({formatting.shortened(change.explanation, 80)})" if change.explanation else "")
        for change in case.evaluators
        if change.change == "unjudged"
    )


def _suggest_rest(purpose: str, comparison: Comparison, only: str) -> None:
    if _is_stored(comparison):
        _suggest(purpose, comparison, "cases", flag=("--only", only))
    else:
        output.line((f"{purpose}: ", FAINT), "add --json, with a higher --limit")


def _suggest(
    purpose: str, comparison: Comparison, command: str, *case_id: str, flag: tuple[str, ...] = ()
) -> None:
    arguments = [as_reference(comparison.candidate.run_id), *case_id]
    flags = ["--baseline", as_reference(comparison.baseline.run_id), *flag]
    if any(argument.startswith("-") for argument in arguments):
        output.suggest(purpose, "evals", command, *flags, "--", *arguments)
    else:
        output.suggest(purpose, "evals", command, *arguments, *flags)
