"""Production traces in words, for the CLI and the pages alike."""

from signaldb_core.models.production import TraceCounts
from signaldb_core.present.formatting import count, crashes


def counts_in_words(counts: TraceCounts) -> str:
    failed = f"{counts.failed:,} failed" + f" ({crashes(counts.task_errors)})" * bool(counts.task_errors)
    errors = f", {count(counts.errors, 'evaluator error')}" * bool(counts.errors)
    return f"{count(counts.results, 'result')}, {counts.passed:,} passed, {failed}{errors}"
