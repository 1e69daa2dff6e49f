"""What `evals drift` found."""

from signaldb_cli import output
from signaldb_cli.output import BAD, CAUTION, FAINT, GOOD
from signaldb_cli.tables import Field, facts, number, table
from signaldb_core.present import formatting
from signaldb_harness.drift.answer import Drift, OutputDrift, ScoreDrift

_STYLES = {"stable": GOOD, "drift": BAD, "inconclusive": CAUTION}
_LISTED_CASES = 20


def show_drift(found: Drift) -> None:
    if found.outputs:
        _show_outputs(found.outputs)
    if found.scores:
        _show_scores(found.scores)
    if found.outputs or found.scores:
        output.line()
    output.line((found.status.upper(), f"bold {_STYLES[found.status]}"))
    for reason in found.reasons:
        output.prose(reason, lead="  ")
    for note in found.notes:
        output.prose((note, FAINT), lead="  ")


def _show_outputs(found: OutputDrift) -> None:
    interval = found.interval and " to ".join(map(formatting.percent, found.interval))
    facts(
        [
            ("Compared", f"{found.cases:,} of {formatting.count(found.golden_cases, 'golden case')}"),
            ("Left out", (found.unmatched and formatting.count(found.unmatched, "production row")) or None),
            ("Similarity", formatting.score(found.mean_similarity)),
            ("Drifted", interval and f"{formatting.percent(found.share)} (95% interval {interval})"),
        ]
    )
    if found.drifted:
        output.line()
        table(
            [Field("Case", each.case_id), number("Similarity", formatting.score(each.similarity))]
            for each in found.drifted[:_LISTED_CASES]
        )
        if rest := len(found.drifted[_LISTED_CASES:]):
            output.line((f"and {rest:,} more: --json has them all", FAINT))


def _show_scores(scores: list[ScoreDrift]) -> None:
    table(_score_row(each) for each in scores if each.metric != "error_rate" or each.before or each.after)


def _score_row(found: ScoreDrift) -> list[Field]:
    written = formatting.score if found.metric == "mean" else formatting.percent
    return [
        Field("Evaluator", found.evaluator),
        Field("Agent", found.agent or ""),
        Field("Figure", found.metric.replace("_", " ")),
        number("Reference", written(found.before)),
        number("Now", written(found.after)),
        number("Results", f"{found.results_before:,} → {found.results_after:,}"),
        number("Evidence", f"{found.evidence:.0%}"),
        Field("Status", (found.status, _STYLES[found.status])),
    ]
