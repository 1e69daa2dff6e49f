"""Runs, and the summary of an upload."""

from collections.abc import Sequence

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, STRONG, Part
from signaldb_cli.tables import Field, facts, number, table
from signaldb_cli.views.decisions import MARKS
from signaldb_core.models.ingests import Upload, UploadPreview, UploadSummary
from signaldb_core.models.runs import EvaluatorFigures, Run, RunList
from signaldb_core.present import formatting
from signaldb_core.present.formatting import UNKNOWN, count, percent
from signaldb_core.present.moves import NO_DIRECTION
from signaldb_core.present.reviews import summary
from signaldb_core.present.run_states import gaps_of, state_of


def subject(run: Run | Upload) -> str:
    return f"{run.agent or 'an unnamed agent'} on {run.set or 'an unnamed set'}"


def status(run: Run) -> Part:
    state = state_of(run)
    return state if state == "complete" else (state, BAD if state == "crashes" else CAUTION)


def coverage(run: Run) -> Part:
    """Blank unless the run's set is stored."""
    if (found := run.set_coverage) is None:
        return ""
    return f"{found.covered:,}/{found.cases:,}", CAUTION if found.covered < found.cases else ""


def _subset(run: Run) -> Part:
    return " (subset)" if run.case_subset else "", CAUTION


def errors(total: int) -> Part:
    return (f"{total:,}", CAUTION) if total else "0"


def crashes(total: int) -> Part:
    """Blank for none, so that a table of an agent that never crashed leaves the column out."""
    return errors(total) if total else ""


def show_runs(found: RunList) -> None:
    if not found.runs:
        output.line(f"No runs from {found.window.start} to {found.window.end}. Widen the range with --from.")
    groups: dict[str, list[Run]] = {}
    for run in found.runs:
        groups.setdefault(subject(run), []).append(run)
    for place, (heading, runs) in enumerate(groups.items()):
        if place:
            output.line()
        output.line((heading, STRONG))
        _show_group(runs)
    if found.note:
        output.note((found.note, FAINT))


def _show_group(runs: list[Run]) -> None:
    table(
        [
            Field("Run", output.text(run.run_id, (" @pinned" if run.pinned else "", FAINT), _subset(run))),
            Field("Version", run.version or UNKNOWN),
            Field("Started (UTC)", formatting.moment(run.started_at)),
            Field("Status", status(run)),
            Field("Gate", (run.decision, MARKS[run.decision][1]) if run.decision else ""),
            number("Cases", run.cases),
            number("Of its set", coverage(run), spare=1),
            number("Errors", errors(run.errors)),
            number("Crashes", crashes(run.task_errors)),
            number("Pass", percent(run.pass_rate)),
            number("p95", formatting.duration(run.latency_ms.p95) if run.latency_ms else "", spare=2),
            number("Tokens", "" if run.tokens is None else formatting.whole(run.tokens), spare=3),
            number("Cost", "" if run.cost_usd is None else formatting.dollars(run.cost_usd), spare=4),
            Field("Previous", run.previous_run_id or "", spare=1),
        ]
        for run in runs
    )


def counting(task_errors: int) -> str:
    """What follows the pass rate of a run or an agent."""
    return f", counting {formatting.crashes(task_errors)} as failed" if task_errors else ""


def spent(tokens: float | None, cost: float | None) -> list[str]:
    return [f"{formatting.whole(tokens)} tokens"] * bool(tokens) + [formatting.dollars(cost)] * (
        cost is not None
    )


def show_run(run: Run) -> None:
    reasons = f": {'; '.join(gaps)}" if (gaps := gaps_of(run)) else ""
    facts(
        [
            ("Run", (run.run_id, STRONG)),
            ("Of", f"{subject(run)}, version {run.version or 'unknown'}"),
            ("Holds", f"{count(run.cases, 'case')}, {count(run.results, 'result')}"),
            ("Subset", (run.case_subset, CAUTION) if run.case_subset else ""),
            ("Of its set", coverage(run)),
            ("Pass rate", percent(run.pass_rate) + counting(run.task_errors)),
            ("Reviews", summary(run.reviews) if run.reviews else ""),
            ("Judging", ", ".join(spent(run.judge_tokens, run.judge_cost_usd))),
            ("Status", output.text(status(run), reasons)),
        ]
    )
    _show_evaluators(run.evaluators)


def show_upload(upload: Upload) -> None:
    facts(
        [
            ("Run", (upload.run_id, STRONG)),
            ("Of", f"{subject(upload)}, version {upload.version}"),
            ("Stored", _held(upload)),
            ("Subset", (upload.case_subset, CAUTION) if upload.case_subset else ""),
        ]
    )
    _show_figures(upload)


def show_preview(preview: UploadPreview) -> None:
    def value(name: str) -> Part:
        found: str | None = getattr(preview, name)
        if name not in preview.missing:
            return found or UNKNOWN
        return f"give --{name}" + (f"; the linked spans say {found}" if found else ""), CAUTION

    output.line(("Dry run: nothing was stored.", STRONG))
    facts(
        [
            ("Format", preview.format),
            *((name.capitalize(), value(name)) for name in ("agent", "version", "set")),
            ("Holds", _held(preview)),
            ("Subset", (preview.case_subset, CAUTION) if preview.case_subset else ""),
            ("Columns", ", ".join(preview.columns)),
        ]
    )
    _show_figures(preview)


def _held(file: UploadSummary) -> str:
    held = [count(file.cases, "case"), count(file.rows, "row"), f"{file.span_linked:,} with a trace"]
    return ", ".join(held + ([count(file.task_errors, "task error")] if file.task_errors else []))


def _show_figures(file: UploadSummary) -> None:
    _show_evaluators(file.evaluators)
    for warning in file.warnings:
        output.warn(warning)


def _show_evaluators(evaluators: Sequence[EvaluatorFigures]) -> None:
    if evaluators:
        output.line()
    table(
        [
            Field(
                "Evaluator",
                output.text(found.name, (f" ({NO_DIRECTION})" * (found.doubt == "direction"), FAINT)),
            ),
            number("Results", found.results),
            number("Errors", errors(found.errors)),
            number("Crashes", crashes(found.task_errors)),
            number("Mean", formatting.score(found.mean)),
            number("Pass rate", percent(found.pass_rate)),
            number(
                "95% interval", (" to ".join(map(percent, found.pass_rate_interval or ())), FAINT), spare=1
            ),
            number("With crashes", percent(found.trial_pass_rate) if found.task_errors else ""),
            number("Flaky", "" if found.flake is None else percent(found.flake)),
            number("All trials pass", _all_trials_pass(found.pass_hat_k), spare=2),
        ]
        for found in evaluators
    )


def _all_trials_pass(pass_hat_k: dict[str, float] | None) -> str:
    if not pass_hat_k:
        return ""
    k = max(pass_hat_k, key=int)
    return f"{percent(pass_hat_k[k])} (k={k})"
