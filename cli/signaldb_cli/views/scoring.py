"""What `evals score` has done."""

import time

from signaldb_cli import output
from signaldb_core.models.arrivals import ScoringSummary
from signaldb_core.present.formatting import count

_EVERY_SECONDS = 10.0
_REASONS = {
    "scored_before": "had these evaluators' scores already",
    "offline_run": "belonged to offline runs",
    "judge": "were judges' own",
    "other_agent": "were other agents'",
    "no_answer": "had no answer: the agent crashed, or its spans lack gen_ai.output.messages",
    "incomplete": "never got their root span",
    "evaluators_skipped": "were skipped by every evaluator",
    "errored_again": "got another error from an evaluator that had failed on them",
    "gone": "had expired or been deleted",
}


class Ticker:
    """A line now and then, while there is news."""

    def __init__(self) -> None:
        self._said, self._said_at = _totals(ScoringSummary()), time.monotonic()

    def __call__(self, summary: ScoringSummary) -> None:
        if time.monotonic() >= self._said_at + _EVERY_SECONDS and (totals := _totals(summary)) != self._said:
            self._said, self._said_at = totals, time.monotonic()
            output.note(f"{time.strftime('%H:%M:%S')} {totals}")


def _totals(summary: ScoringSummary) -> str:
    errors = sum(each.errors for each in summary.evaluators)
    return (
        f"{summary.scored:,} scored, {sum(summary.skipped.values()):,} skipped, {summary.waiting:,} waiting,"
        f" {count(errors, 'evaluator error')}"
    )


def show_summary(summary: ScoringSummary) -> None:
    output.line(f"Scored {count(summary.scored, 'trace')}.")
    for each in summary.evaluators:
        errors = f", of which {count(each.errors, 'error')}" * bool(each.errors)
        output.line(f"  {each.name}: {count(each.results, 'result')}{errors}")
    for reason, traces in summary.skipped.items():
        output.line(f"Skipped {count(traces, 'trace')} that {_REASONS.get(reason, reason)}.")
    if summary.waiting:
        output.line(f"Not reached, or not complete yet: {count(summary.waiting, 'trace')}.")
