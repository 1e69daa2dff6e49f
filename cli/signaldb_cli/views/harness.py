"""A run of `evals run`: while it lasts, and when it is over."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, STRONG, Part
from signaldb_cli.tables import facts
from signaldb_cli.views.ranking import show_ranking
from signaldb_cli.views.runs import _show_evaluators, spent
from signaldb_core.models.base import Answer, Omittable
from signaldb_core.models.ranking import Ranking
from signaldb_core.models.runs import RunFigures
from signaldb_core.present import formatting
from signaldb_core.variants import params_of
from signaldb_harness import Report, Trial

_LISTED_CASES = 10
_LOG_SECONDS = 30


class Summary(RunFigures):
    """A finished run, as `evals run --json` prints it."""

    schema_version: int = 1
    run_id: str
    agent: str
    version: str
    params: Omittable[dict[str, str] | None] = None
    set: str
    set_version: str
    case_subset: str | None
    file: str
    stored: bool
    trials: int
    judge_tokens: int | None
    judge_cost_usd: float | None
    unresolved: list[str]
    warnings: list[str]


class MatrixSummary(Answer):
    """The runs of `evals run --matrix`, as `--json` prints them."""

    schema_version: int = 1
    runs: list[Summary]
    ranking: Ranking | None = None
    link: Omittable[str | None] = None


def summary_of(report: Report) -> Summary:
    found = dict(report.figures)
    if report.upload:  # The server's figures follow the evaluators' settings there.
        found["evaluators"] = report.upload.evaluators
    own = ("run_id", "agent", "version", "set", "set_version", "case_subset", "unresolved")
    return Summary(
        **found,
        **{name: getattr(report, name) for name in own},
        params=params_of(report.version) or None,
        file=str(report.file),
        stored=report.upload is not None,
        trials=len(report.trials),
        warnings=[*report.warnings, *(report.upload.warnings if report.upload else ())],
    )


def show_report(summary: Summary, report: Report) -> None:
    count, latency = formatting.count, summary.latency_ms
    ran: list[Part] = [count(summary.cases, "case"), count(summary.trials, "trial")]
    ran += [(count(summary.task_errors, "task error"), CAUTION)] * bool(summary.task_errors)
    used = [f"{formatting.duration(latency.p50)} (p95 {formatting.duration(latency.p95)})"] if latency else []
    facts(
        [
            ("Run", (summary.run_id, STRONG)),
            ("Of", f"{summary.agent} on {summary.set}, version {summary.version}"),
            ("Subset", (summary.case_subset, CAUTION) if summary.case_subset else ""),
            ("Ran", output.joined(ran, ", ")),
            ("Per trial", ", ".join(used + spent(summary.tokens, summary.cost_usd))),
            ("Judging", ", ".join(spent(summary.judge_tokens, summary.judge_cost_usd))),
            ("Results", summary.file + " (also stored)" * summary.stored),
        ]
    )
    _show_evaluators(summary.evaluators)
    if summary.unresolved:
        output.line()
        output.line((f"{count(len(summary.unresolved), 'case')} did not pass every trial", STRONG))
        _show_causes(summary.unresolved[:_LISTED_CASES], report)
        if rest := len(summary.unresolved[_LISTED_CASES:]):
            output.line((f"  and {rest:,} more", FAINT))


def note_variant(summary: Summary, number: int, of: int) -> None:
    crashed = f", {formatting.count(summary.task_errors, 'task error')}" * bool(summary.task_errors)
    kept = summary.file + f", stored as {summary.run_id}" * summary.stored
    passed = f": {formatting.percent(summary.pass_rate)} of its results pass{crashed}"
    output.note((f"{number} of {of} ", FAINT), (summary.version, STRONG), passed, (f", in {kept}", FAINT))


def show_matrix(matrix: MatrixSummary) -> None:
    if matrix.ranking:
        output.line()
        show_ranking(matrix.ranking, matrix.link)


def _show_causes(cases: list[str], report: Report) -> None:
    causes: dict[str, Part | None] = dict.fromkeys(cases)
    for trial in report.trials:
        if trial.case_id in causes:
            causes[trial.case_id] = causes[trial.case_id] or _cause(trial)
    facts([(case, cause or "a score or label fails the pass rule") for case, cause in causes.items()], "  ")


def _cause(trial: Trial) -> Part | None:
    def said(who: str, style: str, words: str) -> Part:
        return output.text((f"{who}: ", style), formatting.shortened(words, 200))

    if trial.task_error:
        return said("task error", CAUTION, trial.task_error)
    for name, score in trial.scores.items():
        if score.error:
            return said(f"{name} could not judge", CAUTION, score.error)
        if score.passed is False:
            return said(name, BAD, score.explanation or score.label or "failed")
    return None


@contextmanager
def trial_bar(total: int) -> Iterator[Callable[[Trial], None]]:
    """A bar on a terminal. A log gets a line now and then, so that CI sees signs of life."""
    columns = (
        "Trials",
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    task, logged = bar.add_task("", total=total), time.monotonic()
    done = crashed = 0

    def advance(trial: Trial) -> None:
        nonlocal done, crashed, logged
        done, crashed = done + 1, crashed + (trial.task_error is not None)
        if not bar.disable:
            bar.update(
                task, completed=done, description=formatting.count(crashed, "task error") * bool(crashed)
            )
        elif time.monotonic() - logged >= _LOG_SECONDS:
            logged = time.monotonic()
            output.note(f"{done:,} of {total:,} trials, {formatting.count(crashed, 'task error')}")

    with nullcontext() if bar.disable else bar:
        yield advance
